//! The answers to `hipctl id` and `hipctl status`.

use hip_config::transport_name;
use hip_control::protocol::{Host, LocatorStatus, PeerStatus, Registration, Status};
use hip_wire::{AssociationStatus, Hit, Network, Path, PathReason};

use super::{Daemon, Kernel, ListFeed, Resolver, Unpinned, describe, keylog};
use crate::dataplane::Counters;
use hip_control::clock;

impl Daemon {
    /// Waits until the data plane has caught up, and takes in its latest traffic.
    pub(super) async fn sync(&mut self) -> Counters {
        self.drain_events();
        let Some(snapshot) = self.dataplane.sync().await else { return Counters::default() };
        // Earlier reports may still be in the channel.
        for _ in 0..self.dataplane.notices.len() {
            if let Ok(notice) = self.dataplane.notices.try_recv() {
                self.handle_notice(notice);
            }
        }
        self.handle_reports(snapshot.reports);
        snapshot.counters
    }

    pub(super) fn host(&self) -> Host {
        let report = self.kernel.as_ref().map(Kernel::report).cloned().unwrap_or_default();
        let keylog = self.keylog.as_ref().map(|_| keylog::WARNING.into());
        let records = self
            .peers
            .named_hits()
            .into_iter()
            .filter_map(|hit| self.peers.get(hit)?.lookup.record_error.clone());
        let unsaved = self.unsaved_state.clone().into_iter().chain(self.tunnels.problem());
        let passing = report.warnings.into_iter().chain(self.alias_warning()).chain(unsaved);
        let passing = passing.chain(records).chain(self.feed.iter().flat_map(ListFeed::warnings));
        Host {
            hit: self.endpoint.hit().to_string(),
            hit_v1: self.own.v1.map(|hit| hit.to_string()),
            version: env!("CARGO_PKG_VERSION").into(),
            config: self.config_path.clone(),
            interface: self.config.interface.clone(),
            mtu: self.kernel.as_ref().map(|kernel| kernel.tunnel().mtu),
            port: self.config.port,
            puzzle: self.endpoint.puzzle_difficulty(clock::now()),
            threads: self.dataplane.threads(),
            addresses: self.network.addresses(),
            guard: self.kernel.as_ref().is_some_and(Kernel::is_guarded),
            problems: report.problems,
            alias: self.aliases.as_ref().map(|table| table.own),
            resolver: self.resolver.as_ref().map(Resolver::address),
            resolver_announced: self.resolver.as_ref().is_some_and(Resolver::is_announced),
            serve: self.config.protocol.serve.iter().map(ToString::to_string).collect(),
            clients: self.endpoint.client_count(),
            inner_addresses: self.own_inner_addresses(),
            confinement: self.confined.status.clone(),
            policy: self.feed.as_ref().map(ListFeed::status),
            warnings: self.warnings.iter().cloned().chain(keylog).chain(passing).collect(),
        }
    }

    pub(super) async fn status(&mut self) -> Status {
        let quotas_left = self.sync().await.quotas_left;
        let status = |hit| PeerStatus {
            relay_quota_left: quotas_left.get(&hit).copied(),
            ..self.peer_status(hit)
        };
        let known = self.peers.hits().into_iter().map(status);
        let peers = known.chain(self.unpinned.values().map(Unpinned::status)).collect();
        Status { host: self.host(), peers, refused: self.journal.refused_hosts(describe::refusal) }
    }

    pub(super) fn peer_status(&self, hit: Hit) -> PeerStatus {
        let (record, association, now) =
            (self.peers.get(hit), self.endpoint.status(hit), clock::now());
        let (association, [leased_to, leased_from]) = (association.as_ref(), self.leases_with(hit));
        let routes = self.peers.config(hit).into_iter().flat_map(|peer| &peer.routes);
        PeerStatus {
            name: self.peers.name(hit).map(str::to_owned),
            hit: Some(hit.to_string()),
            alias: self.alias_of(hit),
            compat: self.peers.config(hit).and_then(|peer| Some(peer.compat?.to_string())),
            state: self.endpoint.state(hit).to_string(),
            remote: association.map(|a| describe::remote(&a.path)),
            local: association.and_then(|a| a.path.local),
            transport: association.map(|a| transport_name(a.path.transport).into()),
            path: association
                .map(|a| if describe::is_relayed(a) { "relayed" } else { "direct" }.into()),
            path_reason: association
                .filter(|a| a.path_reason != PathReason::Unassisted)
                .map(|a| a.path_reason.to_string()),
            path_mtu: association.map(|a| a.path_mtu),
            locators: association.map(locators).unwrap_or_default(),
            esp_suite: association.map(|a| a.esp_suite.to_string()),
            dh_group: association.map(|a| a.dh_group.to_string()),
            inbound_spi: association.map(|a| a.inbound_spi),
            outbound_spi: association.map(|a| a.outbound_spi),
            age_seconds: association.map(|a| (now - a.established_at).as_secs()),
            rekey_in_seconds: association.map(|a| (a.rekey_at - now).as_secs()),
            tx_bytes: record.map_or(0, |record| record.sent.bytes),
            rx_bytes: record.map_or(0, |record| record.received.bytes),
            last_error: record.and_then(|record| record.last_error.clone()),
            registration: self.endpoint.registration(hit).map(|registration| Registration {
                service: registration.service.to_string(),
                registered: registration.expires.is_some(),
                expires_in_seconds: registration.expires.map(|at| (at - now).as_secs()),
                refusal: registration.refusal.map(|refusal| refusal.to_string()),
                reflexive: registration.reflexive,
                relayed: registration.relayed,
            }),
            is_client: self.endpoint.is_client(hit),
            relay_quota_left: None,
            routes: routes.map(ToString::to_string).collect(),
            leased_to,
            leased_from,
        }
    }
}

fn locators(association: &AssociationStatus) -> Vec<LocatorStatus> {
    let describe = |locator: &hip_wire::LocatorStatus| LocatorStatus {
        address: describe::remote(&Path::new(association.path.transport, None, locator.address)),
        state: locator.state.to_string(),
        in_use: locator.address == association.path.beyond.unwrap_or(association.path.remote),
    };
    association.locators.iter().map(describe).collect()
}
