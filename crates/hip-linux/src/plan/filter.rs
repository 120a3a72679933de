//! The nftables table for routed networks: what may pass in clear, what is forwarded, and NAT.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::nftables::Direction::{Original, Reply};
use crate::nftables::{Change, Field, Hook, Rule};
use hip_config::{is_internet_route, ordered};
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL};
use ipnet::IpNet;

use super::coverage::SharedNetwork;
use super::routing::{DHCP_PORTS, foreign_marks, routed_mtu};
use super::sets::{NOT_FORWARDED, ROUTED, SPECIFIC, TABLE, set_name};
use super::{Forwarding, Inputs, REPLY_MARK, name_servers, stopped};
use crate::inventory::LinkKind;
use crate::settings::PeerRoute;
use crate::{BYPASS_MARK, SINK, Settings};

/// After connection tracking, and before anything is translated.
const INBOUND: Hook = Hook { kind: "filter", number: libc::NF_INET_PRE_ROUTING, priority: -199 };
const INPUT: Hook = Hook { kind: "filter", number: libc::NF_INET_LOCAL_IN, priority: -1 };
const FORWARD: Hook = Hook { kind: "filter", number: libc::NF_INET_FORWARD, priority: -1 };
/// After other programs have set their marks. A changed mark makes the kernel route again.
const OUTPUT: Hook = Hook { kind: "route", number: libc::NF_INET_LOCAL_OUT, priority: -149 };
const OUTBOUND: Hook = Hook { kind: "filter", number: libc::NF_INET_POST_ROUTING, priority: 98 };
/// Ahead of a router's own port forwarding.
const DESTINATION_NAT: Hook =
    Hook { kind: "nat", number: libc::NF_INET_PRE_ROUTING, priority: -101 };
/// Ahead of a router's own masquerading, which would not choose the lease.
const SOURCE_NAT: Hook = Hook { kind: "nat", number: libc::NF_INET_POST_ROUTING, priority: 99 };

/// The bits of a connection's mark that tell how it began.
pub(crate) const ARRIVED_IN_CLEAR: u32 = 0x0400_0000;
pub(crate) const SENT_IN_CLEAR: u32 = 0x0800_0000;
const ARRIVED_IN_TUNNEL: u32 = 0x0200_0000;

pub(super) fn for_routes(inputs: &Inputs<'_>, forwarding: &Forwarding) -> Vec<Change> {
    let settings = inputs.settings;
    if settings.routes.is_empty() {
        return Vec::new();
    }
    let leases = ordered::distinct(settings.routes.iter().filter_map(|route| route.lease));
    let set = |name: &str, is_ipv4, is_wanted: &dyn Fn(&PeerRoute) -> bool| {
        TABLE.address_set(
            &set_name(name, is_ipv4),
            is_ipv4,
            &inputs.coverage.ranges(is_ipv4, is_wanted),
        )
    };
    let mut changes = Vec::from(name_servers::sets());
    changes.extend(stopped::set(inputs, TABLE));
    for is_ipv4 in [true, false] {
        changes.extend(set(ROUTED, is_ipv4, &|_| true));
        changes.extend(set(SPECIFIC, is_ipv4, &PeerRoute::is_specific));
        changes.extend(set(NOT_FORWARDED, is_ipv4, &|route| !route.forwards));
    }
    let mut source_nat = Vec::new();
    for (number, &lease) in leases.iter().enumerate() {
        let (name, is_ipv4) = (format!("lease{number}_"), lease.is_ipv4());
        changes.extend(set(&name, is_ipv4, &|route| route.lease == Some(lease)));
        let toward = rule().to_link(&settings.interface).family(is_ipv4);
        let toward = toward.is_in(&[Field::destination(is_ipv4)], &set_name(&name, is_ipv4));
        source_nat.push(toward.set_source(lease));
    }
    source_nat.extend(masquerading(settings));

    let pass = |mark| vec![rule().add_connection_mark(mark), rule().goto("pass")];
    let chains = [
        ("pass", None, vec![rule().set_mark(BYPASS_MARK, BYPASS_MARK).accept()]),
        ("arrived_in_clear", None, pass(ARRIVED_IN_CLEAR)),
        ("outer", None, pass(SENT_IN_CLEAR)),
        ("sent_in_clear", None, vec![rule().add_connection_mark(SENT_IN_CLEAR), rule().accept()]),
        ("from_routed", None, from_routed(inputs)),
        ("to_routed", None, to_routed(inputs)),
        ("into_tunnel", None, vec![rule().to_link(&settings.interface).accept(), rule().drop()]),
        ("tunnel_only", None, tunnel_only(settings)),
        ("inbound", Some(INBOUND), inbound(settings, &leases)),
        ("forward", Some(FORWARD), forward(inputs, forwarding)),
        ("output", Some(OUTPUT), output(inputs)),
        ("outbound", Some(OUTBOUND), outbound(settings)),
    ];
    changes
        .extend(chains.into_iter().flat_map(|(name, hook, rules)| TABLE.chain(name, hook, rules)));
    let input: Vec<Rule> = confine_posing(inputs).collect();
    if !input.is_empty() {
        changes.extend(TABLE.chain("input", Some(INPUT), input));
    }
    if inputs.features.nat && !source_nat.is_empty() {
        changes.extend(TABLE.chain("source", Some(SOURCE_NAT), source_nat));
    }
    let mappings = settings.gateway.iter().flat_map(|gateway| &gateway.mappings).map(|lan| {
        within(rule().from_link(&settings.interface), Field::destination, lan.shown)
            .map_destination(lan.real)
    });
    let mappings: Vec<Rule> = mappings.collect();
    if inputs.features.nat && !mappings.is_empty() {
        changes.extend(TABLE.chain("destination", Some(DESTINATION_NAT), mappings));
    }
    changes
}

