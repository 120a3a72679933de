//! The leases that we give as a gateway.

use std::net::IpAddr;

use hip_config::Gateway;
use hip_config::leases::LeaseFile;
use hip_control::clock;
use hip_control::journal::Importance;
use hip_linux::conntrack;
use hip_wire::codec::param::InnerAddresses;
use hip_wire::{Hit, State};
use ipnet::IpNet;

use super::list;
use super::pool::Pool;
use crate::daemon::Daemon;
use crate::dataplane::RouteChange;

impl Daemon {
    pub(in crate::daemon) fn own_inner_addresses(&self) -> Vec<IpAddr> {
        self.config.gateway.iter().flat_map(Gateway::own_addresses).collect()
    }

    /// For when the host becomes a gateway. The next review drops what the config no longer grants.
    pub(in crate::daemon) fn restore_leases(&mut self, file: Option<LeaseFile>) {
        let (Some(file), pools) = (file, self.pool_networks()) else { return };
        let given = &mut self.tunnels.given;
        *given = Pool::restore(file, &pools);
        for peer in given.holders() {
            let routes =
                given.get(peer).iter().map(|address| RouteChange::Set(address.into(), peer));
            routes.for_each(|change| self.dataplane.route(change));
        }
        let is_free =
            |address| pools.iter().any(|pool| pool.contains(&address)) && !given.is_taken(address);
        conntrack::forget(is_free).ok();
    }

    /// For whenever the pool, or who may have an address from it, may have changed.
    pub(in crate::daemon) fn review_leases(&mut self) {
        let (absent, present): (Vec<Hit>, Vec<Hit>) =
            self.tunnels.given.holders().into_iter().partition(|&peer| self.is_absent(peer));
        let mut lost = Vec::new();
        for peer in absent {
            let networks = self.networks_for(peer);
            let is_valid = |address| networks.iter().any(|network| network.contains(&address));
            if !self.tunnels.given.get(peer).iter().all(is_valid) {
                lost.extend(self.reclaim(peer));
            }
        }
        self.tunnels.is_short = false;
        for peer in present {
            let before = self.tunnels.given.get(peer);
            lost.extend(self.supply(peer, before));
            if self.tunnels.given.get(peer) != before {
                self.announce_lease(peer);
            }
        }
        forget_connections_of(&lost);
    }

    pub(super) fn give_lease(&mut self, peer: Hit, wish: InnerAddresses) {
        forget_connections_of(&self.supply(peer, wish));
        self.announce_lease(peer);
    }

    pub(super) fn note_departure(&mut self, peer: Hit) {
        if self.tunnels.given.get(peer) == InnerAddresses::default() {
            self.tunnels.given.release(peer);
        } else if self.tunnels.is_short {
            self.review_leases();
        }
    }

    pub(super) fn pool_networks(&self) -> Vec<IpNet> {
        self.config.gateway.as_ref().map(|gateway| gateway.pool.clone()).unwrap_or_default()
    }

    /// `accept = "any"` alone grants none, or we would be an open proxy.
    fn networks_for(&self, peer: Hit) -> Vec<IpNet> {
        let is_granted = match self.peers.config(peer) {
            Some(peer) => peer.gets_lease(),
            None => self.is_subscriber(peer),
        };
        if is_granted { self.pool_networks() } else { Vec::new() }
    }

    /// A silent session may come back, and would not ask again.
    fn is_absent(&self, peer: Hit) -> bool {
        [State::Unassociated, State::Closing, State::Closed].contains(&self.endpoint.state(peer))
    }

    fn lacks_addresses(&self, peer: Hit) -> bool {
        self.tunnels.given.get(peer).iter().count() < self.networks_for(peer).len()
    }

    /// Takes from the absent if need be. Returns the addresses that someone has lost.
    fn supply(&mut self, peer: Hit, wish: InnerAddresses) -> Vec<IpAddr> {
        let mut lost = self.assign(peer, wish);
        let needs_room = |this: &Self| {
            this.lacks_addresses(peer)
                || this.tunnels.given.len() > 2 * this.config.protocol.max_associations
        };
        let mut others = if needs_room(self) { self.tunnels.given.holders() } else { Vec::new() };
        others.retain(|&other| other != peer && self.is_absent(other));
        while let Some(other) = others.pop().filter(|_| needs_room(self)) {
            lost.extend(self.reclaim(other));
            self.assign(peer, wish);
        }
        self.tunnels.is_short |= self.lacks_addresses(peer);
        lost
    }

    /// Returns the addresses that the peer no longer has.
    fn assign(&mut self, peer: Hit, wish: InnerAddresses) -> Vec<IpAddr> {
        let (before, networks) = (self.tunnels.given.get(peer), self.networks_for(peer));
        let lease = self.tunnels.given.lease(peer, wish, &networks);
        let beyond = |one: InnerAddresses, other: InnerAddresses| -> Vec<IpAddr> {
            one.iter().filter(|&address| other.iter().all(|known| known != address)).collect()
        };
        let lost = beyond(before, lease);
        let gone = lost.iter().map(|&old| RouteChange::Remove(old.into()));
        let come = beyond(lease, before).into_iter().map(|new| RouteChange::Set(new.into(), peer));
        gone.chain(come).for_each(|change| self.dataplane.route(change));
        lost
    }

    fn reclaim(&mut self, peer: Hit) -> Vec<IpAddr> {
        let lost: Vec<IpAddr> = self.tunnels.given.release(peer).iter().collect();
        lost.iter().for_each(|&old| self.dataplane.route(RouteChange::Remove(old.into())));
        lost
    }

    fn announce_lease(&mut self, peer: Hit) {
        let lease = self.tunnels.given.get(peer);
        let is_sent = self.endpoint.grant_inner_addresses(clock::now(), peer, lease).is_ok();
        let (importance, cause) = match self.lacks_addresses(peer) {
            _ if !is_sent || self.config.gateway.is_none() => return,
            true => (Importance::Trouble, ", since the pool is full"),
            false => (Importance::Notable, ""),
        };
        let message = format!("it has {} from us{cause}", list(lease));
        self.journal.publish(importance, "leased", Some((peer, self.peers.name(peer))), message);
    }
}

fn forget_connections_of(lost: &[IpAddr]) {
    if !lost.is_empty() {
        conntrack::forget(|address| lost.contains(&address)).ok();
    }
}
