//! A real endpoint and a real tunnel. The monitors see all that passes between them or leaves them.

use std::net::{IpAddr, SocketAddr};

use hip_testkit::SeededRandom;
use hip_testkit::sim::{A, B, Datagram, HUB, Nat, Site, Uplinks};
use hip_testkit::stub::{Stub, StubSigner};
use hip_tunnel::{Options, Queues, Tunnel};
use hip_wire::crypto::Signer;
use hip_wire::{
    Accept, AssociationStatus, Config, Endpoint, Event, Hit, Instant, Path, PeerConfig, Service,
    Source, State, Transport, UDP_PORT, UdpPayload,
};

use crate::kem::Traced;
use crate::monitor::Monitors;
use crate::network::{private_address, public_address};
use crate::planted::Planted;
use crate::scenario::Scenario;
use crate::trace::Trace;

pub(crate) fn hit(host: usize) -> Hit {
    signer(host).identity().hit(&Stub).unwrap()
}

fn signer(host: usize) -> StubSigner {
    StubSigner::new(host as u8, false)
}

/// What a host is lent for one step.
pub(crate) struct Context<'a> {
    pub(crate) now: Instant,
    pub(crate) monitors: &'a mut Monitors,
    pub(crate) trace: &'a mut Trace,
    pub(crate) sent: Vec<Datagram>,
}

pub(crate) struct Host {
    index: usize,
    /// The other of A and B.
    peer: Hit,
    config: Config,
    peers: Vec<(Hit, PeerConfig)>,
    boots: u64,
    site: Site,
    sites_visited: u8,
    nat: Option<Nat>,
    endpoint: Endpoint,
    tunnel: Tunnel,
    queues: Queues,
    deadline: Option<Instant>,
    planted: Planted,
}

impl Host {
    /// It does nothing until [`Self::start`].
    pub(crate) fn new(index: usize, scenario: &Scenario) -> Self {
        let (mut config, other) = (scenario.config(), if index == A { B } else { A });
        let at = |host| PeerConfig::at((public_address(host, 1), UDP_PORT).into());
        let mut peers = vec![(hit(other), at(other))];
        if index == HUB {
            (config.accept, config.serve) = (Accept::Any, vec![Service::Relay]);
            config.relay_ports = vec![10501, 10502];
            peers.clear();
        } else if scenario.has_relay {
            let (mut relay, peer) = (at(HUB), &mut peers[0].1);
            (peer.addresses, peer.servers) = (Vec::new(), relay.addresses.clone());
            relay.register = Some(Service::Relay);
            peers.push((hit(HUB), relay));
        }
        let (endpoint, tunnel) = boot(index, &config, 0);
        Self {
            index,
            peer: hit(other),
            config,
            peers,
            boots: 0,
            site: *scenario.sites.get(index).unwrap_or(&Site::Open),
            sites_visited: 0,
            nat: None,
            endpoint,
            tunnel,
            queues: Queues::default(),
            deadline: None,
            planted: Planted::new(scenario.bug, index),
        }
    }

    pub(crate) fn start(&mut self, cx: &mut Context<'_>) {
        self.move_to(cx, self.site);
        self.add_peers(cx);
    }

    pub(crate) fn reboot(&mut self, cx: &mut Context<'_>) {
        self.boots += 1;
        (self.endpoint, self.tunnel) = boot(self.index, &self.config, self.boots);
        cx.monitors.reboot(self.index);
        self.set_network(cx);
        self.add_peers(cx);
    }

    pub(crate) fn move_to(&mut self, cx: &mut Context<'_>, site: Site) {
        (self.site, self.sites_visited) = (site, self.sites_visited + 1);
        let addresses = || (self.address().to_string(), self.public_address().to_string());
        self.nat = (site != Site::Open).then(addresses).map(|(inside, outside)| {
            let mut nat = Nat::new(&inside, &outside);
            nat.preserves_ports = site != Site::RandomisingNat;
            nat
        });
        self.set_network(cx);
    }

    pub(crate) fn roam(&mut self, cx: &mut Context<'_>) {
        self.move_to(cx, self.site);
    }

    pub(crate) fn rebind(&mut self) {
        self.nat.iter_mut().for_each(Nat::rebind);
    }

    /// Calls the endpoint with the time and the peer's HIT.
    pub(crate) fn command<T>(
        &mut self,
        cx: &mut Context<'_>,
        call: impl FnOnce(&mut Endpoint, Instant, Hit) -> T,
    ) {
        call(&mut self.endpoint, cx.now, self.peer);
        self.drain(cx);
    }

    pub(crate) fn send(&mut self, cx: &mut Context<'_>, len: usize) {
        let packet =
            cx.monitors.delivery.new_message([self.endpoint.hit(), self.peer], self.index, len);
        self.tunnel.send(cx.now, &packet, &mut self.queues);
        self.drain(cx);
    }

