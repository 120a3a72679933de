//! The state for one peer: an exchange that we began, a session, and a session that is closing.

mod dial_paths;

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use super::channel::Channel;
use super::close::{self, Closing};
use super::config::KEM_SUPPORT;
use super::gate::PermissionGate;
use super::handshake::{CloneDetector, Dial};
use super::host::Host;
use super::notify;
use super::peers::History;
use super::session::{Outcome, Session};
use super::timing::SourceKey;
use super::{CloseReason, Event, PeerConfig, PostQuantum, Stage, State};
use crate::codec::packet::{Packet, PacketType};
use crate::codec::param::Notification;
use crate::time::{earliest, is_due};
use crate::{
    DropReason, Error, Failure, Hint, Hit, HostIdentity, Instant, NotifyType, Path, Profile, SaKeys,
};

/// How long an association with nothing to do remembers its failures.
const LINGER: Duration = Duration::from_secs(10);
/// The wait before a persistent peer is dialled again, so that two hosts do not loop.
const REDIAL_PAUSE: Duration = Duration::from_secs(1);
/// How long a silent session gets on a new path before a new exchange is tried there.
const RECOVERY_PAUSE: Duration = Duration::from_secs(2);

/// A new exchange begins as soon as an answer is overdue, in case the peer has restarted. The session
/// goes on meanwhile, in case the path is only slow, and then outlasts the peer's silence. So the
/// three parts can exist side by side.
pub(super) struct Association {
    peer: Hit,
    config: PeerConfig,
    dial: Dial,
    session: Option<Box<Session>>,
    closing: Option<Box<Closing>>,
    /// Of the last session that has ended.
    history: History,
    /// Puzzles up to this serial number are older than the last session, so their I2s are stale.
    spent_serial: u64,
    /// Whether it may have an easy puzzle: until a bad I2, after each base exchange.
    is_trusted: bool,
    /// Where the session that has just ended was, for the endpoint to note.
    closed_at_address: Option<IpAddr>,
    /// The source against whose share it counts, if it came as a guest.
    guest_source: Option<SourceKey>,
    clones: CloneDetector,
    gate: PermissionGate,
    network_epoch: u64,
    /// Whether the latest exchange was confined to the path in use.
    is_dial_confined: bool,
    /// Whether the session replaced one that never finished its first KEM.
    follows_stalled_kem: bool,
    forget_at: Option<Instant>,
}

impl Association {
    pub(super) fn new(peer: Hit, config: PeerConfig, history: History, spent_serial: u64) -> Self {
        Self {
            peer,
            config,
            dial: Dial::new(peer),
            session: None,
            closing: None,
            history,
            spent_serial,
            is_trusted: false,
            closed_at_address: None,
            guest_source: None,
            clones: CloneDetector::default(),
            gate: PermissionGate::default(),
            network_epoch: 0,
            is_dial_confined: false,
            follows_stalled_kem: false,
            forget_at: None,
        }
    }

    pub(super) fn state(&self) -> State {
        let working = self.working_session().map(Session::state);
        let closing = self.closing.as_ref().and_then(|closing| closing.state());
        let dialing =
            self.dial.state().filter(|_| closing.is_none() || !self.dial.is_backing_off());
        let silent = self.session.as_ref().map(|_| State::Failed);
        working.or(dialing).or(closing).or(silent).unwrap_or_default()
    }

    pub(super) fn dial(&self) -> &Dial {
        &self.dial
    }

    pub(super) fn session(&self) -> Option<&Session> {
        self.session.as_deref()
    }

    pub(super) fn session_mut(&mut self) -> Option<&mut Session> {
        self.session.as_deref_mut()
    }

    pub(super) fn history(&self) -> History {
        let last_heard = self.session().map(Session::last_heard).or(self.history.last_heard);
        History { last_heard, ..self.history }
    }

    pub(super) fn spent_serial(&self) -> u64 {
        self.spent_serial
    }

    pub(super) fn guest_source(&self) -> Option<SourceKey> {
        self.guest_source
    }

    pub(super) fn set_guest_source(&mut self, host: &mut Host, source: Option<SourceKey>) {
        host.defence.move_guest(core::mem::replace(&mut self.guest_source, source), source);
    }

