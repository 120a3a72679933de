//! The path manager for ICE-HIP-UDP (RFC 9028 §4.6, §4.9).
//!
//! By the RFC, the session has no route for data until the first nomination. With RELAY_FIRST, data
//! takes the path of the base exchange at once, and a relayed pair is nominated as soon as it works
//! while the round goes on for a direct one.

mod candidates;
mod checklist;
mod checks;
mod exchange;
mod handover;
mod uplinks;

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use self::candidates::Candidates;
use self::checks::Checks;
pub(crate) use self::checks::answer_check;
pub(crate) use self::exchange::{CandidateExchange, PACING};
use self::handover::Handover;
use super::route::Route;
use crate::codec::packet::{Builder, Packet};
use crate::codec::param::{Ack, CandidatePriority, Nominate, ParamType};
use crate::endpoint::channel::Channel;
use crate::endpoint::client::RelayedFlow;
use crate::endpoint::host::Host;
use crate::endpoint::session::keys::Keys;
use crate::endpoint::session::liveness::Liveness;
use crate::endpoint::session::timers::PathTimer;
use crate::endpoint::session::updates::{
    Answer, Context, Delivery, Destination, Outbox, Purpose, Schedule,
};
use crate::endpoint::{MoveCause, PathReason, RelayCause, Role};
use crate::{DropReason, Error, Instant, Path, RateLimiter};

/// A round of checks that ends in no nomination is given up after this long.
const ROUND_LIMIT: Duration = Duration::from_secs(8);
/// A round needs a check, the check that it triggers, and a nomination, each of which may be lost.
const ROUND_TRIPS_PER_ROUND: u32 = 4;
/// Packets that were under way on the old path say nothing of the new.
const HOLD_DOWN: Duration = Duration::from_secs(1);
const SIGNALLING_TRIES: u32 = 2;

pub(crate) struct Ice {
    route: Route,
    exchange: Box<CandidateExchange>,
    checks: Checks,
    handover: Handover,
    started_at: Instant,
    /// `None` until there is a path for data.
    reason: Option<PathReason>,
    /// The round in which a relay has taken over is still running.
    is_checking: bool,
    /// Limits the checks that replayed keepalives can have us send.
    signalling_checks: RateLimiter,
}

pub(crate) enum IceUpdate {
    Check { priority: u32, nominates: bool },
    Handover(Candidates),
}

impl IceUpdate {
    pub(super) fn read(
        (host, channel): (&Host, &Channel),
        ice: &Ice,
        update: &Packet<'_>,
        arrival: Path,
    ) -> Result<Option<Self>, DropReason> {
        if update.has(ParamType::ENCRYPTED) {
            return Ok(Some(Self::Handover(Candidates::decrypt(&channel.keys, update, arrival)?)));
        }
        let nominates = update.has(ParamType::NOMINATE);
        let Some(CandidatePriority(priority)) = update.get()? else { return Ok(None) };
        // With an answer, the peer might nominate this pair. One that it has nominated must have its answer.
        if !nominates && ice.is_outranked(host, arrival) {
            return Err(DropReason::Unexpected);
        }
        Ok(Some(Self::Check { priority, nominates }))
    }
}

impl Ice {
    pub(super) fn new(
        now: Instant,
        role: Role,
        mut route: Route,
        exchange: Box<CandidateExchange>,
    ) -> Self {
        let has_path = exchange.is_relay_first();
        if !has_path {
            route.lose_route(now);
        }
        Self {
            route,
            checks: Checks::new(role, exchange.pacing()),
            exchange,
            handover: Handover::new(now, has_path),
            started_at: now,
            // It becomes exact when the first round begins.
            reason: has_path.then_some(PathReason::MappedAddress),
            is_checking: false,
            signalling_checks: RateLimiter::new(Duration::from_secs(1), 4),
        }
    }

    pub(super) fn route(&self) -> &Route {
        &self.route
    }

    pub(super) fn route_mut(&mut self) -> &mut Route {
        &mut self.route
    }

    pub(super) fn exchange(&self) -> &CandidateExchange {
        &self.exchange
    }

    pub(super) fn reason(&self) -> Option<PathReason> {
        match self.reason? {
            PathReason::Relayed { tried, .. } if self.is_checking => {
                Some(PathReason::Relayed { tried, cause: RelayCause::Checking })
            }
            reason => Some(reason),
        }
    }

