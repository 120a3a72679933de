//! From the network to applications.

use std::ops::Range;

use hip_esp::{DUMMY, beet};
use hip_syscalls::Incoming;
use hip_wire::codec::packet;
use hip_wire::{DropReason, Hit, Instant, Path, Transport, UdpPayload};

use super::allow::quoted_destination;
use super::crew::{FIRST, Parcel};
use super::offload::{Carried, Coalescer, IPV4_IN_IP, IPV6_IN_IP, Inner};
use super::send_queue::Outlet;
use super::sockets::Kind;
use super::worker::Worker;
use super::{ControlPacket, Traffic, Way};
use hip_control::clock;

/// The kernel may join UDP datagrams up to 64 KiB.
const UDP_SLOT_LEN: usize = 65_536 + 64;
const UDP_SLOTS: usize = 32;
/// Holds a jumbo frame.
const RAW_SLOT_LEN: usize = 9_280;
/// A batch that is worth a wake-up.
const FULL_BATCH: usize = 32;

pub(super) struct ReceiveBuffers {
    bytes: Vec<u8>,
    messages: Vec<Incoming>,
    coalescer: Coalescer,
}

#[derive(Clone, Copy)]
struct Arrival {
    kind: Kind,
    path: Path,
    traffic_class: u8,
    /// The time, if this may be for a client of our relay.
    relay_time: Option<Instant>,
    /// Not from another thread.
    is_first_hand: bool,
}

