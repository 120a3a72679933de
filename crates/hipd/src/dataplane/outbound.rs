//! From applications to the network.

use std::io::{self, ErrorKind, IoSlice};
use std::net::IpAddr;

use etherparse::LaxIpSlice;
use hip_esp::{DUMMY, Error, beet};
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL, Hit};

use super::alias::Untranslatable;
use super::allow::Denial;
use super::crew::Parcel;
use super::offload::{Carried, Device, IPV4_IN_IP, IPV6_IN_IP, Segments, VIRTIO_HEADER_LEN};
use super::send_queue::Outlet;
use super::worker::Worker;
use super::{Notice, Rejection};
use crate::kernel::interface::MIN_MTU;
use hip_tunnel::ip::fragment;

/// One turn ends after this many frames or bytes, so that the other direction gets its own.
const FRAMES_PER_TURN: usize = 64;
const BYTES_PER_TURN: usize = 48 * 1024;
/// The longest payload that an application may count on.
const ASSURED_PAYLOAD_LEN: usize = MIN_MTU as usize - beet::HEADER_LEN;
/// More than the headers of the three fragments that the narrowest path needs.
const FRAGMENT_ALLOWANCE: usize = 384;

/// An application's packet, on its way to be sealed.
struct Departure<'a> {
    peer: Hit,
    next_header: u8,
    traffic_class: u8,
    /// `None` if the frame is malformed.
    segments: Option<Segments<'a>>,
    /// Whether its IP header travels too.
    is_carried: bool,
    /// Up to this length it is cut to fit a narrow path, and beyond it refused.
    assured_len: usize,
}

