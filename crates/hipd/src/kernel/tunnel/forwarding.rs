//! What passes through this host into and out of the tunnel, and with which source.

use std::path::Path;
use std::{fs, io};

use hip_service::nftables::{Field, Hook, Nftables, Rule, Table};
use ipnet::IpNet;

use super::Plan;
use crate::kernel::guard::{self, HIT_NETWORKS};

const TABLE: Table = Table { family: libc::NFPROTO_INET, name: "hipd" };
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

/// Leaves a table that is there as it is, unless `is_news`.
pub(super) fn filter(link: &str, plan: &Plan, mtu: u16, is_news: bool) -> io::Result<()> {
    if plan.routes.is_empty() {
        remove_filter();
    }
    if plan.routes.is_empty() || (!is_news && guard::has(TABLE)) {
        return Ok(());
    }
    let mut changes =
        [TABLE.recreate(), TABLE.chain("forward", Some(FORWARD), forwarded(link, plan, mtu))]
            .concat();
    // Without NAT or a closed network, connections need not be tracked.
    if let rules @ [_, ..] = &translated(link, plan)[..] {
        changes.extend(TABLE.chain("source", Some(SOURCE_NAT), rules.to_vec()));
    }
    Nftables::open()?.commit(changes)
}

pub(super) fn remove_filter() {
    guard::remove(TABLE);
}

fn within(rule: Rule, field: fn(bool) -> Field, network: IpNet) -> Rule {
    let is_ipv4 = network.addr().is_ipv4();
    rule.family(is_ipv4).is_within(field(is_ipv4), network)
}

fn forwarded(link: &str, plan: &Plan, mtu: u16) -> Vec<Rule> {
    let (from, to) = (|| Rule::default().from_link(link), || Rule::default().to_link(link));
    // Hosts further away do not know the tunnel's MTU, and ICMP may not reach them.
    let clamps = [(true, 40), (false, 60)].into_iter().flat_map(|(is_ipv4, headers_len)| {
        [from(), to()].map(|rule| rule.family(is_ipv4).clamp_segments(mtu - headers_len))
    });
    let mut rules: Vec<Rule> = clamps.collect();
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
    if plan.gateway.as_ref().is_some_and(|gateway| gateway.masquerade) {
        rules.extend([
            Rule::default().to_link(link).accept(),
            Rule::default().from_link(link).masquerade(),
        ]);
    }
    rules
}