    pub(super) fn revoke_trust(&mut self) {
        self.is_trusted = false;
    }

    /// If a session has ended since the last call: the address at which its peer stays trusted, if any.
    pub(super) fn take_ended_session(&mut self) -> Option<Option<IpAddr>> {
        self.closed_at_address.take().map(|address| self.is_trusted.then_some(address))
    }

    pub(super) fn working_session(&self) -> Option<&Session> {
        self.session.as_deref().filter(|session| session.is_responsive())
    }

    pub(super) fn trusted_address(&self) -> Option<IpAddr> {
        self.session
            .as_ref()
            .filter(|_| self.is_trusted)
            .map(|session| session.path().origin().ip())
    }

    pub(super) fn peer_identity(&self) -> Option<&HostIdentity> {
        let session = self.session.as_ref().map(|session| &session.channel().identity);
        let closing = self.closing.as_ref().map(|closing| &closing.channel().identity);
        session.or(closing).or(self.dial.peer_identity())
    }

    /// That of the session that is being closed, which the config may no longer name.
    pub(super) fn closing_profile(&self) -> Option<Profile> {
        self.closing.as_ref().map(|closing| closing.channel().profile())
    }

    /// Begins an exchange, unless one is under way or not needed.
    pub(super) fn connect(&mut self, host: &mut Host, despite_backoff: bool) -> Result<(), Error> {
        if let Some(session) = self.session_mut().filter(|session| session.is_responsive()) {
            session.note_demand(host.now);
            return Ok(());
        }
        if self.dial.is_backing_off() && !despite_backoff {
            return Err(Error::BackingOff);
        }
        // The cause of a refusal may have been removed since, so an attempt that met one begins anew.
        let is_waiting = self.dial.awaits_r1()
            || self.dial.postponed_until().is_some()
            || self.dial.has_likely_failure();
        if self.dial.is_idle() || self.dial.is_backing_off() || (despite_backoff && is_waiting) {
            self.start_dial(host);
        }
        Ok(())
    }

    /// Calls the peer, also on the path that it had before we restarted.
    pub(super) fn reconnect(&mut self, host: &mut Host, path: Option<Path>, is_guest: bool) {
        if self.session.is_some() {
            return;
        }
        let PeerConfig { transport, ref addresses, .. } = self.config;
        let path = path.filter(|path| path.transport == transport || addresses.is_empty());
        self.history.last_path = self.history.last_path.or(path);
        self.set_guest_source(host, path.filter(|_| is_guest).map(|it| it.remote.ip().into()));
        if self.dial.is_idle() || !self.dial.fits_network(host, &self.dial_paths(host)) {
            self.start_dial(host);
        }
    }

    pub(super) fn reconfigure(&mut self, host: &mut Host, config: PeerConfig) {
        let redirected = (&self.config.addresses, &self.config.servers, self.config.transport)
            != (&config.addresses, &config.servers, config.transport);
        if self.config.transport != config.transport {
            if self
                .session
                .as_ref()
                .is_some_and(|session| session.verified_path().transport != config.transport)
            {
                self.close(host, CloseReason::Reconfigured);
            }
            self.history.last_path = None;
        }
        let cannot_register = self
            .session
            .as_ref()
            .zip(config.register)
            .is_some_and(|(session, service)| !session.can_register(service));
        if cannot_register || self.config.compat != config.compat {
            self.close(host, CloseReason::Reconfigured);
        }
        self.config = config;
        self.session.iter_mut().for_each(|session| session.reconfigured());
        if redirected && self.dial.awaits_r1() {
            self.start_dial(host);
        } else if redirected && self.dial.is_backing_off() {
            self.dial.stop(host);
            self.dial.forget_failures();
        }
    }

    /// Refuses a clone of a host that is connected, and makes sure that that host is still there.
    pub(super) fn admit_takeover(&mut self, host: &mut Host, path: Path) -> Result<(), DropReason> {
        match self
            .session
            .as_mut()
            .filter(|holder| !holder.is_overdue() && holder.path().origin() != path.origin())
        {
            Some(holder) if self.clones.is_contested(host.now) => {
                holder.probe_quickly(host);
                Err(DropReason::Cloned)
            }
            _ => Ok(()),
        }
    }

