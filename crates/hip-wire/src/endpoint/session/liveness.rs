//! When to probe the peer, whether it is responsive, and when an unused session ends.

use core::time::Duration;

use crate::endpoint::CloseReason;
use crate::endpoint::rtt::Rtt;
use crate::time::earliest;
use crate::{Instant, RateLimiter};

/// Data that goes unanswered for this long, on a fast path, triggers a probe. With the probe's own
/// timeout, a peer that has rebooted gets a new exchange within 15 s.
const UNANSWERED: Duration = Duration::from_secs(5);
/// The same where there is another path to fail over to.
const UNANSWERED_WITH_SPARE: Duration = Duration::from_secs(1);
/// How long after it was due a keepalive or a renewal may come.
const IDLE_SLACK: Duration = Duration::from_secs(3);
/// A little more than the interval of the tunnel's reports.
const OFTEN: Duration = Duration::from_millis(300);
/// The tunnel may report packets this long after they came.
const REPORT_DELAY: Duration = Duration::from_millis(500);
/// Data that comes at shorter intervals than this is a stream, whose end may be a failure.
const STREAM_GAP: Duration = Duration::from_millis(700);
/// A persistent peer is probed this often, which also keeps it from closing for idleness.
const PERSISTENT_PROBE_INTERVAL: Duration = Duration::from_secs(420);
/// How long the keys of a silent peer are kept, in case it was only out of reach.
const SILENCE_LIMIT: Duration = Duration::from_secs(900);

pub(crate) struct Liveness {
    /// The time of the latest data in either direction, or of the latest probe.
    last_used: Instant,
    last_sent: Instant,
    last_data: Option<Instant>,
    last_data_received: Option<Instant>,
    last_heard: Instant,
    last_heard_on_path: Instant,
    is_receiving_stream: bool,
    /// Since when our data has had no answer, and its bytes.
    unanswered: Option<(Instant, u64)>,
    /// The last two reports from the peer came in quick succession.
    is_heard_often: bool,
    unresponsive_since: Option<Instant>,
    /// `Event::Established` is due as soon as data can flow.
    is_established_pending: bool,
    quick_probes: RateLimiter,
    last_quick_probe: Option<Instant>,
    resumes: u64,
}

impl Liveness {
    pub(crate) fn new(now: Instant, resumes: u64) -> Self {
        Self {
            last_used: now,
            last_sent: now,
            last_data: None,
            last_data_received: None,
            last_heard: now,
            last_heard_on_path: now,
            is_receiving_stream: false,
            unanswered: None,
            is_heard_often: false,
            unresponsive_since: None,
            is_established_pending: false,
            quick_probes: RateLimiter::new(Duration::from_secs(2), 1),
            last_quick_probe: None,
            resumes,
        }
    }

    pub(crate) fn sent_data(&mut self, now: Instant, bytes: u64) {
        (self.last_used, self.last_sent, self.last_data) = (now, now, Some(now));
        let (_, total) = self.unanswered.get_or_insert((now, 0));
        *total = total.saturating_add(bytes);
    }

    pub(crate) fn sent_anything(&mut self, now: Instant) {
        self.last_sent = now;
    }

    pub(crate) fn last_sent(&self) -> Instant {
        self.last_sent
    }

    pub(crate) fn received_data(&mut self, now: Instant) {
        self.is_receiving_stream =
            self.last_data_received.replace(now).is_some_and(|last| now - last < STREAM_GAP);
        (self.last_used, self.last_data) = (now, Some(now));
    }

    /// A probe shows that one of the hosts wants the association, as data would.
    pub(crate) fn probed(&mut self, now: Instant) {
        (self.last_used, self.is_receiving_stream) = (now, false);
    }

    /// A probe has gone out, which finds out whether a stream has stopped for a failure.
    pub(crate) fn sent_probe(&mut self) {
        self.is_receiving_stream = false;
    }

    /// What comes on another path does not show that ours works.
    pub(crate) fn heard(&mut self, now: Instant, is_on_path: bool) {
        self.last_heard = now;
        if is_on_path {
            self.is_heard_often = now - self.last_heard_on_path < OFTEN;
            (self.last_heard_on_path, self.unanswered) = (now, None);
        }
    }

    pub(crate) fn last_heard(&self) -> Instant {
        self.last_heard
    }

    pub(crate) fn last_heard_on_path(&self) -> Instant {
        self.last_heard_on_path
    }

