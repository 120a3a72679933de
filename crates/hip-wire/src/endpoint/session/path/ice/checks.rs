//! A round of connectivity checks, and the nomination that ends it (RFC 9028 §4.6).

use alloc::vec::Vec;
use core::time::Duration;

use super::candidates::priority;
use super::checklist::{Checklist, Pair, PairState};
use super::exchange::CandidateExchange;
use super::uplinks::is_outranked;
use crate::codec::packet::{Builder, Packet};
use crate::codec::param::{CandidatePriority, MappedAddress, Nominate, ParamType, RelayFirst};
use crate::endpoint::host::Host;
use crate::endpoint::rtt::Rtt;
use crate::endpoint::session::path::route::Route;
use crate::endpoint::session::updates::{
    Answer, Context, Delivery, Destination, LatestId, Outbox, Paths, Purpose, Schedule,
};
use crate::endpoint::{PathReason, Role, gate};
use crate::{CandidateKind, Error, Instant, Path, Transport};

const SOURCES_PER_CANDIDATE: usize = 3;
/// §4.6.2 allows no shorter timeout.
const MIN_CHECK_TIMEOUT: Duration = Duration::from_secs(1);
const CHECK_TRIES: u32 = 7;
/// The peer's checks trigger ours, and could come from ever new addresses (§4.6.2, §7.6).
const CHECKS_PER_ROUND: u8 = 100;
const NOMINATION_SCHEDULE: Schedule = Schedule::Probe(Duration::from_secs(3));
/// Tr (RFC 8445 §11). Behind a long queue, a nomination can take longer than a NAT keeps a mapping.
const REFRESH_INTERVAL: Duration = Duration::from_secs(15);
/// How long direct paths get before a relay is nominated: at first, when the old path is gone, and
/// when a relay is carrying the data anyway.
const FIRST_FALLBACK: Duration = Duration::from_millis(700);
const URGENT_FALLBACK: Duration = Duration::from_millis(300);
const IDLE_FALLBACK: Duration = Duration::from_millis(2500);

pub(super) struct Checks {
    /// The Initiator is the controlling host.
    role: Role,
    /// Ta.
    pacing: Duration,
    checklist: Checklist,
    round: Option<Round>,
    /// When Ta will have passed since our latest check.
    next_check_at: Instant,
    /// While our relay lacks a permission: until when checks wait for it. The gate would hold them
    /// back as well, but then let them out with no pacing.
    permission_deadline: Option<Instant>,
    /// The path that is being nominated.
    nominee: Option<Path>,
    is_nomination_unsent: bool,
    latest_nomination: LatestId,
}

struct Round {
    began: Instant,
    refreshed: Instant,
    checks_left: u8,
    first_direct_answer: Option<Instant>,
    /// When a pair last had its first check.
    last_begun: Instant,
    /// Both hosts have taken a relayed pair in this round, so only a direct one is worth a nomination.
    has_fallback: bool,
    /// The pair in use, with another uplink in place of one that has failed. It is checked first, and
    /// nominated without waiting for a better one.
    successor: Option<Path>,
    /// Other pairs leave one turn free after its check, for the check or the nomination that follows.
    others_from: Instant,
}

/// What may go out once Ta has passed.
enum Check {
    Nomination(Path),
    First(Path),
    Repeat(Purpose),
}

/// How a check or a nomination on `path` is delivered.
pub(super) fn delivery(path: Path, schedule: Schedule) -> Delivery {
    let (to, answer) = (Destination::Path(path), Answer::NonceOnPath);
    Delivery { to, schedule, answer, is_paced: true, ..Delivery::NORMAL }
}

/// Adds what the answer to a check needs, beside the echo.
pub(crate) fn answer_check(check: &Packet<'_>, arrival: Path, reply: &mut Builder) {
    reply.push(&MappedAddress(arrival.origin()));
    if check.has(ParamType::RELAY_FIRST) {
        reply.push(&RelayFirst);
    }
}

impl Checks {
    pub(super) fn new(role: Role, pacing: Duration) -> Self {
        Self {
            role,
            pacing,
            checklist: Checklist::default(),
            round: None,
            next_check_at: Instant::ZERO,
            permission_deadline: None,
            nominee: None,
            is_nomination_unsent: false,
            latest_nomination: LatestId::default(),
        }
    }

    pub(super) fn is_controlling(&self) -> bool {
        self.role == Role::Initiator
    }

    pub(super) fn nominee(&self) -> Option<Path> {
        self.nominee
    }