impl Worker {
    /// Returns whether more may be waiting.
    pub(super) fn read_tun(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        let mut bytes = 0;
        for _ in 0..FRAMES_PER_TURN {
            let Some(tun) = self.tun.as_ref().filter(|_| bytes < BYTES_PER_TURN) else { break };
            match tun.read(buffer) {
                Ok(frame) => {
                    bytes += frame.len();
                    self.send_either_version(frame);
                }
                Err(error) if error.raw_os_error() == Some(libc::EBADFD) => {
                    return Err(io::Error::other("its interface was deleted"));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(_) => self.counters.outbound_drops.count("malformed"),
            }
        }
        Ok(self.tun.is_some())
    }

    #[inline]
    pub(super) fn send_either_version(&mut self, frame: &[u8]) {
        let is_routed =
            || frame.get(VIRTIO_HEADER_LEN..).and_then(|packet| self.routes.lead(packet)).is_some();
        let Some(aliases) =
            self.tun.as_mut().and_then(|tun| tun.aliases.as_mut()).filter(|_| !is_routed())
        else {
            return self.send_frame(frame);
        };
        let owner = aliases.destination(frame).map(|peer| self.crew.owner_of(peer));
        if let Some(owner) = owner.filter(|&owner| owner != self.number) {
            return self.pass(owner, Parcel::Frame(frame.to_vec()));
        }
        match aliases.translate_sent(frame) {
            None => self.send_frame(frame),
            Some(Ok(frames)) => frames.iter().for_each(|frame| self.send_frame(frame)),
            Some(Err(Untranslatable { label, answer })) => {
                self.counters.outbound_drops.count(label);
                if let (Some(answer), Some(tun)) = (answer, &self.tun) {
                    tun.write_ipv4(&answer);
                }
            }
        }
    }

    pub(super) fn send_frame(&mut self, frame: &[u8]) {
        let Some((virtio_header, packet)) = frame.split_first_chunk() else { return };
        let error = match beet::strip(packet, self.own.source_for(packet)) {
            Ok(outgoing) => {
                let departure = Departure {
                    peer: outgoing.peer,
                    next_header: outgoing.next_header,
                    traffic_class: outgoing.traffic_class,
                    segments: Segments::new(virtio_header, packet),
                    is_carried: false,
                    assured_len: ASSURED_PAYLOAD_LEN,
                };
                return self.seal(frame, departure);
            }
            Err(Error::ForeignSource) => return self.reject(frame, Rejection::ForeignSource),
            Err(error) => error,
        };
        match self.routes.lead(packet) {
            Some((peer, carried)) => self.send_carried(frame, peer, &carried),
            None if is_outer(packet, self.sockets.port) => {
                self.counters.outbound_drops.count("routing_loop")
            }
            // The kernel's own multicast, for the most part.
            None => self.counters.outbound_drops.count(error.label()),
        }
    }

    fn send_carried(&mut self, frame: &[u8], peer: Hit, carried: &Carried) {
        let Some((virtio_header, packet)) = frame.split_first_chunk() else { return };
        let owner = self.crew.owner_of(peer);
        if peer == Hit::NULL {
            return self.reject(frame, Rejection::Unreachable);
        } else if owner != self.number {
            return self.pass(owner, Parcel::Frame(frame.to_vec()));
        } else if !self.routes.may_travel(carried.source) {
            // Without a lease the kernel takes our HIT for the source. An exchange may bring one.
            if !self.links.outbound.contains_key(&peer) {
                self.notices.try_send(Notice::Demand(peer)).ok();
            }
            return self.reject(frame, Rejection::ForeignSource);
        }
        let departure = Departure {
            peer,
            next_header: carried.next_header(),
            traffic_class: carried.traffic_class,
            segments: Segments::of_carried(virtio_header, packet, carried),
            is_carried: true,
            assured_len: match carried.source {
                IpAddr::V6(_) => MIN_MTU.into(),
                IpAddr::V4(_) if carried.may_fragment => carried.len,
                IpAddr::V4(_) => 0,
            },
        };
        self.seal(frame, departure);
    }

    #[inline]
    fn seal(&mut self, frame: &[u8], departure: Departure<'_>) {
        let Departure { peer, next_header, traffic_class, segments, is_carried, assured_len } =
            departure;
        let stripped_len = if is_carried { 0 } else { beet::HEADER_LEN };
        let Some((way, link)) =
            self.links.outbound.get_mut(&peer).and_then(|link| Some((link.way?, link)))
        else {
            return self.hold(peer, frame);
        };
        let drops = &mut self.counters.outbound_drops;
        let Some(segments) = segments else {
            return drops.count("malformed");
        };

        let (longest, limit) = (segments.longest(), link.max_payload());
        if longest > limit.max(assured_len) {
            return self
                .reject(frame, Rejection::TooBig((stripped_len + limit.max(assured_len)) as u32));
        }
        let longest_outer =
            way.path.overhead() + link.sealer.layout().sealed_len(longest.min(limit));
        let cost = || {
            segments.iter().count()
                * (longest_outer.max(longest)
                    + if longest > limit { FRAGMENT_ALLOWANCE } else { 0 })
        };
        if !link.may_seal(self.links.now) {
            return self.hold_for_rekey(peer, frame);
        }
        if !link.spend(cost) {
            return self.hold(peer, frame);
        }

        let payload = &frame[VIRTIO_HEADER_LEN + stripped_len..];
        self.filter.note_sent(peer, link.rules.as_deref(), next_header, payload);
        let sent = link.sent.get_or_insert_with(|| {
            self.links.unreported.senders.push(peer);
            Default::default()
        });
        sent.longest = sent.longest.max(longest_outer as u16);
        // DSCP and ECN go out as they came (RFC 4301 §5.1.2, RFC 6040 §4.1).
        let mut outlet = Outlet { sockets: &mut self.sockets, drops, way, traffic_class };
        let (queue, sealer) = (&mut self.send_queue, &mut link.sealer);
        for segment in segments.iter() {
            sent.traffic.count(stripped_len + segment.len());
            if segment.len() <= limit {
                queue.seal(&mut outlet, sealer, next_header, segment.len(), |payload| {
                    segment.write(payload)
                });
                if let Some((remote, max_len)) = link.newcomer.take() {
                    queue.repeat_last(way.path.remote, remote, max_len);
                }
                continue;
            }
            // Fragments travel inside ESP, so no NAT or firewall on the way sees one.
            self.fragment_id = self.fragment_id.wrapping_add(1);
            let mut seal_parts = |next_header, parts: &[&[u8]]| {
                let len = parts.iter().map(|part| part.len()).sum();
                queue.seal(&mut outlet, sealer, next_header, len, |payload| {
                    let bytes = parts.iter().copied().flatten();
                    payload.iter_mut().zip(bytes).for_each(|(out, byte)| *out = *byte);
                });
            };
            let split = if is_carried {
                let mut whole = vec![0; segment.len()];
                segment.write(&mut whole);
                let packets = fragment::split_packet(&whole, limit, self.fragment_id);
                packets.map(|all| all.iter().for_each(|packet| seal_parts(next_header, &[packet])))
            } else {
                let whole = &mut [0; ASSURED_PAYLOAD_LEN][..segment.len()];
                segment.write(whole);
                fragment::split(next_header, whole, limit, self.fragment_id, |next, parts| {
                    seal_parts(next, &parts)
                })
            };
            split.unwrap_or_else(|| outlet.drops.count("too_large"));
        }
        self.links.unreported.is_urgent |= link.is_report_due();
    }

    #[cold]
    pub(super) fn pass(&mut self, thread: usize, parcel: Parcel) {
        if !self.crew.pass(thread, parcel) {
            self.counters.outbound_drops.count("queue_full");
        }
    }

    pub(super) fn send_dummy(&mut self, peer: Hit) {
        let Some((way, link)) =
            self.links.outbound.get_mut(&peer).and_then(|link| Some((link.way?, link)))
        else {
            return;
        };
        let len = way.path.overhead() + link.sealer.layout().sealed_len(0);
        if link.may_seal(self.links.now) && link.spend(|| len) {
            let mut outlet = Outlet {
                sockets: &mut self.sockets,
                drops: &mut self.counters.outbound_drops,
                way,
                traffic_class: 0,
            };
            self.send_queue.seal(&mut outlet, &mut link.sealer, DUMMY, 0, |_| {});
        }
    }

    /// Drops a frame, and tells the application so that it does not hang.
    pub(super) fn reject(&mut self, frame: &[u8], rejection: Rejection) {
        self.counters.outbound_drops.count(rejection.label());
        let answer = frame
            .get(VIRTIO_HEADER_LEN..)
            .and_then(|packet| rejection.answer(packet, self.own.source_for(packet)));
        if let (Some(answer), Some(tun)) = (answer, &mut self.tun) {
            if answer[0] >> 4 == 4 {
                return tun.write_ipv4(&answer);
            }
            let (header, message) = answer.split_at(beet::HEADER_LEN);
            tun.write(&[&[0; VIRTIO_HEADER_LEN], header, message].map(IoSlice::new)).ok();
        }
    }

    /// Drops a packet of a peer's that the rules keep out, and tells the peer so that it does not hang.
    #[cold]
    pub(super) fn deny(&mut self, denial: Denial, peer: Hit, next_header: u8, payload: &[u8]) {
        self.counters.inbound_drops.count("not_allowed");
        if denial != Denial::Closed || !self.denials_sent.allows() {
            return;
        }
        let own = self.own.facing(peer);
        let header = beet::header(peer, own, next_header, payload.len() as u16, 0);
        let is_carried = [IPV4_IN_IP, IPV6_IN_IP].contains(&next_header);
        let packet = [if is_carried { &[] } else { &header[..] }, payload].concat();
        if let Some(answer) = Rejection::Prohibited.answer(&packet, own) {
            self.send_frame(&[&[0; VIRTIO_HEADER_LEN], &answer[..]].concat());
        }
    }

    /// The keys are at a hard limit. The control plane will replace them or end the association.
    #[cold]
    fn hold_for_rekey(&mut self, peer: Hit, frame: &[u8]) {
        if self.waiting_for_rekey.has_room(peer, frame) {
            self.waiting_for_rekey.push(peer, frame);
        } else {
            self.counters.outbound_drops.count("queue_full");
        }
    }

    /// Keeps a frame until it can go, and asks for an association.
    fn hold(&mut self, peer: Hit, frame: &[u8]) {
        let has_asked = self.waiting.has(peer);
        let may_wait = self.waiting.has_room(peer, frame)
            && (has_asked || self.notices.try_send(Notice::Demand(peer)).is_ok());
        if may_wait {
            self.waiting.push(peer, frame);
        } else {
            self.counters.outbound_drops.count("queue_full");
        }
    }
}

/// Whether a packet is one of our own, which a route has led back into the tunnel.
fn is_outer(packet: &[u8], own_port: u16) -> bool {
    LaxIpSlice::from_slice(packet).is_ok_and(|(ip, _)| match ip.payload().ip_number.0 {
        HIP_PROTOCOL | ESP_PROTOCOL => true,
        17 => ip.payload().payload.starts_with(&own_port.to_be_bytes()),
        _ => false,
    })
}
