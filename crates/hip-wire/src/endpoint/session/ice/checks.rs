//! A round of connectivity checks, and the nomination that ends it (RFC 9028 §4.6).

use alloc::vec::Vec;
use core::time::Duration;

use super::candidates::priority;
use super::checklist::{Pair, PairState};
use super::{ROUND_LIMIT, is_latest};
use crate::codec::packet::{Builder, Packet, PacketType};
use crate::codec::param::{CandidatePriority, Nominate, ParamType};
use crate::endpoint::config::CAN_TRAVERSE;
use crate::endpoint::host::Host;
use crate::endpoint::session::Session;
use crate::endpoint::session::mtu::PathMtu;
use crate::endpoint::session::outbox::{Effort, Purpose};
use crate::endpoint::{PathReason, Role};
use crate::time::{earliest, is_due};
use crate::{CandidateKind, Error, Instant, Path, Transport};

const SOURCES_PER_CANDIDATE: usize = 3;
/// §4.6.2 allows no shorter timeout.
const MIN_CHECK_TIMEOUT: Duration = Duration::from_secs(1);
const CHECK_TRIES: u32 = 7;
/// The peer's checks trigger ours, and could come from ever new addresses (§4.6.2, §7.6).
const CHECKS_PER_ROUND: u8 = 100;
const NOMINATION_EFFORT: Effort = Effort::Patience(Duration::from_secs(3));
/// How long direct paths get before a relay is nominated: at first, when the old path is gone, and
/// when a relay is carrying the data anyway.
const FIRST_FALLBACK: Duration = Duration::from_millis(700);
const URGENT_FALLBACK: Duration = Duration::from_millis(300);
const IDLE_FALLBACK: Duration = Duration::from_millis(2500);

pub(super) struct Round {
    pub(super) began: Instant,
    checks_left: u8,
    first_direct_answer: Option<Instant>,
}

/// What may go out once Ta has passed.
enum Check {
    Nomination(Path),
    First(Path),
    Repeat(Purpose),
}

impl Session {
    pub(in crate::endpoint) fn begin_round(&mut self, host: &Host) {
        if !CAN_TRAVERSE {
            return;
        }
        let Some(ice) = &mut self.ice else { return };
        let (own, mut pairs) = (host.network.addresses(), Vec::new());
        for candidate in &ice.peer.for_data {
            let remote = candidate.address;
            // Two private networks may use the same addresses.
            if own.contains(&remote.ip()) && remote.port() == host.config.port {
                continue;
            }
            let sources =
                host.network.sources(remote).into_iter().map(|source| Some(source.address));
            let sources = sources.chain(host.network.is_unknown().then_some(ice.signalling.local));
            for (rank, local) in sources.take(SOURCES_PER_CANDIDATE).enumerate() {
                let (path, own) =
                    (Path::new(Transport::Udp, local, remote), priority(CandidateKind::HOST, rank));
                pairs.push(Pair::new(path, candidate.kind, self.role, own, candidate.priority));
            }
        }
        ice.checklist.restart(host.now, pairs);
        ice.round = Some(Round {
            began: host.now,
            checks_left: CHECKS_PER_ROUND,
            first_direct_answer: None,
        });
        let controls = self.role == Role::Initiator;
        ice.nominee.take_if(|_| controls);
        self.outbox.cancel(|purpose| match purpose {
            Purpose::Nominate(_) => controls,
            other => matches!(other, Purpose::Pair(_)),
        });
    }

    pub(in crate::endpoint::session) fn end_round(&mut self) {
        if let Some(ice) = &mut self.ice {
            (ice.round, ice.nominee) = (None, None);
            self.outbox.cancel(|purpose| matches!(purpose, Purpose::Pair(_)));
        }
    }

    pub(super) fn round_deadline(&self) -> Option<Instant> {
        Some(self.ice.as_ref()?.round.as_ref()?.began + ROUND_LIMIT)
    }

    pub(super) fn expire_round(&mut self, now: Instant) {
        if is_due(self.round_deadline(), now) {
            self.end_round();
            self.route.abandon_move();
        }
    }

