//! Passing the networks' decisions on to the endpoint and the tunnel, and their events back.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use hip_config::member_routes::MemberRoute;
use hip_config::{Config, Peer, WEBSOCKET_PORT, WebSocketListener};
use hip_control::call::Reply;
use hip_control::clock::now;
use hip_control::network::Action;
use hip_tunnel::{Lookup, RuleSet};
use hip_wire::{Accept, Event, Hit, Service};
use tracing::warn;

use super::{Driver, is_i1};
use crate::networks;
use crate::platform::{Device, Input, Network, TunnelChange};

/// More than a hub announces in one turn, so that the answers do not pile up and crowd out a request.
const MESSAGES_PER_TURN: usize = 512;

impl<N: Network, D: Device> Driver<N, D> {
    /// Who may connect, and who of those may register.
    pub(super) fn apply_admission(&mut self) {
        let (members, is_subscriber) = (self.peers.members().clone(), self.subscribers.admission());
        self.endpoint.set_guests(now(), move |hit| is_subscriber(hit) || members.admits(hit));
        // What a hub serves for its network's sake is for that network alone.
        let (members, is_invited) = (self.peers.members().clone(), self.invited());
        self.endpoint.set_clients(move |hit| members.is_client(hit) || is_invited(hit));
    }

    /// Tells whether the config admits a host, whatever the networks say.
    fn invited(&self) -> Box<dyn Fn(Hit) -> bool + Send + Sync> {
        let is_open = self.config.protocol.accept == Accept::Any || self.peers.members().is_empty();
        let tables = self.peers.tables().filter(|_| !is_open);
        let tables: HashSet<Hit> = tables.map(|(hit, _)| hit).collect();
        let is_subscriber = self.subscribers.admission();
        Box::new(move |hit| is_open || tables.contains(&hit) || is_subscriber(hit))
    }

    /// A hub lets any host connect, so that it can show its token or learn why it is out.
    pub(super) fn protocol(&self) -> hip_wire::Config {
        let mut protocol = self.config.protocol.clone();
        if self.peers.members().serves() {
            protocol.accept = Accept::Any;
        }
        protocol
    }

    /// A member gets what the rules allow. A host that is here only to join gets nothing.
    pub(super) fn member_rules(&self) -> Option<Box<Lookup>> {
        let members = Some(self.peers.members()).filter(|members| !members.is_empty())?.clone();
        let (is_invited, limit) = (self.invited(), self.config.allow.clone());
        // Most members get the same rules, and a hub would otherwise keep a copy for each.
        let last = Mutex::new(Arc::new(RuleSet { list: Vec::new() }));
        Some(Box::new(move |hit| {
            let list = members.allow(hit, limit.as_deref());
            let list = list.or_else(|| (!is_invited(hit)).then(Vec::new))?;
            let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
            if last.list != list {
                *last = Arc::new(RuleSet { list });
            }
            Some(Some(last.clone()))
        }))
    }

    /// A node without an interface of the kernel's has no ports to relay from.
    pub(super) fn add_hub_services(&self, config: &mut Config) {
        let serve = &mut config.protocol.serve;
        serve.retain(|&service| service != Service::Relay || !config.relays_as_hub);
        config.relays_as_hub = self.peers.members().serves()
            && !config.is_rootless
            && !serve.contains(&Service::Relay);
        serve.extend(config.relays_as_hub.then_some(Service::Relay));
    }

    /// Adds the hubs to the config's peers, and the members that we have dialled.
    pub(super) fn add_members(&self, peers: &mut Vec<Peer>) {
        let members = self.peers.members();
        if members.is_empty() {
            return;
        }
        let dialled = self.peers.named().filter(|(_, peer)| peer.is_member).map(|(hit, _)| hit);
        let mut wanted: HashSet<Hit> = members.hubs().chain(dialled).collect();
        peers
            .iter()
            .filter_map(|peer| self.store.state().hit_of(peer))
            .for_each(|hit| _ = wanted.remove(&hit));
        peers.extend(wanted.into_iter().filter_map(|hit| members.peer(hit)));
    }

