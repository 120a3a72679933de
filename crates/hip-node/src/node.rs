//! The control loop. It owns the parts, and passes each input to those that it concerns.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use hip_config::leases::LeaseFile;
use hip_config::state::configured_place;
use hip_config::{Config, Peer};
use hip_control::clock::now;
use hip_control::journal::Severity;
use hip_control::protocol::{Closed, PublicKey, Reloaded, Request, Response};
use hip_control::server::{Call, Reply};
use hip_tunnel::{Counters, OwnHits, Rejection, Report};
use hip_wire::{
    Accept, DropReason, Endpoint, Error, Event, Hit, InnerAddresses, Path, Stage, State, Transport,
    UDP_PORT,
};
use tokio::sync::mpsc;
use tracing::warn;

use crate::address_writes::AddressWrites;
use crate::aliases::{self, Aliases};
use crate::gateway::{Clients, Gateway};
use crate::handle::{Command, Handle};
use crate::keylog::KeyLog;
use crate::names::{self, Lookups, PinAnswer, Pins};
use crate::peers::Peers;
use crate::platform::{Assigned, Datagram, Device, Input, Network, TunnelChange};
use crate::probes::{self, Probes};
use crate::reload::{PeerChanges, Plan, Reload};
use crate::reporter::Reporter;
use crate::rescan::Rescan;
use crate::routes::Routes;
use crate::setup::Setup;
use crate::shutdown::{Shutdown, Step};
use crate::status::View;
use crate::store::Store;
use crate::subscribers::Subscribers;
use crate::waiters::{self, Goal, Waiters};
use crate::{describe, metrics, policy};

const PACKETS_PER_TURN: usize = 32;

/// A running host. Nothing happens until [`Driver::run`] is polled.
pub struct Driver<N, D> {
    network: N,
    /// `None` for a host that only serves others.
    device: Option<D>,
    commands: mpsc::Receiver<Command>,
    /// The settings in force. Its peers are in `peers` and `pins`.
    config: Config,
    endpoint: Endpoint,
    own: OwnHits,
    public_key: PublicKey,
    peers: Peers,
    lookups: Lookups,
    pins: Pins,
    store: Store,
    address_writes: AddressWrites,
    aliases: Aliases,
    routes: Routes,
    gateway: Gateway,
    subscribers: Subscribers,
    reporter: Reporter,
    waiters: Waiters,
    probes: Probes,
    rescan: Rescan,
    /// Why the network has failed.
    failure: Option<anyhow::Error>,
}

/// Starting and stopping.
impl<N: Network, D: Device> Driver<N, D> {
    /// Call it within a tokio runtime. `device` must be set up for `config` already.
    pub fn start(
        setup: Setup,
        mut config: Config,
        mut network: N,
        device: Option<D>,
    ) -> Result<(Self, Handle)> {
        let Setup { mut endpoint, own, public_key, state, leases } = setup;
        endpoint.set_config(now(), config.protocol.clone())?;
        endpoint.set_network(now(), network.scan(&config)?);
        let reporter = Reporter::new(config.keylog.as_deref().map(KeyLog::open).transpose()?);
        let (handle, commands) = Handle::new(reporter.subscriptions());
        let limits = names::Limits::new(names::Bypass {
            mark_socket: N::bypass_tunnel,
            routed_name_servers: N::routed_name_servers,
        });
        let peers = std::mem::take(&mut config.peers);
        let mut node = Self {
            lookups: Lookups::new(limits.clone()),
            pins: Pins::new(limits),
            store: Store::new(&config, state),
            subscribers: Subscribers::none(own.hit).restart(&config)?,
            peers: Peers::default(),
            address_writes: AddressWrites::default(),
            aliases: Aliases::default(),
            routes: Routes::default(),
            gateway: Gateway::default(),
            waiters: Waiters::default(),
            probes: Probes::default(),
            rescan: Rescan::default(),
            failure: None,
            network,
            device,
            commands,
            config,
            endpoint,
            own,
            public_key,
            reporter,
        };
        node.apply_peers(peers);
        node.apply_config(leases);
        node.aliases.warning().iter().for_each(|warning| warn!("{warning}"));
        Ok((node, handle))
    }

