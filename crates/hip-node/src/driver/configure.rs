//! Bringing the endpoint, the tunnel and the device in line with the config and the host's networks.

use anyhow::Result;
use hip_config::Peer;
use hip_config::leases::LeaseFile;
use hip_config::state::configured_place;
use hip_control::clock::now;
use hip_control::protocol::{Reloaded, Response};
use hip_wire::{Hit, Transport};
use tracing::warn;

use super::Driver;
use crate::gateway::Gateway;
use crate::names::PinAnswer;
use crate::platform::{Assigned, Device, Network, TunnelChange};
use crate::reload::{PeerChanges, Plan, Reload};
use crate::waiters::Goal;
use crate::{aliases, policy};

impl<N: Network, D: Device> Driver<N, D> {
    /// Returns once the tunnel has the change too.
    pub(super) async fn reload(&mut self, reload: Result<Reload>) -> Response<Reloaded> {
        let outcome = reload.and_then(|reload| self.try_reload(reload));
        let outcome = outcome.map_err(|error| format!("{error:#}; the old config stays in force"));
        self.sync().await;
        self.reporter.record_reload(&outcome);
        Ok(outcome?)
    }

    fn try_reload(
        &mut self,
        Reload { config: mut new, needs_restart }: Reload,
    ) -> Result<Reloaded> {
        new.protocol.relay_ports.clone_from(&self.config.protocol.relay_ports);
        self.add_hub_services(&mut new);
        let prepared = self.network.prepare(&mut new)?;
        let plan = Plan::new(&new, &self.config, self.own, &self.endpoint, &self.subscribers)?;
        let aliases = &aliases::stored(&new, self.store.state());
        let blocks = self.blocks_for_reload(&new);
        if let Some(device) = &mut self.device {
            let (routes, leases) =
                (blocks.as_deref().unwrap_or(self.networks.routes()), self.routes.leases());
            device.reconfigure(&new, Assigned { aliases, routes, leases })?;
        }

        // From here on nothing fails.
        self.network.commit(prepared);
        if new.aliases.is_some() || new.peers.iter().any(|peer| peer.dns.is_some()) {
            self.store.sync();
        } else {
            self.store.retry();
        }
        self.reporter.set_keylog(plan.keylog);
        self.subscribers = plan.subscribers;
        let report = self.apply_peers(std::mem::take(&mut new.peers));
        let old = std::mem::replace(&mut self.config, new);
        self.apply_config(plan.leases);
        self.apply_members();
        if blocks.is_some() {
            self.reconcile();
        }
        if old.uplinks != self.config.uplinks {
            self.rescan();
        }
        if !self.pins.is_empty() {
            self.store.check_writable();
        }
        let warnings = self.store.problem().into_iter().chain(self.gateway.problem()).collect();
        Ok(Reloaded { needs_restart, warnings, ..report })
    }

    pub(super) fn apply_peers(&mut self, mut peers: Vec<Peer>) -> Reloaded {
        self.store.update(|state| state.follow_config(&peers));
        self.add_members(&mut peers);
        let PeerChanges { removed, configured, unpinned, mut report } =
            PeerChanges::compare(peers, &self.peers, self.store.state(), self.own.hit);
        removed.into_iter().for_each(|hit| self.remove_peer(hit));
        self.configure_peers(configured);
        self.pins.replace(unpinned, &self.peers, self.store.state(), &mut report);
        report
    }

    pub(super) fn remove_peer(&mut self, hit: Hit) {
        self.disconnect(hit);
        self.peers.remove(hit);
        self.lookups.remove(hit);
        self.address_writes.remove(hit);
    }

    /// All of the config but its peers, which come first.
    pub(super) fn apply_config(&mut self, leases: Option<LeaseFile>) {
        if let Some(file) = leases {
            self.gateway = Gateway::restore(file, self.config.pool());
            let is_free = |address| {
                self.config.pool().iter().any(|pool| pool.contains(&address))
                    && !self.gateway.is_leased(address)
            };
            self.device.iter_mut().for_each(|device| device.forget_connections(&is_free));
        }
        self.apply_peer_addresses();
        self.apply_websockets();
        // Before the endpoint's config, so that a guest who becomes a subscriber keeps its right to stay.
        self.apply_subscribers();
        self.endpoint.set_config(now(), self.protocol()).ok();
        self.network.flush();
    }

    /// The endpoint comes last, since a peer's config there has the last addresses of its servers.
    pub(super) fn configure_peers(&mut self, peers: Vec<(Hit, Peer)>) {
        let hits: Vec<Hit> = peers.iter().map(|&(hit, _)| hit).collect();
        for (hit, peer) in peers {
            let has_new_place =
                self.peers.config(hit).and_then(configured_place) != configured_place(&peer);
            peer.urls().for_each(|url| self.websockets.client.add(url));
            self.lookups.configure(hit, &peer);
            self.peers.configure(hit, peer);
            if has_new_place {
                self.address_writes.remove(hit);
                self.peers.set_last_address(hit, self.store.state().last_address(hit));
            }
        }
        for hit in hits {
            self.update_endpoint_peer(hit);
            self.request_lease(hit);
            self.drain_events();
        }
    }

