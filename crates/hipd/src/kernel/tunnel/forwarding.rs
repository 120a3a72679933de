//! What passes through this host into and out of the tunnel, and with which source.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::{fs, io};

use hip_service::nftables::{Field, Hook, Nftables, Rule, Table};
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL};
use ipnet::IpNet;

use super::Plan;
use crate::kernel::guard::{self, HIT_NETWORKS};

const TABLE: Table = Table { family: libc::NFPROTO_INET, name: "hipd" };
/// Before connection tracking translates anything.
const INBOUND: Hook = Hook { kind: "filter", number: libc::NF_INET_PRE_ROUTING, priority: -300 };
const FORWARD: Hook = Hook { kind: "filter", number: libc::NF_INET_FORWARD, priority: -1 };
/// Ahead of a router's own masquerading, which would not choose the lease.
const SOURCE_NAT: Hook = Hook { kind: "nat", number: libc::NF_INET_POST_ROUTING, priority: 99 };

/// For the IP versions of a gateway's pool. It stays on afterwards, since others may rely on it by then.
pub(super) fn enable(plan: &Plan) -> io::Result<()> {
    let is = |path: &Path, value: u8| fs::read(path).is_ok_and(|text| text.starts_with(&[value]));
    for network in plan.gateway.iter().flat_map(|gateway| &gateway.pool) {
        let switch = Path::new(match network {
            IpNet::V4(_) => "/proc/sys/net/ipv4/ip_forward",
            IpNet::V6(_) => "/proc/sys/net/ipv6/conf/all/forwarding",
        });
        if is(switch, b'1') {
            continue;
        }
        // A router ignores advertisements unless told otherwise, and would lose its default route.
        for link in fs::read_dir("/proc/sys/net/ipv6/conf").into_iter().flatten().flatten() {
            let (heeds, forwards) = (link.path().join("accept_ra"), link.path().join("forwarding"));
            let is_link = link.file_name() != "all" && link.file_name() != "default";
            if network.addr().is_ipv6() && is_link && is(&heeds, b'1') && is(&forwards, b'0') {
                fs::write(heeds, "2")?;
            }
        }
        fs::write(switch, "1")?;
    }
    Ok(())
}

pub(super) fn has_filter() -> bool {
    guard::has(TABLE)
}

pub(super) fn filter(link: &str, plan: &Plan, mtu: u16) -> io::Result<()> {
    if plan.routes.is_empty() {
        remove_filter();
        return Ok(());
    }
    let chain = |name, hook, rules: Vec<Rule>| {
        // Without NAT or a closed network, connections need not be tracked.
        if rules.is_empty() { Vec::new() } else { TABLE.chain(name, Some(hook), rules) }
    };
    let basic = [
        TABLE.recreate(),
        chain("plain", INBOUND, impostors(link, plan)),
        chain("forward", FORWARD, forwarded(link, plan, mtu)),
    ]
    .concat();
    let nat = chain("source", SOURCE_NAT, translated(link, plan));
    let mut nftables = Nftables::open()?;
    // A kernel that lacks NAT must still filter what it can.
    nftables.commit([basic.clone(), nat].concat()).inspect_err(|_| _ = nftables.commit(basic))
}

pub(super) fn remove_filter() {
    guard::remove(TABLE);
}

fn within(rule: Rule, field: fn(bool) -> Field, network: IpNet) -> Rule {
    let is_ipv4 = network.addr().is_ipv4();
    rule.family(is_ipv4).is_within(field(is_ipv4), network)
}

/// A plain packet must not pass for one from the tunnel.
fn impostors(link: &str, plan: &Plan) -> Vec<Rule> {
    let pool = plan.gateway.iter().flat_map(|gateway| &gateway.pool);
    let from_pool = pool.map(|&network| within(Rule::default(), Field::source, network));
    let is_lease = |&&address: &&IpAddr| {
        plan.routes.iter().any(|route| route.is_leased && route.source == Some(address))
    };
    let to_lease = plan
        .addresses
        .iter()
        .filter(is_lease)
        .map(|&lease| within(Rule::default(), Field::destination, lease.into()));
    let trusted = [link, "lo"].map(|name| Rule::default().from_link(name).accept());
    trusted.into_iter().chain(from_pool.chain(to_lease).map(Rule::drop)).collect()
}

fn masquerades(plan: &Plan) -> bool {
    plan.gateway.as_ref().is_some_and(|gateway| gateway.masquerade)
}

/// The wider gap beside our own ports. A client on one of those would get what is meant for us.
fn ports_for_clients(plan: &Plan) -> RangeInclusive<u16> {
    let ends = || plan.ports.iter().flat_map(|ports| [*ports.start(), *ports.end()]);
    let below = 1024..=ends().min().unwrap_or(u16::MAX).saturating_sub(1);
    let above = ends().max().unwrap_or(0).max(1023).saturating_add(1)..=u16::MAX;
    if below.len() > above.len() { below } else { above }
}

fn forwarded(link: &str, plan: &Plan, mtu: u16) -> Vec<Rule> {
    let (from, to) = (|| Rule::default().from_link(link), || Rule::default().to_link(link));
    // Hosts further away do not know the tunnel's MTU, and ICMP may not reach them.
    let clamps = [(true, 40), (false, 60)].into_iter().flat_map(|(is_ipv4, headers_len)| {
        [from(), to()].map(|rule| rule.family(is_ipv4).clamp_segments(mtu - headers_len))
    });
    let mut rules: Vec<Rule> = clamps.collect();
    // These have no ports, so masquerading them would hand a client our own raw traffic.
    for protocol in [HIP_PROTOCOL, ESP_PROTOCOL].into_iter().filter(|_| masquerades(plan)) {
        rules.push(from().protocol(protocol.into()).drop());
    }
    if plan.routes.iter().any(|route| !route.forwards) {
        rules.push(from().is_established().accept());
        rules.extend(plan.routes.iter().map(|route| {
            match within(from(), Field::source, route.network) {
                rule if route.forwards => rule.accept(),
                rule => rule.drop(),
            }
        }));
    }
    rules
}

fn translated(link: &str, plan: &Plan) -> Vec<Rule> {
    let toward = |network| within(Rule::default().to_link(link), Field::destination, network);
    let mut rules = Vec::new();
    if plan.routes.iter().any(|route| route.is_leased) {
        rules.extend(
            HIT_NETWORKS.into_iter().chain(plan.aliases).map(|network| toward(network).accept()),
        );
        rules.extend(plan.routes.iter().map(
            |route| match route.source.filter(|_| route.is_leased) {
                Some(lease) => toward(route.network).set_source(lease),
                None => toward(route.network).accept(),
            },
        ));
    }
    if masquerades(plan) {
        let from = || Rule::default().from_link(link);
        let udp = from().protocol(libc::IPPROTO_UDP).masquerade_to(ports_for_clients(plan));
        rules.extend([Rule::default().to_link(link).accept(), udp, from().masquerade()]);
    }
    rules
}
