//! One simulated host: a real endpoint, and the ESP that its events ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use hip_crypto::Identity;
use hip_esp::{DUMMY, Opener, Sealer};
use hip_wire::{
    Config, DataRelay, DropReason, Endpoint, Event, Hit, Instant, Path, PeerConfig, Received, Sent,
    Source, Transport, UDP_PORT,
};

use super::Datagram;
use super::uplinks::Uplinks;

/// The protocol number for experiments (RFC 3692).
const TEST_DATA: u8 = 253;

pub struct Node {
    pub hit: Hit,
    pub(super) uplinks: Uplinks,
    pub endpoint: Endpoint,
    /// A host that is down neither receives nor keeps time.
    pub up: bool,
    /// The events that are news, not orders.
    pub events: Vec<Event>,
    pub drops: Vec<DropReason>,
    /// The numbers of the messages that arrived.
    pub delivered: Vec<u64>,
    /// The numbers of the messages that were turned down for want of an association.
    pub unreachable: Vec<u64>,
    /// ESP that could not be opened, not counting duplicates.
    pub unreadable: usize,
    pub(super) config: Config,
    pub(super) peers: BTreeMap<Hit, PeerConfig>,
    boot: Boot,
    /// Empty if the host has another provider.
    pub(super) pem: String,
    links: BTreeMap<Hit, Link>,
    openers: BTreeMap<u32, Opener>,
    relay: DataRelay,
    /// Every key ever installed, across reboots.
    used_keys: BTreeSet<Vec<u8>>,
    pub(super) outbox: Vec<Datagram>,
}

#[derive(Default)]
struct Link {
    sealer: Option<Sealer>,
    path: Option<Path>,
    /// `Some` while the path is not verified.
    credit: Option<u64>,
    waiting: Vec<u64>,
}

/// Makes a host's endpoint from its config and a seed, at the start and after each reboot.
pub(super) type Boot = Box<dyn Fn(Config, u64) -> Endpoint>;

impl Node {
    pub(super) fn new(boot: Boot, config: Config, address: IpAddr, seed: u64) -> Self {
        let endpoint = boot(config.clone(), seed);
        Self {
            hit: endpoint.hit(),
            uplinks: Uplinks(vec![Source::new(address, 0)]),
            endpoint,
            up: true,
            events: Vec::new(),
            drops: Vec::new(),
            delivered: Vec::new(),
            unreachable: Vec::new(),
            unreadable: 0,
            config,
            peers: BTreeMap::new(),
            boot,
            pem: String::new(),
            links: BTreeMap::new(),
            openers: BTreeMap::new(),
            relay: DataRelay::default(),
            used_keys: BTreeSet::new(),
            outbox: Vec::new(),
        }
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
        self.openers.len()
    }

    pub(super) fn reboot(&mut self, now: Instant, seed: u64) {
        self.endpoint = (self.boot)(self.config.clone(), seed);
        self.links.clear();
        self.openers.clear();
        self.relay = DataRelay::default();
        self.up = true;
        self.endpoint.set_network(now, self.uplinks.clone());
        for (&hit, config) in &self.peers {
            self.endpoint.set_peer(now, hit, config.clone()).unwrap();
        }
    }