    pub(super) fn update_endpoint_peer(&mut self, hit: Hit) {
        let Some(peer) = self.peers.config(hit) else { return };
        let mut config = self.lookups.endpoint_config(hit, peer);
        self.peers.members().add_hub_role(hit, &mut config);
        let mut config = self.peers.add_last_addresses(hit, config);
        if let Some(prefix) = self.nat64.in_use().filter(|_| config.transport == Transport::Udp) {
            let addresses = config.addresses.iter_mut().chain(&mut config.servers);
            addresses.for_each(|address| *address = prefix.original(*address));
        }
        // The config's rules and our callers leave no cause for an error.
        self.endpoint.set_peer(now(), hit, config).ok();
    }

    pub(super) fn handle_pin(&mut self, answer: PinAnswer) {
        let (store, journal) = (&mut self.store, self.reporter.journal());
        let pinned = self.pins.handle_answer(answer, self.own.hit, &self.peers, store, journal);
        let Some((hit, peer, waiters)) = pinned else { return };
        self.configure_peers(vec![(hit, peer)]);
        self.apply_peer_addresses();
        self.apply_admission();
        waiters.into_iter().for_each(|reply| self.start_request(hit, Goal::Connect, reply));
    }

    /// Gives the tunnel the peers' rules, aliases and routes.
    pub(super) fn apply_peer_addresses(&mut self) {
        let range = self.config.aliases.filter(|_| self.device.is_some());
        self.aliases.assign(range, &self.peers, &mut self.store);
        self.apply_policy();
        self.apply_host_networks();
        if range.is_some() && self.aliases.own().is_none() {
            // While the aliases are off, the device blocks the assigned ones alone.
            self.rescan.request();
        }
    }

    /// Says to which addresses a WebSocket may be opened, and where a hub listens for them.
    pub(super) fn apply_websockets(&mut self) {
        let (peers, members) = (&self.peers, self.peers.members());
        let has_routes = members.has_routes() || peers.named().any(|(_, it)| !it.routes.is_empty());
        let of_peers = peers.named().flat_map(|(_, peer)| peer.urls().cloned());
        let mut urls = of_peers.chain(members.hub_urls());
        self.websockets.client.configure(&self.config, has_routes, self.nat64.in_use(), &mut urls);
        self.websockets.server.set_hub_port(&self.config, members.own_websocket_port());
    }

    pub(super) fn apply_policy(&mut self) {
        let (zones, members) = (self.routes.zones(), self.member_rules());
        let policy = policy::compile(&self.config, &self.peers, &self.gateway, zones, members);
        self.network.change(TunnelChange::Policy(policy.into()));
    }

    pub(super) fn apply_subscribers(&mut self) {
        self.apply_admission();
        self.drain_events();
        self.change_leases(Gateway::review);
    }

    pub(super) fn rescan_if_due(&mut self) {
        let began = now();
        if self.rescan.begin(began) {
            self.rescan();
            self.rescan.finish(began, now(), self.endpoint.associated().count());
        }
    }

    fn rescan(&mut self) {
        let old_prefix = self.nat64.in_use();
        match self.nat64.scan(&mut self.network, &self.config) {
            Ok(snapshot) => self.endpoint.set_network(now(), snapshot),
            Err(error) => {
                warn!("cannot read the addresses and routes: {error}");
                return self.rescan.retry(now());
            }
        }
        if self.nat64.in_use() != old_prefix {
            self.peers.hits().into_iter().for_each(|hit| self.update_endpoint_peer(hit));
            self.apply_websockets();
        }
        self.websockets.client.handle_network_change();
        // A move is on its way before the slower work on the device begins.
        self.endpoint.handle_timeout(now());
        self.drain_events();
        self.reconcile();
    }

    pub(super) fn reconcile(&mut self) {
        let (aliases, routes) = (self.aliases.assigned(), self.networks.routes());
        let assigned = Assigned { aliases, routes, leases: self.routes.leases() };
        if self.device.as_mut().is_some_and(|device| !device.reconcile(assigned)) {
            self.rescan.retry(now());
        }
        self.apply_host_networks();
    }

    /// Tells the tunnel where each ordinary address lies, as the device has it now.
    fn apply_host_networks(&mut self) {
        self.port_mapper.note_change();
        let Some(host) = self.device.as_ref().map(D::networks) else { return };
        let table = self.aliases.update_table(host.aliases);
        let (has_new_zones, changes) =
            self.routes.update(&self.config, &self.peers, self.networks.routes(), host);
        // A peer must meet the rules for a network no later than it can send there.
        if has_new_zones {
            self.apply_policy();
        }
        let changes = changes.into_iter().map(TunnelChange::Route);
        changes.chain(table.map(TunnelChange::Aliases)).for_each(|it| self.network.change(it));
        self.network.flush();
    }
}
