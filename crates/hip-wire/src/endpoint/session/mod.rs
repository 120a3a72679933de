//! An association that holds keys: the R2-SENT and ESTABLISHED states.
//!
//! [`Session`] owns the parts, which have the state and the rules. It lends them to the module for each
//! kind of input: `dispatch` for timers, `receive` for UPDATEs, and `traffic` for reports of ESP.

mod dispatch;
mod idle_test;
mod inner;
mod keepalive;
mod keys;
mod liveness;
mod nat_timeout;
mod parts;
mod path;
mod pieces;
mod probe;
mod r2_sent;
mod receive;
mod registration;
mod reply;
mod stream;
mod timers;
mod traffic;
mod updates;

use alloc::boxed::Box;

use self::inner::InnerAddressing;
use self::keepalive::Keepalives;
use self::keys::Keys;
pub(super) use self::keys::{InitialKeys, Lifetime};
use self::liveness::Liveness;
use self::parts::Parts;
pub(super) use self::path::{CandidateExchange, PACING, read_locators};
use self::path::{PathManager, Route};
pub(super) use self::r2_sent::CachedR2;
use self::r2_sent::R2Sent;
use self::stream::Stream;
use self::updates::{Context, Inbox, Outbox};
use super::channel::Channel;
use super::client::Requester;
use super::host::Host;
use super::rtt::Rtt;
use super::server::{Grant, Registrar};
use super::{
    AssociationStatus, CloseReason, Event, PeerConfig, Received, Role, Sent, Service, Stage, State,
};
use crate::codec::packet::Packet;
use crate::codec::param::InnerAddresses;
use crate::{DropReason, Error, Hint, Instant, Path, SaKeys, placeholder};

/// The result of a base exchange.
pub(crate) struct Agreement {
    pub(super) role: Role,
    pub(super) channel: Channel,
    pub(super) path: Path,
    pub(super) keys: InitialKeys,
    pub(super) ice: Option<Box<CandidateExchange>>,
    pub(super) grant: Option<Box<Grant>>,
    /// Our services have changed since the R1 that the peer has answered.
    pub(super) has_old_offer: bool,
    pub(super) rtt: Rtt,
}

pub(crate) struct Session {
    role: Role,
    channel: Channel,
    established_at: Instant,
    r2_sent: R2Sent,
    keys: Keys,
    outbox: Outbox,
    inbox: Inbox,
    liveness: Liveness,
    path: PathManager,
    stream: Stream,
    keepalives: Keepalives,
    inner: InnerAddressing,
    registrar: Registrar,
    requester: Requester,
}

/// What a session asks of its association.
pub(crate) enum Outcome {
    /// Begin a new exchange.
    Unresponsive,
    /// We are on a new path, where the old keys may still work: hold a new exchange back.
    Retrying(Rtt),
    /// The keys cannot be replaced or moved: drop them, and begin a new exchange.
    Replace(CloseReason),
    /// The keys are past a hard limit: drop them, and begin a new exchange unless one is under way.
    KeysExpired,
    /// The first connectivity checks have all failed.
    NoPath,
    Expired(CloseReason),
}

/// An UPDATE that cannot be made has the same effect as one that is not answered.
impl From<Error> for Outcome {
    fn from(_: Error) -> Self {
        Self::Unresponsive
    }
}

impl Session {
    /// Makes the session and its outbound keys. A Responder's inbound keys are installed here.
    /// With a KEM, both come later.
    pub(super) fn open(
        host: &mut Host,
        agreement: Agreement,
        outbound_spi: u32,
        cached_r2: Option<CachedR2>,
    ) -> Result<(Box<Self>, Option<SaKeys>), DropReason> {
        let Agreement { role, channel, path, keys, ice, grant, has_old_offer, rtt } = agreement;
        let (keys, outbound) = Keys::new(host, role, channel.peer, keys, outbound_spi)?;
        if role == Role::Responder {
            // No R1 has said what the peer offers now.
            host.servers.set_offer(channel.peer, None);
        }
        let session = Self {
            role,
            established_at: host.now,
            r2_sent: R2Sent::new(host.now, rtt, cached_r2),
            keys,
            outbox: Outbox::new(host.now, path, rtt),
            inbox: Inbox::default(),
            liveness: Liveness::new(host.now, host.network.resumes()),
            path: PathManager::new(host, role, path, ice),
            stream: Stream::new(),
            // A dummy takes the Responder out of R2-SENT even if we have no data.
            keepalives: Keepalives::new(host.now, role == Role::Initiator),
            inner: InnerAddressing::default(),
            registrar: Registrar::new(&host.registry, channel.peer, grant, has_old_offer),
            requester: Requester::new(channel.peer),
            channel,
        };
        Ok((Box::new(session), outbound))
    }

