//! The events that wait for the caller. An event does not change once it is here.

use alloc::collections::VecDeque;
use alloc::vec;
use core::net::IpAddr;

use super::event::Event;
use crate::codec::param::ViaRvs;
use crate::{Hit, Path, Transmit};

const MAX_EVENTS: usize = 1024;

#[derive(Default)]
pub(crate) struct EventQueue {
    ready: VecDeque<Event>,
    /// Where the open batch begins. It has no buffer of its own, which a microcontroller would feel.
    batch_start: Option<usize>,
    /// The origin of the packet being handled, and the rendezvous server that forwarded it.
    via_rvs: Option<(Path, IpAddr)>,
}

impl EventQueue {
    pub(super) fn push(&mut self, event: Event) {
        self.ready.push_back(event);
    }

    pub(super) fn pop(&mut self) -> Option<Event> {
        self.ready.pop_front()
    }

    /// While this holds, datagrams are refused and timers wait.
    pub(super) fn is_full(&self) -> bool {
        self.batch_start.unwrap_or(self.ready.len()) >= MAX_EVENTS
    }

    pub(super) fn send(&mut self, peer: Hit, path: Path, packet: &[u8]) {
        self.transmit(Transmit::new(peer, path, packet));
    }

    pub(super) fn transmit(&mut self, mut transmit: Transmit) {
        if let Some((_, server)) = self.via_rvs.filter(|&(origin, _)| origin == transmit.path) {
            transmit.append(&ViaRvs(vec![server]));
        }
        self.push(Event::Transmit(transmit));
    }

    /// While set, packets on this path name the rendezvous server (RFC 8004 §4.2.3).
    pub(super) fn set_via_rvs(&mut self, origin_and_server: Option<(Path, IpAddr)>) {
        self.via_rvs = origin_and_server;
    }

    /// The events from here on form a batch, which must end before the caller sees any of them.
    pub(super) fn begin_batch(&mut self) {
        self.batch_start = Some(self.ready.len());
    }

    /// Leaves the batch in the queue.
    pub(super) fn commit_batch(&mut self) {
        self.batch_start = None;
    }

    /// Takes the batch out of the queue.
    pub(super) fn take_batch(&mut self) -> VecDeque<Event> {
        self.ready.split_off(self.batch_start.take().unwrap_or(self.ready.len()))
    }
}
