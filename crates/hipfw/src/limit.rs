//! Limits the rate of HIP packets from and to each client. Until a client has answered a challenge,
//! anyone may have sent them: an I1 is unsigned, and the others can be replayed.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use hip_wire::{Instant, RateLimiter};
use lru::LruCache;

/// The interval is that of connectivity checks.
const LIMITER: RateLimiter = RateLimiter::new(Duration::from_millis(20), 100);
/// For all hosts that are enrolling together, since a stranger has any number of HITs and addresses.
pub(crate) const ENROLLING: RateLimiter = LIMITER;
const MAX_LIMITERS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// One limiter for each address and direction.
pub(crate) struct ClientLimits(LruCache<(IpAddr, bool), RateLimiter>);

impl ClientLimits {
    pub(crate) fn new() -> Self {
        Self(LruCache::sparse(MAX_LIMITERS))
    }

    pub(crate) fn allows(&mut self, now: Instant, client: IpAddr, is_sender: bool) -> bool {
        self.0.get_or_insert_mut((client, is_sender), || LIMITER).allows(now)
    }
}