    /// Replaces whatever went before. `last` is the peer's I2 or R2.
    pub(super) fn establish(
        &mut self,
        host: &mut Host,
        session: (Box<Session>, Option<SaKeys>),
        last: &Packet<'_>,
    ) {
        let (mut session, outbound) = session;
        self.dial.stop(host);
        self.follows_stalled_kem = self.session().is_some_and(Session::awaits_first_kem);
        if let Some(old) = self.session.take() {
            if !old.path().began_at_relay() && !session.path().began_at_relay() {
                self.clones.note_takeover(host.now, old.path().origin(), session.path().origin());
            }
            old.path().route().withdraw(host, self.peer);
            old.end(host);
        }
        self.abandon_closing(host);
        (self.spent_serial, self.is_trusted) = (host.defence.puzzle_serial(), true);
        session.start(host, outbound, last);
        self.session = Some(session);
    }

    /// Ends the session or the attempt at one, and returns whether there was either.
    pub(super) fn close(&mut self, host: &mut Host, reason: CloseReason) -> bool {
        let was_dialing = !self.dial.is_idle() && !self.dial.is_backing_off();
        // The peer may have accepted an I2 that we got no answer to.
        let half_open =
            self.dial.cancel(host).map(|agreement| (agreement.channel, vec![agreement.path]));
        let Some((channel, paths)) = half_open.or(self.end_session(host, reason)) else {
            return was_dialing;
        };
        self.abandon_closing(host);
        self.closing = Some(Box::new(Closing::begin(host, channel, paths, self.dial.rtt())));
        true
    }

    /// The caller has removed the peer.
    pub(super) fn remove(&mut self, host: &mut Host) {
        self.config = PeerConfig::default();
        self.close(host, CloseReason::Removed);
    }

    pub(super) fn handle_packet(
        &mut self,
        host: &mut Host,
        packet: &Packet<'_>,
        path: Path,
    ) -> Result<(), DropReason> {
        match packet.kind() {
            PacketType::R1 => {
                let policy = host.kem_policy(self.peer, packet.profile(), self.config.post_quantum);
                self.dial.handle_r1(host, packet, path, policy)
            }
            PacketType::R2 => {
                let policy = host.kem_policy(self.peer, packet.profile(), self.config.post_quantum);
                let (sent, peer_spi) = self.dial.handle_r2(host, packet, policy)?;
                let session = Session::open(host, sent.agreement, peer_spi, None)?;
                self.establish(host, session, packet);
                for (path, bytes) in sent.early_checks {
                    // Each stands for itself, and none undoes the exchange.
                    Packet::parse(&bytes).map(|check| self.handle_packet(host, &check, path)).ok();
                }
                Ok(())
            }
            PacketType::UPDATE if self.dial.keep_early_check(packet, path) => Ok(()),
            PacketType::UPDATE => self
                .session
                .as_mut()
                .ok_or(DropReason::NoAssociation)?
                .handle_update(host, packet, path),
            PacketType::CLOSE => self.handle_close(host, packet, path),
            PacketType::CLOSE_ACK => {
                self.closing.as_mut().ok_or(DropReason::Unexpected)?.handle_close_ack(host, packet)
            }
            _ => Err(DropReason::UnknownPacketType),
        }
    }

    /// For a signed NOTIFY with an error, which may explain why our I2 gets no answer.
    pub(super) fn handle_refusal(&mut self, kind: NotifyType) {
        if self.dial.awaits_r2() {
            self.dial.set_likely_failure(Failure::Refused(kind));
        }
    }

    pub(super) fn handle_hint(&mut self, host: &mut Host, hint: Hint) {
        if !matches!(hint, Hint::TooBig(_)) {
            self.dial.set_likely_failure(Failure::Unreachable(hint));
        }
        if let Some(session) = &mut self.session {
            session.handle_hint(host, hint);
        }
    }

    pub(super) fn handle_timeout(&mut self, host: &mut Host) {
        self.dial.handle_timeout(host);
        if let Some(closing) = &mut self.closing {
            closing.handle_timeout(host);
        }
    }

