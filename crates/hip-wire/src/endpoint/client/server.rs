//! One server as its client sees it: what it offers, what it has granted, and what we let it forward
//! (RFC 8003 §3, RFC 9028 §4.1, §4.12.1).

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use super::ways::Ways;
use crate::codec::packet::Packet;
use crate::codec::param::{
    ParamType, PeerPermission, Permission, RegFailed, RegFrom, RegInfo, RegLifetime, RegRequest,
    RegResponse, RelayedAddress,
};
use crate::endpoint::rtt::Rtt;
use crate::endpoint::{Registration, Service};
use crate::network::is_private;
use crate::table::SmallTable;
use crate::{Hit, Instant, Path, RateLimiter, RegFailure, RegType, placeholder};

/// 128 seconds.
const WANTED_LIFETIME: RegLifetime = RegLifetime(120);
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// Also the least time between renewals, however short a lifetime is granted.
const RETRY_SOON: Duration = Duration::from_secs(2);
/// A minute before a permission ends (RFC 9028 §4.12.1).
const PERMISSION_REFRESH: Duration = Duration::from_secs(240);
const PERMISSIONS_PER_UPDATE: usize = 16;

pub(crate) struct Server {
    service: Service,
    offer: Option<RegInfo>,
    lease: Option<Lease>,
    refusal: Option<RegFailure>,
    renew_at: Instant,
    /// Why the renewal is early, until it has been answered.
    suspicion: Option<Suspicion>,
    uplink_checks: RateLimiter,
    rtt: Rtt,
    /// The interval that our NAT has been found to need on the way there, if it is short.
    keepalive_limit: Option<Duration>,
    /// The latest state of our network that the server has been told of. `None` while it is told of a move.
    network_epoch: Option<u64>,
    /// Of all that we send to its control port, also where the permission is the peer's.
    outbound_spis: SmallTable<Hit, u32>,
    /// By peer.
    permits: SmallTable<Hit, Permit>,
    ways: Ways,
}

/// What has happened to a peer that we may reach through the server. The more urgent one is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Suspicion {
    Silence,
    StalledStream,
}

#[derive(Clone, Copy)]
pub(crate) struct Lease {
    pub(crate) expires: Instant,
    pub(crate) path: Path,
    pub(crate) reflexive: Option<SocketAddr>,
    pub(crate) relayed: Option<SocketAddr>,
    /// The relay carries data at its control port too.
    pub(crate) is_relay_first: bool,
}

/// The ESP of one peer that is to pass our relay.
#[derive(Clone, Copy)]
pub(crate) struct RelayedFlow {
    pub(crate) path: Path,
    /// Inbound and outbound.
    pub(crate) spis: (u32, u32),
    /// The peer sends to the control port of a relay that allows it.
    pub(crate) is_relay_first: bool,
}

struct Permit {
    permission: Permission,
    is_sent: bool,
    /// `None` until the relay has acknowledged it.
    refresh_at: Option<Instant>,
}

pub(super) enum Response {
    Granted,
    Refused,
}

impl Server {
    pub(super) fn new(service: Service) -> Self {
        Self {
            service,
            offer: None,
            lease: None,
            refusal: None,
            renew_at: Instant::ZERO,
            suspicion: None,
            uplink_checks: RateLimiter::new(Duration::from_secs(1), 1),
            rtt: Rtt::default(),
            keepalive_limit: None,
            network_epoch: None,
            permits: SmallTable::new(),
            outbound_spis: SmallTable::new(),
            ways: Ways::default(),
        }
    }

    pub(super) fn service(&self) -> Service {
        self.service
    }

    pub(crate) fn status(&self) -> Registration {
        Registration {
            service: self.service,
            expires: self.lease.map(|lease| lease.expires),
            refusal: self.refusal,
            reflexive: self.lease.and_then(|lease| lease.reflexive),
            relayed: self.lease.and_then(|lease| lease.relayed),
        }
    }

    pub(crate) fn lease(&self) -> Option<Lease> {
        self.lease
    }

    /// Without the relayed address if the relay cannot carry this peer's data.
    pub(super) fn lease_for(&self, peer: Hit, outbound_spi: u32) -> Option<Lease> {
        let lease = self.lease?;
        Some(Lease {
            relayed: lease.relayed.filter(|_| !self.is_taken(peer, outbound_spi)),
            ..lease
        })
    }

    /// With the address in use, while we are registered.
    pub(super) fn ways(&self) -> Option<(&Ways, SocketAddr)> {
        Some((&self.ways, self.lease?.path.remote))
    }

    pub(super) fn ways_mut(&mut self) -> &mut Ways {
        &mut self.ways
    }

    pub(super) fn is_current(&self, network_epoch: u64) -> bool {
        self.lease.is_none() || self.network_epoch == Some(network_epoch)
    }

    /// Returns whether anything has changed.
    pub(super) fn set_path(&mut self, path: Path, network_epoch: u64) -> bool {
        let Some(lease) = &mut self.lease else { return false };
        self.ways.record(path.remote);
        lease.relayed = lease.relayed.map(|relayed| match placeholder::is_any(relayed.ip()) {
            true => reachable(relayed, path),
            false => relayed,
        });
        let old = (lease.path, self.network_epoch);
        (lease.path, self.network_epoch) = (path, Some(network_epoch));
        old != (path, Some(network_epoch))
    }