fn inbound(settings: &Settings, leases: &[IpAddr]) -> Vec<Rule> {
    let from_tunnel = || rule().from_link(&settings.interface);
    let mut rules = vec![
        reply_in_clear().set_mark(REPLY_MARK, REPLY_MARK),
        from_tunnel().is_new().add_connection_mark(ARRIVED_IN_TUNNEL),
        from_tunnel().accept(),
        rule().from_link("lo").accept(),
    ];
    let pool = settings.gateway.iter().flat_map(|gateway| &gateway.pool);
    rules.extend(pool.map(|&network| within(rule(), Field::source, network).drop()));
    rules.extend(leases.iter().map(|&own| within(rule(), Field::destination, own.into()).drop()));
    rules.extend(in_set(rule(), Field::source, ROUTED).map(|rule| rule.goto("from_routed")));
    rules
}

/// For a plain packet whose source is routed to a peer.
fn from_routed(inputs: &Inputs<'_>) -> Vec<Rule> {
    let shared: Vec<Rule> = inputs.coverage.shared_networks().iter().map(from_network).collect();
    // What passes needs its mark for a strict reverse-path check, which firewalld makes for IPv6.
    let mut rules = vec![neighbour_discovery().goto("pass")];
    let own = outer_packets(inputs.settings, Field::DESTINATION_PORT);
    rules.extend(own.chain([dhcp(Field::DESTINATION_PORT)]).map(|rule| rule.goto("outer")));
    rules.push(marked(rule(), SENT_IN_CLEAR).goto("pass"));
    rules.push(marked(rule(), ARRIVED_IN_CLEAR).direction(Original).goto("pass"));
    rules.extend(over(&shared, |rule| {
        marked(rule, ARRIVED_IN_TUNNEL).direction(Reply).goto("pass")
    }));
    // The router's ICMP errors, which anyone could send from an address that is not routed.
    for icmp in [libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6] {
        rules.extend(over(&shared, |rule| rule.protocol(icmp).is_related().goto("pass")));
    }
    // It must not be accepted as part of a connection that runs through the tunnel.
    rules.extend([rule().direction(Reply).drop(), marked(rule(), ARRIVED_IN_TUNNEL).drop()]);
    let tracked = |rule: Rule| rule.direction(Original).goto("arrived_in_clear");
    rules.extend(posing(inputs).flat_map(|rule| [tracked(rule.clone()), rule.drop()]));
    rules.extend(over(&shared, |rule| rule.goto("arrived_in_clear")));
    rules.extend(in_set(rule(), Field::source, SPECIFIC).map(Rule::drop));
    rules.push(rule().goto("arrived_in_clear"));
    rules
}

fn from_network(shared: &SharedNetwork) -> Rule {
    within(rule().from_link(&shared.link), Field::source, shared.network)
}