    /// Runs until [`Handle::shut_down`] has closed the associations, or the network fails.
    pub async fn run(mut self) -> Result<()> {
        let mut shutdown: Option<Shutdown> = None;
        loop {
            if let Some(error) = self.failure.take() {
                return Err(error);
            }
            // Here and not in a branch below, which a busy source could starve.
            self.handle_timeouts();
            if shutdown.as_mut().is_some_and(|shutdown| self.advance_shutdown(shutdown)) {
                self.network.sync().await;
                return Ok(());
            }
            let exit_by = shutdown.as_ref().map(Shutdown::deadline);
            let deadlines = [
                self.endpoint.poll_timeout(),
                self.rescan.deadline(),
                self.lookups.deadline(),
                self.address_writes.deadline(),
                exit_by,
            ];
            let is_running = shutdown.is_none();
            tokio::select! {
                input = self.network.receive(deadlines.into_iter().flatten().min()) => {
                    input.into_iter().for_each(|input| self.handle_input(input));
                }
                () = device_changed(self.device.as_mut()) => self.rescan.request(),
                Some(answer) = self.lookups.next_answer(), if is_running => {
                    let journal = self.reporter.journal();
                    self.lookups.handle_answer(answer, &self.peers, &mut self.endpoint, journal);
                }
                Some(answer) = self.pins.next_answer(), if is_running => self.handle_pin(answer),
                () = self.subscribers.changed() => self.apply_subscribers(),
                Some(command) = self.commands.recv(), if is_running => {
                    shutdown = self.handle_command(command).await;
                }
            }
        }
    }

    fn begin_shutdown(&mut self) -> Shutdown {
        self.commands.close();
        self.reporter.note_shutdown();
        self.pins.clear();
        self.gateway.stop_storing();
        let unstored = self.address_writes.finish();
        self.store_addresses(unstored);
        self.store.retry();
        let (shutdown, first) = Shutdown::begin(now(), self.peers.hits(), &self.endpoint);
        first.into_iter().for_each(|peer| self.disconnect(peer));
        (self.config.protocol.accept, self.subscribers) =
            (Accept::Known, Subscribers::none(self.own.hit));
        self.apply_subscribers();
        self.endpoint.set_config(now(), self.config.protocol.clone()).ok();
        shutdown
    }

    /// Returns whether there is nothing left to wait for.
    fn advance_shutdown(&mut self, shutdown: &mut Shutdown) -> bool {
        loop {
            match shutdown.next_step(now(), &self.endpoint) {
                Step::Wait => return false,
                Step::Stop => return true,
                Step::Close(peers) => peers.into_iter().for_each(|peer| self.disconnect(peer)),
            }
        }
    }

    fn disconnect(&mut self, peer: Hit) {
        self.endpoint.remove_peer(now(), peer);
        self.drain_events();
    }
}

/// Inputs from the network, and the endpoint's events.
impl<N: Network, D: Device> Driver<N, D> {
    fn handle_timeouts(&mut self) {
        self.rescan_if_due();
        self.lookups.expire_if_due(&self.peers, &mut self.endpoint);
        if self.endpoint.poll_timeout().is_some_and(|at| at <= now()) {
            self.endpoint.handle_timeout(now());
        }
        self.drain_events();
        let due = self.address_writes.take_due(now());
        self.store_addresses(due);
    }

    fn handle_input(&mut self, input: Input) {
        match input {
            // More than the timers of one turn can cause, so that the answers to a move do not pile up.
            Input::Datagram(first) => {
                self.handle_datagram(first);
                for _ in 1..PACKETS_PER_TURN {
                    self.drain_events();
                    let Some(next) = self.network.try_receive() else { break };
                    self.handle_datagram(next);
                }
            }
            Input::Demand(peer) => {
                let rejection = match self.endpoint.connect_on_demand(now(), peer) {
                    Ok(()) => return,
                    Err(Error::UnknownPeer) => Rejection::UnknownPeer,
                    Err(_) => Rejection::Unreachable,
                };
                self.network.change(TunnelChange::Reject(peer, rejection));
            }
            Input::Traffic(reports) => reports.into_iter().for_each(|one| self.handle_report(one)),
            Input::Hint(peer, hint) => self.endpoint.handle_hint(now(), peer, hint),
            Input::Probe(peer, probe) => {
                match probes::reply_to(peer, probe, &self.view(), self.device.as_ref()) {
                    Some(answer) => self.network.change(TunnelChange::Probe(peer, answer)),
                    None => self.probes.handle_answer(peer, probe),
                }
            }
            Input::Changed => self.rescan.request(),
            Input::Resumed => {
                let message = "checking each association".into();
                self.reporter.journal().publish(Severity::Info, "resumed", None, message);
                self.rescan.request();
                self.rescan_if_due();
                self.endpoint.handle_resume(now());
            }
            Input::Failed(error) => self.failure = Some(error),
        }
    }

