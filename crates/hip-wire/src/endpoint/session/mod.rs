//! An association that holds keys: the R2-SENT and ESTABLISHED states.
//!
//! [`Session`] only dispatches packets, reports and timers. The state and the rules are in its parts.

mod inner;
mod keepalive;
mod keys;
mod liveness;
mod path;
mod probe;
mod registration;
mod timers;
mod updates;

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use self::inner::InnerAddressing;
use self::keepalive::Keepalives;
use self::keys::Keys;
pub(super) use self::keys::{InitialKeys, Lifetime};
use self::liveness::Liveness;
pub(super) use self::path::{CandidateExchange, PACING, read_locators};
use self::path::{PathAnswer, PathManager, PathUpdate, Route};
use self::timers::{PathTimer, Step, Task, Timer};
use self::updates::{
    Context, Delivery, Destination, Inbox, Outbox, Purpose, Request, Schedule, Sequencing, Timeout,
};
use super::challenges::Challenges;
use super::channel::{Channel, Echoes};
use super::client::Requester;
use super::config::CAN_TRAVERSE;
use super::host::Host;
use super::rtt::{RESPONSE_TIMEOUT, Rtt};
use super::server::{Grant, Registrar, RegistrationRequest};
use super::{
    AssociationStatus, CloseReason, Event, PeerConfig, Received, Role, Sent, Service, Stage, State,
    notify,
};
use crate::codec::packet::{Builder, Packet, PacketType};
use crate::codec::param::{Ack, HostId, InnerAddresses, MappedAddress, ParamType, RegFrom};
use crate::time::{earliest, is_due};
use crate::{DropReason, Error, Hint, HostIdentity, Instant, Path, SaKeys, Updates};

/// R2-SENT ends by itself once the Initiator must have given up on I2 (RFC 7401 §4.4.1).
const EXCHANGE_COMPLETE: Duration = Duration::from_secs(8);
const CHALLENGE_RESPONSE_TRIES: u32 = 3;
/// Leaves room for our signature and key to be longer than the peer's.
const MAX_AMPLIFICATION: usize = 3;

/// The result of a base exchange.
pub(crate) struct Agreement {
    pub(super) role: Role,
    pub(super) channel: Channel,
    pub(super) path: Path,
    pub(super) keys: InitialKeys,
    pub(super) ice: Option<Box<CandidateExchange>>,
    pub(super) grant: Option<Box<Grant>>,
    pub(super) rtt: Rtt,
}

/// The R2 that answered an I2, kept in case that I2 comes again.
pub(crate) struct CachedR2 {
    pub(super) i2_fingerprint: Vec<u8>,
    pub(super) r2: Vec<u8>,
}

pub(crate) struct Session {
    role: Role,
    channel: Channel,
    established_at: Instant,
    /// Kept until the Initiator shows that it has R2.
    cached_r2: Option<CachedR2>,
    r2_sent_until: Option<Instant>,
    keys: Keys,
    outbox: Outbox,
    inbox: Inbox,
    liveness: Liveness,
    path: PathManager,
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

/// What a new UPDATE asks of us.
struct PeerRequest<'a> {
    id: u32,
    arrival: Path,
    echoes: Echoes,
    challenges: Challenges,
    path: PathUpdate<'a>,
    registration: RegistrationRequest,
    begins_rekey: bool,
}