    /// `None` between rounds.
    pub(super) fn round_began(&self) -> Option<Instant> {
        self.round.as_ref().map(|round| round.began)
    }

    pub(super) fn is_valid(&self, path: Path) -> bool {
        self.checklist.get(path).is_some_and(|pair| pair.state == PairState::Valid)
    }

    pub(super) fn begin_round(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &CandidateExchange,
        route: &Route,
        is_search: bool,
        successor: Option<Path>,
    ) {
        let in_use = route.has_route().then(|| route.current());
        let Host { now, config, network, .. } = &*cx.host;
        let (own, mut pairs) = (network.addresses(), Vec::new());
        for candidate in exchange.peer_candidates(cx.host) {
            let remote = candidate.address;
            // Two private networks may use the same addresses.
            if own.contains(&remote.ip()) && remote.port() == config.port {
                continue;
            }
            if candidate.kind == CandidateKind::RELAYED
                && exchange.has_control_port_at(cx.host, remote.ip())
            {
                continue;
            }
            let sources = network.sources(remote).into_iter().map(|source| Some(source.address));
            let sources =
                sources.chain(network.is_unknown().then_some(exchange.signalling().local));
            for (rank, local) in sources.take(SOURCES_PER_CANDIDATE).enumerate() {
                let path = Path::new(Transport::Udp, local, remote);
                let own = priority(CandidateKind::HOST, rank);
                pairs.push(Pair::new(path, candidate.kind, self.role, own, candidate.priority));
            }
        }
        let fallbacks = exchange.control_port_paths(cx.host, route).filter(|_| !is_search);
        pairs.extend(fallbacks.map(|path| Pair::at_control_port(path, PairState::Triggered)));
        // The pair in use goes ahead of all but its successor, or one that answers sooner would take its place.
        let kept = in_use.filter(|path| path.beyond.is_some() || exchange.is_relay_first());
        self.checklist.restart(*now, cx.outbox.round_trips().latest(), kept, pairs);
        self.checklist.retain(|path| {
            !cx.host.servers.has_left(path.remote.ip())
                && !is_outranked(cx.host, route, exchange.remote(), path)
        });
        self.round = Some(Round {
            began: *now,
            refreshed: *now,
            checks_left: CHECKS_PER_ROUND,
            first_direct_answer: None,
            last_begun: *now,
            has_fallback: false,
            successor,
            others_from: *now,
        });
        cx.outbox.cancel_any(|purpose| matches!(purpose, Purpose::Pair(_)));
        if self.is_controlling() {
            self.nominee = None;
            cx.outbox.cancel_any(is_nomination);
        }
    }

    pub(super) fn end_round(&mut self, outbox: &mut Outbox) {
        (self.round, self.nominee) = (None, None);
        outbox.cancel_any(|purpose| matches!(purpose, Purpose::Pair(_)));
    }

    /// The base exchange has come through a relay on this path, which now carries the data.
    pub(super) fn add_first_path(&mut self, path: Path) {
        self.checklist.add_valid(Pair::at_control_port(path, PairState::Valid));
        self.fall_back();
    }

    /// The nominee is relayed and now carries the data. The round goes on for a direct pair.
    pub(super) fn fall_back(&mut self) {
        self.nominee = None;
        self.round.iter_mut().for_each(|round| round.has_fallback = true);
    }

    pub(super) fn forget_successor(&mut self) {
        self.round.iter_mut().for_each(|round| round.successor = None);
    }

    pub(super) fn has_fallback(&self) -> bool {
        self.round.as_ref().is_some_and(|round| round.has_fallback)
    }

    /// When the direct pairs have had their time, if the relayed one `in_use` works and is the best.
    pub(super) fn search_deadline(&self, rtt: Rtt, in_use: Path) -> Option<Instant> {
        let (best, _) = self.checklist.best_valid()?;
        let is_waiting = best.is_relayed()
            && self.is_valid(in_use)
            && self.nominee.is_none()
            && self.checklist.next_to_check(None).is_none();
        let round = self.round.as_ref().filter(|_| is_waiting)?;
        Some(round.last_begun + IDLE_FALLBACK.max(rtt.smoothed() * 2))
    }

    pub(super) fn set_awaits_permission(&mut self, now: Instant, is_waiting: bool) {
        self.permission_deadline =
            is_waiting.then(|| self.permission_deadline.unwrap_or(now + gate::MAX_WAIT));
    }

