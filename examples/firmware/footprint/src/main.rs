//! One HIP host with no network stack, to measure its flash and RAM. Two boards run it: Alice
//! connects, sends "ping" in ESP, gets "pong" from Bob and closes. A board that fails ends qemu with
//! a failure. The example to copy is in the folder above.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

mod board;
mod link;

use core::net::Ipv6Addr;
use core::time::Duration;

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm};
use hip_esp::beet;
use hip_tunnel::{Options, Queues, Tunnel};
use hip_wire::{Config, Endpoint, Event, Hit, Path, PeerConfig, Role, UdpPayload};
use semihosting::println;

use crate::board::{HostRandom, fail, now};
use crate::link::Link;

/// The protocol number for experiments (RFC 3692).
const MESSAGE: u8 = 253;
/// Where an IPv6 header has the protocol.
const NEXT_HEADER: usize = 6;
const TIMEOUT: Duration = Duration::from_secs(60);

#[cortex_m_rt::entry]
fn main() -> ! {
    let (role, _withheld_heap) = board::start();
    // A variable is never dropped here, which keeps the destructors out of the image.
    let mut host = Host::new(role);
    host.run();
    board::finish()
}

/// An endpoint with one peer, and its data path.
struct Host {
    role: Role,
    endpoint: Endpoint,
    link: Link,
    peer: Hit,
    tunnel: Tunnel,
    queues: Queues,
    has_message: bool,
}

impl Host {
    fn new(role: Role) -> Self {
        // A real board makes its identity once, and keeps `to_scalar` in protected flash.
        let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut HostRandom).unwrap();
        let mut endpoint =
            Endpoint::new(Config::default(), DefaultProvider, identity, HostRandom).unwrap();

        // A real board is given its peer's HIT when it is set up, and never trusts the link for it.
        let (mut link, mut octets) = (Link::open(role), [0; 16]);
        link.send(&endpoint.hit().octets());
        while link.receive(&mut octets).is_none() {
            check_timeout();
        }
        let peer = Hit::try_from(Ipv6Addr::from(octets)).unwrap();

        endpoint.set_peer(now(), peer, PeerConfig::at(link.remote)).unwrap();
        let mut options = Options::default();
        options.max_pending_bytes = 1024;
        let (tunnel, queues) = (Tunnel::new(endpoint.hit(), options), Queues::default());
        Self { role, endpoint, link, peer, tunnel, queues, has_message: false }
    }

    /// Drives the endpoint until the association has closed.
    fn run(&mut self) {
        if self.role == Role::Initiator {
            self.endpoint.connect(now(), self.peer).unwrap();
        }
        let mut buffer = [0; 1500];
        while !self.drain() {
            // A real board sleeps here, until a datagram arrives or the timeout has come.
            if let Some(datagram) = self.link.receive(&mut buffer) {
                self.receive(datagram);
            } else if self.endpoint.poll_timeout().is_some_and(|at| at <= now()) {
                self.endpoint.handle_timeout(now());
            }
            check_timeout();
        }
        if !self.has_message {
            fail("closed before the message came");
        }
    }

    /// Acts on the events, and returns whether the association has closed.
    // This and `open` are not inlined, so that their frames do not lie under those of a handshake.
    #[inline(never)]
    fn drain(&mut self) -> bool {
        let mut has_closed = false;
        while let Some(event) =
            self.tunnel.poll_event(now(), &mut self.endpoint, &mut self.queues).unwrap()
        {
            match event {
                Event::Established { role: Role::Initiator, .. } => {
                    println!("connected to {}", self.peer);
                    self.send(b"ping");
                }
                Event::Failed { .. } => fail("the base exchange failed"),
                Event::Closed { .. } => has_closed = self.role == Role::Responder,
                Event::CloseFinished { acknowledged, .. } => has_closed = acknowledged,
                _ => {}
            }
        }
        self.queues.datagrams.drain(..).for_each(|(_, payload)| self.link.send(&payload));
        has_closed
    }

    /// Anyone can send a datagram, so a bad one is dropped and nothing more.
    fn receive(&mut self, datagram: &mut [u8]) {
        let path = Path::udp(self.link.remote);
        if UdpPayload::classify(datagram) == UdpPayload::Control {
            self.endpoint.handle_datagram(now(), path, datagram).ok();
        } else {
            self.open(path, datagram);
        }
    }

    #[inline(never)]
    fn open(&mut self, path: Path, datagram: &mut [u8]) {
        self.tunnel.receive(now(), path, datagram, &mut self.queues).ok();

        // A real board gives the IPv6 packet to its IP stack.
        let Some(packet) = self.queues.packets.pop() else { return };
        match (self.role, packet[NEXT_HEADER], &packet[beet::HEADER_LEN..]) {
            (Role::Responder, MESSAGE, b"ping") => {
                println!("ping came in ESP");
                self.send(b"pong");
            }
            (Role::Initiator, MESSAGE, b"pong") => {
                println!("pong came in ESP");
                self.endpoint.close(now(), self.peer).ok();
            }
            _ => return,
        }
        self.has_message = true;
    }

    fn send(&mut self, message: &[u8]) {
        let header = beet::header(self.endpoint.hit(), self.peer, MESSAGE, message.len() as u16, 0);
        self.tunnel.send(now(), &[&header[..], message].concat(), &mut self.queues);
    }
}

fn check_timeout() {
    if now() > hip_wire::Instant::ZERO + TIMEOUT || link::is_cut() {
        fail("the other board does not answer");
    }
}
