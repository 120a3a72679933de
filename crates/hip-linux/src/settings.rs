//! What the config and the leases ask of the kernel.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use hip_config::member_routes::{self, MemberRoute};
use hip_config::{AliasRange, Config, Gateway, is_internet_route, ordered};
use hip_wire::{Hit, Service};
use ipnet::IpNet;

use crate::Inventory;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// `None` while hipd does not run. Only the state that blocks traffic is then added.
    pub tunnel: Option<Tunnel>,
    pub(crate) interface: String,
    pub(crate) aliases: Option<Aliases>,
    pub(crate) routes: Vec<PeerRoute>,
    /// How many of them come from the config. The networks' follow.
    configured_routes: usize,
    pub(crate) gateway: Option<Gateway>,
    /// The source ports of our outer packets.
    pub(crate) outer_ports: Vec<RangeInclusive<u16>>,
}

/// hip0, while hipd runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Tunnel {
    pub index: u32,
    pub hits: Vec<Hit>,
    pub mtu: u16,
    /// How many segments the kernel may hand over as one packet.
    pub max_segments: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Aliases {
    pub(crate) range: AliasRange,
    /// The aliases that peers have.
    pub(crate) assigned: Vec<Ipv4Addr>,
}

/// A network that lies behind a peer, or our own pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PeerRoute {
    pub(crate) network: IpNet,
    /// `None` for the pool.
    pub(crate) peer: Option<Hit>,
    pub(crate) takes_lease: bool,
    /// The address that the peer has leased to us. It accepts no other source.
    pub(crate) lease: Option<IpAddr>,
    /// Whether the network may begin connections through this host.
    pub(crate) forwards: bool,
}

impl Settings {
    /// With no tunnel, no leases and no assigned aliases. `None` for a host without an interface.
    pub fn new(config: &Config) -> Option<Self> {
        let route = |network, peer, takes_lease, forwards| PeerRoute {
            network,
            peer,
            takes_lease,
            lease: None,
            forwards,
        };
        let pool = config.gateway.iter().flat_map(|gateway| &gateway.pool);
        let mut routes: Vec<_> = pool.map(|&network| route(network, None, false, true)).collect();
        for peer in &config.peers {
            let of_peer = |&network| route(network, peer.hit, peer.takes_lease, peer.forward);
            routes.extend(peer.routes.iter().map(of_peer));
        }
        let protocol = &config.protocol;
        let relays = protocol.serve.contains(&Service::Relay) || !protocol.relay_ports.is_empty();
        let relay_ports = relays.then(|| config.relay_ports.clone());
        Some(Self {
            tunnel: None,
            interface: config.interface.clone()?,
            aliases: config.aliases.map(|range| Aliases { range, assigned: Vec::new() }),
            configured_routes: routes.len(),
            routes,
            gateway: config.gateway.clone(),
            outer_ports: [config.port..=config.port].into_iter().chain(relay_ports).collect(),
        })
    }

    pub fn interface(&self) -> &str {
        &self.interface
    }

    pub fn set_assigned_aliases(&mut self, mut assigned: Vec<Ipv4Addr>) {
        ordered::sort_by(&mut assigned, Ipv4Addr::cmp);
        if let Some(aliases) = &mut self.aliases {
            aliases.assigned = assigned;
        }
    }

    /// Takes the routes of networks' members. None replaces one from the config.
    pub fn set_member_routes(&mut self, routes: &[MemberRoute]) {
        self.routes.truncate(self.configured_routes);
        for (network, member) in member_routes::taken(routes) {
            if self.routes.iter().all(|route| route.network != network) {
                let (peer, takes_lease) = (Some(member), member != Hit::NULL);
                self.routes.push(PeerRoute {
                    network,
                    peer,
                    takes_lease,
                    lease: None,
                    forwards: false,
                });
            }
        }
    }

    /// Takes the addresses that each peer has leased to us.
    pub fn set_leases<I: Iterator<Item = IpAddr>>(
        &mut self,
        inventory: &Inventory,
        lease_from: impl Fn(Hit) -> I,
    ) {
        self.choose_leases(inventory, |peer, to| {
            lease_from(peer).find(|it| it.is_ipv4() == to.addr().is_ipv4())
        });
    }

    /// Takes the leases that a former process has left on hip0.
    pub fn keep_leases(&mut self, inventory: &Inventory) {
        let routes = inventory.own_routes().iter();
        let sources: HashMap<IpNet, IpAddr> =
            routes.filter_map(|route| Some((route.network, route.source?))).collect();
        self.choose_leases(inventory, |_, to| sources.get(&to).copied());
    }

    /// Plain packets for a lease are dropped, so an old one that has become our own address must go.
    fn choose_leases(
        &mut self,
        inventory: &Inventory,
        find: impl Fn(Hit, IpNet) -> Option<IpAddr>,
    ) {
        let pool = self.gateway.iter().flat_map(|gateway| gateway.pool.iter().copied());
        let own: Vec<IpNet> =
            pool.chain(self.aliases.as_ref().map(|it| it.range.as_network())).collect();
        let is_free = |lease: &IpAddr| {
            !inventory.is_outer_address(*lease)
                && !own.iter().any(|network| network.contains(lease))
        };
        for route in self.routes.iter_mut().filter(|route| route.takes_lease) {
            route.lease = route.peer.and_then(|peer| find(peer, route.network)).filter(is_free);
        }
    }

    /// Each routed network with its peer, or with none for the pool.
    pub fn routes(&self) -> impl Iterator<Item = (IpNet, Option<Hit>)> {
        self.routes.iter().map(|route| (route.network, route.peer))
    }

    /// Our own addresses as a gateway, and those that peers have leased to us.
    pub fn inner_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.routes.iter().filter_map(|route| self.source_for(route))
    }

    /// What stays blocked without hipd, beside HITs, in words.
    pub fn blocked(&self) -> Option<&'static str> {
        match (self.routes.is_empty(), self.aliases.is_none()) {
            (true, true) => None,
            (true, false) => Some("the aliases"),
            (false, true) => Some("the routed networks"),
            (false, false) => Some("the aliases and the routed networks"),
        }
    }

    /// The source of our own packets along a route.
    pub(crate) fn source_for(&self, route: &PeerRoute) -> Option<IpAddr> {
        let mut own = self.gateway.iter().flat_map(Gateway::own_addresses);
        route.lease.or_else(|| own.find(|own| own.is_ipv4() == route.network.addr().is_ipv4()))
    }
}

impl PeerRoute {
    /// Whether it names a network. Plain packets from all of the Internet cannot be refused.
    pub(crate) fn is_specific(&self) -> bool {
        !is_internet_route(self.network)
    }
}