    /// A failover changes our address and leaves our network as it is.
    pub(crate) fn begin_move(&mut self) {
        self.network_epoch = None;
    }

    /// Returns whether there was a registration to end.
    pub(super) fn end_lease(&mut self) -> bool {
        self.permits.clear();
        (self.renew_at, self.suspicion) = (Instant::ZERO, None);
        self.lease.take().is_some()
    }

    pub(crate) fn set_offer(&mut self, offer: Option<RegInfo>) {
        self.offer = offer;
    }

    pub(crate) fn is_on_offer(&self) -> bool {
        self.offer.as_ref().is_some_and(|offer| offer.types.contains(&self.service.types()[0]))
    }

    pub(crate) fn request(&self) -> RegRequest {
        let offer = self.offer.as_ref().filter(|_| self.is_on_offer());
        let lifetime = offer.map_or(WANTED_LIFETIME, |offer| {
            WANTED_LIFETIME.min(offer.max_lifetime).max(offer.min_lifetime)
        });
        let is_offered =
            |kind: &_| self.offer.as_ref().is_none_or(|offer| offer.types.contains(kind));
        RegRequest(lifetime, self.service.types().iter().copied().filter(is_offered).collect())
    }

    /// We do not ask for what a server has said that it lacks (RFC 8003 §4.3).
    pub(crate) fn request_deadline(&self) -> Option<Instant> {
        (!self.lacks_service()).then_some(self.renew_at)
    }

    pub(crate) fn renew(&mut self, now: Instant) {
        self.renew_at = now;
    }

    pub(super) fn suspect(&mut self, now: Instant, suspicion: Suspicion) {
        (self.renew_at, self.suspicion) = (now, self.suspicion.max(Some(suspicion)));
    }

    pub(super) fn allows_uplink_check(&mut self, now: Instant) -> bool {
        self.uplink_checks.allows(now)
    }

    pub(crate) fn suspicion(&self) -> Option<Suspicion> {
        self.suspicion
    }

    pub(super) fn rtt(&self) -> Rtt {
        self.rtt
    }

    pub(crate) fn set_rtt(&mut self, rtt: Rtt) {
        self.rtt = rtt;
    }

    pub(crate) fn set_keepalive_limit(&mut self, limit: Option<Duration>) {
        self.keepalive_limit = limit;
    }

    /// It holds for any path from the address by which we reach this server.
    pub(super) fn keepalive_limit(&self, local: Option<IpAddr>) -> Option<Duration> {
        self.keepalive_limit.filter(|_| self.lease.is_some_and(|lease| lease.path.local == local))
    }

    pub(super) fn handle_response(
        &mut self,
        now: Instant,
        packet: &Packet<'_>,
        (path, arrival): (Path, Path),
        asked_at: Option<Instant>,
    ) -> Option<Response> {
        if let Ok(Some(offer)) = packet.get::<RegInfo>() {
            (self.offer, self.renew_at) = (Some(offer), now);
        }
        let (is_answer, kind) =
            (asked_at.is_some() || self.lacks_service(), self.service.types()[0]);
        let lifetime_of = |kind: RegType| {
            let mut responses = packet.all::<RegResponse>().flatten();
            Some(responses.find(|response| response.1.contains(&kind))?.0.duration())
        };
        let mut failures = packet.all::<RegFailed>().flatten();
        let failure = failures.find(|failed| failed.1.contains(&kind)).map(|failed| failed.0);

        let granted = lifetime_of(kind);
        let refusal = match granted {
            Some(Duration::ZERO) => Some(RegFailure::UNAVAILABLE),
            Some(lifetime) => {
                // The data relay may have a lifetime of its own, and a renewal need not name its port.
                let data_lifetime = lifetime_of(RegType::RELAY_UDP_ESP).filter(|it| !it.is_zero());
                let lifetime = data_lifetime.map_or(lifetime, |other| other.min(lifetime));
                let named =
                    packet.get().ok().flatten().map(|RelayedAddress(at)| reachable(at, path));
                let Registration { reflexive, relayed, .. } = self.status();
                let relayed = data_lifetime.and(named.or(relayed));
                let (expires, is_relay_first) =
                    (now + lifetime, packet.has(ParamType::RELAY_FIRST));
                self.lease = Some(Lease { expires, path, reflexive, relayed, is_relay_first });
                // The server may count from our first copy, and the next request may take as long.
                let asked_at = asked_at.unwrap_or(now);
                let margin = (self.rtt.response_time(now - asked_at) * 4)
                    .clamp(lifetime / 4, lifetime / 4 * 3);
                let renew_at = (asked_at + (lifetime - margin)).max(now + RETRY_SOON);
                (self.refusal, self.suspicion, self.renew_at) = (None, None, renew_at);
                None
            }
            // A repeated ACK may be bare.
            None if is_answer && failure.is_none() && self.is_on_offer() => {
                self.renew_at = now + RETRY_SOON;
                None
            }
            None => failure.or(is_answer.then_some(RegFailure::UNAVAILABLE)),
        };
        if refusal.is_some() {
            self.end_lease();
            (self.refusal, self.renew_at) = (refusal, now + RETRY_AFTER_REFUSAL);
            return Some(Response::Refused);
        }
        // The relay's check of a spare address names that address, and not the one in use.
        if let (Some(lease), Ok(Some(RegFrom(address)))) = (&mut self.lease, packet.get())
            && arrival.remote == path.remote
            && arrival.local.zip(path.local).is_none_or(|(reached, in_use)| reached == in_use)
        {
            lease.reflexive = Some(address);
        }
        granted.map(|_| Response::Granted)
    }

