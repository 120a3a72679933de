//! Many hosts for one real daemon to deal with: endpoints behind a single socket.

use std::collections::{HashMap, HashSet};
use std::net::UdpSocket;
use std::time::Duration;

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm};
use hip_wire::codec::packet::Packet;
use hip_wire::{Accept, Endpoint, Event, Hit, Instant, Path, Transport, UdpPayload};
use nix::sys::socket::{setsockopt, sockopt};

use super::TIMEOUT;
use crate::SeededRandom;

/// How often [`PeerPool::serve_in_real_time`] looks at the timers.
const TICK: Duration = Duration::from_millis(10);

/// Their clocks stand still, so nothing of theirs is ever sent again: the daemon must do that.
/// Only [`PeerPool::serve_in_real_time`] advances them.
pub struct PeerPool {
    socket: UdpSocket,
    endpoints: HashMap<Hit, Endpoint>,
    now: Instant,
}

impl PeerPool {
    /// Each seed makes one host.
    pub fn new(socket: UdpSocket, seeds: impl Iterator<Item = u64>) -> Self {
        let mut config = crate::sim::config();
        config.accept = Accept::Any;
        let endpoint = |seed: u64| {
            let mut random = SeededRandom::new(seed + (1 << 32));
            let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random).unwrap();
            (
                identity.hit(),
                Endpoint::new(config.clone(), DefaultProvider, identity, random).unwrap(),
            )
        };
        setsockopt(&socket, sockopt::RcvBufForce, &(16 << 20)).ok();
        socket.set_read_timeout(Some(TICK)).unwrap();
        Self { socket, endpoints: seeds.map(endpoint).collect(), now: Instant::ZERO }
    }

    pub fn hits(&self) -> impl Iterator<Item = Hit> {
        self.endpoints.keys().copied()
    }

    /// Has each host do something, and sends what follows from it.
    pub fn for_each(&mut self, action: impl Fn(&mut Endpoint)) {
        for endpoint in self.endpoints.values_mut() {
            action(endpoint);
            drain(self.now, &self.socket, endpoint, |_| false);
        }
    }

    /// Answers until `is_done` has held for every host.
    pub fn serve_until(&mut self, is_done: impl Fn(&Event) -> bool) {
        let (mut done, start) = (HashSet::new(), std::time::Instant::now());
        while done.len() < self.endpoints.len() {
            assert!(start.elapsed() < TIMEOUT, "only {} are done", done.len());
            done.extend(self.answer(&is_done));
        }
    }

    /// Like [`PeerPool::serve_until`], with running timers and for `limit` at most. Returns how many are done.
    pub fn serve_in_real_time(
        &mut self,
        limit: Duration,
        is_done: impl Fn(&Event) -> bool,
    ) -> usize {
        let (mut done, start, first) = (HashSet::new(), std::time::Instant::now(), self.now);
        let mut next_tick = first;
        while done.len() < self.endpoints.len() && start.elapsed() < limit {
            self.now = first + start.elapsed();
            if self.now >= next_tick {
                next_tick = self.now + TICK;
                for (&hit, endpoint) in &mut self.endpoints {
                    done.extend(drain(self.now, &self.socket, endpoint, &is_done).then_some(hit));
                }
            }
            done.extend(self.answer(&is_done));
        }
        done.len()
    }

    /// Waits a tick for one datagram. Returns its receiver if `is_done` then holds for that host.
    fn answer(&mut self, is_done: impl Fn(&Event) -> bool) -> Option<Hit> {
        let mut datagram = [0; 2100];
        let (len, source) = self.socket.recv_from(&mut datagram).ok()?;
        if UdpPayload::classify(&datagram[..len]) != UdpPayload::Control {
            return None;
        }
        let hit = Packet::parse(&datagram[4..len]).unwrap().receiver();
        let endpoint = self.endpoints.get_mut(&hit)?;
        let path = Path::new(Transport::Udp, None, source);
        endpoint.handle_datagram(self.now, path, &datagram[..len]).ok();
        drain(self.now, &self.socket, endpoint, is_done).then_some(hit)
    }
}

/// Returns whether `is_done` held for any event.
fn drain(
    now: Instant,
    socket: &UdpSocket,
    endpoint: &mut Endpoint,
    is_done: impl Fn(&Event) -> bool,
) -> bool {
    // A puzzle is solved in timers that are due at once.
    while endpoint.poll_timeout().is_some_and(|at| at <= now) {
        endpoint.handle_timeout(now);
    }
    let mut has_held = false;
    while let Some(event) = endpoint.poll_event() {
        has_held |= is_done(&event);
        if let Event::Transmit(transmit) = event {
            socket.send_to(&transmit.payload, transmit.path.remote).unwrap();
        }
    }
    has_held
}
