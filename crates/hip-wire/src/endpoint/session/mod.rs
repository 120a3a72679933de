//! An association that holds keys: the R2-SENT and ESTABLISHED states.

mod credit;
mod ice;
mod inner;
mod keepalive;
mod lifetime;
mod liveness;
mod locators;
mod mobility;
mod mtu;
mod outbox;
mod registrar;
mod rekey;
mod requester;
mod route;
mod update;
mod verification;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use self::credit::Credit;
pub(super) use self::ice::{Candidates, Ice, PACING};
use self::inner::Inner;
use self::keepalive::RelayKeepalive;
pub(super) use self::lifetime::Lifetime;
use self::liveness::Liveness;
use self::locators::Locators;
use self::mobility::Mobility;
use self::mtu::PathMtu;
use self::outbox::Outbox;
pub(super) use self::registrar::Petition;
use self::rekey::EspState;
use self::route::Route;
use self::update::Inbox;
use self::verification::Verification;
pub(super) use self::verification::read_locators;
use super::channel::Channel;
use super::config::CAN_SERVE;
use super::handshake::CachedR2;
use super::host::Host;
use super::server::Grant;
use super::timing::RESPONSE_TIMEOUT;
use super::{
    AssociationStatus, CloseReason, Event, MoveCause, PathReason, PeerConfig, Received, Role, Sent,
    Service, Stage, State,
};
use crate::codec::param::LocatorSet;
use crate::crypto::DhKey;
use crate::time::{earliest, is_due};
use crate::{
    DhGroup, DropReason, Error, EspSuite, Instant, Keymat, Path, RegType, SaKeys, Updates,
};

/// R2-SENT ends by itself once the Initiator must have given up on I2 (RFC 7401 §4.4.1).
const EXCHANGE_COMPLETE: Duration = Duration::from_secs(8);

/// What a base exchange settles.
pub(super) struct Agreement {
    pub(super) role: Role,
    pub(super) channel: Channel,
    pub(super) path: Path,
    pub(super) keymat: Keymat,
    pub(super) keymat_index: u16,
    pub(super) dh_group: DhGroup,
    pub(super) dh_key: Arc<dyn DhKey>,
    pub(super) peer_dh_value: Vec<u8>,
    pub(super) esp_suite: EspSuite,
    pub(super) lifetime: Lifetime,
    pub(super) inbound_spi: u32,
    pub(super) ice: Option<Box<Ice>>,
    pub(super) grant: Option<Box<Grant>>,
}

pub(super) struct Session {
    role: Role,
    pub(super) channel: Channel,
    established_at: Instant,
    /// Kept until the Initiator shows that it has R2.
    pub(super) cached_r2: Option<CachedR2>,
    r2_sent_until: Option<Instant>,
    esp: EspState,
    outbox: Outbox,
    inbox: Inbox,
    liveness: Liveness,
    route: Route,
    locators: Locators,
    mobility: Mobility,
    verification: Verification,
    credit: Credit,
    mtu: PathMtu,
    owes_dummy: bool,
    keepalive: RelayKeepalive,
    inner: Inner,
    ice: Option<Box<Ice>>,
    /// What the peer has from us as its server, and the latest offer of ours that it knows.
    pub(super) grant: Option<Box<Grant>>,
    offer_epoch: u64,
    /// What the peer may hold for us as our server, and by which types we asked for it.
    registered: Option<(Service, Vec<RegType>)>,
    /// The first service that we asked it for, to which this session must keep (RFC 9028 §7.8).
    pub(super) committed_to: Option<Service>,
}

/// What a session asks of its association.
pub(super) enum Verdict {
    /// Begin a new exchange.
    Unresponsive,
    /// We are on a new path, where the old keys may still serve: hold a new exchange back.
    Retrying,
    /// The keys cannot be replaced or moved: drop them, and begin a new exchange.
    Replace(CloseReason),
    /// The keys are past a hard limit: drop them, and begin a new exchange unless one is under way.
    KeysExpired,
    /// The first connectivity checks have all failed.
    NoPath,
    Expired(CloseReason),
}