    pub(super) fn send_message(&mut self, now: Instant, peer: Hit, number: u64, len: usize) {
        let mut payload = number.to_be_bytes().to_vec();
        payload.resize(len, 0);
        if let Some(ip_len) = self.seal(now, peer, TEST_DATA, &payload) {
            self.endpoint.record_sent(now, Sent::new(peer, len as u64, ip_len as u16));
        } else if self.endpoint.connect_on_demand(now, peer).is_ok() {
            self.links.entry(peer).or_default().waiting.push(number);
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
        let spi = hip_esp::spi(&datagram.payload).unwrap();
        if !self.config.serve.is_empty() && !self.openers.contains_key(&spi) {
            let onward = self.relay.route(now, path, spi, datagram.payload.len());
            let onward = onward.inspect_err(|&why| self.drops.push(why))?;
            self.emit(now, onward, false, datagram.payload);
            return Ok(());
        }
        match self.openers.get_mut(&spi).map(|opener| opener.open(&mut datagram.payload)) {
            Some(Ok(opened)) => {
                let payload = &datagram.payload[opened.payload];
                if opened.next_header == TEST_DATA {
                    self.delivered.push(u64::from_be_bytes(*payload.first_chunk().unwrap()));
                }
                self.endpoint.record_received(now, Received::new(spi, payload.len() as u64, path));
            }
            Some(Err(hip_esp::Error::Replayed)) => {}
            _ => self.unreadable += 1,
        }
        Ok(())
    }

    pub(super) fn drain(&mut self, now: Instant) {
        while let Some(event) = self.endpoint.poll_event() {
            super::trace::event(now, self.hit, &event);
            match event {
                Event::Transmit(mut transmit) => {
                    if let Some(source) = self.source_for(transmit.path) {
                        transmit.set_source(source);
                        self.emit(now, transmit.path, true, transmit.payload);
                    }
                }
                Event::InstallInbound { keys, .. } => {
                    assert!(
                        self.used_keys.insert(keys.encryption.expose().to_vec()),
                        "a key came twice"
                    );
                    assert!(self.openers.insert(keys.spi, Opener::new(keys).unwrap()).is_none());
                }
                Event::RemoveInbound { spi, .. } => drop(self.openers.remove(&spi)),
                Event::InstallOutbound { peer, keys, .. } => {
                    assert!(
                        self.used_keys.insert(keys.encryption.expose().to_vec()),
                        "a key came twice"
                    );
                    self.links.entry(peer).or_default().sealer = Some(Sealer::new(keys).unwrap());
                    if self.links[&peer].path.is_some() {
                        self.send_waiting(now, peer);
                    }
                }
                Event::SendDummy { peer, .. } => _ = self.seal(now, peer, DUMMY, &[]),
                Event::Relay(rules) => self.relay.update(now, rules),
                news => {
                    self.react(now, &news);
                    self.events.push(news);
                }
            }
        }
    }

    fn react(&mut self, now: Instant, news: &Event) {
        match *news {
            Event::PathChanged { peer, path, is_verified, .. } => {
                let link = self.links.entry(peer).or_default();
                (link.path, link.credit) = (path, (!is_verified).then(|| link.credit.unwrap_or(0)));
                if path.is_some() {
                    self.send_waiting(now, peer);
                }
            }
            Event::Credit { peer, bytes, .. } => {
                *self.links.entry(peer).or_default().credit.as_mut().unwrap() += bytes
            }
            Event::Failed { peer, .. } => {
                let waiting = self.take_waiting(peer);
                self.unreachable.extend(waiting);
            }
            Event::Closed { peer, .. } => {
                let link = self.links.entry(peer).or_default();
                (link.sealer, link.path) = (None, None);
            }
            _ => {}
        }
    }

    fn send_waiting(&mut self, now: Instant, peer: Hit) {
        for number in self.take_waiting(peer) {
            self.send_message(now, peer, number, 8);
        }
    }

    fn take_waiting(&mut self, peer: Hit) -> Vec<u64> {
        std::mem::take(&mut self.links.entry(peer).or_default().waiting)
    }

    /// Returns the length of the IP packet, if there is an association, credit and room in the keys.
    fn seal(&mut self, now: Instant, peer: Hit, next_header: u8, payload: &[u8]) -> Option<usize> {
        let link = self.links.get_mut(&peer)?;
        let (sealer, path) = (link.sealer.as_mut()?, link.path?);
        let ip_len = path.overhead() + sealer.layout().sealed_len(payload.len());
        if let Some(credit) = &mut link.credit {
            *credit = credit.checked_sub(ip_len as u64)?;
        }
        let packet = sealer.seal_to_vec(payload, next_header).ok()?;
        self.emit(now, path, false, packet);
        Some(ip_len)
    }

    /// As a kernel would, this refuses a source address that the host no longer has.
    fn source_for(&self, path: Path) -> Option<IpAddr> {
        let mut usable = self
            .uplinks
            .0
            .iter()
            .map(|source| source.address)
            .filter(|address| address.is_ipv4() == path.remote.is_ipv4());
        usable.find(|&address| path.local.is_none_or(|wanted| wanted == address))
    }

    fn emit(&mut self, now: Instant, path: Path, is_control: bool, payload: Vec<u8>) {
        let Some(source) = self.source_for(path) else { return };
        let port =
            if path.transport == Transport::Udp { path.relay_port.unwrap_or(UDP_PORT) } else { 0 };
        self.outbox.push(Datagram {
            sent_at: now,
            transport: path.transport,
            source: SocketAddr::new(source, port),
            destination: path.remote,
            is_control,
            payload,
        });
    }
}
