//! Packets that wait for an association, or for its next keys.

use std::collections::HashMap;

use hip_wire::Hit;

pub(super) struct Limits {
    frames_per_peer: usize,
    bytes_per_peer: usize,
    /// Every frame has 30 bytes or more, so this bounds the number of peers too.
    bytes: usize,
}

pub(super) const FOR_ASSOCIATION: Limits =
    Limits { frames_per_peer: 64, bytes_per_peer: 128 << 10, bytes: 1 << 20 };
/// Holds all that a TCP connection has in flight by Linux's defaults. If the end of that were
/// dropped, the connection would wait for a timeout.
pub(super) const FOR_REKEY: Limits =
    Limits { frames_per_peer: 4096, bytes_per_peer: 4 << 20, bytes: 4 << 20 };

pub(super) struct Waiting {
    limits: Limits,
    /// With the sum of their lengths.
    frames: HashMap<Hit, (Vec<Vec<u8>>, usize)>,
    bytes: usize,
}

impl Waiting {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, frames: HashMap::new(), bytes: 0 }
    }

    pub(super) fn has(&self, peer: Hit) -> bool {
        self.frames.contains_key(&peer)
    }

    pub(super) fn has_room(&self, peer: Hit, frame: &[u8]) -> bool {
        let (count, bytes) =
            self.frames.get(&peer).map_or((0, 0), |(held, bytes)| (held.len(), *bytes));
        count < self.limits.frames_per_peer
            && bytes + frame.len() <= self.limits.bytes_per_peer
            && self.bytes + frame.len() <= self.limits.bytes
    }

    pub(super) fn push(&mut self, peer: Hit, frame: &[u8]) {
        self.bytes += frame.len();
        let (held, bytes) = self.frames.entry(peer).or_default();
        held.push(frame.to_vec());
        *bytes += frame.len();
    }

    pub(super) fn take(&mut self, peer: Hit) -> Vec<Vec<u8>> {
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
        let mut waiting = Waiting::new(FOR_ASSOCIATION);
        let peer = |number: u128| Hit::from_octets(number.to_be_bytes());
        for number in (0..1000).flat_map(|number| [0, number]) {
            if waiting.has_room(peer(number), &[0; 1500]) {
                waiting.push(peer(number), &[0; 1500]);
            }
        }
        assert_eq!(waiting.bytes, FOR_ASSOCIATION.bytes / 1500 * 1500);
        assert_eq!(waiting.take(peer(0)).len(), FOR_ASSOCIATION.frames_per_peer);
        assert!(waiting.has_room(peer(999), &[0; 1500]));
    }
}