impl Session {
    /// Makes the session and its outbound keys. A Responder's inbound keys are installed here.
    pub(super) fn open(
        host: &mut Host,
        agreement: Agreement,
        outbound_spi: u32,
        cached_r2: Option<CachedR2>,
    ) -> Result<(Box<Self>, SaKeys), DropReason> {
        let Agreement { role, channel, path, keymat, keymat_index, esp_suite, inbound_spi, .. } =
            agreement;
        let (peer, lifetime) = (channel.peer, agreement.lifetime);
        let next_index =
            keymat.index_after_esp(keymat_index, esp_suite).ok_or(DropReason::BadEspInfo)?;
        let outbound =
            keymat.draw_esp(keymat_index, esp_suite, channel.own_hit(host), outbound_spi)?;
        if role == Role::Responder {
            let keys = keymat.draw_esp(keymat_index, esp_suite, peer, inbound_spi)?;
            host.spis.insert(inbound_spi, peer);
            host.events.push(Event::InstallInbound { peer, keys: lifetime.limit(keys) });
            // No R1 has said what the peer offers now.
            host.servers.get_mut(peer).into_iter().for_each(|server| server.offer = None);
        }
        let source = rekey::KeySource {
            keymat,
            next_index,
            dh_group: agreement.dh_group,
            dh_key: agreement.dh_key,
            peer_dh_value: agreement.peer_dh_value,
        };
        let session = Self {
            role,
            channel,
            established_at: host.now,
            r2_sent_until: cached_r2.as_ref().map(|_| host.now + EXCHANGE_COMPLETE),
            cached_r2,
            esp: EspState::new(host, source, esp_suite, lifetime, inbound_spi, outbound_spi),
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            liveness: Liveness::new(host),
            route: Route::new(path),
            locators: Locators::new(path.remote),
            mobility: Mobility::new(host, path),
            verification: Verification::default(),
            credit: Credit::new(host.now),
            mtu: PathMtu::new(host.network.first_hop_mtu(path)),
            // Takes the Responder out of R2-SENT even if we have nothing to say.
            owes_dummy: role == Role::Initiator,
            keepalive: RelayKeepalive::default(),
            inner: Inner::default(),
            ice: agreement.ice,
            grant: agreement.grant,
            offer_epoch: host.registry.offer_epoch,
            registered: None,
            committed_to: None,
        };
        Ok((Box::new(session), lifetime.limit(outbound)))
    }

    pub(super) fn start_sending(&mut self, host: &mut Host, keys: SaKeys) {
        let peer = self.channel.peer;
        host.events.push(Event::InstallOutbound { peer, keys });
        if self.uses_ice() {
            (self.route.stranded_since, self.liveness.has_revived) = (Some(host.now), true);
            if self.role == Role::Initiator {
                host.events.push(Event::Progress { peer, stage: Stage::Checking });
            }
            return self.begin_round(host);
        }
        self.publish_path(host);
        self.pay_dummy(host);
        host.events.push(Event::Established { peer, role: self.role });
    }

    /// For a LOCATOR_SET in I2 or R2 (RFC 8047 §4.2.8).
    pub(super) fn take_first_locators(&mut self, host: &mut Host, set: &LocatorSet<'_>) {
        if !self.uses_ice()
            && let Some(wanted) = self.take_locators(host, set, None, self.route.path)
        {
            // If the check cannot be made, the path of the exchange stays.
            self.check(host, wanted, Some(MoveCause::Peer)).ok();
        }
    }

    /// The latest path on which the peer has answered.
    pub(super) fn verified_path(&self) -> Path {
        self.route.verified_path
    }

    /// The address by which to tell the peer from a clone of it.
    pub(super) fn origin(&self) -> SocketAddr {
        self.ice.as_ref().map_or(self.route.verified_path.remote, |ice| ice.origin)
    }

    /// Whether a packet that came this way came from an address at which the peer has answered.
    pub(super) fn is_at(&self, arrival: Path) -> bool {
        arrival.remote == self.route.verified_path.remote || self.locators.is_active(arrival.remote)
    }

    /// Whether we have left the address that the session began on.
    pub(super) fn has_moved(&self) -> bool {
        self.route.previous.is_some()
    }

    /// The peer's other addresses that have answered.
    pub(super) fn spare_paths(&self) -> impl Iterator<Item = Path> {
        self.route
            .alternatives()
            .map(|candidate| candidate.path)
            .filter(|path| self.locators.is_active(path.remote))
    }

    pub(super) fn reconfigured(&mut self) {
        self.route.needs_survey = true;
    }

