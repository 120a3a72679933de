//! Applying the difference between the config file and what is in force.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use hip_config::leases::LeaseFile;
use hip_config::state::State;
use hip_config::{Config, Peer};
use hip_control::protocol::{Reloaded, Response};
use hip_wire::Hit;

use super::start::{needs, open_relay};
use super::{Daemon, KeyLog, ListFeed, MetricsServer, Resolver, Unpinned, compat, kernel, names};
use hip_control::clock;
use hip_control::journal::Importance;

impl Daemon {
    /// Returns once the data plane has the change too. After an error, the old config stays.
    pub(super) async fn reload(&mut self) -> Response<Reloaded> {
        self.supervisor.reloading();
        let outcome =
            self.apply_file().map_err(|error| format!("{error:#}; the old config stays in force"));
        self.sync().await;
        self.supervisor.ready();
        match &outcome {
            Ok(reloaded) => {
                let importance = if reloaded.needs_restart.is_empty() {
                    Importance::Notable
                } else {
                    Importance::Trouble
                };
                self.journal.publish(importance, "reloaded", None, reloaded.to_string());
            }
            Err(error) => {
                self.journal.publish(Importance::Trouble, "reload-failed", None, error.clone())
            }
        }
        Ok(outcome?)
    }

    fn apply_file(&mut self) -> Result<Reloaded> {
        let mut new = Config::load(&self.config_path)?;
        self.own.all().try_for_each(|hit| new.check_own_hit(hit))?;
        let needs_restart = keep_fixed_settings(&self.config, &mut new);

        // Whatever can fail comes before anything is replaced.
        self.confined.check(&needs(&self.config_path, &new))?;
        names::ensure_supported(&new)?;
        compat::ensure_supported(&new, &self.config)?;
        State::load(&new)?;
        new.protocol.relay_ports.clone_from(&self.config.protocol.relay_ports);
        let relay = open_relay(&mut new)?;
        self.endpoint.check_config(&new.protocol)?;
        let is_new_gateway = new.gateway.is_some() && self.config.gateway.is_none();
        let leases = is_new_gateway.then(|| LeaseFile::load(&new)).transpose()?;
        if new.gateway != self.config.gateway {
            kernel::ensure_pool_is_free(&new)?;
        }
        let keylog = new.keylog.as_deref().map(KeyLog::open).transpose()?;
        let restart_feed = |settings| ListFeed::start(settings, self.feed.as_ref());
        let feed = new.policy.as_ref().map(restart_feed).transpose()?;
        let moved_metrics = new.metrics.filter(|_| new.metrics != self.config.metrics);
        let metrics_server = moved_metrics
            .map(|address| MetricsServer::start(address, self.call_sender.clone()))
            .transpose()?;
        if let Some(kernel) = &mut self.kernel {
            kernel
                .reconfigure(&new, &self.state, |peer| self.tunnels.lease_from(peer).into_iter())?;
        }

        // From here on nothing fails.
        kernel::store_blocked(&new);
        let is_network_affected = self.config.uplinks != new.uplinks;
        relay.into_iter().for_each(|sockets| self.dataplane.open_relay(sockets));
        if new.aliases.is_some() || new.peers.iter().any(|peer| peer.dns.is_some()) {
            self.save_state();
        }
        (self.keylog, self.feed) = (keylog, feed);
        if new.metrics != self.config.metrics {
            self.metrics_server = metrics_server;
        }
        // Peers and subscribers first, so that a guest who becomes one is never without a right to stay.
        let reloaded = self.apply_peers(std::mem::take(&mut new.peers));
        self.config = new;
        self.restore_leases(leases);
        self.refresh_policy();
        self.refresh_subscribers();
        self.endpoint.set_config(clock::now(), self.config.protocol.clone()).ok();
        if is_network_affected && self.refresh_network().is_err() {
            self.refresh.request();
        }
        self.refresh_aliases();
        self.refresh_routes();
        self.resolver.iter_mut().for_each(Resolver::announce);
        Ok(Reloaded { needs_restart, ..reloaded })
    }

