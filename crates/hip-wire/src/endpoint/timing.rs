//! Retransmission schedules and rate limits.

use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use crate::{Hit, Instant};

/// The first retransmission timeout, where the round trip is not known.
pub(super) const INITIAL_TIMEOUT: Duration = Duration::from_millis(400);
/// How long a packet is sent again before the peer counts as silent.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(6);
const MAX_TIMEOUT: Duration = Duration::from_millis(1600);

/// When to send a packet again, with exponential back-off.
///
/// The time limit counts timeouts and not the clock, so a suspend uses none of it.
#[derive(Clone, Copy)]
pub(crate) struct Retry {
    deadline: Instant,
    timeout: Duration,
    time_limit: Duration,
    backs_off: bool,
    transmissions: u32,
    /// Since the schedule last began.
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
    pub(super) fn new(now: Instant, timeout: Duration, time_limit: Duration) -> Self {
        Self {
            deadline: now + timeout,
            timeout,
            time_limit,
            backs_off: true,
            transmissions: 1,
            timeouts: 0,
        }
    }

    /// So many transmissions, at even intervals.
    pub(super) fn steady(now: Instant, timeout: Duration, tries: u32) -> Self {
        Self { backs_off: false, ..Self::new(now, timeout, timeout * tries) }
    }

    /// The same, with a transmission at once that does not count as a timeout.
    pub(super) fn due(self, now: Instant) -> Self {
        Self { deadline: now, timeout: self.timeout / 2, timeouts: u32::MAX, ..self }
    }

    pub(super) fn timeouts(&self) -> u32 {
        self.timeouts
    }

    /// A fresh schedule for the same packet.
    pub(super) fn restarted(&self, now: Instant, timeout: Duration, time_limit: Duration) -> Self {
        Self { transmissions: self.transmissions, ..Self::new(now, timeout, time_limit) }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    pub(super) fn transmissions(&self) -> u32 {
        self.transmissions
    }

    pub(super) fn step(&mut self, now: Instant) -> RetryStep {
        if now < self.deadline {
            return RetryStep::Wait;
        }
        self.time_limit = self.time_limit.saturating_sub(self.timeout);
        if self.time_limit.is_zero() {
            return RetryStep::GiveUp;
        }
        if self.backs_off {
            self.timeout = (self.timeout * 2).min(MAX_TIMEOUT).min(self.time_limit);
        }
        self.deadline = now + self.timeout;
        self.transmissions += 1;
        self.timeouts = self.timeouts.wrapping_add(1);
        RetryStep::Resend
    }
}

/// What counts as one sender: an IPv4 address, or an IPv6 /64, since one host has a whole one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SourceKey(u64);

impl From<IpAddr> for SourceKey {
    fn from(source: IpAddr) -> Self {
        Self(match source {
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
