//! The addresses of hip0, our routes, and the rules that put them before all others.

use std::net::IpAddr;

use hip_config::ordered;
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL, Hit};
use ipnet::IpNet;

use super::priority::{FORWARDING_PRIORITY, LATE_PRIORITY, early_priority};
use super::{Forwarding, HIT_NETWORKS, Inputs, REPLY_MARK, stopped};
use crate::inventory::LAST_RESORT_METRIC;
use crate::rtnetlink::{Action, Address, MAIN_TABLE, OWN_TABLE, Route, Rule, Selector, Target};
use crate::{BYPASS_MARK, Inventory, SINK, Tunnel};

/// Routes with a prefix up to this length are looked up only by the late rules.
const DEFAULT_ROUTE_LEN: u8 = 1;
const TUNNEL_METRIC: u32 = 1024;
const BLOCK_METRIC: u32 = LAST_RESORT_METRIC + 1;
const IPV4_HEADER_LEN: u16 = 20;
const IPV6_HEADER_LEN: u16 = 40;
const IPV6_MIN_MTU: u16 = 1280;
pub(super) const DHCP_PORTS: [u16; 2] = [67, 68];

/// The MTU for packets whose own IP header travels too.
pub(super) fn routed_mtu(tunnel: &Tunnel) -> u16 {
    tunnel.mtu.saturating_sub(IPV6_HEADER_LEN).max(IPV6_MIN_MTU)
}

/// The marks with which other programs send their own packets past all tunnels, each with its mask.
pub(super) fn foreign_marks(inventory: &Inventory) -> Vec<[u32; 2]> {
    let to_main = marks_of(inventory, |rule| {
        rule.action == Action::Lookup(MAIN_TABLE, None)
            && rule.priority < LATE_PRIORITY
            && !rule.selector.is_inverted
    });
    ordered::distinct([to_main, vpn_marks(inventory)].concat())
}

/// Those that a rule exempts from another VPN's table, as wg-quick's `not fwmark` does.
fn vpn_marks(inventory: &Inventory) -> Vec<[u32; 2]> {
    marks_of(inventory, |rule| {
        rule.selector.is_inverted
            && matches!(rule.action, Action::Lookup(table, None) if table != MAIN_TABLE)
    })
}

fn marks_of(inventory: &Inventory, is_wanted: impl Fn(&&Rule) -> bool) -> Vec<[u32; 2]> {
    let marks = inventory.rules().iter().filter(is_wanted).filter_map(|rule| rule.selector.mark);
    ordered::distinct(marks.filter(|&[value, _]| value != 0))
}

/// hip0, unless hipd has stopped or someone has set it down.
fn running_tunnel<'a>(inputs: &Inputs<'a>) -> Option<&'a Tunnel> {
    let is_up = |tunnel: &&Tunnel| inputs.inventory.link(tunnel.index).is_some_and(|at| at.is_up);
    inputs.settings.tunnel.as_ref().filter(is_up)
}

pub(super) fn addresses(inputs: &Inputs<'_>, deprecate_ipv6: bool) -> Vec<Address> {
    let (settings, Some(tunnel)) = (inputs.settings, running_tunnel(inputs)) else {
        return stopped::addresses(inputs, deprecate_ipv6);
    };
    let hits = tunnel.hits.iter().map(|&hit| IpAddr::V6(hit.into()));
    let all = ordered::distinct(settings.inner_addresses().chain(hits));
    let address = |ip: IpAddr| Address {
        is_deprecated: deprecate_ipv6 && ip.is_ipv6(),
        ..Address::new(tunnel.index, ip.into())
    };
    // Masquerading towards an alias picks ours only if that is global. It would then be the source
    // along a route that has no inner address too, where the host's own address is needed.
    let has_route_without_source = settings.routes.iter().any(|route| {
        route.network.addr().is_ipv4() && !route.takes_lease && settings.source_for(route).is_none()
    });
    let alias = inputs.coverage.aliases().map(|range| Address {
        is_global: !has_route_without_source,
        ..Address::new(tunnel.index, IpNet::new_assert(range.own().into(), range.prefix_len))
    });
    all.into_iter().map(address).chain(alias).collect()
}

/// The routes that block come first, so that they are in place before anything else changes.
pub(super) fn routes(inputs: &Inputs<'_>) -> Vec<Route> {
    let Inputs { settings, inventory, coverage, .. } = inputs;
    let sink = inventory.link_named(SINK).filter(|link| link.is_up);
    let sink = sink.map_or(Target::Unreachable, |link| Target::Link(link.index));
    let mut routes = Vec::new();
    // HITs and aliases are in the main table too, for when a rule of another program comes first.
    let alias_network = coverage.aliases().map(|range| range.as_network());
    for network in HIT_NETWORKS.into_iter().chain(alias_network) {
        let block = |table| Route::new(table, network, BLOCK_METRIC, Target::Unreachable);
        routes.extend([OWN_TABLE, MAIN_TABLE].map(block));
    }
    let bypass = |&network| Route::new(OWN_TABLE, network, TUNNEL_METRIC, Target::Throw);
    routes.extend(coverage.bypassed().iter().map(bypass));
    let networks = settings.routes.iter().map(|route| route.network);
    let blocked = networks.chain(suspended_aliases(inputs));
    routes.extend(blocked.map(|network| Route::new(OWN_TABLE, network, BLOCK_METRIC, sink)));

    let Some(tunnel) = running_tunnel(inputs) else {
        let blocks = routes.iter().filter(|route| route.metric == BLOCK_METRIC);
        routes.extend(stopped::routes(inputs, &blocks.map(|route| route.network).collect()));
        return routes;
    };
    let into_tunnel = |network, source, mtu: Option<u16>| Route {
        source,
        mtu: mtu.map(u32::from),
        ..Route::new(OWN_TABLE, network, TUNNEL_METRIC, Target::Link(tunnel.index))
    };
    let for_hit = |&hit: &Hit| {
        into_tunnel(HIT_NETWORKS[usize::from(hit.is_v1())], Some(IpAddr::V6(hit.into())), None)
    };
    let for_aliases = coverage.aliases().map(|range| {
        let mtu = tunnel.mtu - (IPV6_HEADER_LEN - IPV4_HEADER_LEN);
        into_tunnel(range.as_network(), Some(range.own().into()), Some(mtu))
    });
    for route in tunnel.hits.iter().map(for_hit).chain(for_aliases) {
        routes.extend([route, Route { table: MAIN_TABLE, metric: LAST_RESORT_METRIC, ..route }]);
    }
    routes.extend(settings.routes.iter().map(|route| {
        into_tunnel(route.network, settings.source_for(route), Some(routed_mtu(tunnel)))
    }));
    routes
}

