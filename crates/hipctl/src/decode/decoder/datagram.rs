//! The IP packet in a frame.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Duration;

use etherparse::{
    EtherType, IpFragOffset, IpNumber, Ipv6ExtensionSlice, LaxNetSlice, LaxSlicedPacket,
};
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL};
use pcap_file::DataLink;

use super::frame::Frame;

pub(super) struct Datagram<'a> {
    pub(super) frame: u64,
    pub(super) time: Option<Duration>,
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    pub(super) protocol: IpNumber,
    pub(super) payload: Cow<'a, [u8]>,
    /// Why the end of the payload is missing, if it is.
    pub(super) truncation: Option<&'static str>,
}

/// Where a fragment belongs.
pub(super) struct FragmentHeader {
    pub(super) id: u32,
    pub(super) offset: IpFragOffset,
    pub(super) has_more: bool,
}

pub(super) enum IpPacket<'a> {
    Whole(Datagram<'a>),
    Fragment(Datagram<'a>, FragmentHeader),
}

pub(super) struct UnknownLink(pub(super) u32);

/// `None` unless it is HIP, ESP or UDP.
pub(super) fn parse(number: u64, frame: Frame<'_>) -> Result<Option<IpPacket<'_>>, UnknownLink> {
    let Some(net) = slice(&frame)?.and_then(|packet| packet.net) else { return Ok(None) };
    let (source, destination, payload, place) = match &net {
        LaxNetSlice::Ipv4(v4) => {
            let header = v4.header();
            let place = FragmentHeader {
                id: header.identification().into(),
                offset: header.fragments_offset(),
                has_more: header.more_fragments(),
            };
            (
                header.source_addr().into(),
                header.destination_addr().into(),
                v4.payload(),
                Some(place),
            )
        }
        LaxNetSlice::Ipv6(v6) => {
            let place = v6.extensions().clone().into_iter().find_map(|extension| match extension {
                Ipv6ExtensionSlice::Fragment(header) => Some(FragmentHeader {
                    id: header.identification(),
                    offset: header.fragment_offset(),
                    has_more: header.more_fragments(),
                }),
                _ => None,
            });
            let header = v6.header();
            (header.source_addr().into(), header.destination_addr().into(), v6.payload(), place)
        }
        LaxNetSlice::Arp(_) => return Ok(None),
    };
    if ![HIP_PROTOCOL, ESP_PROTOCOL, IpNumber::UDP.0].contains(&payload.ip_number.0) {
        return Ok(None);
    }
    let datagram = Datagram {
        frame: number,
        time: frame.time,
        source,
        destination,
        protocol: payload.ip_number,
        payload: payload.payload.into(),
        truncation: payload.incomplete.then_some("the capture's snap length cut the packet short"),
    };
    Ok(Some(match place.filter(|_| payload.fragmented) {
        Some(place) => IpPacket::Fragment(datagram, place),
        None => IpPacket::Whole(datagram),
    }))
}

fn slice<'a>(frame: &Frame<'a>) -> Result<Option<LaxSlicedPacket<'a>>, UnknownLink> {
    let bytes = frame.bytes;
    let ip = |start: usize| LaxSlicedPacket::from_ip(bytes.get(start..)?).ok();
    let cooked = |type_at: usize, start: usize| {
        let kind = u16::from_be_bytes(*bytes.get(type_at..)?.first_chunk()?);
        Some(LaxSlicedPacket::from_ether_type(EtherType(kind), bytes.get(start..)?))
    };
    Ok(match frame.link {
        DataLink::ETHERNET => LaxSlicedPacket::from_ethernet(bytes).ok(),
        DataLink::LINUX_SLL => cooked(14, 16),
        DataLink::LINUX_SLL2 => cooked(0, 20),
        // Some systems write their own number for raw IP.
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 | DataLink::Unknown(12 | 14) => ip(0),
        // The family's number and byte order vary by system, and IP's own version says as much.
        DataLink::NULL | DataLink::LOOP => ip(4),
        other => return Err(UnknownLink(other.into())),
    })
}