    fn handle_datagram(&mut self, datagram: Datagram) {
        let start = now();
        let outcome = self.endpoint.handle_datagram(start, datagram.path, &datagram.payload);
        let end = now();
        self.endpoint.record_effort(end, end - start);
        self.reporter.record_datagram(datagram.path, outcome);
        if outcome == Err(DropReason::WrongHit) {
            self.network.change(TunnelChange::ReportWrongHit(datagram));
        }
    }

    fn handle_report(&mut self, report: Report) {
        self.reporter.record_traffic(&report, &mut self.peers);
        match report {
            Report::Sent(_, sent) => {
                self.endpoint.record_sent(now(), sent);
                self.lookups.refresh(sent.peer, &self.peers, names::WHILE_IN_USE);
            }
            Report::Received(_, _, received) => self.endpoint.record_received(now(), received),
        }
        self.drain_events();
    }

    fn drain_events(&mut self) {
        while let Some(event) = self.endpoint.poll_event() {
            self.reporter.record(&event, self.own, &self.endpoint, &self.lookups, &mut self.peers);
            let mut waiters = std::mem::take(&mut self.waiters);
            waiters.handle_event(&event, &self.peers, |peer| self.view().peer(peer));
            self.waiters = waiters;
            let mut is_stranger = false;
            match event {
                Event::Transmit(ref transmit) => {
                    is_stranger = self.endpoint.state(transmit.peer) == State::Unassociated
                }
                Event::Progress { peer, stage: Stage::I1Sent, .. } => {
                    self.lookups.refresh(peer, &self.peers, names::BEFORE_EXCHANGE)
                }
                Event::Refused { reason: DropReason::NotAllowed, .. } => {
                    self.subscribers.refresh_soon()
                }
                Event::Established { peer, .. } => self.request_lease(peer),
                Event::ClientChanged { peer, is_registered, .. } => {
                    let has_cancelled = !is_registered && self.view().is_being_heard(peer);
                    self.peers.set_client(peer, !has_cancelled);
                }
                Event::PathChanged { peer, path: Some(path), is_verified: true, .. } => {
                    self.note_verified_path(peer, path)
                }
                Event::InnerAddressesGranted { peer, addresses, .. } => {
                    self.take_lease(peer, addresses)
                }
                Event::InnerAddressesRequested { peer, wish, .. } => self
                    .change_leases(|gateway, clients| gateway.handle_request(clients, peer, wish)),
                Event::Closed { peer, .. } => {
                    self.change_leases(|gateway, clients| gateway.handle_close(clients, peer));
                    self.peers.remove_if_guest(peer);
                }
                _ => {}
            }
            self.network.handle_event(event, is_stranger);
        }
        self.network.flush();
    }

    /// Waits until the tunnel has caught up, and takes in its latest traffic.
    async fn sync(&mut self) -> Counters {
        self.drain_events();
        let (counters, inputs) = self.network.sync().await;
        inputs.into_iter().for_each(|input| self.handle_input(input));
        counters
    }
}

/// Commands from a handle.
impl<N: Network, D: Device> Driver<N, D> {
    /// Returns the shutdown that the command has begun, if any.
    async fn handle_command(&mut self, command: Command) -> Option<Shutdown> {
        match command {
            Command::Call(call) => self.handle_call(call).await,
            Command::Reload(reload, reply) => _ = reply.send(self.reload(*reload).await),
            Command::AddressesOf(name, reply) => {
                reply.send(self.peers.hit_of(&name).map(|hit| (hit, self.aliases.of(hit)))).ok();
            }
            Command::NameOf(address, reply) => {
                let name = self.host_at(address).and_then(|hit| self.peers.name(hit));
                reply.send(name.map(str::to_owned)).ok();
            }
            Command::PeerFor(address, reply) => {
                reply.send(self.host_at(address).or_else(|| self.routes.owner(address))).ok();
            }
            Command::Ping(reply) => _ = reply.send(()),
            Command::Rescan => self.handle_input(Input::Changed),
            Command::Resume => self.handle_input(Input::Resumed),
            Command::Shutdown => return Some(self.begin_shutdown()),
        }
        None
    }

