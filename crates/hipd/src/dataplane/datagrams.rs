//! The datagrams of one read from a socket.

use std::io;
use std::ops::Range;

use hip_esp::Deferred;
use hip_node::Nat64Prefix;
use hip_syscalls::Incoming;
use hip_tunnel::{Arrival, Tunnel};
use hip_wire::{Path, Transport, UdpPayload, placeholder};

use super::helpers::Job;
use super::sockets::{Kind, Socket};

/// The kernel may coalesce UDP datagrams up to 64 KiB.
const UDP_SLOT_LEN: usize = 65_536 + 64;
const UDP_SLOTS: usize = 32;
/// Holds a jumbo frame.
const RAW_SLOT_LEN: usize = 9_280;

pub(super) struct Datagrams {
    pub(super) buffer: Vec<u8>,
    pub(super) deferred: Deferred,
    pub(super) messages: Vec<Message>,
}

/// One datagram, or a run that the kernel has joined.
pub(super) struct Message {
    pub(super) arrival: Arrival,
    pub(super) kind: Kind,
    /// It is empty if the message is malformed.
    pub(super) payload: Range<usize>,
    segment_len: usize,
}

impl Default for Datagrams {
    fn default() -> Self {
        let buffer = vec![0; UDP_SLOTS * UDP_SLOT_LEN];
        Self { buffer, deferred: Deferred::default(), messages: Vec::new() }
    }
}

impl Job for Datagrams {
    fn parts(&mut self) -> (&mut Deferred, &mut [u8]) {
        (&mut self.deferred, &mut self.buffer)
    }
}

impl Datagrams {
    /// Reads up to `most` messages, and returns whether more may be waiting. `found` is scratch space.
    pub(super) fn read(
        &mut self,
        socket: &Socket,
        most: usize,
        nat64: Option<Nat64Prefix>,
        found: &mut Vec<Incoming>,
    ) -> io::Result<bool> {
        let kind = socket.kind();
        let (transport, slot_len) = match kind {
            Kind::Udp => (Transport::Udp, UDP_SLOT_LEN),
            _ => (Transport::Raw, RAW_SLOT_LEN),
        };
        let slots = most.min(self.buffer.len() / slot_len);
        hip_syscalls::receive_batch(socket, &mut self.buffer[..slots * slot_len], slot_len, found)?;
        self.messages.extend(found.iter().map(|message| {
            let mut path = Path::new(transport, message.destination, message.source);
            path.relay_port = socket.relay_port();
            let path = nat64.map_or(path, |prefix| prefix.incoming(path));
            Message {
                arrival: Arrival { path, traffic_class: message.traffic_class },
                kind,
                payload: payload(kind, message, &self.buffer),
                segment_len: message.segment_len,
            }
        }));
        Ok(found.len() == slots)
    }

    /// Leaves the decryption of its ESP packets to whichever thread runs the job.
    pub(super) fn defer(&mut self, tunnel: &Tunnel) {
        for message in &self.messages {
            for range in message.packets() {
                if message.classify(&self.buffer[range.clone()]) == Some(UdpPayload::Esp) {
                    tunnel.defer(
                        &message.arrival.path,
                        &mut self.buffer,
                        range,
                        &mut self.deferred,
                    );
                }
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.deferred.clear();
        self.messages.clear();
    }
}

impl Message {
    /// Where its datagrams lie in the buffer.
    #[inline]
    pub(super) fn packets(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        let (end, len) = (self.payload.end, self.segment_len);
        self.payload.clone().step_by(len).map(move |start| start..end.min(start + len))
    }

    /// What one of them is. `None` stands for ICMP.
    #[inline]
    pub(super) fn classify(&self, packet: &[u8]) -> Option<UdpPayload> {
        match self.kind {
            Kind::Udp => Some(UdpPayload::classify(packet)),
            Kind::Esp => Some(UdpPayload::Esp),
            Kind::Hip => Some(UdpPayload::Control),
            Kind::Icmp => None,
        }
    }
}

/// Where a message's payload lies. Only raw IPv4 sockets pass the IP header on.
fn payload(kind: Kind, message: &Incoming, buffer: &[u8]) -> Range<usize> {
    // It would pass for a packet of one of our WebSockets.
    if placeholder::is_any(message.source.ip()) {
        return 0..0;
    }
    let has_header = kind != Kind::Udp && message.source.is_ipv4();
    let header_len = if has_header { usize::from(buffer[message.start] & 0x0f) * 4 } else { 0 };
    message.start + header_len.min(message.len)..message.start + message.len
}