    /// A member may take over a route that a peer loses in a reload. Until that is decided, these routes
    /// keep it blocked. `None` if there is no such route.
    pub(super) fn blocks_for_reload(&self, new: &Config) -> Option<Vec<MemberRoute>> {
        if self.peers.members().is_empty() {
            return None;
        }
        let kept: HashSet<_> = new.peers.iter().flat_map(|peer| &peer.routes).collect();
        let lost =
            self.peers.tables().flat_map(|(_, peer)| &peer.routes).filter(|to| !kept.contains(to));
        let block =
            |&to| MemberRoute { network: String::new(), to, member: Hit::NULL, is_taken: true };
        let routes: Vec<_> =
            self.networks.routes().iter().cloned().chain(lost.map(block)).collect();
        (routes.len() > self.networks.routes().len()).then_some(routes)
    }

    /// A member becomes a peer only when we call it, so that a large directory costs little.
    pub(super) fn prepare_to_dial(&mut self, hit: Hit) {
        if self.peers.config(hit).is_none()
            && let Some(peer) = self.peers.members().peer(hit)
        {
            self.configure_peers(vec![(hit, peer)]);
        }
    }

    pub(super) fn tell_networks(&mut self, event: &Event) {
        match *event {
            Event::Established { peer, .. } => self.networks.handle_established(now(), peer),
            Event::Transmit(ref transmit) if is_i1(transmit.path, &transmit.payload) => {
                for (peer, message) in self.networks.handle_call_to(transmit.peer) {
                    self.network.change(TunnelChange::Message(peer, message));
                }
            }
            Event::Closed { peer, .. } => {
                self.networks.handle_closed(now(), peer, self.endpoint.last_heard(peer))
            }
            Event::Failed { peer, .. } => {
                let cause = self.peers.statistics(peer).and_then(|it| it.last_error.as_deref());
                let cause = cause.unwrap_or_default();
                self.networks.handle_failed(
                    now(),
                    peer,
                    cause.strip_prefix("failed ").unwrap_or(cause),
                );
            }
            _ => {}
        }
    }

    /// Also takes those that wait behind it, until one has an effect.
    pub(super) fn handle_message(&mut self, peer: Hit, message: &[u8]) {
        self.networks.handle_message(now(), peer, message, &self.endpoint);
        for _ in 1..MESSAGES_PER_TURN {
            if self.networks.has_effects() {
                return;
            }
            match self.network.try_receive_notice() {
                Some(Input::Message(peer, next)) => {
                    self.networks.handle_message(now(), peer, &next, &self.endpoint)
                }
                Some(other) => return self.handle_input(other),
                None => return,
            }
        }
    }

    pub(super) fn stop_networks(&mut self) {
        self.networks.handle_shutdown(now(), &self.endpoint);
        self.peers.set_members(Default::default());
    }

    pub(super) fn handle_network_request(
        &mut self,
        network: Option<&str>,
        mut action: Action,
        reply: Reply,
    ) {
        if matches!(action, Action::Create { .. })
            && let Err(error) = self.check_hub_services()
        {
            return reply.refuse(format!("{error:#}"));
        }
        self.offer_websocket(&mut action);
        self.networks.handle_request(now(), network, action, &self.endpoint, reply);
        self.run_networks();
    }

    /// Adds `wss://` addresses to those of a hub, unless it has been given one.
    fn offer_websocket(&self, action: &mut Action) {
        let (is_own, addresses) = match action {
            Action::Create { addresses, .. } => (true, addresses),
            Action::SetHub { member, addresses } => {
                let is_own = |name: &String| {
                    let name = name.trim().to_ascii_lowercase();
                    let name = name.strip_suffix(".hip").unwrap_or(&name);
                    self.peers.members().hit_of(name).or(name.parse().ok()) == Some(self.own.hit)
                };
                (member.as_ref().is_none_or(is_own), addresses)
            }
            _ => return,
        };
        // Another hub tries the usual port, and warns if that is taken.
        let port = match is_own {
            true => self.websockets.server.port_to_offer(&self.config),
            false => (self.config.websocket != WebSocketListener::Off).then_some(WEBSOCKET_PORT),
        };
        port.into_iter().for_each(|port| networks::add_websocket_addresses(addresses, port));
    }

