//! From the network to applications.

use std::ops::Range;

use hip_esp::DUMMY;
use hip_sys::Incoming;
use hip_wire::{DropReason, Hit, Instant, Path, Transport, UdpPayload, packet};

use super::offload::{Coalescer, Inner};
use super::send_queue::Outlet;
use super::sockets::Kind;
use super::worker::Worker;
use super::{ControlPacket, Traffic, Way};
use crate::clock;

/// The kernel may join UDP datagrams up to 64 KiB.
const UDP_SLOT_LEN: usize = 65_536 + 64;
const UDP_SLOTS: usize = 8;
/// Holds a jumbo frame.
const RAW_SLOT_LEN: usize = 9_280;

pub(super) struct ReceiveBuffers {
    bytes: Vec<u8>,
    messages: Vec<Incoming>,
    coalescer: Coalescer,
}

impl ReceiveBuffers {
    pub(super) fn new() -> Self {
        Self {
            bytes: vec![0; UDP_SLOTS * UDP_SLOT_LEN],
            messages: Vec::with_capacity(hip_sys::MAX_BATCH),
            coalescer: Coalescer::default(),
        }
    }
}

impl Worker {
    pub(super) fn read_socket(&mut self, index: usize, buffers: &mut ReceiveBuffers) {
        let ReceiveBuffers { bytes, messages, coalescer } = buffers;
        let socket = &self.sockets.all()[index];
        let (kind, relay_port) = (socket.kind, socket.relay_port);
        let (transport, slot_len) = if kind == Kind::Udp {
            (Transport::Udp, UDP_SLOT_LEN)
        } else {
            (Transport::Raw, RAW_SLOT_LEN)
        };
        if hip_sys::receive_batch(socket, bytes, slot_len, messages).is_err() {
            return;
        }
        for message in messages.iter() {
            let mut path = Path::new(transport, message.destination, message.source);
            path.relay_port = relay_port;
            let may_relay = kind == Kind::Udp && (relay_port.is_some() || !self.relay.is_empty());
            let relay_time = may_relay.then(clock::now);
            let (mut start, end) = (message.start, message.start + message.len);
            if kind != Kind::Udp && message.source.is_ipv4() {
                // Only raw IPv4 sockets pass the IP header on.
                start += usize::from(bytes[start] & 0x0f) * 4;
            }
            if start >= end {
                self.counters.inbound_drops.count("malformed");
            }
            while start < end {
                let range = start..end.min(start + message.segment_len);
                start = range.end;
                if relay_time.is_some_and(|now| {
                    self.forward(now, path, message.traffic_class, &bytes[range.clone()])
                }) {
                    continue;
                }
                if let Some(inner) = self.receive(kind, path, bytes, range)
                    && let Some(tun) = &mut self.tun
                {
                    // With one IP header, a congestion mark from the way is the packet's own.
                    let inner = Inner { traffic_class: message.traffic_class, ..inner };
                    coalescer.push(inner, bytes, tun, &mut self.counters.inbound_drops);
                }
            }
        }
        if let Some(tun) = &mut self.tun {
            coalescer.flush(bytes, tun, &mut self.counters.inbound_drops);
        }
    }

    /// Returns whether the datagram was ESP for one of our clients, and so is dealt with.
    fn forward(&mut self, now: Instant, arrival: Path, traffic_class: u8, datagram: &[u8]) -> bool {
        let is_esp = UdpPayload::classify(datagram) == UdpPayload::Esp;
        let Some(spi) = hip_esp::spi(datagram).filter(|_| is_esp) else { return false };
        match self.relay.route(now, arrival, spi, datagram.len()) {
            Ok(path) => {
                self.counters.relayed += Traffic { packets: 1, bytes: datagram.len() as u64 };
                let (sockets, drops) = (&mut self.sockets, &mut self.counters.outbound_drops);
                let mut outlet =
                    Outlet { sockets, drops, way: Way { path, interface: 0 }, traffic_class };
                self.send_queue.copy(&mut outlet, datagram);
            }
            Err(DropReason::NoPermission) if arrival.relay_port.is_none() => return false,
            Err(reason) => self.counters.inbound_drops.count(reason.label()),
        }
        true
    }

    /// Returns what is for an application.
    #[inline]
    fn receive(
        &mut self,
        kind: Kind,
        path: Path,
        buffer: &mut [u8],
        range: Range<usize>,
    ) -> Option<Inner> {
        let payload = &mut buffer[range.clone()];
        match (kind, UdpPayload::classify(payload)) {
            (Kind::Esp, _) | (Kind::Udp, UdpPayload::Esp) => {
                return self
                    .open(path, payload, range.start)
                    .map_err(|reason| self.counters.inbound_drops.count(reason))
                    .ok()?;
            }
            (Kind::Hip, _) | (Kind::Udp, UdpPayload::Control) => {
                let payload = payload[..payload.len().min(4 + packet::MAX_LEN)].to_vec();
                if self.control_packets.try_send(ControlPacket { path, payload }).is_err() {
                    self.counters.inbound_drops.count("busy");
                }
            }
            (Kind::Icmp, _) => self.heed_icmp(path, payload),
            (Kind::Udp, _) => {}
        }
        None
    }

    #[inline]
    fn open(
        &mut self,
        path: Path,
        packet: &mut [u8],
        offset: usize,
    ) -> Result<Option<Inner>, &'static str> {
        if Hit::is_hit(path.remote.ip()) {
            return Err("bad_address");
        }
        let spi = hip_esp::spi(packet).ok_or("malformed")?;
        let Some(sa) = self.links.inbound.get_mut(&spi) else {
            self.report_unknown_spi(path, packet);
            return Err("unknown_spi");
        };
        let opened = sa.opener.open(packet).map_err(hip_esp::Error::label)?;

        let unreported = &mut self.links.unreported;
        // The first packet under new keys ends an exchange, and one from a new address starts a check.
        if opened.is_newest && sa.source != Some(path) {
            let is_rebinding = sa
                .source
                .is_some_and(|old| (old.transport, old.local) == (path.transport, path.local));
            (sa.source, unreported.is_urgent) = (Some(path), true);
            if let Some(link) = self
                .links
                .outbound
                .get_mut(&sa.peer)
                .filter(|_| is_rebinding && self.newcomers.allows())
            {
                link.newcomer = Some((path.remote, packet.len()));
            }
        }
        let traffic = sa.traffic.get_or_insert_with(|| {
            unreported.receivers.push(spi);
            // Any packet revives a silent peer.
            let is_silent =
                self.links.outbound.get(&sa.peer).is_some_and(|link| link.way.is_none());
            unreported.is_urgent |= is_silent;
            Traffic::default()
        });
        if opened.next_header == DUMMY {
            return Ok(None);
        }
        traffic.count(opened.payload.len());
        Ok(Some(Inner {
            source: sa.peer,
            destination: self.hit,
            next_header: opened.next_header,
            traffic_class: 0,
            payload: offset + opened.payload.start..offset + opened.payload.end,
        }))
    }
}
