//! Whose turn it is to send. Connections that are due take turns, and idle ones cost nothing.

use std::collections::{BTreeSet, HashMap};

use hip_wire::Instant;

use super::Key;

#[derive(Default)]
pub(super) struct Schedule {
    /// The number keeps those with one deadline in the order in which they came.
    order: BTreeSet<(Instant, u64, Key)>,
    places: HashMap<Key, (Instant, u64)>,
    next_number: u64,
    /// The time of the latest turn.
    now: Instant,
}

impl Schedule {
    /// Puts a connection behind those that are due, unless it is among them.
    pub(super) fn wake(&mut self, key: Key) {
        if self.places.get(&key).is_none_or(|&(at, _)| at > self.now) {
            self.set(key, Some(self.now));
        }
    }

    pub(super) fn set(&mut self, key: Key, deadline: Option<Instant>) {
        if let Some((at, number)) = self.places.remove(&key) {
            self.order.remove(&(at, number, key));
        }
        if let Some(at) = deadline {
            self.next_number += 1;
            self.places.insert(key, (at, self.next_number));
            self.order.insert((at, self.next_number, key));
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.order.first().map(|&(at, ..)| at)
    }

    pub(super) fn has_due(&self) -> bool {
        self.deadline().is_some_and(|at| at <= self.now)
    }

    /// It stays first until the next [`Schedule::set`] for it.
    pub(super) fn first_due(&mut self, now: Instant) -> Option<Key> {
        self.now = now;
        self.order.first().filter(|&&(at, ..)| at <= now).map(|&(.., key)| key)
    }
}
