//! The links, addresses, routes and routing rules of the host at one moment.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;

use hip_config::{is_internet_route, ordered, overlap};
use hip_wire::Hit;
use ipnet::IpNet;
use netlink_packet_route::route::RouteProtocol;

use crate::netlink::LinkMessage;
use crate::rtnetlink::{Address, MAIN_TABLE, OWN_TABLE, Route, Routing, Rule, Target};
use crate::{SINK, interface};

/// Beyond these, other programs' routes are not kept, and their networks do not bypass the tunnel.
const MAX_FOREIGN_ROUTES: usize = 4096;
/// Our routes in the main table have this metric or the next, which leaves the usual ones to others.
pub(crate) const LAST_RESORT_METRIC: u32 = u32::MAX - 2;

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// Sorted by index.
    links: Vec<Link>,
    addresses: Vec<Address>,
    routes: Routes,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub(crate) index: u32,
    pub(crate) name: String,
    pub(crate) mtu: u32,
    pub(crate) max_segments: u32,
    pub(crate) is_up: bool,
    pub(crate) is_running: bool,
    /// It is the interface of a hipd that has ended.
    pub(crate) is_left: bool,
    pub(crate) kind: LinkKind,
    /// It leads to the Internet, or its network hands out addresses or routes. Whoever runs that
    /// network can then choose them, so they are not trusted.
    pub(crate) is_uplink: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LinkKind {
    /// hip0, the sink and the loopback link.
    Own,
    /// Another program's tunnel.
    Vpn,
    /// Containers and virtual machines hang on these two.
    Bridge,
    Veth,
    /// A port of a bridge or a bond.
    Port,
    Other,
}

#[derive(Clone, Debug, Default)]
struct Routes {
    own: Vec<Route>,
    foreign: Vec<Route>,
    /// The links with a route to the Internet in the main table, or one that their network has given.
    uplinks: HashSet<u32>,
}

impl Inventory {
    /// `interface` is the name of hip0.
    pub fn read(interface: Option<&str>) -> io::Result<Self> {
        let routing = &mut Routing::open()?;
        let (links, addresses) = (routing.links()?, routing.addresses()?);
        let routes = routing.routes(Routes::add)?;
        let link = |message: &LinkMessage| {
            let mut link = Link::new(message, interface);
            let is_dynamic = |address: &Address| {
                address.link == link.index && address.is_global && address.is_dynamic
            };
            link.is_uplink = ![LinkKind::Own, LinkKind::Vpn].contains(&link.kind)
                && (routes.uplinks.contains(&link.index) || addresses.iter().any(is_dynamic));
            link
        };
        let mut links: Vec<Link> = links.iter().map(link).collect();
        ordered::sort_by_key(&mut links, |link| link.index);
        links.dedup_by_key(|link| link.index);
        // A kernel may lack routing rules, which then shows when we add one.
        let rules = routing.rules().or_else(|error| match error.raw_os_error() {
            Some(libc::EOPNOTSUPP) => Ok(Vec::new()),
            _ => Err(error),
        })?;
        Ok(Self { links, addresses, routes, rules })
    }

    /// Whether more than one link has an address for other hosts, running or not.
    pub fn is_multihomed(&self) -> bool {
        let preferred = self.outer_addresses().filter(|(address, _)| address.is_preferred());
        let mut links = preferred.map(|(_, link)| link.index);
        links.next().is_some_and(|first| links.any(|link| link != first))
    }

    /// Whether more than one running link could be an uplink, with or without an address so far.
    pub(crate) fn has_several_links(&self) -> bool {
        let kinds = [LinkKind::Bridge, LinkKind::Veth, LinkKind::Other];
        self.links().filter(|link| link.is_running && kinds.contains(&link.kind)).count() > 1
    }

    /// Whether some link has two gateways to the Internet, with the same metric.
    pub(crate) fn has_parallel_ipv4_routes(&self) -> bool {
        let mut seen = HashSet::new();
        let mut routes = self.foreign_routes().filter(|(route, _)| route.network.addr().is_ipv4());
        routes.any(|(route, link)| {
            is_internet_route(route.network)
                && !seen.insert((route.table, route.network, route.metric, link.index))
        })
    }

    /// The largest MTU among the links on which other hosts could reach us.
    pub fn largest_mtu(&self) -> Option<u32> {
        self.usable_addresses().map(|(_, link)| link.mtu).max()
    }

    pub fn is_outer_address(&self, ip: IpAddr) -> bool {
        self.outer_addresses().any(|(address, _)| address.ip() == ip)
    }

