//! The leases that we give as a gateway. One outlasts its association, so that connections do, and
//! ends when its address is needed.

mod pool;

use std::net::IpAddr;

use hip_config::Config;
use hip_config::leases::LeaseFile;
use hip_tunnel::RouteChange;
use hip_wire::{Endpoint, Hit, InnerAddresses, State};
use ipnet::IpNet;

use self::pool::Pool;
use crate::peers::Peers;

#[derive(Default)]
pub(crate) struct Gateway {
    pool: Pool,
    /// Some client may be waiting for an address to become free.
    is_short: bool,
    changes: Changes,
}

/// What the node must do after the leases have changed, in this order.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) routes: Vec<RouteChange>,
    /// The addresses whose connections must end.
    pub(crate) lost: Vec<IpAddr>,
    /// The clients to tell of their lease, each with whether the pool was too full for it.
    pub(crate) grants: Vec<(Hit, bool)>,
}

impl Changes {
    pub(crate) fn new_holders(&self) -> impl Iterator<Item = Hit> {
        self.routes.iter().filter_map(|change| match change {
            RouteChange::Set(_, peer) => Some(*peer),
            _ => None,
        })
    }
}

/// Who may have a lease, and who is there.
pub(crate) struct Clients<'a> {
    pub(crate) config: &'a Config,
    pub(crate) peers: &'a Peers,
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) is_subscriber: &'a dyn Fn(Hit) -> bool,
}

impl Clients<'_> {
    /// `accept = "any"` alone grants none, or we would be an open proxy.
    fn networks_for(&self, peer: Hit) -> &[IpNet] {
        let is_granted = match self.peers.config(peer) {
            Some(peer) if !peer.is_member => peer.gets_lease(),
            _ if self.peers.members().gets_lease(peer, self.config.allow.as_deref()) => true,
            Some(_) => false,
            None => (self.is_subscriber)(peer),
        };
        if is_granted { self.config.pool() } else { &[] }
    }

    /// A silent session may come back, and would not ask again.
    fn is_absent(&self, peer: Hit) -> bool {
        [State::Unassociated, State::Closing, State::Closed].contains(&self.endpoint.state(peer))
    }
}

impl Gateway {
    /// Takes the stored leases. The next review drops those that the config no longer grants.
    pub(crate) fn restore(file: LeaseFile, networks: &[IpNet]) -> Self {
        let mut this = Self { pool: Pool::restore(file, networks), ..Self::default() };
        for peer in this.pool.holders() {
            this.note_change(peer, InnerAddresses::default());
        }
        this
    }

    pub(crate) fn lease_of(&self, peer: Hit) -> InnerAddresses {
        self.pool.get(peer)
    }

    pub(crate) fn is_leased(&self, address: IpAddr) -> bool {
        self.pool.is_taken(address)
    }

    /// Why the stored leases lag behind.
    pub(crate) fn problem(&self) -> Option<String> {
        self.pool.problem()
    }

    /// For the shutdown, in which clients lose their right to a lease and must yet find it again.
    pub(crate) fn stop_storing(&mut self) {
        self.pool.stop_storing();
    }

    pub(crate) fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    pub(crate) fn handle_request(
        &mut self,
        clients: &Clients<'_>,
        peer: Hit,
        wish: InnerAddresses,
    ) {
        self.supply(clients, peer, wish);
        self.changes.grants.push((peer, self.lacks_addresses(clients, peer)));
    }

    pub(crate) fn handle_close(&mut self, clients: &Clients<'_>, peer: Hit) {
        if self.pool.get(peer) == InnerAddresses::default() {
            self.pool.release(peer);
        } else if self.is_short {
            self.review(clients);
        }
    }

    /// For whenever the pool, or who may have an address from it, may have changed.
    pub(crate) fn review(&mut self, clients: &Clients<'_>) {
        let (absent, present): (Vec<Hit>, Vec<Hit>) =
            self.pool.holders().into_iter().partition(|&peer| clients.is_absent(peer));
        for peer in absent {
            let networks = clients.networks_for(peer);
            let is_valid = |address| networks.iter().any(|network| network.contains(&address));
            if !self.pool.get(peer).iter().all(is_valid) {
                self.reclaim(peer);
            }
        }
        self.is_short = false;
        for peer in present {
            let before = self.pool.get(peer);
            self.supply(clients, peer, before);
            if self.pool.get(peer) != before {
                self.changes.grants.push((peer, self.lacks_addresses(clients, peer)));
            }
        }
    }

    fn lacks_addresses(&self, clients: &Clients<'_>, peer: Hit) -> bool {
        self.pool.get(peer).iter().count() < clients.networks_for(peer).len()
    }

    /// Takes from the absent if need be.
    fn supply(&mut self, clients: &Clients<'_>, peer: Hit, wish: InnerAddresses) {
        self.assign(clients, peer, wish);
        let needs_room = |this: &Self| {
            this.lacks_addresses(clients, peer)
                || this.pool.len() > 2 * clients.config.protocol.max_associations
        };
        let mut others = if needs_room(self) { self.pool.holders() } else { Vec::new() };
        others.retain(|&other| other != peer && clients.is_absent(other));
        while let Some(other) = others.pop().filter(|_| needs_room(self)) {
            self.reclaim(other);
            self.assign(clients, peer, wish);
        }
        self.is_short |= self.lacks_addresses(clients, peer);
    }

    fn assign(&mut self, clients: &Clients<'_>, peer: Hit, wish: InnerAddresses) {
        let before = self.pool.get(peer);
        self.pool.lease(peer, wish, clients.networks_for(peer));
        self.note_change(peer, before);
    }

    fn reclaim(&mut self, peer: Hit) {
        let before = self.pool.release(peer);
        self.note_change(peer, before);
    }

    fn note_change(&mut self, peer: Hit, before: InnerAddresses) {
        let (after, Changes { routes, lost, .. }) = (self.pool.get(peer), &mut self.changes);
        for old in before.iter().filter(|&old| after.iter().all(|new| new != old)) {
            routes.push(RouteChange::Remove(old.into()));
            lost.push(old);
        }
        let new = after.iter().filter(|&new| before.iter().all(|old| old != new));
        routes.extend(new.map(|new| RouteChange::Set(new.into(), peer)));
    }
}
