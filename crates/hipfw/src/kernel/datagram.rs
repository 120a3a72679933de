//! The IP and UDP headers around a HIP packet. They are made anew, so nothing else travels in them.

use std::net::IpAddr;

use etherparse::{
    IpHeaders, IpNumber, IpSlice, Ipv4Header, Ipv6FragmentHeader, Ipv6Header, PacketBuilder,
    UdpSlice,
};
use hip_tunnel::ip::Reassembly;
use hip_wire::codec::packet::{self, Packet, ParseError};
use hip_wire::{DropReason, HIP_PROTOCOL};

use super::log::{Direction, Logged};

const MARKER: [u8; 4] = [0; 4];
const MALFORMED: DropReason = DropReason::Malformed(ParseError::Truncated);

/// A flooded frame is logged once for each port.
pub type Fragments = Reassembly<([IpAddr; 2], Direction, Option<u32>)>;

pub struct Datagram {
    pub addresses: [IpAddr; 2],
    /// `None` on raw IP.
    pub ports: Option<[u16; 2]>,
    pub was_fragmented: bool,
    headers: IpHeaders,
    hip: Vec<u8>,
}

impl Datagram {
    /// `None` for a fragment of a packet that is not whole yet.
    pub fn parse(
        logged: &Logged,
        port: u16,
        fragments: &mut Fragments,
    ) -> Result<Option<Self>, DropReason> {
        let ip = IpSlice::from_slice(&logged.packet).map_err(|_| MALFORMED)?;
        let (addresses, payload) = ([ip.source_addr(), ip.destination_addr()], ip.payload());
        let (headers, place) = match &ip {
            IpSlice::Ipv4(v4) => {
                let header = Ipv4Header { options: Default::default(), ..v4.header().to_header() };
                let place =
                    (header.identification.into(), header.fragment_offset, header.more_fragments);
                let whole = Ipv4Header {
                    fragment_offset: Default::default(),
                    more_fragments: false,
                    ..header
                };
                (IpHeaders::Ipv4(whole, Default::default()), Some(place))
            }
            IpSlice::Ipv6(v6) => {
                let header: Ipv6Header = v6.header().to_header();
                let fragment = Ipv6FragmentHeader::from_slice(v6.extensions().slice()).ok();
                let place = fragment
                    .filter(|_| header.next_header == IpNumber::IPV6_FRAGMENTATION_HEADER)
                    .map(|(one, _)| (one.identification, one.fragment_offset, one.more_fragments));
                (IpHeaders::Ipv6(header, Default::default()), place)
            }
        };
        let mut hip = payload.payload.to_vec();
        if payload.fragmented {
            let (id, offset, has_more) = place.ok_or(MALFORMED)?;
            let between =
                (addresses, logged.direction, logged.bridged.as_ref().map(|bridged| bridged.port));
            let Some(whole) = fragments.add(
                hip_control::clock::now(),
                (between, payload.ip_number, id),
                offset,
                has_more,
                &hip,
            ) else {
                return Ok(None);
            };
            hip = whole;
        }
        let mut ports = None;
        if payload.ip_number.0 != HIP_PROTOCOL {
            let udp = UdpSlice::from_slice(&hip).map_err(|_| MALFORMED)?;
            ports = Some([udp.source_port(), udp.destination_port()]);
            let is_ours = payload.ip_number == IpNumber::UDP
                && ports.is_some_and(|both| both.contains(&port));
            hip = udp
                .payload()
                .strip_prefix(&MARKER)
                .filter(|_| is_ours)
                .ok_or(ParseError::NoMarker)?
                .to_vec();
        }
        Ok(Some(Self { addresses, ports, was_fragmented: payload.fragmented, headers, hip }))
    }

    pub fn packet(&self) -> Result<Packet<'_>, DropReason> {
        let packet = Packet::parse(&self.hip)?;
        (packet.checksum() == self.checksum(packet.bytes()))
            .then_some(packet)
            .ok_or(DropReason::BadChecksum)
    }

    /// The whole IP packet, with another HIP packet in it.
    pub fn with(&self, mut hip: Vec<u8>, may_fragment: bool) -> Option<Vec<u8>> {
        let checksum = self.checksum(&hip);
        hip.get_mut(4..6)?.copy_from_slice(&checksum.to_be_bytes());
        let mut headers = self.headers.clone();
        if let IpHeaders::Ipv4(header, _) = &mut headers {
            header.dont_fragment = !may_fragment;
            // The kernel would give each fragment an id of its own in place of zero.
            header.identification = header.identification.max(1);
        }
        let (builder, mut whole) = (PacketBuilder::ip(headers), Vec::new());
        match self.ports {
            Some([from, to]) => {
                builder.udp(from, to).write(&mut whole, &[&MARKER, &hip[..]].concat())
            }
            None => builder.write(&mut whole, IpNumber(HIP_PROTOCOL), &hip),
        }
        .ok()?;
        Some(whole)
    }

    fn checksum(&self, hip: &[u8]) -> u16 {
        let [source, destination] = self.addresses;
        self.ports.map_or_else(|| packet::checksum(source, destination, hip), |_| 0)
    }
}
