//! The answers to `hipctl id` and `hipctl status`.

use std::net::SocketAddr;
use std::time::Duration;

use hip_config::Config;
use hip_control::clock::{self, millis};
use hip_control::lazy::Lazy;
use hip_control::protocol::{Host, LocatorStatus, PeerStatus, Presence, Registration, Status};
use hip_feed::ListFeed;
use hip_tunnel::{Counters, OwnHits};
use hip_wire::{AssociationStatus, Endpoint, Hit, Path, PathReason, RelayCause, placeholder};

use crate::aliases::Aliases;
use crate::describe;
use crate::gateway::Gateway;
use crate::names::{Lookups, Pins};
use crate::nat64::Nat64;
use crate::networks::Networks;
use crate::peers::{self, Peers};
use crate::platform::{Device, Network};
use crate::port_mapping::PortMapper;
use crate::reporter::Reporter;
use crate::routes::Routes;
use crate::store::Store;
use crate::subscribers::Subscribers;
use crate::websockets::WebSockets;

/// A node's parts, for reading.
pub(crate) struct View<'a> {
    pub(crate) config: &'a Config,
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) own: OwnHits,
    pub(crate) peers: &'a Peers,
    pub(crate) lookups: &'a Lookups,
    pub(crate) pins: &'a Pins,
    pub(crate) store: &'a Store,
    pub(crate) aliases: &'a Aliases,
    pub(crate) routes: &'a Routes,
    pub(crate) gateway: &'a Gateway,
    pub(crate) subscribers: &'a Subscribers,
    pub(crate) networks: &'a Networks,
    pub(crate) websockets: &'a WebSockets,
    pub(crate) nat64: &'a Nat64,
    pub(crate) port_mapper: &'a PortMapper,
    pub(crate) reporter: &'a Reporter,
}

