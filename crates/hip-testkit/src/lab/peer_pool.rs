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

/// Their clocks stand still, so nothing of theirs is ever sent again: the daemon must do that.
pub struct PeerPool {
    socket: UdpSocket,
    endpoints: HashMap<Hit, Endpoint>,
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
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        Self { socket, endpoints: seeds.map(endpoint).collect() }
    }

    pub fn hits(&self) -> impl Iterator<Item = Hit> {
        self.endpoints.keys().copied()
    }

    /// Has each host do something, and sends what follows from it.
    pub fn for_each(&mut self, action: impl Fn(&mut Endpoint)) {
        for endpoint in self.endpoints.values_mut() {
            action(endpoint);
            drain(&self.socket, endpoint, |_| false);
        }
    }

    /// Answers until `is_done` has held for every host.
    pub fn serve_until(&mut self, is_done: impl Fn(&Event) -> bool) {
        let (mut done, mut datagram, start) =
            (HashSet::new(), [0; 2100], std::time::Instant::now());
        while done.len() < self.endpoints.len() {
            assert!(start.elapsed() < TIMEOUT, "only {} are done", done.len());
            let Ok((len, source)) = self.socket.recv_from(&mut datagram) else { continue };
            if UdpPayload::classify(&datagram[..len]) != UdpPayload::Control {
                continue;
            }
            let hit = Packet::parse(&datagram[4..len]).unwrap().receiver();
            let Some(endpoint) = self.endpoints.get_mut(&hit) else { continue };
            let path = Path::new(Transport::Udp, None, source);
            endpoint.handle_datagram(Instant::ZERO, path, &datagram[..len]).ok();
            done.extend(drain(&self.socket, endpoint, &is_done).then_some(hit));
        }
    }
}

/// Returns whether `is_done` held for any event.
fn drain(socket: &UdpSocket, endpoint: &mut Endpoint, is_done: impl Fn(&Event) -> bool) -> bool {
    // A puzzle is solved in timers that are due at once.
    while endpoint.poll_timeout() == Some(Instant::ZERO) {
        endpoint.handle_timeout(Instant::ZERO);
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