impl Session {
    /// Makes the session and its outbound keys. A Responder's inbound keys are installed here.
    pub(super) fn open(
        host: &mut Host,
        agreement: Agreement,
        outbound_spi: u32,
        cached_r2: Option<CachedR2>,
    ) -> Result<(Box<Self>, SaKeys), DropReason> {
        let Agreement { role, channel, path, keys, ice, grant, rtt } = agreement;
        let (keys, outbound) = Keys::new(host, role, channel.peer, keys, outbound_spi)?;
        if role == Role::Responder {
            // No R1 has said what the peer offers now.
            host.servers.set_offer(channel.peer, None);
        }
        let session = Self {
            role,
            established_at: host.now,
            r2_sent_until: cached_r2
                .as_ref()
                .map(|_| host.now + rtt.response_time(EXCHANGE_COMPLETE)),
            cached_r2,
            keys,
            outbox: Outbox::new(host.now, path, rtt),
            inbox: Inbox::default(),
            liveness: Liveness::new(host.now, host.network.resumes()),
            path: PathManager::new(host, role, path, ice),
            // A dummy takes the Responder out of R2-SENT even if we have no data.
            keepalives: Keepalives::new(host.now, role == Role::Initiator),
            inner: InnerAddressing::default(),
            registrar: Registrar::new(&host.registry, channel.peer, grant),
            requester: Requester::new(channel.peer),
            channel,
        };
        Ok((Box::new(session), outbound))
    }

