//! Tells HIP and ESP from other traffic, on any UDP port.

use std::net::{Ipv6Addr, SocketAddr};

use etherparse::{IpNumber, UdpHeader};
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL, Hit, UDP_PORT, UdpPayload};

use super::cache::Cache;
use super::datagram::Datagram;
use super::report::{Envelope, Transport};

/// A HIP or ESP packet, as far as the capture has it.
#[derive(Clone, Copy)]
pub(super) struct Captured<'a> {
    pub(super) envelope: Envelope,
    pub(super) bytes: &'a [u8],
    /// Why its end is missing, if it is.
    pub(super) truncation: Option<&'static str>,
}

pub(super) enum Classified<'a> {
    Hip(Captured<'a>),
    Esp(Captured<'a>),
}

pub(super) struct Flows {
    ports: Vec<u16>,
    /// The ends, lesser first, between which HIP has been seen on other ports.
    learned: Cache<[SocketAddr; 2], ()>,
}

impl Flows {
    pub(super) fn new(mut ports: Vec<u16>) -> Self {
        ports.push(UDP_PORT);
        Self { ports, learned: Cache::default() }
    }

    pub(super) fn classify<'a>(
        &mut self,
        datagram: &'a Datagram<'_>,
        mut is_known_spi: impl FnMut(u32) -> bool,
    ) -> Option<Classified<'a>> {
        let &Datagram { frame, time, source, destination, truncation, .. } = datagram;
        let captured = |transport, [source_port, destination_port]: [Option<u16>; 2], bytes| {
            let envelope = Envelope {
                frame,
                time,
                transport,
                source,
                source_port,
                destination,
                destination_port,
            };
            Captured { envelope, bytes, truncation }
        };
        let raw = captured(Transport::Raw, [None; 2], &datagram.payload[..]);
        match datagram.protocol {
            IpNumber(HIP_PROTOCOL) => return Some(Classified::Hip(raw)),
            IpNumber(ESP_PROTOCOL) => return Some(Classified::Esp(raw)),
            _ => {}
        }

        // UDP's checksum goes unchecked: a sender's capture is taken before the card fills it in.
        let (udp, rest) = UdpHeader::from_slice(&datagram.payload).ok()?;
        let stated = usize::from(udp.length).checked_sub(UdpHeader::LEN);
        let payload = stated.and_then(|len| rest.get(..len)).unwrap_or(rest);
        let ports = [udp.source_port, udp.destination_port];
        let mut ends = [SocketAddr::new(source, ports[0]), SocketAddr::new(destination, ports[1])];
        ends.sort();
        let is_ours =
            ports.iter().any(|port| self.ports.contains(port)) || self.learned.get(&ends).is_some();
        let captured = |bytes| captured(Transport::Udp, ports.map(Some), bytes);
        match UdpPayload::classify(payload) {
            UdpPayload::Control if is_ours => Some(Classified::Hip(captured(&payload[4..]))),
            UdpPayload::Control if looks_like_hip(&payload[4..]) => {
                self.learned.put(ends, ());
                Some(Classified::Hip(captured(&payload[4..])))
            }
            UdpPayload::Esp if is_ours || hip_esp::spi(payload).is_some_and(&mut is_known_spi) => {
                Some(Classified::Esp(captured(payload)))
            }
            _ => None,
        }
    }
}

/// No next header, the two fixed bits, and a HIT as the sender (RFC 7401 §5.1).
fn looks_like_hip(packet: &[u8]) -> bool {
    let sender = packet.get(8..).and_then(<[u8]>::first_chunk::<16>);
    matches!(*packet, [59, _, 0..0x80, version, ..] if version & 1 == 1)
        && sender.is_some_and(|&octets| Hit::is_hit(Ipv6Addr::from(octets).into()))
}
