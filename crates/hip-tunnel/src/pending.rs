//! Packets that wait for an association, or for its next keys.

use alloc::vec::Vec;

use hip_wire::Hit;

use crate::Table;
use crate::offload::Frame;

pub(crate) struct Limits {
    frames_per_peer: usize,
    bytes_per_peer: usize,
    /// Every frame has 30 bytes or more, so this bounds the number of peers too.
    bytes: usize,
}

pub(crate) const FOR_PATH: Limits =
    Limits { frames_per_peer: 64, bytes_per_peer: 128 << 10, bytes: 1 << 20 };
/// Holds all that a TCP connection has in flight by Linux's defaults. If the end of that were
/// dropped, the connection would wait for a timeout.
pub(crate) const FOR_KEYS: Limits =
    Limits { frames_per_peer: 4096, bytes_per_peer: 4 << 20, bytes: 4 << 20 };

pub(crate) struct PendingQueue {
    limits: Limits,
    /// With the sum of their lengths.
    frames: Table<Hit, (Vec<Vec<u8>>, usize)>,
    bytes: usize,
}

impl PendingQueue {
    pub(crate) fn new(limits: Limits, max_bytes: usize) -> Self {
        let limits = Limits { bytes: limits.bytes.min(max_bytes), ..limits };
        Self { limits, frames: Table::new(), bytes: 0 }
    }

    pub(crate) fn has(&self, peer: Hit) -> bool {
        self.frames.contains_key(&peer)
    }

    pub(crate) fn has_room(&self, peer: Hit, frame: Frame<'_>) -> bool {
        let (count, bytes) =
            self.frames.get(&peer).map_or((0, 0), |(held, bytes)| (held.len(), *bytes));
        count < self.limits.frames_per_peer
            && bytes + frame.size() <= self.limits.bytes_per_peer
            && self.bytes + frame.size() <= self.limits.bytes
    }

    pub(crate) fn push(&mut self, peer: Hit, frame: Frame<'_>) {
        self.bytes += frame.size();
        let (held, bytes) = self.frames.entry(peer).or_default();
        held.push(frame.to_vec());
        *bytes += frame.size();
    }

    pub(crate) fn take(&mut self, peer: Hit) -> Vec<Vec<u8>> {
        let (frames, bytes) = self.frames.remove(&peer).unwrap_or_default();
        self.bytes -= bytes;
        frames
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_one_peer_nor_many_can_hold_more_than_the_limit() {
        let mut waiting = PendingQueue::new(FOR_PATH, usize::MAX);
        let peer = |number: u128| Hit::from_octets(number.to_be_bytes());
        for number in (0..1000).flat_map(|number| [0, number]) {
            if waiting.has_room(peer(number), Frame::plain(&[0; 1490])) {
                waiting.push(peer(number), Frame::plain(&[0; 1490]));
            }
        }
        assert_eq!(waiting.bytes, FOR_PATH.bytes / 1500 * 1500);
        assert_eq!(waiting.take(peer(0)).len(), FOR_PATH.frames_per_peer);
        assert!(waiting.has_room(peer(999), Frame::plain(&[0; 1490])));
    }
}