    /// The controlling host's own nominations keep its side open.
    pub(super) fn refresh_deadline(&self) -> Option<Instant> {
        Some(self.round.as_ref().filter(|_| !self.is_controlling())?.refreshed + REFRESH_INTERVAL)
    }

    pub(super) fn refresh(&mut self, now: Instant) {
        self.round.iter_mut().for_each(|round| round.refreshed = now);
        self.checklist.refresh_valid();
    }

    pub(super) fn check_deadline(&self, outbox: &Outbox) -> Option<Instant> {
        let turn = match (self.next_check(outbox)?, &self.round) {
            (Check::First(path), Some(round)) if round.successor != Some(path) => {
                self.next_check_at.max(round.others_from)
            }
            _ => self.next_check_at,
        };
        Some(turn.max(self.permission_deadline.unwrap_or(Instant::ZERO)))
    }

    pub(super) fn send_next(
        &mut self,
        cx: &mut Context<'_>,
        paths: Paths,
        exchange: &CandidateExchange,
    ) -> Result<(), Error> {
        let now = cx.host.now;
        self.next_check_at = now + self.pacing;
        let mut update = cx.new_update();
        let priority = |path: Path| CandidatePriority(exchange.local().check_priority(path.local));
        let check = self.next_check(cx.outbox);
        if let Some(Check::Nomination(path) | Check::First(path)) = check
            && self.checklist.get(path).is_some_and(|pair| pair.is_relay_first)
        {
            update.push(&RelayFirst);
        }
        match check {
            None => {}
            Some(Check::Repeat(purpose)) => {
                if let Some(request) = cx.outbox.take_turn(purpose) {
                    cx.retransmit(paths, &request);
                }
            }
            Some(Check::Nomination(path)) => {
                self.is_nomination_unsent = false;
                update.push(&priority(path)).push(&Nominate);
                cx.send(
                    paths,
                    &mut update,
                    Purpose::Nominate(path),
                    delivery(path, NOMINATION_SCHEDULE),
                )?;
            }
            Some(Check::First(path)) => {
                if let Some(round) = &mut self.round {
                    (round.checks_left, round.last_begun) = (round.checks_left - 1, now);
                    if round.successor == Some(path) {
                        round.others_from = now + self.pacing * 2;
                    }
                }
                self.checklist.begin_check(path);
                if let Some(request) = cx.outbox.take_turn(Purpose::Pair(path)) {
                    cx.retransmit(paths, &request);
                    return Ok(());
                }
                let timeout =
                    MIN_CHECK_TIMEOUT.max(self.pacing * self.checklist.open_pairs() as u32);
                let delivery = delivery(path, Schedule::Tries(timeout, CHECK_TRIES));
                cx.send(paths, update.push(&priority(path)), Purpose::Pair(path), delivery)?;
            }
        }
        Ok(())
    }

    /// When the controlling host will nominate which pair, unless a better one answers first.
    ///
    /// `in_use` is the pair that was last nominated. With `is_search`, it is believed to work.
    pub(super) fn planned_nomination(
        &self,
        rtt: Rtt,
        in_use: Option<Path>,
        is_search: bool,
        is_relay_first: bool,
    ) -> Option<(Instant, Path)> {
        let round =
            self.round.as_ref().filter(|_| self.is_controlling() && self.nominee.is_none())?;
        let (best, may_improve) = self.checklist.best_valid()?;
        // One relay is as good as another, so a relayed pair that works keeps its place.
        let old = in_use.and_then(|path| self.checklist.get(path));
        let old = old.filter(|pair| pair.is_relayed() && best.is_relayed());
        let kept = old.filter(|pair| pair.state == PairState::Valid);
        let is_believed = is_search || old.is_some_and(|pair| pair.is_alive_since(round.began));
        if is_believed && best.is_relayed() && kept.is_none() {
            return None;
        }
        // Even the pair in use is nominated, since the peer may see it come from a new address.
        let falls_back = is_relay_first && best.is_relayed();
        if falls_back && round.has_fallback {
            return None;
        }
        // The first check to a NAT may only open it, so a direct answer can take half as long again.
        let fallback = |least: Duration| round.began + least.max(rtt.smoothed() * 3 / 2);
        let two_checks_each = self.pacing * 2 * self.checklist.direct_pairs() as u32;
        let at = match round.first_direct_answer.filter(|_| !best.is_relayed()) {
            _ if !may_improve || falls_back => round.began,
            Some(_) if round.successor == Some(best.path) => round.began,
            Some(answered) => answered + self.pacing * 3,
            None if in_use.is_none() => fallback(FIRST_FALLBACK),
            None if is_search => fallback(IDLE_FALLBACK),
            None => fallback(URGENT_FALLBACK.max(two_checks_each)),
        };
        // A nomination is a check too, and waits for its turn.
        Some((at.max(self.next_check_at), kept.unwrap_or(best).path))
    }