    /// All that are this host's, also on hip0.
    pub fn own_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().map(Address::ip)
    }

    /// One of the networks outside the tunnel that shares addresses with `other`, and its link's name.
    pub fn network_overlapping(&self, other: IpNet) -> Option<(IpNet, &str)> {
        let own = self.outer_addresses().map(|(address, link)| (address.prefix.trunc(), link));
        // A wide route, such as one for all private addresses, is not a network of the host.
        let routed = self.foreign_routes().map(|(route, link)| (route.network, link));
        let mut all = own.chain(routed.filter(|(network, _)| other.contains(network)));
        all.find(|&(network, _)| overlap(network, other))
            .map(|(network, link)| (network, &*link.name))
    }

    /// The names of the running links by which IPv4 reaches the Internet.
    pub fn ipv4_uplinks(&self) -> impl Iterator<Item = &str> {
        let has_ipv4 = |link: &&Link| self.addresses_on(link.index).any(|own| own.ip().is_ipv4());
        let uplinks = self.links().filter(|link| link.is_uplink && link.is_running);
        uplinks.filter(has_ipv4).map(|link| link.name.as_str())
    }

    /// The running links that have no address but a link-local one, and perhaps deprecated ones.
    pub fn link_local_links(&self) -> impl Iterator<Item = &str> {
        let is_link_local = |link: &&Link| {
            let mut own = self.addresses_on(link.index).peekable();
            own.peek().is_some() && own.all(|address| !address.is_preferred())
        };
        let running = self.links().filter(|link| link.is_running && link.is_plain());
        running.filter(is_link_local).map(|link| link.name.as_str())
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Link> {
        self.links.iter()
    }

    pub(crate) fn link(&self, index: u32) -> Option<&Link> {
        self.links.binary_search_by_key(&index, |link| link.index).ok().map(|at| &self.links[at])
    }

    pub(crate) fn link_named(&self, name: &str) -> Option<&Link> {
        self.links().find(|link| link.name == name)
    }

    pub(crate) fn left_interface(&self) -> Option<&Link> {
        self.links().find(|link| link.is_left)
    }

    /// The running link that has this address.
    pub(crate) fn owner(&self, ip: IpAddr) -> Option<&Link> {
        let owners = self.addresses.iter().filter(|own| own.ip() == ip && !own.is_tentative);
        owners.filter_map(|address| self.link(address.link)).find(|link| link.is_running)
    }

    pub(crate) fn addresses_on(&self, link: u32) -> impl Iterator<Item = &Address> {
        self.addresses.iter().filter(move |address| address.link == link)
    }

    /// The addresses of hip0 that hipd has given it, which our routes tell from the administrator's.
    pub(crate) fn route_sources(&self, link: u32) -> Vec<Address> {
        let is_source =
            |own: &&Address| self.routes.own.iter().any(|it| it.source == Some(own.ip()));
        self.addresses_on(link).filter(is_source).cloned().collect()
    }

    /// The global addresses outside our tunnel.
    pub(crate) fn outer_addresses(&self) -> impl Iterator<Item = (&Address, &Link)> {
        let global = self.addresses.iter().filter(|own| own.is_global && !Hit::is_hit(own.ip()));
        global.filter_map(|address| {
            let link = self.link(address.link)?;
            (link.kind != LinkKind::Own || link.name == "lo").then_some((address, link))
        })
    }

    /// The addresses at which other hosts could reach us.
    pub(crate) fn usable_addresses(&self) -> impl Iterator<Item = (&Address, &Link)> {
        self.outer_addresses().filter(|(address, link)| address.is_preferred() && link.is_running)
    }

    pub(crate) fn own_routes(&self) -> &[Route] {
        &self.routes.own
    }

    /// The routes that others have made through links other than ours.
    pub(crate) fn foreign_routes(&self) -> impl Iterator<Item = (&Route, &Link)> {
        self.routes.foreign.iter().filter_map(|route| {
            let Target::Link(index) = route.target else { return None };
            Some((route, self.link(index).filter(|link| link.kind != LinkKind::Own)?))
        })
    }

    pub(crate) fn rules(&self) -> &[Rule] {
        &self.rules
    }
}

impl Routes {
    fn add(&mut self, route: Route) {
        let is_own_in_main = (LAST_RESORT_METRIC..u32::MAX).contains(&route.metric)
            && (route.protocol == crate::rtnetlink::PROTOCOL || Hit::is_hit(route.network.addr()));
        if route.table == OWN_TABLE || (route.table == MAIN_TABLE && is_own_in_main) {
            return self.own.push(route);
        }
        let Target::Link(link) = route.target else { return };
        let is_wide = is_internet_route(route.network);
        if (is_wide && route.table == MAIN_TABLE) || is_from_network(&route) {
            self.uplinks.insert(link);
        }
        if self.foreign.len() < MAX_FOREIGN_ROUTES {
            self.foreign.push(route);
        }
    }
}

pub(crate) fn is_from_network(route: &Route) -> bool {
    [RouteProtocol::Dhcp, RouteProtocol::Ra].contains(&route.protocol)
}

impl Link {
    fn new(message: &LinkMessage, interface: Option<&str>) -> Self {
        let (name, has) = (message.name(), |flag: i32| message.flags & flag as u32 != 0);
        let kind = match message.link_kind().as_str() {
            _ if has(libc::IFF_LOOPBACK) || name == SINK || Some(&*name) == interface => {
                LinkKind::Own
            }
            _ if message.alias() == interface::ALIAS => LinkKind::Own,
            // A TAP device, which is of this kind too, is a virtual Ethernet and can broadcast.
            "tun" if !has(libc::IFF_BROADCAST) => LinkKind::Vpn,
            "wireguard" | "ovpn" | "ovpn-dco" | "xfrm" | "vti" | "vti6" => LinkKind::Vpn,
            _ if message.number(libc::IFLA_MASTER).is_some() => LinkKind::Port,
            "bridge" => LinkKind::Bridge,
            "veth" | "netkit" => LinkKind::Veth,
            _ => LinkKind::Other,
        };
        Self {
            index: message.index,
            mtu: message.number(libc::IFLA_MTU).unwrap_or(0),
            max_segments: message.number(libc::IFLA_GSO_MAX_SEGS).unwrap_or(0),
            is_up: has(libc::IFF_UP),
            is_running: has(libc::IFF_UP) && has(libc::IFF_LOWER_UP),
            is_left: interface::is_left(message),
            name,
            kind,
            is_uplink: false,
        }
    }

    /// Whether IP packets come in by it in clear.
    pub(crate) fn is_plain(&self) -> bool {
        ![LinkKind::Own, LinkKind::Port].contains(&self.kind)
    }
}
