//! One simulated host: a real endpoint and a real tunnel, with an application that sends numbered messages.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::{IpAddr, SocketAddr};

use etherparse::icmpv6::TYPE_DST_UNREACH;
use hip_crypto::Identity;
use hip_esp::beet;
use hip_tunnel::ip::ICMPV6;
use hip_tunnel::{Options, Tunnel};
use hip_wire::{
    Config, DropReason, Endpoint, Event, Hit, Instant, Path, PeerConfig, Source, Transport,
    UDP_PORT,
};

use super::ideal::IdealPath;
use super::interface::Interface;
use super::uplinks::Uplinks;
use super::{Datagram, millis};

/// The protocol number for experiments (RFC 3692).
const TEST_DATA: u8 = 253;

pub struct Node {
    pub hit: Hit,
    pub(super) uplinks: Uplinks,
    pub endpoint: Endpoint,
    pub tunnel: Tunnel,
    /// A host that is down neither receives nor keeps time.
    pub up: bool,
    /// The events that were not for the tunnel alone.
    pub events: Vec<Event>,
    pub drops: Vec<DropReason>,
    /// The numbers of the messages that arrived.
    pub delivered: Vec<u64>,
    /// The numbers of the messages that were turned down for want of an association.
    pub unreachable: Vec<u64>,
    /// The IP packets that arrived and were not messages.
    pub packets: Vec<Vec<u8>>,
    /// ESP that could not be opened, not counting duplicates.
    pub unreadable: usize,
    pub(super) config: Config,
    pub(super) peers: BTreeMap<Hit, PeerConfig>,
    boot: Boot,
    /// Empty if the host has another provider.
    pub(super) pem: String,
    /// `None` if the host has the full data path.
    ideal: Option<IdealPath>,
    next_notice: Option<Instant>,
    /// Every key ever installed, across reboots.
    used_keys: BTreeSet<Vec<u8>>,
    pub(super) outbox: Vec<Datagram>,
}

/// Makes a host's endpoint from its config and a seed, at the start and after each reboot.
pub(super) type Boot = Box<dyn Fn(Config, u64) -> Endpoint>;

impl Node {
    pub(super) fn new(boot: Boot, config: Config, address: IpAddr, seed: u64) -> Self {
        let endpoint = boot(config.clone(), seed);
        Self {
            hit: endpoint.hit(),
            uplinks: Uplinks(vec![Source::new(address, 0)]),
            tunnel: tunnel(endpoint.hit(), true),
            endpoint,
            up: true,
            events: Vec::new(),
            drops: Vec::new(),
            delivered: Vec::new(),
            unreachable: Vec::new(),
            packets: Vec::new(),
            unreadable: 0,
            config,
            peers: BTreeMap::new(),
            boot,
            pem: String::new(),
            ideal: Some(IdealPath::default()),
            next_notice: None,
            used_keys: BTreeSet::new(),
            outbox: Vec::new(),
        }
    }

    /// Has the host go by its HIT of version 1. Call it before the host connects.
    pub fn set_hit(&mut self, hit: Hit) {
        self.hit = hit;
        self.restart_tunnel(self.ideal.is_some());
    }

    pub fn identity(&self) -> Identity {
        Identity::from_pem(&self.pem).unwrap()
    }

