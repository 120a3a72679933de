//! One run, and what must hold in it.
//!
//! The simulator itself checks that no timer spins, and that no key or inbound SPI comes twice.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use hip_testkit::SeededRandom;
use hip_testkit::sim::{self, Datagram, Faults, Sim, secs};
use hip_testkit::stub::{Stub, StubSigner};
use hip_wire::codec::packet::Packet;
use hip_wire::crypto::Signer;
use hip_wire::{Compat, Difficulty, Endpoint, Hit, Instant, PeerConfig, Profile, State};

use super::wire::Wire;
use crate::input::Input;

const MAX_STEPS: usize = 100;
/// Waits end once so many packets have been sent, which keeps each run short.
const MAX_PACKETS: usize = 600;
/// Two hosts that answer each other without end send twice as many in ten seconds.
const STORM: usize = 1000;
/// Four retired, one in use and one offered.
const MAX_SAS_PER_PEER: usize = 6;
const MAX_LOCATORS: usize = 64;

pub(super) struct World {
    pub(super) sim: Sim,
    pub(super) wire: Rc<RefCell<Wire>>,
    pub(super) hits: Vec<Hit>,
    /// The hosts that have no address at present.
    pub(super) offline: Vec<bool>,
    /// That of every peer.
    compat: Option<Compat>,
}

impl World {
    pub(super) fn new(input: &mut Input<'_>, hosts: u8, has_variants: bool) -> Self {
        let mut sim = Sim::new(0);
        let (rsa, variant) = (input.byte(), input.byte() * u8::from(has_variants));
        let compat =
            [Compat::Hipv1, Compat::Cutehip].get(usize::from(variant).wrapping_sub(2)).copied();
        for host in 0..hosts {
            let name = if variant == 1 && host == hosts - 1 { 0 } else { host };
            let mut config = sim::config();
            config.puzzle_difficulty = Difficulty::Auto;
            let signer = move || StubSigner::new(name, rsa >> name & 1 == 1);
            let host = sim.add_host_with(config, move |config, seed| {
                let mut endpoint =
                    Endpoint::new(config, Stub, signer(), SeededRandom::new(seed)).unwrap();
                endpoint.set_identity_v1(signer()).unwrap();
                endpoint
            });
            sim[host].set_hit(Profile::of(compat).hit(&Stub, signer().identity()).unwrap());
        }
        let wire = Rc::new(RefCell::new(Wire::default()));
        let shared = wire.clone();
        sim.network.filter = Some(Box::new(move |datagram| shared.borrow_mut().passes(datagram)));
        let hits = (0..hosts).map(|host| sim[host.into()].hit).collect();
        Self { sim, wire, hits, offline: vec![false; hosts.into()], compat }
    }

    pub(super) fn introduce(
        &mut self,
        host: usize,
        peer: usize,
        adjust: impl FnOnce(&mut PeerConfig),
    ) {
        let compat = self.compat;
        self.sim.introduce(host, peer, |config| {
            adjust(config);
            if compat.is_some() {
                (config.compat, config.register, config.servers) = (compat, None, Vec::new());
            }
        });
    }

    pub(super) fn play(mut self, input: &mut Input<'_>) {
        for _ in 0..MAX_STEPS {
            if input.is_empty() || self.sim.network.log.len() >= MAX_PACKETS {
                break;
            }
            self.step(input);
            self.check_bounds();
        }
        self.wait(secs(1));
        self.check_calm();
        self.check_all_ends();
    }

    pub(super) fn wait(&mut self, span: Duration) {
        self.sim.run_until(span, |sim| sim.network.log.len() >= MAX_PACKETS);
    }

    /// Hands a packet straight to its destination. One that is dropped must change no keys or paths.
    pub(super) fn inject(&mut self, datagram: Datagram) {
        let associations = |world: &Self| -> Vec<_> {
            let statuses = world.pairs().map(|(host, peer)| world.sim.status(host, peer));
            statuses.map(|status| status.map(|s| (s.path, s.inbound_spi, s.outbound_spi))).collect()
        };
        // Whatever is overdue would happen with the packet.
        self.sim.run_for(Duration::ZERO);
        let before = associations(self);
        if let Err(reason) = self.sim.deliver(datagram) {
            assert_eq!(associations(self), before, "{reason}");
        }
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let count = self.hits.len();
        (0..count).flat_map(move |host| (0..count).map(move |peer| (host, peer)))
    }

    fn check_bounds(&self) {
        for node in (0..self.hits.len()).map(|host| &self.sim[host]) {
            let endpoint = &node.endpoint;
            assert!(node.inbound_sas() <= MAX_SAS_PER_PEER * endpoint.associated().count());
            let clients = endpoint.associated().filter(|&peer| endpoint.is_client(peer));
            assert_eq!(endpoint.client_count(), clients.count());
            for peer in endpoint.associated() {
                let (state, status) = (endpoint.state(peer), endpoint.status(peer));
                if let Some(status) = status {
                    assert!(matches!(state, State::Established | State::R2Sent), "{state}");
                    assert!(status.locators.len() <= MAX_LOCATORS);
                }
            }
        }
    }

    /// Once the tampering stops, the hosts must not keep each other busy.
    fn check_calm(&mut self) {
        self.wire.borrow_mut().traps.clear();
        self.sim.network.faults = Faults::default();
        // Giving up on what was under way can take one burst.
        assert!((0..2).any(|_| !self.is_stormy(secs(10))), "a storm");
    }

    fn is_stormy(&mut self, span: Duration) -> bool {
        let storm = self.sim.network.log.len() + STORM;
        self.sim.run_until(span, |sim| sim.network.log.len() > storm)
    }

    /// With its peers removed and its associations closed, a host must be left with nothing.
    fn check_all_ends(&mut self) {
        for (host, peer) in self.pairs() {
            self.sim[host].up = true;
            self.sim.command(host, peer, |endpoint, now, hit| {
                endpoint.remove_peer(now, hit);
                endpoint.close(now, hit).ok();
            });
        }
        assert!(!self.is_stormy(secs(7200)), "no end");
        for host in 0..self.hits.len() {
            let (sas, endpoint) = (self.sim[host].inbound_sas(), &self.sim[host].endpoint);
            let left = (sas, endpoint.associated().count(), endpoint.client_count());
            assert_eq!((left, endpoint.poll_timeout()), ((0, 0, 0), None), "host {host}");
        }
        if let Some(wall) = &mut self.wire.borrow_mut().wall {
            wall.check_all_closes(self.sim.now);
        }
    }
}

/// A replay that fails shows the last packets, as they were before any edit.
impl Drop for World {
    fn drop(&mut self) {
        let log = if std::thread::panicking() { &self.sim.network.log[..] } else { &[] };
        for datagram @ Datagram { sent_at, source, destination, .. } in
            &log[log.len().saturating_sub(40)..]
        {
            let describe = |packet: Packet<'_>| {
                (packet.kind(), packet.tlvs().map(|tlv| tlv.kind()).collect::<Vec<_>>())
            };
            eprintln!(
                "{:?} {source} > {destination} {:?}",
                *sent_at - Instant::ZERO,
                datagram.packet().map(describe)
            );
        }
    }
}