    /// While we wait for a turn, it is the pacer that wakes us.
    pub(super) fn check_deadline(&self, host: &Host) -> Option<Instant> {
        let (ice, is_queued) = (self.ice.as_ref()?, host.check_pacer.is_queued(self.channel.peer));
        earliest([
            self.next_check().filter(|_| !is_queued).map(|_| ice.earliest_check()),
            self.planned_nomination().map(|(at, _)| at),
        ])
    }

    /// Each pair gets its first check before any gets a second (RFC 8445 §14.1).
    fn next_check(&self) -> Option<Check> {
        let ice = self.ice.as_ref()?;
        if let Some(path) = ice.nominee.filter(|_| ice.owes_nomination) {
            return Some(Check::Nomination(path));
        }
        let may_begin = ice.round.as_ref().is_some_and(|round| round.checks_left > 0);
        let first = ice.checklist.next_to_check().filter(|_| may_begin).map(Check::First);
        let nomination = self.outbox.deferred(|purpose| matches!(purpose, Purpose::Nominate(_)));
        let repeat = || self.outbox.deferred(|_| true).map(Check::Repeat);
        nomination.map(Check::Repeat).or(first).or_else(repeat)
    }

    pub(super) fn choose_nominee(&mut self, now: Instant) {
        let due = self.planned_nomination().filter(|&(at, _)| at <= now);
        if let (Some(ice), Some((_, path))) = (&mut self.ice, due) {
            (ice.nominee, ice.owes_nomination) = (Some(path), true);
        }
    }

    pub(super) fn send_due_check(&mut self, host: &mut Host) -> Result<(), Error> {
        let due = self.next_check();
        let (Some(ice), Some(due)) = (&mut self.ice, due) else { return Ok(()) };
        if host.now < ice.earliest_check() || !host.check_pacer.admit(host.now, self.channel.peer) {
            return Ok(());
        }
        ice.next_check = host.now + ice.pacing;

        let mut check = self.channel.start(host, PacketType::UPDATE);
        match due {
            Check::Repeat(purpose) => self.send_deferred(host, purpose),
            Check::Nomination(path) => {
                ice.owes_nomination = false;
                check.push(&CandidatePriority(ice.own.check_priority(path.local))).push(&Nominate);
                self.send_reliably(host, &mut check, Purpose::Nominate(path), NOMINATION_EFFORT)?;
            }
            Check::First(path) => {
                check.push(&CandidatePriority(ice.own.check_priority(path.local)));
                ice.round.iter_mut().for_each(|round| round.checks_left -= 1);
                ice.checklist.set_state(path, PairState::InProgress);
                let timeout = MIN_CHECK_TIMEOUT.max(ice.pacing * ice.checklist.open_pairs() as u32);
                if !self.resend(host, Purpose::Pair(path)) {
                    let effort = Effort::Steady(timeout, CHECK_TRIES);
                    self.send_reliably(host, &mut check, Purpose::Pair(path), effort)?;
                }
            }
        }
        Ok(())
    }

    /// When the controlling host will nominate which pair, unless a better one answers first.
    fn planned_nomination(&self) -> Option<(Instant, Path)> {
        let ice = self
            .ice
            .as_ref()
            .filter(|ice| self.role == Role::Initiator && ice.nominee.is_none())?;
        let (round, (best, may_improve)) = (ice.round.as_ref()?, ice.checklist.best_valid()?);
        let in_use =
            ice.checklist.get(self.route.path).filter(|pair| pair.state == PairState::Valid);
        // One relay is as good as another, so a pair that serves keeps its place.
        let kept =
            in_use.filter(|pair| ice.reason.is_some() && pair.is_relayed() && best.is_relayed());
        let at = match round.first_direct_answer.filter(|_| !best.is_relayed()) {
            _ if !may_improve => round.began,
            Some(answered) => answered + ice.pacing * 3,
            None if ice.reason.is_none() => round.began + FIRST_FALLBACK,
            None if kept.is_some() && ice.handover.is_search() => round.began + IDLE_FALLBACK,
            None => {
                round.began
                    + URGENT_FALLBACK.max(ice.pacing * 2 * ice.checklist.direct_pairs() as u32)
            }
        };
        // A nomination is a check too, and waits for its turn.
        Some((at.max(ice.next_check), kept.unwrap_or(best).path))
    }

