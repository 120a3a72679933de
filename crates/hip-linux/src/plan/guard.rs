//! The nftables tables that keep HITs and aliases off every link but hip0 and lo.
//!
//! Without them Linux delivers a plain packet that merely claims a peer's HIT. They track no
//! connections, so a host without `routes` pays nothing for that.

use std::net::IpAddr;

use ipnet::IpNet;

use super::filter::{outer_packets, over};
use super::routing::suspended_aliases;
use super::{HIT_NETWORKS, Inputs, TABLES, stopped};
use crate::inventory::LinkKind;
use crate::nftables::{Change, Field, Hook, Rule, Table};

/// Before connection tracking, so that forgeries leave no trace there.
const INBOUND: Hook = Hook { kind: "filter", number: libc::NF_INET_PRE_ROUTING, priority: -300 };
const FORWARD: Hook = Hook { number: libc::NF_INET_FORWARD, ..INBOUND };
const OUTBOUND: Hook = Hook { number: libc::NF_INET_LOCAL_OUT, ..INBOUND };
/// Containers behind further links do not reach peers.
const MAX_CONTAINER_LINKS: usize = 256;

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
        let outbound = (while_stopped(inputs).into_iter().chain(into_tunnel()))
            .chain(outer(Field::SOURCE_PORT))
            .chain(from.iter().chain(&to).flat_map(refuse));
        [
            stopped::set(inputs, table),
            table.chain("containers", None, containers.collect()),
            table.chain("inbound", Some(INBOUND), inbound.collect()),
            table.chain("forward", Some(FORWARD), forward.collect()),
            table.chain("outbound", Some(OUTBOUND), outbound.collect()),
        ]
        .concat()
    }
}

/// Refuses the packets for hip0. A running connection takes ICMP as a passing error, and gets no reset.
fn while_stopped(inputs: &Inputs<'_>) -> Vec<Rule> {
    let Some(late) = stopped::after_restart_time(inputs).filter(|_| inputs.features.reject) else {
        return Vec::new();
    };
    vec![
        late.clone().is_syn().reject(libc::NFT_REJECT_TCP_RST),
        late.reject(libc::NFT_REJECT_ICMP_UNREACH),
    ]
}
