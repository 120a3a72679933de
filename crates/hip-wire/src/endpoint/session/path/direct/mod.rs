//! The path manager for mobility and multihoming (RFC 8046 §5, RFC 8047 §5).
//!
//! Whoever moves sends LOCATOR_SET on the new path. The other host follows, and verifies the new
//! address with a nonce.

mod announcer;
mod failback;
mod locators;
mod ranking;

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use self::announcer::Announcer;
use self::failback::Failback;
use self::locators::Locators;
pub(crate) use self::locators::read_locators;
use self::ranking::{MAX_PATHS, Ranking};
use super::route::Route;
use crate::codec::packet::{Builder, Packet};
use crate::codec::param::{LocatorSet, RegFrom};
use crate::endpoint::host::Host;
use crate::endpoint::rtt::RESPONSE_TIMEOUT;
use crate::endpoint::session::liveness::Liveness;
use crate::endpoint::session::timers::PathTimer;
use crate::endpoint::session::updates::{
    Answer, Context, Delivery, Destination, LatestId, Outbox, Purpose, Request, Schedule,
};
use crate::endpoint::{LocatorState, MoveCause, PeerConfig, Role};
use crate::{Error, Instant, Path, RateLimiter, Transport, Updates, placeholder};

/// Raw IP does not pass a NAT, so a move into one should fail soon and go over to UDP.
const RAW_TIMEOUT: Duration = Duration::from_secs(2);
/// Packets that were under way on the path that we left do not move us back to it.
const HOLD_DOWN: Duration = Duration::from_secs(1);
const CHECK_TRIES: u32 = 4;
const MAX_SERVERS_TRIED: usize = 4;
const MOVE: Purpose = Purpose::Announce { is_move: true };

pub(crate) struct Direct {
    role: Role,
    route: Route,
    locators: Locators,
    latest_set: LatestId,
    /// The peer's address in the base exchange, preferred until it insists on another (RFC 8046 §4.1).
    home: SocketAddr,
    ranking: Ranking,
    is_ranking_stale: bool,
    network_epoch: u64,
    announcer: Announcer,
    failback: Failback,
    /// Whether we have made a move of our own, as opposed to following the peer's.
    has_moved: bool,
    /// Moves away from silent paths, since the peer last acknowledged an announcement.
    unacknowledged_moves: usize,
    /// These limit the checks that a peer can have us send to addresses of its choice.
    spare_checks: RateLimiter,
    source_checks: RateLimiter,
}

impl Direct {
    pub(super) fn new(host: &Host, role: Role, route: Route) -> Self {
        let path = route.current();
        Self {
            role,
            route,
            locators: Locators::new(path.remote),
            latest_set: LatestId::default(),
            home: path.remote,
            ranking: Ranking::default(),
            is_ranking_stale: true,
            // So that the first refresh also announces our addresses.
            network_epoch: host.network.epoch().wrapping_sub(1),
            announcer: Announcer::new(path),
            failback: Failback::new(host.now),
            has_moved: false,
            unacknowledged_moves: 0,
            spare_checks: RateLimiter::new(Duration::from_secs(1), 16),
            source_checks: RateLimiter::new(Duration::from_millis(250), 8),
        }
    }

    /// Takes a LOCATOR_SET in I2 or R2 (RFC 8047 §4.2.8). If that fails, the exchange's path stays.
    pub(super) fn start(&mut self, cx: &mut Context<'_>, last: &Packet<'_>) {
        if let Ok(Some(set)) = read_locators(last)
            && let Some(wanted) = self.handle_locators(cx, &set, None, self.route.current())
        {
            self.check_preferred(cx, wanted).ok();
        }
    }

    pub(super) fn route(&self) -> &Route {
        &self.route
    }

    pub(super) fn route_mut(&mut self) -> &mut Route {
        &mut self.route
    }

    pub(super) fn locators(&self) -> &Locators {
        &self.locators
    }

    pub(super) fn alternatives(&self) -> impl Iterator<Item = Path> {
        self.ranking.paths().filter(|&path| path != self.route.current())
    }