    /// An UPDATE on the path in use was acknowledged.
    pub(crate) fn answered(&mut self) {
        self.unanswered = None;
    }

    pub(crate) fn last_data(&self) -> Option<Instant> {
        self.last_data
    }

    pub(crate) fn carried_data_within(&self, span: Duration, before: Instant) -> bool {
        self.last_data.is_some_and(|last| before - last < span)
    }

    pub(crate) fn carried_data_since(&self, since: Instant) -> bool {
        self.last_data > Some(since)
    }

    pub(crate) fn heard_on_path_lately(&self, now: Instant) -> bool {
        now - self.last_heard_on_path < STREAM_GAP
    }

    pub(crate) fn is_responsive(&self) -> bool {
        self.unresponsive_since.is_none()
    }

    pub(crate) fn set_responsive(&mut self) {
        self.is_established_pending |= self.unresponsive_since.take().is_some();
    }

    /// Returns whether the peer was responsive until now.
    pub(crate) fn set_unresponsive(&mut self, now: Instant) -> bool {
        let was_responsive = self.is_responsive();
        self.is_established_pending = false;
        self.unresponsive_since.get_or_insert(now);
        was_responsive
    }

    pub(crate) fn defer_established(&mut self) {
        self.is_established_pending = true;
    }

    pub(crate) fn is_established_pending(&self) -> bool {
        self.is_established_pending
    }

    pub(crate) fn take_established(&mut self) -> bool {
        core::mem::take(&mut self.is_established_pending)
    }

    /// Limits the probes that unauthenticated hints can cause.
    pub(crate) fn allows_quick_probe(&mut self, now: Instant) -> bool {
        let is_allowed = self.quick_probes.allows(now);
        self.last_quick_probe = is_allowed.then_some(now).or(self.last_quick_probe);
        is_allowed
    }

    /// Whether ESP that is reported now may have come before the latest hint.
    pub(crate) fn may_predate_hint(&self, now: Instant) -> bool {
        self.last_quick_probe.is_some_and(|at| now - at < REPORT_DELAY)
    }

    /// Whether the host has slept since the last call.
    pub(crate) fn has_resumed(&mut self, resumes: u64) -> bool {
        core::mem::replace(&mut self.resumes, resumes) != resumes
    }

    pub(crate) fn expiry(&self, idle_timeout: Option<Duration>) -> Option<Instant> {
        match self.unresponsive_since {
            Some(since) => Some(since + SILENCE_LIMIT),
            None => Some(self.last_used + idle_timeout?),
        }
    }

    pub(crate) fn expiry_reason(&self) -> CloseReason {
        if self.is_responsive() { CloseReason::Idle } else { CloseReason::Lost }
    }

    /// When data has gone unanswered, or a stream has stopped, for too long.
    pub(crate) fn failure_deadline(
        &self,
        rtt: Rtt,
        has_spare: bool,
        is_behind_nat: bool,
    ) -> Option<Instant> {
        let unanswered = self.unanswered.map(|(since, bytes)| {
            // A probe would wait behind our data, so a few lost packets of the peer's must not decide.
            let sent_within = (self.last_data.unwrap_or(since) - since).max(OFTEN);
            let may_be_queued = !self.is_heard_often && rtt.may_overload(bytes, sent_within);
            let wait = if has_spare && !may_be_queued { UNANSWERED_WITH_SPARE } else { UNANSWERED };
            since + rtt.wait(wait, 1)
        });
        // Behind a NAT only we can repair the path, and a download gives us nothing to send.
        let watches_stream = self.is_receiving_stream && (has_spare || is_behind_nat);
        let stream_stopped_at = self.last_data_received.filter(|_| watches_stream);
        earliest([
            unanswered,
            stream_stopped_at.map(|last| last + rtt.wait(UNANSWERED_WITH_SPARE, 1)),
        ])
    }

    /// When to probe an idle peer, which should be heard at least at the interval `expected`.
    pub(crate) fn idle_deadline(
        &self,
        rtt: Rtt,
        expected: Option<Duration>,
        is_persistent: bool,
    ) -> Option<Instant> {
        earliest([
            expected.map(|interval| self.last_heard + interval + rtt.wait(IDLE_SLACK, 1)),
            is_persistent.then(|| self.last_used + PERSISTENT_PROBE_INTERVAL),
        ])
    }
}
