//! The IP header of either version. IPv4 serves only the networks behind peers.

use std::net::IpAddr;

use smoltcp::wire::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv6Packet};

pub(super) struct Header<'a> {
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    pub(super) protocol: IpProtocol,
    /// As much of it as is there, since an ICMP error quotes only the beginning of a packet.
    pub(super) payload: &'a [u8],
}

impl<'a> Header<'a> {
    /// Returns `None` for a fragment of IPv4.
    pub(super) fn parse(packet: &'a [u8]) -> Option<Self> {
        if packet.first()? >> 4 == 6 {
            let ip = Ipv6Packet::new_unchecked(packet.get(..IPV6_HEADER_LEN)?);
            let (source, destination) = (ip.src_addr().into(), ip.dst_addr().into());
            let payload = &packet[IPV6_HEADER_LEN..ip.total_len().min(packet.len())];
            return Some(Self { source, destination, protocol: ip.next_header(), payload });
        }
        let ip = Ipv4Packet::new_unchecked(packet.get(..IPV4_HEADER_LEN)?);
        let (source, destination) = (ip.src_addr().into(), ip.dst_addr().into());
        let end = usize::from(ip.total_len()).min(packet.len());
        let payload = packet.get(usize::from(ip.header_len())..end)?;
        let header = Self { source, destination, protocol: ip.next_header(), payload };
        (!ip.more_frags() && ip.frag_offset() == 0).then_some(header)
    }
}