    fn check_hub_services(&self) -> anyhow::Result<()> {
        let other_way =
            "a rootless hipd cannot be a hub; without root, set interface = false instead";
        anyhow::ensure!(!self.config.is_rootless, other_way);
        let mut protocol = self.config.protocol.clone();
        protocol.serve = vec![Service::Relay];
        Ok(self.endpoint.check_config(&protocol)?)
    }

    /// Runs the networks' timers, and carries out what they have decided.
    pub(super) fn run_networks(&mut self) {
        self.networks.handle_timeout(now(), &self.endpoint);
        if !self.networks.has_effects() {
            return;
        }
        let mut effects = self.networks.take_effects();
        let messages = effects.take_messages();
        for (severity, kind, message) in effects.news {
            self.reporter.journal().publish(severity, kind, None, message);
        }
        // First, so that a host that is removed hears why while it still has keys.
        for (peer, message) in messages {
            self.network.change(TunnelChange::Message(peer, message));
        }
        if effects.has_changed {
            self.apply_members();
        }
        if !effects.unwelcome.is_empty() {
            let is_invited = self.invited();
            let members = self.peers.members();
            effects.unwelcome.retain(|&hit| {
                !is_invited(hit) && !members.admits(hit) && members.hubs().all(|hub| hub != hit)
            });
            effects.unwelcome.into_iter().for_each(|hit| _ = self.endpoint.close(now(), hit));
        }
        self.drain_events();
    }

    pub(super) fn apply_members(&mut self) {
        let local = self.device.as_ref().map_or(&[][..], |device| &device.networks().local);
        let tables: Vec<_> = self.peers.tables().collect();
        let has_new_routes = self.networks.choose_routes(&self.config, &tables, local);
        let old = self.peers.set_members(self.networks.members());
        self.apply_websockets();
        let members = self.peers.members().clone();
        let has_table = |hit| self.peers.config(hit).is_some_and(|peer| !peer.is_member);
        let (is_subscriber, is_open) =
            (self.subscribers.admission(), self.config.protocol.accept == Accept::Any);
        let stays = |hit| members.admits(hit) || is_open || has_table(hit) || is_subscriber(hit);
        self.network.reset_streams(&|hit| old.admits(hit) && !stays(hit));
        let dialled = self.peers.named().filter(|(_, peer)| peer.is_member).map(|(hit, _)| hit);
        let mut changed = Vec::new();
        let wanted = members.hubs().chain(old.hubs()).chain(members.routers());
        for hit in hip_config::ordered::distinct(dialled.chain(wanted)) {
            let current = self.peers.config(hit);
            match members.peer(hit) {
                _ if current.is_some_and(|peer| !peer.is_member) => self.update_endpoint_peer(hit),
                Some(peer) => changed.extend((current != Some(&peer)).then_some((hit, peer))),
                None => self.remove_peer(hit),
            }
        }
        if old.serves() != members.serves() {
            self.become_hub_or_member();
        }
        self.configure_peers(changed);
        if has_new_routes {
            self.reconcile();
        }
        self.apply_subscribers();
        if self.config.aliases.is_some() {
            self.apply_peer_addresses();
        } else {
            self.apply_policy();
        }
        self.network.flush();
    }

    fn become_hub_or_member(&mut self) {
        let mut config = self.config.clone();
        self.add_hub_services(&mut config);
        if config != self.config {
            match self.network.prepare(&mut config) {
                Ok(prepared) => {
                    self.network.commit(prepared);
                    self.config = config;
                }
                Err(error) => warn!("this hub cannot relay: {error:#}"),
            }
        }
        self.endpoint.set_config(now(), self.protocol()).unwrap_or_else(|error| warn!("{error}"));
        self.drain_events();
    }
}
