//! Repeating TCP's last retransmission on a new path.
//!
//! While a path is dead, TCP doubles its pauses, and so may wait as long again after another has been
//! found. A copy of what it last sent draws an acknowledgement at once. If the first one did arrive, the
//! peer's replay window drops the copy.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;

use hip_wire::{Instant, Path};

/// Less than TCP's shortest retransmission timeout. A stream that flows has no such pause, and is not copied.
const MIN_PAUSE: Duration = Duration::from_millis(150);
/// Several connections may time out together.
const MAX_PACKETS: usize = 4;

#[derive(Default)]
pub(super) struct Resend {
    last_sent: Instant,
    unanswered: Option<Box<Unanswered>>,
}

struct Unanswered {
    path: Path,
    /// The first ones after the latest pause, sealed.
    packets: Vec<Vec<u8>>,
}

impl Resend {
    /// For each packet that may be TCP's. Returns whether to [keep](Self::keep) it.
    #[inline]
    pub(super) fn wants(&mut self, now: Instant, path: Path) -> bool {
        if now - core::mem::replace(&mut self.last_sent, now) >= MIN_PAUSE {
            let new = || Box::new(Unanswered { path, packets: Vec::new() });
            self.unanswered.get_or_insert_with(new).packets.clear();
        }
        self.unanswered.as_ref().is_some_and(|it| it.packets.len() < MAX_PACKETS)
    }

    pub(super) fn keep(&mut self, packet: Vec<u8>) {
        if let Some(unanswered) = &mut self.unanswered {
            unanswered.packets.push(packet);
        }
    }

    /// What comes from elsewhere does not show that our packets have arrived.
    pub(super) fn note_received(&mut self, source: Path) {
        self.unanswered.take_if(|unanswered| unanswered.path.remote == source.remote);
    }

    /// The packets to send again, now that `path` is verified.
    pub(super) fn take(&mut self, path: Path) -> Vec<Vec<u8>> {
        let left = self.unanswered.take_if(|unanswered| unanswered.path != path);
        left.map_or_else(Vec::new, |it| it.packets)
    }
}
