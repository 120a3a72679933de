//! Real endpoints on a virtual clock and a faulty network. A seed fixes the whole run.

mod forger;
mod network;
mod node;

use std::net::Ipv4Addr;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use hip_crypto::{Identity, KeyAlgorithm};
use hip_wire::{Config, DropReason, Endpoint, Hit, Instant, PeerConfig, State};

pub use self::forger::Forger;
pub use self::network::{Datagram, Faults, Network};
pub use self::node::Node;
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
    config.puzzle_difficulty = 4;
    config.export_secrets = true;
    config
}

pub struct Sim {
    pub now: Instant,
    pub network: Network,
    pub random: fastrand::Rng,
    nodes: Vec<Node>,
    messages: u64,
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

    pub fn add_host(&mut self, config: Config) -> usize {
        let mut random = SeededRandom::new(self.random.u64(..));
        self.add_host_as(&Identity::generate(KeyAlgorithm::EcdsaP256, &mut random).unwrap(), config)
    }

    pub fn add_host_as(&mut self, identity: &Identity, config: Config) -> usize {
        let address =
            Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 1).to_bits() + self.nodes.len() as u32);
        self.nodes.push(Node::new(identity, config, address.into(), self.random.u64(..)));
        self.nodes.len() - 1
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
        self.messages += 1;
        let (now, hit, number) = (self.now, self[peer].hit, self.messages);
        self[host].send_message(now, hit, number);
        self.flush(host);
        number
    }

    /// Whether a message in each direction arrives within `limit`.
    pub fn traffic_flows(&mut self, a: usize, b: usize, limit: Duration) -> bool {
        let (to_b, to_a) = (self.send(a, b), self.send(b, a));
        self.run_until(limit, |sim| {
            sim[b].delivered.contains(&to_b) && sim[a].delivered.contains(&to_a)
        })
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
        let owner = |node: &Node| node.up && node.addresses.contains(&datagram.destination.ip());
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
            let timer =
                timers.filter_map(|(host, node)| Some((node.endpoint.poll_timeout()?, Some(host))));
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
