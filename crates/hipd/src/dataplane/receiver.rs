//! Reads a socket in batches, or a WebSocket's message, and sorts the datagrams into HIP, ESP and ICMP.

use std::ops::Range;

use hip_syscalls::{Incoming, MAX_BATCH};
use hip_tunnel::{Arrival, Drops, Tunnel};
use hip_websocket::Message;
use hip_wire::{Instant, Path, Transport, UdpPayload, placeholder};

use super::control_queue::ControlSender;
use super::output::KernelOutput;
use super::sockets::Kind;

/// The kernel may coalesce UDP datagrams up to 64 KiB.
const UDP_SLOT_LEN: usize = 65_536 + 64;
const UDP_SLOTS: usize = 32;
/// Holds a jumbo frame.
const RAW_SLOT_LEN: usize = 9_280;

pub(super) struct SocketReader {
    buffer: Vec<u8>,
    messages: Vec<Incoming>,
    control_packets: ControlSender,
    drops: Drops,
}

impl SocketReader {
    pub(super) fn new(control_packets: ControlSender) -> Self {
        let (buffer, messages) = (vec![0; UDP_SLOTS * UDP_SLOT_LEN], Vec::with_capacity(MAX_BATCH));
        Self { buffer, messages, control_packets, drops: Drops::default() }
    }

    pub(super) fn drops(&self) -> &Drops {
        &self.drops
    }

    /// Reads one batch. Returns how many packets it had, and whether it filled the buffer.
    pub(super) fn read(
        &mut self,
        now: Instant,
        index: usize,
        tunnel: &mut Tunnel,
        out: &mut KernelOutput,
    ) -> Option<(usize, bool)> {
        let socket = &out.sockets().all()[index];
        let (kind, relay_port, nat64) = (socket.kind(), socket.relay_port(), out.nat64());
        let (transport, slot_len) = if kind == Kind::Udp {
            (Transport::Udp, UDP_SLOT_LEN)
        } else {
            (Transport::Raw, RAW_SLOT_LEN)
        };
        hip_syscalls::receive_batch(socket, &mut self.buffer, slot_len, &mut self.messages).ok()?;
        let is_full = self.messages.len() == (self.buffer.len() / slot_len).min(MAX_BATCH);
        let path_of = |message: &Incoming| {
            let mut path = Path::new(transport, message.destination, message.source);
            path.relay_port = relay_port;
            nat64.map_or(path, |prefix| prefix.incoming(path))
        };
        if kind == Kind::Icmp {
            for message in &self.messages {
                let range = payload(kind, message, &self.buffer);
                let before_nat64 = |ip| nat64.map_or(ip, |it| it.original((ip, 0).into()).ip());
                tunnel.receive_icmp(now, path_of(message), &self.buffer[range], before_nat64, out);
            }
            return Some((self.messages.len(), is_full));
        }

        let (mut batch, mut packets) = (tunnel.batch(now, &mut self.buffer, out), 0);
        for message in &self.messages {
            // It would pass for a packet of one of our WebSockets.
            if placeholder::is_any(message.source.ip()) {
                self.drops.count("malformed");
                continue;
            }
            let arrival = Arrival { path: path_of(message), traffic_class: message.traffic_class };
            let Range { mut start, end } = payload(kind, message, batch.buffer());
            if start == end {
                self.drops.count("malformed");
            }
            while start < end {
                let range = start..end.min(start + message.segment_len);
                (start, packets) = (range.end, packets + 1);
                let bytes = &batch.buffer()[range.clone()];
                match (kind, UdpPayload::classify(bytes)) {
                    (Kind::Esp, _) | (Kind::Udp, UdpPayload::Esp) => {
                        _ = batch.receive(&arrival, range)
                    }
                    (Kind::Hip, _) | (Kind::Udp, UdpPayload::Control) => {
                        pass_on(&self.control_packets, arrival.path, bytes, &mut self.drops)
                    }
                    _ => {}
                }
            }
        }
        Some((packets, is_full))
    }

    /// Takes a WebSocket's message, whose packets are as they would be in UDP.
    pub(super) fn read_message(
        &mut self,
        now: Instant,
        mut message: Message,
        tunnel: &mut Tunnel,
        out: &mut KernelOutput,
    ) {
        let mut cursor = message.cursor();
        let mut batch = tunnel.batch(now, &mut message.bytes, out);
        while let Some((path, range)) = cursor.next(batch.buffer()) {
            let bytes = &batch.buffer()[range.clone()];
            match UdpPayload::classify(bytes) {
                UdpPayload::Esp => _ = batch.receive(&path.into(), range),
                UdpPayload::Control => pass_on(&self.control_packets, path, bytes, &mut self.drops),
                _ => {}
            }
        }
    }
}

fn pass_on(control_packets: &ControlSender, path: Path, bytes: &[u8], drops: &mut Drops) {
    if !control_packets.send(path, bytes) {
        drops.count("busy");
    }
}

/// Where a message's payload lies. Only raw IPv4 sockets pass the IP header on.
fn payload(kind: Kind, message: &Incoming, buffer: &[u8]) -> Range<usize> {
    let has_header = kind != Kind::Udp && message.source.is_ipv4();
    let header_len = if has_header { usize::from(buffer[message.start] & 0x0f) * 4 } else { 0 };
    message.start + header_len.min(message.len)..message.start + message.len
}