    async fn handle_call(&mut self, Call { request, reply }: Call) {
        let (peer, goal) = match request {
            Request::Host => return reply.send(Ok(self.view().host(&self.network, &self.device))),
            Request::PublicKey => return reply.send(Ok(&self.public_key)),
            Request::Status => {
                let counters = self.sync().await;
                return reply.send(Ok(self.view().status(&self.network, &self.device, &counters)));
            }
            Request::Metrics => {
                let counters = self.sync().await;
                return metrics::send(reply, &self.view(), &counters);
            }
            Request::Reload | Request::Events { .. } | Request::Dial { .. } => {
                return reply.refuse("this request is for the program around the node".to_owned());
            }
            Request::Probe { peer, question } => {
                return match self.peers.find(&peer) {
                    Ok(peer) => {
                        let round_trip = self.endpoint.status(peer).map(|status| status.round_trip);
                        let probe =
                            self.probes.ask(peer, question, round_trip.unwrap_or_default(), reply);
                        self.network.change(TunnelChange::Probe(peer, probe))
                    }
                    Err(unknown) => reply.refuse(unknown),
                };
            }
            Request::Connect { peer } => (peer, Goal::Connect),
            Request::Rekey { peer, new_dh } => (peer, Goal::Rekey { new_dh }),
            Request::Close { peer } => (peer, Goal::Close),
        };
        let name = peer.trim().to_ascii_lowercase();
        match (self.peers.find(&peer), self.pins.contains(&name), goal) {
            (Ok(peer), ..) => self.start_request(peer, goal, reply),
            (Err(unknown), false, _) => reply.refuse(unknown),
            (_, true, Goal::Connect) => {
                self.pins.query_for(&name, reply, &self.peers, self.store.state())
            }
            (_, true, Goal::Close) => reply.send(Ok(Closed { was_connected: false })),
            (_, true, Goal::Rekey { .. }) => reply.refuse(waiters::not_connected(&name)),
        }
    }

    /// The host with this HIT or alias.
    fn host_at(&self, address: IpAddr) -> Option<Hit> {
        match address {
            IpAddr::V6(hit) => Hit::try_from(hit).ok(),
            IpAddr::V4(alias) => self.aliases.peer_with(alias),
        }
    }

    fn start_request(&mut self, peer: Hit, goal: Goal, reply: Reply) {
        let status = self.view().peer(peer);
        self.waiters.start(&mut self.endpoint, peer, goal, status, reply);
    }

    fn view(&self) -> View<'_> {
        View {
            config: &self.config,
            endpoint: &self.endpoint,
            own: self.own,
            peers: &self.peers,
            lookups: &self.lookups,
            pins: &self.pins,
            store: &self.store,
            aliases: &self.aliases,
            routes: &self.routes,
            gateway: &self.gateway,
            subscribers: &self.subscribers,
            reporter: &self.reporter,
        }
    }
}

