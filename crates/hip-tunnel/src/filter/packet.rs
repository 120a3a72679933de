//! What the filter needs to know of an inner packet. Whatever could be read in two ways is refused.

use core::net::IpAddr;

use etherparse::{Ipv4HeaderSlice, Ipv6HeaderSlice};

use crate::ip::{
    AUTHENTICATION, DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, ICMP, ICMPV6, IPV4_IN_IP,
    IPV6_IN_IP, ROUTING, TCP, UDP,
};

/// A later fragment must begin after the ports and flags that were checked (RFC 1858 §4).
const LEAST_OFFSET: usize = 24;

pub(super) struct InnerPacket<'a> {
    /// The source and destination of a tunnelled packet. `None` between HITs.
    pub(super) addresses: Option<[IpAddr; 2]>,
    pub(super) protocol: u8,
    /// Of a fragment.
    pub(super) id: Option<u32>,
    /// From the transport header on. `None` in all fragments but the first.
    pub(super) transport: Option<&'a [u8]>,
}

impl<'a> InnerPacket<'a> {
    /// From ESP's Next Header and payload.
    #[inline]
    pub(super) fn parse(next_header: u8, payload: &'a [u8]) -> Option<Self> {
        match next_header {
            IPV4_IN_IP | IPV6_IN_IP => Self::parse_ip(payload),
            _ => Self::behind_ipv6(None, next_header, payload),
        }
    }

    /// The packet may be truncated, as in the quote of an ICMP error.
    pub(super) fn parse_ip(packet: &'a [u8]) -> Option<Self> {
        let Ok(v4) = Ipv4HeaderSlice::from_slice(packet) else {
            let v6 = Ipv6HeaderSlice::from_slice(packet).ok()?;
            let addresses = [v6.source_addr().into(), v6.destination_addr().into()];
            let payload = &packet[v6.slice().len()..];
            return Self::behind_ipv6(Some(addresses), v6.next_header().0, payload);
        };
        // Options can route a packet past its destination.
        v4.options().is_empty().then_some(())?;
        Self::at_offset(
            Some([v4.source_addr().into(), v4.destination_addr().into()]),
            v4.protocol().0,
            v4.is_fragmenting_payload().then(|| v4.identification().into()),
            usize::from(v4.fragments_offset().value()) * 8,
            &packet[v4.slice().len()..],
        )
    }

    #[inline]
    fn behind_ipv6(
        addresses: Option<[IpAddr; 2]>,
        mut next_header: u8,
        mut rest: &'a [u8],
    ) -> Option<Self> {
        while let HOP_BY_HOP | DESTINATION_OPTIONS = next_header {
            let &[next, len] = rest.first_chunk()?;
            (next_header, rest) = (next, rest.get(8 * (usize::from(len) + 1)..)?);
        }
        if next_header != FRAGMENT {
            return Self::at_offset(addresses, next_header, None, 0, rest);
        }
        let (&[next, _, high, low, id @ ..], rest) = rest.split_first_chunk::<8>()?;
        let offset = usize::from(u16::from_be_bytes([high, low]) & !7);
        Self::at_offset(addresses, next, Some(u32::from_be_bytes(id)), offset, rest)
    }

    #[inline]
    fn at_offset(
        addresses: Option<[IpAddr; 2]>,
        protocol: u8,
        id: Option<u32>,
        offset: usize,
        rest: &'a [u8],
    ) -> Option<Self> {
        let hides_another = matches!(
            protocol,
            HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION_OPTIONS
        );
        let transport = (offset == 0).then_some(rest);
        (!hides_another && !(1..LEAST_OFFSET).contains(&offset)).then_some(Self {
            addresses,
            protocol,
            id,
            transport,
        })
    }
}

/// What a transport header says.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Header<'a> {
    /// The source and destination port, and TCP's flags.
    Ports([u16; 2], u8),
    EchoRequest(u16),
    EchoReply(u16),
    /// With the packet that it quotes.
    Error(&'a [u8]),
    Other,
}

impl<'a> Header<'a> {
    /// A quote need not reach TCP's flags.
    #[inline]
    pub(super) fn parse(protocol: u8, bytes: &'a [u8], is_quote: bool) -> Option<Self> {
        if !matches!(protocol, TCP | UDP | ICMP | ICMPV6) {
            return Some(Self::Other);
        }
        let (&[a, b, c, d, e, f, ..], rest) = bytes.split_first_chunk::<8>()?;
        let (ports, id) = ([[a, b], [c, d]].map(u16::from_be_bytes), u16::from_be_bytes([e, f]));
        Some(match (protocol, a) {
            (TCP, _) if !is_quote => Self::Ports(ports, rest.first_chunk::<12>()?[5]),
            (TCP | UDP, _) => Self::Ports(ports, 0),
            (ICMP, 8) | (ICMPV6, 128) => Self::EchoRequest(id),
            (ICMP, 0) | (ICMPV6, 129) => Self::EchoReply(id),
            (ICMP, 3 | 11 | 12) | (ICMPV6, 1..=4) => Self::Error(rest),
            _ => Self::Other,
        })
    }
}
