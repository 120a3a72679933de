//! A bounded table of flows, each with how it was opened.

use alloc::collections::BinaryHeap;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::net::IpAddr;
use core::time::Duration;

use hip_wire::{Hit, Instant};

use crate::Table;
use crate::ip::TCP;

/// As many as fit a table of 2 MiB.
pub(super) const MAX_FLOWS: usize = 14_336;
const CONNECTED_LIFETIME: Duration = Duration::from_secs(5 * 86_400);
/// Of all flows but TCP connections.
pub const SHORT_LIFETIME: Duration = Duration::from_secs(300);

/// Our end comes first in each pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    pub peer: Hit,
    pub addresses: Option<[IpAddr; 2]>,
    pub protocol: u8,
    /// For an echo, its identifier and zero.
    pub ports: [u16; 2],
}

impl Flow {
    pub fn is_tcp(&self) -> bool {
        self.protocol == TCP
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// We have opened it. A flow that is not TCP stays in this phase.
    Opening,
    Connected,
    Closing,
    /// The peer has opened it.
    Accepted,
    /// The peer has opened it, by a rule that is gone.
    Revoked,
}

#[derive(Default)]
pub(super) struct Flows {
    all: Table<Flow, (Phase, Instant)>,
    /// The size at which the expired flows are next removed.
    sweep_at: usize,
    /// Packets come in runs, which then cost one lookup.
    last_used: Option<(Flow, Instant)>,
    additions: Additions,
}

/// Whether flows have come since the last list.
#[derive(Clone, Copy, Default, PartialEq)]
enum Additions {
    #[default]
    None,
    Unreported,
    Reported,
}

impl Flows {
    /// With `may_add`, an unknown flow is entered. Returns whether it was known.
    pub(super) fn note(&mut self, now: Instant, flow: Flow, phase: Phase, may_add: bool) -> bool {
        if let Some((known, used_at)) = self.all.get_mut(&flow) {
            let stays = (*known, phase) == (Phase::Closing, Phase::Connected);
            (*known, *used_at) = (if stays { *known } else { phase }, now);
            return true;
        }
        if may_add {
            self.make_room(now);
            self.all.insert(flow, (phase, now));
            if self.additions == Additions::None {
                self.additions = Additions::Unreported;
            }
        }
        false
    }

    /// True once after each [`Flows::list`], when a flow has come since.
    #[inline]
    pub(super) fn take_addition(&mut self) -> bool {
        let is_new = self.additions == Additions::Unreported;
        if is_new {
            self.additions = Additions::Reported;
        }
        is_new
    }

    pub(super) fn list(&mut self, now: Instant) -> Vec<Flow> {
        self.additions = Additions::None;
        let is_open =
            |flow, state: &(Phase, _)| state.0 != Phase::Closing && is_alive(now, flow, state);
        let open = self.all.iter().filter(|(flow, state)| is_open(flow, state));
        open.map(|(&flow, _)| flow).collect()
    }

    /// The first packet of a flow decides, until the flow expires.
    #[inline]
    pub(super) fn note_opener(&mut self, now: Instant, flow: Flow, phase: Phase) {
        if !self.refresh(now, flow) {
            self.note(now, flow, phase, true);
        }
    }

    /// Returns whether the peer has opened it, and keeps that in mind while we go on sending.
    pub(super) fn revoke(&mut self, now: Instant, flow: Flow) -> bool {
        let state = self.all.get_mut(&flow).filter(|state| is_alive(now, &flow, state));
        let state = state.filter(|(phase, _)| [Phase::Accepted, Phase::Revoked].contains(phase));
        state.map(|state| *state = (Phase::Revoked, now)).is_some()
    }

    pub(super) fn forget(&mut self, flow: Flow) {
        self.all.remove(&flow);
    }

    /// Returns whether it is open, and keeps it so.
    #[inline]
    pub(super) fn refresh(&mut self, now: Instant, flow: Flow) -> bool {
        if self.last_used == Some((flow, now)) {
            return true;
        }
        let Some(state) = self.all.get_mut(&flow).filter(|state| is_alive(now, &flow, state))
        else {
            return false;
        };
        (state.1, self.last_used) = (now, Some((flow, now)));
        true
    }

    /// Drops the expired flows before the table grows, and at its limit the least recently used
    /// eighth. Connections come last, since they may rest for days, and so do revoked flows, which
    /// a peer must not be able to push out.
    fn make_room(&mut self, now: Instant) {
        if self.all.len() < self.sweep_at {
            return;
        }
        let before = self.all.len();
        self.all.retain(|flow, state| is_alive(now, flow, state));
        let missing = (before / 8).saturating_sub(before - self.all.len());
        self.sweep_at = (2 * self.all.len()).min(MAX_FLOWS);
        if before < MAX_FLOWS {
            return;
        }
        let priority =
            |&(phase, used_at)| (matches!(phase, Phase::Connected | Phase::Revoked), used_at);
        let mut by_age: BinaryHeap<_> =
            self.all.iter().map(|(&flow, state)| Reverse((priority(state), flow))).collect();
        for Reverse((_, flow)) in (0..missing).map_while(|_| by_age.pop()) {
            self.all.remove(&flow);
        }
    }
}

fn is_alive(now: Instant, flow: &Flow, &(phase, used_at): &(Phase, Instant)) -> bool {
    let is_connection = flow.is_tcp() && !matches!(phase, Phase::Opening | Phase::Closing);
    now - used_at < if is_connection { CONNECTED_LIFETIME } else { SHORT_LIFETIME }
}
