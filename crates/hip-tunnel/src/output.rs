//! Where a tunnel writes its datagrams and packets.

use alloc::vec;
use alloc::vec::Vec;
use core::net::SocketAddr;

use hip_esp::{Error, Sealer};
use hip_wire::{Path, Transmit};

use crate::shard::Handoff;

/// How a datagram leaves this host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Egress {
    /// Its addresses and transport.
    pub path: Path,
    /// The interface that came with the path's event. Zero leaves the choice to the routing table.
    pub interface: u32,
}

impl From<Path> for Egress {
    fn from(path: Path) -> Self {
        Self { path, interface: 0 }
    }
}

/// How a datagram reached this host.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// Its addresses and transport.
    pub path: Path,
    /// The DSCP and ECN bits of its IP header.
    pub traffic_class: u8,
}

impl From<Path> for Arrival {
    fn from(path: Path) -> Self {
        Self { path, traffic_class: 0 }
    }
}

/// A payload with the keys that are to seal it. `F` writes the payload.
pub struct Unsealed<'a, F> {
    pub(crate) sealer: &'a mut Sealer,
    pub(crate) next_header: u8,
    pub(crate) len: usize,
    pub(crate) fill: F,
}

impl<F: FnOnce(&mut [u8])> Unsealed<'_, F> {
    /// The length of its ESP packet.
    #[inline]
    pub fn sealed_len(&self) -> usize {
        self.sealer.layout().sealed_len(self.len)
    }

    /// Writes the ESP packet at the start of `buffer`.
    #[inline]
    pub fn seal(self, buffer: &mut [u8]) -> Result<(), Error> {
        let start = self.sealer.layout().header_len();
        (self.fill)(buffer.get_mut(start..start + self.len).ok_or(Error::BufferTooSmall)?);
        self.sealer.seal(buffer, self.len, self.next_header).map(drop)
    }

    /// Writes it at `start`, as [`Sealer::seal_deferred`] does. It is plaintext until `deferred` has run.
    #[cfg(feature = "deferred")]
    #[inline]
    pub fn seal_deferred(
        self,
        buffer: &mut [u8],
        start: usize,
        deferred: &mut hip_esp::Deferred,
    ) -> Result<(), Error> {
        let payload = start + self.sealer.layout().header_len();
        (self.fill)(buffer.get_mut(payload..payload + self.len).ok_or(Error::BufferTooSmall)?);
        self.sealer.seal_deferred(buffer, start, self.len, self.next_header, deferred).map(drop)
    }
}

/// Which local socket would take a packet, from the worst match to the best.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum SocketMatch {
    /// There is none.
    None,
    /// A socket is bound to the port.
    Listening,
    /// A socket is connected to the sender.
    Connected,
}

/// The network below a tunnel, and the IP stack above it. Datagrams must leave in the order of the calls.
pub trait Output {
    /// Sends a HIP packet.
    fn send_control(&mut self, transmit: Transmit, interface: u32);

    /// Has `write` fill a buffer of `len` bytes with an ESP packet, and sends that unless `write` fails.
    ///
    /// Returns the error of `write`, or [`Error::BufferTooSmall`].
    fn send_esp(
        &mut self,
        egress: Egress,
        traffic_class: u8,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error>;

    /// Seals a payload and sends it. An output that defers the encryption replaces this method.
    #[inline]
    fn seal_esp(
        &mut self,
        egress: Egress,
        traffic_class: u8,
        payload: Unsealed<'_, impl FnOnce(&mut [u8])>,
    ) -> Result<(), Error> {
        self.send_esp(egress, traffic_class, payload.sealed_len(), |packet| payload.seal(packet))
    }

    /// Sends an ESP packet that is sealed already.
    fn copy_esp(&mut self, egress: Egress, traffic_class: u8, packet: &[u8]) -> Result<(), Error> {
        self.send_esp(egress, traffic_class, packet.len(), |buffer| {
            buffer.copy_from_slice(packet);
            Ok(())
        })
    }

    /// Gives the IP stack one packet, and returns whether it was taken.
    ///
    /// The first part is a virtio header, which is all zero unless the caller has turned
    /// [`Coalescing`](crate::Coalescing) on. The others, one after another, are the packet.
    fn deliver(&mut self, parts: &[&[u8]]) -> bool;

    /// Sends an ICMP error on raw IP. The checksum of ICMPv6 is left to the IP stack.
    fn send_icmp(&mut self, _path: Path, _message: &[u8]) {}

    /// Queues work for [`Tunnel::handle_handoff`](crate::Tunnel::handle_handoff) of the shard with this
    /// index, and returns whether there was room.
    fn hand_off(&mut self, _shard: usize, _handoff: Handoff) -> bool {
        false
    }

    /// Decides whether a new flow from a peer with an alias is delivered as IPv4 or as IPv6.
    fn find_socket(
        &mut self,
        _protocol: u8,
        _local: SocketAddr,
        _remote: SocketAddr,
    ) -> SocketMatch {
        SocketMatch::None
    }
}

/// An [`Output`] for a host with one UDP socket. The caller empties both lists after each call.
#[derive(Debug, Default)]
pub struct Queues {
    /// The payloads to send, HIP and ESP alike.
    pub datagrams: Vec<(Path, Vec<u8>)>,
    /// The IP packets for this host.
    pub packets: Vec<Vec<u8>>,
}

impl Output for Queues {
    fn send_control(&mut self, transmit: Transmit, _: u32) {
        self.datagrams.push((transmit.path, transmit.payload));
    }

    fn send_esp(
        &mut self,
        egress: Egress,
        _: u8,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut packet = vec![0; len];
        write(&mut packet).map(|()| self.datagrams.push((egress.path, packet)))
    }

    fn deliver(&mut self, parts: &[&[u8]]) -> bool {
        self.packets.push(parts[1..].concat());
        true
    }
}
