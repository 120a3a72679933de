//! Tests whether a flow to our relay outlasts the silence between two keepalives.
//!
//! A firewall, or a NAT that keeps the port, gives no sign of having forgotten a flow. So a renewal asks
//! the relay for a dummy just before our next keepalive is due.

use core::time::Duration;

use crate::Instant;
use crate::codec::param::DummyAfter;

/// Other traffic may have kept the flow open, so a test that passes is repeated after this long.
const INTERVAL: Duration = Duration::from_secs(300);
/// The dummy must have been reported by the time of the keepalive.
const MARGIN: Duration = Duration::from_secs(1);

pub(super) enum IdleTest {
    /// The first renewal from this time on begins one.
    Due(Instant),
    Requested,
    /// The relay acknowledged the renewal at this time.
    Running(Instant),
}

impl IdleTest {
    /// What to add to a renewal, if keepalives have this interval.
    pub(super) fn request(&mut self, now: Instant, keepalives: Duration) -> Option<DummyAfter> {
        if matches!(*self, Self::Due(at) if now < at) {
            return None;
        }
        *self = Self::Requested;
        Some(DummyAfter(keepalives.saturating_sub(MARGIN).as_millis() as u32))
    }

    pub(super) fn handle_ack(&mut self, now: Instant) {
        if matches!(self, Self::Requested) {
            *self = Self::Running(now);
        }
    }

    /// Ends a test when the keepalive is due, and returns whether the dummy has failed to come.
    pub(super) fn finish(&mut self, now: Instant, last_heard: Instant) -> bool {
        let Self::Running(since) = *self else { return false };
        let has_failed = last_heard - since < (now - since) / 2;
        *self = Self::Due(if has_failed { now } else { now + INTERVAL });
        has_failed
    }
}
