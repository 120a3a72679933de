//! Packets that wait for an association, and the ICMPv6 error for those that get none.

use std::collections::HashMap;

use etherparse::icmpv6::DestUnreachableCode;
use etherparse::{Icmpv6Type, IpNumber, Ipv6HeaderSlice, PacketBuilder};
use hip_wire::Hit;

const MAX_FRAMES_PER_PEER: usize = 64;
const MAX_BYTES_PER_PEER: usize = 128 * 1024;
/// Every frame has 50 bytes or more, so this bounds the number of peers too.
const MAX_BYTES: usize = 1024 * 1024;
/// An ICMPv6 error fits in the minimum MTU (RFC 4443 §2.4).
const MAX_QUOTE_LEN: usize = 1280 - 48;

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

/// Why an application's packet cannot go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rejection {
    UnknownPeer,
    Unreachable,
    ForeignSource,
    /// With the MTU that the application should use.
    TooBig(u32),
}

impl Rejection {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::UnknownPeer => "unknown_peer",
            Self::Unreachable => "unreachable",
            Self::ForeignSource => "foreign_source",
            Self::TooBig(_) => "too_big",
        }
    }

    pub(super) fn answer(self, packet: &[u8], own: Hit) -> Option<Vec<u8>> {
        let code = match self {
            Self::TooBig(mtu) => return icmp_error(Icmpv6Type::PacketTooBig { mtu }, packet, own),
            Self::UnknownPeer => DestUnreachableCode::Prohibited,
            Self::Unreachable => DestUnreachableCode::Address,
            Self::ForeignSource => DestUnreachableCode::SourceAddressFailedPolicy,
        };
        icmp_error(Icmpv6Type::DestinationUnreachable(code), packet, own)
    }
}

/// `None` for a packet that is itself an error, which must get none (RFC 4443 §2.4).
fn icmp_error(kind: Icmpv6Type, packet: &[u8], own: Hit) -> Option<Vec<u8>> {
    let header = Ipv6HeaderSlice::from_slice(packet).ok()?;
    if header.next_header() == IpNumber::IPV6_ICMP && *packet.get(header.slice().len())? < 128 {
        return None;
    }
    let mut answer = Vec::new();
    let quote = &packet[..packet.len().min(MAX_QUOTE_LEN)];
    PacketBuilder::ipv6(own.octets(), header.source(), 64)
        .icmpv6(kind)
        .write(&mut answer, quote)
        .ok()?;
    Some(answer)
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
