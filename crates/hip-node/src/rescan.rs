//! When to read the host's addresses and routes again.

use std::time::Duration;

use hip_wire::Instant;

/// A change is acted on at once, and further ones after a pause that grows with the work they cause.
const LEAST_PAUSE: Duration = Duration::from_millis(2);
const PAUSE_PER_ASSOCIATION: Duration = Duration::from_micros(100);
/// Work beyond this, as on a router with many routes, adds its own length to the pause.
const FREE_WORK: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Rescan {
    is_wanted: bool,
    not_before: Instant,
}

impl Rescan {
    pub(crate) fn request(&mut self) {
        self.is_wanted = true;
    }

    /// For after a failure.
    pub(crate) fn retry(&mut self, now: Instant) {
        *self = Self { is_wanted: true, not_before: now + RETRY_PAUSE };
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.is_wanted.then_some(self.not_before)
    }

    /// Returns whether a scan is due, and takes it as begun.
    pub(crate) fn begin(&mut self, now: Instant) -> bool {
        let is_due = self.deadline().is_some_and(|at| at <= now);
        self.is_wanted &= !is_due;
        is_due
    }

    pub(crate) fn finish(&mut self, began: Instant, now: Instant, associations: usize) {
        let work =
            (now - began).saturating_sub(FREE_WORK) + PAUSE_PER_ASSOCIATION * associations as u32;
        self.not_before = self.not_before.max(now + LEAST_PAUSE + work);
    }
}