    pub(super) fn has_pending_move(&self) -> bool {
        self.announcer.has_pending_move()
    }

    /// Even at a public address, the host that began a flow may be behind a stateful firewall.
    pub(super) fn needs_keepalive(&self) -> bool {
        let began_flow = self.role == Role::Initiator || self.has_moved;
        (began_flow && self.route.current().transport == Transport::Udp)
            || self.route.is_behind_nat()
    }

    pub(super) fn invalidate_candidates(&mut self) {
        self.is_ranking_stale = true;
    }

    pub(super) fn reset(&mut self, outbox: &Outbox) {
        self.is_ranking_stale = true;
        // The peer may have missed the announcement while it was silent.
        if outbox.has_any(is_announcement) {
            self.announcer.schedule(false);
        }
    }

    pub(super) fn deadline(
        &self,
        timer: PathTimer,
        host: &Host,
        liveness: &Liveness,
    ) -> Option<Instant> {
        match timer {
            PathTimer::LocatorExpiry => self.locators.deadline(),
            PathTimer::BetterPath => {
                self.better_paths().next()?;
                let last_data =
                    liveness.last_data().max(host.servers.last_data_behind(self.route.current()));
                self.failback.deadline(last_data, self.is_on_websocket())
            }
            _ => None,
        }
    }

