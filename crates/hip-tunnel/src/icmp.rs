//! ICMP errors about outer packets, in both IP versions.

use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use etherparse::checksum::Sum16BitWords;
use etherparse::{IpNumber, LaxIpSlice, PacketBuilder};
use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL, Hint, Hit, Instant, Path, RateLimiter, Transport};

use crate::Output;
use crate::ip::UDP;

const V4_UNREACHABLE: u8 = 3;
const V4_PARAMETER_PROBLEM: u8 = 12;
const V6_UNREACHABLE: u8 = 1;
const V6_TOO_BIG: u8 = 2;
const V6_PARAMETER_PROBLEM: u8 = 4;
const ICMP_HEADER_LEN: usize = 8;
/// Enough for a whole I1.
const MAX_QUOTED_PAYLOAD: usize = 96;
const RECEIVER_HIT_OFFSET: usize = 24;

/// The packet of ours that an error quotes.
#[derive(Debug, PartialEq)]
pub enum Quoted {
    Control { sender: Hit, receiver: Hit },
    Esp { spi: u32, remote: IpAddr },
}

/// Sends and reads the errors, each at a bounded rate.
pub(crate) struct Icmp {
    own_port: u16,
    sent: RateLimiter,
    received: RateLimiter,
}

impl Icmp {
    pub(crate) fn new(own_port: u16) -> Self {
        Self { own_port, sent: RateLimiter::per_second(20), received: RateLimiter::per_second(100) }
    }

    pub(crate) fn receive(
        &mut self,
        now: Instant,
        path: Path,
        message: &[u8],
    ) -> Option<(Hint, Quoted)> {
        parse(message, path.remote.is_ipv4(), self.own_port).filter(|_| self.received.allows(now))
    }

    /// Lets a peer learn at once that we have restarted (RFC 7402 §5.4.1).
    pub(crate) fn report_unknown_spi(
        &mut self,
        now: Instant,
        path: Path,
        packet: &[u8],
        out: &mut impl Output,
    ) {
        // On raw IP the packet may be for the kernel's IPsec.
        if cfg!(feature = "icmp") && path.transport == Transport::Udp && path.relay_port.is_none() {
            self.send_parameter_problem(now, path, packet, 0, out);
        }
    }

    /// Follows RFC 7401 §5.4.4, but answers I1 too, so that the sender learns of its mistake.
    pub(crate) fn report_wrong_hit(
        &mut self,
        now: Instant,
        path: Path,
        payload: &[u8],
        out: &mut impl Output,
    ) {
        let marker_len = if path.transport == Transport::Udp { 4 } else { 0 };
        let packet = payload.get(marker_len..).and_then(|bytes| Packet::parse(bytes).ok());
        let answered = [PacketType::I1, PacketType::UPDATE, PacketType::CLOSE];
        if packet.is_some_and(|packet| answered.contains(&packet.kind())) {
            self.send_parameter_problem(now, path, payload, marker_len + RECEIVER_HIT_OFFSET, out);
        }
    }

    fn send_parameter_problem(
        &mut self,
        now: Instant,
        path: Path,
        payload: &[u8],
        offset: usize,
        out: &mut impl Output,
    ) {
        if self.sent.allows(now)
            && let Some(message) = parameter_problem(path, self.own_port, payload, offset)
        {
            out.send_icmp(Path::new(Transport::Raw, path.local, path.remote), &message);
        }
    }
}

/// The socket gave us no outer headers, so the quote has them rebuilt.
fn parameter_problem(path: Path, own_port: u16, payload: &[u8], offset: usize) -> Option<Vec<u8>> {
    let (builder, kind) = match (path.remote, path.local?) {
        (SocketAddr::V4(remote), IpAddr::V4(local)) => {
            (PacketBuilder::ipv4(remote.ip().octets(), local.octets(), 64), V4_PARAMETER_PROBLEM)
        }
        (SocketAddr::V6(remote), IpAddr::V6(local)) => {
            (PacketBuilder::ipv6(remote.ip().octets(), local.octets(), 64), V6_PARAMETER_PROBLEM)
        }
        _ => return None,
    };
    let mut message = vec![kind, 0, 0, 0, 0, 0, 0, 0];
    match path.transport {
        Transport::Udp => {
            builder.udp(path.remote.port(), own_port).write_to_vec(&mut message, payload)
        }
        _ => builder.write_to_vec(&mut message, IpNumber(HIP_PROTOCOL), payload),
    }
    .ok()?;
    let payload_start = message.len() - payload.len();
    message.truncate(payload_start + MAX_QUOTED_PAYLOAD);
    let pointer = (payload_start - ICMP_HEADER_LEN + offset) as u8;
    if path.remote.is_ipv4() {
        message[4] = pointer;
        let checksum = Sum16BitWords::new().add_slice(&message).ones_complement();
        message[2..4].copy_from_slice(&checksum.to_ne_bytes());
    } else {
        // The kernel fills in ICMPv6's checksum.
        message[7] = pointer;
    }
    Some(message)
}

