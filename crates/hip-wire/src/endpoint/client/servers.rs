//! All the servers that we register with, which every association may rely on.

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use super::server::{Lease, RelayedFlow, Response, Server, Suspicion};
use crate::codec::packet::Packet;
use crate::codec::param::RegInfo;
use crate::endpoint::config::CAN_TRAVERSE;
use crate::endpoint::queue::EventQueue;
use crate::endpoint::{Event, Service};
use crate::table::SmallTable;
use crate::{Error, Hit, Instant, Path};

const MAX_SERVERS: usize = 8;
const MIN_RELAY_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Servers {
    table: SmallTable<Hit, Server>,
    epoch: u64,
    generation: u64,
    to_wake: Vec<Hit>,
    /// What a NAT forwards to our port.
    mapped: Option<SocketAddr>,
    /// Our address as a relay saw it, and at the same time as a peer's check did.
    last_check: Option<[SocketAddr; 2]>,
    /// When data last flowed in an association that takes the same uplink as our relays do.
    last_data: Option<Instant>,
}

impl Servers {
    pub(crate) fn set(&mut self, hit: Hit, service: Option<Service>) -> Result<(), Error> {
        if !CAN_TRAVERSE && service.is_some() {
            return Err(Error::InvalidConfig("register needs hip-wire's feature `traversal`"));
        }
        if self.get(hit).map(Server::service) == service {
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

    pub(crate) fn get(&self, hit: Hit) -> Option<&Server> {
        self.table.get(&hit).filter(|_| CAN_TRAVERSE)
    }

    pub(crate) fn get_mut(&mut self, hit: Hit) -> Option<&mut Server> {
        self.table.get_mut(&hit).filter(|_| CAN_TRAVERSE)
    }

    /// Counts the changes that affect our candidates.
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Counts the registrations with relays. A relay that grants a new one has forgotten our peers.
    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn mapped_address(&self) -> Option<SocketAddr> {
        self.mapped
    }

    pub(crate) fn set_mapped_address(&mut self, address: Option<SocketAddr>) {
        self.mapped = address;
        self.epoch += 1;
    }

    /// The answer to a check on `path` says where it came from. That counts if it has passed the same
    /// NAT as our packets to a relay, and not by the mapped port.
    pub(crate) fn record_check(&mut self, path: Path, seen: SocketAddr) {
        let is_beside =
            |lease: &Lease| lease.path.local == path.local && lease.path.remote != path.remote;
        let reflexive = self.relay_leases().filter(is_beside).find_map(|lease| lease.reflexive);
        if let Some(reflexive) = reflexive.filter(|it| it.ip() == seen.ip())
            && path.beyond.is_none()
            && self.mapped != Some(seen)
        {
            self.last_check = Some([reflexive, seen]);
        }
    }

    pub(crate) fn checked_address(&self, relay: Hit) -> Option<SocketAddr> {
        let [reflexive, seen] = self.last_check?;
        (self.get(relay)?.lease()?.reflexive == Some(reflexive)).then_some(seen)
    }

    pub(crate) fn record_data(&mut self, now: Instant) {
        self.last_data = Some(now);
    }

    /// If `path` leads to one of our relays: when data last flowed in the associations that follow it.
    pub(crate) fn last_data_behind(&self, path: Path) -> Option<Instant> {
        self.last_data
            .filter(|_| CAN_TRAVERSE && self.relay_leases().any(|lease| lease.path == path))
    }

    /// The associations that have work to do because of another.
    pub(crate) fn take_to_wake(&mut self) -> Vec<Hit> {
        core::mem::take(&mut self.to_wake)
    }

    pub(crate) fn offering(&self, service: Service) -> impl Iterator<Item = (Hit, &Server)> {
        let servers = self.table.iter().map(|(&hit, server)| (hit, server));
        servers.filter(move |(_, server)| CAN_TRAVERSE && server.service() == service)
    }

    pub(crate) fn uses_relay(&self) -> bool {
        self.offering(Service::Relay).next().is_some()
    }

    pub(crate) fn relay_leases(&self) -> impl Iterator<Item = Lease> {
        self.offering(Service::Relay).filter_map(|(_, server)| server.lease())
    }

    /// The same for one peer, to whom we send with `spi`.
    pub(crate) fn relay_leases_for(&self, peer: Hit, spi: u32) -> impl Iterator<Item = Lease> {
        self.offering(Service::Relay).filter_map(move |(_, server)| server.lease_for(peer, spi))
    }

    /// Our own ways to the relays that a peer has `named`, where either host is on a WebSocket.
    pub(crate) fn websocket_aliases(&self, named: &[SocketAddr]) -> Vec<SocketAddr> {
        let ways = self.offering(Service::Relay).filter_map(|(_, server)| server.ways());
        ways.filter_map(|(ways, in_use)| ways.may_be_among(in_use, named).then_some(in_use))
            .collect()
    }

    /// Whether it is a WebSocket to a relay that we now reach otherwise. No path should keep that open.
    pub(crate) fn has_left(&self, address: IpAddr) -> bool {
        let mut ways = self.offering(Service::Relay).filter_map(|(_, server)| server.ways());
        ways.any(|(ways, in_use)| ways.has_left(in_use, address))
    }

    /// Whether each relay has heard of our latest move, and so has said where it now sees us.
    pub(crate) fn are_current(&self, network_epoch: u64) -> bool {
        self.offering(Service::Relay).all(|(_, server)| server.is_current(network_epoch))
    }

    /// How long to wait for an answer from all our relays.
    pub(crate) fn relay_timeout(&self) -> Duration {
        let relays = self.offering(Service::Relay);
        relays.map(|(_, server)| server.rtt().timeout()).fold(MIN_RELAY_TIMEOUT, Duration::max)
    }

    /// The short intervals that keepalives from this address to our relays have needed.
    pub(crate) fn keepalive_limits(&self, local: Option<IpAddr>) -> impl Iterator<Item = Duration> {
        self.offering(Service::Relay).filter_map(move |(_, server)| server.keepalive_limit(local))
    }

    pub(crate) fn set_offer(&mut self, hit: Hit, offer: Option<RegInfo>) {
        if let Some(server) = self.get_mut(hit) {
            server.set_offer(offer);
        }
    }

    /// The server knows that we reach it on `path` in this state of our network.
    pub(crate) fn set_path(&mut self, hit: Hit, path: Path, network_epoch: u64) {
        let has_changed = self.get_mut(hit).is_some_and(|it| it.set_path(path, network_epoch));
        self.epoch += u64::from(has_changed);
    }

    pub(super) fn handle_response(
        &mut self,
        now: Instant,
        events: &mut EventQueue,
        packet: &Packet<'_>,
        paths: (Path, Path),
        asked_at: Option<Instant>,
    ) -> Option<Response> {
        let server = self.get_mut(packet.sender())?;
        let (before, was_suspect) = (server.status(), server.suspicion().is_some());
        let response = server.handle_response(now, packet, paths, asked_at);
        let after = server.status();
        // Its uplink works after all, so an association that has left that one should return.
        let is_cleared = was_suspect && server.suspicion().is_none();
        let is_new = before.expires.is_none() && after.expires.is_some();
        let summary = |it: crate::Registration| (it.expires.is_some(), it.reflexive, it.relayed);
        self.generation += u64::from(is_new && after.service == Service::Relay);
        self.epoch += u64::from(is_cleared || summary(before) != summary(after));
        if is_new || before.refusal != after.refusal {
            events.push(Event::RegistrationChanged { server: packet.sender() });
        }
        response
    }

    /// A silent peer may mean that a relay has restarted, or that our NAT has a new mapping.
    pub(crate) fn renew_now(&mut self, now: Instant) {
        self.suspect(now, Suspicion::Silence, |_, _| true);
    }

    /// The same at the first sign of silence, for the relays that have a WebSocket. If UDP has been
    /// blocked, they are then reached there by the time that a peer needs them.
    pub(crate) fn check_udp(&mut self, now: Instant) {
        self.suspect(now, Suspicion::Silence, |server, own| {
            server.ways_mut().allows_check(now, own.remote)
        });
    }

    /// The same for the relay of ours that a path leads to, when a stream on that has stalled.
    pub(crate) fn check_uplink(&mut self, now: Instant, path: Path) {
        self.suspect(now, Suspicion::StalledStream, |server, own| {
            (own.local, own.remote.ip()) == (path.local, path.remote.ip())
                && server.allows_uplink_check(now)
        });
    }

    /// `is_due` is asked about each server that we are registered with, and gets our path to it.
    fn suspect(
        &mut self,
        now: Instant,
        suspicion: Suspicion,
        is_due: impl Fn(&mut Server, Path) -> bool,
    ) {
        for (&hit, server) in self.table.iter_mut().filter(|_| CAN_TRAVERSE) {
            if server.lease().is_some_and(|lease| is_due(server, lease.path)) {
                server.suspect(now, suspicion);
                self.to_wake.push(hit);
            }
        }
    }

    pub(crate) fn set_addresses(&mut self, hit: Hit, addresses: &[SocketAddr]) {
        if let Some(server) = self.get_mut(hit) {
            server.ways_mut().configure(addresses);
        }
    }

    pub(crate) fn end_lease(&mut self, events: &mut EventQueue, hit: Hit) {
        if self.get_mut(hit).is_some_and(Server::end_lease) {
            self.epoch += 1;
            events.push(Event::RegistrationChanged { server: hit });
        }
    }

    /// Has the relay on the path, and no other, forward the ESP of `peer`.
    pub(crate) fn permit(&mut self, peer: Hit, wanted: Option<RelayedFlow>) {
        for (&hit, server) in &mut self.table {
            if CAN_TRAVERSE && server.permit(peer, wanted) {
                self.to_wake.push(hit);
            }
        }
    }

    pub(crate) fn awaits_permission(&self, peer: Hit) -> bool {
        CAN_TRAVERSE && self.table.values().any(|server| server.awaits_permission(peer))
    }

    pub(crate) fn permissions_acknowledged(&mut self, hit: Hit, now: Instant) {
        if let Some(server) = self.table.get_mut(&hit) {
            server.permissions_acknowledged(now, &mut self.to_wake);
        }
    }
}
