//! Where packets travel, and how each transport frames them.

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use crate::codec::packet::{self, Packet, PacketType};
use crate::codec::param::{Parameter, RelayTo};
use crate::{DropReason, Hit};

/// Stands where ESP has its SPI, which is never zero.
const CONTROL_MARKER: [u8; 4] = [0; 4];
const RELAY_TO_LEN: usize = 24;

/// What carries HIP and ESP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// One UDP port for both.
    #[default]
    Udp,
    /// IP protocols 139 and 50.
    Raw,
}

/// The local and remote ends of a path to a peer. One path serves control packets and ESP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Path {
    /// What carries the packets.
    pub transport: Transport,
    /// Our address. `None` leaves the choice to the routing table.
    pub local: Option<IpAddr>,
    /// The address of the peer, or of a relay. On raw IP the port is zero.
    pub remote: SocketAddr,
    /// If `remote` is a relay of ours: the peer's address, to which it forwards.
    pub beyond: Option<SocketAddr>,
    /// On a relay: which of [`Config::relay_ports`](crate::Config::relay_ports) is our end, if any.
    pub relay_port: Option<u16>,
}

impl Path {
    /// Makes a path, and clears the port where the transport has none.
    pub fn new(transport: Transport, local: Option<IpAddr>, mut remote: SocketAddr) -> Self {
        if transport == Transport::Raw {
            remote.set_port(0);
        }
        Self { transport, local, remote, beyond: None, relay_port: None }
    }

    /// A path over UDP, for a socket that does not tell our own address.
    pub fn udp(remote: SocketAddr) -> Self {
        Self::new(Transport::Udp, None, remote)
    }

    /// The far end, as nearly as we know it.
    pub(crate) fn origin(&self) -> SocketAddr {
        self.beyond.unwrap_or(self.remote)
    }

    /// The length of the headers around an ESP packet on this path.
    #[inline]
    pub fn overhead(&self) -> usize {
        let ip = if self.remote.is_ipv4() { 20 } else { 40 };
        ip + if self.transport == Transport::Udp { 8 } else { 0 }
    }

    /// The length of what goes around a HIP packet on this path.
    pub(crate) fn control_overhead(&self) -> usize {
        self.overhead() + self.marker_len() + self.beyond.map_or(0, |_| RELAY_TO_LEN)
    }

    fn marker_len(&self) -> usize {
        if self.transport == Transport::Udp { CONTROL_MARKER.len() } else { 0 }
    }

    /// Checks the framing of what arrived on this path.
    pub(crate) fn unframe<'a>(&self, payload: &'a [u8]) -> Result<Packet<'a>, DropReason> {
        let remote = self.remote.ip();
        if remote.is_multicast()
            || remote.is_unspecified()
            || Hit::is_hit(remote)
            || self.local.is_some_and(Hit::is_hit)
        {
            return Err(DropReason::BadAddress);
        }
        let packet = match self.transport {
            Transport::Udp => {
                payload.strip_prefix(&CONTROL_MARKER).ok_or(packet::ParseError::NoMarker)?
            }
            Transport::Raw => payload,
        };
        let packet = Packet::parse(packet)?;
        let expected = match self.transport {
            Transport::Udp => 0,
            Transport::Raw => {
                let local = self.local.ok_or(DropReason::BadAddress)?;
                packet::checksum(remote, local, packet.bytes())
            }
        };
        if packet.checksum() != expected {
            return Err(DropReason::BadChecksum);
        }
        Ok(packet)
    }
}

/// What a datagram on the shared UDP port holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UdpPayload {
    /// A HIP packet, for [`Endpoint::handle_datagram`](crate::Endpoint::handle_datagram).
    Control,
    /// An ESP packet.
    Esp,
    /// The one-byte keepalive of RFC 3948 §2.3, to be ignored.
    NatKeepalive,
}

impl UdpPayload {
    /// Tells the kinds apart by their first bytes.
    #[inline]
    pub fn classify(payload: &[u8]) -> Self {
        match payload {
            [0, 0, 0, 0, ..] => Self::Control,
            [0xff] => Self::NatKeepalive,
            _ => Self::Esp,
        }
    }
}

/// A HIP packet to send.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transmit {
    /// The host that it is for.
    pub peer: Hit,
    /// Where to send it. On raw IP with no local address, call [`Transmit::set_source`] first.
    pub path: Path,
    /// The payload of the UDP datagram or of the IP packet.
    pub payload: Vec<u8>,
    /// False for a probe of the path MTU, which must arrive whole or not at all.
    pub may_fragment: bool,
}

impl Transmit {
    pub(crate) fn new(peer: Hit, path: Path, packet: &[u8]) -> Self {
        let payload = match path.transport {
            Transport::Udp => [&CONTROL_MARKER, packet].concat(),
            Transport::Raw => packet.to_vec(),
        };
        let mut transmit = Self { peer, path, payload, may_fragment: true };
        if let Some(beyond) = path.beyond {
            transmit.append(&RelayTo(beyond));
        } else if let Some(local) = path.local {
            transmit.set_source(local);
        }
        transmit
    }

    /// Adds a parameter that lies outside the signature, if there is room.
    pub(crate) fn append<'a>(&mut self, parameter: &impl Parameter<'a>) {
        let start = self.path.marker_len();
        let packet = Packet::parse(&self.payload[start..]).ok();
        if let Some(longer) = packet.and_then(|packet| packet.amend().with(parameter).finish().ok())
        {
            self.payload.splice(start.., longer);
        }
        if let Some(local) = self.path.local {
            self.set_source(local);
        }
    }

    pub(crate) fn is_r2(&self) -> bool {
        let packet = Packet::parse(&self.payload[self.path.marker_len()..]);
        packet.is_ok_and(|packet| packet.kind() == PacketType::R2)
    }

    /// Fixes the source address, which the checksum on raw IP covers.
    pub fn set_source(&mut self, local: IpAddr) {
        self.path.local = Some(local);
        if self.path.transport == Transport::Raw {
            let sum = packet::checksum(local, self.path.remote.ip(), &self.payload);
            if let Some(field) = self.payload.get_mut(packet::CHECKSUM_FIELD) {
                field.copy_from_slice(&sum.to_be_bytes());
            }
        }
    }
}
