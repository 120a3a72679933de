//! Which addresses belong to the tunnel, and which networks inside them stay outside it.
//!
//! A network that we join can hand out any address and any route. So what it hands out never takes
//! traffic from a route that names a network, nor public addresses from a default route.

use std::collections::BTreeMap;
use std::iter::successors;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use hip_config::{AliasRange, is_internet_route, is_private, ordered, overlap};
use ipnet::IpNet;
use netlink_packet_route::route::RouteProtocol;

use super::{HIT_NETWORKS, is_own_rule};
use crate::inventory::{Link, LinkKind, is_from_network};
use crate::rtnetlink::{Action, Address, MAIN_TABLE, Route};
use crate::settings::PeerRoute;
use crate::{Inventory, Settings};

/// No tunnel carries these.
const NEVER_ROUTED: [&str; 6] =
    ["0.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", "::/96", "fe80::/10", "ff00::/8"];
/// Each costs rules that packets pass one by one.
const MAX_SHARED_NETWORKS: usize = 64;
const MAX_WARNINGS: usize = 16;

/// A network that this host is on, and that is routed too.
#[derive(Clone, PartialEq)]
pub(super) struct SharedNetwork {
    pub(super) network: IpNet,
    pub(super) link: String,
    /// Whoever runs it may have chosen its addresses to match the route.
    pub(super) is_on_uplink: bool,
}

#[derive(Clone, Default)]
pub struct Coverage {
    /// The longest prefix decides. `None` is outside the routed networks.
    prefixes: BTreeMap<IpNet, Option<PeerRoute>>,
    bypassed: Vec<IpNet>,
    shared: Vec<SharedNetwork>,
    aliases: Option<AliasRange>,
    warnings: Vec<String>,
}

impl Coverage {
    pub fn new(settings: &Settings, inventory: &Inventory) -> Self {
        let prefixes =
            ordered::tree(settings.routes.iter().map(|&route| (route.network, Some(route))));
        let mut this = Self { prefixes, ..Self::default() };
        let mut bypassed = Vec::new();
        for (address, link) in on_link_addresses(inventory) {
            bypassed.extend(this.classify_own_network(address, link));
        }
        // The administrator's own rule for a destination is the way to keep it out of the tunnel.
        let rules = inventory.rules().iter().filter(|rule| {
            !is_own_rule(rule)
                && !rule.selector.is_inverted
                && matches!(rule.action, Action::Lookup(_, None))
        });
        let chosen: Vec<IpNet> = rules.filter_map(|rule| rule.selector.destination).collect();
        for (route, link) in inventory.foreign_routes() {
            if !chosen.iter().any(|network| network.contains(&route.network)) {
                bypassed.extend(this.classify_route(route, link));
            }
        }
        bypassed.extend(chosen.iter().map(IpNet::trunc));
        bypassed.retain(|&network| !is_internet_route(network));
        bypassed.extend(NEVER_ROUTED.iter().filter_map(|text| text.parse::<IpNet>().ok()));
        bypassed.retain(|&network| {
            this.route_for(network).is_some_and(|by| by.peer.is_some() && by.network != network)
        });
        let bypassed = ordered::distinct(bypassed);
        this.prefixes.extend(bypassed.iter().map(|&network| (network, None)));
        this.bypassed = bypassed;

        // These have tables of their own.
        let alias_network = settings.aliases.as_ref().map(|aliases| aliases.range.as_network());
        this.prefixes.extend(HIT_NETWORKS.into_iter().chain(alias_network).map(|own| (own, None)));
        if let Some(aliases) = &settings.aliases {
            this.check_aliases(aliases.range, inventory);
        }
        this
    }

    /// The networks within routed ones that stay outside the tunnel.
    pub fn bypassed(&self) -> &[IpNet] {
        &self.bypassed
    }

    /// `None` also while this host is on a network in their range.
    pub fn aliases(&self) -> Option<AliasRange> {
        self.aliases
    }

    /// Where routed networks and the host's own overlap, and what follows from that.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether packets for this address go through the tunnel.
    pub fn is_routed(&self, address: IpAddr) -> bool {
        self.route_for(address.into()).is_some()
    }

    pub(super) fn shared_networks(&self) -> &[SharedNetwork] {
        &self.shared
    }

    /// Those of [`Coverage::shared_networks`] that a wider route encloses. What the peer sends to them
    /// is meant for our side.
    pub(super) fn enclosed_networks(&self) -> impl Iterator<Item = IpNet> {
        let networks = self.shared.iter().map(|shared| shared.network);
        networks.filter(|&network| self.route_for(network).is_some_and(|by| by.network != network))
    }

