//! The servers that we register with: what each has granted, and what we let a relay forward.

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use crate::codec::param::{Permission, RegInfo, RegLifetime, RegRequest};
use crate::endpoint::config::CAN_TRAVERSE;
use crate::endpoint::{Registration, Service};
use crate::table::Table;
use crate::{Error, Hit, Instant, Path, RegFailure};

const MAX_SERVERS: usize = 8;
/// 128 seconds.
const WANTED_LIFETIME: RegLifetime = RegLifetime(120);
/// A minute before a permission ends (RFC 9028 §4.12.1).
const PERMISSION_REFRESH: Duration = Duration::from_secs(240);
const PERMISSIONS_PER_UPDATE: usize = 16;

#[derive(Default)]
pub(in crate::endpoint) struct Servers {
    table: Table<Hit, Server>,
    /// Counts the changes that bear on our candidates.
    pub(in crate::endpoint) epoch: u64,
    /// Counts the registrations. A relay that grants a new one has forgotten our peers.
    pub(in crate::endpoint) generation: u64,
    /// The associations that have work to do because of another.
    pub(in crate::endpoint) to_wake: Vec<Hit>,
}

pub(in crate::endpoint) struct Server {
    pub(in crate::endpoint) service: Service,
    pub(in crate::endpoint) offer: Option<RegInfo>,
    pub(in crate::endpoint) lease: Option<Lease>,
    pub(in crate::endpoint) refusal: Option<RegFailure>,
    pub(in crate::endpoint) renew_at: Instant,
    /// The latest state of our network that the server has been told of.
    pub(in crate::endpoint) network_epoch: u64,
    /// By peer.
    permits: Table<Hit, Permit>,
}

#[derive(Clone, Copy)]
pub(in crate::endpoint) struct Lease {
    pub(in crate::endpoint) expires: Instant,
    pub(in crate::endpoint) path: Path,
    pub(in crate::endpoint) reflexive: Option<SocketAddr>,
    pub(in crate::endpoint) relayed: Option<SocketAddr>,
}

struct Permit {
    permission: Permission,
    is_sent: bool,
    /// `None` until the relay has acknowledged it.
    refresh_at: Option<Instant>,
}

impl Servers {
    pub(in crate::endpoint) fn set(
        &mut self,
        hit: Hit,
        service: Option<Service>,
    ) -> Result<(), Error> {
        if !CAN_TRAVERSE && service.is_some() {
            return Err(Error::InvalidConfig("register needs hip-wire's feature `traversal`"));
        }
        if self.get(hit).map(|server| server.service) == service {
            return Ok(());
        }
        if self.table.remove(&hit).is_none() && self.table.len() == MAX_SERVERS {
            return Err(Error::InvalidConfig("a host registers with at most eight servers"));
        }
        if let Some(service) = service {
            self.table.insert(hit, Server::new(service));
        }
        self.epoch += 1;
        Ok(())
    }

    pub(in crate::endpoint) fn get(&self, hit: Hit) -> Option<&Server> {
        self.table.get(&hit).filter(|_| CAN_TRAVERSE)
    }

    pub(in crate::endpoint) fn get_mut(&mut self, hit: Hit) -> Option<&mut Server> {
        self.table.get_mut(&hit).filter(|_| CAN_TRAVERSE)
    }

    pub(in crate::endpoint) fn offering(&self, service: Service) -> impl Iterator<Item = Hit> {
        self.table
            .iter()
            .filter(move |(_, server)| CAN_TRAVERSE && server.service == service)
            .map(|(&hit, _)| hit)
    }

    pub(in crate::endpoint) fn uses_relay(&self) -> bool {
        self.offering(Service::Relay).next().is_some()
    }

    pub(in crate::endpoint) fn relay_leases(&self) -> impl Iterator<Item = Lease> {
        self.offering(Service::Relay).filter_map(|hit| self.get(hit)?.lease)
    }

    /// The same for one peer, to whom we send with `spi`. A relay that has that SPI for another peer
    /// cannot carry this one's data (RFC 9028 §4.12.3).
    pub(in crate::endpoint) fn relay_leases_for(
        &self,
        peer: Hit,
        spi: u32,
    ) -> impl Iterator<Item = Lease> {
        self.offering(Service::Relay).filter_map(move |hit| {
            let server = self.get(hit)?;
            let lease = server.lease?;
            Some(Lease { relayed: lease.relayed.filter(|_| !server.is_taken(peer, spi)), ..lease })
        })
    }

    /// Whether each relay has heard of our latest move, and so has said where it now sees us.
    pub(in crate::endpoint) fn are_current(&self, network_epoch: u64) -> bool {
        let mut relays = self.offering(Service::Relay).filter_map(|hit| self.get(hit));
        relays.all(|server| server.lease.is_none() || server.network_epoch == network_epoch)
    }

    /// A silent peer may mean that a relay has restarted, or that our NAT has a new mapping.
    pub(in crate::endpoint) fn renew_now(&mut self, now: Instant) {
        for (&hit, server) in self.table.iter_mut().filter(|(_, server)| server.lease.is_some()) {
            server.renew_at = now;
            self.to_wake.push(hit);
        }
    }

