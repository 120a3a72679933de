//! From the config's `allow` and the host's network to the data plane's rules.

use std::sync::Arc;

use hip_config::{AllowRule, Destination, PRIVATE_NETWORKS, Ports, is_internet_route, is_private};

use super::Daemon;
use crate::dataplane::{Policy, PrefixMap, RuleSet, Rules, Zone};

impl Daemon {
    /// Gives the data plane the `allow` rules. It must have a peer's before that peer's keys.
    pub(super) fn refresh_policy(&mut self) {
        let is_gateway = self.config.gateway.is_some();
        let guests = rules(self.config.allow.as_deref(), is_gateway.then_some(false));
        let of_peer = |hit| {
            let peer = self.peers.config(hit)?;
            Some((
                hit,
                rules(peer.allow.as_deref(), (is_gateway && peer.gets_lease()).then_some(true)),
            ))
        };
        let peers = self.peers.named_hits().into_iter().filter_map(of_peer);
        let peers = peers.filter(|(_, rules)| *rules != guests).collect();
        self.dataplane.set_policy(Policy { peers, guests, zones: self.tunnels.zones() });
    }

    /// Later entries replace earlier ones for the same network.
    pub(super) fn zones(&self) -> PrefixMap<Zone> {
        let mut zones = PrefixMap::default();
        let Some(kernel) =
            self.kernel.as_ref().filter(|it| it.settings().routes().next().is_some())
        else {
            return zones;
        };
        let inventory = self.network.inventory();
        // A private network of ours may lie within a wider route.
        let bypassed = kernel.coverage().bypassed().iter().copied().filter(|&it| is_private(it));
        let public = hip_linux::local_networks(inventory);
        let lans = PRIVATE_NETWORKS.into_iter().chain(public).chain(bypassed);
        lans.for_each(|network| zones.set(network, Some(Zone::Lan)));
        for (network, peer) in kernel.settings().routes().filter(|&(to, _)| !is_internet_route(to))
        {
            zones.set(network, Some(if peer.is_some() { Zone::Routed } else { Zone::Pool }));
        }
        let own = inventory.own_addresses().chain(kernel.settings().inner_addresses());
        own.for_each(|address| zones.set(address.into(), Some(Zone::Host)));
        zones
    }
}

/// With no `allow`, a gateway's client reaches the Internet and can ping the gateway. `client` tells
/// whether that holds only for what it sends from its lease, as for a peer that has a name.
fn rules(allow: Option<&[AllowRule]>, client: Option<bool>) -> Rules {
    let set = match allow {
        Some(list) if list.contains(&AllowRule::EVERYTHING) => return None,
        Some(list) => RuleSet { list: list.into(), is_for_leases: false },
        None => RuleSet {
            list: vec![AllowRule::any(Destination::Internet), Ports::Icmp.into()],
            is_for_leases: client?,
        },
    };
    Some(Arc::new(set))
}