    /// Puts the way that a check came on the checklist. `None` if data could not go that way.
    pub(super) fn take_check(
        &mut self,
        host: &Host,
        check: &Packet<'_>,
        arrival: Path,
        peer_priority: u32,
    ) -> Option<()> {
        let ice = self.ice.as_mut()?;
        let listed =
            ice.peer.for_data.iter().find(|candidate| candidate.address == arrival.origin());
        let mut kind = listed.map_or(CandidateKind::PEER_REFLEXIVE, |candidate| candidate.kind);
        let mut own_kind = CandidateKind::HOST;
        if arrival.beyond.is_some() {
            host.servers
                .relay_leases()
                .find(|lease| lease.path.remote == arrival.remote)?
                .relayed?;
            (kind, own_kind) = (CandidateKind::RELAYED, CandidateKind::RELAYED);
        } else if check.has(ParamType::RELAY_TO) {
            kind = CandidateKind::RELAYED;
        }
        let rank = host
            .network
            .sources(arrival.remote)
            .iter()
            .position(|source| Some(source.address) == arrival.local);
        let own = priority(own_kind, rank.unwrap_or(SOURCES_PER_CANDIDATE));
        let peer = listed.map_or(peer_priority, |candidate| candidate.priority);
        ice.checklist.heard(host.now, Pair::new(arrival, kind, self.role, own, peer));
        Some(())
    }

    pub(super) fn take_nomination(
        &mut self,
        host: &mut Host,
        id: u32,
        path: Path,
        reply: &mut Builder,
    ) -> Option<Purpose> {
        let ice = self.ice.as_mut().filter(|_| self.role == Role::Responder)?;
        if !is_latest(&mut ice.latest_nomination, id) {
            return None;
        }
        ice.nominee = Some(path);
        self.outbox.cancel(|purpose| matches!(purpose, Purpose::Nominate(_)));
        // Otherwise the answer to our reply must show that the address is not someone else's.
        if ice.checklist.get(path).is_some_and(|pair| pair.state == PairState::Valid) {
            self.select(host, path);
        }
        reply.push(&Nominate);
        Some(Purpose::Nominate(path))
    }

    pub(in crate::endpoint::session) fn pair_answered(&mut self, now: Instant, path: Path) {
        let Some(ice) = &mut self.ice else { return };
        ice.checklist.set_state(path, PairState::Valid);
        if let Some(round) = &mut ice.round
            && ice.checklist.get(path).is_some_and(|pair| !pair.is_relayed())
        {
            round.first_direct_answer.get_or_insert(now);
        }
    }

    pub(in crate::endpoint::session) fn pair_failed(&mut self, path: Path) {
        if let Some(ice) = &mut self.ice {
            ice.checklist.set_state(path, PairState::Failed);
            ice.nominee.take_if(|nominee| *nominee == path);
        }
    }

    pub(in crate::endpoint::session) fn nomination_answered(
        &mut self,
        host: &mut Host,
        path: Path,
    ) {
        if !CAN_TRAVERSE {
            return;
        }
        if self.ice.as_ref().is_some_and(|ice| ice.nominee == Some(path)) || path != self.route.path
        {
            self.select(host, path);
        }
    }

    fn select(&mut self, host: &mut Host, path: Path) {
        self.end_round();
        let Some(ice) = &mut self.ice else { return };
        let reason = match ice.checklist.get(path).map(|pair| pair.kind) {
            Some(CandidateKind::HOST) => PathReason::OwnAddress,
            Some(CandidateKind::RELAYED) => {
                PathReason::Relayed { tried: ice.checklist.direct_pairs() }
            }
            None if path.beyond.is_some() => {
                PathReason::Relayed { tried: ice.checklist.direct_pairs() }
            }
            _ => PathReason::MappedAddress,
        };
        let cause = ice.handover.conclude(host.now);
        if ice.reason.replace(reason).is_none() {
            self.route.abandon_move();
            (self.route.path, self.mtu) = (path, PathMtu::new(host.network.first_hop_mtu(path)));
        } else if path != self.route.path {
            self.switch_to(host, path, cause);
        }
        self.route.stranded_since = None;
        self.path_works();
        self.outbox.cancel(|purpose| purpose == Purpose::Probe);
        self.confirm_path(host);
        self.finish_move(host);
    }
}