    /// Ends the base exchange, and lets data flow if there is a path. `last` is the peer's I2 or R2.
    pub(super) fn start(&mut self, host: &mut Host, outbound: Option<SaKeys>, last: &Packet<'_>) {
        let (peer, path) = (self.channel.peer, self.verified_path());
        let (role, mut parts) = (self.role, self.lend(host));
        let cx = &mut parts.cx;
        match parts.r2_sent.cached() {
            Some(cached) => cx.host.events.send(peer, path, &cached.r2),
            None => registration::handle_response(
                cx,
                parts.path.route(),
                (last, path),
                Some(cx.host.now),
            ),
        }
        if let Some(keys) = outbound {
            cx.host.events.push(Event::InstallOutbound { peer, keys });
        }
        cx.liveness.defer_established();
        traffic::publish(&mut parts, role);
        if parts.path.reason().is_none() && role == Role::Initiator {
            parts.cx.host.events.push(Event::Progress { peer, stage: Stage::Checking });
        }
        parts.path.start(&mut parts.cx, last);
    }

    /// Removes the inbound keys. What remains can still protect CLOSE.
    #[allow(clippy::boxed_local, reason = "unboxing would copy it to the stack")]
    pub(super) fn end(self: Box<Self>, host: &mut Host) -> Channel {
        let (peer, path) = (self.channel.peer, self.verified_path());
        self.keys.remove_all(host);
        host.servers.end_lease(&mut host.events, peer);
        host.servers.permit(peer, None);
        self.registrar.end(host.now, &mut host.registry, &mut host.events, path);
        self.channel
    }

    pub(super) fn channel(&self) -> &Channel {
        &self.channel
    }

    pub(super) fn path(&self) -> &PathManager {
        &self.path
    }

    /// The latest path on which the peer has answered.
    pub(super) fn verified_path(&self) -> Path {
        self.route().verified()
    }

    pub(super) fn cached_r2(&self) -> Option<&CachedR2> {
        self.r2_sent.cached()
    }

    /// What the peer has from us as its server.
    pub(super) fn grant_mut(&mut self) -> Option<&mut Grant> {
        self.registrar.grant_mut()
    }

    pub(super) fn client_registration(&self) -> Option<super::Registration> {
        self.registrar.status(self.verified_path())
    }

    pub(super) fn is_responsive(&self) -> bool {
        self.liveness.is_responsive()
    }

    /// Whether the peer should have answered by now, and so may have lost the association.
    pub(super) fn is_overdue(&self) -> bool {
        !self.is_responsive() || self.outbox.has_overdue(self.route().paths())
    }

    pub(super) fn last_heard(&self) -> Instant {
        self.liveness.last_heard()
    }

    /// That of the path in use.
    pub(super) fn rtt(&self) -> Rtt {
        self.outbox.round_trips().get(self.route().current())
    }

    pub(super) fn seeks_first_path(&self) -> bool {
        self.path.reason().is_none()
    }

    pub(super) fn is_post_quantum(&self) -> bool {
        self.keys.kem().is_some()
    }

    pub(super) fn awaits_first_kem(&self) -> bool {
        self.keys.awaits_first_kem()
    }

    pub(super) fn can_register(&self, service: Service) -> bool {
        self.path.allows_registration() && self.requester.can_request(service)
    }

    pub(super) fn state(&self) -> State {
        let is_starting = self.seeks_first_path() || self.awaits_first_kem();
        match self.role {
            Role::Initiator if is_starting => State::I2Sent,
            _ if is_starting || !self.r2_sent.is_over() => State::R2Sent,
            _ => State::Established,
        }
    }

    pub(super) fn status(&self) -> Option<AssociationStatus> {
        Some(AssociationStatus {
            path_reason: self.path.reason().filter(|_| !self.awaits_first_kem())?,
            role: self.role,
            path: self.route().current(),
            path_mtu: self.route().mtu(),
            round_trip: self.rtt().smoothed(),
            locators: self.path.locators(),
            esp_suite: self.keys.suite(),
            dh_group: self.keys.dh_group(),
            post_quantum: self.is_post_quantum(),
            inbound_spi: self.keys.inbound_spi(),
            outbound_spi: self.keys.outbound_spi(),
            established_at: self.established_at,
            rekey_at: self.keys.rekey_at(),
        })
    }

    pub(super) fn reconfigured(&mut self) {
        self.path.reconfigured();
    }

    pub(super) fn rekey(&mut self, host: &mut Host, new_dh: bool) -> Result<(), Error> {
        self.keys.rekey(host, new_dh)
    }

