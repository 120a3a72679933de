//! Credit-based authorization (RFC 8046 §5.6): an address that has not answered gets no more data
//! than the peer has lately sent us, so that we amplify nothing.

use core::time::Duration;

use crate::Instant;

const AGING_INTERVAL: Duration = Duration::from_secs(5);
/// After this many intervals nothing is left of any credit.
const MAX_AGINGS: u32 = 400;

pub(super) struct Credit {
    bytes: u64,
    aged_at: Instant,
}

impl Credit {
    pub(super) fn new(now: Instant) -> Self {
        Self { bytes: 0, aged_at: now }
    }

    /// Only for authenticated packets that are no replay.
    pub(super) fn earn(&mut self, now: Instant, bytes: u64) {
        self.age(now);
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// Takes all the credit, for the caller that sends the data.
    pub(super) fn withdraw(&mut self, now: Instant) -> u64 {
        self.age(now);
        core::mem::take(&mut self.bytes)
    }

    /// Catches up on the intervals that have passed, which saves a timer.
    fn age(&mut self, now: Instant) {
        for _ in 0..MAX_AGINGS {
            if now - self.aged_at < AGING_INTERVAL {
                return;
            }
            self.bytes -= self.bytes.div_ceil(8);
            self.aged_at = self.aged_at + AGING_INTERVAL;
        }
        self.aged_at = now;
    }
}
