//! What a tunnel has to tell the endpoint.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use hip_wire::{Hint, Hit};

use crate::{Probe, Report};

const MAX_NOTICES: usize = 1024;

/// A message from the tunnel to the endpoint.
#[derive(Debug)]
pub enum Notice {
    /// Packets wait for this peer. Call [`connect_on_demand`](hip_wire::Endpoint::connect_on_demand),
    /// and [`Tunnel::reject`](crate::Tunnel::reject) if that fails.
    Demand(Hit),
    /// The traffic since the last such notice.
    Traffic(Vec<Report>),
    /// For [`handle_hint`](hip_wire::Endpoint::handle_hint).
    Hint(Hit, Hint),
    /// The peer has sent this. It may be ignored.
    Probe(Hit, Probe),
    /// The peer has sent this with [`Tunnel::send_message`](crate::Tunnel::send_message).
    Message(Hit, Vec<u8>),
    /// We have opened a flow since the last call of `Tunnel::flows`. It may be ignored.
    NewFlow,
}

#[derive(Default)]
pub(crate) struct Notices(VecDeque<Notice>);

impl Notices {
    /// Returns whether there was room.
    pub(crate) fn push(&mut self, notice: Notice) -> bool {
        (self.0.len() < MAX_NOTICES).then(|| self.0.push_back(notice)).is_some()
    }

    /// Peers decide how many messages come, so those leave room for the other notices.
    pub(crate) fn push_message(&mut self, peer: Hit, message: &[u8]) {
        if self.0.len() < MAX_NOTICES / 2 {
            self.0.push_back(Notice::Message(peer, message.into()));
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Notice> {
        self.0.pop_front()
    }

    pub(crate) fn is_next_from_peer(&self) -> bool {
        matches!(self.0.front(), Some(Notice::Message(..) | Notice::Probe(..)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
