//! Rate limiting with the generic cell rate algorithm, which acts as a token bucket.

use core::time::Duration;

use crate::Instant;

/// A token bucket: it allows a burst, and then one event for each interval.
///
/// ```
/// use core::time::Duration;
/// use hip_wire::{Instant, RateLimiter};
///
/// let (now, interval) = (Instant::ZERO, Duration::from_millis(100));
/// let mut limiter = RateLimiter::new(interval, 2);
/// assert!(limiter.allows(now) && limiter.allows(now));
/// assert!(!limiter.allows(now));
/// assert!(limiter.allows(now + interval));
/// ```
#[derive(Clone, Debug)]
pub struct RateLimiter {
    interval: Duration,
    burst: u32,
    /// When the bucket is full again.
    full_at: Instant,
}

impl RateLimiter {
    /// A full bucket of `burst` tokens, which gains one for each `interval`.
    pub const fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, full_at: Instant::ZERO }
    }

    /// Allows `rate` events a second, and a burst of as many.
    pub fn per_second(rate: u32) -> Self {
        Self::new(Duration::from_secs(1) / rate.max(1), rate)
    }

    /// Takes a token, and returns whether there was one.
    pub fn allows(&mut self, now: Instant) -> bool {
        let has_token = self.has_token(now);
        if has_token {
            self.full_at = self.full_at.max(now) + self.interval;
        }
        has_token
    }

    /// Whether [`allows`](Self::allows) would return true.
    pub fn has_token(&self, now: Instant) -> bool {
        (self.full_at - now).saturating_add(self.interval)
            <= self.interval.saturating_mul(self.burst)
    }

    /// Puts one token back.
    pub(crate) fn refund(&mut self) {
        self.full_at = self.full_at.before(self.interval);
    }
}
