//! The client's side of a registration (RFC 8003 §3, RFC 9028 §4.1, §4.12.1).

use core::net::SocketAddr;
use core::time::Duration;

use super::Session;
use super::outbox::{Effort, Purpose};
use crate::codec::packet::{Packet, PacketType};
use crate::codec::param::{
    PeerPermission, RegFailed, RegFrom, RegInfo, RegLifetime, RegRequest, RegResponse,
    RelayedAddress,
};
use crate::endpoint::client::{Lease, Server};
use crate::endpoint::config::CAN_TRAVERSE;
use crate::endpoint::host::Host;
use crate::endpoint::timing::RESPONSE_TIMEOUT;
use crate::endpoint::{Event, Service};
use crate::network::is_private;
use crate::time::{earliest, is_due};
use crate::{Error, Instant, Path, RegFailure, RegType};

const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// Also the least time between renewals, however short a lifetime is granted.
const RETRY_SOON: Duration = Duration::from_secs(2);

impl Session {
    pub(in crate::endpoint) fn uses_ice(&self) -> bool {
        CAN_TRAVERSE && self.ice.is_some()
    }

    pub(super) fn is_relay_client(&self) -> bool {
        matches!(self.registered, Some((Service::Relay, _)))
    }

    /// Takes what a verified R2 or UPDATE says of our registration. `is_answer`: it answers a request.
    pub(in crate::endpoint) fn take_verdict(
        &mut self,
        host: &mut Host,
        packet: &Packet<'_>,
        arrival: Path,
        is_answer: bool,
    ) {
        let (now, hit, path) = (host.now, self.channel.peer, self.route.path);
        let Some(server) = host.servers.get_mut(hit) else { return };
        if packet.kind() == PacketType::R2 && server.is_on_offer() {
            self.note_request(server);
        }
        if let Ok(Some(offer)) = packet.get::<RegInfo>() {
            (server.offer, server.renew_at) = (Some(offer), now);
        }
        let is_answer = is_answer || (server.offer.is_some() && !server.is_on_offer());
        let (service, before) = (server.service, server.status());
        let lifetime_of = |kind: RegType| {
            let mut responses = packet.all::<RegResponse>().flatten();
            responses
                .find(|response| response.1.contains(&kind))
                .map(|response| response.0.duration())
        };
        let mut failures = packet.all::<RegFailed>().flatten();
        let failure =
            failures.find(|failed| failed.1.contains(&service.types()[0])).map(|failed| failed.0);

        let refusal = match lifetime_of(service.types()[0]) {
            Some(Duration::ZERO) => Some(RegFailure::UNAVAILABLE),
            Some(lifetime) => {
                // The data relay may have a lifetime of its own, and a renewal need not name its port.
                let data_lifetime = lifetime_of(RegType::RELAY_UDP_ESP).filter(|it| !it.is_zero());
                let lifetime = data_lifetime.map_or(lifetime, |other| other.min(lifetime));
                let named =
                    packet.get().ok().flatten().map(|RelayedAddress(at)| reachable(at, path));
                let relayed = data_lifetime.and(named.or(before.relayed));
                let reflexive = before.reflexive;
                server.lease = Some(Lease { expires: now + lifetime, path, reflexive, relayed });
                self.note_request(server);
                let renewal = (lifetime / 4 * 3).max(RETRY_SOON);
                (server.refusal, server.renew_at) = (None, now + renewal);
                None
            }
            // A repeated ACK may be bare.
            None if is_answer && failure.is_none() && server.is_on_offer() => {
                server.renew_at = now + RETRY_SOON;
                None
            }
            None => failure.or(is_answer.then_some(RegFailure::UNAVAILABLE)),
        };
        // The relay's check of a spare address names that address, and not the one in use.
        if let (Some(lease), Ok(Some(RegFrom(address)))) = (&mut server.lease, packet.get())
            && arrival.remote == path.remote
            && arrival.local.zip(path.local).is_none_or(|(reached, in_use)| reached == in_use)
        {
            lease.reflexive = Some(address);
        }
        if refusal.is_some() {
            self.registered = None;
            host.servers.end_lease(hit);
        }
        let Some(server) = host.servers.get_mut(hit) else { return };
        if refusal.is_some() {
            (server.refusal, server.renew_at) = (refusal, now + RETRY_AFTER_REFUSAL);
        }

        let after = server.status();
        let is_new = before.expires.is_none() && after.expires.is_some();
        host.servers.generation += u64::from(is_new && service == Service::Relay);
        host.servers.epoch += u64::from(
            is_new || (before.reflexive, before.relayed) != (after.reflexive, after.relayed),
        );
        if is_new || before.refusal != after.refusal {
            host.events.push(Event::RegistrationChanged { server: hit });
        }
    }

