//! A resource that peers share, and of which none may take more than a quarter.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use hip_wire::Hit;

pub(super) struct Quota {
    per_peer: usize,
    total: usize,
    used: HashMap<Hit, usize>,
}

impl Quota {
    pub(super) fn new(per_peer: usize) -> Self {
        Self { per_peer, total: 0, used: HashMap::new() }
    }

    pub(super) fn has_room(&self, peer: Hit, amount: usize) -> bool {
        self.used.get(&peer).unwrap_or(&0) + amount <= self.per_peer
            && self.total + amount <= 4 * self.per_peer
    }

    pub(super) fn take(&mut self, peer: Hit, amount: usize) {
        *self.used.entry(peer).or_default() += amount;
        self.total += amount;
    }

    pub(super) fn give_back(&mut self, peer: Hit, amount: usize) {
        if let Entry::Occupied(mut used) = self.used.entry(peer) {
            *used.get_mut() -= amount;
            self.total -= amount;
            if *used.get() == 0 {
                used.remove();
            }
        }
    }
}