    pub(super) fn apply_peers(&mut self, mut peers: Vec<Peer>) -> Reloaded {
        let mut reloaded = Reloaded::default();
        let before = self.state.clone();
        self.state.follow_config(&peers);
        if self.state != before {
            self.save_state();
        }
        // A HIT in the config wins over a pinned one.
        peers.sort_by_key(|peer| peer.hit.is_none());
        let (mut known, mut unknown) = (HashMap::new(), Vec::new());
        for peer in peers {
            let is_free = |hit: &Hit| *hit != self.endpoint.hit() && !known.contains_key(hit);
            match self.state.hit_of(&peer).filter(is_free) {
                Some(hit) => _ = known.insert(hit, peer),
                None => unknown.push(peer),
            }
        }

        for hit in self.peers.named_hits().into_iter().filter(|hit| !known.contains_key(hit)) {
            reloaded.removed.push(self.peers.label(hit));
            self.endpoint.remove_peer(clock::now(), hit);
            self.drain_events();
            self.peers.remove(hit);
        }
        // Servers come last, so that the old ones have made room for them.
        let mut known: Vec<(Hit, Peer)> = known.into_iter().collect();
        known.sort_by_cached_key(|(_, peer)| (peer.register.is_some(), peer.name.clone()));
        for (hit, peer) in known {
            if note_change(&mut reloaded, self.peers.config(hit), &peer) {
                self.configure_peer(hit, peer);
            }
        }

        let mut old = std::mem::take(&mut self.unpinned);
        for peer in unknown {
            let (name, before) = (peer.name.clone(), old.remove(&peer.name));
            let is_changed =
                note_change(&mut reloaded, before.as_ref().map(|before| &before.peer), &peer);
            self.unpinned.insert(
                name.clone(),
                before.filter(|_| !is_changed).unwrap_or_else(|| Unpinned::new(peer)),
            );
            self.seek_identity(&name, Duration::ZERO, None);
        }
        reloaded.removed.extend(old.into_keys());
        reloaded
    }

    pub(super) fn configure_peer(&mut self, hit: Hit, peer: Peer) {
        let config = self.peers.configure(hit, peer).endpoint_config();
        // The config's rules and our callers leave no cause for an error.
        self.endpoint.set_peer(clock::now(), hit, config).ok();
        self.request_lease(hit);
        self.drain_events();
    }
}

/// Returns whether there is a change.
fn note_change(reloaded: &mut Reloaded, old: Option<&Peer>, new: &Peer) -> bool {
    match old {
        Some(old) if old == new => return false,
        Some(_) => reloaded.changed.push(new.name.clone()),
        None => reloaded.added.push(new.name.clone()),
    }
    true
}

/// Puts back the settings that only a restart can change, and returns their keys.
fn keep_fixed_settings(old: &Config, new: &mut Config) -> Vec<String> {
    fn keep<T: Clone + PartialEq>(key: &str, old: &T, new: &mut T) -> Option<String> {
        (std::mem::replace(new, old.clone()) != *old).then(|| key.into())
    }
    let changed = [
        keep("identity", &old.identity, &mut new.identity),
        keep("identity_v1", &old.identity_v1, &mut new.identity_v1),
        keep("socket", &old.socket, &mut new.socket),
        keep("interface", &old.interface, &mut new.interface),
        keep("port", &old.port, &mut new.port),
        keep("listen", &old.listen, &mut new.listen),
        keep("raw_ip", &old.raw_ip, &mut new.raw_ip),
        keep("offload", &old.offload, &mut new.offload),
        keep("resolver", &old.resolver, &mut new.resolver),
        keep("threads", &old.threads, &mut new.threads),
        (!old.protocol.relay_ports.is_empty())
            .then(|| keep("relay_ports", &old.relay_ports, &mut new.relay_ports))
            .flatten(),
    ];
    (new.protocol.port, new.protocol.steering_bits) = (new.port, old.protocol.steering_bits);
    let confinement =
        old.confine.changes(&std::mem::replace(&mut new.confine, old.confine.clone()));
    changed.into_iter().flatten().chain(confinement).collect()
}
