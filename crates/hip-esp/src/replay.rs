//! The anti-replay window (RFC 4303 §3.4.3, Appendix A), as a ring of words that never shifts.

use alloc::vec::Vec;

/// How far behind the newest packet an older one is still accepted. A later release may differ.
pub const REPLAY_WINDOW: u64 = (WORDS - 1) * 64;

/// One word is spare, since the newest and the oldest are each only partly in the window.
const WORDS: u64 = 64;

pub(crate) struct ReplayWindow {
    highest: u64,
    /// It grows with `highest` until it is a ring, so a key that sees few packets takes little memory.
    seen: Vec<u64>,
}

impl ReplayWindow {
    pub(crate) fn new() -> Self {
        let mut window = Self { highest: 0, seen: alloc::vec![0] };
        // Numbering starts at one.
        window.record(0);
        window
    }

    /// The one number from the window's bottom upwards that has this low half (A2.2).
    ///
    /// A packet from below the window thus gets a number 2^32 too high, and fails its ICV.
    #[inline]
    pub(crate) fn widen(&self, low: u32) -> Option<u64> {
        let bottom = self.highest.saturating_sub(REPLAY_WINDOW - 1);
        bottom.checked_add(low.wrapping_sub(bottom as u32).into())
    }

    /// For a number from [`ReplayWindow::widen`].
    #[inline]
    pub(crate) fn is_new(&self, sequence: u64) -> bool {
        sequence > self.highest || self.seen[slot(sequence / 64)] & 1 << (sequence % 64) == 0
    }

    /// Only for an authenticated packet. Returns whether it is the highest so far.
    #[inline]
    pub(crate) fn record(&mut self, sequence: u64) -> bool {
        let is_highest = sequence > self.highest;
        if is_highest {
            let (current, words) = (self.highest / 64, (sequence / 64 + 1).min(WORDS) as usize);
            if self.seen.len() < words {
                self.grow(words);
            }
            for step in 0..(sequence / 64 - current).min(WORDS) {
                self.seen[slot(current + 1 + step)] = 0;
            }
            self.highest = sequence;
        }
        self.seen[slot(sequence / 64)] |= 1 << (sequence % 64);
        is_highest
    }

    #[cold]
    fn grow(&mut self, words: usize) {
        let mut seen = alloc::vec![0; words.next_power_of_two()];
        seen.iter_mut().zip(&self.seen).for_each(|(new, old)| *new = *old);
        self.seen = seen;
    }
}

#[inline]
fn slot(word: u64) -> usize {
    (word % WORDS) as usize
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use hip_testkit::for_all;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn agrees_with_a_set_of_every_number_seen() {
        let inputs = (
            prop_oneof![Just(0u64), Just((1 << 32) - 3000), Just((7 << 32) - 1)],
            prop::collection::vec(
                prop_oneof![4 => -70i64..70, 2 => -4200i64..4200, 1 => 0i64..1 << 31],
                1..400,
            ),
        );
        for_all(inputs, |(start, steps)| {
            let mut window = ReplayWindow::new();
            window.record(start);
            let mut seen = BTreeSet::from([0, start]);
            for step in steps {
                let highest = *seen.last().unwrap();
                let sequence = highest.saturating_add_signed(step);
                let guess = window.widen(sequence as u32).unwrap();
                if sequence + REPLAY_WINDOW <= highest {
                    assert_eq!(guess, sequence + (1 << 32));
                    continue;
                }
                assert_eq!(guess, sequence);
                assert_eq!(window.is_new(sequence), seen.insert(sequence));
                window.record(sequence);
            }
        });
    }

    #[test]
    fn it_takes_memory_as_the_numbers_grow() {
        let mut window = ReplayWindow::new();
        for (sequence, words) in [(63, 1), (64, 2), (300, 8), (1 << 20, 64), (1 << 40, 64)] {
            window.record(sequence);
            assert_eq!(window.seen.capacity(), words);
        }
    }

    #[test]
    fn numbers_do_not_wrap_at_the_top() {
        let mut window = ReplayWindow::new();
        window.record(u64::MAX);
        assert_eq!(window.widen(0), None);
        assert_eq!(window.widen(u32::MAX), Some(u64::MAX));
    }
}