impl View<'_> {
    pub(crate) fn host(&self, network: &impl Network, device: &Option<impl Device>) -> Host {
        let (config, feed) = (self.config, self.subscribers.feed());
        let mut host = Host {
            hit: self.own.hit.to_string(),
            hit_v1: self.own.v1.map(|hit| hit.to_string()),
            version: env!("CARGO_PKG_VERSION").into(),
            interface: config.interface.clone(),
            rootless: config.is_rootless,
            socks: config.socks,
            expose: config.expose.iter().map(ToString::to_string).collect(),
            port: config.port,
            puzzle: self.endpoint.puzzle_difficulty(clock::now()),
            port_mapping: self.port_mapper.status(config),
            nat64: self.nat64.status(),
            alias: self.aliases.own(),
            serve: config.protocol.serve.iter().map(ToString::to_string).collect(),
            clients: self.endpoint.client_count(),
            inner_addresses: config.gateway.iter().flat_map(|it| it.own_addresses()).collect(),
            policy: feed.map(ListFeed::status),
            ..Host::default()
        };
        network.describe(&mut host);
        self.websockets.client.describe(&mut host);
        self.websockets.server.describe(&mut host);
        host.warnings.extend(self.reporter.warning());
        device.iter().for_each(|device| device.describe(&mut host));
        let of_parts = [self.aliases.warning(), self.store.problem(), self.gateway.problem()];
        let of_records = self.peers.named().map(|(hit, _)| self.lookups.record_error(hit).cloned());
        host.warnings.extend(of_parts.into_iter().chain(of_records).flatten());
        host.warnings.extend(feed.into_iter().flat_map(ListFeed::warnings));
        host.warnings.extend(self.networks.warnings());
        host
    }

    pub(crate) fn status<'a>(
        &'a self,
        network: &impl Network,
        device: &Option<impl Device>,
        counters: &'a Counters,
    ) -> Status<Lazy<'a, PeerStatus>> {
        let status = |hit| PeerStatus {
            relayed_bytes: counters.relayed_by_client.get(&hit).copied().unwrap_or(0),
            relay_quota_left: counters.quotas_left.get(&hit).copied(),
            ..self.peer(hit)
        };
        let peers = Lazy::new(self.peers.hits_and_members().map(status).chain(self.pins.status()));
        Status { host: self.host(network, device), peers, refused: self.reporter.refused_hosts() }
    }

    pub(crate) fn presence(&self, hit: Hit) -> Presence {
        if self.endpoint.status(hit).is_some() {
            Presence::Online
        } else if self.peers.is_client(hit) && !self.config.protocol.serve.is_empty() {
            Presence::Offline
        } else {
            self.peers.config(hit).map_or(Presence::Idle, peers::absence)
        }
    }

    /// The time since its last authenticated packet.
    pub(crate) fn silence(&self, hit: Hit) -> Option<Duration> {
        Some(clock::now() - self.endpoint.last_heard(hit)?)
    }

    /// Whether it is connected, and a packet has just come from it.
    pub(crate) fn is_being_heard(&self, hit: Hit) -> bool {
        self.endpoint.status(hit).is_some() && self.silence(hit).is_some_and(|it| it.as_secs() == 0)
    }

    pub(crate) fn peer(&self, hit: Hit) -> PeerStatus {
        let (record, association, now) =
            (self.peers.statistics(hit), self.endpoint.status(hit), clock::now());
        let association = association.as_ref();
        let routes = self.peers.config(hit).into_iter().flat_map(|peer| &peer.routes);
        PeerStatus {
            name: self.peers.name(hit).map(String::from),
            network: self.peers.members().network_of(hit).map(String::from),
            hit: Some(hit.to_string()),
            alias: self.aliases.of(hit),
            compat: self.peers.config(hit).and_then(|peer| Some(peer.compat?.to_string())),
            state: self.endpoint.state(hit).to_string(),
            presence: self.presence(hit),
            last_heard_seconds_ago: self.silence(hit).map(|silence| silence.as_secs()),
            round_trip_ms: association.map(|a| millis(a.round_trip)),
            remote: association.map(|a| describe::remote(&a.path, self.websockets)),
            local: association.and_then(|a| describe::local(&a.path)),
            transport: association.map(|a| describe::transport(&a.path).into()),
            path: association
                .map(|a| if describe::is_relayed(a) { "relayed" } else { "direct" }.into()),
            path_reason: association
                .filter(|a| a.path_reason != PathReason::Unassisted)
                .map(|a| a.path_reason.to_string()),
            is_checking_paths: association.is_some_and(|a| {
                matches!(a.path_reason, PathReason::Relayed { cause: RelayCause::Checking, .. })
            }),
            path_mtu: association.map(|a| a.path_mtu),
            locators: association.map(|a| locators(a, self.websockets)).unwrap_or_default(),
            esp_suite: association.map(|a| a.esp_suite.to_string()),
            dh_group: association.map(|a| a.dh_group.to_string()),
            post_quantum: association.is_some_and(|a| a.post_quantum),
            inbound_spi: association.map(|a| a.inbound_spi),
            outbound_spi: association.map(|a| a.outbound_spi),
            age_seconds: association.map(|a| (now - a.established_at).as_secs()),
            rekey_in_seconds: association.map(|a| (a.rekey_at - now).as_secs()),
            tx_bytes: record.map_or(0, |record| record.sent.bytes),
            rx_bytes: record.map_or(0, |record| record.received.bytes),
            last_error: record.and_then(|record| record.last_error.clone()),
            registration: self.endpoint.registration(hit).map(|it| Registration {
                checked: self.endpoint.checked_address(hit).filter(is_real),
                ..registration(it)
            }),
            is_client: self.endpoint.is_client(hit),
            client_registration: self.endpoint.client_registration(hit).map(registration),
            relayed_bytes: 0,
            relay_quota_left: None,
            routes: routes.map(ToString::to_string).collect(),
            leased_to: self.gateway.lease_of(hit).iter().collect(),
            leased_from: self.routes.lease_from(hit).iter().collect(),
        }
    }
}

fn is_real(address: &SocketAddr) -> bool {
    !placeholder::is_any(address.ip())
}

fn registration(registration: hip_wire::Registration) -> Registration {
    Registration {
        service: registration.service.to_string(),
        registered: registration.expires.is_some(),
        expires_in_seconds: registration.expires.map(|at| (at - clock::now()).as_secs()),
        refusal: registration.refusal.map(|refusal| refusal.to_string()),
        reflexive: registration.reflexive.filter(is_real),
        checked: None,
        relayed: registration.relayed.filter(is_real),
    }
}

fn locators(association: &AssociationStatus, websockets: &WebSockets) -> Vec<LocatorStatus> {
    let describe = |locator: &hip_wire::LocatorStatus| LocatorStatus {
        address: describe::remote(
            &Path::new(association.path.transport, None, locator.address),
            websockets,
        ),
        state: locator.state.to_string(),
        in_use: locator.address == association.path.beyond.unwrap_or(association.path.remote),
    };
    association.locators.iter().map(describe).collect()
}