impl ReceiveBuffers {
    pub(super) fn new() -> Self {
        Self {
            bytes: vec![0; UDP_SLOTS * UDP_SLOT_LEN],
            messages: Vec::with_capacity(hip_syscalls::MAX_BATCH),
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
        if hip_syscalls::receive_batch(socket, bytes, slot_len, messages).is_err() {
            return;
        }
        let (mut packets, is_full) =
            (0, messages.len() == (bytes.len() / slot_len).min(hip_syscalls::MAX_BATCH));
        for message in messages.iter() {
            let mut path = Path::new(transport, message.destination, message.source);
            path.relay_port = relay_port;
            let (mut start, end) = (message.start, message.start + message.len);
            if kind != Kind::Udp && message.source.is_ipv4() {
                // Only raw IPv4 sockets pass the IP header on.
                start += usize::from(bytes[start] & 0x0f) * 4;
            }
            if start >= end {
                self.counters.inbound_drops.count("malformed");
            }
            let relay_time = self.relay_time(kind, path);
            while start < end {
                let range = start..end.min(start + message.segment_len);
                (start, packets) = (range.end, packets + 1);
                let arrival = Arrival {
                    kind,
                    path,
                    traffic_class: message.traffic_class,
                    relay_time,
                    is_first_hand: true,
                };
                self.take_datagram(&arrival, bytes, range, coalescer);
            }
        }
        if let Some(tun) = &mut self.tun {
            coalescer.flush(bytes, tun, &mut self.counters.inbound_drops);
        }
        self.pacing.note(std::time::Instant::now(), packets, is_full || packets >= FULL_BATCH);
    }

    pub(super) fn receive_parcel(
        &mut self,
        (kind, path, traffic_class): (Kind, Path, u8),
        packet: &mut [u8],
        buffers: &mut ReceiveBuffers,
    ) {
        let arrival = Arrival {
            kind,
            path,
            traffic_class,
            relay_time: self.relay_time(kind, path),
            is_first_hand: false,
        };
        self.take_datagram(&arrival, packet, 0..packet.len(), &mut buffers.coalescer);
        if let Some(tun) = &mut self.tun {
            buffers.coalescer.flush(packet, tun, &mut self.counters.inbound_drops);
        }
    }

    fn relay_time(&self, kind: Kind, path: Path) -> Option<Instant> {
        (kind == Kind::Udp && (path.relay_port.is_some() || !self.relay.is_empty()))
            .then(clock::now)
    }

    #[inline]
    fn take_datagram(
        &mut self,
        arrival: &Arrival,
        bytes: &mut [u8],
        range: Range<usize>,
        coalescer: &mut Coalescer,
    ) {
        let Arrival { path, traffic_class, relay_time, .. } = *arrival;
        if relay_time
            .is_some_and(|now| self.forward(now, path, traffic_class, &bytes[range.clone()]))
        {
            return;
        }
        if let Some(inner) = self.receive(arrival, bytes, range)
            && let Some(tun) = &mut self.tun
        {
            coalescer.push(inner, bytes, tun, &mut self.counters.inbound_drops);
        }
    }

    /// Gives ESP that we have no keys for to the thread that may have, or else to the relay's.
    #[cold]
    fn pass_on(&mut self, arrival: &Arrival, spi: u32, packet: &[u8]) -> Result<(), &'static str> {
        let Arrival { kind, path, traffic_class, is_first_hand, .. } = *arrival;
        let owner = Some(self.crew.owner_of_spi(spi))
            .filter(|&owner| owner != self.number && is_first_hand);
        let relay = Some(FIRST)
            .filter(|&first| first != self.number && self.crew_relays && kind == Kind::Udp);
        let Some(thread) = owner.or(relay) else {
            self.report_unknown_spi(path, packet);
            return Err("unknown_spi");
        };
        self.pass(thread, Parcel::Esp { kind, path, traffic_class, packet: packet.to_vec() });
        Ok(())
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
        arrival: &Arrival,
        buffer: &mut [u8],
        range: Range<usize>,
    ) -> Option<Inner> {
        let Arrival { kind, path, .. } = *arrival;
        let payload = &mut buffer[range.clone()];
        match (kind, UdpPayload::classify(payload)) {
            (Kind::Esp, _) | (Kind::Udp, UdpPayload::Esp) => {
                return self
                    .open(arrival, payload, range.start)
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
        arrival: &Arrival,
        packet: &mut [u8],
        offset: usize,
    ) -> Result<Option<Inner>, &'static str> {
        let path = arrival.path;
        if Hit::is_hit(path.remote.ip()) {
            return Err("bad_address");
        }
        let spi = hip_esp::spi(packet).ok_or("malformed")?;
        let Some(sa) = self.links.inbound.get_mut(&spi) else {
            return self.pass_on(arrival, spi, packet).map(|()| None);
        };
        let opened = sa.open(self.links.now, packet, &mut self.links.unreported);
        let opened = opened.map_err(hip_esp::Error::label)?;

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
        let (peer, mut payload) = (sa.peer, &mut packet[opened.payload.clone()]);
        let mut carried = None;
        if [IPV4_IN_IP, IPV6_IN_IP].contains(&opened.next_header) {
            let header =
                Carried::parse(payload).filter(|header| header.next_header() == opened.next_header);
            let header = carried.insert(header.ok_or("malformed")?);
            self.routes.admit(peer, header)?;
            payload = &mut payload[..header.len];
            // A rule for a port must not let a peer speak for the flows of others.
            let about =
                sa.rules.as_ref().and_then(|_| quoted_destination(opened.next_header, payload));
            if about.is_some_and(|address| self.routes.owner(address) != Some(peer)) {
                return Err("not_allowed");
            }
        }
        if let Err(denial) =
            self.filter.admit(peer, sa.rules.as_deref(), opened.next_header, payload)
        {
            self.deny(denial, peer, opened.next_header, payload);
            return Ok(None);
        }
        if let Some(carried) = carried {
            carried.take_ecn(payload, arrival.traffic_class).ok_or("congested")?;
            traffic.count(carried.len);
            let start = offset + opened.payload.start;
            return Ok(Some(Inner::carried([peer, self.own.hit], &carried, payload, start)));
        }
        traffic.count(beet::HEADER_LEN + payload.len());
        Ok(Some(Inner {
            source: peer,
            destination: self.own.facing(peer),
            next_header: opened.next_header,
            // With one IP header, a congestion mark from the way is the packet's own.
            traffic_class: arrival.traffic_class,
            payload: offset + opened.payload.start..offset + opened.payload.end,
            carried_len: 0,
        }))
    }
}