    /// Sets or removes the permission for `peer`. Returns whether there is a new one to send.
    pub(super) fn permit(&mut self, peer: Hit, wanted: Option<RelayedFlow>) -> bool {
        let wanted = wanted.zip(self.lease).filter(|(flow, lease)| {
            lease.path.remote == flow.path.remote && !self.is_taken(peer, flow.spis.1)
        });
        match wanted {
            Some((flow, _)) => _ = self.outbound_spis.insert(peer, flow.spis.1),
            None => _ = self.outbound_spis.remove(&peer),
        }
        let permission = wanted.and_then(|(RelayedFlow { path, spis, is_relay_first }, lease)| {
            let (mut relayed, (inbound_spi, outbound_spi)) = (lease.relayed?, spis);
            if is_relay_first && lease.is_relay_first {
                relayed.set_port(0);
            }
            Some(Permission { relayed, peer: path.beyond?, outbound_spi, inbound_spi })
        });
        if self.permits.get(&peer).map(|permit| permit.permission) == permission {
            return false;
        }
        self.permits.remove(&peer);
        if let Some(permission) = permission {
            self.permits.insert(peer, Permit { permission, is_sent: false, refresh_at: None });
        }
        permission.is_some()
    }

    pub(super) fn awaits_permission(&self, peer: Hit) -> bool {
        self.permits.get(&peer).is_some_and(|permit| permit.refresh_at.is_none())
    }

    pub(crate) fn permissions_deadline(&self) -> Option<Instant> {
        self.permits.values().map(|permit| permit.refresh_at.unwrap_or(Instant::ZERO)).min()
    }

    /// The permissions for the next UPDATE.
    pub(crate) fn take_due_permissions(&mut self, now: Instant) -> PeerPermission {
        let mut due = Vec::new();
        for (_, permit) in &mut self.permits {
            permit.is_sent =
                due.len() < PERMISSIONS_PER_UPDATE && permit.refresh_at.is_none_or(|at| at <= now);
            due.extend(permit.is_sent.then_some(permit.permission));
        }
        PeerPermission(due)
    }

    /// Adds the peers that were waiting for them to `to_wake`.
    pub(super) fn permissions_acknowledged(&mut self, now: Instant, to_wake: &mut Vec<Hit>) {
        for (&peer, permit) in self.permits.iter_mut().filter(|(_, permit)| permit.is_sent) {
            (permit.is_sent, permit.refresh_at) = (false, Some(now + PERMISSION_REFRESH));
            to_wake.push(peer);
        }
    }

    fn lacks_service(&self) -> bool {
        self.offer.is_some() && !self.is_on_offer()
    }

    /// A relay tells our peers apart by their SPIs alone (RFC 9028 §4.12.3).
    fn is_taken(&self, peer: Hit, outbound_spi: u32) -> bool {
        self.outbound_spis.iter().any(|(&other, &spi)| other != peer && spi == outbound_spi)
    }
}

/// A rented server often knows only a private address, which a one-to-one NAT makes public.
fn reachable(relayed: SocketAddr, path: Path) -> SocketAddr {
    let is_local = relayed.ip().is_unspecified() || is_private(relayed.ip());
    if is_local { SocketAddr::new(path.remote.ip(), relayed.port()) } else { relayed }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Transport;

    #[test]
    fn a_peer_gets_no_permission_for_an_spi_that_we_send_under_anothers_permission() {
        let [callee, caller] = ["2001:22::1", "2001:22::2"].map(|hit| hit.parse().unwrap());
        let [relay, beyond] = ["192.0.2.1:1", "192.0.2.2:2"].map(|text| text.parse().unwrap());
        let (path, relayed) = (Path::new(Transport::Udp, None, relay), Some(relay));
        let mut server = Server::new(Service::Relay);
        let expires = Instant::ZERO;
        server.lease =
            Some(Lease { expires, path, reflexive: None, relayed, is_relay_first: true });
        let flow = |beyond| {
            Some(RelayedFlow {
                path: Path { beyond, ..path },
                spis: (1, 999),
                is_relay_first: true,
            })
        };
        assert!(!server.permit(callee, flow(None)));
        assert!(!server.permit(caller, flow(Some(beyond))));
        server.permit(callee, None);
        assert!(server.permit(caller, flow(Some(beyond))));
    }
}
