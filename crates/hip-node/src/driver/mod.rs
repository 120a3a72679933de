//! The control loop. It owns the parts, and passes each input to those that it concerns.

mod commands;
mod configure;
mod leases;
#[cfg(feature = "networks")]
mod networks;
mod restart;
#[cfg(not(feature = "networks"))]
mod without_networks;

use anyhow::Result;
use hip_config::Config;
use hip_control::clock::now;
use hip_control::journal::Severity;
use hip_control::protocol::PublicKey;
use hip_tunnel::{Counters, OwnHits, Rejection, Report};
use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::{
    Accept, DropReason, Endpoint, Error, Event, Hint, Hit, Path, Stage, State, Transport,
    placeholder,
};
use tokio::sync::mpsc;
use tracing::warn;

use crate::address_writes::{self, AddressWrites};
use crate::aliases::Aliases;
use crate::describe::{self, Places};
use crate::gateway::Gateway;
use crate::handle::{Command, Handle};
use crate::kem_pins::KemPins;
use crate::keylog::KeyLog;
use crate::names::{self, Lookups, Pins};
use crate::nat64::Nat64;
use crate::networks::Networks;
use crate::peers::Peers;
use crate::platform::{Datagram, Device, Input, Network, TunnelChange};
use crate::port_mapping::PortMapper;
use crate::probes::{self, Probes};
use crate::reporter::Reporter;
use crate::rescan::Rescan;
use crate::restart::Restart;
use crate::routes::Routes;
use crate::setup::Setup;
use crate::shutdown::{Shutdown, Step};
use crate::status::View;
use crate::store::Store;
use crate::subscribers::Subscribers;
use crate::waiters::Waiters;
use crate::websockets::WebSockets;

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
    kem_pins: KemPins,
    address_writes: AddressWrites,
    aliases: Aliases,
    routes: Routes,
    gateway: Gateway,
    subscribers: Subscribers,
    networks: Networks,
    websockets: WebSockets,
    nat64: Nat64,
    port_mapper: PortMapper,
    reporter: Reporter,
    waiters: Waiters,
    probes: Probes,
    rescan: Rescan,
    restart: Restart,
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
        let Setup {
            listener,
            mut endpoint,
            own,
            public_key,
            state,
            kem_pins,
            leases,
            networks,
            restart,
            inherited,
        } = setup;
        endpoint.set_config(now(), config.protocol.clone())?;
        let bypass = names::Bypass {
            mark_socket: N::bypass_tunnel,
            routed_name_servers: N::routed_name_servers,
        };
        let mut nat64 = Nat64::new(bypass);
        endpoint.set_network(now(), nat64.scan(&mut network, &config)?);
        let reporter = Reporter::new(config.keylog.as_deref().map(KeyLog::open).transpose()?);
        let (handle, commands) = Handle::new(reporter.subscriptions());
        let limits = names::Limits::new(bypass);
        let websockets = WebSockets::start(network.websockets(), &config, listener, bypass)?;
        let peers = std::mem::take(&mut config.peers);
        let mut node = Self {
            lookups: Lookups::new(limits.clone()),
            pins: Pins::new(limits),
            store: Store::new(&config, state),
            subscribers: Subscribers::none(own.hit).restart(&config)?,
            peers: Peers::default(),
            address_writes: AddressWrites::default(),
            aliases: Aliases::default(),
            routes: Routes::with_leases(inherited.leases),
            gateway: Gateway::default(),
            waiters: Waiters::default(),
            probes: Probes::default(),
            rescan: Rescan::default(),
            port_mapper: PortMapper::default(),
            failure: None,
            kem_pins,
            restart,
            nat64,
            networks,
            websockets,
            network,
            device,
            commands,
            config,
            endpoint,
            own,
            public_key,
            reporter,
        };
        node.network.change(TunnelChange::Flows(inherited.flows));
        node.apply_peers(peers);
        node.apply_config(None);
        node.apply_members();
        // Only now can the gateway tell whose stored leases still hold.
        if leases.is_some() {
            node.apply_config(leases);
        }
        node.networks.warnings().iter().for_each(|warning| warn!("{warning}"));
        node.aliases.warning().iter().for_each(|warning| warn!("{warning}"));
        Ok((node, handle))
    }

    /// Runs until [`Handle::shut_down`] has closed the associations, or the network fails.
    pub async fn run(mut self) -> Result<()> {
        let mut shutdown: Option<Shutdown> = None;
        loop {
            if let Some(error) = self.failure.take() {
                self.port_mapper.close().await;
                return Err(error);
            }
            // Here and not in a branch below, which a busy source could starve.
            self.handle_timeouts();
            if shutdown.is_none() {
                self.run_networks();
                self.port_mapper.update(&self.config, &self.routes, &mut self.endpoint);
                self.call_former_peers();
            }
            if self.restart.is_write_due(now()) {
                self.write_restart_file().await;
            }
            if shutdown.as_mut().is_some_and(|shutdown| self.advance_shutdown(shutdown)) {
                self.network.sync().await;
                self.port_mapper.close().await;
                return Ok(());
            }
            let exit_by = shutdown.as_ref().map(Shutdown::deadline);
            let deadlines = [
                self.endpoint.poll_timeout(),
                self.rescan.deadline(),
                self.nat64.deadline(),
                self.lookups.deadline(),
                self.address_writes.deadline(),
                self.kem_pins.deadline(),
                self.restart.deadline(),
                exit_by.or_else(|| self.networks.deadline()),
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
                peers = self.websockets.client.changed(self.reporter.journal()) => {
                    peers.into_iter().for_each(|it| self.endpoint.handle_hint(now(), it, Hint::StateLost));
                }
                () = self.nat64.changed() => {}
                () = self.port_mapper.changed() => {}
                () = self.subscribers.changed() => {
                    self.apply_subscribers();
                    self.apply_policy();
                }
                Some(command) = self.commands.recv(), if is_running => {
                    shutdown = self.handle_command(command).await;
                }
            }
        }
    }

    async fn begin_shutdown(&mut self) -> Shutdown {
        self.commands.close();
        self.write_restart_file().await;
        self.restart.finish();
        self.reporter.note_shutdown();
        self.pins.clear();
        self.gateway.stop_storing();
        address_writes::store(self.address_writes.finish(), &self.peers, &mut self.store);
        self.store.retry();
        self.kem_pins.store(None, &self.endpoint);
        self.stop_networks();
        let (shutdown, first) = Shutdown::begin(now(), self.peers.hits(), &self.endpoint);
        first.into_iter().for_each(|peer| self.disconnect(peer));
        (self.config.protocol.accept, self.subscribers) =
            (Accept::Known, Subscribers::none(self.own.hit));
        self.apply_subscribers();
        self.endpoint.set_config(now(), self.protocol()).ok();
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
        if self.nat64.poll(&mut self.network) {
            self.rescan.request();
        }
        self.rescan_if_due();
        self.lookups.expire_if_due(&self.peers, &mut self.endpoint);
        if self.endpoint.poll_timeout().is_some_and(|at| at <= now()) {
            self.endpoint.handle_timeout(now());
        }
        self.drain_events();
        address_writes::store(self.address_writes.take_due(now()), &self.peers, &mut self.store);
        self.kem_pins.store(Some(now()), &self.endpoint);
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
            Input::Message(peer, message) => self.handle_message(peer, &message),
            Input::Demand(peer) => {
                self.prepare_to_dial(peer);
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
            Input::NewFlow => self.restart.note_change(),
            Input::Changed => self.rescan.request(),
            Input::RouterAdvertisement(message) => self.nat64.handle_advertisement(&message),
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
        // We would refuse its I2, and its sender would then be slow to reach the next process.
        if self.reporter.is_shutting_down() && is_i1(datagram.path, &datagram.payload) {
            return;
        }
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
            let places = Places { lookups: &self.lookups, websockets: &self.websockets };
            self.reporter.record(&event, self.own, &self.endpoint, places, &mut self.peers);
            self.websockets.handle_event(&event);
            self.restart.handle_event(&event);
            let mut waiters = std::mem::take(&mut self.waiters);
            waiters.handle_event(&event, &self.peers, |peer| self.view().peer(peer));
            self.waiters = waiters;
            self.tell_networks(&event);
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
                Event::Established { peer, .. } => {
                    self.kem_pins.note_keys(now(), &mut self.endpoint, peer);
                    self.request_lease(peer)
                }
                Event::Rekeyed { peer, .. } => {
                    self.kem_pins.note_keys(now(), &mut self.endpoint, peer)
                }
                Event::RegistrationChanged { server, .. } => self.port_mapper.add_server(server),
                Event::ClientChanged { peer, is_registered, .. } => {
                    // It may have come as a stranger, and joined our network since.
                    self.kem_pins.note_keys(now(), &mut self.endpoint, peer);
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

    fn note_verified_path(&mut self, hit: Hit, path: Path) {
        let is_direct = self.endpoint.status(hit).is_some_and(|it| !describe::is_relayed(&it));
        if is_direct
            && !placeholder::is_any(path.remote.ip())
            && self.address_writes.note_path(now(), hit, path, &mut self.peers, &self.lookups)
        {
            for affected in self.peers.reached_via(hit).into_iter().chain([hit]) {
                self.update_endpoint_peer(affected);
            }
        }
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
            networks: &self.networks,
            websockets: &self.websockets,
            nat64: &self.nat64,
            port_mapper: &self.port_mapper,
            reporter: &self.reporter,
        }
    }
}

fn is_i1(path: Path, payload: &[u8]) -> bool {
    let bytes = payload.strip_prefix(&[0; 4]).filter(|_| path.transport == Transport::Udp);
    Packet::parse(bytes.unwrap_or(payload)).is_ok_and(|packet| packet.kind() == PacketType::I1)
}

async fn device_changed(device: Option<&mut impl Device>) {
    match device {
        Some(device) => device.changed().await,
        None => std::future::pending().await,
    }
}
