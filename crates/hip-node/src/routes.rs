//! Where each ordinary address lies, and the leases that we have taken to reach it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use hip_config::member_routes::{self, MemberRoute};
use hip_config::{
    AliasRange, Config, Mapping, PRIVATE_NETWORKS, is_internet_route, is_ordinary, is_private,
};
use hip_tunnel::{PrefixMap, RouteChange, Zone};
use hip_wire::{Hit, InnerAddresses};
use ipnet::IpNet;

use crate::peers::Peers;
use crate::platform::HostNetworks;

#[derive(Default)]
pub(crate) struct Routes {
    leases: HashMap<Hit, InnerAddresses>,
    /// What the tunnel has, beside the leases that we give as a gateway.
    owners: HashMap<IpNet, Hit>,
    aliases: Option<IpNet>,
    zones: Arc<PrefixMap<Zone>>,
}

impl Routes {
    pub(crate) fn with_leases(leases: HashMap<Hit, InnerAddresses>) -> Self {
        Self { leases, ..Self::default() }
    }

    pub(crate) fn leases(&self) -> &HashMap<Hit, InnerAddresses> {
        &self.leases
    }

    pub(crate) fn lease_from(&self, peer: Hit) -> InnerAddresses {
        self.leases.get(&peer).copied().unwrap_or_default()
    }

    /// The peer behind which an ordinary address lies.
    pub(crate) fn owner(&self, address: IpAddr) -> Option<Hit> {
        let mut networks = std::iter::successors(Some(address.into()), IpNet::supernet);
        let owner = *networks.find_map(|network| self.owners.get(&network))?;
        let is_alias = self.aliases.is_some_and(|range| range.contains(&address));
        (owner != Hit::NULL && is_ordinary(address) && !is_alias).then_some(owner)
    }

    pub(crate) fn zones(&self) -> Arc<PrefixMap<Zone>> {
        self.zones.clone()
    }

    /// Keeps the usable addresses of a grant. Returns them if they differ from those that we had.
    pub(crate) fn take_lease(
        &mut self,
        peer: Hit,
        granted: InnerAddresses,
        is_member: bool,
        config: &Config,
        host: &HostNetworks,
    ) -> Option<InnerAddresses> {
        // Plain packets for a lease are dropped, so the host's own outer address would cut it off.
        let is_usable = |address: &IpAddr| {
            is_ordinary(*address)
                && !config.pool().iter().chain(&self.aliases).any(|own| own.contains(address))
                && !host.outer.contains(address)
                && (!is_member || !self.displaces(peer, *address, host))
        };
        let lease: InnerAddresses = granted.iter().filter(is_usable).collect();
        (self.leases.insert(peer, lease) != Some(lease)).then_some(lease)
    }

    /// Whether an address that is leased to us would hide a host of the Internet, of our LAN or of another peer.
    fn displaces(&self, lessor: Hit, address: IpAddr, host: &HostNetworks) -> bool {
        // Under a default route, the lease that we hold is among the addresses on our side.
        let is_held = self.lease_from(lessor).iter().any(|held| held == address);
        let others = self.owners.iter().filter(|&(&to, &peer)| {
            peer != lessor && !is_internet_route(to) && !(is_held && to == address.into())
        });
        let mut taken = others.map(|(network, _)| network).chain(&host.local);
        !is_private(address.into()) || taken.any(|network| network.contains(&address))
    }

    /// Returns whether the zones have changed, and the changes for the tunnel's routes.
    pub(crate) fn update(
        &mut self,
        config: &Config,
        peers: &Peers,
        of_members: &[MemberRoute],
        host: &HostNetworks,
    ) -> (bool, Vec<RouteChange>) {
        // At the start, a member's routes are known before it is a peer.
        self.leases.retain(|&hit, _| match peers.config(hit) {
            Some(peer) => peer.takes_lease,
            None => member_routes::taken(of_members).any(|(_, member)| member == hit),
        });
        let pool = config.pool().iter().map(|&network| (network, Hit::NULL));
        let tables = peers.named().filter(|(_, peer)| !peer.is_member);
        let routed = tables.flat_map(|(hit, peer)| peer.routes.iter().map(move |&to| (to, hit)));
        let routes: Vec<(IpNet, Hit)> =
            member_routes::taken(of_members).chain(pool).chain(routed).collect();
        let mappings = config.gateway.as_ref().map_or(&[][..], |gateway| &gateway.mappings);
        let zones = zones(&routes, mappings, host);
        let has_new_zones = zones != *self.zones;
        if has_new_zones {
            self.zones = zones.into();
        }

        let excluded = host.excluded.iter().map(|&network| (network, Hit::NULL));
        let old = std::mem::replace(&mut self.owners, excluded.chain(routes).collect());
        let gone = old.keys().filter(|network| !self.owners.contains_key(network));
        let new = self.owners.iter().filter(|(network, peer)| old.get(network) != Some(peer));
        let mut changes: Vec<_> = gone.map(|&network| RouteChange::Remove(network)).collect();
        changes.extend(new.map(|(&network, &peer)| RouteChange::Set(network, peer)));
        let aliases = host.aliases.map(AliasRange::as_network);
        if std::mem::replace(&mut self.aliases, aliases) != aliases {
            changes.push(RouteChange::Aliases(aliases));
        }
        (has_new_zones, changes)
    }
}

/// Later entries replace earlier ones for the same network.
fn zones(routes: &[(IpNet, Hit)], mappings: &[Mapping], host: &HostNetworks) -> PrefixMap<Zone> {
    let mut zones = PrefixMap::default();
    if routes.is_empty() {
        return zones;
    }
    for &network in PRIVATE_NETWORKS.iter().chain(&host.lans) {
        zones.set(network, Some(Zone::Lan));
    }
    // The rules see a mapped address before the kernel translates it.
    let mut set = |network, zone| {
        let shown = mappings.iter().filter_map(|mapping| mapping.show(network));
        shown.chain([network]).for_each(|network| zones.set(network, Some(zone)));
    };
    for &(network, peer) in routes.iter().filter(|&&(network, _)| !is_internet_route(network)) {
        set(network, if peer == Hit::NULL { Zone::Pool } else { Zone::Routed });
    }
    host.own.iter().for_each(|&address| set(address.into(), Zone::Host));
    zones
}