    /// Returns whether there was a registration to end.
    pub(in crate::endpoint) fn end_lease(&mut self, hit: Hit) -> bool {
        let Some(server) = self.table.get_mut(&hit) else { return false };
        server.permits.clear();
        server.renew_at = Instant::ZERO;
        let had_lease = server.lease.take().is_some();
        self.epoch += u64::from(had_lease);
        had_lease
    }

    /// Has the relay on `path`, and no other, forward the ESP of `peer` with these SPIs.
    pub(in crate::endpoint) fn permit(&mut self, peer: Hit, wanted: Option<(Path, u32, u32)>) {
        if !CAN_TRAVERSE {
            return;
        }
        for (&hit, server) in &mut self.table {
            let permission = wanted.and_then(|(path, inbound_spi, outbound_spi)| {
                let relayed =
                    server.lease.filter(|lease| lease.path.remote == path.remote)?.relayed?;
                Some(Permission { relayed, peer: path.beyond?, outbound_spi, inbound_spi })
            });
            if server.permits.get(&peer).map(|permit| permit.permission) == permission {
                continue;
            }
            server.permits.remove(&peer);
            // The relay tells our peers apart by their SPIs alone (RFC 9028 §4.12.3).
            if let Some(permission) =
                permission.filter(|new| !server.is_taken(peer, new.outbound_spi))
            {
                server
                    .permits
                    .insert(peer, Permit { permission, is_sent: false, refresh_at: None });
                self.to_wake.push(hit);
            }
        }
    }

    pub(in crate::endpoint) fn awaits_permission(&self, peer: Hit) -> bool {
        let mut permits = self.table.values().filter_map(|server| server.permits.get(&peer));
        permits.any(|permit| permit.refresh_at.is_none())
    }

    pub(in crate::endpoint) fn permissions_acknowledged(&mut self, hit: Hit, now: Instant) {
        let permits = self.table.get_mut(&hit).into_iter().flat_map(|server| &mut server.permits);
        for (&peer, permit) in permits.filter(|(_, permit)| permit.is_sent) {
            (permit.is_sent, permit.refresh_at) = (false, Some(now + PERMISSION_REFRESH));
            self.to_wake.push(peer);
        }
    }
}

impl Server {
    fn new(service: Service) -> Self {
        Self {
            service,
            offer: None,
            lease: None,
            refusal: None,
            renew_at: Instant::ZERO,
            network_epoch: 0,
            permits: Table::new(),
        }
    }

    fn is_taken(&self, peer: Hit, outbound_spi: u32) -> bool {
        let mut others = self.permits.iter().filter(|&(&other, _)| other != peer);
        others.any(|(_, permit)| permit.permission.outbound_spi == outbound_spi)
    }

    pub(in crate::endpoint) fn request(&self) -> RegRequest {
        let lifetime =
            self.offer.as_ref().filter(|_| self.is_on_offer()).map_or(WANTED_LIFETIME, |offer| {
                WANTED_LIFETIME.min(offer.max_lifetime).max(offer.min_lifetime)
            });
        let is_offered =
            |kind: &_| self.offer.as_ref().is_none_or(|offer| offer.types.contains(kind));
        RegRequest(lifetime, self.service.types().iter().copied().filter(is_offered).collect())
    }

    /// What a server has said that it lacks is not asked for (RFC 8003 §4.3).
    pub(in crate::endpoint) fn request_deadline(&self) -> Option<Instant> {
        let is_lacking = self.offer.is_some() && !self.is_on_offer();
        (!is_lacking).then_some(self.renew_at)
    }

    pub(in crate::endpoint) fn is_on_offer(&self) -> bool {
        self.offer.as_ref().is_some_and(|offer| offer.types.contains(&self.service.types()[0]))
    }

    pub(in crate::endpoint) fn permissions_deadline(&self) -> Option<Instant> {
        self.permits.values().map(|permit| permit.refresh_at.unwrap_or(Instant::ZERO)).min()
    }

    /// The permissions for the next UPDATE.
    pub(in crate::endpoint) fn take_due_permissions(&mut self, now: Instant) -> Vec<Permission> {
        let mut due = Vec::new();
        #[allow(clippy::for_kv_map, reason = "small tables have no values_mut")]
        for (_, permit) in &mut self.permits {
            permit.is_sent =
                due.len() < PERMISSIONS_PER_UPDATE && permit.refresh_at.is_none_or(|at| at <= now);
            due.extend(permit.is_sent.then_some(permit.permission));
        }
        due
    }

    pub(in crate::endpoint) fn status(&self) -> Registration {
        Registration {
            service: self.service,
            expires: self.lease.map(|lease| lease.expires),
            refusal: self.refusal,
            reflexive: self.lease.and_then(|lease| lease.reflexive),
            relayed: self.lease.and_then(|lease| lease.relayed),
        }
    }
}