    /// The addresses of one IP version whose route `is_wanted`, as ranges that do not touch.
    pub(super) fn ranges(
        &self,
        is_ipv4: bool,
        is_wanted: impl Fn(&PeerRoute) -> bool,
    ) -> Vec<RangeInclusive<IpAddr>> {
        let (bits, address) = (
            |address| match address {
                IpAddr::V4(v4) => v4.to_bits().into(),
                IpAddr::V6(v6) => v6.to_bits(),
            },
            |bits: u128| match is_ipv4 {
                true => IpAddr::V4(Ipv4Addr::from_bits(bits as u32)),
                false => IpAddr::V6(Ipv6Addr::from_bits(bits)),
            },
        );
        // The answer changes only where a prefix begins, or just after one ends. Each prefix follows
        // those that enclose it, so one pass with a stack finds it, and the last at an address counts.
        let last = if is_ipv4 { u32::MAX.into() } else { u128::MAX };
        let (mut edges, mut enclosing) = (Vec::new(), Vec::<(u128, bool)>::new());
        let prefixes = self.prefixes.iter().filter(|(at, _)| at.addr().is_ipv4() == is_ipv4);
        for next in prefixes.map(Some).chain([None]) {
            let start = next.map_or(last, |(network, _)| bits(network.addr()));
            while let Some((end, _)) = enclosing.pop_if(|(end, _)| *end < start) {
                edges.push((end + 1, enclosing.last().is_some_and(|&(_, is_in)| is_in)));
            }
            if let Some((network, route)) = next {
                let is_in = route.as_ref().is_some_and(&is_wanted);
                edges.push((start, is_in));
                enclosing.push((bits(network.broadcast()), is_in));
            }
        }
        let (mut ranges, mut start) = (Vec::new(), None);
        for &(edge, is_in) in edges.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last) {
            if is_in {
                start.get_or_insert(edge);
            } else if let Some(start) = start.take() {
                ranges.push(address(start)..=address(edge - 1));
            }
        }
        ranges.extend(start.map(|start| address(start)..=address(last)));
        ranges
    }

    /// The route with the longest prefix that holds all of `network`.
    fn route_for(&self, network: IpNet) -> Option<&PeerRoute> {
        successors(Some(network), IpNet::supernet).find_map(|at| self.prefixes.get(&at))?.as_ref()
    }

    /// Returns the address's network if it bypasses the tunnel.
    fn classify_own_network(&mut self, address: &Address, link: &Link) -> Option<IpNet> {
        let network = address.prefix.trunc();
        let enclosing = self.route_for(network).copied();
        let is_site_sized = network.prefix_len() >= if network.addr().is_ipv4() { 16 } else { 48 };
        let is_bypassed = enclosing.is_some_and(|route| match route.is_specific() {
            true => !link.is_uplink && route.peer.is_some() && route.network != network,
            false => is_private(network) || (is_site_sized && !address.is_dynamic),
        });
        let inside = self.prefixes.range(network..).take_while(|(at, _)| network.contains(*at));
        let inside = inside.filter_map(|(_, route)| *route).next();
        let captured = inside.or(enclosing.filter(|_| !is_bypassed));
        let shared =
            SharedNetwork { network, link: link.name.clone(), is_on_uplink: link.is_uplink };
        let overlapping = |route: PeerRoute| {
            format!("{} overlaps this host's own network {network} on {}", route.network, link.name)
        };
        match (captured, enclosing) {
            (Some(pool @ PeerRoute { peer: None, .. }), _) => {
                self.warn(format!("the pool {}; choose another `pool`", overlapping(pool)))
            }
            (Some(route), _) if route.is_specific() => self.warn(format!(
                "the route {}: new connections to the addresses in both go through the tunnel{}",
                overlapping(route),
                if link.is_uplink { ", and those addresses cannot open any in clear" } else { "" }
            )),
            (None, Some(route)) if route.is_specific() => self.warn(format!(
                "the route {}, whose addresses stay outside the tunnel",
                overlapping(route)
            )),
            _ => {}
        }
        if captured.is_some_and(|route| route.peer.is_some())
            && !self.shared.contains(&shared)
            && self.shared.len() < MAX_SHARED_NETWORKS
        {
            self.shared.push(shared);
        }
        is_bypassed.then_some(network)
    }

    /// Returns the destination of another program's route if it bypasses the tunnel.
    fn classify_route(&mut self, foreign: &Route, link: &Link) -> Option<IpNet> {
        let network = foreign.network;
        // The kernel's own are those of the host's addresses.
        let is_on_link = foreign.protocol == RouteProtocol::Kernel && link.kind != LinkKind::Vpn;
        let route = *self.route_for(network).filter(|_| !is_on_link)?;
        let is_policy = foreign.table != MAIN_TABLE && !is_from_network(foreign);
        // DHCP clients that run a script leave the protocol as `ip route add` does.
        let is_trusted = match route.is_specific() {
            true => foreign.protocol != RouteProtocol::Boot,
            false => is_private(network),
        };
        let is_bypassed =
            link.kind == LinkKind::Vpn || is_policy || (is_trusted && !link.is_uplink);
        if !is_bypassed && route.is_specific() && route.network != network {
            self.warn(format!(
                "the route to {network} on {} is overridden by the tunnel's {}; to keep it, run \
                 `ip rule add to {network} lookup main`",
                link.name, route.network
            ));
        }
        is_bypassed.then_some(network)
    }

    /// On a real network in their range, our own alias could be the router's address.
    fn check_aliases(&mut self, range: AliasRange, inventory: &Inventory) {
        let clashes =
            |network: &IpNet| overlap(*network, range.as_network()) && !is_internet_route(*network);
        let mut own = inventory.outer_addresses().map(|(address, _)| address.prefix.trunc());
        let mut routed = inventory.foreign_routes().map(|(route, _)| route.network);
        if let Some(network) = own.find(clashes) {
            return self.warn(format!(
                "the aliases are off, and their traffic is blocked: {range} overlaps the real network \
                 {network}; set `aliases` to another range"
            ));
        }
        if let Some(network) = routed.find(clashes) {
            self.warn(format!(
                "the aliases in {range} override the route to {network}; if that is a real network, \
                 set `aliases` to another range"
            ));
        }
        self.aliases = Some(range);
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

fn on_link_addresses(inventory: &Inventory) -> impl Iterator<Item = (&Address, &Link)> {
    inventory.outer_addresses().filter(|(address, link)| {
        link.kind != LinkKind::Own && address.prefix.prefix_len() < address.prefix.max_prefix_len()
    })
}

/// The networks that this host is on, and the private ones to which other programs have made routes.
pub fn known_networks(inventory: &Inventory) -> Vec<IpNet> {
    let own = inventory.outer_addresses().filter(|(_, link)| link.kind != LinkKind::Own);
    let routed = inventory.foreign_routes().map(|(route, _)| route.network);
    own.map(|(address, _)| address.prefix.trunc())
        .chain(routed.filter(|&it| is_private(it)))
        .collect()
}

/// The networks with public addresses that lie on our side of the Internet. A gateway keeps its
/// clients out of them, as it does out of all private ones.
pub fn local_networks(inventory: &Inventory) -> Vec<IpNet> {
    let has_uplink = inventory.links().any(|link| link.is_uplink);
    let is_inside = |link: &Link| has_uplink && !link.is_uplink;
    // With IPv6 there is no NAT, so an uplink that is configured by its router is a LAN.
    let own = on_link_addresses(inventory)
        .filter(|(address, link)| is_inside(link) || (address.ip().is_ipv6() && address.is_dynamic))
        .map(|(address, _)| address.prefix.trunc());
    let routed = inventory.foreign_routes().filter(|(_, link)| is_inside(link));
    let networks = own
        .chain(routed.map(|(route, _)| route.network))
        .filter(|&network| !is_private(network) && !is_internet_route(network));
    ordered::distinct(networks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_follow_the_longest_prefix_to_both_ends_of_the_address_space() {
        let entry = |(text, is_routed): (&str, bool)| {
            let network = text.parse().unwrap();
            let route =
                PeerRoute { network, peer: None, takes_lease: false, lease: None, forwards: true };
            (network, is_routed.then_some(route))
        };
        let prefixes = [
            ("0.0.0.0/0", true),
            ("10.0.0.0/8", false),
            ("10.0.0.0/24", true),
            ("10.0.0.0/25", true),
            ("10.7.0.0/16", true),
            ("10.7.255.0/24", false),
            ("10.255.255.255/32", true),
            ("2001:db8::/33", true),
            ("2001:db8:8000::/33", true),
        ];
        let coverage = Coverage { prefixes: prefixes.map(entry).into(), ..Coverage::default() };
        assert_eq!(
            format!("{:?}", coverage.ranges(true, |_| true)),
            "[0.0.0.0..=10.0.0.255, 10.7.0.0..=10.7.254.255, 10.255.255.255..=255.255.255.255]"
        );
        assert_eq!(
            format!("{:?}", coverage.ranges(false, |_| true)),
            "[2001:db8::..=2001:db8:ffff:ffff:ffff:ffff:ffff:ffff]"
        );
    }
}
