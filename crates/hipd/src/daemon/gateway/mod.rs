//! Ordinary IP inside associations: the leases that we take, and the routes that follow.

mod giving;
mod pool;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;

use hip_control::config::{AliasRange, is_ordinary};
use hip_service::clock;
use hip_service::journal::Importance;
use hip_wire::param::InnerAddresses;
use hip_wire::{Event, Hit};
use ipnet::IpNet;
use tracing::warn;

use self::pool::Pool;
use super::Daemon;
use crate::dataplane::RouteChange;
use crate::kernel::tunnel::{Plan, Route};

#[derive(Default)]
pub(super) struct Tunnels {
    /// A lease outlasts its association, so that connections do. It ends when its address is needed.
    given: Pool,
    /// Some client may be waiting for an address to become free.
    is_short: bool,
    taken: HashMap<Hit, InnerAddresses>,
    /// What the data plane has, beside the leases that we have given.
    routed: HashMap<IpNet, Hit>,
    aliases: Option<IpNet>,
}

impl Tunnels {
    pub(super) fn is_in_use(&self) -> bool {
        !self.routed.is_empty()
    }
}

impl Daemon {
    /// What we have given a peer, and what it has given us.
    pub(super) fn leases_with(&self, peer: Hit) -> [Vec<IpAddr>; 2] {
        let taken = self.tunnels.taken.get(&peer).copied().unwrap_or_default();
        [self.tunnels.given.get(peer), taken].map(|lease| lease.iter().collect())
    }

    pub(super) fn follow_leases(&mut self, event: &Event) {
        match *event {
            Event::Established { peer, .. } => self.request_lease(peer),
            Event::InnerAddressesRequested { peer, wish, .. } => self.give_lease(peer, wish),
            Event::InnerAddressesGranted { peer, addresses, .. } => {
                self.take_lease(peer, addresses)
            }
            Event::Closed { peer, .. } => self.note_departure(peer),
            _ => {}
        }
    }

    /// Does nothing without an association, whose beginning brings us here again.
    pub(super) fn request_lease(&mut self, peer: Hit) {
        if self.peers.config(peer).is_some_and(|peer| peer.takes_lease) {
            let wish = self.tunnels.taken.get(&peer).copied().unwrap_or_default();
            self.endpoint.request_inner_addresses(clock::now(), peer, wish).ok();
        }
    }

    fn take_lease(&mut self, peer: Hit, addresses: InnerAddresses) {
        let ours: Vec<IpNet> =
            self.pool_networks().into_iter().chain(self.tunnels.aliases).collect();
        let is_usable = |address: &IpAddr| {
            is_ordinary(*address) && !ours.iter().any(|own| own.contains(address))
        };
        let lease: InnerAddresses = addresses.iter().filter(is_usable).collect();
        if self.peers.config(peer).is_some_and(|peer| peer.takes_lease)
            && self.tunnels.taken.insert(peer, lease) != Some(lease)
        {
            self.refresh_routes();
            let message = format!("we have {} from it", list(lease));
            self.journal.publish(
                Importance::Notable,
                "leased",
                Some((peer, self.peers.name(peer))),
                message,
            );
        }
    }

    /// For whenever the config, our leases or the host's network may have changed.
    pub(super) fn refresh_routes(&mut self) {
        self.tunnels
            .taken
            .retain(|&peer, _| self.peers.config(peer).is_some_and(|peer| peer.takes_lease));
        let (plan, routed) = self.plan_routes();
        let Tunnels { routed: old, aliases, .. } = &mut self.tunnels;
        let gone = old
            .keys()
            .filter(|network| !routed.contains_key(network))
            .map(|&network| RouteChange::Remove(network));
        let come = routed.iter().filter(|(network, peer)| old.get(network) != Some(peer));
        let come = come.map(|(&network, &peer)| RouteChange::Set(network, peer));
        let aliased = (std::mem::replace(aliases, plan.aliases) != plan.aliases)
            .then_some(RouteChange::Aliases(plan.aliases));
        gone.chain(come).chain(aliased).for_each(|change| self.dataplane.route(change));
        *old = routed;
        self.dataplane.wake();

        let Some(interface) = &mut self.interface else { return };
        let known = interface.tunnel.problem.clone();
        interface.maintain_tunnel(plan);
        if let Some(problem) =
            interface.tunnel.problem.as_ref().filter(|&new| Some(new) != known.as_ref())
        {
            warn!("{problem}");
        }
    }

    fn plan_routes(&self) -> (Plan, HashMap<IpNet, Hit>) {
        let own: InnerAddresses = self.own_inner_addresses().into_iter().collect();
        let route = |network: IpNet, peer: Hit, forwards| {
            let fitting = |all: InnerAddresses| {
                all.iter().find(|one| one.is_ipv4() == network.addr().is_ipv4())
            };
            let lease = self.tunnels.taken.get(&peer).copied().and_then(fitting);
            (
                Route {
                    network,
                    source: lease.or(fitting(own)),
                    is_leased: lease.is_some(),
                    forwards,
                },
                peer,
            )
        };
        let mut routes: Vec<(Route, Hit)> =
            self.pool_networks().into_iter().map(|pool| route(pool, Hit::NULL, true)).collect();
        for hit in self.peers.named_hits() {
            let Some(peer) = self.peers.config(hit) else { continue };
            routes.extend(peer.routes.iter().map(|&network| route(network, hit, peer.forward)));
        }
        routes.sort_by_key(|(route, _)| (Reverse(route.network.prefix_len()), route.network));
        let mut addresses: Vec<IpAddr> =
            routes.iter().filter_map(|(route, _)| route.source).collect();
        addresses.sort_unstable();
        addresses.dedup();
        let relays = !self.config.protocol.relay_ports.is_empty();
        let plan = Plan {
            addresses,
            routes: routes.iter().map(|&(route, _)| route).collect(),
            gateway: self.config.gateway.clone(),
            aliases: self
                .interface
                .as_ref()
                .and_then(|interface| interface.aliases.range())
                .map(AliasRange::as_network),
            ports: [self.config.port..=self.config.port]
                .into_iter()
                .chain(relays.then(|| self.config.relay_ports.clone()))
                .collect(),
        };
        // A wide route covers our own networks too, and its peer must not speak for those.
        let is_covered = |local: &IpNet| {
            let enclosing = routes.iter().find(|(route, _)| route.network.contains(local));
            enclosing.is_some_and(|&(_, peer)| peer != Hit::NULL)
        };
        let locals =
            self.network.inventory().networks().filter(is_covered).map(|local| (local, Hit::NULL));
        (plan, locals.chain(routes.iter().map(|&(route, peer)| (route.network, peer))).collect())
    }
}

fn list(lease: InnerAddresses) -> String {
    let addresses: Vec<String> = lease.iter().map(|address| address.to_string()).collect();
    if addresses.is_empty() { "no inner address".into() } else { addresses.join(" and ") }
}
