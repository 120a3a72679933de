//! How many R1s may go unanswered (RFC 7401 §6.7). Any of them may be reflected onto a victim.
//!
//! I1s are rate-limited in five classes, so a flood in one does not block the others.

use core::net::IpAddr;
use core::time::Duration;

use super::repeats::RepeatFilter;
use crate::codec::param::as_ipv6;
use crate::crypto::Hash;
use crate::endpoint::Config;
use crate::endpoint::timing::{LeakyBuckets, SourceKey};
use crate::{Hit, Instant, RateLimiter};

const CLASS_INTERVAL: Duration = Duration::from_millis(5);
const CLASS_BURST: u32 = 1000;
const SOURCE_INTERVAL: Duration = Duration::from_millis(50);
const SOURCE_BURST: u32 = 200;
/// More sources than can be over their limit at once, given the class's own limit.
const MAX_SOURCES: usize = 64;
const REPEATED: usize = 4;

/// What an I1 claims to be. Nothing proves it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostClass {
    /// A known host at the address where it was lately verified.
    TrustedKnown,
    /// Likewise a stranger. It can make any number of HITs, so its address counts.
    TrustedStranger,
    /// A peer, or a host on the list of guests.
    Known,
    /// Admitted only because all hosts are.
    Stranger,
    Denied,
}

#[derive(Clone, Copy)]
pub(crate) struct RemoteHost {
    pub(crate) class: HostClass,
    pub(crate) hit: Hit,
    pub(crate) address: IpAddr,
}

pub(super) struct R1Limits {
    /// Trusted known hosts, other known hosts, trusted strangers, the rest, and repeated I1s.
    classes: [ClassLimit; 5],
    refused: RepeatFilter,
    /// Keeps an attacker from choosing I1s that collide in the filter.
    filter_key: [u8; 16],
}

struct ClassLimit {
    total: RateLimiter,
    sources: LeakyBuckets<SourceKey>,
}

impl Default for ClassLimit {
    fn default() -> Self {
        Self {
            total: RateLimiter::new(CLASS_INTERVAL, CLASS_BURST),
            sources: LeakyBuckets::default(),
        }
    }
}

impl R1Limits {
    pub(super) fn new(filter_key: [u8; 16]) -> Self {
        Self { classes: Default::default(), refused: RepeatFilter::default(), filter_key }
    }

    pub(super) fn admit(
        &mut self,
        config: &Config,
        now: Instant,
        hash: &dyn Hash,
        remote_host: RemoteHost,
    ) -> bool {
        let (RemoteHost { class, hit, address }, (index, key)) =
            (remote_host, remote_host.bucket());
        let fingerprint = || hash.digest(&[&self.filter_key, &hit.octets(), &as_ipv6(address)]);
        self.refused.expire(now);
        self.classes[index].admit(config, now, key)
            || (class != HostClass::Denied
                && self.refused.note(config, &fingerprint())
                && self.classes[REPEATED].admit(config, now, key))
    }

    pub(super) fn refund(&mut self, remote_host: RemoteHost) {
        let (index, key) = remote_host.bucket();
        self.classes[index].total.refund();
        self.classes[index].sources.refund(key, SOURCE_INTERVAL);
    }
}

impl RemoteHost {
    pub(crate) fn is_trusted(self) -> bool {
        matches!(self.class, HostClass::TrustedKnown | HostClass::TrustedStranger)
    }

    fn bucket(self) -> (usize, SourceKey) {
        match self.class {
            // It has shown that it is at this address, which others behind its NAT may share.
            HostClass::TrustedKnown => (0, self.hit.into()),
            HostClass::Known => (1, self.address.into()),
            HostClass::TrustedStranger => (2, self.address.into()),
            HostClass::Stranger | HostClass::Denied => (3, self.address.into()),
        }
    }
}

impl ClassLimit {
    fn admit(&mut self, config: &Config, now: Instant, key: SourceKey) -> bool {
        let is_admitted =
            self.sources.level(now, key) < SOURCE_INTERVAL * SOURCE_BURST && self.total.allows(now);
        if is_admitted {
            self.sources.add(now, key, SOURCE_INTERVAL, config.table_len(MAX_SOURCES));
        }
        is_admitted
    }
}