    pub(super) fn request_inner_addresses(&mut self, wish: InnerAddresses) {
        self.inner.request(&mut self.outbox, wish);
    }

    pub(super) fn grant_inner_addresses(&mut self, addresses: InnerAddresses) {
        self.inner.grant(&mut self.outbox, addresses);
    }

    /// Data that waits for the first KEM counts as unanswered, so a peer that has rebooted is soon probed.
    pub(super) fn note_demand(&mut self, now: Instant) {
        if self.awaits_first_kem() {
            self.liveness.sent_data(now, 0);
        }
    }

    pub(super) fn record_sent(&mut self, host: &mut Host, sent: Sent) {
        traffic::record_sent(&mut self.lend(host), sent);
    }

    pub(super) fn record_received(&mut self, host: &mut Host, received: Received) {
        traffic::record_received(&mut self.lend(host), received);
    }

    pub(super) fn handle_update(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
        arrival: Path,
    ) -> Result<(), DropReason> {
        receive::handle_update(&mut self.lend(host), update, arrival)
    }

    pub(super) fn handle_hint(&mut self, host: &mut Host, hint: Hint) {
        match hint {
            Hint::TooBig(mtu) => {
                let is_ipv6 = self.route().current().remote.is_ipv6();
                self.path.route_mut().mtu_mut().too_big(host.now, mtu, is_ipv6);
            }
            Hint::StateLost | Hint::PortClosed => {
                // Our WebSocket may be a new one, and the peer follows only ESP there.
                if placeholder::is_server(self.route().current().remote.ip()) {
                    self.keepalives.request_dummy();
                }
                self.probe_quickly(host)
            }
            _ => {}
        }
    }

    /// Probes with a short timeout, at a limited rate.
    pub(super) fn probe_quickly(&mut self, host: &mut Host) {
        let mut parts = self.lend(host);
        if parts.is_working() {
            probe::send_quick(&mut parts.cx, parts.path);
        }
    }

    /// Whether a keepalive on this path shows a change, and so is worth verifying.
    pub(super) fn is_new_keepalive_path(&self, arrival: Path) -> bool {
        self.path.is_new_keepalive_path(&self.outbox, arrival)
    }

    /// For a keepalive whose signature is right.
    pub(super) fn handle_keepalive(&mut self, host: &mut Host, arrival: Path) {
        // A peer that has kept to the path of the base exchange may never have sent an UPDATE.
        let latest_id = self.inbox.latest_id().unwrap_or(u32::MAX);
        let Parts { mut cx, path, .. } = self.lend(host);
        path.handle_keepalive(&mut cx, arrival, latest_id);
    }

    pub(super) fn publish_grant(&mut self, host: &mut Host) {
        let Parts { mut cx, path, .. } = self.lend(host);
        registration::publish_grant(&mut cx, path.route());
    }

    pub(super) fn next_deadline(&mut self, host: &mut Host, peer: &PeerConfig) -> Option<Instant> {
        dispatch::next_deadline(&self.lend(host), peer)
    }

    /// Runs the timers that are due and the tasks that are pending, and reports what has changed.
    pub(super) fn advance(&mut self, host: &mut Host, peer: &PeerConfig) -> Option<Outcome> {
        self.keys.apply_config(host);
        let (role, mut parts) = (self.role, self.lend(host));
        let has_new_path = match dispatch::run(&mut parts, peer) {
            Ok(has_new_path) => has_new_path,
            Err(Outcome::Unresponsive) => {
                traffic::stop(&mut parts);
                let is_expired = parts.are_keys_expired();
                return Some(if is_expired { Outcome::KeysExpired } else { Outcome::Unresponsive });
            }
            Err(outcome) => return Some(outcome),
        };
        let Parts { cx, path, .. } = &mut parts;
        registration::publish_grant(cx, path.route());
        registration::publish_lease(cx, path.route());
        path.request_permission(cx.host, cx.keys);
        traffic::publish(&mut parts, role);
        (has_new_path && self.is_overdue()).then(|| Outcome::Retrying(self.rtt()))
    }

    fn route(&self) -> &Route {
        self.path.route()
    }

    fn lend<'a>(&'a mut self, host: &'a mut Host) -> Parts<'a> {
        let Self { channel, keys, outbox, liveness, registrar, requester, .. } = self;
        Parts {
            cx: Context { host, channel, keys, outbox, liveness, registrar, requester },
            path: &mut self.path,
            r2_sent: &mut self.r2_sent,
            inbox: &mut self.inbox,
            stream: &mut self.stream,
            keepalives: &mut self.keepalives,
            inner: &mut self.inner,
        }
    }
}
