//! The ICMP errors for applications' packets that cannot go.

use alloc::vec::Vec;

use etherparse::icmpv4::{DestUnreachableHeader, TYPE_ECHO_REQUEST};
use etherparse::icmpv6::DestUnreachableCode;
use etherparse::{
    Icmpv4Type, Icmpv6Type, IpNumber, Ipv4HeaderSlice, Ipv6HeaderSlice, PacketBuilder,
};
use hip_wire::Hit;

/// An error fits in the minimum MTU (RFC 1812 §4.3.2.3, RFC 4443 §2.4).
const MAX_IPV4_QUOTE_LEN: usize = 576 - 28;
const MAX_IPV6_QUOTE_LEN: usize = 1280 - 48;

/// Why an application's packet cannot go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rejection {
    /// The destination is not a peer of ours.
    UnknownPeer,
    /// The `allow` rules forbid it.
    Prohibited,
    /// The peer does not answer.
    Unreachable,
    /// The source address is not ours to use.
    ForeignSource,
    /// It does not fit the path. With the MTU that the application should use.
    TooBig(u32),
}

/// For an error of [`connect_on_demand`](hip_wire::Endpoint::connect_on_demand).
impl From<hip_wire::Error> for Rejection {
    fn from(error: hip_wire::Error) -> Self {
        match error {
            hip_wire::Error::UnknownPeer => Self::UnknownPeer,
            _ => Self::Unreachable,
        }
    }
}

impl Rejection {
    /// A stable name for counters.
    pub fn label(self) -> &'static str {
        match self {
            Self::UnknownPeer => "unknown_peer",
            Self::Prohibited => "not_allowed",
            Self::Unreachable => "unreachable",
            Self::ForeignSource => "foreign_source",
            Self::TooBig(_) => "too_big",
        }
    }

    /// The ICMP error for a packet, unless the RFCs forbid one.
    pub fn answer(self, packet: &[u8], own: Hit) -> Option<Vec<u8>> {
        use {DestUnreachableCode as V6, DestUnreachableHeader as V4};

        let unreachable = Icmpv6Type::DestinationUnreachable;
        let (v4, v6) = match self {
            Self::TooBig(mtu) => (
                V4::FragmentationNeeded { next_hop_mtu: mtu as u16 },
                Icmpv6Type::PacketTooBig { mtu },
            ),
            Self::UnknownPeer | Self::Prohibited => {
                (V4::FilterProhibited, unreachable(V6::Prohibited))
            }
            Self::Unreachable => (V4::Host, unreachable(V6::Address)),
            Self::ForeignSource => {
                (V4::FilterProhibited, unreachable(V6::SourceAddressFailedPolicy))
            }
        };
        ipv4_unreachable(v4, packet).or_else(|| ipv6_error(v6, packet, own))
    }
}

/// `None` for a packet that is itself an error, which must get none (RFC 4443 §2.4).
fn ipv6_error(kind: Icmpv6Type, packet: &[u8], own: Hit) -> Option<Vec<u8>> {
    let header = Ipv6HeaderSlice::from_slice(packet).ok()?;
    if header.next_header() == IpNumber::IPV6_ICMP && *packet.get(header.slice().len())? < 128 {
        return None;
    }
    // The sender of a routed packet may be on another link, where no HIT may be seen.
    let is_for_hit = Hit::is_hit(header.destination_addr().into());
    let mut answer = Vec::new();
    PacketBuilder::ipv6(
        if is_for_hit { own.octets() } else { header.destination() },
        header.source(),
        64,
    )
    .icmpv6(kind)
    .write_to_vec(&mut answer, &packet[..packet.len().min(MAX_IPV6_QUOTE_LEN)])
    .ok()?;
    Some(answer)
}

/// `None` where RFC 1122 §3.2.2 forbids an error.
pub(crate) fn ipv4_unreachable(code: DestUnreachableHeader, packet: &[u8]) -> Option<Vec<u8>> {
    let header = Ipv4HeaderSlice::from_slice(packet).ok()?;
    let is_error = header.protocol() == IpNumber::ICMP
        && packet
            .get(header.slice().len())
            .is_none_or(|&kind| kind != 0 && kind != TYPE_ECHO_REQUEST);
    let destination = header.destination_addr();
    if is_error
        || header.fragments_offset().value() > 0
        || destination.is_multicast()
        || destination.is_broadcast()
    {
        return None;
    }
    let mut answer = Vec::new();
    PacketBuilder::ipv4(header.destination(), header.source(), 64)
        .icmpv4(Icmpv4Type::DestinationUnreachable(code))
        .write_to_vec(&mut answer, &packet[..packet.len().min(MAX_IPV4_QUOTE_LEN)])
        .ok()?;
    Some(answer)
}
