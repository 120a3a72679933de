//! Retransmission schedules and rate limits.

use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use crate::Instant;

/// The first wait, where the round trip is not known.
pub(super) const INITIAL_TIMEOUT: Duration = Duration::from_millis(400);
/// How long a packet is sent again before the peer counts as silent.
pub(super) const PATIENCE: Duration = Duration::from_secs(6);
const MAX_TIMEOUT: Duration = Duration::from_millis(1600);

/// When to send a packet again, with exponential back-off.
///
/// Patience is spent by transmissions and not by the clock, so a suspend uses none of it.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    deadline: Instant,
    timeout: Duration,
    patience: Duration,
    backs_off: bool,
    transmissions: u32,
    /// Since the schedule last began.
    timeouts: u32,
}

#[derive(PartialEq, Eq)]
pub(super) enum RetryStep {
    Wait,
    Resend,
    GiveUp,
}

impl Retry {
    /// For a packet that is first sent `now`.
    pub(super) fn new(now: Instant, timeout: Duration, patience: Duration) -> Self {
        Self {
            deadline: now + timeout,
            timeout,
            patience,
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
    pub(super) fn restarted(&self, now: Instant, timeout: Duration, patience: Duration) -> Self {
        Self { transmissions: self.transmissions, ..Self::new(now, timeout, patience) }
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
        self.patience = self.patience.saturating_sub(self.timeout);
        if self.patience.is_zero() {
            return RetryStep::GiveUp;
        }
        if self.backs_off {
            self.timeout = (self.timeout * 2).min(MAX_TIMEOUT).min(self.patience);
        }
        self.deadline = now + self.timeout;
        self.transmissions += 1;
        self.timeouts = self.timeouts.wrapping_add(1);
        RetryStep::Resend
    }
}

/// Lets a burst through, then one event for each interval.
pub(super) struct RateLimit {
    interval: Duration,
    burst: u32,
    /// When the events so far would have ended, had they been evenly spaced.
    paid_until: Instant,
}

impl RateLimit {
    pub(super) fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, paid_until: Instant::ZERO }
    }

    pub(super) fn allows(&mut self, now: Instant) -> bool {
        let paid_until = self.paid_until.max(now) + self.interval;
        let allowed = paid_until - now <= self.interval * self.burst;
        if allowed {
            self.paid_until = paid_until;
        }
        allowed
    }
}

/// A [`RateLimit`] for each source, so that one cannot use up what all share.
pub(super) struct SourceLimit {
    interval: Duration,
    burst: u32,
    /// Those that are not paid up, the latest last.
    sources: Vec<(u64, RateLimit)>,
}

impl SourceLimit {
    const MAX_SOURCES: usize = 32;

    pub(super) fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, sources: Vec::new() }
    }

    pub(super) fn allows(&mut self, now: Instant, source: IpAddr) -> bool {
        // One IPv6 host has a whole /64.
        let key = match source {
            IpAddr::V4(v4) => v4.to_bits().into(),
            IpAddr::V6(v6) => (v6.to_bits() >> 64) as u64,
        };
        let known = self.sources.iter().position(|&(other, _)| other == key);
        let mut limit =
            known.map_or(RateLimit::new(self.interval, self.burst), |at| self.sources.remove(at).1);
        self.sources.retain(|(_, other)| other.paid_until > now);
        if self.sources.len() == Self::MAX_SOURCES {
            self.sources.remove(0);
        }
        let allowed = limit.allows(now);
        self.sources.push((key, limit));
        allowed
    }
}