    pub(super) fn handle_timeout(
        &mut self,
        timer: PathTimer,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        match timer {
            PathTimer::LocatorExpiry => {
                self.locators.expire(cx.host.now);
                self.is_ranking_stale = true;
            }
            PathTimer::BetterPath => self.check_better_paths(cx)?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn refresh(&mut self, cx: &mut Context<'_>, peer: &PeerConfig) -> bool {
        let (epoch, current) = (cx.host.network.epoch(), self.route.current());
        let network_changed = core::mem::replace(&mut self.network_epoch, epoch) != epoch;
        if !core::mem::take(&mut self.is_ranking_stale) && !network_changed {
            return false;
        }
        let was_our_choice = self.ranking.paths().any(|path| path == current);
        let home = (self.home, self.role == Role::Initiator);
        self.ranking = Ranking::new(cx.host, peer, &self.locators, current, home);
        self.route.set_spares(cx.host, self.ranking.paths().map(|path| path.local));
        let best = self.alternatives().next();

        let first_hop = cx.host.network.first_hop_mtu(current);
        if network_changed {
            self.route.refresh_first_hop(first_hop);
            self.locators.renew_checks();
            self.announcer.schedule_if_changed(cx, current);
        }
        let lacks_route = !self.route.has_route();
        let is_unusable = first_hop.is_none() && (network_changed || lacks_route);
        let has_lost_source = network_changed && was_our_choice && {
            let sources = cx.host.network.sources(current.remote);
            !sources.iter().any(|source| Some(source.address) == current.local)
        };
        if is_unusable && best.is_none() {
            self.route.lose_route(cx.host.now);
            cx.outbox.cancel_any(|_| true);
            return false;
        }
        let forced = best.filter(|_| is_unusable || has_lost_source);
        if let Some(path) = forced.or(lacks_route.then_some(current)) {
            self.move_to(cx, path, MoveCause::Network);
            return true;
        }
        if self.locators.state(current.remote) == Some(LocatorState::Deprecated)
            && !cx
                .outbox
                .has_any(|purpose| matches!(purpose, Purpose::Check(_, Some(MoveCause::Peer))))
            && let Some(path) = best.filter(|path| self.locators.is_active(path.remote))
        {
            self.move_to(cx, path, MoveCause::Peer);
        } else if network_changed {
            self.failback.reset_interval();
            self.check_better_paths(cx).ok();
        }
        false
    }

    pub(super) fn send_pending(&mut self, cx: &mut Context<'_>, has_r2: bool) -> Result<(), Error> {
        if !self.route.has_route() {
            return Ok(());
        }
        // A peer that answers checks but takes no announcement must not keep us moving for ever.
        if self.unacknowledged_moves < MAX_PATHS && self.route.begin_search().is_some() {
            self.alternatives()
                .try_for_each(|path| self.check(cx, path, Some(MoveCause::Silence)))?;
        }
        match self.announcer.take_pending(cx.liveness.is_responsive() && has_r2) {
            Some(is_move) => self.announce(cx, is_move),
            None => Ok(()),
        }
    }

    /// Verifies the addresses that the peer has announced and that we have a route to.
    pub(super) fn check_spares(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        let mut paths = Vec::new();
        self.locators.start_checks(|remote| {
            if cx.outbox.has_any(
                |purpose| matches!(purpose, Purpose::Check(path, _) if path.remote == remote),
            ) {
                return true;
            }
            let path = self.ranking.paths().find(|path| path.remote == remote);
            let path = path.filter(|_| self.spare_checks.allows(cx.host.now));
            paths.extend(path);
            path.is_some()
        });
        paths.into_iter().try_for_each(|path| self.check(cx, path, None))
    }

    /// Takes a LOCATOR_SET from the UPDATE `id`, or from the base exchange. Returns the path that the
    /// peer asks for, if that has to be checked.
    pub(super) fn handle_locators(
        &mut self,
        cx: &mut Context<'_>,
        set: &LocatorSet<'_>,
        id: Option<u32>,
        arrival: Path,
    ) -> Option<Path> {
        let (now, current) = (cx.host.now, self.route.current());
        if arrival.transport != current.transport
            || id.is_some_and(|id| !self.latest_set.advance(id))
        {
            return None;
        }
        self.is_ranking_stale = true;
        self.failback.try_soon(now);
        let preferred = self.locators.replace(set, arrival, now);
        self.cancel_superseded_check(cx.outbox, preferred.is_some());
        let remote = preferred?;
        let local = if remote == arrival.remote {
            arrival.local
        } else {
            cx.host.network.source_for(remote)?
        };
        let wanted = Path::new(arrival.transport, local, remote);
        if wanted == current {
            return (!self.route.is_verified()).then_some(wanted);
        }

        let old_is_active = self.locators.is_active(current.remote);
        if old_is_active && cx.liveness.heard_on_path_lately(now) && self.failback.overruled(now) {
            self.home = remote;
        }
        // An ACTIVE address is used until the new one has answered; without one, credit is (§5.4).
        self.route.begin_move(now, MoveCause::Peer);
        if !old_is_active || self.locators.is_active(remote) {
            self.switch_to(cx, wanted, MoveCause::Peer);
        }
        Some(wanted)
    }

    pub(super) fn check_preferred(&self, cx: &mut Context<'_>, path: Path) -> Result<(), Error> {
        self.check(cx, path, Some(MoveCause::Peer))
    }

    /// The same, in the UPDATE that acknowledges the peer's.
    pub(super) fn check_in_reply(
        &self,
        cx: &mut Context<'_>,
        reply: &mut Builder,
        path: Path,
    ) -> Result<Vec<u8>, Error> {
        self.send_check(cx, reply, path, Some(MoveCause::Peer))
    }

    /// ESP from another address means that a NAT has changed its mapping, which the peer cannot see.
    pub(super) fn follow_source(&mut self, cx: &mut Context<'_>, source: Path) {
        let (now, current) = (cx.host.now, self.route.current());
        let is_late = self.route.previous().is_some_and(|(path, left)| {
            // The peer sends on the old path until our move has reached it on the new.
            let hold_down = |path| cx.outbox.round_trips().get(path).wait(HOLD_DOWN, 1);
            path == source && now - left < hold_down(path).max(hold_down(current))
        });
        // Two hosts on different working paths must not both change over, or they would only swap.
        let is_by_choice = self.locators.is_active(source.remote) || source.local != current.local;
        let ours_works = !self.route.is_suspect() && !cx.liveness.is_established_pending();
        let is_for_peer_to_follow =
            is_by_choice && ours_works && cx.channel.own_hit(cx.host) > cx.channel.peer;
        let is_moving = cx.outbox.has_any(|purpose| match purpose {
            Purpose::Check(path, cause) => path == source && cause.is_some(),
            other => other == MOVE,
        });
        if source.transport != current.transport || is_late || is_for_peer_to_follow || is_moving {
            return;
        }
        if self.source_checks.allows(now) {
            cx.outbox.cancel_any(|purpose| {
                matches!(purpose, Purpose::Check(_, Some(MoveCause::Rebinding)))
            });
            self.check(cx, source, Some(MoveCause::Rebinding)).ok();
        }
    }

    pub(super) fn handle_ack(&mut self, cx: &mut Context<'_>, request: &Request<Purpose>) {
        match request.purpose {
            Purpose::Announce { is_move } => {
                self.announcer.handle_ack();
                self.unacknowledged_moves = 0;
                if is_move {
                    self.route.finish_move(cx);
                }
            }
            Purpose::Check(path, cause) => {
                self.handle_check_answer(cx, path, cause, request.sent_at)
            }
            _ => {}
        }
    }

    pub(super) fn handle_loss(&mut self, purpose: Purpose) {
        if is_announcement(purpose) {
            self.announcer.handle_loss();
        }
    }

    /// The peer may have moved too, so a repeated announcement goes to its servers (RFC 8046 §3.2.3).
    pub(super) fn copy_to_servers(
        &self,
        cx: &mut Context<'_>,
        peer: &PeerConfig,
        request: &Request<Purpose>,
    ) {
        let transport = self.route.current().transport;
        let servers = peer.servers.iter().filter(|_| request.purpose == MOVE);
        let paths = servers.filter_map(|&server| cx.host.network.path_to(transport, server));
        for path in paths.take(MAX_SERVERS_TRIED) {
            cx.host.events.send(cx.channel.peer, path, &request.packet);
        }
    }

    /// The check of a preferred address goes on until the peer withdraws it or states a preference
    /// again. An address that is still listed is then verified as a spare (§5.3, §5.4).
    fn cancel_superseded_check(&mut self, outbox: &mut Outbox, has_preference: bool) {
        let checked = outbox.purposes().find_map(|purpose| match purpose {
            Purpose::Check(path, Some(MoveCause::Peer)) if path != self.route.current() => {
                Some(path)
            }
            _ => None,
        });
        if let Some(path) = checked
            && (has_preference
                || self.locators.state(path.remote) == Some(LocatorState::Deprecated))
        {
            outbox.cancel(Purpose::Check(path, Some(MoveCause::Peer)));
            self.locators.check_again(path.remote);
        }
    }

    fn handle_check_answer(
        &mut self,
        cx: &mut Context<'_>,
        path: Path,
        cause: Option<MoveCause>,
        sent_at: Instant,
    ) {
        let old = self.route.current();
        // An answer that a newer LOCATOR_SET has overtaken reactivates nothing (§5.1).
        if self.locators.state(path.remote) == Some(LocatorState::Deprecated)
            && cause != Some(MoveCause::Rebinding)
            && path != old
        {
            return;
        }
        self.locators.activate(path.remote);
        self.is_ranking_stale = true;
        match cause {
            _ if path == old => self.route.confirm(cx),
            Some(cause @ (MoveCause::Peer | MoveCause::Rebinding)) => {
                self.route.begin_move(sent_at, cause);
                self.switch_to(cx, path, cause);
                if old.remote != path.remote && !self.is_on_websocket() {
                    self.locators.abandon_unless_announced(old.remote);
                }
            }
            Some(cause @ MoveCause::Silence) if self.route.is_suspect() => {
                return self.move_to(cx, path, cause);
            }
            Some(cause @ MoveCause::Preference) if self.better_paths().any(|it| it == path) => {
                return self.move_to(cx, path, cause);
            }
            _ => return,
        }
        if !cx.outbox.has(MOVE) {
            self.route.finish_move(cx);
        }
    }

    /// Whether we have opened a WebSocket for the path in use.
    fn is_on_websocket(&self) -> bool {
        placeholder::is_server(self.route.current().remote.ip())
    }

    fn better_paths(&self) -> impl Iterator<Item = Path> {
        self.ranking.better_than(self.route.current())
    }

    fn check_better_paths(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        self.failback.record_try(cx.host.now);
        let mut paths: Vec<Path> = self.better_paths().collect();
        paths.retain(|&path| {
            cx.liveness.is_responsive()
                && !cx.outbox.has(Purpose::Check(path, Some(MoveCause::Preference)))
                && (self.is_on_websocket() || self.locators.allows_check(path.remote))
        });
        paths.into_iter().try_for_each(|path| self.check(cx, path, Some(MoveCause::Preference)))
    }

    /// A move of our own, which we announce.
    fn move_to(&mut self, cx: &mut Context<'_>, path: Path, cause: MoveCause) {
        self.switch_to(cx, path, cause);
        self.announcer.schedule(true);
        self.has_moved = true;
        self.unacknowledged_moves += usize::from(cause == MoveCause::Silence);
        self.failback.record_move(cx.host.now, cause == MoveCause::Preference);
    }

    fn switch_to(&mut self, cx: &mut Context<'_>, path: Path, cause: MoveCause) {
        self.route.switch_to(cx, path, cause);
        self.is_ranking_stale = true;
        cx.outbox.cancel_any(
            |purpose| matches!(purpose, Purpose::Check(other, Some(_)) if other != path),
        );
        cx.outbox.restart(cx.host.now, path, is_announcement);
        if self.locators.is_active(path.remote) || self.route.is_verified() {
            self.route.confirm(cx);
        }
    }

    fn announce(&mut self, cx: &mut Context<'_>, is_move: bool) -> Result<(), Error> {
        let (is_move, path) = (is_move || cx.outbox.has(MOVE), self.route.current());
        cx.outbox.cancel_any(is_announcement);
        match cx.channel.profile().updates() {
            Updates::All => {}
            Updates::Rekeys => cx.keys.rekey(cx.host, false)?,
            Updates::Bare => return Ok(()),
        }
        let mut update = cx.new_update();
        update.push(&self.announcer.locator_set(cx, path));
        let is_raw_in_nat = path.transport == Transport::Raw && self.route.is_behind_nat();
        let least_time = if is_raw_in_nat { RAW_TIMEOUT } else { RESPONSE_TIMEOUT };
        let delivery = Delivery {
            to: Destination::Current,
            schedule: match self.alternatives().next() {
                _ if !is_move => Schedule::Backoff,
                Some(_) => Schedule::Urgent(least_time),
                None => Schedule::Probe(least_time),
            },
            // Unless we have moved, a peer that cannot read it does no harm.
            is_vital: is_move,
            ..Delivery::NORMAL
        };
        cx.send(self.route.paths(), &mut update, Purpose::Announce { is_move }, delivery)?;
        let is_checking = cx
            .outbox
            .has_any(|purpose| matches!(purpose, Purpose::Check(checked, _) if checked == path));
        if !self.route.is_verified() && !is_checking {
            self.check(cx, path, None)?;
        }
        Ok(())
    }

    /// Asks for a nonce back on `path`. With a cause, we move there once it has come.
    fn check(
        &self,
        cx: &mut Context<'_>,
        path: Path,
        cause: Option<MoveCause>,
    ) -> Result<(), Error> {
        let mut update = cx.new_update();
        // A relay tells its client where it sees it.
        if cx.registrar.relays() {
            update.push(&RegFrom(path.remote));
        }
        self.send_check(cx, &mut update, path, cause).map(drop)
    }

    fn send_check(
        &self,
        cx: &mut Context<'_>,
        update: &mut Builder,
        path: Path,
        cause: Option<MoveCause>,
    ) -> Result<Vec<u8>, Error> {
        let is_needed = path == self.route.current()
            || matches!(cause, Some(MoveCause::Peer | MoveCause::Silence));
        let delivery = Delivery {
            to: Destination::Path(path),
            schedule: if is_needed { Schedule::Check } else { Schedule::tries(CHECK_TRIES) },
            answer: Answer::Nonce,
            verifies_path: true,
            is_expendable: cause.is_none(),
            ..Delivery::NORMAL
        };
        cx.send(self.route.paths(), update, Purpose::Check(path, cause), delivery)
    }
}

fn is_announcement(purpose: Purpose) -> bool {
    matches!(purpose, Purpose::Announce { .. })
}
