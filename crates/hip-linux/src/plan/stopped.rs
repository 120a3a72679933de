//! What stays of hip0 while hipd is stopped. During a restart a sender meets a loss, and no error.

use std::collections::HashSet;
use std::time::Duration;

use hip_wire::Hit;
use ipnet::IpNet;

use super::Inputs;
use crate::inventory::Link;
use crate::nftables::{Change, Field, Rule, Set, Table};
use crate::rtnetlink::{Address, Route, Target};

/// Holds the index of hip0 for as long as a restart may take.
const RESTARTING: Set = Set {
    name: "restarting",
    types: &[INTERFACE_INDEX],
    key_len: 4,
    timeout: Some(Duration::from_secs(3)),
};
const INTERFACE_INDEX: u32 = 20;

/// hip0, if it is there without hipd.
pub(crate) fn interface<'a>(inputs: &Inputs<'a>) -> Option<&'a Link> {
    let link = inputs.inventory.link_named(&inputs.settings.interface);
    link.filter(|_| inputs.settings.tunnel.is_none())
}

/// Those that it has, and that the settings still ask for. The tables guard no others.
pub(super) fn addresses(inputs: &Inputs<'_>, deprecate_ipv6: bool) -> Vec<Address> {
    let alias = inputs.coverage.aliases().map(|range| range.own().into());
    let is_wanted = |address: &Address| {
        let mut wanted = inputs.settings.inner_addresses().chain(alias);
        Hit::is_hit(address.ip()) || wanted.any(|ip| ip == address.ip())
    };
    let present = interface(inputs).map(|link| inputs.inventory.route_sources(link.index));
    let mut kept = present.unwrap_or_default();
    kept.retain(is_wanted);
    kept.iter_mut().for_each(|it| it.is_deprecated = deprecate_ipv6 && it.ip().is_ipv6());
    kept
}

/// Those that lead there, for the networks that are still blocked.
pub(super) fn routes(inputs: &Inputs<'_>, blocked: &HashSet<IpNet>) -> Vec<Route> {
    let target = interface(inputs).map(|link| Target::Link(link.index));
    let is_kept = |it: &&Route| Some(it.target) == target && blocked.contains(&it.network);
    inputs.inventory.own_routes().iter().filter(is_kept).copied().collect()
}

/// The set that [`after_restart_time`] needs in its table.
pub(super) fn set(inputs: &Inputs<'_>, table: Table) -> Vec<Change> {
    let Some(link) = interface(inputs) else { return Vec::new() };
    let element = table.add_elements(RESTARTING, &[link.index.to_ne_bytes().into()]);
    [vec![table.set(RESTARTING)], element].concat()
}

/// Matches the packets for hip0 once hipd has stayed away for longer than a restart takes.
pub(super) fn after_restart_time(inputs: &Inputs<'_>) -> Option<Rule> {
    let into_tunnel = Rule::default().to_link(&interface(inputs)?.name);
    Some(into_tunnel.is_not_in(Field::Meta(libc::NFT_META_OIF), RESTARTING.name))
}
