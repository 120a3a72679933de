//! The difficulty that the load calls for (RFC 7401 §4.1.1). It needs no timer.

use core::time::Duration;

use crate::Instant;

pub(super) const EASIEST: u8 = 0;
const WINDOW: Duration = Duration::from_secs(1);
/// The difficulty falls by one level for each such span in which it was not called for.
const STEP_DOWN: Duration = Duration::from_secs(5);
/// Each K, with the I2s or the milliseconds of work in one window that call for it.
const LEVELS: [(u8, u32, u64); 5] =
    [(EASIEST, 0, 0), (10, 50, 100), (14, 200, 250), (17, 500, 500), (20, 1000, 750)];

#[derive(Default)]
pub(super) struct Load {
    window_start: Instant,
    i2s: u32,
    work: Duration,
    /// An index into `LEVELS`, and when it was last called for.
    peak: (usize, Instant),
}

impl Load {
    pub(super) fn difficulty(&self, now: Instant) -> u8 {
        LEVELS[self.level(now)].0
    }

    pub(super) fn note(&mut self, now: Instant, i2s: u32, work: Duration) {
        if now - self.window_start >= WINDOW {
            (self.window_start, self.i2s, self.work) = (now, 0, Duration::ZERO);
        }
        (self.i2s, self.work) = (self.i2s.saturating_add(i2s), self.work.saturating_add(work));
        let is_reached =
            |&(_, i2s, millis): &_| self.i2s >= i2s || self.work >= Duration::from_millis(millis);
        let called_for = LEVELS.iter().rposition(is_reached).unwrap_or(0);
        if called_for >= self.level(now) {
            self.peak = (called_for, now);
        }
    }

    fn level(&self, now: Instant) -> usize {
        let (level, since) = self.peak;
        let steps = (now - since).as_secs() / STEP_DOWN.as_secs();
        (level as u64).saturating_sub(steps) as usize
    }
}
