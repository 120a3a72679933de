//! When to send new candidates, which begins a new round of checks (RFC 9028 §4.9).
//!
//! A handover follows a move or a silent path, and also searches for a direct path.

use core::time::Duration;

use crate::endpoint::MoveCause;
use crate::endpoint::rtt::Rtt;
use crate::endpoint::session::liveness::Liveness;
use crate::endpoint::session::updates::LatestId;
use crate::{Instant, RateLimiter};

const FIRST_SEARCH: Duration = Duration::from_secs(2);
const MAX_SEARCH: Duration = Duration::from_secs(60);

pub(super) struct Handover {
    /// The latest time at which to send our candidates.
    deadline: Option<Instant>,
    cause: MoveCause,
    /// When we last sent candidates, or a pair was last nominated.
    last_change: Instant,
    search_interval: Duration,
    latest_set: LatestId,
    /// When the peer's latest set came, if it had no new address and no round has begun since.
    unchanged_set_at: Option<Instant>,
    /// Limits the checks that a peer can have us send to addresses of its choice.
    rounds: RateLimiter,
}

impl Handover {
    /// With `has_path`, the first round only searches for a better one.
    pub(super) fn new(now: Instant, has_path: bool) -> Self {
        Self {
            deadline: None,
            cause: if has_path { MoveCause::Preference } else { MoveCause::Peer },
            last_change: now,
            search_interval: FIRST_SEARCH,
            latest_set: LatestId::default(),
            unchanged_set_at: None,
            rounds: RateLimiter::new(Duration::from_secs(1), 16),
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(super) fn last_change(&self) -> Instant {
        self.last_change
    }

    pub(super) fn is_search(&self) -> bool {
        self.cause == MoveCause::Preference
    }

    pub(super) fn schedule(&mut self, by: Instant, cause: MoveCause) {
        self.deadline = Some(self.deadline.map_or(by, |earlier| earlier.min(by)));
        self.cause = cause;
    }

    /// Makes a scheduled handover due.
    pub(super) fn bring_forward(&mut self, now: Instant) {
        self.deadline = self.deadline.map(|at| at.min(now));
    }

    /// We search only under traffic, so that an idle association costs nothing more.
    pub(super) fn search_deadline(&self, liveness: &Liveness, rtt: Rtt) -> Option<Instant> {
        let interval = rtt.upkeep_interval(self.search_interval).max(rtt.smoothed() * 30);
        let at = self.last_change + interval;
        liveness.carried_data_within(interval, at).then_some(at)
    }

    pub(super) fn schedule_search(&mut self, now: Instant) {
        self.schedule(now, MoveCause::Preference);
        self.search_interval = (self.search_interval * 2).min(MAX_SEARCH);
    }

    pub(super) fn record_sent(&mut self, now: Instant) {
        (self.deadline, self.last_change) = (None, now);
    }

    /// Whether to take the candidates in the peer's UPDATE `id`.
    pub(super) fn admit(&mut self, now: Instant, id: u32) -> bool {
        self.latest_set.advance(id) && self.rounds.allows(now)
    }

    pub(super) fn record_received(&mut self, now: Instant, has_new_address: bool) {
        self.unchanged_set_at = (!has_new_address).then_some(now);
    }

    /// Whether the peer has sent a handover without having moved, and not by the path in use. That is
    /// how the failure of its uplink looks. Each handover counts once.
    pub(super) fn take_peer_failure(&mut self, liveness: &Liveness) -> bool {
        self.unchanged_set_at.take().is_some_and(|at| liveness.last_heard_on_path() < at)
    }

    /// A path that was silent works after all, so only a better one may take its place.
    pub(super) fn clear_suspicion(&mut self) {
        if self.cause == MoveCause::Silence {
            self.cause = MoveCause::Preference;
        }
    }

    pub(super) fn attribute_to_peer(&mut self) {
        self.cause = MoveCause::Peer;
    }

    /// A pair has been nominated, or has kept its place. Returns what led to that.
    pub(super) fn finish(&mut self, now: Instant) -> MoveCause {
        self.last_change = now;
        if !self.is_search() {
            self.search_interval = FIRST_SEARCH;
        }
        self.cause
    }
}
