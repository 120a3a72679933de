//! Two hosts with one identity, as from a cloned SD card, take the association from each other in
//! turn. Once we see that, whoever holds it keeps it for as long as it answers.

use core::net::SocketAddr;
use core::time::Duration;

use crate::Instant;

/// Takeovers further apart than this are unrelated.
const MEMORY: Duration = Duration::from_secs(600);
/// A host that restarts may come from a new address, but does not keep going back to the last.
const RETURNS_TO_SUSPECT: u8 = 2;

#[derive(Default)]
pub(crate) struct CloneDetector {
    /// Who lost the association last, and when the latest takeover or attempt was.
    displaced: Option<(SocketAddr, Instant)>,
    returns: u8,
}

impl CloneDetector {
    pub(crate) fn note_takeover(&mut self, now: Instant, loser: SocketAddr, winner: SocketAddr) {
        if loser != winner {
            let is_return =
                self.displaced.is_some_and(|(earlier, at)| earlier == winner && now - at < MEMORY);
            self.returns = if is_return { self.returns.saturating_add(1) } else { 0 };
            self.displaced = Some((loser, now));
        }
    }

    /// Whether to refuse an exchange from another address than the holder's.
    pub(crate) fn is_contested(&mut self, now: Instant) -> bool {
        let recent = self
            .displaced
            .as_mut()
            .filter(|(_, at)| now - *at < MEMORY && self.returns >= RETURNS_TO_SUSPECT);
        recent.map(|(_, at)| *at = now).is_some()
    }
}