/// Bringing the endpoint, the tunnel and the device in line with the config.
impl<N: Network, D: Device> Driver<N, D> {
    /// Returns once the tunnel has the change too.
    async fn reload(&mut self, reload: Result<Reload>) -> Response<Reloaded> {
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
        let prepared = self.network.prepare(&mut new)?;
        let plan = Plan::new(&new, &self.config, self.own, &self.endpoint, &self.subscribers)?;
        let aliases = &aliases::stored(&new, self.store.state());
        if let Some(device) = &mut self.device {
            device.reconfigure(&new, Assigned { aliases, leases: self.routes.leases() })?;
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
        if old.uplinks != self.config.uplinks {
            self.rescan();
        }
        if !self.pins.is_empty() {
            self.store.check_writable();
        }
        let warnings = self.store.problem().into_iter().chain(self.gateway.problem()).collect();
        Ok(Reloaded { needs_restart, warnings, ..report })
    }

    fn apply_peers(&mut self, peers: Vec<Peer>) -> Reloaded {
        self.store.update(|state| state.follow_config(&peers));
        let PeerChanges { removed, configured, unpinned, mut report } =
            PeerChanges::compare(peers, &self.peers, self.store.state(), self.own.hit);
        for hit in removed {
            self.disconnect(hit);
            self.peers.remove(hit);
            self.lookups.remove(hit);
            self.address_writes.remove(hit);
        }
        self.configure_peers(configured);
        self.pins.replace(unpinned, &self.peers, self.store.state(), &mut report);
        report
    }

    /// All of the config but its peers, which come first.
    fn apply_config(&mut self, leases: Option<LeaseFile>) {
        if let Some(file) = leases {
            self.gateway = Gateway::restore(file, self.config.pool());
            let is_free = |address| {
                self.config.pool().iter().any(|pool| pool.contains(&address))
                    && !self.gateway.is_leased(address)
            };
            self.device.iter_mut().for_each(|device| device.forget_connections(&is_free));
        }
        self.apply_peer_addresses();
        // Before the endpoint's config, so that a guest who becomes a subscriber keeps its right to stay.
        self.apply_subscribers();
        self.endpoint.set_config(now(), self.config.protocol.clone()).ok();
        self.network.flush();
    }

    /// The endpoint comes last, since a peer's config there has the last addresses of its servers.
    fn configure_peers(&mut self, peers: Vec<(Hit, Peer)>) {
        let hits: Vec<Hit> = peers.iter().map(|&(hit, _)| hit).collect();
        for (hit, peer) in peers {
            let has_new_place =
                self.peers.config(hit).and_then(configured_place) != configured_place(&peer);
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

    fn update_endpoint_peer(&mut self, hit: Hit) {
        let Some(peer) = self.peers.config(hit) else { return };
        let config = self.peers.add_last_addresses(hit, self.lookups.endpoint_config(hit, peer));
        // The config's rules and our callers leave no cause for an error.
        self.endpoint.set_peer(now(), hit, config).ok();
    }

    fn handle_pin(&mut self, answer: PinAnswer) {
        let (store, journal) = (&mut self.store, self.reporter.journal());
        let pinned = self.pins.handle_answer(answer, self.own.hit, &self.peers, store, journal);
        let Some((hit, peer, waiters)) = pinned else { return };
        self.configure_peers(vec![(hit, peer)]);
        self.apply_peer_addresses();
        waiters.into_iter().for_each(|reply| self.start_request(hit, Goal::Connect, reply));
    }

    /// Gives the tunnel the peers' rules, aliases and routes.
    fn apply_peer_addresses(&mut self) {
        let range = self.config.aliases.filter(|_| self.device.is_some());
        self.aliases.assign(range, &self.peers, &mut self.store);
        self.apply_policy();
        self.apply_host_networks();
        if range.is_some() && self.aliases.own().is_none() {
            // While the aliases are off, the device blocks the assigned ones alone.
            self.rescan.request();
        }
    }

    fn apply_policy(&mut self) {
        let policy = policy::compile(&self.config, &self.peers, &self.gateway, self.routes.zones());
        self.network.change(TunnelChange::Policy(policy.into()));
    }

    fn apply_subscribers(&mut self) {
        self.endpoint.set_guests(now(), self.subscribers.admission());
        self.drain_events();
        self.change_leases(Gateway::review);
    }

    fn rescan_if_due(&mut self) {
        let began = now();
        if self.rescan.begin(began) {
            self.rescan();
            self.rescan.finish(began, now(), self.endpoint.associated().count());
        }
    }

    fn rescan(&mut self) {
        match self.network.scan(&self.config) {
            Ok(snapshot) => self.endpoint.set_network(now(), snapshot),
            Err(error) => {
                warn!("cannot read the addresses and routes: {error}");
                return self.rescan.retry(now());
            }
        }
        // A move is on its way before the slower work on the device begins.
        self.endpoint.handle_timeout(now());
        self.drain_events();
        self.reconcile();
    }

    fn reconcile(&mut self) {
        let assigned = Assigned { aliases: self.aliases.assigned(), leases: self.routes.leases() };
        if self.device.as_mut().is_some_and(|device| !device.reconcile(assigned)) {
            self.rescan.retry(now());
        }
        self.apply_host_networks();
    }

    /// Tells the tunnel where each ordinary address lies, as the device has it now.
    fn apply_host_networks(&mut self) {
        let Some(host) = self.device.as_ref().map(D::networks) else { return };
        let table = self.aliases.update_table(host.aliases);
        let (has_new_zones, changes) = self.routes.update(&self.config, &self.peers, host);
        // A peer must meet the rules for a network no later than it can send there.
        if has_new_zones {
            self.apply_policy();
        }
        let changes = changes.into_iter().map(TunnelChange::Route);
        changes.chain(table.map(TunnelChange::Aliases)).for_each(|it| self.network.change(it));
        self.network.flush();
    }
}

/// The addresses to which peers have moved.
impl<N: Network, D: Device> Driver<N, D> {
    fn note_verified_path(&mut self, hit: Hit, path: Path) {
        let Some(peer) = self.peers.config(hit).filter(|peer| peer.transport == path.transport)
        else {
            return;
        };
        let is_direct = self.endpoint.status(hit).is_some_and(|it| !describe::is_relayed(&it));
        if !is_direct || self.address_writes.is_finished() || configured_place(peer).is_none() {
            return;
        }
        let configured = self.lookups.endpoint_config(hit, peer).addresses;
        let is_configured = configured
            .into_iter()
            .any(|it| Path::new(path.transport, None, it).remote == path.remote);
        // Raw IP has no port, and the config writes such an address with the default one.
        let port = if path.transport == Transport::Raw { UDP_PORT } else { path.remote.port() };
        let mut address = path.remote;
        address.set_port(port);
        let address = (!is_configured).then_some(address);
        if self.peers.set_last_address(hit, address) {
            self.address_writes.schedule(now(), hit, address);
            for affected in self.peers.reached_via(hit).into_iter().chain([hit]) {
                self.update_endpoint_peer(affected);
            }
        }
    }

    fn store_addresses(&mut self, changes: Vec<(Hit, Option<SocketAddr>)>) {
        if changes.is_empty() {
            return;
        }
        self.store.update(|state| {
            for (hit, address) in changes {
                self.peers
                    .config(hit)
                    .into_iter()
                    .for_each(|it| state.set_last_address(hit, it, address));
            }
        });
    }
}

/// Leases.
impl<N: Network, D: Device> Driver<N, D> {
    fn takes_lease_from(&self, peer: Hit) -> bool {
        self.peers.config(peer).is_some_and(|peer| peer.takes_lease)
    }

    /// Does nothing without an association, whose beginning brings us here again.
    fn request_lease(&mut self, peer: Hit) {
        if self.takes_lease_from(peer) {
            self.endpoint.request_inner_addresses(now(), peer, self.routes.lease_from(peer)).ok();
        }
    }

    fn take_lease(&mut self, peer: Hit, granted: InnerAddresses) {
        let Some(device) = self.device.as_ref().filter(|_| self.takes_lease_from(peer)) else {
            return;
        };
        if let Some(lease) = self.routes.take_lease(peer, granted, &self.config, device.networks())
        {
            self.reconcile();
            let message = format!("we have {} from it", describe::lease(lease));
            self.reporter.publish(Severity::Info, "leased", peer, &self.peers, message);
        }
    }

    fn change_leases(&mut self, change: impl FnOnce(&mut Gateway, &Clients<'_>)) {
        let Self { config, peers, endpoint, subscribers, .. } = self;
        let is_subscriber = &subscribers.admission();
        change(&mut self.gateway, &Clients { config, peers, endpoint, is_subscriber });
        let changes = self.gateway.take_changes();
        // A client's rules hold from before its lease is routed until after that has ended.
        if changes.new_holders().any(|peer| self.peers.config(peer).is_some()) {
            self.apply_policy();
        }
        changes
            .routes
            .into_iter()
            .for_each(|route| self.network.change(TunnelChange::Route(route)));
        if !changes.lost.is_empty() {
            self.apply_policy();
            let is_lost = |address| changes.lost.contains(&address);
            self.device.iter_mut().for_each(|device| device.forget_connections(&is_lost));
        }
        for (peer, is_short) in changes.grants {
            let lease = self.gateway.lease_of(peer);
            let is_sent = self.endpoint.grant_inner_addresses(now(), peer, lease).is_ok();
            if is_sent && self.config.gateway.is_some() {
                self.reporter.record_grant(peer, &self.peers, lease, is_short);
            }
        }
    }
}

async fn device_changed(device: Option<&mut impl Device>) {
    match device {
        Some(device) => device.changed().await,
        None => std::future::pending().await,
    }
}
