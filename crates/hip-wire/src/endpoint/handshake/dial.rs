//! The exchanges that we begin: their addresses, retransmissions, failures and back-off.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::net::SocketAddr;
use core::time::Duration;

use super::dial_order::{first_choices, has_lease_on};
use super::i1_copy::I1Copy;
use super::initiator::{Offer, SentI2, authenticate_r1};
use super::r1_selector::{R1Rank, R1Selector};
use crate::codec::packet::{Packet, PacketType};
use crate::codec::param::DhGroupList;
use crate::endpoint::config::RECOVERS_QUICKLY;
use crate::endpoint::host::{Host, KemPolicy};
use crate::endpoint::rtt::{MAX_QUEUE_DELAY, RESPONSE_TIMEOUT, Rtt};
use crate::endpoint::session::Agreement;
use crate::endpoint::timing::{Retry, RetryStep, exchange_timeouts};
use crate::endpoint::{Event, Stage, State, notify};
use crate::{DropReason, Failure, Hit, HostIdentity, Instant, Path, Profile, placeholder};

const SLOW_TRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// Short enough that a peer which comes back is found within 15 s.
const MAX_BACKOFF: Duration = Duration::from_secs(10);

pub(crate) struct Dial {
    peer: Hit,
    profile: Profile,
    phase: Phase,
    /// The paths of the latest attempt.
    tried: Vec<Path>,
    /// How many I1s went out; they take the paths in turn.
    i1s_sent: usize,
    i1_copy: I1Copy,
    selector: R1Selector,
    failures: u32,
    /// The likely cause, should this attempt fail. It may come from a forgery or a replay, so it
    /// takes effect only once two transmissions have gone unanswered.
    likely_failure: Option<Failure>,
    /// The round trip to the peer, from the latest R1 or session.
    rtt: Rtt,
    unanswered: Unanswered,
    /// An I2 that we have given up may still arrive, and spend the puzzle of a later one.
    has_abandoned_i2: bool,
}

/// What becomes of I1s that get no answer in time.
#[derive(Clone, Copy, PartialEq)]
enum Unanswered {
    /// The attempt fails.
    Fail,
    /// They are sent for as long as the session beside them works.
    Tentative,
    /// The attempt has failed, but an R1 that proves to answer one of them takes it up again.
    AwaitsLateR1,
}

enum Phase {
    Idle,
    AwaitingR1(Retry),
    Solving(Box<Offer>),
    AwaitingR2(Box<SentI2>, Retry),
    BackingOff(Instant),
    /// An attempt begins at this time, unless there is no need by then. Data may wait for it.
    Postponed(Instant),
}

impl Dial {
    pub(crate) fn new(peer: Hit) -> Self {
        Self {
            peer,
            profile: Profile::default(),
            phase: Phase::Idle,
            tried: Vec::new(),
            i1s_sent: 0,
            i1_copy: I1Copy::default(),
            selector: R1Selector::default(),
            failures: 0,
            likely_failure: None,
            rtt: Rtt::default(),
            unanswered: Unanswered::Fail,
            has_abandoned_i2: false,
        }
    }

    pub(crate) fn rtt(&self) -> Rtt {
        self.rtt
    }

    pub(crate) fn set_rtt(&mut self, rtt: Rtt) {
        self.rtt = rtt;
    }

    /// For an attempt that has just begun beside a session that may still work.
    pub(crate) fn make_tentative(&mut self) {
        (self.unanswered, self.i1_copy) = (Unanswered::Tentative, I1Copy::default());
    }

    pub(crate) fn is_tentative(&self) -> bool {
        self.unanswered == Unanswered::Tentative
    }