pub fn parse(message: &[u8], is_ipv4: bool, own_port: u16) -> Option<(Hint, Quoted)> {
    let (header, quote) = message.split_first_chunk::<ICMP_HEADER_LEN>()?;
    let (ip, _) = LaxIpSlice::from_slice(quote).ok()?;
    let body = ip.payload().payload;
    let (is_control, body) = match ip.payload().ip_number.0 {
        HIP_PROTOCOL => (true, body),
        ESP_PROTOCOL => (false, body),
        UDP if body.starts_with(&own_port.to_be_bytes()) => match body.get(8..)? {
            [0, 0, 0, 0, packet @ ..] => (true, packet),
            packet => (false, packet),
        },
        _ => return None,
    };
    let quoted = if is_control {
        let hit = |offset: usize| Some(Hit::from_octets(*body.get(offset..)?.first_chunk()?));
        Quoted::Control { sender: hit(8)?, receiver: hit(RECEIVER_HIT_OFFSET)? }
    } else {
        Quoted::Esp { spi: hip_esp::spi(body)?, remote: ip.destination_addr() }
    };

    let hint = match (is_ipv4, header[0], header[1]) {
        (true, V4_UNREACHABLE, 2 | 3)
        | (false, V6_UNREACHABLE, 4)
        | (false, V6_PARAMETER_PROBLEM, 1) => Hint::PortClosed,
        (true, V4_UNREACHABLE, 9 | 10 | 13) | (false, V6_UNREACHABLE, 1 | 5 | 6) => {
            Hint::Prohibited
        }
        // Anyone can know two HITs, but only a host on the path knows an SPI.
        (true, V4_UNREACHABLE, 4) | (false, V6_TOO_BIG, _) if is_control => return None,
        (true, V4_UNREACHABLE, 4) | (false, V6_TOO_BIG, _) => {
            // An old router says zero, and leaves the finding to our probes.
            let mtu = u16::from_be_bytes([header[6], header[7]]);
            Hint::TooBig((mtu > 0 && header[4..6] == [0, 0]).then_some(mtu)?)
        }
        (true, V4_UNREACHABLE, _) | (false, V6_UNREACHABLE, _) => Hint::NoRoute,
        (true, V4_PARAMETER_PROBLEM, 0) | (false, V6_PARAMETER_PROBLEM, 0) if is_control => {
            Hint::WrongHit
        }
        (true, V4_PARAMETER_PROBLEM, 0) | (false, V6_PARAMETER_PROBLEM, 0) => Hint::StateLost,
        _ => return None,
    };
    Some((hint, quoted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_the_packet_that_it_quotes_and_a_cut_one_names_nothing_else() {
        for (local, remote) in [("192.0.2.1", "192.0.2.2:7"), ("2001:db8::1", "[2001:db8::2]:7")] {
            let path = Path::new(Transport::Udp, local.parse().ok(), remote.parse().unwrap());
            let message = parameter_problem(path, 10500, &[9; 1400], 0).unwrap();
            let expected = Some((
                Hint::StateLost,
                Quoted::Esp { spi: 0x0909_0909, remote: path.local.unwrap() },
            ));
            assert_eq!(parse(&message, path.remote.is_ipv4(), 7), expected);
            assert_eq!(parse(&message, path.remote.is_ipv4(), 8), None);
            for len in 0..message.len() {
                let parsed = parse(&message[..len], path.remote.is_ipv4(), 7);
                assert!(parsed.is_none() || parsed == expected);
            }
        }
    }
}
