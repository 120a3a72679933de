//! Ordinary IP inside associations: the leases that we take, and the routes that follow.

mod giving;
mod pool;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use hip_config::{AliasRange, is_ordinary};
use hip_control::clock;
use hip_control::journal::Importance;
use hip_wire::codec::param::InnerAddresses;
use hip_wire::{Event, Hit};
use ipnet::IpNet;

use self::pool::Pool;
use super::Daemon;
use crate::dataplane::{PrefixMap, RouteChange, Zone};

#[derive(Default)]
pub(super) struct Tunnels {
    /// A lease outlasts its association, so that connections do. It ends when its address is needed.
    given: Pool,
    /// Some client may be waiting for an address to become free.
    is_short: bool,
    taken: HashMap<Hit, InnerAddresses>,
    /// What the data plane has, beside the leases that we have given.
    routed: HashMap<IpNet, Hit>,
    aliases: Option<IpNet>,
    zones: Arc<PrefixMap<Zone>>,
}

impl Tunnels {
    pub(super) fn lease_from(&self, peer: Hit) -> Vec<IpAddr> {
        self.taken.get(&peer).into_iter().flat_map(|lease| lease.iter()).collect()
    }

    pub(super) fn zones(&self) -> Arc<PrefixMap<Zone>> {
        self.zones.clone()
    }

    /// Why the stored leases lag behind.
    pub(super) fn problem(&self) -> Option<String> {
        self.given.problem()
    }

    /// For the shutdown, in which clients lose their right to a lease and must yet find it again.
    pub(super) fn stop_storing(&mut self) {
        self.given.stop_storing();
    }
}

impl Daemon {
    /// What we have given a peer, and what it has given us.
    pub(super) fn leases_with(&self, peer: Hit) -> [Vec<IpAddr>; 2] {
        [self.tunnels.given.get(peer).iter().collect(), self.tunnels.lease_from(peer)]
    }

    pub(super) fn follow_leases(&mut self, event: &Event) {
        match *event {
            Event::Established { peer, .. } => self.request_lease(peer),
            Event::InnerAddressesRequested { peer, wish, .. } => self.give_lease(peer, wish),
            Event::InnerAddressesGranted { peer, addresses, .. } => {
                self.take_lease(peer, addresses)
            }
            Event::Closed { peer, .. } => self.note_departure(peer),
            _ => {}
        }
    }

    /// Does nothing without an association, whose beginning brings us here again.
    pub(super) fn request_lease(&mut self, peer: Hit) {
        if self.peers.config(peer).is_some_and(|peer| peer.takes_lease) {
            let wish = self.tunnels.taken.get(&peer).copied().unwrap_or_default();
            self.endpoint.request_inner_addresses(clock::now(), peer, wish).ok();
        }
    }

    fn take_lease(&mut self, peer: Hit, addresses: InnerAddresses) {
        let ours: Vec<IpNet> =
            self.pool_networks().into_iter().chain(self.tunnels.aliases).collect();
        // Plain packets for a lease are dropped, so the host's own outer address would cut it off.
        let is_usable = |&address: &IpAddr| {
            is_ordinary(address)
                && !ours.iter().any(|own| own.contains(&address))
                && !self.network.inventory().is_outer_address(address)
        };
        let lease: InnerAddresses = addresses.iter().filter(is_usable).collect();
        if self.peers.config(peer).is_some_and(|peer| peer.takes_lease)
            && self.tunnels.taken.insert(peer, lease) != Some(lease)
        {
            if let Some(kernel) = &mut self.kernel {
                kernel.settings_mut().set_leases(|peer| self.tunnels.lease_from(peer).into_iter());
            }
            self.reconcile();
            let message = format!("we have {} from it", list(lease));
            self.journal.publish(
                Importance::Notable,
                "leased",
                Some((peer, self.peers.name(peer))),
                message,
            );
        }
    }

    /// Tells the data plane where each ordinary address lies, as the kernel has it now.
    pub(super) fn refresh_routes(&mut self) {
        self.tunnels
            .taken
            .retain(|&peer, _| self.peers.config(peer).is_some_and(|peer| peer.takes_lease));
        let Some(kernel) = &self.kernel else { return };
        // A wide route covers our own networks and addresses too, and its peer must not speak for those.
        let coverage = kernel.coverage();
        let own = self.network.inventory().own_addresses().filter(|&own| coverage.is_routed(own));
        let local = coverage.bypassed().iter().copied().chain(own.map(IpNet::from));
        let routes = kernel.settings().routes().map(|(to, peer)| (to, peer.unwrap_or(Hit::NULL)));
        let routed: HashMap<IpNet, Hit> = local.map(|to| (to, Hit::NULL)).chain(routes).collect();
        let range = kernel.aliases().map(AliasRange::as_network);

        let Tunnels { routed: old, aliases, .. } = &mut self.tunnels;
        let gone = old
            .keys()
            .filter(|network| !routed.contains_key(network))
            .map(|&network| RouteChange::Remove(network));
        let come = routed.iter().filter(|(network, peer)| old.get(network) != Some(peer));
        let come = come.map(|(&network, &peer)| RouteChange::Set(network, peer));
        let aliased =
            (std::mem::replace(aliases, range) != range).then_some(RouteChange::Aliases(range));
        let changes: Vec<RouteChange> = gone.chain(come).chain(aliased).collect();
        *old = routed;
        // A peer must meet the rules for a network no later than it can send there.
        let zones = self.zones();
        if zones != *self.tunnels.zones {
            self.tunnels.zones = zones.into();
            self.refresh_policy();
        }
        changes.into_iter().for_each(|change| self.dataplane.route(change));
        self.dataplane.wake();
    }
}

fn list(lease: InnerAddresses) -> String {
    let addresses: Vec<String> = lease.iter().map(|address| address.to_string()).collect();
    if addresses.is_empty() { "no inner address".into() } else { addresses.join(" and ") }
}
