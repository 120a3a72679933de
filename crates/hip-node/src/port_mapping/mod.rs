//! Asking the default gateway to forward a port to us, and offering that to peers as a candidate.
//!
//! The libraries open their own sockets, which follow the ordinary routes. So a gateway whose address
//! is routed to a peer is not asked.

mod client;
mod gateway;
mod method;
mod request;
mod upnp;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::Result;
use hip_config::{Config, PortMapping};
use hip_control::clock::now;
use hip_control::protocol::{self, MappingState};
use hip_crypto::SystemRandom;
use hip_wire::crypto::Random;
use hip_wire::{Endpoint, Hit, Path, Service, Transport};

use self::client::{Client, State};
use self::gateway::Gateway;
use self::request::Request;
use crate::routes::Routes;

/// How long the exit waits for the gateway.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const DYNAMIC_PORTS: u16 = 0xc000;

pub(crate) fn ensure_supported(_: &Config) -> Result<()> {
    Ok(())
}

#[derive(Default)]
pub(crate) struct PortMapper {
    /// Each with where it last saw us.
    relays: Vec<(Hit, Option<SocketAddr>)>,
    /// Whether to look again which gateway is to be asked.
    is_stale: bool,
    /// The setting for which `client` was chosen.
    setting: Option<PortMapping>,
    client: Option<Client>,
    last_request: Option<Request>,
    /// What the endpoint has been given.
    offered: Option<SocketAddr>,
}

impl PortMapper {
    /// A registration with this server has begun or ended.
    pub(crate) fn add_server(&mut self, server: Hit) {
        if self.relays.iter().all(|&(known, _)| known != server) {
            self.relays.push((server, None));
        }
    }

    /// The config, the host's routes or those to peers have changed.
    pub(crate) fn note_change(&mut self) {
        self.is_stale = true;
    }

    /// Call it after anything has happened. It costs little unless something has changed.
    pub(crate) fn update(&mut self, config: &Config, routes: &Routes, endpoint: &mut Endpoint) {
        let (count, mut has_new_view) = (self.relays.len(), false);
        self.relays.retain_mut(|(hit, seen_at)| {
            let Some(registration) = endpoint.registration(*hit) else { return false };
            let new = registration.reflexive;
            // A registration can come before the association has a path to judge.
            if new != *seen_at && (new.is_none() || endpoint.status(*hit).is_some()) {
                *seen_at = new;
                has_new_view |= new.is_some();
            }
            registration.service == Service::Relay
        });
        // A router that has restarted has forgotten our flows as well.
        self.client.iter().filter(|_| has_new_view).for_each(Client::renew_now);
        if std::mem::take(&mut self.is_stale) || has_new_view || count != self.relays.len() {
            self.choose_gateway(config, routes, endpoint);
        }
        let mapped = self.client.as_ref().and_then(|client| match *client.state() {
            State::Mapped { external, .. } => Some(external.into()),
            _ => None,
        });
        if std::mem::replace(&mut self.offered, mapped) != mapped {
            endpoint.set_mapped_address(now(), mapped);
        }
    }

    /// Returns when it needs an [`PortMapper::update`]. It loses nothing if it is cancelled.
    pub(crate) async fn changed(&mut self) {
        if let Some(client) = &mut self.client
            && client.changed().await
        {
            return;
        }
        std::future::pending().await
    }

    /// Removes the mapping.
    pub(crate) async fn close(&mut self) {
        if let Some(client) = self.client.take() {
            tokio::time::timeout(CLOSE_TIMEOUT, client.close()).await.ok();
        }
    }

    pub(crate) fn status(&self, config: &Config) -> Option<protocol::PortMapping> {
        let mut status = protocol::PortMapping {
            gateway: self.client.as_ref().map(|client| client.gateway().address),
            ..Default::default()
        };
        status.state = match self.client.as_ref().map(|client| client.state().clone()) {
            None if config.port_mapping == PortMapping::Off => MappingState::Off,
            None => MappingState::Unused,
            Some(State::Asking) => MappingState::Asking,
            Some(State::Mapped { protocol, external }) => {
                (status.protocol, status.external) = (Some(protocol.into()), Some(external.into()));
                MappingState::Mapped
            }
            Some(State::Failed(causes)) => {
                status.error = Some(causes);
                MappingState::Failed
            }
        };
        Some(status)
    }

    fn choose_gateway(&mut self, config: &Config, routes: &Routes, endpoint: &Endpoint) {
        let find = |remote| Gateway::find(remote).filter(|&it| may_ask(it, config, routes));
        let old = self.client.as_ref().map(Client::gateway);
        let is_still_ours = old.is_some() && find(None) == old;
        let is_same_setting =
            self.setting.replace(config.port_mapping) == Some(config.port_mapping);
        let new = match config.port_mapping {
            PortMapping::Off => None,
            PortMapping::On => find(None),
            // It stays while a relay is out of reach, when direct paths matter most.
            PortMapping::Auto if is_still_ours && is_same_setting && !self.relays.is_empty() => old,
            PortMapping::Auto => self.relays.iter().find_map(|&(relay, seen_at)| {
                let (local, remote) =
                    through_nat(endpoint.status(relay)?.path, seen_at?, config.port)?;
                find(Some(remote)).filter(|gateway| gateway.local == local)
            }),
        };
        if new != old || !is_same_setting {
            if let Some(client) = self.client.take_if(|_| !is_still_ours) {
                client.abandon();
            }
            let mut request = new.and_then(|gateway| request(gateway, config, endpoint.hit()));
            // An abandoned mapping may still be there, and PCP refuses another nonce for it (RFC 6887 §11.3).
            if let (Some(new), Some(last)) = (&mut request, self.last_request)
                && new.gateway == last.gateway
            {
                new.nonce = last.nonce;
            }
            self.last_request = request.or(self.last_request);
            let previous = self.client.take();
            self.client = request.map(|request| Client::start(request, previous));
        }
    }
}

/// Both ends of a path to a relay that sees us at another address.
fn through_nat(path: Path, seen_at: SocketAddr, port: u16) -> Option<(Ipv4Addr, Ipv4Addr)> {
    let (IpAddr::V4(local), IpAddr::V4(remote)) = (path.local?, path.remote.ip()) else {
        return None;
    };
    // The main routing table does not list this host's own addresses.
    let leaves_host = !remote.is_loopback() && remote != local;
    (path.transport == Transport::Udp && leaves_host && seen_at != (local, port).into())
        .then_some((local, remote))
}

fn may_ask(Gateway { address, local }: Gateway, config: &Config, routes: &Routes) -> bool {
    let covers = |own: &IpAddr| *own == local || *own == Ipv4Addr::UNSPECIFIED;
    // A rootless node's routes are not the kernel's.
    (config.is_rootless || routes.owner(address.into()).is_none())
        && (config.listen.is_empty() || config.listen.iter().any(covers))
}

fn request(gateway: Gateway, config: &Config, own: Hit) -> Option<Request> {
    let mut nonce = [[0; 4]; 3];
    SystemRandom::new().ok()?.fill(nonce.as_flattened_mut());
    // Our own port is also that of our neighbours, whose NAT may keep it. A port that follows from the
    // HIT is the same after a crash, so old mappings do not pile up.
    let external_port = match config.port_mapping {
        PortMapping::On => config.port,
        _ => DYNAMIC_PORTS | std::net::Ipv6Addr::from(own).segments()[7],
    };
    let (internal_port, nonce) = (NonZeroU16::new(config.port)?, nonce.map(u32::from_ne_bytes));
    Some(Request { gateway, internal_port, external_port, nonce })
}
