//! The answers to `hipctl id` and `hipctl status`.

use hip_control::config::transport_name;
use hip_control::protocol::{Host, PeerStatus, Status};
use hip_wire::Hit;

use super::{Daemon, describe, keylog};
use crate::clock;
use crate::dataplane::Counters;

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

    pub(super) fn host(&mut self) -> Host {
        let listens_on =
            |address: &_| self.config.listen.is_empty() || self.config.listen.contains(address);
        let uplinks = self.routing.uplinks().unwrap_or_default();
        Host {
            hit: self.endpoint.hit().to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            config: self.config_path.clone(),
            interface: self.config.interface.clone(),
            mtu: self.interface.as_ref().map(|interface| interface.mtu),
            port: self.config.port,
            addresses: uplinks.iter().map(|uplink| uplink.address).filter(listens_on).collect(),
            guard: self.guard,
            warnings: self
                .warnings
                .iter()
                .cloned()
                .chain(self.keylog.as_ref().map(|_| keylog::WARNING.into()))
                .collect(),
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
