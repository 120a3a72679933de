//! The nftables tables that keep HITs and aliases off every link but hip0 and lo.
//!
//! Without them Linux delivers a plain packet that merely claims a peer's HIT. They track no
//! connections, so a host without `routes` pays nothing for that.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::filter::{outer_packets, over};
use super::routing::suspended_aliases;
use super::{HIT_NETWORKS, Inputs, TABLES};
use crate::inventory::LinkKind;
use crate::nftables::{Change, Field, Hook, Rule, Set, Table};

/// Before connection tracking, so that forgeries leave no trace there.
const INBOUND: Hook = Hook { kind: "filter", number: libc::NF_INET_PRE_ROUTING, priority: -300 };
const FORWARD: Hook = Hook { number: libc::NF_INET_FORWARD, ..INBOUND };
const OUTBOUND: Hook = Hook { number: libc::NF_INET_LOCAL_OUT, ..INBOUND };
/// Containers behind further links do not reach peers.
const MAX_CONTAINER_LINKS: usize = 256;

/// Holds the index of hip0 for as long as a restart may take.
const RESTARTING: Set = Set {
    name: "restarting",
    types: &[INTERFACE_INDEX],
    key_len: 4,
    timeout: Some(Duration::from_secs(3)),
};
const INTERFACE_INDEX: u32 = 20;

pub(super) fn for_hits(inputs: &Inputs<'_>) -> Vec<Change> {
    let hits = inputs.settings.tunnel.iter().flat_map(|tunnel| &tunnel.hits);
    let own = hits.map(|&hit| IpAddr::V6(hit.into())).collect();
    let within =
        |field| HIT_NETWORKS.map(|network| Rule::default().is_within(field, network)).into();
    let (from, to) = (within(Field::source(false)), within(Field::destination(false)));
    Guard { table: TABLES[0], own, from, to, exempts_outer_packets: false }.chains(inputs)
}

pub(super) fn for_aliases(inputs: &Inputs<'_>) -> Vec<Change> {
    const SET: &str = "aliases";
    if inputs.settings.aliases.is_none() {
        return Vec::new();
    }
    let range = inputs.coverage.aliases();
    let networks =
        range.map(|range| range.as_network()).into_iter().chain(suspended_aliases(inputs));
    let ranges: Vec<_> = networks.map(|all: IpNet| all.network()..=all.broadcast()).collect();
    let within = |field| vec![Rule::default().is_in(&[field], SET)];
    let guard = Guard {
        table: TABLES[1],
        own: range.map(|range| range.own().into()).into_iter().collect(),
        from: within(Field::source(true)),
        to: within(Field::destination(true)),
        exempts_outer_packets: range.is_none(),
    };
    [guard.table.address_set(SET, true, &ranges), guard.chains(inputs)].concat()
}

struct Guard {
    table: Table,
    own: Vec<IpAddr>,
    /// What matches a guarded source, and a guarded destination.
    from: Vec<Rule>,
    to: Vec<Rule>,
    /// For when a real host may have a guarded address.
    exempts_outer_packets: bool,
}

impl Guard {
    fn chains(self, inputs: &Inputs<'_>) -> Vec<Change> {
        let Self { table, own, from, to, exempts_outer_packets } = self;
        let trusted = [&*inputs.settings.interface, "lo"];
        let outer = |port| {
            let all = outer_packets(inputs.settings, port).filter(move |_| exempts_outer_packets);
            all.map(Rule::accept)
        };
        let inbound = (trusted.map(|link| Rule::default().from_link(link).accept()).into_iter())
            .chain(outer(Field::DESTINATION_PORT))
            .chain(over(&from, Rule::drop))
            .chain(over(&to, |rule| rule.goto("containers")));

        // A container reaches a peer if the host's own rules masquerade it as us. Our own address stays
        // closed, since a service that is bound to it trusts its callers to be peers.
        let to_own = own.into_iter().map(|own| {
            Rule::default().is_within(Field::destination(own.is_ipv4()), own.into()).drop()
        });
        let links = inputs.inventory.links().filter(|link| {
            matches!(link.kind, LinkKind::Bridge | LinkKind::Veth)
                && !link.is_uplink
                && inputs.settings.tunnel.is_some()
        });
        let from_container = links
            .take(MAX_CONTAINER_LINKS)
            .map(|link| Rule::default().from_link(&link.name).accept());
        let containers = to_own.chain(from_container).chain([Rule::default().drop()]);

        let into_tunnel = || trusted.map(|link| Rule::default().to_link(link).accept()).into_iter();
        let forward = into_tunnel().chain(over(&to, Rule::drop));
        let refuse = |rule: &Rule| inputs.features.refuse(rule.clone(), table);
        let (grace, while_stopped) = while_stopped(inputs, table);
        let outbound = (while_stopped.into_iter().chain(into_tunnel()))
            .chain(outer(Field::SOURCE_PORT))
            .chain(from.iter().chain(&to).flat_map(refuse));
        [
            grace,
            table.chain("containers", None, containers.collect()),
            table.chain("inbound", Some(INBOUND), inbound.collect()),
            table.chain("forward", Some(FORWARD), forward.collect()),
            table.chain("outbound", Some(OUTBOUND), outbound.collect()),
        ]
        .concat()
    }
}

/// A set and rules by which packets for hip0 are lost during a restart, and refused if hipd stays away.
fn while_stopped(inputs: &Inputs<'_>, table: Table) -> (Vec<Change>, Vec<Rule>) {
    const TCP_FLAGS: Field = Field::Transport(13, 1);
    const SYN: u8 = 0x02;
    let Inputs { settings, inventory, features, .. } = inputs;
    let is_stopped = settings.tunnel.is_none() && features.reject;
    let Some(link) = inventory.link_named(&settings.interface).filter(|_| is_stopped) else {
        return Default::default();
    };
    let mut set = vec![table.set(RESTARTING)];
    set.extend(table.add_elements(RESTARTING, &[link.index.to_ne_bytes().into()]));
    let into_tunnel = || Rule::default().to_link(&link.name);
    let rules = vec![
        Rule::default().is_in(&[Field::Meta(libc::NFT_META_OIF)], RESTARTING.name).accept(),
        // A running connection takes the ICMP error as a passing one, and a reset would end it.
        (into_tunnel().protocol(libc::IPPROTO_TCP).has_any_bit(TCP_FLAGS, &[SYN]))
            .reject(libc::NFT_REJECT_TCP_RST),
        into_tunnel().reject(libc::NFT_REJECT_ICMP_UNREACH),
    ];
    (set, rules)
}