/// What matches an uplink's hosts that have the addresses of hosts behind a peer, as their DHCP server
/// may have chosen.
fn posing(inputs: &Inputs<'_>) -> impl Iterator<Item = Rule> {
    let all = inputs.coverage.shared_networks().iter().filter(|shared| shared.is_on_uplink);
    all.map(|shared| {
        let is_ipv4 = shared.network.addr().is_ipv4();
        from_network(shared).is_in(&[Field::source(is_ipv4)], &set_name(SPECIFIC, is_ipv4))
    })
}

/// Their new connections may go into the tunnel alone. Only after routing is it known where one goes.
fn confine_posing(inputs: &Inputs<'_>) -> impl Iterator<Item = Rule> {
    posing(inputs).map(|rule| marked(rule, ARRIVED_IN_CLEAR).is_new().goto("into_tunnel"))
}

fn output(inputs: &Inputs<'_>) -> Vec<Rule> {
    let mut rules = vec![reply_in_clear().set_mark(REPLY_MARK, REPLY_MARK).accept()];
    rules.extend(name_servers::rules(inputs));
    rules.extend(into_sink(inputs));
    rules
}

/// A new connection fails at once. A running one waits, since hipd may come back.
fn into_sink(inputs: &Inputs<'_>) -> Vec<Rule> {
    let unread = [rule().to_link(SINK)].into_iter().chain(stopped::after_restart_time(inputs));
    unread.flat_map(|rule| inputs.features.refuse(rule.is_new(), TABLE)).collect()
}

fn outbound(settings: &Settings) -> Vec<Rule> {
    let trusted = [&*settings.interface, "lo"].map(|link| rule().to_link(link).accept());
    let routed = in_set(rule(), Field::destination, ROUTED).map(|rule| rule.goto("to_routed"));
    trusted.into_iter().chain(routed).collect()
}

/// For a packet to a routed address that is about to leave by a plain link.
fn to_routed(inputs: &Inputs<'_>) -> Vec<Rule> {
    let Inputs { settings, inventory, coverage, .. } = inputs;
    let has_mark = |[value, mask]: [u32; 2]| {
        rule().is_masked(Field::MARK, &mask.to_ne_bytes(), &value.to_ne_bytes())
    };
    let sent_in_clear = |rule: Rule| rule.is_local().goto("sent_in_clear");
    let mut rules = vec![reply_in_clear().accept(), neighbour_discovery().accept()];
    let own = [dhcp(Field::SOURCE_PORT), has_mark([BYPASS_MARK; 2])];
    rules.extend(outer_packets(settings, Field::SOURCE_PORT).chain(own).map(sent_in_clear));
    rules.extend(coverage.enclosed_networks().map(|network| {
        within(rule().from_link(&settings.interface), Field::destination, network).accept()
    }));
    rules.extend(in_set(rule(), Field::destination, SPECIFIC).map(Rule::drop));

    // Other VPNs and the administrator's routing rules take precedence over our default route.
    rules.extend(foreign_marks(inventory).into_iter().map(has_mark).map(sent_in_clear));
    let wide = inventory.foreign_routes().filter(|(route, _)| is_internet_route(route.network));
    let vpns = inventory.links().filter(|link| link.kind == LinkKind::Vpn);
    let others = vpns.chain(wide.map(|(_, link)| link).filter(|link| !link.is_uplink));
    let others = ordered::distinct(others.map(|link| link.name.as_str()));
    rules.extend(others.into_iter().map(|link| rule().to_link(link).goto("sent_in_clear")));
    rules.push(rule().drop());
    rules
}

fn forward(inputs: &Inputs<'_>, forwarding: &Forwarding) -> Vec<Rule> {
    let (settings, link) = (inputs.settings, &inputs.settings.interface);
    let (from, to) = (|| rule().from_link(link), || rule().to_link(link));
    let mut rules = vec![rule().set_mark(BYPASS_MARK, 0)];
    rules.extend(into_sink(inputs));
    // Hosts further away do not know the tunnel's MTU, and ICMP may not reach them.
    for mtu in settings.tunnel.iter().map(routed_mtu) {
        for (is_ipv4, headers_len) in [(true, 40), (false, 60)] {
            let clamp = |rule: Rule| rule.family(is_ipv4).clamp_segments(mtu - headers_len);
            rules.extend([from(), to()].map(clamp));
        }
    }
    // These have no ports, so masquerading them would hand a client our own raw traffic.
    for protocol in [HIP_PROTOCOL, ESP_PROTOCOL].into_iter().filter(|_| masquerades(settings)) {
        rules.push(from().protocol(protocol.into()).drop());
    }
    // A packet that fits no connection is not translated, and would leave by the default route.
    let mappings = settings.gateway.iter().flat_map(|gateway| &gateway.mappings);
    rules.extend(mappings.map(|lan| within(from(), Field::destination, lan.shown).drop()));
    rules.push(from().is_established().accept());
    rules.extend(in_set(from(), Field::source, NOT_FORWARDED).map(Rule::drop));
    for is_ipv4 in [true, false] {
        let opened = forwarding.links(is_ipv4).iter();
        rules.extend(opened.map(|link| rule().family(is_ipv4).from_link(link).goto("tunnel_only")));
    }
    rules.extend(confine_posing(inputs));
    rules
}

