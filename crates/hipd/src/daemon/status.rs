//! The answers to `hipctl id` and `hipctl status`.

use hip_control::config::transport_name;
use hip_control::protocol::{Host, LocatorStatus, PeerStatus, Status};
use hip_wire::{AssociationStatus, Hit, Network, Path};

use super::{Daemon, describe, keylog};
use crate::clock;
use crate::dataplane::Counters;
use crate::kernel::guard;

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
        let guard = self.interface.is_some() && guard::is_installed();
        let unguarded = (self.interface.is_some() && !guard)
            .then(|| "the guard is off, so a plain packet can pose as a peer".into());
        let keylog = self.keylog.as_ref().map(|_| keylog::WARNING.into());
        Host {
            hit: self.endpoint.hit().to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            config: self.config_path.clone(),
            interface: self.config.interface.clone(),
            mtu: self.interface.as_ref().map(|interface| interface.mtu),
            port: self.config.port,
            addresses: self.network.addresses(),
            guard,
            warnings: self.warnings.iter().cloned().chain(unguarded).chain(keylog).collect(),
        }
    }

    pub(super) async fn status(&mut self) -> Status {
        self.sync().await;
        let peers = self.peers.hits().into_iter().map(|hit| self.peer_status(hit)).collect();
        Status { host: self.host(), peers, refused: self.journal.refused_hosts() }
    }

    pub(super) fn peer_status(&self, hit: Hit) -> PeerStatus {
        let (record, association, now) =
            (self.peers.get(hit), self.endpoint.status(hit), clock::now());
        let association = association.as_ref();
        PeerStatus {
            name: self.peers.name(hit).map(str::to_owned),
            hit: hit.to_string(),
            state: self.endpoint.state(hit).to_string(),
            remote: association.map(|a| describe::remote(&a.path)),
            local: association.and_then(|a| a.path.local),
            transport: association.map(|a| transport_name(a.path.transport).into()),
            path: association.map(|_| "direct".into()),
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
        }
    }
}

fn locators(association: &AssociationStatus) -> Vec<LocatorStatus> {
    let describe = |locator: &hip_wire::LocatorStatus| LocatorStatus {
        address: describe::remote(&Path::new(association.path.transport, None, locator.address)),
        state: locator.state.to_string(),
        in_use: locator.address == association.path.remote,
    };
    association.locators.iter().map(describe).collect()
}
