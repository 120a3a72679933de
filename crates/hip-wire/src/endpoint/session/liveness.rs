//! Noticing that a peer is gone, and ending what nobody uses.

use core::time::Duration;

use super::Session;
use super::mtu::PathMtu;
use super::outbox::{Effort, Purpose};
use crate::codec::packet::PacketType;
use crate::endpoint::host::Host;
use crate::endpoint::{CloseReason, Config, Event, PeerConfig};
use crate::network::is_private;
use crate::time::earliest;
use crate::{Error, Hint, Instant, Path, RateLimiter};

/// Data that goes unanswered for this long triggers a probe. With the probe's patience, a peer that has
/// rebooted gets a new exchange within 15 s.
const UNANSWERED: Duration = Duration::from_secs(5);
/// The same where there is another path to fail over to.
const UNANSWERED_WITH_SPARE: Duration = Duration::from_secs(1);
/// Data that comes at shorter intervals than this is a stream, whose end may be a failure.
const STREAM_GAP: Duration = Duration::from_millis(700);
/// A persistent peer is probed this often, which also keeps it from closing for idleness.
const PERSISTENT_CHECK: Duration = Duration::from_secs(420);
/// A probe that follows word of the peer's amnesia, or our own sleep, need not wait as long.
const HINTED_PATIENCE: Duration = Duration::from_secs(2);
/// How long the keys of a silent peer are kept, in case it was only out of reach.
const SILENCE_LIMIT: Duration = Duration::from_secs(900);

pub(super) struct Liveness {
    /// When the association last served anyone: data either way, or a probe.
    last_used: Instant,
    pub(super) last_sent: Instant,
    last_data: Option<Instant>,
    last_data_received: Option<Instant>,
    last_heard_on_path: Instant,
    is_receiving_stream: bool,
    unanswered_since: Option<Instant>,
    unresponsive_since: Option<Instant>,
    /// The peer answers again, and the caller has yet to hear of it.
    pub(super) has_revived: bool,
    hints: RateLimiter,
    resumes: u64,
}

impl Liveness {
    pub(super) fn new(host: &Host) -> Self {
        Self {
            last_used: host.now,
            last_sent: host.now,
            last_data: None,
            last_data_received: None,
            last_heard_on_path: host.now,
            is_receiving_stream: false,
            unanswered_since: None,
            unresponsive_since: None,
            has_revived: false,
            hints: RateLimiter::new(Duration::from_secs(2), 1),
            resumes: host.network.resumes(),
        }
    }

    pub(super) fn sent_data(&mut self, now: Instant) {
        (self.last_used, self.last_sent, self.last_data) = (now, now, Some(now));
        self.unanswered_since.get_or_insert(now);
    }

    pub(super) fn sent_anything(&mut self, now: Instant) {
        self.last_sent = now;
    }

    pub(super) fn received_data(&mut self, now: Instant) {
        self.is_receiving_stream =
            self.last_data_received.replace(now).is_some_and(|last| now - last < STREAM_GAP);
        (self.last_used, self.last_data) = (now, Some(now));
    }

    /// A probe shows that one of the hosts wants the association, as data would.
    pub(super) fn probed(&mut self, now: Instant) {
        (self.last_used, self.is_receiving_stream) = (now, false);
    }

    pub(super) fn carried_data_within(&self, span: Duration, before: Instant) -> bool {
        self.last_data.is_some_and(|last| before - last < span)
    }

    pub(super) fn heard_on_path_lately(&self, now: Instant) -> bool {
        now - self.last_heard_on_path < STREAM_GAP
    }
}

impl Session {
    pub(in crate::endpoint) fn is_responsive(&self) -> bool {
        self.liveness.unresponsive_since.is_none()
    }

    pub(in crate::endpoint) fn handle_hint(&mut self, host: &mut Host, hint: Hint) {
        match hint {
            Hint::TooBig(mtu) => self.mtu.too_big(host.now, mtu, self.route.path.remote.is_ipv6()),
            Hint::StateLost | Hint::PortClosed => self.probe_soon(host),
            _ => {}
        }
    }

