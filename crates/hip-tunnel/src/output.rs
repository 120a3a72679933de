//! Where a tunnel writes its datagrams and packets.

use alloc::vec;
use alloc::vec::Vec;
use core::net::SocketAddr;

use hip_esp::Error;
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
