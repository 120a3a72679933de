//! The decoder's bounded tables.

use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};

use lru::LruCache;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();

/// An LRU cache whose default has our capacity.
pub(super) struct Cache<K, V>(LruCache<K, V>);

impl<K: Hash + Eq, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(LruCache::sparse(CAPACITY))
    }
}

impl<K, V> Deref for Cache<K, V> {
    type Target = LruCache<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, V> DerefMut for Cache<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// The frame in which each packet first appeared, by the packet's hash.
#[derive(Default)]
pub(super) struct SeenPackets {
    /// Its key is random, so no capture can be made to collide.
    hasher: RandomState,
    frames: Cache<u64, u64>,
}

impl SeenPackets {
    /// Notes a packet. If it is a repeat, returns the frame in which it first appeared.
    pub(super) fn repeat_of(&mut self, packet: impl Hash, frame: u64) -> Option<u64> {
        let hash = self.hasher.hash_one(packet);
        let earlier = self.frames.get(&hash).copied();
        self.frames.put(hash, earlier.unwrap_or(frame));
        earlier
    }

    pub(super) fn has(&mut self, packet: impl Hash) -> bool {
        self.frames.get(&self.hasher.hash_one(packet)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::{CAPACITY, SeenPackets};

    #[test]
    fn what_is_in_use_stays_and_the_rest_is_bounded() {
        let (mut seen, last) = (SeenPackets::default(), 2 * CAPACITY.get() as u64);
        for frame in 0..=last {
            assert_eq!(seen.repeat_of(frame, frame), None);
            assert_eq!(seen.repeat_of(0u64, frame), Some(0));
        }
        assert_eq!(seen.frames.len(), CAPACITY.get());
        assert!(!seen.has(1u64) && seen.has(last));
    }
}
