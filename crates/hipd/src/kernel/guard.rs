//! The nftables table that keeps HITs off every interface but hip0 and lo.
//!
//! Without it Linux delivers a plain packet that merely claims a peer's HIT, and may pick our HIT
//! as the source of ordinary IPv6. The table stays when hipd exits, since both remain wrong.
//! An IPv4 table does the same for the aliases, while they are in use.

use std::io;

use hip_control::config::AliasRange;
use hip_service::nftables::{Change, Field, Hook, Nftables, Rule, Table};
use hip_wire::Hit;
use ipnet::IpNet;

const FOR_HITS: Table = Table { family: libc::NFPROTO_IPV6, name: "hipd" };
const FOR_ALIASES: Table = Table { family: libc::NFPROTO_IPV4, name: "hipd" };
/// Before connection tracking, so that forgeries leave no trace there.
const INBOUND: Hook = Hook { kind: "filter", number: libc::NF_INET_PRE_ROUTING, priority: -300 };
const OUTBOUND: Hook = Hook { number: libc::NF_INET_LOCAL_OUT, ..INBOUND };

pub(crate) const HIT_NETWORKS: [IpNet; 2] = [
    IpNet::new_assert(std::net::IpAddr::V6(Hit::PREFIX), Hit::PREFIX_LEN),
    IpNet::new_assert(std::net::IpAddr::V6(Hit::PREFIX_V1), Hit::PREFIX_LEN),
];

/// Replaces the table in one transaction.
pub(crate) fn install(interface: &str) -> io::Result<()> {
    let attempt = |refuse: fn(Rule) -> Vec<Rule>| {
        let trusted = [interface, "lo"].map(|link| Rule::default().to_link(link).accept());
        let rules = trusted.into_iter().chain(involving(&HIT_NETWORKS).flat_map(refuse)).collect();
        let outbound = FOR_HITS.chain("outbound", Some(OUTBOUND), rules);
        Nftables::open()?.commit([inbound(FOR_HITS, interface, &HIT_NETWORKS), outbound].concat())
    };
    // A reset fails a TCP connect at once, which an ICMP error does only at the second try.
    let reject = |rule: Rule| {
        let reset = rule.clone().protocol(libc::IPPROTO_TCP).reject(libc::NFT_REJECT_TCP_RST);
        vec![reset, rule.reject(libc::NFT_REJECT_ICMP_UNREACH)]
    };
    // A kernel without the reject module can still drop; applications then wait for a timeout.
    attempt(reject).or_else(|_| attempt(|rule| vec![rule.drop()]))
}

/// A firewall script that flushes the ruleset takes our table with it.
pub(crate) fn is_installed() -> bool {
    has(FOR_HITS)
}

pub(super) fn covers_aliases() -> bool {
    has(FOR_ALIASES)
}

pub(super) fn cover_aliases(interface: &str, range: AliasRange) -> io::Result<()> {
    Nftables::open()?.commit(inbound(FOR_ALIASES, interface, &[range.as_network()]))
}

pub(super) fn uncover_aliases() {
    remove(FOR_ALIASES);
}

pub(super) fn has(table: Table) -> bool {
    Nftables::open().is_ok_and(|mut nftables| nftables.has(table))
}

pub(super) fn remove(table: Table) {
    if has(table) {
        Nftables::open().and_then(|mut nftables| nftables.commit(table.delete())).ok();
    }
}

/// A new table, which drops what comes from or goes to `networks` unless it is ours.
fn inbound(table: Table, interface: &str, networks: &[IpNet]) -> Vec<Change> {
    let trusted = [interface, "lo"].map(|link| Rule::default().from_link(link).accept());
    let rules = trusted.into_iter().chain(involving(networks).map(Rule::drop)).collect();
    [table.recreate(), table.chain("inbound", Some(INBOUND), rules)].concat()
}

fn involving(networks: &[IpNet]) -> impl Iterator<Item = Rule> {
    networks.iter().flat_map(|&network| {
        let is_ipv4 = network.addr().is_ipv4();
        [Field::source(is_ipv4), Field::destination(is_ipv4)]
            .map(|field| Rule::default().is_within(field, network))
    })
}
