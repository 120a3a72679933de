//! Which of several R1s an Initiator answers (RFC 7401 §4.1.4, §6.8).
//!
//! R1's signature covers neither its receiver nor its puzzle's I, so anyone can make a valid one that
//! leads nowhere. An R1 of higher rank therefore replaces the current one.

use crate::codec::packet::Packet;
use crate::codec::param::{I1Nonce, Puzzle, R1Counter};
use crate::endpoint::defence::Account;
use crate::endpoint::host::Host;
use crate::{DropReason, Hit, Path};

/// The search for one attempt's R1.
#[derive(Default)]
pub(crate) struct R1Selector {
    nonce: I1Nonce,
    /// The rank of the best R1 so far. Those of lower rank are dropped.
    best: R1Rank,
}

/// Ordered by its first field, and then by its second.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct R1Rank {
    evidence: Evidence,
    counter: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    #[default]
    None,
    FromAskedAddress,
    /// Its sender has seen our I1.
    RepeatsNonce,
}

impl R1Selector {
    pub(crate) fn new(host: &mut Host) -> Self {
        Self { nonce: I1Nonce(host.crypto.random_array()), best: R1Rank::default() }
    }

    pub(crate) fn nonce(&self) -> I1Nonce {
        self.nonce
    }

    pub(crate) fn best(&self) -> R1Rank {
        self.best
    }

    pub(crate) fn accept(&mut self, rank: R1Rank) {
        self.best = rank;
    }

    /// Costs no cryptography.
    pub(crate) fn rank(
        &self,
        r1: &Packet<'_>,
        arrival: Path,
        asked: &[Path],
    ) -> Result<R1Rank, DropReason> {
        let evidence = if I1Nonce::repeated_in(r1.require::<Puzzle<'_>>()?.i) == Some(self.nonce) {
            Evidence::RepeatsNonce
        } else if asked.iter().any(|path| path.remote == arrival.remote) {
            Evidence::FromAskedAddress
        } else {
            Evidence::None
        };
        Ok(R1Rank { evidence, counter: r1.get()?.map_or(0, |R1Counter(counter)| counter) })
    }
}

impl R1Rank {
    pub(crate) fn is_proven(self) -> bool {
        self.evidence == Evidence::RepeatsNonce
    }

    pub(crate) fn account(self, peer: Hit) -> Account {
        match self.evidence {
            Evidence::RepeatsNonce => Account::R1From(peer),
            other => Account::UnprovenR1 { is_from_asked_address: other != Evidence::None },
        }
    }
}