    pub(super) fn start(&mut self, cx: &mut Context<'_>) {
        self.begin_round(cx);
        self.find_spares(cx.host);
        let Some(path) = self.selected() else { return };
        self.is_checking = path.beyond.is_some() || self.exchange.began_at_relay();
        if self.is_checking {
            self.checks.add_first_path(path);
        }
        self.reason = Some(self.checks.reason_for(&self.exchange, path));
    }

    fn begin_round(&mut self, cx: &mut Context<'_>) {
        let (in_use, remote) = (self.route.current(), self.exchange.signalling().origin());
        let has_peer_failed = self.handover.take_peer_failure(cx.liveness);
        let successor = if has_peer_failed && remote.ip() != in_use.origin().ip() {
            (!is_relayed(self.reason)).then_some(Path { remote, ..in_use })
        } else {
            uplinks::spare_path(cx.host, &self.route, cx.liveness)
        };
        let is_search = self.handover.is_search();
        self.checks.begin_round(cx, &self.exchange, &self.route, is_search, successor);
    }

    pub(super) fn end_round(&mut self, outbox: &mut Outbox) {
        self.checks.end_round(outbox);
        self.is_checking = false;
    }

    pub(super) fn deadline(
        &self,
        timer: PathTimer,
        host: &Host,
        outbox: &Outbox,
        liveness: &Liveness,
    ) -> Option<Instant> {
        let rtt = outbox.round_trips().latest();
        let round_limit = || rtt.wait(ROUND_LIMIT, ROUND_TRIPS_PER_ROUND);
        match timer {
            PathTimer::FirstPath => self.reason.is_none().then(|| self.started_at + round_limit()),
            PathTimer::BetterPath => {
                let may_search =
                    is_relayed(self.reason) && self.checks.is_controlling() && self.is_idle(outbox);
                self.handover.search_deadline(liveness, rtt).filter(|_| may_search)
            }
            PathTimer::Handover => self.handover.deadline(),
            PathTimer::Round => {
                let limit = self.checks.round_began()? + round_limit();
                Some(self.search_deadline(outbox).map_or(limit, |at| at.min(limit)))
            }
            PathTimer::Nomination => self.planned_nomination(outbox).map(|(at, _)| at),
            PathTimer::ValidPairs => self.checks.refresh_deadline(),
            // While we wait for a turn, it is the pacer that wakes us.
            PathTimer::Check if host.check_pacer.is_queued(self.exchange.peer()) => None,
            PathTimer::Check => self.checks.check_deadline(outbox),
            PathTimer::LocatorExpiry => None,
        }
    }

    pub(super) fn handle_timeout(
        &mut self,
        timer: PathTimer,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        match timer {
            PathTimer::FirstPath | PathTimer::LocatorExpiry => {}
            PathTimer::BetterPath => self.handover.schedule_search(cx.host.now),
            PathTimer::Handover => {
                self.handover.record_sent(cx.host.now);
                let locators = self.exchange.offer(cx.host, cx.keys.newest_inbound_spi());
                let mut update = cx.new_update();
                cx.channel.keys.encrypt(cx.host, locators, &mut update)?;
                self.signal(cx, &mut update, Purpose::Handover, Answer::Ack)?;
            }
            PathTimer::Round => {
                if self.search_deadline(cx.outbox).is_some() {
                    self.handover.finish(cx.host.now);
                    self.reason =
                        Some(self.checks.reason_for(&self.exchange, self.route.current()));
                }
                self.end_round(cx.outbox);
                self.route.abandon_move();
            }
            PathTimer::Nomination => {
                if let Some((_, path)) = self.planned_nomination(cx.outbox) {
                    self.checks.nominate(path);
                }
            }
            PathTimer::ValidPairs => self.checks.refresh(cx.host.now),
            PathTimer::Check => {
                if cx.host.check_pacer.admit(cx.host.now, cx.channel.peer) {
                    self.checks.send_next(cx, self.route.paths(), &self.exchange)?;
                }
            }
        }
        Ok(())
    }

