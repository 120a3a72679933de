//! The flows that our side has opened, and whose replies therefore pass.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use hip_wire::{Hit, Instant};

/// As many as fit a table of 2 MiB.
pub(super) const MAX_FLOWS: usize = 14_336;
const CONNECTED_LIFETIME: Duration = Duration::from_secs(5 * 86_400);
const SHORT_LIFETIME: Duration = Duration::from_secs(300);

/// Our end comes first in each pair.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    pub(super) peer: Hit,
    pub(super) addresses: Option<[IpAddr; 2]>,
    pub(super) protocol: u8,
    /// For an echo, its identifier and zero.
    pub(super) ports: [u16; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// Also all that is not TCP.
    Opening,
    Connected,
    Closing,
}

#[derive(Default)]
pub(super) struct Flows {
    all: HashMap<Flow, (Phase, Instant)>,
    /// Packets come in runs, which then cost one lookup.
    last_used: Option<(Flow, Instant)>,
}

impl Flows {
    /// With `may_add`, an unknown flow is entered.
    pub(super) fn note(&mut self, now: Instant, flow: Flow, phase: Phase, may_add: bool) {
        if let Some((known, used_at)) = self.all.get_mut(&flow) {
            let stays = (*known, phase) == (Phase::Closing, Phase::Connected);
            (*known, *used_at) = (if stays { *known } else { phase }, now);
        } else if may_add {
            self.make_room(now);
            self.all.insert(flow, (phase, now));
        }
    }

    /// Returns whether it is open, and keeps it so.
    #[inline]
    pub(super) fn refresh(&mut self, now: Instant, flow: Flow) -> bool {
        if self.last_used == Some((flow, now)) {
            return true;
        }
        let Some(state) = self.all.get_mut(&flow).filter(|state| is_alive(now, state)) else {
            return false;
        };
        (state.1, self.last_used) = (now, Some((flow, now)));
        true
    }

    /// Drops the expired flows before the table grows, and at its limit the least lately used
    /// eighth. Connections come last, since they may rest for days.
    fn make_room(&mut self, now: Instant) {
        if self.all.len() < self.all.capacity().min(MAX_FLOWS) {
            return;
        }
        let before = self.all.len();
        self.all.retain(|_, state| is_alive(now, state));
        let missing = (before / 8).saturating_sub(before - self.all.len());
        if before < MAX_FLOWS {
            // Or the next few flows would bring the next sweep.
            return self.all.reserve(before / 8);
        }
        let worth = |&(phase, used_at)| (phase == Phase::Connected, used_at);
        let mut by_age: Vec<_> =
            self.all.iter().map(|(&flow, state)| (worth(state), flow)).collect();
        by_age.sort_unstable_by_key(|&(worth, _)| worth);
        by_age[..missing].iter().for_each(|(_, flow)| _ = self.all.remove(flow));
    }
}

fn is_alive(now: Instant, &(phase, used_at): &(Phase, Instant)) -> bool {
    now - used_at < if phase == Phase::Connected { CONNECTED_LIFETIME } else { SHORT_LIFETIME }
}