    pub(crate) fn receive(&mut self, cx: &mut Context<'_>, mut datagram: Datagram) {
        let passes =
            self.nat.as_ref().is_none_or(|nat| nat.translate_inbound(&mut datagram, cx.now));
        if !passes || datagram.destination.ip() != self.address() {
            return cx.trace.dropped(self.index, "no_route");
        }
        let mut path = Path::new(Transport::Udp, Some(self.address()), datagram.source);
        path.relay_port = Some(datagram.destination.port()).filter(|&port| port != UDP_PORT);
        let outcome = if datagram.is_control {
            let outcome = self.endpoint.handle_datagram(cx.now, path, &datagram.payload);
            outcome.map_err(|reason| reason.label())
        } else {
            self.tunnel.receive(cx.now, path, &mut datagram.payload, &mut self.queues)
        };
        match outcome {
            Ok(()) => cx.monitors.accepted(self.index, &datagram),
            Err(label) => cx.trace.dropped(self.index, label),
        }
        if !datagram.is_control {
            for packet in self.queues.packets.drain(..) {
                cx.monitors.delivered(self.index, cx.now, &datagram, &packet);
            }
        }
        self.drain(cx);
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(crate) fn state(&self) -> State {
        self.endpoint.state(self.peer)
    }

    pub(crate) fn status(&self) -> Option<AssociationStatus> {
        self.endpoint.status(self.peer)
    }

    /// Whether it holds more inbound keys than one for each association.
    pub(crate) fn has_spare_keys(&self) -> bool {
        self.tunnel.inbound_sas() > self.peers.len()
    }

    pub(crate) fn address(&self) -> IpAddr {
        match self.site {
            Site::Open | Site::Firewall => self.public_address(),
            _ => private_address(self.index, self.sites_visited),
        }
    }

    pub(crate) fn public_address(&self) -> IpAddr {
        public_address(self.index, self.sites_visited)
    }

    fn set_network(&mut self, cx: &mut Context<'_>) {
        self.endpoint.set_network(cx.now, Uplinks(vec![Source::new(self.address(), 0)]));
        self.drain(cx);
    }

    fn add_peers(&mut self, cx: &mut Context<'_>) {
        for (hit, config) in &self.peers {
            self.endpoint.set_peer(cx.now, *hit, config.clone()).unwrap();
        }
        self.drain(cx);
    }

    /// Like [`Tunnel::poll_event`], but shows each event to the monitors.
    fn drain(&mut self, cx: &mut Context<'_>) {
        loop {
            self.flush(cx);
            if let Some(event) = self.endpoint.poll_event() {
                self.handle_event(cx, event);
            } else if !self.tunnel.notify(cx.now, &mut self.endpoint, &mut self.queues) {
                break;
            }
        }
        let deadlines = [self.endpoint.poll_timeout(), self.tunnel.poll_timeout(cx.now)];
        let state = self.state();
        self.deadline =
            deadlines.into_iter().flatten().min().filter(|_| self.planted.sets_timer(state));
        cx.monitors.idle(self.index, cx.now, (state, self.deadline), self.tunnel.inbound_sas());
    }

    fn handle_event(&mut self, cx: &mut Context<'_>, mut event: Event) {
        self.planted.in_endpoint(&mut event);
        cx.trace.event(self.index, &event);
        cx.monitors.event(self.index, cx.now, &event);
        if self.planted.in_tunnel(&mut event) {
            self.tunnel.handle_event(cx.now, event, 0, &mut self.queues).unwrap();
        }
    }

    /// Sends what the tunnel has put out.
    fn flush(&mut self, cx: &mut Context<'_>) {
        let address = self.address();
        for (path, payload) in self.queues.datagrams.drain(..) {
            let mut datagram = Datagram {
                sent_at: cx.now,
                transport: path.transport,
                source: SocketAddr::new(address, path.relay_port.unwrap_or(UDP_PORT)),
                destination: path.remote,
                is_control: UdpPayload::classify(&payload) == UdpPayload::Control,
                payload,
            };
            cx.monitors.sent(self.index, &datagram);
            // As a kernel would, this refuses a source address that the host no longer has.
            if path.local.is_none_or(|local| local == address)
                && self.nat.as_mut().is_none_or(|nat| nat.translate_outbound(&mut datagram))
            {
                cx.trace.sent(self.index, &datagram);
                cx.sent.push(datagram);
            }
        }
        for error in self.queues.packets.drain(..) {
            cx.monitors.delivery.rejected(&error);
        }
    }
}

/// Each host has its own random numbers, so that no host's steps affect another's.
fn boot(index: usize, config: &Config, boots: u64) -> (Endpoint, Tunnel) {
    let random = SeededRandom::new(boots << 8 | index as u64);
    let endpoint = Endpoint::new(config.clone(), Traced, signer(index), random).unwrap();
    let tunnel = Tunnel::new(endpoint.hit(), Options::default());
    (endpoint, tunnel)
}