/// For what comes in by a link on which only we have turned forwarding on.
fn tunnel_only(settings: &Settings) -> Vec<Rule> {
    let into_tunnel = || rule().to_link(&settings.interface);
    let mut rules = vec![into_tunnel().is_established().accept()];
    // Behind NAT, a client is not meant to be reached from outside.
    let pool = settings.gateway.iter().filter(|gateway| gateway.masquerade).flat_map(|it| &it.pool);
    rules.extend(pool.map(|&network| within(rule(), Field::destination, network).drop()));
    rules.extend(in_set(into_tunnel(), Field::destination, SPECIFIC).map(Rule::accept));
    rules.push(rule().drop());
    rules
}

fn masquerades(settings: &Settings) -> bool {
    settings.gateway.as_ref().is_some_and(|gateway| gateway.masquerade)
}

fn masquerading(settings: &Settings) -> Vec<Rule> {
    if !masquerades(settings) {
        return Vec::new();
    }
    let from = || rule().from_link(&settings.interface);
    let udp = from().protocol(libc::IPPROTO_UDP).masquerade_to(ports_for_clients(settings));
    vec![from().to_link(&settings.interface).accept(), udp, from().masquerade()]
}

/// The widest range of ports that holds none of ours. A client on one of ours would get our packets.
fn ports_for_clients(settings: &Settings) -> RangeInclusive<u16> {
    let ends = || settings.outer_ports.iter().flat_map(|ports| [*ports.start(), *ports.end()]);
    let below = 1024..=ends().min().unwrap_or(u16::MAX).saturating_sub(1);
    let above = ends().max().unwrap_or(0).max(1023).saturating_add(1)..=u16::MAX;
    if below.len() > above.len() { below } else { above }
}

/// What matches hipd's own HIP and ESP, where `port` is our end of a UDP datagram.
pub(super) fn outer_packets(settings: &Settings, port: Field) -> impl Iterator<Item = Rule> {
    let raw = [HIP_PROTOCOL, ESP_PROTOCOL].map(|number| rule().protocol(number.into()));
    let ports = settings.outer_ports.iter();
    ports.map(move |ports| udp(port, [*ports.start(), *ports.end()])).chain(raw)
}

/// Gives several matches the same action.
pub(super) fn over(matches: &[Rule], end: impl Fn(Rule) -> Rule) -> impl Iterator<Item = Rule> {
    matches.iter().cloned().map(end)
}

fn rule() -> Rule {
    Rule::default()
}

fn udp(port: Field, range: [u16; 2]) -> Rule {
    let [first, last] = range.map(u16::to_be_bytes);
    rule().protocol(libc::IPPROTO_UDP).is_between(port, &first..=&last)
}

fn dhcp(port: Field) -> Rule {
    udp(port, DHCP_PORTS).family(true)
}

/// RFC 4861's messages.
fn neighbour_discovery() -> Rule {
    rule().protocol(libc::IPPROTO_ICMPV6).is_between(Field::Transport(0, 1), &[133]..=&[137])
}

fn marked(rule: Rule, bit: u32) -> Rule {
    rule.has_any_bit(Field::CONNECTION_MARK, &bit.to_ne_bytes())
}

fn reply_in_clear() -> Rule {
    marked(rule(), ARRIVED_IN_CLEAR).direction(Reply)
}

fn within(rule: Rule, field: fn(bool) -> Field, network: IpNet) -> Rule {
    let is_ipv4 = network.addr().is_ipv4();
    rule.family(is_ipv4).is_within(field(is_ipv4), network)
}

fn in_set(rule: Rule, field: fn(bool) -> Field, name: &str) -> [Rule; 2] {
    [true, false].map(|is_ipv4| {
        rule.clone().family(is_ipv4).is_in(&[field(is_ipv4)], &set_name(name, is_ipv4))
    })
}
