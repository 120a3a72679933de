//! The header of an ordinary IP packet in tunnel mode, where it travels whole inside ESP.

use core::net::IpAddr;
use core::ops::Range;

use etherparse::{Ipv4HeaderSlice, Ipv6HeaderSlice};

use crate::ip::{IPV4_HEADER_LEN, IPV4_IN_IP, IPV6_HEADER_LEN, IPV6_IN_IP, Sum, set_length};

/// Reserved, so that no packet is taken for TCP or UDP by it.
const NO_PROTOCOL: u8 = 255;
const ECN: u8 = 0b11;
const ECT_1: u8 = 0b01;
const CONGESTED: u8 = 0b11;

#[derive(Clone, Copy)]
pub struct InnerHeader {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub traffic_class: u8,
    pub len: usize,
    pub may_fragment: bool,
    /// With any IPv4 options.
    pub(super) header_len: usize,
    protocol: u8,
}

impl InnerHeader {
    /// `None` unless the packet is all there.
    #[inline]
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let inner = if let Ok(v4) = Ipv4HeaderSlice::from_slice(packet) {
            Self {
                source: v4.source_addr().into(),
                destination: v4.destination_addr().into(),
                traffic_class: packet[1],
                len: v4.total_len().into(),
                may_fragment: !v4.dont_fragment(),
                header_len: v4.slice().len(),
                protocol: if v4.is_fragmenting_payload() { NO_PROTOCOL } else { v4.protocol().0 },
            }
        } else {
            let v6 = Ipv6HeaderSlice::from_slice(packet).ok()?;
            Self {
                source: v6.source_addr().into(),
                destination: v6.destination_addr().into(),
                traffic_class: v6.traffic_class(),
                len: IPV6_HEADER_LEN + usize::from(v6.payload_length()),
                may_fragment: false,
                header_len: IPV6_HEADER_LEN,
                protocol: v6.next_header().0,
            }
        };
        (inner.header_len..=packet.len()).contains(&inner.len).then_some(inner)
    }

    pub fn next_header(&self) -> u8 {
        if self.source.is_ipv4() { IPV4_IN_IP } else { IPV6_IN_IP }
    }

    /// Without any IPv4 options.
    pub fn fixed_header_len(&self) -> usize {
        if self.source.is_ipv4() { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN }
    }

    /// The protocol to coalesce it by. The kernel trusts the checksums of coalesced packets, and this one
    /// may have been damaged before it reached the tunnel, so they are checked here.
    #[inline]
    pub fn coalescing_protocol(&self, packet: &[u8]) -> u8 {
        let (header, payload) = packet[..self.len].split_at(self.header_len);
        let is_whole = |sum: Sum| sum.partial() == [0xff; 2];
        let is_plain = self.header_len == self.fixed_header_len() && !self.may_fragment;
        let is_coalescible = is_plain
            && (self.source.is_ipv6() || is_whole(Sum::default().add(header)))
            && is_whole(
                Sum::pseudo_header(&header[addresses(header)], self.protocol, payload.len())
                    .add(payload),
            );
        if is_coalescible { self.protocol } else { NO_PROTOCOL }
    }

    /// Passes on an ECN mark from the outer header. `None` for one that must become a drop (RFC 6040 §4.2).
    #[inline]
    pub fn take_ecn(&self, packet: &mut [u8], outer_class: u8) -> Option<()> {
        let (inner, outer) = (self.traffic_class & ECN, outer_class & ECN);
        match (inner, outer) {
            (0, CONGESTED) => return None,
            (0 | CONGESTED, _) => {}
            (_, CONGESTED | ECT_1) if inner != outer && self.source.is_ipv4() => {
                packet[1] ^= inner ^ outer;
                set_length(packet, self.len);
            }
            (_, CONGESTED | ECT_1) if self.source.is_ipv6() => packet[1] ^= (inner ^ outer) << 4,
            _ => {}
        }
        Some(())
    }
}

/// Where the source and the destination lie in a header.
#[inline]
pub(super) fn addresses(header: &[u8]) -> Range<usize> {
    if header[0] >> 4 == 4 { 12..20 } else { 8..40 }
}

/// Whether two headers without options differ only in their length, id and checksum.
#[inline]
pub(super) fn are_alike(a: &[u8], b: &[u8]) -> bool {
    let fields =
        if a.len() == IPV4_HEADER_LEN { [0..2, 6..10, 12..20] } else { [0..4, 6..8, 8..40] };
    a.len() == b.len() && fields.into_iter().all(|field| a[field.clone()] == b[field])
}
