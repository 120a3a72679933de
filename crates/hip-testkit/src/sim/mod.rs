//! Real endpoints on a virtual clock and a faulty network. A seed fixes the whole run.

mod datagram;
mod forger;
mod hub;
mod ideal;
mod interface;
mod link;
mod nat;
mod network;
mod node;
mod uplinks;

use std::net::Ipv4Addr;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm};
use hip_wire::{Config, Difficulty, DropReason, Endpoint, Hit, Instant, PeerConfig, Source, State};

pub use self::datagram::Datagram;
pub use self::forger::Forger;
pub use self::hub::{HUB, Site};
pub use self::link::{Link, Shape};
pub use self::nat::Nat;
pub use self::network::{Faults, Network};
pub use self::node::Node;
pub use self::uplinks::Uplinks;
use crate::SeededRandom;

/// The first two hosts.
pub const A: usize = 0;
pub const B: usize = 1;

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The defaults, with an easy puzzle and with secrets exported.
pub fn config() -> Config {
    let mut config = Config::default();
    config.puzzle_difficulty = Difficulty::Fixed(4);
    config.export_secrets = true;
    config
}

pub struct Sim {
    pub now: Instant,
    pub network: Network,
    pub random: fastrand::Rng,
    nodes: Vec<Node>,
    messages: u64,
    sites: u8,
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            now: Instant::ZERO,
            network: Network::new(random.u64(..)),
            random,
            nodes: Vec::new(),
            messages: 0,
            sites: 0,
        }
    }

    /// [`A`] and [`B`], each knowing the other's address.
    pub fn pair(seed: u64) -> Self {
        Self::pair_with(seed, config(), config())
    }

    pub fn pair_with(seed: u64, a: Config, b: Config) -> Self {
        let mut sim = Self::new(seed);
        sim.add_host(a);
        sim.add_host(b);
        sim.introduce(A, B, |_| {});
        sim.introduce(B, A, |_| {});
        sim
    }

    /// A pair of which [`A`] has connected to [`B`].
    pub fn connected(seed: u64) -> Self {
        let mut sim = Self::pair(seed);
        sim.establish(A, B);
        sim
    }

    /// The same with [`Sim::classical`].
    pub fn connected_classically(seed: u64) -> Self {
        let mut sim = Self::pair(seed).classical();
        sim.establish(A, B);
        sim
    }

    /// Turns the KEM off for the hosts so far, so that they send only the RFCs' packets.
    pub fn classical(mut self) -> Self {
        for host in 0..self.nodes.len() {
            self.reconfigure(host, |config| config.post_quantum = hip_wire::PostQuantum::Off);
        }
        self
    }

    /// Gives the hosts so far hipd's whole data path in place of the ideal one: its MTU, its queues and
    /// its delayed reports. Call it before any of them connects.
    pub fn with_full_data_path(mut self) -> Self {
        self.nodes.iter_mut().for_each(|node| node.restart_tunnel(false));
        self
    }

    pub fn add_host(&mut self, config: Config) -> usize {
        let mut random = SeededRandom::new(self.random.u64(..));
        self.add_host_as(&Identity::generate(KeyAlgorithm::EcdsaP256, &mut random).unwrap(), config)
    }

    pub fn add_host_as(&mut self, identity: &Identity, config: Config) -> usize {
        let pem = identity.to_pem().unwrap().to_string();
        let host = self.add_host_with(config, {
            let pem = pem.clone();
            move |config, seed| {
                let identity = Identity::from_pem(&pem).unwrap();
                Endpoint::new(config, DefaultProvider, identity, SeededRandom::new(seed)).unwrap()
            }
        });
        self[host].pem = pem;
        host
    }

    /// A host whose endpoint `boot` makes from a config and a seed, with any provider.
    pub fn add_host_with(
        &mut self,
        config: Config,
        boot: impl Fn(Config, u64) -> Endpoint + 'static,
    ) -> usize {
        let address =
            Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 1).to_bits() + self.nodes.len() as u32);
        self.nodes.push(Node::new(Box::new(boot), config, address.into(), self.random.u64(..)));
        let host = self.nodes.len() - 1;
        self.set_addresses(host, &[&address.to_string()]);
        host
    }

    pub fn set_addresses(&mut self, host: usize, addresses: &[&str]) {
        self.set_sources(host, &addresses.iter().map(|&address| (address, 0)).collect::<Vec<_>>());
    }

    /// Gives a host addresses with their preferences, in place of those it has.
    pub fn set_sources(&mut self, host: usize, sources: &[(&str, i16)]) {
        let uplinks = Uplinks(
            sources
                .iter()
                .map(|&(address, preference)| Source::new(address.parse().unwrap(), preference))
                .collect(),
        );
        self[host].uplinks = uplinks.clone();
        self.command(host, host, |endpoint, now, _| endpoint.set_network(now, uplinks));
    }

    /// Makes `peer` a peer of `host`, at its present address unless `adjust` says otherwise.
    pub fn introduce(&mut self, host: usize, peer: usize, adjust: impl FnOnce(&mut PeerConfig)) {
        let mut config = PeerConfig::default();
        config.addresses = vec![self[peer].socket()];
        adjust(&mut config);
        let hit = self[peer].hit;
        self[host].peers.insert(hit, config.clone());
        self.command(host, peer, |endpoint, now, hit| endpoint.set_peer(now, hit, config)).unwrap();
    }

    pub fn reconfigure(&mut self, host: usize, adjust: impl FnOnce(&mut Config)) {
        adjust(&mut self[host].config);
        let config = self[host].config.clone();
        self.command(host, host, |endpoint, now, _| endpoint.set_config(now, config)).unwrap();
    }

    /// Calls the endpoint of `host` with the time and the HIT of `peer`.
    pub fn command<T>(
        &mut self,
        host: usize,
        peer: usize,
        call: impl FnOnce(&mut Endpoint, Instant, Hit) -> T,
    ) -> T {
        let (now, hit) = (self.now, self[peer].hit);
        let result = call(&mut self[host].endpoint, now, hit);
        self.flush(host);
        result
    }

    pub fn connect(&mut self, host: usize, peer: usize) {
        self.command(host, peer, Endpoint::connect).unwrap();
    }

    pub fn rekey(&mut self, host: usize, peer: usize, new_dh: bool) {
        self.command(host, peer, |endpoint, now, hit| endpoint.rekey(now, hit, new_dh)).unwrap();
    }

    #[track_caller]
    pub fn establish(&mut self, host: usize, peer: usize) {
        self.connect(host, peer);
        assert!(self.run_until(secs(5), |sim| sim.agree(host, peer)), "{:?}", self[host].events);
    }

    /// Loses all state but the identity and the configuration.
    pub fn reboot(&mut self, host: usize) {
        let (now, seed) = (self.now, self.random.u64(..));
        self[host].reboot(now, seed);
        self.flush(host);
    }

    /// Sends one message as an application would, and returns its number.
    pub fn send(&mut self, host: usize, peer: usize) -> u64 {
        self.send_sized(host, peer, 8)
    }

    pub fn send_sized(&mut self, host: usize, peer: usize, len: usize) -> u64 {
        self.messages += 1;
        let (now, hit, number) = (self.now, self[peer].hit, self.messages);
        self[host].send_message(now, hit, number, len);
        self.flush(host);
        number
    }

    /// Gives a host's tunnel an IP packet, as an application would.
    pub fn send_packet(&mut self, host: usize, packet: &[u8]) {
        let now = self.now;
        self[host].send_packet(now, packet);
        self.flush(host);
    }

    /// Whether a message in each direction arrives within `limit`.
    pub fn traffic_flows(&mut self, a: usize, b: usize, limit: Duration) -> bool {
        let (to_b, to_a) = (self.send(a, b), self.send(b, a));
        self.run_until(limit, |sim| {
            sim[b].delivered.contains(&to_b) && sim[a].delivered.contains(&to_a)
        })
    }

    /// Streams one way for `span`, calls `disturb` after a second, and returns the longest silence.
    pub fn longest_gap(
        &mut self,
        from: usize,
        to: usize,
        span: Duration,
        disturb: impl FnOnce(&mut Self),
    ) -> Duration {
        let (start, mut disturb) = (self.now, Some(disturb));
        let (mut longest, mut last_arrival) = (Duration::ZERO, start);
        while self.now - start < span {
            if let Some(disturb) = disturb.take_if(|_| self.now - start >= secs(1)) {
                disturb(self);
            }
            let arrived = self[to].delivered.len();
            self.send(from, to);
            self.run_for(millis(20));
            longest = longest.max(self.now - last_arrival);
            if self[to].delivered.len() > arrived {
                last_arrival = self.now;
            }
        }
        longest
    }

    pub fn state(&self, host: usize, peer: usize) -> State {
        self[host].endpoint.state(self[peer].hit)
    }

    pub fn status(&self, host: usize, peer: usize) -> Option<hip_wire::AssociationStatus> {
        self[host].endpoint.status(self[peer].hit)
    }

    /// Whether both are established, on the same SPIs.
    pub fn agree(&self, a: usize, b: usize) -> bool {
        let (Some(at_a), Some(at_b)) = (self.status(a, b), self.status(b, a)) else { return false };
        (at_a.inbound_spi, at_a.outbound_spi) == (at_b.outbound_spi, at_b.inbound_spi)
            && [self.state(a, b), self.state(b, a)] == [State::Established; 2]
    }

    /// Hands a datagram to its destination at once, past all faults.
    pub fn deliver(&mut self, datagram: Datagram) -> Result<(), DropReason> {
        let owner = |node: &Node| {
            node.up
                && node.uplinks.0.iter().any(|source| source.address == datagram.destination.ip())
        };
        let Some(host) = self.nodes.iter().position(owner) else { return Ok(()) };
        let now = self.now;
        let result = self[host].receive(now, datagram);
        self.flush(host);
        result
    }

    pub fn run_for(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    /// Returns whether `done` came true within `limit`.
    pub fn run_until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + limit;
        let mut steps_without_time = 0;
        while !done(self) {
            let timers = self.nodes.iter().enumerate().filter(|(_, node)| node.up);
            let timer = timers.filter_map(|(host, node)| Some((node.poll_timeout()?, Some(host))));
            let arrival = self.network.next_arrival().map(|at| (at, None));
            let Some((at, host)) = timer.chain(arrival).min().filter(|&(at, _)| at <= end) else {
                self.now = end;
                return false;
            };
            steps_without_time = if at > self.now { 0 } else { steps_without_time + 1 };
            assert!(steps_without_time < 100_000, "a timer spins");
            self.now = self.now.max(at);
            if let Some(host) = host {
                self.command(host, host, |endpoint, now, _| endpoint.handle_timeout(now));
            } else if let Some(datagram) = self.network.take_arrived(self.now) {
                self.deliver(datagram).ok();
            }
        }
        true
    }

    fn flush(&mut self, host: usize) {
        let node = &mut self.nodes[host];
        node.drain(self.now);
        node.outbox.drain(..).for_each(|datagram| self.network.carry(datagram));
    }
}

impl Index<usize> for Sim {
    type Output = Node;

    fn index(&self, host: usize) -> &Node {
        &self.nodes[host]
    }
}

impl IndexMut<usize> for Sim {
    fn index_mut(&mut self, host: usize) -> &mut Node {
        &mut self.nodes[host]
    }
}
