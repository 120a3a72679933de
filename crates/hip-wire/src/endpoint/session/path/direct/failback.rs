//! When to try the paths that we prefer to the one in use (RFC 8047 §5.1).

use core::time::Duration;

use crate::Instant;

const FIRST_INTERVAL: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_secs(8);
/// When the hosts prefer different paths, the one that is overruled gives way for this long.
const HOLD_OFF: Duration = Duration::from_secs(300);

pub(super) struct Failback {
    next_try: Instant,
    interval: Duration,
    /// When we last moved only because we preferred to.
    moved_at: Option<Instant>,
    overruled_at: Option<Instant>,
}

impl Failback {
    pub(super) fn new(now: Instant) -> Self {
        Self { next_try: now, interval: FIRST_INTERVAL, moved_at: None, overruled_at: None }
    }

    /// Better paths are tried only under traffic, so that an idle association stays silent.
    /// A WebSocket is left even without, since it costs the server a connection.
    pub(super) fn deadline(
        &self,
        last_data: Option<Instant>,
        is_on_websocket: bool,
    ) -> Option<Instant> {
        let has_traffic = last_data.is_some_and(|last| self.next_try - last < MAX_INTERVAL);
        (has_traffic || is_on_websocket).then_some(self.next_try)
    }

    pub(super) fn record_try(&mut self, now: Instant) {
        (self.next_try, self.interval) =
            (now + self.interval, (self.interval * 2).min(MAX_INTERVAL));
    }

    pub(super) fn reset_interval(&mut self) {
        self.interval = FIRST_INTERVAL;
    }

    pub(super) fn record_move(&mut self, now: Instant, is_by_preference: bool) {
        self.moved_at = is_by_preference.then_some(now);
        (self.next_try, self.interval) = (now + FIRST_INTERVAL, FIRST_INTERVAL);
    }

    /// The peer has announced an address that may be better.
    pub(super) fn try_soon(&mut self, now: Instant) {
        if self.next_try - now <= MAX_INTERVAL {
            self.next_try = self.next_try.min(now + FIRST_INTERVAL / 4);
            self.reset_interval();
        }
    }

    /// The peer has moved us off a path that worked. Returns whether we had chosen that path.
    pub(super) fn overruled(&mut self, now: Instant) -> bool {
        let was_our_choice = self.moved_at.take().is_some_and(|at| now - at < HOLD_OFF);
        // We insist once: the peer's may have been only the default preference, which gives way.
        if was_our_choice && self.overruled_at.replace(now).is_some_and(|at| now - at < HOLD_OFF) {
            self.next_try = now + HOLD_OFF;
        }
        was_our_choice
    }
}
