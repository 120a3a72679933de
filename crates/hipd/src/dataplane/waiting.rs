//! Packets that wait for an association.

use std::collections::HashMap;

use hip_wire::Hit;

const MAX_FRAMES_PER_PEER: usize = 64;
const MAX_BYTES_PER_PEER: usize = 128 * 1024;
/// Every frame has 30 bytes or more, so this bounds the number of peers too.
const MAX_BYTES: usize = 1024 * 1024;

#[derive(Default)]
pub(super) struct Waiting {
    frames: HashMap<Hit, Vec<Vec<u8>>>,
    bytes: usize,
}

impl Waiting {
    pub(super) fn has(&self, peer: Hit) -> bool {
        self.frames.contains_key(&peer)
    }

    pub(super) fn has_room(&self, peer: Hit, frame: &[u8]) -> bool {
        let held = self.frames.get(&peer).map_or(&[][..], Vec::as_slice);
        let peer_bytes = held.iter().map(Vec::len).sum::<usize>() + frame.len();
        held.len() < MAX_FRAMES_PER_PEER
            && peer_bytes <= MAX_BYTES_PER_PEER
            && self.bytes + frame.len() <= MAX_BYTES
    }

    pub(super) fn push(&mut self, peer: Hit, frame: &[u8]) {
        self.bytes += frame.len();
        self.frames.entry(peer).or_default().push(frame.to_vec());
    }

    pub(super) fn take(&mut self, peer: Hit) -> Vec<Vec<u8>> {
        let frames = self.frames.remove(&peer).unwrap_or_default();
        self.bytes -= frames.iter().map(Vec::len).sum::<usize>();
        frames
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_one_peer_nor_many_can_hold_more_than_the_limit() {
        let mut waiting = Waiting::default();
        let peer = |number: u128| Hit::from_octets(number.to_be_bytes());
        for number in (0..1000).flat_map(|number| [0, number]) {
            if waiting.has_room(peer(number), &[0; 1500]) {
                waiting.push(peer(number), &[0; 1500]);
            }
        }
        assert_eq!(waiting.bytes, MAX_BYTES / 1500 * 1500);
        assert_eq!(waiting.take(peer(0)).len(), MAX_FRAMES_PER_PEER);
        assert!(waiting.has_room(peer(999), &[0; 1500]));
    }
}
