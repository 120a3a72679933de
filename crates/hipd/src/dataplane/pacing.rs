//! Lets a dense stream of single packets gather, as a network card's interrupt moderation does.
//!
//! Woken for each packet, a thread spends more on waking than on work, makes the sender pay for each
//! wake-up too, and has nothing to coalesce. Sparse traffic and full batches are never delayed.

use std::time::{Duration, Instant};

/// The kernel's timer slack adds as much again.
const PAUSE: Duration = Duration::from_micros(50);
/// Closer than any request and its answer.
const DENSE_GAP: Duration = Duration::from_micros(40);
const DENSE_BATCH: usize = 4;
/// A batch that is worth a wake-up.
const FULL_BATCH: usize = 32;
const DENSE_TURNS: u32 = 8;

pub(super) struct Pacing {
    last_read: Instant,
    dense_turns: u32,
    is_due: bool,
}

impl Pacing {
    pub(super) fn new() -> Self {
        Self { last_read: Instant::now(), dense_turns: 0, is_due: false }
    }

    /// Notes a read. After one that filled its buffer, more may be waiting.
    pub(super) fn note(&mut self, now: Instant, packets: usize, is_full: bool) {
        let gap = now - std::mem::replace(&mut self.last_read, now);
        let is_dense = packets >= DENSE_BATCH || gap < DENSE_GAP;
        self.dense_turns = if is_dense { self.dense_turns.saturating_add(1) } else { 0 };
        self.is_due = self.dense_turns >= DENSE_TURNS && !is_full && packets < FULL_BATCH;
    }

    pub(super) fn take_pause(&mut self) -> Option<Duration> {
        std::mem::take(&mut self.is_due).then_some(PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dense_stream_of_small_batches_causes_naps() {
        for (micros, packets, is_full, pauses) in [
            (5, 1, false, true),
            (100, 10, false, true),
            (50, 1, false, false),
            (5, 45, true, false),
        ] {
            let (mut pacing, start) = (Pacing::new(), Instant::now());
            let mut pause_after = |turn: u64| {
                pacing.note(start + Duration::from_micros(1000 + turn * micros), packets, is_full);
                pacing.take_pause().is_some()
            };
            assert!(!(0..7).any(&mut pause_after));
            assert_eq!((7..20).any(pause_after), pauses);
        }
    }
}