    pub(crate) fn state(&self) -> Option<State> {
        match self.phase {
            Phase::Idle | Phase::Postponed(_) => None,
            Phase::AwaitingR1(_) | Phase::Solving(_) => Some(State::I1Sent),
            Phase::AwaitingR2(..) => Some(State::I2Sent),
            Phase::BackingOff(_) => Some(State::Failed),
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    pub(crate) fn is_backing_off(&self) -> bool {
        matches!(self.phase, Phase::BackingOff(_))
    }

    pub(crate) fn postponed_until(&self) -> Option<Instant> {
        if let Phase::Postponed(until) = self.phase { Some(until) } else { None }
    }

    /// Whether the attempt still fits the network, given the paths that a new one would try.
    pub(crate) fn fits_network(&self, host: &Host, paths: &[Path]) -> bool {
        match &self.phase {
            Phase::Idle | Phase::Postponed(_) => true,
            Phase::Solving(offer) => host.network.first_hop_mtu(offer.path()).is_some(),
            Phase::AwaitingR2(sent, _) => host.network.first_hop_mtu(sent.agreement.path).is_some(),
            Phase::AwaitingR1(_) | Phase::BackingOff(_) => self.tried == paths,
        }
    }

    /// Whether we have come to reach one of the peer's `servers` by a WebSocket that is not being tried.
    pub(crate) fn misses_websocket(&self, host: &Host, servers: &[SocketAddr]) -> bool {
        host.servers.relay_leases().map(|lease| lease.path.remote).any(|remote| {
            placeholder::is_server(remote.ip())
                && servers.contains(&remote)
                && self.tried.iter().all(|path| path.remote != remote)
        })
    }

    /// For a session that has its path and its keys. That may last long, so the attempt's paths go too.
    pub(crate) fn note_success(&mut self) {
        self.forget_failures();
        if self.is_idle() {
            self.tried = Vec::new();
        }
    }

    pub(crate) fn postpone(&mut self, host: &mut Host, wait: Duration) {
        self.stop(host);
        self.phase = Phase::Postponed(host.now + host.crypto.jitter(wait));
    }

    pub(crate) fn awaits_r1(&self) -> bool {
        matches!(self.phase, Phase::AwaitingR1(_))
    }

    pub(crate) fn awaits_r2(&self) -> bool {
        matches!(self.phase, Phase::AwaitingR2(..))
    }

    /// Whether our I1 may be crossing the peer's. One that is a round trip old, or had to be sent again,
    /// may never arrive: the peer may be behind a NAT, or have been restarting. It must not keep the
    /// peer's own exchange out.
    pub(crate) fn has_fresh_i1(&self, now: Instant) -> bool {
        let Phase::AwaitingR1(retry) = &self.phase else { return false };
        let round_trip = self.rtt.smoothed();
        let is_overdue = RECOVERS_QUICKLY && !round_trip.is_zero() && retry.age(now) > round_trip;
        self.i1s_sent > 0 && retry.timeouts() == 0 && !is_overdue
    }

    pub(crate) fn sent_i2(&self) -> Option<&SentI2> {
        match &self.phase {
            Phase::AwaitingR2(sent, _) => Some(sent),
            _ => None,
        }
    }

    pub(crate) fn keep_early_check(&mut self, update: &Packet<'_>, path: Path) -> bool {
        let Phase::AwaitingR2(sent, _) = &mut self.phase else { return false };
        sent.keep_early_check(update, path)
    }

    pub(crate) fn peer_identity(&self) -> Option<&HostIdentity> {
        match &self.phase {
            Phase::Solving(offer) => Some(offer.identity()),
            _ => self.sent_i2().map(|sent| &sent.agreement.channel.identity),
        }
    }

    pub(crate) fn deadline(&self, now: Instant) -> Option<Instant> {
        match &self.phase {
            Phase::Idle => None,
            Phase::AwaitingR1(retry) => self.i1_copy.deadline().or(Some(retry.deadline())),
            Phase::AwaitingR2(sent, retry) => {
                Some(retry.deadline().min(sent.agreement.keys.lifetime.expires()))
            }
            Phase::Solving(_) => Some(now),
            Phase::BackingOff(until) | Phase::Postponed(until) => Some(*until),
        }
    }

    /// Begins an attempt, in place of any other. With no paths it fails, unless `may_wait`.
    /// `servers` are those among the paths' ends that only pass an I1 on.
    pub(crate) fn start(
        &mut self,
        host: &mut Host,
        profile: Profile,
        paths: Vec<Path>,
        servers: &[SocketAddr],
        may_wait: bool,
    ) {
        self.profile = profile;
        self.stop(host);
        host.events.push(Event::Progress { peer: self.peer, stage: Stage::I1Sent });
        if paths.is_empty() && !may_wait {
            return self.fail(host, Stage::I1Sent, Failure::NoAddress);
        }
        // A peer that is down does not get twice the I1s for ever.
        if profile == Profile::default() && self.failures == 0 {
            self.i1_copy = I1Copy::new(paths.first(), servers);
        }
        self.tried = paths;
        self.selector.restart(host.now);
        self.search(host);
    }

    fn search(&mut self, host: &mut Host) {
        let most = if self.profile.slow_timeout().is_some() { 1 } else { usize::MAX };
        let parallel = first_choices(host, &self.tried).min(most);
        self.i1s_sent = 0;
        (0..parallel).for_each(|_| self.send_i1(host));
        // An I1 costs little, and each R1 tells which one it answers, so an old estimate need not delay it.
        self.phase = Phase::AwaitingR1(self.schedule(host.now, Rtt::default()));
    }

    fn schedule(&self, now: Instant, rtt: Rtt) -> Retry {
        Retry::new(now, self.profile.slow_timeout().unwrap_or(exchange_timeouts(rtt).0))
    }

    /// The longest timeout of the packet that awaits an answer, and the age at which it is given up.
    fn limits(&self) -> (Duration, Duration) {
        let (_, longest) = exchange_timeouts(self.rtt);
        match self.profile.slow_timeout() {
            Some(timeout) if self.is_tentative() => (timeout, Duration::MAX),
            Some(timeout) => (timeout, timeout * SLOW_TRIES),
            None if self.is_tentative() => (longest, Duration::MAX),
            None if self.awaits_r2() => (longest, self.rtt.response_limit(RESPONSE_TIMEOUT)),
            None => (
                exchange_timeouts(Rtt::default()).1,
                self.rtt.response_time(RESPONSE_TIMEOUT).min(MAX_QUEUE_DELAY),
            ),
        }
    }

    fn send_i1(&mut self, host: &mut Host) {
        let Some(turn) = self.i1s_sent.checked_rem(self.tried.len()) else { return };
        self.i1s_sent += 1;
        let mut i1 = host.crypto.start(self.profile, PacketType::I1, self.peer);
        i1.push(&DhGroupList(host.config.dh_groups.clone())).push(&self.selector.next_nonce(host));
        // The config's limit on groups keeps this far below the greatest length.
        if let Ok(i1) = i1.finish() {
            host.events.send(self.peer, self.tried[turn], &i1);
            if turn == 0 {
                self.i1_copy.schedule(host.now, i1);
            }
        }
    }

    /// Drops the attempt or the back-off, and returns what was agreed if I2 had gone out.
    pub(crate) fn stop(&mut self, host: &mut Host) -> Option<Agreement> {
        (self.likely_failure, self.unanswered) = (None, Unanswered::Fail);
        self.i1_copy = I1Copy::default();
        let Phase::AwaitingR2(sent, _) = mem::replace(&mut self.phase, Phase::Idle) else {
            return None;
        };
        self.has_abandoned_i2 = true;
        host.remove_inbound(sent.agreement.keys.inbound_spi);
        Some(sent.agreement)
    }

    /// Like [`Dial::stop`], and tells those who wait for the attempt.
    pub(crate) fn cancel(&mut self, host: &mut Host) -> Option<Agreement> {
        let stage = match self.phase {
            Phase::AwaitingR1(_) | Phase::Postponed(_) => Some(Stage::I1Sent),
            Phase::Solving(_) => Some(Stage::Solving),
            Phase::AwaitingR2(..) => Some(Stage::I2Sent),
            Phase::Idle | Phase::BackingOff(_) => None,
        };
        if let Some(stage) = stage {
            host.events.push(Event::Failed { peer: self.peer, stage, failure: Failure::Cancelled });
        }
        self.stop(host)
    }

    pub(crate) fn forget_failures(&mut self) {
        self.failures = 0;
    }

    /// Holds off the next attempt, for longer each time.
    fn back_off(&mut self, host: &mut Host) {
        self.stop(host);
        let wait = (FIRST_BACKOFF * (1 << self.failures.min(8))).min(MAX_BACKOFF);
        self.failures = self.failures.saturating_add(1);
        self.phase = Phase::BackingOff(host.now + host.crypto.jitter(wait));
    }

    pub(crate) fn has_likely_failure(&self) -> bool {
        self.likely_failure.is_some()
    }

    pub(crate) fn set_likely_failure(&mut self, failure: Failure) {
        // What the peer signed says more than any ICMP error.
        let outranked = matches!(failure, Failure::Unreachable(_))
            && matches!(self.likely_failure, Some(Failure::Rejected(_) | Failure::Refused(_)));
        if !outranked {
            self.likely_failure = Some(failure);
        }
    }

    pub(crate) fn handle_r1(
        &mut self,
        host: &mut Host,
        r1: &Packet<'_>,
        path: Path,
        kem_policy: KemPolicy,
    ) -> Result<(), DropReason> {
        let is_under_way =
            matches!(self.phase, Phase::AwaitingR1(_) | Phase::Solving(_) | Phase::AwaitingR2(..));
        let was_asked = self.tried.iter().any(|tried| tried.transport == path.transport);
        let may_be_late = self.unanswered == Unanswered::AwaitsLateR1;
        if !(is_under_way || may_be_late) || !was_asked || path.beyond.is_some() {
            return Err(DropReason::Unexpected);
        }
        let rank = self.selector.rank(r1, path, &self.tried)?;
        let is_wanted = match &self.phase {
            Phase::Solving(offer) if rank == self.selector.best() => offer.is_harder_than(r1),
            Phase::AwaitingR1(_) => rank >= self.selector.best(),
            // The Responder takes no solution to its old puzzle if it has restarted, or if that is spent.
            Phase::AwaitingR2(sent, retry)
                if (!sent.answers_r1_like(r1)
                    || (self.has_abandoned_i2 && retry.timeouts() >= 2))
                    && rank <= self.selector.best() =>
            {
                self.selector.follows_i2(r1, host.now.before(retry.age(host.now)))?
            }
            _ if may_be_late => rank.is_proven(),
            _ => rank > self.selector.best(),
        };
        if !is_wanted {
            return Err(DropReason::Unexpected);
        }
        host.defence.admit_work(host.now, rank.account(self.peer))?;
        self.take_r1(host, r1, path, rank, kem_policy)
            .inspect_err(|_| host.defence.note_failure(&host.config, host.now))
    }

    fn take_r1(
        &mut self,
        host: &mut Host,
        r1: &Packet<'_>,
        path: Path,
        rank: R1Rank,
        kem_policy: KemPolicy,
    ) -> Result<(), DropReason> {
        let identity = authenticate_r1(host, r1)?;
        let offer = Offer::new(host, r1, identity, path, kem_policy).inspect_err(|&reason| {
            if self.awaits_r1() {
                self.set_likely_failure(Failure::Rejected(reason));
                notify::report_refusal(host, r1, path, reason);
            }
        })?;
        self.selector.accept(rank);
        // Another stack's R1 repeats no nonce, and may answer the first I1.
        match (self.selector.asked_at(r1)?, &self.phase) {
            (Some(sent_at), _) => self.rtt = Rtt::seed(host.now - sent_at),
            (None, Phase::AwaitingR1(retry)) => self.rtt = Rtt::seed(retry.age(host.now)),
            (None, _) => {}
        }
        if self.stop(host).is_some() {
            self.selector.record_dropped_i2();
            // Our I2 may yet be accepted, which spends every puzzle so far. So we ask for a new one.
            self.search(host);
        } else {
            self.phase = Phase::Solving(Box::new(offer));
            host.events.push(Event::Progress { peer: self.peer, stage: Stage::Solving });
        }
        Ok(())
    }

    /// Ends the attempt at a valid R2, with what was agreed and the peer's SPI.
    pub(crate) fn handle_r2(
        &mut self,
        host: &mut Host,
        r2: &Packet<'_>,
        kem_policy: KemPolicy,
    ) -> Result<(Box<SentI2>, u32), DropReason> {
        let Phase::AwaitingR2(sent, retry) = &mut self.phase else {
            return Err(DropReason::Unexpected);
        };
        let peer_spi = sent.accept_r2(host, r2, kem_policy).inspect_err(|&reason| {
            if matches!(reason, DropReason::NoCommonKem | DropReason::KemWithdrawn) {
                self.likely_failure = Some(Failure::Rejected(reason));
                notify::report_refusal(host, r2, sent.agreement.path, reason);
            }
        })?;
        if retry.timeouts() == 0 {
            self.rtt.sample(retry.age(host.now));
        }
        (sent.agreement.rtt, self.has_abandoned_i2) = (self.rtt, false);
        match mem::replace(&mut self.phase, Phase::Idle) {
            Phase::AwaitingR2(sent, _) => Ok((sent, peer_spi)),
            _ => Err(DropReason::Unexpected),
        }
    }

    pub(crate) fn handle_timeout(&mut self, host: &mut Host) {
        let ((longest, limit), fresh) = (self.limits(), self.schedule(host.now, Rtt::default()));
        let (stage, step, conclusive) = match &mut self.phase {
            Phase::Idle | Phase::Postponed(_) => return,
            Phase::BackingOff(until) => {
                if *until <= host.now {
                    self.phase = Phase::Idle;
                }
                return;
            }
            Phase::Solving(_) => return self.solve(host),
            Phase::AwaitingR1(retry) => {
                if let Some((i1, &path)) = self.i1_copy.take_due(host.now).zip(self.tried.first()) {
                    host.events.send(self.peer, path, &i1);
                }
                let (step, paths) = (retry.step(host.now, longest, limit), &self.tried);
                let has_asked_all = self.i1s_sent >= paths.len();
                // The back-off begins only once every address has had an I1.
                if step == RetryStep::Resend
                    && !has_asked_all
                    && self.profile.slow_timeout().is_none()
                {
                    *retry = retry.restarted(fresh);
                }
                // A hint about one address says nothing of the others.
                let is_one_address = paths.iter().all(|path| path.remote == paths[0].remote);
                (Stage::I1Sent, step, retry.timeouts() >= 2 && is_one_address && has_asked_all)
            }
            // The retries do not count a suspend, but the keys age in it.
            Phase::AwaitingR2(sent, _) if sent.agreement.keys.lifetime.expires() <= host.now => {
                return self.fail(host, Stage::I2Sent, Failure::Timeout);
            }
            Phase::AwaitingR2(_, retry) => {
                (Stage::I2Sent, retry.step(host.now, longest, limit), retry.timeouts() >= 2)
            }
        };
        match (step, self.likely_failure, &mut self.phase) {
            (RetryStep::Wait, ..) => {}
            (RetryStep::GiveUp, None, Phase::AwaitingR1(_)) if self.tried.is_empty() => {
                self.fail(host, stage, Failure::NoAddress);
            }
            (RetryStep::GiveUp, cause, _) => {
                self.fail(host, stage, cause.unwrap_or(Failure::Timeout));
                if cause.is_none() && self.selector.best() == R1Rank::default() {
                    self.unanswered = Unanswered::AwaitsLateR1;
                }
            }
            (RetryStep::Resend, Some(cause), _) if conclusive => self.fail(host, stage, cause),
            (RetryStep::Resend, _, Phase::AwaitingR1(_)) => {
                // It may be our way to the relay that is silent, and not the peer.
                if self.failures == 0 && self.tried.iter().any(|path| has_lease_on(host, path)) {
                    host.servers.check_udp(host.now);
                }
                self.send_i1(host)
            }
            (RetryStep::Resend, _, Phase::AwaitingR2(sent, _)) => {
                host.events.send(self.peer, sent.agreement.path, &sent.packet);
                // Its R1 may have been a replay, or the last that the Responder made before a restart.
                if self.profile == Profile::default() {
                    self.send_i1(host);
                }
            }
            (RetryStep::Resend, ..) => {}
        }
    }

    fn solve(&mut self, host: &mut Host) {
        let Phase::Solving(mut offer) = mem::replace(&mut self.phase, Phase::Idle) else { return };
        if offer.is_expired(host.now) {
            return self.fail(host, Stage::Solving, Failure::PuzzleTimeout);
        }
        if !offer.solve_some(host) {
            self.phase = Phase::Solving(offer);
            return;
        }
        match offer.into_i2(host) {
            Ok(sent) => {
                self.likely_failure = None;
                host.events.send(self.peer, sent.agreement.path, &sent.packet);
                host.events.push(Event::Progress { peer: self.peer, stage: Stage::I2Sent });
                self.phase = Phase::AwaitingR2(Box::new(sent), self.schedule(host.now, self.rtt));
            }
            Err(reason) => self.fail(host, Stage::Solving, Failure::Rejected(reason)),
        }
    }

    pub(crate) fn fail(&mut self, host: &mut Host, stage: Stage, failure: Failure) {
        self.back_off(host);
        host.events.push(Event::Failed { peer: self.peer, stage, failure });
    }
}
