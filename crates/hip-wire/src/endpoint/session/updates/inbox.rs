//! The window of the peer's UPDATE ids (RFC 7401 §6.12).

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;

use crate::{Instant, Path, RateLimiter};

/// Which of the peer's UPDATEs have been processed, and our latest answers.
pub(crate) struct Inbox {
    /// One past the highest id seen.
    next_id: u32,
    /// Bit n stands for the id `next_id - 1 - n`.
    seen: u64,
    /// A reply may hold a nonce for one address, so it is never repeated to another.
    replies: [Option<Box<(u32, Reply)>>; 2],
    repeats: RateLimiter,
}

type Reply = (Path, Vec<u8>);

impl Default for Inbox {
    fn default() -> Self {
        Self {
            next_id: 0,
            seen: 0,
            replies: [None, None],
            repeats: RateLimiter::new(Duration::from_millis(100), 8),
        }
    }
}

impl Inbox {
    /// Ids wrap, so the half of the circle that lies ahead counts as new.
    fn distance_ahead(&self, id: u32) -> Option<u32> {
        Some(id.wrapping_sub(self.next_id)).filter(|&ahead| ahead < 1 << 31)
    }

    fn bit(&self, id: u32) -> Option<u64> {
        1u64.checked_shl(self.next_id.wrapping_sub(id).wrapping_sub(1))
    }

    pub(crate) fn latest_id(&self) -> Option<u32> {
        (self.seen != 0).then(|| self.next_id.wrapping_sub(1))
    }

    pub(crate) fn is_new(&self, id: u32) -> bool {
        self.distance_ahead(id).is_some() || self.bit(id).is_some_and(|bit| self.seen & bit == 0)
    }

    pub(crate) fn is_in_window(&self, id: u32) -> bool {
        self.bit(id).is_some()
    }

    /// Limits the answers to repeated UPDATEs.
    pub(crate) fn allows_repeat(&mut self, now: Instant) -> bool {
        self.repeats.allows(now)
    }

    pub(crate) fn cached_reply(&self, id: u32, arrival: Path) -> Option<Vec<u8>> {
        let mut replies = self.replies.iter().flatten().map(|reply| &**reply);
        let cached = replies.find(|(answered, (path, _))| (*answered, *path) == (id, arrival));
        cached.map(|(_, (_, reply))| reply.clone())
    }

    pub(crate) fn record(&mut self, id: u32, reply: Option<Reply>) {
        if let Some(ahead) = self.distance_ahead(id) {
            self.seen = self.seen.checked_shl(ahead + 1).unwrap_or(0);
            self.next_id = id.wrapping_add(1);
        }
        self.seen |= self.bit(id).unwrap_or(0);
        let latest = self.replies[0].take();
        self.replies = match reply {
            Some(reply) => [Some(Box::new((id, reply))), latest],
            None => [latest, None],
        };
    }
}

/// The id of the latest UPDATE of one kind, so that an overtaken one has no effect.
#[derive(Default)]
pub(crate) struct LatestId(Option<u32>);

impl LatestId {
    /// Records `id` if it is the latest so far, and returns whether it is.
    pub(crate) fn advance(&mut self, id: u32) -> bool {
        let is_latest = self.0.is_none_or(|latest| latest.wrapping_sub(id) >= 1 << 31);
        if is_latest {
            self.0 = Some(id);
        }
        is_latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_new_once_in_any_order_across_the_wrap() {
        let mut inbox = Inbox { next_id: u32::MAX - 2, seen: u64::MAX, ..Inbox::default() };
        let ids = [u32::MAX, 1, u32::MAX - 2, 0, 40, u32::MAX - 1, 2];
        for (done, &id) in ids.iter().enumerate() {
            assert!(inbox.is_new(id), "{id}");
            inbox.record(id, None);
            assert!(ids[..=done].iter().all(|&old| !inbox.is_new(old)));
        }
    }

    #[test]
    fn an_id_behind_the_window_is_never_new() {
        let mut inbox = Inbox::default();
        inbox.record(100, None);
        assert!(inbox.is_new(37));
        assert!(!inbox.is_new(36));
    }
}
