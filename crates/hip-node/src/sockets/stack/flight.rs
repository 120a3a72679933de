//! What a connection has sent and the peer has not acknowledged, and which parts the peer reports as
//! having arrived (the scoreboard of RFC 6675). Offsets count from the first of these bytes.

use std::collections::VecDeque;
use std::ops::Range;

use smoltcp::wire::TcpSeqNumber;

/// Enough for every second segment of the largest window.
const MAX_RANGES: usize = 512;

#[derive(Default)]
pub(super) struct Flight {
    start: TcpSeqNumber,
    /// A copy, since smoltcp does not show its own.
    data: VecDeque<u8>,
    /// In order, with a hole before each.
    sacked: Vec<Range<usize>>,
    sacked_len: usize,
}

impl Flight {
    pub(super) fn starting_at(start: TcpSeqNumber) -> Self {
        Self { start, ..Self::default() }
    }

    pub(super) fn start(&self) -> TcpSeqNumber {
        self.start
    }

    pub(super) fn end(&self) -> TcpSeqNumber {
        self.start + self.len()
    }

    pub(super) fn len(&self) -> usize {
        self.data.len()
    }

    pub(super) fn sacked_len(&self) -> usize {
        self.sacked_len
    }

    pub(super) fn sacked_end(&self) -> usize {
        self.sacked.last().map_or(0, |range| range.end)
    }

    /// `None` unless the number lies in the flight or at its end.
    pub(super) fn offset(&self, number: TcpSeqNumber) -> Option<usize> {
        usize::try_from(number.0.wrapping_sub(self.start.0)).ok().filter(|&at| at <= self.len())
    }

    pub(super) fn copy(&self, range: Range<usize>) -> Vec<u8> {
        self.data.range(range).copied().collect()
    }

    /// Adds what is new of a segment.
    pub(super) fn extend(&mut self, seq: TcpSeqNumber, payload: &[u8]) {
        let new =
            self.offset(seq).and_then(|at| payload.get(self.len() - at..)).unwrap_or_default();
        // With a power of two, the copy is never larger than the send buffer.
        self.data.reserve_exact((self.len() + new.len()).next_power_of_two() - self.len());
        self.data.extend(new);
    }

    /// Takes `len` bytes from the front, and returns how many of them had not been reported before.
    pub(super) fn acknowledge(&mut self, len: usize) -> usize {
        self.data.drain(..len.min(self.len()));
        self.start += len;
        self.sacked.retain_mut(|range| {
            *range = range.start.saturating_sub(len)..range.end.saturating_sub(len);
            range.end > 0
        });
        let before = self.recount();
        len - (before - self.sacked_len)
    }

    /// Notes a SACK block, and returns how many of its bytes are news.
    pub(super) fn sack(&mut self, (left, right): (u32, u32)) -> usize {
        let [left, right] = [left, right].map(|edge| self.offset(TcpSeqNumber(edge as i32)));
        let Some((left, right)) = left.zip(right).filter(|(left, right)| left < right) else {
            return 0;
        };
        let first = self.sacked.partition_point(|range| range.end < left);
        let touched = first..self.sacked.partition_point(|range| range.start <= right);
        let join =
            |all: Range<usize>, it: &Range<usize>| all.start.min(it.start)..all.end.max(it.end);
        let joined = self.sacked[touched.clone()].iter().fold(left..right, join);
        if !touched.is_empty() || self.sacked.len() < MAX_RANGES {
            self.sacked.splice(touched, [joined]);
        }
        let before = self.recount();
        self.sacked_len - before
    }

    /// A receiver may discard what it has reported (RFC 2018 §8).
    pub(super) fn forget_sacks(&mut self) {
        (self.sacked, self.sacked_len) = (Vec::new(), 0);
    }

    /// The first stretch within `range` that has not been reported.
    pub(super) fn first_hole(&self, range: Range<usize>) -> Option<Range<usize>> {
        let mut later = self.sacked.iter().skip_while(|it| it.end <= range.start).peekable();
        let start = later.next_if(|it| it.start <= range.start).map_or(range.start, |it| it.end);
        let end = later.next().map_or(range.end, |it| it.start.min(range.end));
        (start < end).then_some(start..end)
    }

    /// Returns the old count.
    fn recount(&mut self) -> usize {
        let count = self.sacked.iter().map(Range::len).sum();
        std::mem::replace(&mut self.sacked_len, count)
    }
}
