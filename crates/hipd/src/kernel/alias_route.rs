//! Our IPv4 alias on hip0, and the route to the peers'. A real network in their range comes first.

use std::io;

use hip_control::config::AliasRange;

use super::guard;
use super::routing::{Ipv4Route, Routing};

/// Shorter prefixes stand for the default route, as a VPN's two halves do.
const SHORTEST_NETWORK: u8 = 8;
const HEADER_GROWTH: u16 = 20;

#[derive(Default)]
pub(crate) struct AliasRoute {
    /// With the interface's MTU at the time.
    applied: Option<(AliasRange, u16)>,
    pub(crate) problem: Option<String>,
}

pub(super) struct Link<'a> {
    pub(super) name: &'a str,
    pub(super) index: u32,
    pub(super) mtu: u16,
}

impl AliasRoute {
    pub(crate) fn range(&self) -> Option<AliasRange> {
        self.applied.map(|(range, _)| range)
    }

    pub(super) fn maintain(
        &mut self,
        routing: &mut Routing,
        link: &Link<'_>,
        wanted: Option<AliasRange>,
    ) {
        if self.range() != wanted {
            self.withdraw(routing, link);
        }
        self.problem = wanted.and_then(|range| self.apply(routing, link, range).err());
    }

    fn apply(
        &mut self,
        routing: &mut Routing,
        link: &Link<'_>,
        range: AliasRange,
    ) -> Result<(), String> {
        let failed =
            |error: io::Error| format!("cannot route the aliases to {}: {error}", link.name);
        let (ours, others): (Vec<Ipv4Route>, Vec<Ipv4Route>) = (routing
            .ipv4_routes()
            .map_err(failed)?)
        .into_iter()
        .filter(|route| {
            route.prefix_len >= SHORTEST_NETWORK && range.overlaps(route.network, route.prefix_len)
        })
        .partition(|route| route.interface == Some(link.index));
        if let Some(Ipv4Route { network, prefix_len, .. }) =
            others.iter().min_by_key(|route| route.prefix_len)
        {
            self.withdraw(routing, link);
            return Err(format!(
                "the aliases are off: {range} overlaps the real network {network}/{prefix_len}; set `aliases` to another range"
            ));
        }

        let is_guarded = guard::covers_aliases() || guard::cover_aliases(link.name, range).is_ok();
        let is_routed = ours.iter().any(|route| route.prefix_len == range.prefix_len);
        if self.applied.replace((range, link.mtu)) != self.applied || !is_routed {
            routing
                .route_aliases_to(range, link.index, link.mtu - HEADER_GROWTH)
                .map_err(failed)?;
        }
        is_guarded.then_some(()).ok_or(
            "nftables has no IPv4 tables here, so a plain packet can pose as an alias".into(),
        )
    }

    fn withdraw(&mut self, routing: &mut Routing, link: &Link<'_>) {
        if let Some((range, _)) = self.applied.take() {
            routing.remove_address(link.index, range.own().into(), 32).ok();
            guard::uncover_aliases();
        }
    }
}

/// With hipd gone, nothing would notice that the table blocks a real network.
impl Drop for AliasRoute {
    fn drop(&mut self) {
        guard::uncover_aliases();
    }
}