    /// Follows up a change, ends the batch of its events, and returns the next deadline.
    pub(super) fn advance(&mut self, host: &mut Host) -> Option<Instant> {
        self.check_kem(host);
        self.advance_session(host);
        self.closing.take_if(|closing| closing.state().is_none());
        let network_changed = core::mem::replace(&mut self.network_epoch, host.network.epoch())
            != host.network.epoch();
        if self.session().is_some_and(|session| !session.is_overdue()) {
            // The peer answers again. But if our I2 is out, the peer may accept it, so we go on.
            if !self.dial.awaits_r2() {
                self.dial.stop(host);
            }
            if self
                .session
                .as_ref()
                .is_some_and(|session| !session.seeks_first_path() && !session.awaits_first_kem())
            {
                self.dial.note_success();
            }
        } else {
            let may_widen = self.is_dial_confined && self.unsuspected_path().is_none();
            self.is_dial_confined &= !may_widen;
            let has_new_way = self.dial.misses_websocket(host, &self.config.servers);
            let is_outdated = (network_changed || may_widen || has_new_way)
                && !self.dial.fits_network(host, &self.dial_paths(host));
            if is_outdated && self.dial.is_backing_off() {
                self.dial.stop(host);
                self.dial.forget_failures();
            }
            let is_wanted = self.working_session().is_some() || self.wants_session();
            let must_start = if self.dial.is_idle() { is_wanted } else { is_outdated };
            if must_start || is_due(self.dial.postponed_until(), host.now) {
                self.start_dial(host);
            }
        }

        let busy_until = earliest([
            self.dial.deadline(host.now),
            self.closing.as_ref().and_then(|closing| closing.deadline()),
            self.session.as_mut().and_then(|session| session.next_deadline(host, &self.config)),
        ]);
        let is_vacant = busy_until.is_none() && self.session.is_none();
        self.forget_at = is_vacant.then(|| self.forget_at.unwrap_or(host.now + LINGER));
        let awaits_permission = host.servers.awaits_permission(self.peer);
        let gate = self.gate.filter(host.now, &mut host.events, awaits_permission);
        earliest([busy_until.or(self.forget_at), gate])
    }

    /// Ends CLOSED early, so that the association is removed at once.
    pub(super) fn forget_soon(&mut self, host: &mut Host) {
        self.abandon_closing(host);
        self.forget_at = Some(host.now);
    }

    pub(super) fn is_expired(&self, now: Instant) -> bool {
        is_due(self.forget_at, now)
    }

    /// Whether to dial with no traffic asking for it.
    fn wants_session(&self) -> bool {
        let has_address = !self.config.addresses.is_empty()
            || !self.config.servers.is_empty()
            || self.config.await_addresses;
        (self.config.persistent && (has_address || self.history.last_path.is_some()))
            || (self.session.is_some() && has_address)
    }

    /// Closes a session that lacks a required KEM, or whose KEM stalls as that of the last one did.
    fn check_kem(&mut self, host: &mut Host) {
        let Some(session) = self.session().filter(|_| KEM_SUPPORT.is_some()) else { return };
        let setting = self.config.post_quantum.unwrap_or(host.config.post_quantum);
        if setting == PostQuantum::Require && !session.is_post_quantum() {
            self.close(host, CloseReason::Reconfigured);
        } else if self.follows_stalled_kem && session.awaits_first_kem() && session.is_overdue() {
            self.close(host, CloseReason::KemStalled);
        }
    }

    fn advance_session(&mut self, host: &mut Host) {
        match self.session.as_mut().and_then(|session| session.advance(host, &self.config)) {
            None => {}
            Some(Outcome::Retrying(rtt)) => self.dial.postpone(host, rtt.wait(RECOVERY_PAUSE, 1)),
            Some(Outcome::Unresponsive) if self.dial.is_idle() || self.dial.is_tentative() => {
                self.start_dial(host)
            }
            Some(Outcome::Unresponsive) => {}
            Some(Outcome::Replace(reason)) => {
                self.end_session(host, reason);
                self.start_dial(host);
            }
            Some(Outcome::KeysExpired) => {
                let is_dialing = !self.dial.is_idle() && !self.dial.is_tentative();
                self.end_session(host, CloseReason::KeysExpired);
                if !is_dialing {
                    self.start_dial(host);
                }
            }
            Some(Outcome::NoPath) => {
                if let Some(session) = &self.session {
                    let failed =
                        Notification { kind: NotifyType::CONNECTIVITY_CHECKS_FAILED, data: &[] };
                    notify::send(host, (self.peer, session.verified_path()), failed);
                }
                self.close(host, CloseReason::NoPath);
            }
            Some(Outcome::Expired(CloseReason::Lost)) => {
                _ = self.end_session(host, CloseReason::Lost)
            }
            Some(Outcome::Expired(reason)) => _ = self.close(host, reason),
        }
    }