    pub(super) fn nominate(&mut self, path: Path) {
        (self.nominee, self.is_nomination_unsent) = (Some(path), true);
    }

    /// Puts the path that a check came on into the checklist. `None` if data could not go that way.
    pub(super) fn handle_check(
        &mut self,
        host: &Host,
        exchange: &CandidateExchange,
        (check, arrival): (&Packet<'_>, Path),
        peer_priority: u32,
    ) -> Option<()> {
        if self.is_controlling() && host.servers.has_left(arrival.remote.ip()) {
            return None;
        }
        let listed = exchange.remote().for_data().iter().find(|it| it.address == arrival.origin());
        let mut kind = listed.map_or(CandidateKind::PEER_REFLEXIVE, |candidate| candidate.kind);
        let mut own_kind = CandidateKind::HOST;
        if arrival.beyond.is_some() {
            (!exchange.is_left_to_peer(host, arrival.remote)).then_some(())?;
            let mut leases = host.servers.relay_leases();
            leases.find(|lease| lease.path.remote == arrival.remote)?.relayed?;
            (kind, own_kind) = (CandidateKind::RELAYED, CandidateKind::RELAYED);
        } else if check.has(ParamType::RELAY_TO) {
            kind = CandidateKind::RELAYED;
        }
        let sources = host.network.sources(arrival.remote);
        let rank = sources.iter().position(|source| Some(source.address) == arrival.local);
        let own = priority(own_kind, rank.unwrap_or(SOURCES_PER_CANDIDATE));
        let peer = listed.map_or(peer_priority, |candidate| candidate.priority);
        let pair = match check.has(ParamType::RELAY_FIRST) {
            true => Pair::at_control_port(arrival, PairState::Waiting),
            false => Pair::new(arrival, kind, self.role, own, peer),
        };
        self.checklist.heard(host.now, pair);
        Some(())
    }

    /// Returns whether we take the nomination in the peer's UPDATE `id`.
    pub(super) fn handle_nomination(&mut self, outbox: &mut Outbox, id: u32, path: Path) -> bool {
        let is_taken = !self.is_controlling() && self.latest_nomination.advance(id);
        if is_taken {
            self.nominee = Some(path);
            outbox.cancel_any(is_nomination);
        }
        is_taken
    }

    pub(super) fn handle_success(&mut self, now: Instant, path: Path) {
        self.checklist.set_state(path, PairState::Valid);
        if let Some(round) = &mut self.round
            && self.checklist.get(path).is_some_and(|pair| !pair.is_relayed())
        {
            round.first_direct_answer.get_or_insert(now);
        }
    }

    pub(super) fn handle_failure(&mut self, path: Path) {
        self.checklist.set_state(path, PairState::Failed);
        self.nominee.take_if(|nominee| *nominee == path);
    }

    pub(super) fn reason_for(&self, exchange: &CandidateExchange, path: Path) -> PathReason {
        let tried = self.checklist.direct_pairs();
        let relayed = PathReason::Relayed { tried, cause: exchange.relay_cause(path, tried) };
        match self.checklist.get(path).map(|pair| pair.kind) {
            Some(CandidateKind::HOST) => PathReason::OwnAddress,
            Some(CandidateKind::RELAYED) => relayed,
            None if path.beyond.is_some() => relayed,
            _ => PathReason::MappedAddress,
        }
    }

    /// Each pair gets its first check before any gets a second (RFC 8445 §14.1).
    fn next_check(&self, outbox: &Outbox) -> Option<Check> {
        if let Some(path) = self.nominee.filter(|_| self.is_nomination_unsent) {
            return Some(Check::Nomination(path));
        }
        let round = self.round.as_ref().filter(|round| round.checks_left > 0);
        let first = round.and_then(|it| self.checklist.next_to_check(it.successor));
        let first = first.map(Check::First);
        let nomination = outbox.deferred().find(|&purpose| is_nomination(purpose));
        nomination.map(Check::Repeat).or(first).or(outbox.deferred().next().map(Check::Repeat))
    }
}

fn is_nomination(purpose: Purpose) -> bool {
    matches!(purpose, Purpose::Nominate(_))
}
