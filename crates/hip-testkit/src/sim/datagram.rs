//! A packet between two simulated hosts.

use std::net::SocketAddr;

use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::{Instant, Transport};

#[derive(Clone, Debug)]
pub struct Datagram {
    pub sent_at: Instant,
    pub transport: Transport,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub is_control: bool,
    pub payload: Vec<u8>,
}

impl Datagram {
    pub fn packet(&self) -> Option<Packet<'_>> {
        self.is_control.then(|| Packet::parse(&self.payload[self.marker_len()..]).ok())?
    }

    pub fn kind(&self) -> Option<PacketType> {
        self.packet().map(|packet| packet.kind())
    }

    /// The same UDP datagram with another HIP packet in it.
    pub fn with_packet(&self, packet: &[u8]) -> Self {
        Self { payload: [&[0; 4], packet].concat(), is_control: true, ..self.clone() }
    }

    /// Its length as an IP packet.
    pub fn ip_len(&self) -> usize {
        let ip = if self.source.is_ipv4() { 20 } else { 40 };
        ip + if self.transport == Transport::Udp { 8 } else { 0 } + self.payload.len()
    }

    fn marker_len(&self) -> usize {
        if self.transport == Transport::Udp { 4 } else { 0 }
    }
}
