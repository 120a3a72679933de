//! Applying the difference between the config file and what is in force.

use std::collections::HashSet;

use anyhow::Result;
use hip_control::config::{Config, Peer};
use hip_control::protocol::{Reloaded, Response};
use hip_wire::Hit;

use super::journal::Importance;
use super::start::install_guard;
use super::{Daemon, KeyLog, MetricsServer};
use crate::clock;
use crate::kernel::guard;

impl Daemon {
    /// Returns once the data plane has the change too. After an error, the old config stays.
    pub(super) async fn reload(&mut self) -> Response<Reloaded> {
        let outcome =
            self.apply_file().map_err(|error| format!("{error:#}; the old config stays in force"));
        self.sync().await;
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
        new.check_own_hit(self.endpoint.hit())?;
        let needs_restart = keep_fixed_settings(&self.config, &mut new);

        // Whatever can fail comes before anything is replaced.
        let keylog = new.keylog.as_deref().map(KeyLog::open).transpose()?;
        let moved_metrics = new.metrics.filter(|_| new.metrics != self.config.metrics);
        let metrics_server = moved_metrics
            .map(|address| MetricsServer::start(address, self.call_sender.clone()))
            .transpose()?;

        let old = &self.config;
        let is_network_affected = (&old.uplinks, old.mtu, &old.protocol.esp_suites)
            != (&new.uplinks, new.mtu, &new.protocol.esp_suites);
        self.keylog = keylog;
        if new.metrics != self.config.metrics {
            self.metrics_server = metrics_server;
        }
        // Peers first, so that a guest who becomes a peer is never without a right to stay.
        let reloaded = self.apply_peers(std::mem::take(&mut new.peers));
        self.endpoint.set_config(clock::now(), new.protocol.clone())?;
        self.config = new;
        self.config
            .interface
            .iter()
            .filter(|_| !guard::is_installed())
            .for_each(|name| install_guard(name));
        if is_network_affected && self.refresh_network().is_err() {
            self.refresh.request();
        }
        Ok(Reloaded { needs_restart, ..reloaded })
    }

    pub(super) fn apply_peers(&mut self, peers: Vec<Peer>) -> Reloaded {
        let mut reloaded = Reloaded::default();
        let kept: HashSet<Hit> = peers.iter().map(|peer| peer.hit).collect();
        for hit in self.peers.hits().into_iter().filter(|hit| !kept.contains(hit)) {
            let Some(name) = self.peers.name(hit) else { continue };
            reloaded.removed.push(name.into());
            self.endpoint.remove_peer(clock::now(), hit);
            self.drain_events();
            self.peers.remove(hit);
        }
        for peer in peers {
            let hit = peer.hit;
            match self.peers.config(hit) {
                Some(old) if *old == peer => continue,
                Some(_) => reloaded.changed.push(peer.name.clone()),
                None => reloaded.added.push(peer.name.clone()),
            }
            let config = self.peers.configure(peer).endpoint_config();
            // Its one error, our own HIT, has been ruled out.
            self.endpoint.set_peer(clock::now(), hit, config).ok();
            self.drain_events();
        }
        reloaded
    }
}

/// Puts back the settings that only a restart can change, and returns their keys.
fn keep_fixed_settings(old: &Config, new: &mut Config) -> Vec<String> {
    fn keep<T: Clone + PartialEq>(key: &str, old: &T, new: &mut T) -> Option<String> {
        (std::mem::replace(new, old.clone()) != *old).then(|| key.into())
    }
    let changed = [
        keep("identity", &old.identity, &mut new.identity),
        keep("socket", &old.socket, &mut new.socket),
        keep("interface", &old.interface, &mut new.interface),
        keep("port", &old.port, &mut new.port),
        keep("listen", &old.listen, &mut new.listen),
        keep("raw_ip", &old.raw_ip, &mut new.raw_ip),
        keep("offload", &old.offload, &mut new.offload),
    ];
    changed.into_iter().flatten().collect()
}