    fn start_dial(&mut self, host: &mut Host) {
        let paths = self.dial_paths(host);
        let lacks_route = paths.is_empty() && self.dial_targets().next().is_some();
        self.network_epoch = host.network.epoch();
        self.is_dial_confined = self.unsuspected_path().is_some();
        let profile = Profile::of(self.config.compat);
        if let Some(session) = &self.session {
            self.dial.set_rtt(session.rtt());
        }
        let may_wait = self.config.await_addresses || lacks_route;
        self.dial.start(host, profile, paths, &self.config.servers, may_wait);
        if self.working_session().is_some() {
            self.dial.make_tentative();
        }
        if lacks_route {
            self.dial.set_likely_failure(Failure::Unreachable(Hint::NoRoute));
        }
    }

    fn end_session(
        &mut self,
        host: &mut Host,
        reason: CloseReason,
    ) -> Option<(Channel, Vec<Path>)> {
        let session = self.session.take()?;
        let path = session.verified_path();
        let mut paths = session.path().close_paths(host);
        paths.retain(|&other| other != path);
        paths.insert(0, path);
        if session.seeks_first_path() {
            // The peer gives up at about the same time as we do.
            let has_failed = matches!(reason, CloseReason::NoPath | CloseReason::ByPeer);
            self.dial.fail(
                host,
                Stage::Checking,
                if has_failed { Failure::NoPath } else { Failure::Cancelled },
            );
        } else if session.awaits_first_kem() && reason == CloseReason::KemStalled {
            self.dial.fail(host, Stage::I2Sent, Failure::KemStalled);
        } else if session.awaits_first_kem() && (self.dial.is_idle() || self.dial.is_tentative()) {
            // Whoever waits for the exchange has not had `Event::Established`.
            self.dial.fail(host, Stage::I2Sent, Failure::Cancelled);
        }
        self.closed_at_address = Some(session.path().origin().ip());
        self.history = History { last_path: Some(path), last_heard: Some(session.last_heard()) };
        self.dial.set_rtt(session.rtt());
        if self.dial.is_tentative() {
            self.dial.stop(host);
        }
        let channel = session.end(host);
        host.events.push(Event::Closed { peer: self.peer, reason });
        if self.config.persistent && self.dial.is_idle() {
            self.dial.postpone(host, REDIAL_PAUSE);
        }
        Some((channel, paths))
    }

    fn abandon_closing(&mut self, host: &mut Host) {
        if let Some(mut closing) = self.closing.take() {
            closing.finish(host, false);
        }
    }

    fn handle_close(
        &mut self,
        host: &mut Host,
        packet: &Packet<'_>,
        path: Path,
    ) -> Result<(), DropReason> {
        let half_open = self.dial.sent_i2().map(|sent| &sent.agreement.channel);
        let (ack, channel) =
            if let Some(channel) = half_open.filter(|channel| channel.verify_mac(packet).is_ok()) {
                let ack = close::acknowledge(host, channel, packet)?;
                let channel = self.dial.cancel(host).map(|agreement| agreement.channel);
                self.end_session(host, CloseReason::ByPeer);
                (ack, channel)
            } else if let Some(session) = &self.session {
                let ack = close::acknowledge(host, session.channel(), packet)?;
                (ack, self.end_session(host, CloseReason::ByPeer).map(|(channel, _)| channel))
            } else {
                return self
                    .closing
                    .as_mut()
                    .ok_or(DropReason::NoAssociation)?
                    .handle_close(host, packet, path);
            };
        self.history.last_heard = Some(host.now);
        self.abandon_closing(host);
        self.closing = channel
            .map(|channel| Box::new(Closing::answer(host, channel, path, self.dial.rtt(), ack)));
        Ok(())
    }
}