    /// Probes with little patience, at a limited rate.
    pub(in crate::endpoint) fn probe_soon(&mut self, host: &mut Host) {
        if self.may_probe() && self.liveness.hints.allows(host.now) {
            // If the probe cannot be made, the timer for unanswered data still stands.
            self.probe(host, HINTED_PATIENCE).ok();
        }
    }

    /// While we slept, the peer may have dropped the association and a NAT its mapping.
    pub(super) fn probe_if_resumed(&mut self, host: &mut Host) {
        if core::mem::replace(&mut self.liveness.resumes, host.network.resumes())
            != host.network.resumes()
        {
            self.probe_soon(host);
        }
    }

    /// Takes note of an authenticated packet that is no replay.
    pub(super) fn heard_from_peer(&mut self, host: &Host, arrival: Path, len: u64) {
        (self.cached_r2, self.r2_sent_until) = (None, None);
        self.credit.earn(host.now, len);
        // Hearing the peer is no use while we have no way to answer.
        let can_answer =
            self.route.stranded_since.is_none() || host.network.first_hop_mtu(arrival).is_some();
        self.liveness.has_revived |=
            can_answer && self.liveness.unresponsive_since.take().is_some();
        if can_answer && self.route.stranded_since.is_some() {
            self.route.stranded_since = Some(host.now);
        }
        // What comes another way does not show that our way works.
        if arrival == self.route.path {
            self.liveness.last_heard_on_path = host.now;
            self.liveness.unanswered_since = None;
        }
    }

    /// An UPDATE on the path in use was acknowledged.
    pub(super) fn path_works(&mut self) {
        (self.liveness.unanswered_since, self.route.doubt) = (None, None);
    }

    pub(super) fn declare_unresponsive(&mut self, host: &mut Host) {
        self.liveness.has_revived = false;
        self.repeat_announcement();
        self.end_round();
        self.end_lease(host);
        self.outbox.cancel(|_| true);
        self.mtu = PathMtu::new(host.network.first_hop_mtu(self.route.verified_path));
        (self.route.path, self.route.doubt, self.route.needs_survey) =
            (self.route.verified_path, None, true);
        self.route.abandon_move();
        self.route.unverified_since = None;
        if self.is_responsive() {
            self.liveness.unresponsive_since = Some(host.now);
            self.publish_path(host);
            host.events.push(Event::Unresponsive {
                peer: self.channel.peer,
                has_route: self.route.stranded_since.is_none(),
            });
        }
    }

    pub(super) fn expiry(
        &self,
        config: &Config,
        peer: &PeerConfig,
    ) -> Option<(Instant, CloseReason)> {
        if let Some(since) = self.liveness.unresponsive_since {
            return Some((since + SILENCE_LIMIT, CloseReason::Lost));
        }
        let timeout = config.idle_timeout.filter(|_| !peer.persistent)?;
        Some((self.liveness.last_used + timeout, CloseReason::Idle))
    }

    pub(super) fn probe_deadline(&self, peer: &PeerConfig) -> Option<Instant> {
        let liveness = &self.liveness;
        let has_spare = self.ice.is_some() || self.route.alternatives().next().is_some();
        let wait = if has_spare { UNANSWERED_WITH_SPARE } else { UNANSWERED };
        // Behind a NAT only we can mend the path, and a download gives us nothing to send.
        let watches_stream = liveness.is_receiving_stream && (has_spare || self.is_behind_nat());
        earliest([
            liveness.unanswered_since.map(|since| since + wait),
            liveness
                .last_data_received
                .filter(|_| watches_stream)
                .map(|last| last + UNANSWERED_WITH_SPARE),
            peer.persistent.then(|| liveness.last_used + PERSISTENT_CHECK),
        ])
        .filter(|_| self.may_probe())
    }

    pub(super) fn probe(&mut self, host: &mut Host, patience: Duration) -> Result<(), Error> {
        let mut probe = self.channel.start(host, PacketType::UPDATE);
        self.send_reliably(host, &mut probe, Purpose::Probe, Effort::Patience(patience)).map(drop)
    }

    /// A vital UPDATE that is outstanding already does a probe's work.
    fn may_probe(&self) -> bool {
        self.is_working() && !self.outbox.has(|purpose| self.is_vital(purpose))
    }

    pub(super) fn is_behind_nat(&self) -> bool {
        self.route.path.local.is_some_and(is_private)
    }
}
