//! Retransmission schedules and rate limits.

use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use super::rtt::Rtt;
use crate::{Hit, Instant, placeholder};

/// When to send a packet again, with exponential back-off.
///
/// Its age counts timeouts and not the clock, so a suspend adds at most one of them.
#[derive(Clone, Copy)]
pub(crate) struct Retry {
    deadline: Instant,
    timeout: Duration,
    /// The age at the deadline.
    age: Duration,
    /// The timeout after the next, unless that is too long.
    next_timeout: Duration,
    timeouts: u32,
}

#[derive(PartialEq, Eq)]
pub(crate) enum RetryStep {
    Wait,
    Resend,
    GiveUp,
}

impl Retry {
    /// For a packet that is first sent `now`.
    pub(super) fn new(now: Instant, timeout: Duration) -> Self {
        Self {
            deadline: now + timeout,
            timeout,
            age: timeout,
            next_timeout: timeout * 2,
            timeouts: 0,
        }
    }

    /// Another schedule for the same packet.
    pub(super) fn restarted(&self, fresh: Self) -> Self {
        Self { timeouts: self.timeouts, ..fresh }
    }

    /// For a packet that is yet to be sent.
    pub(super) fn due(self, now: Instant) -> Self {
        Self { deadline: now, age: Duration::ZERO, next_timeout: self.timeout, ..self }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(super) fn timeouts(&self) -> u32 {
        self.timeouts
    }

    pub(super) fn age(&self, now: Instant) -> Duration {
        self.age.saturating_sub(self.deadline - now)
    }

    /// Doubles the timeout up to `longest`, and gives up at the age `limit`.
    pub(super) fn step(&mut self, now: Instant, longest: Duration, limit: Duration) -> RetryStep {
        if now < self.deadline {
            return RetryStep::Wait;
        }
        if self.age >= limit {
            return RetryStep::GiveUp;
        }
        self.timeout = self.next_timeout.min(longest).min(limit - self.age);
        (self.deadline, self.age) = (now + self.timeout, self.age + self.timeout);
        (self.next_timeout, self.timeouts) = (self.timeout * 2, self.timeouts + 1);
        RetryStep::Resend
    }

    /// Moves the deadline to a greater age, with no copy in between.
    pub(super) fn wait_until(&mut self, now: Instant, age: Duration) {
        (self.deadline, self.age) = (now + age.saturating_sub(self.age(now)), age);
    }
}

/// The first and the longest timeout for a packet of an exchange that begins or ends an association.
/// The peer may need much time to compute its answer.
pub(super) fn exchange_timeouts(rtt: Rtt) -> (Duration, Duration) {
    const FIRST: Duration = Duration::from_millis(400);
    (rtt.timeout().max(FIRST), (rtt.smoothed() / 2).max(FIRST * 4))
}

/// What counts as one sender: an IPv4 address, or an IPv6 /64, since one host has a whole one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SourceKey(u64);

impl From<IpAddr> for SourceKey {
    fn from(source: IpAddr) -> Self {
        Self(match placeholder::source_of(source) {
            IpAddr::V4(v4) => v4.to_bits().into(),
            IpAddr::V6(v6) => (v6.to_bits() >> 64) as u64,
        })
    }
}

impl From<Hit> for SourceKey {
    fn from(hit: Hit) -> Self {
        Self(u128::from_be_bytes(hit.octets()) as u64)
    }
}

/// A leaky bucket for each key, whose level is the time that it needs to drain.
/// A full table drops the emptiest.
pub(super) struct LeakyBuckets<Key>(Vec<(Key, Instant)>);

impl<Key> Default for LeakyBuckets<Key> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Key: Copy + PartialEq> LeakyBuckets<Key> {
    pub(super) fn level(&self, now: Instant, key: Key) -> Duration {
        self.position(key).map_or(Duration::ZERO, |at| self.0[at].1 - now)
    }

    pub(super) fn add(&mut self, now: Instant, key: Key, cost: Duration, capacity: usize) {
        self.0.retain(|&(_, empty_at)| empty_at > now);
        let smallest = || (0..self.0.len()).min_by_key(|&at| self.0[at].1);
        match (self.position(key), (self.0.len() >= capacity).then(smallest).flatten()) {
            (Some(at), _) => self.0[at].1 = self.0[at].1 + cost,
            (None, Some(smallest)) => self.0[smallest] = (key, now + cost),
            (None, None) => self.0.push((key, now + cost)),
        }
    }

    pub(super) fn refund(&mut self, key: Key, cost: Duration) {
        if let Some(at) = self.position(key) {
            self.0[at].1 = self.0[at].1.before(cost);
        }
    }

    fn position(&self, key: Key) -> Option<usize> {
        self.0.iter().position(|&(other, _)| other == key)
    }
}

/// A rate limit for each source, so that one cannot use up what all share.
pub(super) struct SourceLimit {
    interval: Duration,
    burst: u32,
    sources: LeakyBuckets<SourceKey>,
}

impl SourceLimit {
    const MAX_SOURCES: usize = 32;

    pub(super) fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, sources: LeakyBuckets::default() }
    }

    pub(super) fn allows(&mut self, now: Instant, source: IpAddr) -> bool {
        let has_room =
            self.sources.level(now, source.into()) + self.interval <= self.interval * self.burst;
        if has_room {
            self.sources.add(now, source.into(), self.interval, Self::MAX_SOURCES);
        }
        has_room
    }
}
