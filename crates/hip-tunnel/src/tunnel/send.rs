//! From an application's packet to ESP, with the queues of those that must wait.

use alloc::vec::Vec;

use hip_esp::{Error, beet};
use hip_wire::Hit;

use super::shared::Context;
use crate::ip::is_hip_or_esp;
use crate::notices::Notice;
use crate::offload::{Frame, InnerHeader};
use crate::pending::{self, PendingQueue};
use crate::sa::{Blocked, Plaintext};
use crate::shard::Work;
use crate::{Output, Rejection};

pub(super) struct Sender {
    awaiting_path: PendingQueue,
    awaiting_keys: PendingQueue,
}

impl Sender {
    pub(super) fn new(max_pending_bytes: usize) -> Self {
        Self {
            awaiting_path: PendingQueue::new(pending::FOR_PATH, max_pending_bytes),
            awaiting_keys: PendingQueue::new(pending::FOR_KEYS, max_pending_bytes),
        }
    }

    /// Tries again what waits for an association or a path.
    pub(super) fn retry_path(&mut self, cx: &mut Context<impl Output>, peer: Hit) {
        let frames = self.awaiting_path.take(peer);
        self.send_frames(cx, frames);
    }

    /// Tries again what waits for new keys.
    pub(super) fn retry_keys(&mut self, cx: &mut Context<impl Output>, peer: Hit) {
        let frames = self.awaiting_keys.take(peer);
        self.send_frames(cx, frames);
    }

    pub(super) fn reject(&mut self, cx: &mut Context<impl Output>, peer: Hit, why: Rejection) {
        for frame in self.awaiting_path.take(peer).iter().filter_map(|frame| Frame::parse(frame)) {
            reject_packet(cx, frame.packet, why);
        }
    }

    #[inline]
    pub(super) fn translate_and_send(&mut self, cx: &mut Context<impl Output>, frame: Frame<'_>) {
        #[cfg(feature = "aliases")]
        if let Some(aliases) = cx.shared.device.aliases()
            && cx.shared.routes.lookup(frame.packet).is_none()
        {
            let shard = cx.shared.shard;
            let owner = aliases.destination(frame.packet).map(|peer| shard.owner_of(peer));
            if let Some(owner) = owner.filter(|&owner| shard.is_other(owner)) {
                return cx.hand_off(owner, Work::Frame(frame.to_vec()));
            }
            match aliases.translate_sent(cx.now, frame) {
                None => {}
                Some(Ok(frames)) => return self.send_frames(cx, frames),
                Some(Err(error)) => {
                    if let Some(answer) = error.answer {
                        cx.shared.device.write(cx.now, &answer, cx.out);
                    }
                    return cx.count_outbound_drop(error.label);
                }
            }
        }
        self.send_frame(cx, frame);
    }

    fn send_frames(&mut self, cx: &mut Context<impl Output>, frames: Vec<Vec<u8>>) {
        for frame in frames.iter().filter_map(|frame| Frame::parse(frame)) {
            self.send_frame(cx, frame);
        }
    }

    pub(super) fn send_frame(&mut self, cx: &mut Context<impl Output>, frame: Frame<'_>) {
        let packet = frame.packet;
        let error = match beet::strip(packet, cx.shared.own.source_for(packet)) {
            Ok(stripped) => return self.seal(cx, frame, &Plaintext::beet(frame, &stripped)),
            Err(Error::ForeignSource) => {
                return reject_packet(cx, packet, Rejection::ForeignSource);
            }
            Err(error) => error,
        };
        match cx.shared.routes.lookup(packet) {
            Some((peer, header)) => self.send_routed(cx, frame, peer, &header),
            None if cfg!(feature = "routes") && is_hip_or_esp(packet, cx.shared.port) => {
                cx.count_outbound_drop("routing_loop")
            }
            // Most of these are the IP stack's own multicast.
            None => cx.count_outbound_drop(error.label()),
        }
    }

    fn send_routed(
        &mut self,
        cx: &mut Context<impl Output>,
        frame: Frame<'_>,
        peer: Hit,
        header: &InnerHeader,
    ) {
        let owner = cx.shared.shard.owner_of(peer);
        if peer == Hit::NULL {
            reject_packet(cx, frame.packet, Rejection::Unreachable);
        } else if cx.shared.shard.is_other(owner) {
            cx.hand_off(owner, Work::Frame(frame.to_vec()));
        } else if !cx.shared.routes.is_routable(header.source) {
            // Without a lease the IP stack takes our HIT for the source. An exchange may bring one.
            if cx.shared.sas.outbound(peer).is_none() {
                cx.shared.notices.push(Notice::Demand(peer));
            }
            reject_packet(cx, frame.packet, Rejection::ForeignSource);
        } else {
            self.seal(cx, frame, &Plaintext::tunnel_mode(frame, peer, header));
        }
    }

    #[inline]
    fn seal(&mut self, cx: &mut Context<impl Output>, frame: Frame<'_>, packet: &Plaintext<'_>) {
        let (shared, peer) = (&mut *cx.shared, packet.peer);
        let drops = &mut shared.counters.outbound_drops;
        match shared.sas.seal(cx.now, packet, cx.out, drops) {
            Ok(rules) => {
                shared.filter.note_sent(cx.now, peer, rules, packet.next_header, packet.payload)
            }
            Err(Blocked::NoPath)
                if self.awaiting_path.has_room(peer, frame)
                    && (self.awaiting_path.has(peer)
                        || shared.notices.push(Notice::Demand(peer))) =>
            {
                self.awaiting_path.push(peer, frame)
            }
            Err(Blocked::NoKeys) if self.awaiting_keys.has_room(peer, frame) => {
                self.awaiting_keys.push(peer, frame)
            }
            Err(Blocked::NoPath | Blocked::NoKeys) => drops.count("queue_full"),
            Err(Blocked::Malformed) => drops.count("malformed"),
            Err(Blocked::TooBig(mtu)) => reject_packet(cx, frame.packet, Rejection::TooBig(mtu)),
        }
    }
}

pub(super) fn send_dummy(cx: &mut Context<impl Output>, peer: Hit, payload: &[u8]) {
    if let Some(sa) = cx.shared.sas.outbound(peer) {
        sa.send_dummy(cx.now, payload, cx.out, &mut cx.shared.counters.outbound_drops);
    }
}

/// Drops a packet, and tells the application so that it does not hang.
fn reject_packet(cx: &mut Context<impl Output>, packet: &[u8], rejection: Rejection) {
    cx.count_outbound_drop(rejection.label());
    if cfg!(feature = "icmp")
        && let Some(answer) = rejection.answer(packet, cx.shared.own.source_for(packet))
    {
        cx.shared.device.write(cx.now, &answer, cx.out);
    }
}
