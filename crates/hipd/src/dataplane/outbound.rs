//! From applications to the network.

use std::io::{self, ErrorKind, IoSlice};

use etherparse::LaxIpSlice;
use hip_esp::{DUMMY, Error, beet};
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL, Hit};

use super::alias::Untranslatable;
use super::crew::Parcel;
use super::offload::{Device, Segments, VIRTIO_HEADER_LEN};
use super::send_queue::Outlet;
use super::worker::Worker;
use super::{Notice, Rejection, fragment};
use crate::kernel::interface::MIN_MTU;

/// One turn ends after this many frames or bytes, so that the other direction gets its own.
const FRAMES_PER_TURN: usize = 64;
const BYTES_PER_TURN: usize = 48 * 1024;
/// The longest payload that an application may count on.
const ASSURED_PAYLOAD_LEN: usize = MIN_MTU as usize - beet::HEADER_LEN;
/// More than the headers of the three fragments that the narrowest path needs.
const FRAGMENT_ALLOWANCE: usize = 384;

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
        let Some(aliases) = self.tun.as_mut().and_then(|tun| tun.aliases.as_mut()) else {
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
        let outgoing = match beet::strip(packet, self.hit) {
            Ok(outgoing) => outgoing,
            Err(Error::ForeignSource) => return self.reject(frame, Rejection::ForeignSource),
            Err(_) if is_outer(packet, self.sockets.port) => {
                return self.counters.outbound_drops.count("routing_loop");
            }
            // The kernel's own multicast, for the most part.
            Err(error) => return self.counters.outbound_drops.count(error.label()),
        };
        let peer = outgoing.peer;
        let Some((way, link)) =
            self.links.outbound.get_mut(&peer).and_then(|link| Some((link.way?, link)))
        else {
            return self.hold(peer, frame);
        };
        let drops = &mut self.counters.outbound_drops;
        let Some(segments) = Segments::new(virtio_header, packet) else {
            return drops.count("malformed");
        };

        let (longest, limit) = (segments.longest(), link.max_payload());
        if longest > limit.max(ASSURED_PAYLOAD_LEN) {
            return self.reject(
                frame,
                Rejection::TooBig((beet::HEADER_LEN + limit.max(ASSURED_PAYLOAD_LEN)) as u32),
            );
        }
        let longest_outer =
            way.path.overhead() + link.sealer.layout().sealed_len(longest.min(limit));
        let cost = || {
            segments.iter().count()
                * (longest_outer.max(longest)
                    + if longest > limit { FRAGMENT_ALLOWANCE } else { 0 })
        };
        if !link.spend(cost) {
            return self.hold(peer, frame);
        }

        let sent = link.sent.get_or_insert_with(|| {
            self.links.unreported.senders.push(peer);
            Default::default()
        });
        sent.longest = sent.longest.max(longest_outer as u16);
        // BEET has one IP header, so DSCP and ECN go out as they came (RFC 4301 §5.1.2, RFC 6040 §4.1).
        let mut outlet = Outlet {
            sockets: &mut self.sockets,
            drops,
            way,
            traffic_class: outgoing.traffic_class,
        };
        let (queue, sealer) = (&mut self.send_queue, &mut link.sealer);
        for segment in segments.iter() {
            sent.traffic.count(segment.len());
            if segment.len() <= limit {
                queue.seal(&mut outlet, sealer, outgoing.next_header, segment.len(), |payload| {
                    segment.write(payload)
                });
                if let Some((remote, max_len)) = link.newcomer.take() {
                    queue.repeat_last(way.path.remote, remote, max_len);
                }
                continue;
            }
            let whole = &mut [0; ASSURED_PAYLOAD_LEN][..segment.len()];
            segment.write(whole);
            self.fragment_id = self.fragment_id.wrapping_add(1);
            let split = fragment::split(
                outgoing.next_header,
                whole,
                limit,
                self.fragment_id,
                |next_header, parts| {
                    let len = parts.iter().map(|part| part.len()).sum();
                    queue.seal(&mut outlet, sealer, next_header, len, |payload| {
                        payload
                            .iter_mut()
                            .zip(parts.into_iter().flatten())
                            .for_each(|(out, byte)| *out = *byte);
                    });
                },
            );
            split.unwrap_or_else(|| outlet.drops.count("too_large"));
        }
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
        if link.spend(|| len) {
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
        let answer =
            frame.get(VIRTIO_HEADER_LEN..).and_then(|packet| rejection.answer(packet, self.hit));
        if let (Some(answer), Some(tun)) = (answer, &mut self.tun) {
            let (header, message) = answer.split_at(beet::HEADER_LEN);
            tun.write(&[&[0; VIRTIO_HEADER_LEN], header, message].map(IoSlice::new)).ok();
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
