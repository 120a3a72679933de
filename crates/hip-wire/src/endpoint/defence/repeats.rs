//! Remembers for up to two seconds which I1s were refused, in a pair of Bloom filters.
//!
//! A real Initiator asks again, which a flood from random addresses does not.

use alloc::vec::Vec;
use core::time::Duration;

use crate::Instant;
use crate::endpoint::Config;

const BITS_PER_ENTRY: usize = 8;
const TURN: Duration = Duration::from_secs(1);
/// 64 KiB, for 24,576 I1s.
const MAX_WORDS: usize = 16_384;
/// A filter that has this many I1s for each two words is replaced early. So a faster flood shortens
/// the memory, and still only about one I1 in 10,000 passes for a repeat.
const ENTRIES_PER_TWO_WORDS: usize = 3;

/// It holds no memory until an I1 is refused.
#[derive(Default)]
pub(super) struct RepeatFilter {
    current: Vec<u32>,
    previous: Vec<u32>,
    turned_at: Instant,
    /// How many I1s `current` has room for.
    room: usize,
}

impl RepeatFilter {
    pub(super) fn expire(&mut self, now: Instant) {
        let age = now - self.turned_at;
        if age >= TURN || (self.room == 0 && !self.current.is_empty()) {
            let current = core::mem::take(&mut self.current);
            self.previous = if age < 2 * TURN { current } else { Vec::new() };
            self.turned_at = now;
        }
    }

    /// Returns whether it was noted before.
    pub(super) fn note(&mut self, config: &Config, fingerprint: &[u8]) -> bool {
        if self.current.is_empty() {
            self.current.resize(config.table_len(MAX_WORDS), 0);
            self.room = self.current.len() / 2 * ENTRIES_PER_TWO_WORDS;
        }
        let bits = |words: usize| {
            let numbers = fingerprint
                .as_chunks()
                .0
                .iter()
                .take(BITS_PER_ENTRY)
                .map(|&bytes| u32::from_le_bytes(bytes));
            numbers.map(move |number| ((number / 32) as usize % words, 1 << (number % 32)))
        };
        let holds = |filter: &Vec<u32>| {
            !filter.is_empty() && bits(filter.len()).all(|(word, bit)| filter[word] & bit != 0)
        };
        let is_in_current = holds(&self.current);
        let is_repeat = is_in_current || holds(&self.previous);
        self.room = self.room.saturating_sub(usize::from(!is_in_current));
        bits(self.current.len()).for_each(|(word, bit)| self.current[word] |= bit);
        is_repeat
    }
}