    pub fn config(&self) -> Config {
        self.config.clone()
    }

    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.uplinks.0[0].address, UDP_PORT)
    }

    pub fn count(&self, matches: impl Fn(&Event) -> bool) -> usize {
        self.events.iter().filter(|event| matches(event)).count()
    }

    pub fn inbound_sas(&self) -> usize {
        self.tunnel.inbound_sas()
    }

    pub(super) fn reboot(&mut self, now: Instant, seed: u64) {
        self.endpoint = (self.boot)(self.config.clone(), seed);
        self.restart_tunnel(self.ideal.is_some());
        self.up = true;
        self.endpoint.set_network(now, self.uplinks.clone());
        for (&hit, config) in &self.peers {
            self.endpoint.set_peer(now, hit, config.clone()).unwrap();
        }
    }

    pub(super) fn restart_tunnel(&mut self, is_ideal: bool) {
        (self.tunnel, self.ideal) = (tunnel(self.hit, is_ideal), is_ideal.then(IdealPath::default));
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.endpoint.poll_timeout().into_iter().chain(self.next_notice).min()
    }

    pub(super) fn send_packet(&mut self, now: Instant, packet: &[u8]) {
        self.with_tunnel(now, |tunnel, _, out| tunnel.send(now, packet, out));
    }

    pub(super) fn send_message(&mut self, now: Instant, peer: Hit, number: u64, len: usize) {
        let header = beet::header(self.hit, peer, TEST_DATA, len as u16, 0);
        let mut packet = [&header[..], &number.to_be_bytes()].concat();
        packet.resize(beet::HEADER_LEN + len, 0);
        let first = self.outbox.len();
        if self.ideal.as_ref().is_none_or(|ideal| ideal.has_key_for(peer, len)) {
            self.send_packet(now, &packet);
        }
        let Some(ideal) = &mut self.ideal else { return };
        if ideal.report(now, None, &mut self.tunnel, &mut self.endpoint) {
            self.outbox.truncate(first + 1);
        } else if self.endpoint.connect_on_demand(now, peer).is_ok() {
            ideal.hold(peer, number);
        } else {
            self.unreachable.push(number);
        }
    }

    pub(super) fn receive(
        &mut self,
        now: Instant,
        mut datagram: Datagram,
    ) -> Result<(), DropReason> {
        let mut path =
            Path::new(datagram.transport, Some(datagram.destination.ip()), datagram.source);
        let port = datagram.destination.port();
        path.relay_port = self.config.relay_ports.contains(&port).then_some(port);
        if datagram.transport == Transport::Udp && port != UDP_PORT && path.relay_port.is_none() {
            return Ok(());
        }
        if datagram.is_control {
            return self
                .endpoint
                .handle_datagram(now, path, &datagram.payload)
                .inspect_err(|&why| self.drops.push(why));
        }
        let received = self.with_tunnel(now, |tunnel, _, out| {
            tunnel.receive(now, path, &mut datagram.payload, out)
        });
        if let Some(ideal) = &mut self.ideal {
            ideal.report(now, Some(path), &mut self.tunnel, &mut self.endpoint);
        }
        let why = match received {
            Ok(()) | Err("replayed" | "not_allowed") => return Ok(()),
            Err(label) if label == DropReason::QuotaSpent.label() => DropReason::QuotaSpent,
            Err(label) if label == DropReason::NoPermission.label() => DropReason::NoPermission,
            Err("unknown_spi") if !self.config.serve.is_empty() => DropReason::NoPermission,
            Err(_) => {
                self.unreadable += 1;
                return Ok(());
            }
        };
        self.drops.push(why);
        Err(why)
    }

    /// Like [`Tunnel::poll_event`], but sees every event.
    pub(super) fn drain(&mut self, now: Instant) {
        loop {
            while let Some(event) = self.endpoint.poll_event() {
                self.handle_event(now, event);
            }
            if !self.with_tunnel(now, |tunnel, endpoint, out| tunnel.notify(now, endpoint, out)) {
                break;
            }
        }
        self.next_notice = self.tunnel.poll_timeout(now);
    }

    fn handle_event(&mut self, now: Instant, mut event: Event) {
        let mut true_mtu = None;
        match event {
            Event::InstallInbound { ref keys, .. } | Event::InstallOutbound { ref keys, .. } => {
                assert!(
                    self.used_keys.insert(keys.encryption.expose().to_vec()),
                    "a key came twice"
                );
            }
            Event::PathChanged { mtu, .. } => true_mtu = Some(mtu),
            Event::Failed { peer, .. } => self
                .unreachable
                .extend(self.ideal.iter_mut().flat_map(|ideal| ideal.take_waiting(peer))),
            _ => {}
        }
        let ready = self.ideal.as_mut().and_then(|ideal| ideal.adapt(&mut event));
        let mut event = self
            .with_tunnel(now, |tunnel, _, out| tunnel.handle_event(now, event, 0, out))
            .unwrap();
        if let (Some(Event::PathChanged { mtu, .. }), Some(true_mtu)) = (&mut event, true_mtu) {
            *mtu = true_mtu;
        }
        self.events.extend(event);
        if let (Some(peer), Some(ideal)) = (ready, &mut self.ideal) {
            for number in ideal.take_waiting(peer) {
                self.send_message(now, peer, number, 8);
            }
        }
    }

    /// Calls the tunnel, and gives the application what comes out of it.
    fn with_tunnel<T>(
        &mut self,
        now: Instant,
        call: impl FnOnce(&mut Tunnel, &mut Endpoint, &mut Interface<'_>) -> T,
    ) -> T {
        let inbox = &mut Vec::new();
        let out = &mut Interface { now, uplinks: &self.uplinks, outbox: &mut self.outbox, inbox };
        let result = call(&mut self.tunnel, &mut self.endpoint, out);
        for packet in mem::take(inbox) {
            let is_unreachable = packet[6] == ICMPV6 && packet.get(40) == Some(&TYPE_DST_UNREACH);
            match (message_number(&packet), packet.get(48..).and_then(message_number)) {
                (Some(number), _) => self.delivered.push(number),
                (_, Some(quoted)) if is_unreachable => self.unreachable.push(quoted),
                _ => self.packets.push(packet),
            }
        }
        result
    }
}

fn tunnel(hit: Hit, is_ideal: bool) -> Tunnel {
    let mut options = Options::default();
    if is_ideal {
        options.max_pending_bytes = 0;
    } else {
        options.report_delay = millis(200);
    }
    Tunnel::new(hit, options)
}

fn message_number(packet: &[u8]) -> Option<u64> {
    let (header, payload) = packet.split_first_chunk::<{ beet::HEADER_LEN }>()?;
    Some(u64::from_be_bytes(*payload.first_chunk().filter(|_| header[6] == TEST_DATA)?))
}