    /// Removes the inbound keys. What remains can still protect CLOSE.
    #[allow(clippy::boxed_local, reason = "unboxing would copy it to the stack")]
    pub(super) fn end(self: Box<Self>, host: &mut Host) -> Channel {
        self.esp.release(host);
        self.end_lease(host);
        host.servers.permit(self.channel.peer, None);
        if CAN_SERVE && let Some(grant) = self.grant {
            grant.end(host, self.channel.peer, self.route.verified_path);
        }
        self.channel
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
            path_reason: self
                .ice
                .as_ref()
                .map_or(Some(PathReason::Unassisted), |ice| ice.reason)?,
            role: self.role,
            path: self.route.path,
            path_mtu: self.mtu.limit(),
            locators: self
                .ice
                .as_ref()
                .map_or_else(|| self.locators.status(), |ice| ice.locators(self.route.path)),
            esp_suite: self.esp.suite,
            dh_group: self.esp.source.dh_group,
            inbound_spi: self.esp.inbound_spi,
            outbound_spi: self.esp.outbound_spi,
            established_at: self.established_at,
            rekey_at: self.esp.rekey_at(),
        })
    }

    pub(super) fn record_sent(&mut self, host: &mut Host, sent: Sent) {
        self.liveness.sent_data(host.now);
        self.mtu.sent(host.now, sent.longest);
        self.esp.sent = self.esp.sent.saturating_add(sent.bytes);
    }

    pub(super) fn record_received(&mut self, host: &mut Host, received: Received) {
        if !self.credit_inbound_spi(host, received) || self.are_keys_expired(host) {
            return;
        }
        // ESP from our relay does not say where it came from before.
        let is_on_path = received.path == Path { beyond: None, ..self.route.path };
        self.heard_from_peer(
            host,
            if is_on_path { self.route.path } else { received.path },
            received.bytes,
        );
        if received.bytes > 0 {
            self.liveness.received_data(host.now);
        }
        match self.ice {
            _ if is_on_path => {}
            Some(_) => self.doubt_pair(host.now),
            None => self.follow_source(host, received.path),
        }
    }

    pub(super) fn deadline(&self, host: &Host, peer: &PeerConfig) -> Option<Instant> {
        let always = earliest([
            self.expiry(&host.config, peer).map(|(at, _)| at),
            Some(self.esp.expiry()),
            self.outbox.deadline(),
            self.locators.deadline(),
            self.ice_deadline(host),
            self.grant.as_ref().and_then(|grant| grant.deadline()),
        ]);
        if !self.is_responsive() || self.seeks_first_path() {
            return always;
        }
        if let Some(since) = self.route.stranded_since {
            return earliest([always, Some(since + RESPONSE_TIMEOUT)]);
        }
        earliest([
            always,
            self.r2_sent_until,
            self.esp.deadline(host),
            self.probe_deadline(peer),
            self.keepalive_deadline(host, peer),
            self.registration_deadline(host),
            self.return_deadline(),
        ])
    }

    /// Does what the time, and whatever has just happened, call for.
    pub(super) fn advance(&mut self, host: &mut Host, peer: &PeerConfig) -> Option<Verdict> {
        let now = host.now;
        if let Some((_, reason)) = self.expiry(&host.config, peer).filter(|&(at, _)| at <= now) {
            return Some(Verdict::Expired(reason));
        }
        self.esp.lifetime.follow_config(host);
        if self.are_keys_expired(host) {
            return Some(Verdict::KeysExpired);
        }
        if is_due(self.first_path_deadline(), now) {
            return Some(Verdict::NoPath);
        }
        self.route.needs_survey |= self.locators.expire(now);
        let has_new_path =
            if self.uses_ice() { self.survey_candidates(host) } else { self.survey(host, peer) };
        if self.is_working() && is_due(self.esp.stall_deadline(), now) {
            return Some(Verdict::Replace(CloseReason::Lost));
        }
        let needs_update = || {
            self.mobility.owes_move()
                || self.outbox.has_used_ids_of_one_byte()
                || is_due(self.esp.rekey_deadline(host), now)
        };
        if self.updates() == Updates::Bare && needs_update() {
            return Some(Verdict::Replace(CloseReason::Renewed));
        }
        self.r2_sent_until.take_if(|until| *until <= now);
        self.retire_old_keys(host);

        let is_cut_off = self.is_responsive()
            && !self.seeks_first_path()
            && is_due(self.route.stranded_since.map(|since| since + RESPONSE_TIMEOUT), now);
        // Credit that has been handed out does not age, so it must not be left to pile up.
        let is_stalling =
            is_due(self.route.unverified_since.map(|since| since + 2 * RESPONSE_TIMEOUT), now);
        if is_cut_off
            || is_stalling
            || self.retransmit(host, peer).is_err()
            || self.send_what_is_due(host, peer).is_err()
        {
            self.declare_unresponsive(host);
            let is_expired = self.are_keys_expired(host);
            return Some(if is_expired { Verdict::KeysExpired } else { Verdict::Unresponsive });
        }
        self.publish_grant(host);
        self.publish_lease(host);
        self.request_permission(host);
        self.publish_path(host);
        self.pay_dummy(host);
        if self.is_working() && core::mem::take(&mut self.liveness.has_revived) {
            host.events.push(Event::Established { peer: self.channel.peer, role: self.role });
        }
        (has_new_path && !self.is_responsive()).then_some(Verdict::Retrying)
    }

    fn updates(&self) -> Updates {
        self.channel.profile().updates()
    }

    fn is_working(&self) -> bool {
        self.is_responsive() && self.route.stranded_since.is_none()
    }

    fn send_what_is_due(&mut self, host: &mut Host, peer: &PeerConfig) -> Result<(), Error> {
        if self.uses_ice() {
            self.pursue_ice(host)?
        } else {
            self.pursue_paths(host)?
        }
        if !self.is_working() {
            return Ok(());
        }
        self.pursue_rekey(host)?;
        self.pursue_registration(host)?;
        self.probe_if_resumed(host);
        if is_due(self.probe_deadline(peer), host.now) {
            self.probe(host, RESPONSE_TIMEOUT)?;
        }
        if self.r2_sent_until.is_none() {
            self.check_spares(host)?;
            self.pursue_offer(host)?;
            self.pursue_inner_addresses(host)?;
            self.probe_mtu(host)?;
        }
        self.keep_alive(host, peer)
    }

    fn pay_dummy(&mut self, host: &mut Host) {
        if !self.seeks_first_path() && core::mem::take(&mut self.owes_dummy) {
            self.liveness.sent_anything(host.now);
            host.events.push(Event::SendDummy { peer: self.channel.peer });
        }
    }
}

/// A vital UPDATE has gone unanswered.
struct Silent;
