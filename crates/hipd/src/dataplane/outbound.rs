//! From applications to the network.

use std::io::{self, ErrorKind, IoSlice};

use hip_esp::{DUMMY, Error, beet};
use hip_wire::Hit;

use super::links::Outbound;
use super::offload::{Device, Segments, VIRTIO_HEADER_LEN};
use super::send_queue::Outlet;
use super::worker::Worker;
use super::{Notice, Rejection, Traffic};

/// One turn ends after this many frames or bytes, so that the other direction gets its own.
const FRAMES_PER_TURN: usize = 64;
const BYTES_PER_TURN: usize = 48 * 1024;

impl Worker {
    pub(super) fn read_tun(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let mut bytes = 0;
        for _ in 0..FRAMES_PER_TURN {
            let Some(tun) = self.tun.as_ref().filter(|_| bytes < BYTES_PER_TURN) else { break };
            match tun.read(buffer) {
                Ok(frame) => {
                    bytes += frame.len();
                    self.send_frame(frame);
                }
                Err(error) if error.raw_os_error() == Some(libc::EBADFD) => {
                    return Err(io::Error::other("its interface was deleted"));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.counters.outbound_drops.count("malformed"),
            }
        }
        Ok(())
    }

    pub(super) fn send_frame(&mut self, frame: &[u8]) {
        let Some((virtio_header, packet)) = frame.split_first_chunk() else { return };
        let outgoing = match beet::strip(packet, self.hit) {
            Ok(outgoing) => outgoing,
            Err(Error::ForeignSource) => return self.reject(frame, Rejection::ForeignSource),
            // The kernel's own multicast, for the most part.
            Err(error) => return self.counters.outbound_drops.count(error.label()),
        };
        let peer = outgoing.peer;
        let Some(&mut Outbound { ref mut sealer, path: Some(path), ref mut traffic, .. }) =
            self.links.outbound.get_mut(&peer)
        else {
            return self.hold(peer, frame);
        };
        let drops = &mut self.counters.outbound_drops;
        let Some(segments) = Segments::new(virtio_header, packet) else {
            return drops.count("malformed");
        };

        let traffic = traffic.get_or_insert_with(|| {
            self.links.unreported.senders.push(peer);
            Traffic::default()
        });
        let mut outlet = Outlet { sockets: &mut self.sockets, drops, path, traffic_class: 0 };
        for segment in segments.iter() {
            self.send_queue.seal(
                &mut outlet,
                sealer,
                outgoing.next_header,
                segment.len(),
                |payload| segment.write(payload),
            );
            traffic.count(segment.len());
        }
    }

    pub(super) fn send_dummy(&mut self, peer: Hit) {
        if let Some(&mut Outbound { ref mut sealer, path: Some(path), .. }) =
            self.links.outbound.get_mut(&peer)
        {
            let drops = &mut self.counters.outbound_drops;
            let mut outlet = Outlet { sockets: &mut self.sockets, drops, path, traffic_class: 0 };
            self.send_queue.seal(&mut outlet, sealer, DUMMY, 0, |_| {});
        }
    }

    /// Drops a frame, and tells the application so that it does not hang.
    pub(super) fn reject(&mut self, frame: &[u8], rejection: Rejection) {
        self.counters.outbound_drops.count(rejection.label());
        let answer =
            frame.get(VIRTIO_HEADER_LEN..).and_then(|packet| rejection.answer(packet, self.hit));
        if let (Some(answer), Some(tun)) = (answer, &mut self.tun) {
            tun.write(&[IoSlice::new(&[0; VIRTIO_HEADER_LEN]), IoSlice::new(&answer)]).ok();
        }
    }

    /// Keeps a frame until there is an association, and asks for one.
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
