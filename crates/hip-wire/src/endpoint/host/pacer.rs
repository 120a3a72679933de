//! Spaces the connectivity checks of all associations together (RFC 8445 §14.2).

use alloc::collections::VecDeque;
use core::time::Duration;

use crate::endpoint::config::CAN_TRAVERSE;
use crate::table::SmallTable;
use crate::{Hit, Instant};

const INTERVAL: Duration = Duration::from_millis(5);

/// Associations that have a check to send take turns, so none has more than one place in the queue.
#[derive(Default)]
pub(crate) struct CheckPacer {
    free_at: Instant,
    queue: VecDeque<Hit>,
    /// The same peers, for lookup.
    queued: SmallTable<Hit, ()>,
    turn: Option<Hit>,
}

impl CheckPacer {
    /// Whether a check may go to `peer` now. If not, the peer waits for a turn.
    pub(crate) fn admit(&mut self, now: Instant, peer: Hit) -> bool {
        let is_admitted = self.free_at <= now && (self.queue.is_empty() || self.turn == Some(peer));
        if is_admitted {
            (self.free_at, self.turn) = (now + INTERVAL, None);
        } else if self.queued.insert(peer, ()).is_none() {
            self.queue.push_back(peer);
        }
        is_admitted
    }

    pub(crate) fn is_queued(&self, peer: Hit) -> bool {
        self.queued.contains_key(&peer)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        (CAN_TRAVERSE && !self.queue.is_empty()).then_some(self.free_at)
    }

    /// The peer whose check may go now, if it still has one.
    pub(crate) fn next_turn(&mut self, now: Instant) -> Option<Hit> {
        self.deadline().filter(|&at| at <= now)?;
        let peer = self.queue.pop_front()?;
        self.queued.remove(&peer);
        self.turn = Some(peer);
        self.turn
    }
}