    pub(super) fn registration_deadline(&self, host: &Host) -> Option<Instant> {
        let server = host.servers.get(self.channel.peer)?;
        earliest([
            server
                .request_deadline()
                .filter(|_| !self.outbox.has(|purpose| purpose == Purpose::Register)),
            server
                .permissions_deadline()
                .filter(|_| !self.outbox.has(|purpose| purpose == Purpose::Permit)),
        ])
    }

    /// Sends the cancellation, the request and the permissions that are due.
    pub(super) fn pursue_registration(&mut self, host: &mut Host) -> Result<(), Error> {
        if !CAN_TRAVERSE {
            return Ok(());
        }
        let (now, hit, effort) = (host.now, self.channel.peer, Effort::Patience(RESPONSE_TIMEOUT));
        let wanted = host.servers.get(hit).map(|server| server.service);
        if let Some((_, types)) = self.registered.take_if(|(old, _)| Some(*old) != wanted) {
            self.outbox.cancel(|purpose| matches!(purpose, Purpose::Register | Purpose::Permit));
            let mut update = self.channel.start(host, PacketType::UPDATE);
            update.push(&RegRequest(RegLifetime::ZERO, types));
            self.send_reliably(host, &mut update, Purpose::Unregister, effort)?;
        }
        if let Some(server) =
            host.servers.get(hit).filter(|server| is_due(server.request_deadline(), now))
            && !self.outbox.has(|purpose| purpose == Purpose::Register)
        {
            let mut update = self.channel.start(host, PacketType::UPDATE);
            update.push(&server.request());
            self.note_request(server);
            self.send_reliably(host, &mut update, Purpose::Register, effort)?;
        }
        if let Some(server) =
            host.servers.get_mut(hit).filter(|server| is_due(server.permissions_deadline(), now))
            && !self.outbox.has(|purpose| purpose == Purpose::Permit)
        {
            let permissions = PeerPermission(server.take_due_permissions(now));
            let mut update = self.channel.start(host, PacketType::UPDATE);
            // Not vital: a relay drops it if our registration has lapsed, which a renewal mends.
            self.send_reliably(host, update.push(&permissions), Purpose::Permit, effort)?;
        }
        Ok(())
    }

    fn note_request(&mut self, server: &Server) {
        self.registered = Some((server.service, server.request().1));
        self.committed_to.get_or_insert(server.service);
    }

    /// Keeps the other associations' view of this server in step with our path to it.
    pub(super) fn publish_lease(&mut self, host: &mut Host) {
        let (now, network_epoch) = (host.now, host.network.epoch());
        let Some(server) = host.servers.get_mut(self.channel.peer) else { return };
        let Some(lease) = &mut server.lease else { return };
        if lease.expires <= now && !self.outbox.has(|purpose| purpose == Purpose::Register) {
            return self.end_lease(host);
        }
        if !self.outbox.has(|purpose| purpose == Purpose::Announce { is_move: true }) {
            let old = (core::mem::replace(&mut lease.path, self.route.path), server.network_epoch);
            server.network_epoch = network_epoch;
            host.servers.epoch += u64::from(old != (self.route.path, network_epoch));
        }
    }

    pub(super) fn end_lease(&self, host: &mut Host) {
        if host.servers.end_lease(self.channel.peer) {
            host.events.push(Event::RegistrationChanged { server: self.channel.peer });
        }
    }
}

/// A rented server often knows only a private address, which a one-to-one NAT makes public.
fn reachable(relayed: SocketAddr, path: Path) -> SocketAddr {
    let is_local = relayed.ip().is_unspecified() || is_private(relayed.ip());
    if is_local { SocketAddr::new(path.remote.ip(), relayed.port()) } else { relayed }
}