    /// Returns whether a handover is now scheduled.
    pub(super) fn refresh(&mut self, cx: &mut Context<'_>) -> bool {
        let (now, (_, outbound_spi)) = (cx.host.now, cx.keys.newest_agreed_spis());
        let (network_changed, mut needs_handover) =
            self.exchange.refresh(cx.host, &self.route, outbound_spi);
        if network_changed && self.reason.is_some() {
            let first_hop = cx.host.network.first_hop_mtu(self.route.current());
            self.route.refresh_first_hop(first_hop);
            needs_handover |= first_hop.is_none() || !self.route.has_route();
            if first_hop.is_some() {
                self.route.regain_route();
            } else {
                let since = self.route.lose_route(now);
                self.route.begin_move(since, MoveCause::Network);
                cx.outbox.cancel_any(|purpose| {
                    matches!(
                        purpose,
                        Purpose::Probe | Purpose::IdleProbe | Purpose::Rekey | Purpose::Mtu(..)
                    )
                });
            }
        }
        if network_changed {
            self.find_spares(cx.host);
        }
        if needs_handover {
            let is_for_relay = !network_changed && self.exchange.has_new_registration(cx.host);
            let cause = if is_for_relay { MoveCause::Relay } else { MoveCause::Network };
            // Our relays must first tell us where they now see us.
            self.handover.schedule(now + cx.host.servers.relay_timeout(), cause);
        }
        needs_handover
    }

    /// Makes a handover due if the path is suspect, or if our relays have said where they now see us.
    pub(super) fn schedule_handover(&mut self, cx: &mut Context<'_>) {
        let (hold_down, host) = (hold_down(cx.outbox), &mut *cx.host);
        let now = host.now;
        // A round that has just begun is already looking for a path that works.
        let is_looking = self.checks.round_began().is_some_and(|began| now - began < hold_down);
        if !is_looking && let Some(since) = self.route.begin_search() {
            self.route.begin_move(since, MoveCause::Silence);
            host.servers.renew_now(now);
            self.handover.schedule(now, MoveCause::Silence);
        }
        if host.servers.are_current(host.network.epoch()) {
            self.handover.bring_forward(now);
        }
    }

    /// A probe of the path in use has had no answer in time.
    pub(super) fn check_relays(&self, host: &mut Host, schedule: Schedule) {
        // A relayed path can leave a dead uplink only together with our association with the relay.
        if matches!(schedule, Schedule::Stalled)
            && is_relayed(self.reason)
            && !self.route.is_suspect()
        {
            host.servers.check_uplink(host.now, self.route.current());
        }
        host.servers.check_udp(host.now);
    }

    /// Asks our relay for what the nominee, or else the path in use, needs of it.
    pub(super) fn request_permission(&mut self, host: &mut Host, keys: &Keys) {
        let paths = [self.checks.nominee(), self.selected()];
        let path =
            paths.into_iter().flatten().find(|path| path.beyond.is_some()).or(self.selected());
        let (peer, spis) = (self.exchange.peer(), keys.newest_agreed_spis());
        let is_relay_first = self.exchange.receives_at_control_port();
        host.servers.permit(peer, path.map(|path| RelayedFlow { path, spis, is_relay_first }));
        self.checks.set_awaits_permission(host.now, host.servers.awaits_permission(peer));
    }

    pub(super) fn clear_suspicion(&mut self) {
        self.handover.clear_suspicion();
        self.checks.forget_successor();
    }

    /// A packet from another address means that a NAT has a new mapping, or that the hosts disagree.
    pub(super) fn suspect_rebinding(&mut self, cx: &Context<'_>) {
        let is_stable = cx.host.now - self.handover.last_change() >= hold_down(cx.outbox);
        // A round that has chosen a relayed pair will not choose another.
        let has_chosen = self.checks.round_began().is_none()
            || (self.checks.has_fallback() && self.checks.nominee().is_none());
        if self.reason.is_some() && is_stable && has_chosen && !self.is_handing_over(cx.outbox) {
            self.handover.schedule(cx.host.now, MoveCause::Rebinding);
        }
    }

