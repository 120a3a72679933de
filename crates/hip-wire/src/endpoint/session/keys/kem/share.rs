//! A share, which is a KEM's key or ciphertext, on its way out in pieces and on its way in.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use crate::DropReason;

/// Pieces are made of whole blocks, so one word can say which parts of a share have arrived.
const BLOCK: usize = 32;
pub(super) const MAX_SHARE_LEN: usize = BLOCK * u64::BITS as usize;

/// One bit for each block that a range touches. An empty range stands for the first block.
fn blocks(range: &Range<usize>) -> u64 {
    let count = range.len().div_ceil(BLOCK).clamp(1, u64::BITS as usize);
    (u64::MAX >> (u64::BITS as usize - count)) << (range.start / BLOCK)
}

pub(super) struct Outgoing {
    bytes: Vec<u8>,
    acknowledged: u64,
}

impl Outgoing {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, acknowledged: 0 }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The fewest pieces of about equal length that each fit in `room`, less those that have arrived.
    pub(super) fn missing(&self, room: usize) -> impl Iterator<Item = Range<usize>> {
        let len = self.bytes.len();
        let total = len.div_ceil(BLOCK).max(1);
        let step = total.div_ceil(total.div_ceil((room / BLOCK).max(1))) * BLOCK;
        let pieces = (0..len.max(1)).step_by(step).map(move |at| at..len.min(at + step));
        pieces.filter(|piece| self.lacks(piece))
    }

    /// Whether this is a piece of the share, and the peer may lack some of it.
    pub(super) fn lacks(&self, piece: &Range<usize>) -> bool {
        piece.is_empty() == self.bytes.is_empty()
            && piece.end <= self.bytes.len()
            && blocks(piece) & !self.acknowledged != 0
    }

    pub(super) fn acknowledge(&mut self, piece: &Range<usize>) {
        if self.lacks(piece) {
            self.acknowledged |= blocks(piece);
        }
    }

    pub(super) fn acknowledge_all(&mut self) {
        self.acknowledged = u64::MAX;
    }

    pub(super) fn is_acknowledged(&self) -> bool {
        !self.lacks(&(0..self.bytes.len()))
    }
}

#[derive(Default)]
pub(super) struct Incoming {
    bytes: Vec<u8>,
    received: u64,
}

impl Incoming {
    /// What we have of a share of `len` bytes once this piece is added. Pieces may overlap, if they agree.
    pub(super) fn with(&self, len: usize, offset: usize, data: &[u8]) -> Result<Self, DropReason> {
        let piece = offset..offset + data.len();
        let is_aligned =
            offset.is_multiple_of(BLOCK) && (piece.end.is_multiple_of(BLOCK) || piece.end == len);
        if !is_aligned || piece.is_empty() || piece.end > len.min(MAX_SHARE_LEN) {
            return Err(DropReason::BadKemShare);
        }
        let mut bytes = if self.received == 0 { vec![0; len] } else { self.bytes.clone() };
        let pairs = bytes[piece.clone()].chunks_mut(BLOCK).zip(data.chunks(BLOCK));
        for (number, (old, new)) in (offset / BLOCK..).zip(pairs) {
            if self.received >> number & 1 == 1 && old != new {
                return Err(DropReason::BadKemShare);
            }
            old.copy_from_slice(new);
        }
        Ok(Self { bytes, received: self.received | blocks(&piece) })
    }

    /// The share, if no piece is missing.
    pub(super) fn whole(&self) -> Option<&[u8]> {
        (self.received == blocks(&(0..self.bytes.len()))).then_some(&self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_arrives_whole_in_pieces_of_any_size_and_order() {
        for (len, room) in [(1184, 856), (1088, 408), (1184, 0), (33, 32), (MAX_SHARE_LEN, 4000)] {
            let share: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
            let (mut outgoing, mut incoming) = (Outgoing::new(share.clone()), Incoming::default());
            let pieces: Vec<_> = outgoing.missing(room).collect();
            for piece in pieces.into_iter().rev() {
                assert!(piece.len() <= room.max(BLOCK));
                assert!(incoming.whole().is_none() && !outgoing.is_acknowledged());
                incoming = incoming.with(len, piece.start, &share[piece.clone()]).unwrap();
                outgoing.acknowledge(&piece);
            }
            assert_eq!(incoming.whole(), Some(&share[..]));
            assert!(outgoing.is_acknowledged() && outgoing.missing(room).next().is_none());
        }
    }

    #[test]
    fn the_ack_of_a_request_says_nothing_of_the_ciphertext_that_follows_it() {
        let mut ciphertext = Outgoing::new(vec![0; 64]);
        ciphertext.acknowledge(&(0..0));
        assert_eq!(ciphertext.missing(BLOCK).count(), 2);
    }
}
