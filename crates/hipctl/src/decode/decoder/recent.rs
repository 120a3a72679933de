//! Tables that forget what has long gone unused.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};

const GENERATION: usize = 32_768;

/// Holds at least the last [`GENERATION`] keys that were used, and at most twice as many.
pub(super) struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { young: HashMap::new(), old: HashMap::new() }
    }
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub(super) fn get(&mut self, key: &K) -> Option<&mut V> {
        if let Some((key, value)) = self.old.remove_entry(key) {
            self.insert(key, value);
        }
        self.young.get_mut(key)
    }

    pub(super) fn insert(&mut self, key: K, value: V) {
        self.old.remove(&key);
        self.make_room(&key);
        self.young.insert(key, value);
    }

    pub(super) fn entry(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        let old = self.old.remove(&key);
        self.make_room(&key);
        self.young.entry(key).or_insert_with(|| old.unwrap_or_default())
    }

    fn make_room(&mut self, key: &K) {
        if self.young.len() >= GENERATION && !self.young.contains_key(key) {
            self.old = std::mem::take(&mut self.young);
        }
    }
}

/// The frames in which packets first appeared.
#[derive(Default)]
pub(super) struct Sightings {
    /// Its key is random, so no capture can be made to collide.
    hasher: RandomState,
    frames: Recent<u64, Option<u64>>,
}

impl Sightings {
    /// Notes a packet, and returns its first frame if this is not it.
    pub(super) fn repeat_of(&mut self, packet: impl Hash, frame: u64) -> Option<u64> {
        let first = self.frames.entry(self.hasher.hash_one(packet));
        let earlier = *first;
        first.get_or_insert(frame);
        earlier
    }

    pub(super) fn has(&mut self, packet: impl Hash) -> bool {
        self.frames.get(&self.hasher.hash_one(packet)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::{GENERATION, Recent};

    #[test]
    fn what_is_in_use_stays_and_the_rest_is_bounded() {
        let mut table = Recent::default();
        for key in 0..5 * GENERATION {
            *table.entry(key) = key;
            assert_eq!(table.get(&0), Some(&mut 0));
        }
        assert!(table.young.len() + table.old.len() <= 2 * GENERATION);
        assert_eq!(table.get(&1), None);
        assert!(table.get(&(4 * GENERATION + 1)).is_some());
    }
}