    /// The peer's NAT may have a new mapping. Anyone may have replayed the keepalive, so the new
    /// address counts only once a nonce has come back from it.
    pub(super) fn handle_keepalive(&mut self, cx: &mut Context<'_>, arrival: Path, latest_id: u32) {
        if !self.signalling_checks.allows(cx.host.now) {
            return;
        }
        // An UPDATE with an ACK is no probe, so the peer only answers it, whoever passes it on.
        let mut check = cx.new_update();
        check.push(&Ack(vec![latest_id]));
        let delivery = Delivery {
            is_paced: false,
            ..checks::delivery(arrival, Schedule::tries(SIGNALLING_TRIES))
        };
        // If the check cannot be made, the next keepalive brings another.
        cx.send(self.route.paths(), &mut check, Purpose::Signalling(arrival), delivery).ok();
    }

    /// Adds to the reply to the UPDATE `id`. If that makes it a request, sends it and returns it.
    pub(super) fn answer(
        &mut self,
        cx: &mut Context<'_>,
        (id, packet, arrival): (u32, &Packet<'_>, Path),
        update: Option<IceUpdate>,
        reply: &mut Builder,
    ) -> Result<Option<Vec<u8>>, Error> {
        match update {
            // A probe from another address shows a way back to the peer.
            None if !packet.has(ParamType::ACK) && arrival != self.route.current() => {
                self.exchange.set_signalling(arrival);
                self.suspect_rebinding(cx);
                Ok(None)
            }
            Some(IceUpdate::Handover(candidates)) if self.handover.admit(cx.host.now, id) => {
                let has_moved = candidates.has_new_host_address(self.exchange.remote());
                self.handover.record_received(cx.host.now, has_moved);
                self.exchange.set_remote(cx.host, candidates, packet, arrival);
                // A search waits long before it settles for a relay, which a peer that has moved cannot.
                let is_search = self.handover.is_search() || self.checks.has_fallback();
                if self.is_idle(cx.outbox) || is_search {
                    self.handover.attribute_to_peer();
                    self.route.begin_move(cx.host.now, MoveCause::Peer);
                }
                // The round begins only once the peer has returned our nonce.
                self.signal(cx, reply, Purpose::HandoverEcho, Answer::Nonce).map(Some)
            }
            Some(IceUpdate::Check { priority, nominates }) => {
                answer_check(packet, arrival, reply);
                let usable =
                    self.checks.handle_check(cx.host, &self.exchange, (packet, arrival), priority);
                if usable.is_none()
                    || !nominates
                    || !self.checks.handle_nomination(cx.outbox, id, arrival)
                {
                    return Ok(None);
                }
                // Otherwise the answer to our reply must show that the address is not someone else's.
                if self.checks.is_valid(arrival) {
                    self.select(cx, arrival);
                }
                let delivery = checks::delivery(arrival, Schedule::Check);
                cx.send(
                    self.route.paths(),
                    reply.push(&Nominate),
                    Purpose::Nominate(arrival),
                    delivery,
                )
                .map(Some)
            }
            _ => Ok(None),
        }
    }

    pub(super) fn handle_ack(&mut self, cx: &mut Context<'_>, purpose: Purpose) {
        match purpose {
            Purpose::Pair(path) => self.checks.handle_success(cx.host.now, path),
            Purpose::Nominate(path)
                if self.checks.nominee() == Some(path) || path != self.route.current() =>
            {
                self.select(cx, path)
            }
            Purpose::Signalling(path) => {
                self.exchange.set_signalling(path);
                // The data shares that mapping, so our permission is for one that is gone.
                if self.exchange.receives_at_control_port()
                    && self.route.current().beyond.is_some_and(|old| Some(old) != path.beyond)
                {
                    self.suspect_rebinding(cx);
                }
            }
            Purpose::Handover | Purpose::HandoverEcho => self.begin_round(cx),
            _ => {}
        }
    }

    pub(super) fn handle_loss(&mut self, purpose: Purpose) {
        if let Purpose::Pair(path) | Purpose::Nominate(path) = purpose {
            self.checks.handle_failure(path);
        }
    }

    /// Sends a packet on all signalling paths, if that is its destination.
    pub(super) fn transmit_signalling(&self, host: &mut Host, delivery: Delivery, packet: &[u8]) {
        if delivery.to == Destination::Signalling {
            for path in self.exchange.signalling_paths(host, &self.route) {
                host.events.send(self.exchange.peer(), path, packet);
            }
        }
    }

    fn signal(
        &self,
        cx: &mut Context<'_>,
        update: &mut Builder,
        purpose: Purpose,
        answer: Answer,
    ) -> Result<Vec<u8>, Error> {
        let delivery = Delivery { to: Destination::Signalling, answer, ..Delivery::NORMAL };
        let packet = cx.send(self.route.paths(), update, purpose, delivery)?;
        self.transmit_signalling(cx.host, delivery, &packet);
        Ok(packet)
    }

    fn select(&mut self, cx: &mut Context<'_>, path: Path) {
        let reason = self.checks.reason_for(&self.exchange, path);
        if self.exchange.is_relay_first() && is_relayed(Some(reason)) {
            self.checks.fall_back();
            self.is_checking |= self.checks.round_began().is_some() && path != self.route.current();
        } else {
            self.end_round(cx.outbox);
        }
        let trigger = self.handover.finish(cx.host.now);
        let cause = self.cause_of_move(trigger, path, reason);
        if self.reason.replace(reason).is_none() {
            self.route.set(cx.host, path);
        } else if path != self.route.current() {
            self.route.switch_to(cx, path, cause);
        }
        self.find_spares(cx.host);
        self.route.regain_route();
        self.route.record_answer(cx.liveness);
        // If a relay still answers on a better uplink, that has only paused.
        if self.is_outranked(cx.host, path) {
            cx.host.servers.renew_now(cx.host.now);
        }
        cx.outbox.cancel(Purpose::Probe);
        self.route.confirm(cx);
        self.route.finish_move(cx);
    }

    /// `trigger` began the last round. The peer's candidates do not say why it has sent them.
    fn cause_of_move(&self, trigger: MoveCause, to: Path, reason: PathReason) -> MoveCause {
        let from = self.route.current();
        let is_same_relay =
            from.remote.ip() == to.remote.ip() && from.beyond.or(to.beyond).is_none();
        match (is_relayed(self.reason), is_relayed(Some(reason))) {
            _ if !self.route.has_route() => MoveCause::Network,
            (true, true) if is_same_relay && from.remote != to.remote => MoveCause::Relay,
            (true, false) if trigger == MoveCause::Peer || self.exchange.is_relay_first() => {
                MoveCause::Preference
            }
            // The silence has made us find that our relay sees us at a new address.
            _ if trigger == MoveCause::Network && self.route.is_suspect() => MoveCause::Silence,
            _ => trigger,
        }
    }

    fn is_outranked(&self, host: &Host, path: Path) -> bool {
        uplinks::is_outranked(host, &self.route, self.exchange.remote(), path)
    }

    fn find_spares(&mut self, host: &Host) {
        let sources = host.network.sources(self.route.current().remote);
        self.route.set_spares(host, sources.into_iter().map(|source| Some(source.address)));
    }

    fn selected(&self) -> Option<Path> {
        self.reason.map(|_| self.route.current())
    }

    fn planned_nomination(&self, outbox: &Outbox) -> Option<(Instant, Path)> {
        let rtt = outbox.round_trips().latest();
        let (is_search, is_relay_first) =
            (self.handover.is_search(), self.exchange.is_relay_first());
        self.checks.planned_nomination(rtt, self.selected(), is_search, is_relay_first)
    }

    /// With RELAY_FIRST, a round that finds nothing better ends without a further nomination.
    fn search_deadline(&self, outbox: &Outbox) -> Option<Instant> {
        let at = self.checks.search_deadline(outbox.round_trips().latest(), self.selected()?)?;
        (self.exchange.is_relay_first() && self.planned_nomination(outbox).is_none()).then_some(at)
    }

    /// Whether neither a round nor a handover is under way.
    fn is_idle(&self, outbox: &Outbox) -> bool {
        self.checks.round_began().is_none() && !self.is_handing_over(outbox)
    }

    fn is_handing_over(&self, outbox: &Outbox) -> bool {
        self.handover.deadline().is_some()
            || outbox
                .has_any(|purpose| matches!(purpose, Purpose::Handover | Purpose::HandoverEcho))
    }
}

fn is_relayed(reason: Option<PathReason>) -> bool {
    matches!(reason, Some(PathReason::Relayed { .. }))
}

fn hold_down(outbox: &Outbox) -> Duration {
    outbox.round_trips().latest().wait(HOLD_DOWN, 1)
}