    /// Ends the base exchange, and lets data flow if there is a path. `last` is the peer's I2 or R2.
    pub(super) fn start(&mut self, host: &mut Host, outbound: SaKeys, last: &Packet<'_>) {
        let (peer, path) = (self.channel.peer, self.verified_path());
        match &self.cached_r2 {
            Some(cached) => host.events.send(peer, path, &cached.r2),
            None => {
                let (mut cx, manager) = self.split(host);
                let asked_at = Some(cx.host.now);
                registration::handle_response(&mut cx, manager.route(), (last, path), asked_at);
            }
        }
        host.events.push(Event::InstallOutbound { peer, keys: outbound });
        self.liveness.defer_established();
        self.publish(host);
        if self.seeks_first_path() && self.role == Role::Initiator {
            host.events.push(Event::Progress { peer, stage: Stage::Checking });
        }
        let (mut cx, path) = self.split(host);
        path.start(&mut cx, last);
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
        self.cached_r2.as_ref()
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

    pub(super) fn can_register(&self, service: Service) -> bool {
        self.path.allows_registration() && self.requester.can_request(service)
    }

    pub(super) fn state(&self) -> State {
        match self.role {
            Role::Initiator if self.seeks_first_path() => State::I2Sent,
            _ if self.seeks_first_path() || self.r2_sent_until.is_some() => State::R2Sent,
            _ => State::Established,
        }
    }

    pub(super) fn status(&self) -> Option<AssociationStatus> {
        Some(AssociationStatus {
            path_reason: self.path.reason()?,
            role: self.role,
            path: self.route().current(),
            path_mtu: self.route().mtu(),
            round_trip: self.rtt().smoothed(),
            locators: self.path.locators(),
            esp_suite: self.keys.suite(),
            dh_group: self.keys.dh_group(),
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

    pub(super) fn record_sent(&mut self, host: &Host, sent: Sent) {
        self.liveness.sent_data(host.now, sent.bytes);
        self.keepalives.sent_data(host.now);
        self.path.route_mut().mtu_mut().sent(host.now, sent.longest);
        self.keys.record_sent(sent.bytes);
    }

    pub(super) fn record_received(&mut self, host: &mut Host, received: Received) {
        let rtt = self.rtt();
        if !self.change_keys(|keys| keys.record_received(host, rtt, received))
            || self.are_keys_expired(host)
        {
            return;
        }
        // ESP from our relay does not say where it came from before.
        let current = self.route().current();
        let is_on_path = received.path == Path { beyond: None, ..current };
        self.keepalives.received(host.now, &self.liveness, received.bytes);
        self.record_heard(host, if is_on_path { current } else { received.path }, received.bytes);
        if is_on_path && !self.liveness.may_predate_hint(host.now) && !self.keys.are_nearly_spent()
        {
            self.outbox.record_heard(host.now, self.route().paths());
            self.path.clear_suspicion();
        }
        if received.bytes > 0 {
            self.liveness.received_data(host.now);
        }
        if !is_on_path {
            let (mut cx, path) = self.split(host);
            path.handle_off_path_esp(&mut cx, received.path);
        }
    }

    pub(super) fn handle_hint(&mut self, host: &mut Host, hint: Hint) {
        match hint {
            Hint::TooBig(mtu) => {
                let is_ipv6 = self.route().current().remote.is_ipv6();
                self.path.route_mut().mtu_mut().too_big(host.now, mtu, is_ipv6);
            }
            Hint::StateLost | Hint::PortClosed => self.probe_quickly(host),
            _ => {}
        }
    }

    /// Probes with a short timeout, at a limited rate.
    pub(super) fn probe_quickly(&mut self, host: &mut Host) {
        if self.is_working() {
            let (mut cx, path) = self.split(host);
            probe::send_quick(&mut cx, path);
        }
    }

    /// Whether a keepalive on this path shows a change, and so is worth verifying.
    pub(super) fn is_new_keepalive_path(&self, arrival: Path) -> bool {
        self.path.is_new_keepalive_path(&self.outbox, arrival)
    }

    /// For a keepalive whose signature is right.
    pub(super) fn handle_keepalive(&mut self, host: &mut Host, arrival: Path) {
        if let Some(latest_id) = self.inbox.latest_id() {
            let (mut cx, path) = self.split(host);
            path.handle_keepalive(&mut cx, arrival, latest_id);
        }
    }

    pub(super) fn publish_grant(&mut self, host: &mut Host) {
        let path = self.verified_path();
        self.registrar.publish(host.now, &mut host.registry, &mut host.events, path);
    }

    pub(super) fn next_deadline(&self, host: &Host, peer: &PeerConfig) -> Option<Instant> {
        timers::running(self.is_working())
            .filter_map(|timer| self.deadline(timer, host, peer))
            .min()
    }

    /// Runs the timers that are due and the tasks that are pending, and reports what has changed.
    pub(super) fn advance(&mut self, host: &mut Host, peer: &PeerConfig) -> Option<Outcome> {
        self.keys.apply_config(host);
        let mut has_new_path = false;
        let result = timers::steps().try_for_each(|(step, needs_working)| match step {
            _ if needs_working && !self.is_working() => Ok(()),
            Step::Timeout(timer) if is_due(self.deadline(timer, host, peer), host.now) => {
                self.handle_timeout(timer, host, peer)
            }
            Step::Timeout(_) => Ok(()),
            Step::Poll(task) => self.run(task, host, peer, &mut has_new_path),
        });
        if let Err(Outcome::Unresponsive) = result {
            self.set_unresponsive(host);
            if self.are_keys_expired(host) {
                return Some(Outcome::KeysExpired);
            }
        }
        if result.is_err() {
            return result.err();
        }
        self.publish_grant(host);
        let (mut cx, path) = self.split(host);
        registration::publish_lease(&mut cx, path.route());
        self.path.request_permission(host, &self.keys);
        self.publish(host);
        (has_new_path && self.is_overdue()).then(|| Outcome::Retrying(self.rtt()))
    }

    fn deadline(&self, timer: Timer, host: &Host, peer: &PeerConfig) -> Option<Instant> {
        match timer {
            Timer::Inactivity => {
                self.liveness.expiry(host.config.idle_timeout.filter(|_| !peer.persistent))
            }
            Timer::KeyExpiry => Some(self.keys.expiry(host, self.is_responsive())),
            Timer::Rekey => self.keys.rekey_deadline(host),
            Timer::RekeyStall => self.keys.stall_deadline(),
            Timer::RetiredKeys => self.keys.retired_deadline(),
            Timer::R2Sent => self.r2_sent_until,
            Timer::NoRoute if self.seeks_first_path() || !self.is_responsive() => None,
            Timer::NoRoute => Some(self.route().no_route_since()? + RESPONSE_TIMEOUT),
            Timer::Unverified => self.route().unverified_deadline(self.rtt()),
            Timer::Retransmit => self.outbox.deadline(),
            Timer::Probe if !self.may_probe(true) => None,
            Timer::Probe => self.liveness.failure_deadline(
                self.rtt(),
                self.path.has_spare(),
                self.route().is_behind_nat(),
            ),
            Timer::IdleProbe if !self.may_probe(false) => None,
            Timer::IdleProbe => self.idle_probe_deadline(host, peer),
            Timer::MtuRound => self.route().mtu_deadline(),
            Timer::DataAck => self.keepalives.ack_deadline(self.rtt(), self.path.has_spare()),
            Timer::Keepalive => Some(self.liveness.last_sent() + self.keepalive_interval(peer)?),
            Timer::RelayKeepalive | Timer::Registration | Timer::Permissions if !CAN_TRAVERSE => {
                None
            }
            Timer::RelayKeepalive => {
                let is_needed =
                    self.path.needs_relay_keepalive(host, self.requester.is_relay_client());
                self.keepalives.notify_deadline(peer.keepalive).filter(|_| is_needed)
            }
            Timer::Registration => {
                registration::request_deadline(host, self.channel.peer, &self.outbox)
            }
            Timer::Permissions => {
                registration::permissions_deadline(host, self.channel.peer, &self.outbox)
            }
            Timer::Grant => self.registrar.deadline(),
            Timer::Path(timer) => self.path.deadline(timer, host, &self.outbox, &self.liveness),
        }
    }

    fn handle_timeout(
        &mut self,
        timer: Timer,
        host: &mut Host,
        peer: &PeerConfig,
    ) -> Result<(), Outcome> {
        let (mut cx, path) = self.split(host);
        match timer {
            Timer::Inactivity => return Err(Outcome::Expired(self.liveness.expiry_reason())),
            Timer::KeyExpiry => return Err(Outcome::KeysExpired),
            Timer::Rekey => self.keys.rekey(host, true)?,
            Timer::RekeyStall => return Err(Outcome::Replace(CloseReason::RekeyStalled)),
            Timer::RetiredKeys => self.keys.remove_retired(host),
            Timer::R2Sent => self.r2_sent_until = None,
            Timer::NoRoute | Timer::Unverified => return Err(Outcome::Unresponsive),
            Timer::Retransmit => self.retransmit(host, peer)?,
            Timer::Probe => probe::send_urgent(&mut cx, path)?,
            Timer::IdleProbe => probe::send_idle(&mut cx, path.route(), peer.persistent)?,
            Timer::MtuRound => path.route_mut().mtu_mut().handle_timeout(),
            Timer::DataAck | Timer::Keepalive => self.keepalives.request_dummy(),
            Timer::RelayKeepalive | Timer::Registration | Timer::Permissions if !CAN_TRAVERSE => {}
            Timer::RelayKeepalive => {
                let path = self.path.relay_keepalive_path(host);
                self.keepalives.send_notify(host, &self.channel, path)?;
            }
            Timer::Registration => registration::send_request(&mut cx, path)?,
            Timer::Permissions => registration::send_permissions(&mut cx, path.route())?,
            Timer::Grant => self.publish_grant(host),
            Timer::Path(PathTimer::FirstPath) => return Err(Outcome::NoPath),
            Timer::Path(timer) => path.handle_timeout(timer, &mut cx)?,
        }
        Ok(())
    }

    fn run(
        &mut self,
        task: Task,
        host: &mut Host,
        peer: &PeerConfig,
        has_new_path: &mut bool,
    ) -> Result<(), Outcome> {
        let (updates, has_r2) = (self.channel.profile().updates(), self.r2_sent_until.is_none());
        let (mut cx, path) = self.split(host);
        match task {
            Task::RefreshPath => *has_new_path = path.refresh(&mut cx, peer),
            Task::Renew => {
                if updates == Updates::Bare
                    && (self.path.has_pending_move()
                        || self.outbox.has_used_ids_of_one_byte()
                        || is_due(self.keys.rekey_deadline(host), host.now))
                {
                    return Err(Outcome::Replace(CloseReason::Renewed));
                }
            }
            Task::SendPathUpdates => path.send_pending(&mut cx, has_r2)?,
            Task::RequestPermission => self.path.request_permission(host, &self.keys),
            Task::SendRekey => {
                let is_on_its_way = match updates {
                    Updates::All => self.outbox.has(Purpose::Rekey),
                    _ => self.outbox.has_spi_offer(),
                };
                if self.keys.awaits_ack() && !is_on_its_way {
                    self.send(host, &mut self.new_update(host), Purpose::Rekey, Delivery::VITAL)?;
                }
            }
            Task::CancelRegistration if !CAN_TRAVERSE => {}
            Task::CancelRegistration => registration::send_cancellation(&mut cx, path.route())?,
            Task::ProbeAfterResume => {
                // While we slept, the peer may have dropped the association and a NAT its mapping.
                if self.liveness.has_resumed(host.network.resumes()) {
                    self.probe_quickly(host);
                }
            }
            Task::SendOtherUpdates if has_r2 => self.send_other_updates(host)?,
            Task::SendOtherUpdates => {}
        }
        Ok(())
    }

    fn send_other_updates(&mut self, host: &mut Host) -> Result<(), Error> {
        let (mut cx, path) = self.split(host);
        path.check_spares(&mut cx)?;
        if let Some(mut update) = self
            .registrar
            .take_new_offer(&host.registry, || self.channel.start(host, PacketType::UPDATE))
        {
            self.send(host, &mut update, Purpose::Offer, Delivery::NORMAL)?;
        }
        while let Some((mut update, purpose)) =
            self.inner.next_update(&self.outbox, || self.new_update(host))
        {
            self.send(host, &mut update, purpose, Delivery::VITAL)?;
        }
        let (mut cx, path) = self.split(host);
        path.route_mut().probe_mtu(&mut cx)
    }

    fn retransmit(&mut self, host: &mut Host, peer: &PeerConfig) -> Result<(), Outcome> {
        let (mut cx, path) = self.split(host);
        while let Some(timeout) = cx.outbox.next_timeout(cx.host.now, path.route().paths()) {
            match timeout {
                Timeout::Resend(request, is_suspect) => {
                    path.retransmit(&mut cx, peer, &request, is_suspect)
                }
                Timeout::GiveUp(Request { purpose, delivery, .. }) => {
                    path.handle_loss(purpose);
                    if delivery.is_vital_on(path.route().paths()) {
                        return Err(Outcome::Unresponsive);
                    }
                    if purpose == Purpose::Permit {
                        cx.host.servers.renew_now(cx.host.now);
                    }
                }
            }
        }
        Ok(())
    }

    fn may_probe(&self, is_urgent: bool) -> bool {
        probe::is_useful(self.route(), &self.outbox, is_urgent)
    }

    /// A relay and its client may use NOTIFY alone.
    fn keepalive_interval(&self, peer: &PeerConfig) -> Option<Duration> {
        let is_relay = self.requester.is_relay_client() || self.registrar.relays();
        peer.keepalive
            .interval(peer.persistent || self.path.needs_keepalive())
            .filter(|_| !is_relay)
    }

    fn idle_probe_deadline(&self, host: &Host, peer: &PeerConfig) -> Option<Instant> {
        let answers = self.keepalive_interval(peer).filter(|_| peer.persistent);
        let is_expected = self.registrar.expects_client(&host.registry, self.liveness.last_heard())
            || self.keepalives.is_peer_sending();
        let expected = answers
            .map(keepalive::answer_interval)
            .or(is_expected.then_some(keepalive::EXPECTED_WITHIN));
        let has_data_since = |at| self.liveness.carried_data_since(at);
        earliest([
            self.liveness.idle_deadline(self.rtt(), expected, peer.persistent),
            self.outbox.round_trips().refresh_deadline(self.route().current(), has_data_since),
        ])
    }

    fn set_unresponsive(&mut self, host: &mut Host) {
        let peer = self.channel.peer;
        self.path.reset(host, &mut self.outbox);
        host.servers.end_lease(&mut host.events, peer);
        self.outbox.cancel_any(|_| true);
        if self.liveness.set_unresponsive(host.now) {
            self.path.route_mut().publish(host, peer, false);
            host.events.push(Event::Unresponsive { peer, has_route: self.route().has_route() });
        }
    }

    /// Tells the caller how to send ESP, whether to send a dummy, and that data can flow.
    fn publish(&mut self, host: &mut Host) {
        let (peer, is_working) = (self.channel.peer, self.is_working());
        self.path.route_mut().publish(host, peer, is_working);
        if !self.seeks_first_path() && self.keepalives.take_dummy() {
            self.liveness.sent_anything(host.now);
            host.events.push(Event::SendDummy { peer });
        }
        if is_working && self.liveness.take_established() {
            host.events.push(Event::Established { peer, role: self.role });
        }
    }

    pub(super) fn handle_update(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
        arrival: Path,
    ) -> Result<(), DropReason> {
        self.channel.verify_mac(update)?;
        let sequencing = Sequencing::read(update, arrival, &self.inbox, &self.outbox);
        if let Ok(Sequencing { id, new_id: None, acks }) = &sequencing
            && acks.is_empty()
        {
            if let Some(kind) = update.unknown_critical() {
                return Err(DropReason::UnknownCritical(kind));
            }
            self.repeat_ack(host, update, *id, arrival);
            // With a SEQ, it may be the peer's own retransmission, which says nothing of the round trip.
            let is_new = id.is_none() && self.handle_late_acks(host, update, arrival)?;
            return if is_new { Ok(()) } else { Err(DropReason::Replayed) };
        }
        update.verify_signature(host.crypto.provider(), &self.channel.identity)?;
        sequencing
            .and_then(|sequencing| self.process_update(host, update, sequencing, arrival))
            .inspect_err(|&reason| notify::report_refusal(host, update, arrival, reason))
    }

    /// For ACKs of UPDATEs that are answered, cancelled or given up. Returns whether one is no replay.
    fn handle_late_acks(
        &mut self,
        host: &Host,
        update: &Packet<'_>,
        arrival: Path,
    ) -> Result<bool, DropReason> {
        let Ack(mut ids) = update.require()?;
        ids.retain(|&id| self.outbox.record_late_ack(id, host.now));
        if !ids.is_empty() {
            self.record_heard(host, arrival, update.bytes().len() as u64);
            self.record_control_heard(host.now, arrival);
        }
        Ok(!ids.is_empty())
    }

    /// For an UPDATE whose MAC and signature are right.
    fn process_update(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
        Sequencing { id, new_id, acks }: Sequencing,
        arrival: Path,
    ) -> Result<(), DropReason> {
        if let Some(kind) = update.unknown_critical() {
            return Err(DropReason::UnknownCritical(kind));
        }
        if update.has(ParamType::ENCRYPTED) {
            // Even where we expect nothing in it, it may hide a critical parameter.
            self.channel.keys.decrypt(update)?;
        }
        let host_id = update.get::<HostId<'_>>()?;
        if host_id.is_some_and(|id| HostIdentity::from(id) != self.channel.identity) {
            return Err(DropReason::HitMismatch);
        }
        let path = self.path.read_update(&self.channel, update, arrival)?;
        let echoes = Echoes::requested_in(update)?;
        let registration = self.registrar.read_request(update)?;
        // The last thing that can refuse the packet, so that a refused one is no sign of life.
        let begins_rekey =
            new_id.is_some() && self.change_keys(|keys| keys.handle_esp_info(host, update))?;

        self.record_heard(host, arrival, update.bytes().len() as u64);
        let (mut registered_at, mut acks_response) = (None, false);
        for id in acks {
            if let Some(request) = self.outbox.acknowledge(id, host.now) {
                if request.purpose == Purpose::Register {
                    registered_at = Some(request.sent_at);
                }
                acks_response |= matches!(request.purpose, Purpose::ChallengeResponse(_));
                self.handle_ack(host, &request);
            }
        }
        self.record_control_heard(host.now, arrival);
        let (mut cx, manager) = self.split(host);
        registration::handle_response(&mut cx, manager.route(), (update, arrival), registered_at);
        let challenges = Challenges::posed_in(update);
        let Some(id) = new_id else {
            self.repeat_ack(host, update, id, arrival);
            // A middlebox that challenges every packet must not keep us talking.
            if !challenges.is_empty() && !acks_response {
                self.answer_challenges(host, &challenges, arrival)?;
            }
            return Ok(());
        };
        self.inner.handle_update(&mut host.events, update, id);
        let request =
            PeerRequest { id, arrival, echoes, challenges, path, registration, begins_rekey };
        let reply = self.answer(host, update, request);
        self.inbox.record(id, reply.as_ref().ok().map(|reply| (arrival, reply.clone())));
        self.change_keys(|keys| keys.finish_if_acknowledged(host));
        Ok(reply.map(drop)?)
    }

    fn handle_ack(&mut self, host: &mut Host, request: &Request<Purpose>) {
        let (mut cx, path) = self.split(host);
        path.handle_ack(&mut cx, request);
        self.inner.handle_ack(request.purpose);
        match request.purpose {
            Purpose::Permit => host.servers.permissions_acknowledged(self.channel.peer, host.now),
            Purpose::Probe | Purpose::IdleProbe | Purpose::Register => {
                self.liveness.probed(host.now);
                self.keepalives.forget_peers_keepalives();
                // If a NAT has changed our address, it is ESP that makes the peer follow.
                self.keepalives.request_dummy();
            }
            _ => {}
        }
        let rtt = self.rtt();
        if request.offered_spi.is_some_and(|spi| self.keys.handle_ack(host.now, rtt, spi)) {
            self.outbox.cancel(Purpose::Rekey);
            self.change_keys(|keys| keys.finish_if_acknowledged(host));
        }
    }

    /// Sends the ACK, and returns it. Where a request of ours goes the same way, one packet holds both.
    fn answer(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
        request: PeerRequest<'_>,
    ) -> Result<Vec<u8>, Error> {
        let PeerRequest { id, arrival, echoes, challenges, .. } = request;
        let mut reply = self.new_update(host);
        echoes.answer_in(reply.push(&Ack(vec![id])));
        challenges.answer_in(host, &mut reply);
        if echoes.is_nonce() {
            self.keepalives.probed(host.now, &self.liveness);
            self.liveness.probed(host.now);
        }
        if self.path.allows_registration() {
            self.registrar.answer(
                host.now,
                &host.registry,
                request.registration,
                arrival,
                &mut reply,
            );
        }
        let has_locators = request.path.has_locators();
        let (mut cx, path) = self.split(host);
        match path.answer(&mut cx, (id, update, arrival), request.path, &mut reply)? {
            PathAnswer::Sent(reply) => return Ok(reply),
            PathAnswer::Unchanged if request.begins_rekey && self.verified_path() == arrival => {
                return self.send(host, &mut reply, Purpose::Rekey, Delivery::VITAL);
            }
            PathAnswer::Unchanged | PathAnswer::CheckingElsewhere => {}
        }
        if echoes.is_nonce() || has_locators || !challenges.is_empty() {
            // A HIP firewall that is new to the path needs our SPI and our key.
            host.add_host_id(reply.push(&self.keys.unchanged_info()));
        }
        let reply = self.channel.seal(host, &mut reply)?;
        host.events.send(self.channel.peer, arrival, &reply);
        Ok(reply)
    }

    fn answer_challenges(
        &mut self,
        host: &mut Host,
        challenges: &Challenges,
        path: Path,
    ) -> Result<(), Error> {
        let mut update = self.new_update(host);
        challenges.answer_in(host, &mut update);
        let delivery = Delivery {
            to: Destination::Path(path),
            schedule: Schedule::tries(CHALLENGE_RESPONSE_TRIES),
            is_expendable: true,
            ..Delivery::NORMAL
        };
        self.send(host, &mut update, Purpose::ChallengeResponse(path), delivery).map(drop)
    }

    /// A repeated UPDATE may mean that our ACK was lost, so it gets another and nothing else.
    /// Its challenges go unanswered, because anyone could have replayed it.
    fn repeat_ack(&mut self, host: &mut Host, update: &Packet<'_>, id: Option<u32>, arrival: Path) {
        let Some(id) = id.filter(|_| self.inbox.allows_repeat(host.now)) else { return };
        let reply = self.inbox.cached_reply(id, arrival).or_else(|| {
            // Beyond the window we cannot know that it was processed, so we must not say so.
            self.inbox.is_in_window(id).then_some(())?;
            let mut reply = self.new_update(host);
            Echoes::requested_in(update).ok()?.answer_in(&mut reply);
            if self.registrar.relays() {
                reply.push(&RegFrom(arrival.remote));
            }
            if update.has(ParamType::CANDIDATE_PRIORITY) {
                reply.push(&MappedAddress(arrival.origin()));
            }
            self.channel.seal(host, reply.push(&Ack(vec![id]))).ok()
        });
        // The peer could repeat an id in a far shorter packet, and give another's address.
        let is_safe = |reply: &Vec<u8>| {
            self.path.is_active(arrival.remote)
                || reply.len() <= MAX_AMPLIFICATION * update.bytes().len()
        };
        if let Some(reply) = reply.filter(is_safe) {
            host.events.send(self.channel.peer, arrival, &reply);
        }
    }

    /// For an authenticated packet that is no replay.
    fn record_heard(&mut self, host: &Host, arrival: Path, len: u64) {
        self.r2_sent_until = None;
        // The Initiator answers R2 at once, unless that is lost.
        if self.cached_r2.take().is_some() {
            let (path, time) = (self.verified_path(), host.now - self.established_at);
            self.outbox.round_trips_mut().update(path, Duration::ZERO, time);
        }
        self.path.route_mut().record_heard(host, &mut self.liveness, arrival, len);
    }

    /// After the ACKs in an UPDATE that is no replay, the other requests on its path get more time.
    fn record_control_heard(&mut self, now: Instant, arrival: Path) {
        if arrival == self.route().current() {
            self.outbox.record_heard(now, self.route().paths());
        }
    }

    /// Runs `change`, and follows up if it has switched to new SAs.
    fn change_keys<T>(&mut self, change: impl FnOnce(&mut Keys) -> T) -> T {
        let old_spi = self.keys.inbound_spi();
        let result = change(&mut self.keys);
        if self.keys.inbound_spi() != old_spi {
            self.outbox.cancel(Purpose::Rekey);
            // Lets the peer drop its old keys even if we have no data.
            self.keepalives.request_dummy();
        }
        result
    }

    fn are_keys_expired(&self, host: &Host) -> bool {
        self.keys.expiry(host, self.is_responsive()) <= host.now
    }

    fn is_working(&self) -> bool {
        self.is_responsive() && self.route().has_route()
    }

    fn route(&self) -> &Route {
        self.path.route()
    }

    fn new_update(&self, host: &Host) -> Builder {
        self.channel.start(host, PacketType::UPDATE)
    }

    fn send(
        &mut self,
        host: &mut Host,
        update: &mut Builder,
        purpose: Purpose,
        delivery: Delivery,
    ) -> Result<Vec<u8>, Error> {
        let (mut cx, path) = self.split(host);
        cx.send(path.route().paths(), update, purpose, delivery)
    }

    /// The path manager, and what it needs of the other parts.
    fn split<'a>(&'a mut self, host: &'a mut Host) -> (Context<'a>, &'a mut PathManager) {
        let Self { channel, keys, outbox, liveness, registrar, requester, path, .. } = self;
        (
            Context {
                host,
                channel,
                keys,
                outbox,
                liveness,
                requester,
                relays_for_peer: registrar.relays(),
            },
            path,
        )
    }
}
