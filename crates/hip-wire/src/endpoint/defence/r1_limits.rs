//! How many R1s may go unanswered (RFC 7401 §6.7). Any of them may be reflected onto a victim.
//!
//! Each standing has a lane of its own, so that a flood in one leaves the others open.

use core::net::IpAddr;
use core::time::Duration;

use super::repeats::Repeats;
use crate::codec::param::as_ipv6;
use crate::crypto::Hash;
use crate::endpoint::Config;
use crate::endpoint::timing::{Debts, SourceKey};
use crate::{Hit, Instant, RateLimiter};

const LANE_INTERVAL: Duration = Duration::from_millis(5);
const LANE_BURST: u32 = 1000;
const SOURCE_INTERVAL: Duration = Duration::from_millis(50);
const SOURCE_BURST: u32 = 200;
/// More sources than a lane can keep in debt.
const MAX_DEBTORS: usize = 64;
const REPEATED: usize = 4;

/// What an I1 claims to be. Nothing proves it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::endpoint) enum Standing {
    /// A known host at the address where it was lately verified.
    Familiar,
    /// Likewise a stranger. It can make any number of HITs, so its address counts.
    Returning,
    /// A peer, or a host on the list of guests.
    Known,
    /// Admitted as anyone is.
    Stranger,
    Unwelcome,
}

#[derive(Clone, Copy)]
pub(in crate::endpoint) struct Applicant {
    pub(in crate::endpoint) standing: Standing,
    pub(in crate::endpoint) hit: Hit,
    pub(in crate::endpoint) address: IpAddr,
}

pub(super) struct R1Limits {
    /// Familiar hosts, known ones, returning ones, the rest, and those that were refused and ask again.
    lanes: [Lane; 5],
    refused: Repeats,
    /// So that nobody can aim at the filter's bits.
    filter_key: [u8; 16],
}

struct Lane {
    total: RateLimiter,
    debtors: Debts<SourceKey>,
}

impl Default for Lane {
    fn default() -> Self {
        Self { total: RateLimiter::new(LANE_INTERVAL, LANE_BURST), debtors: Debts::default() }
    }
}

impl R1Limits {
    pub(super) fn new(filter_key: [u8; 16]) -> Self {
        Self { lanes: Default::default(), refused: Repeats::default(), filter_key }
    }

    pub(super) fn admit(
        &mut self,
        config: &Config,
        now: Instant,
        hash: &dyn Hash,
        applicant: Applicant,
    ) -> bool {
        let (Applicant { standing, hit, address }, (lane, debtor)) = (applicant, applicant.place());
        let fingerprint = || hash.digest(&[&self.filter_key, &hit.octets(), &as_ipv6(address)]);
        self.refused.expire(now);
        self.lanes[lane].admit(config, now, debtor)
            || (standing != Standing::Unwelcome
                && self.refused.note(config, &fingerprint())
                && self.lanes[REPEATED].admit(config, now, debtor))
    }

    pub(super) fn refund(&mut self, applicant: Applicant) {
        let (lane, debtor) = applicant.place();
        self.lanes[lane].total.refund();
        self.lanes[lane].debtors.forgive(debtor, SOURCE_INTERVAL);
    }
}

impl Applicant {
    pub(in crate::endpoint) fn is_favoured(self) -> bool {
        matches!(self.standing, Standing::Familiar | Standing::Returning)
    }

    fn place(self) -> (usize, SourceKey) {
        match self.standing {
            // It has shown that it is at this address, which others behind its NAT may share.
            Standing::Familiar => (0, self.hit.into()),
            Standing::Known => (1, self.address.into()),
            Standing::Returning => (2, self.address.into()),
            Standing::Stranger | Standing::Unwelcome => (3, self.address.into()),
        }
    }
}

impl Lane {
    fn admit(&mut self, config: &Config, now: Instant, debtor: SourceKey) -> bool {
        let is_admitted = self.debtors.owed(now, debtor) < SOURCE_INTERVAL * SOURCE_BURST
            && self.total.allows(now);
        if is_admitted {
            self.debtors.add(now, debtor, SOURCE_INTERVAL, config.table_len(MAX_DEBTORS));
        }
        is_admitted
    }
}
