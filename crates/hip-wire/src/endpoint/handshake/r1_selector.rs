//! Which of several R1s an Initiator answers (RFC 7401 §4.1.4, §6.8).
//!
//! R1's signature covers neither its receiver nor its puzzle's I, so anyone can make a valid one that
//! leads nowhere. An R1 of higher rank therefore replaces the current one.

use alloc::vec::Vec;
use core::time::Duration;

use crate::codec::packet::Packet;
use crate::codec::param::{I1Nonce, Puzzle, R1Counter};
use crate::endpoint::defence::Account;
use crate::endpoint::host::Host;
use crate::{DropReason, Hit, Instant, Path};

const MAX_NONCES: usize = 16;
/// An R1 that takes longer has little time left for its puzzle.
const NONCE_LIFETIME: Duration = Duration::from_secs(30);

/// The search for one attempt's R1.
#[derive(Default)]
pub(crate) struct R1Selector {
    /// Each I1 has its own, so an R1 tells which it answers. With when they went, the oldest first.
    nonces: Vec<(I1Nonce, Instant)>,
    /// The rank of the best R1 so far. Those of lower rank are dropped.
    best: R1Rank,
    has_dropped_i2: bool,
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
    /// For a new attempt. The I1s of one that got no R1 at all may still be answered.
    pub(crate) fn restart(&mut self, now: Instant) {
        self.has_dropped_i2 = false;
        let was_unanswered = core::mem::take(&mut self.best) == R1Rank::default();
        self.nonces.retain(|&(_, sent_at)| was_unanswered && now - sent_at < NONCE_LIFETIME);
    }

    /// For an I1 that goes out now.
    pub(crate) fn next_nonce(&mut self, host: &mut Host) -> I1Nonce {
        let nonce = I1Nonce(host.crypto.random_array());
        if self.nonces.len() == MAX_NONCES {
            self.nonces.remove(0);
        }
        self.nonces.push((nonce, host.now));
        nonce
    }

    /// When the I1 went out whose nonce this R1 repeats.
    pub(crate) fn asked_at(&self, r1: &Packet<'_>) -> Result<Option<Instant>, DropReason> {
        let repeated = I1Nonce::repeated_in(r1.require::<Puzzle<'_>>()?.i);
        Ok(self.nonces.iter().find(|(nonce, _)| Some(*nonce) == repeated).map(|&(_, at)| at))
    }

    pub(crate) fn best(&self) -> R1Rank {
        self.best
    }

    pub(crate) fn record_dropped_i2(&mut self) {
        self.has_dropped_i2 = true;
    }

    /// Whether this R1 answers an I1 that went out since `i2_sent_at`. Whoever sees our I1s can make
    /// such R1s, so only the first in an attempt counts.
    pub(crate) fn follows_i2(
        &self,
        r1: &Packet<'_>,
        i2_sent_at: Instant,
    ) -> Result<bool, DropReason> {
        Ok(!self.has_dropped_i2 && self.asked_at(r1)? > Some(i2_sent_at))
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
        let evidence = if self.asked_at(r1)?.is_some() {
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
