//! UDP. smoltcp's socket has one queue for all senders, which a single peer could keep full.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IPV6_HEADER_LEN, IpProtocol, UDP_HEADER_LEN, UdpPacket, UdpRepr};

use super::interface::{MTU, ip_packet};
use super::quota::Quota;
use crate::Address;

const MAX_PAYLOAD_LEN: usize = MTU - IPV6_HEADER_LEN - UDP_HEADER_LEN;
pub(super) const UNREAD_BYTES_PER_PEER: usize = 256 << 10;
/// What a datagram counts for beside its payload.
pub(super) const OVERHEAD: usize = 64;

pub(super) struct Inbox {
    datagrams: VecDeque<(Vec<u8>, Address)>,
    bytes: Quota,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self { datagrams: VecDeque::new(), bytes: Quota::new(UNREAD_BYTES_PER_PEER) }
    }

    pub(super) fn push(&mut self, payload: &[u8], from: Address) {
        if self.bytes.has_room(from.hit, payload.len() + OVERHEAD) {
            self.bytes.take(from.hit, payload.len() + OVERHEAD);
            self.datagrams.push_back((payload.to_vec(), from));
        }
    }

    pub(super) fn pop(&mut self) -> Option<(Vec<u8>, Address)> {
        let (payload, from) = self.datagrams.pop_front()?;
        self.bytes.give_back(from.hit, payload.len() + OVERHEAD);
        Some((payload, from))
    }
}

pub(crate) fn udp_packet(from: Address, to: Address, payload: &[u8]) -> io::Result<Vec<u8>> {
    if payload.len() > MAX_PAYLOAD_LEN || to.port == 0 {
        let message = format!("a datagram needs a port, and has at most {MAX_PAYLOAD_LEN} bytes");
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    }
    let [source, destination] = [from, to].map(|end| SocketAddr::from(end).ip());
    let mut packet =
        ip_packet(source, destination, IpProtocol::Udp, UDP_HEADER_LEN + payload.len());
    UdpRepr { src_port: from.port, dst_port: to.port }.emit(
        &mut UdpPacket::new_unchecked(&mut packet[IPV6_HEADER_LEN..]),
        &source.into(),
        &destination.into(),
        payload.len(),
        |room| room.copy_from_slice(payload),
        &ChecksumCapabilities::default(),
    );
    Ok(packet)
}