/// While a real network has their range, only the aliases that peers have are kept from it.
pub(super) fn suspended_aliases<'a>(inputs: &Inputs<'a>) -> impl Iterator<Item = IpNet> + use<'a> {
    let aliases = inputs.settings.aliases.as_ref().filter(|_| inputs.coverage.aliases().is_none());
    aliases.into_iter().flat_map(|aliases| &aliases.assigned).map(|&alias| IpAddr::V4(alias).into())
}

pub(super) fn rules(inputs: &Inputs<'_>, forwarding: &Forwarding) -> Vec<Rule> {
    let (settings, mut rules) = (inputs.settings, Vec::new());
    for is_ipv4 in [true, false] {
        let rule = |priority, selector, action| Rule::new(is_ipv4, priority, selector, action);
        let networks = settings.routes.iter().map(|route| route.network);
        let widest =
            networks.filter(|to| to.addr().is_ipv4() == is_ipv4).map(|to| to.prefix_len()).min();
        let first = early_priority(inputs.inventory, is_ipv4);
        let early = Action::Lookup(OWN_TABLE, Some(DEFAULT_ROUTE_LEN.into()));
        let late =
            widest.filter(|&len| len <= DEFAULT_ROUTE_LEN).map(|_| Action::Lookup(OWN_TABLE, None));
        if widest.is_some() || (is_ipv4 && settings.aliases.is_some()) {
            for (priority, lookup) in [(first, Some(early)), (LATE_PRIORITY, late)] {
                let Some(lookup) = lookup else { continue };
                // The exceptions must be added before the lookup.
                rules.push(rule(priority + 2, Selector::default(), Action::Nop));
                let skip = |selector| rule(priority, selector, Action::Goto(priority + 2));
                rules.extend(exceptions(inputs, is_ipv4).into_iter().map(skip));
                // Another VPN may be carrying our outer packets, so we must not take its own.
                let marks =
                    vpn_marks(inputs.inventory).into_iter().filter(|_| priority == LATE_PRIORITY);
                rules.extend(
                    marks.map(|mark| skip(Selector { mark: Some(mark), ..Selector::default() })),
                );
                rules.push(rule(priority + 1, Selector::default(), lookup));
            }
        } else if !is_ipv4 {
            rules.push(rule(first + 1, Selector::default(), early));
        }
        rules.extend(forwarding.links(is_ipv4).iter().map(|link| {
            let selector = Selector { input_link: Some(link.clone()), ..Selector::default() };
            rule(FORWARDING_PRIORITY, selector, Action::Blackhole)
        }));
    }
    rules
}

/// The packets that our table is not for. Outer packets are matched by their protocol and port, so that
/// their answers pass a strict reverse-path check even without nftables.
fn exceptions(inputs: &Inputs<'_>, is_ipv4: bool) -> Vec<Selector> {
    let local = || Selector { input_link: Some("lo".into()), ..Selector::default() };
    let outer_ports =
        inputs.settings.outer_ports.iter().map(|ports| [*ports.start(), *ports.end()]);
    let udp = outer_ports.chain(is_ipv4.then_some(DHCP_PORTS)).map(|ports| Selector {
        ip_protocol: Some(libc::IPPROTO_UDP as u8),
        // The kernel refuses the last port.
        source_ports: Some(ports.map(|port| port.min(u16::MAX - 1))),
        ..local()
    });
    let raw = [HIP_PROTOCOL, ESP_PROTOCOL].map(|id| Selector { ip_protocol: Some(id), ..local() });
    let marked = [
        Selector { mark: Some([BYPASS_MARK; 2]), ..local() },
        Selector { mark: Some([REPLY_MARK; 2]), ..Selector::default() },
    ];
    let enclosed = inputs.coverage.enclosed_networks().filter(|to| to.addr().is_ipv4() == is_ipv4);
    let from_tunnel = enclosed.map(|network| Selector {
        input_link: Some(inputs.settings.interface.clone()),
        destination: Some(network),
        ..Selector::default()
    });
    let mut all: Vec<Selector> = udp.chain(raw).chain(marked).collect();
    for selector in from_tunnel {
        if !all.contains(&selector) {
            all.push(selector);
        }
    }
    all
}
