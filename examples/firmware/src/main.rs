//! One HIP host on a Cortex-M4 with no operating system. Two boards run it: Alice connects, sends
//! "ping" in ESP, gets "pong" from Bob and closes. A board that fails ends qemu with a failure.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

mod board;
mod link;

use alloc::vec::Vec;
use core::net::Ipv6Addr;
use core::time::Duration;

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm};
use hip_esp::{DUMMY, Opener, Sealer};
use hip_wire::{Config, Endpoint, Event, Hit, Path, PeerConfig, Received, Role, Sent, UdpPayload};
use semihosting::println;

use crate::board::{HostRandom, fail, now};
use crate::link::Link;

/// The protocol number for experiments (RFC 3692).
const MESSAGE: u8 = 253;
const PATIENCE: Duration = Duration::from_secs(60);

#[cortex_m_rt::entry]
fn main() -> ! {
    let (role, _withheld_heap) = board::start();
    Host::new(role).run();
    board::finish()
}

/// An endpoint with one peer, and the ESP that its events ask for.
struct Host {
    role: Role,
    endpoint: Endpoint,
    link: Link,
    peer: Hit,
    path: Path,
    sealer: Option<Sealer>,
    /// By SPI. There are two while keys are being replaced.
    openers: Vec<(u32, Opener)>,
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
            check_patience();
        }
        let peer = Hit::try_from(Ipv6Addr::from(octets)).unwrap();

        endpoint.set_peer(now(), peer, PeerConfig::at(link.remote)).unwrap();
        let path = Path::udp(link.remote);
        let (sealer, openers) = (None, Vec::new());
        Self { role, endpoint, link, peer, path, sealer, openers, has_message: false }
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
            check_patience();
        }
        if !self.has_message {
            fail("closed before the message came");
        }
    }

    /// Acts on the events, and returns whether the association has closed.
    fn drain(&mut self) -> bool {
        let mut has_closed = false;
        while let Some(event) = self.endpoint.poll_event() {
            match event {
                Event::Transmit(transmit) => self.link.send(&transmit.payload),
                Event::InstallInbound { keys, .. } => {
                    self.openers.push((keys.spi, Opener::new(keys).unwrap()));
                }
                Event::RemoveInbound { spi, .. } => self.openers.retain(|(own, _)| *own != spi),
                Event::InstallOutbound { keys, .. } => {
                    self.sealer = Some(Sealer::new(keys).unwrap());
                }
                Event::SendDummy { .. } => self.send(DUMMY, &[]),
                Event::Established { role: Role::Initiator, .. } => {
                    println!("connected to {}", self.peer);
                    self.send(MESSAGE, b"ping");
                }
                Event::Failed { .. } => fail("the base exchange failed"),
                Event::Closed { .. } => {
                    self.sealer = None;
                    has_closed = self.role == Role::Responder;
                }
                Event::CloseFinished { acknowledged, .. } => has_closed = acknowledged,
                _ => {}
            }
        }
        has_closed
    }

    /// Anyone can send a datagram, so a bad one is dropped and nothing more.
    fn receive(&mut self, datagram: &mut [u8]) {
        if UdpPayload::classify(datagram) == UdpPayload::Control {
            self.endpoint.handle_datagram(now(), self.path, datagram).ok();
            return;
        }
        let mut openers = self.openers.iter_mut();
        let Some((spi, opener)) = openers.find(|(own, _)| Some(*own) == hip_esp::spi(datagram))
        else {
            return;
        };
        let Ok(opened) = opener.open(datagram) else { return };
        let payload = &datagram[opened.payload];
        self.endpoint.record_received(now(), Received::new(*spi, payload.len() as u64, self.path));
        match (self.role, opened.next_header, payload) {
            (Role::Responder, MESSAGE, b"ping") => {
                println!("ping came in ESP");
                self.send(MESSAGE, b"pong");
            }
            (Role::Initiator, MESSAGE, b"pong") => {
                println!("pong came in ESP");
                self.endpoint.close(now(), self.peer).ok();
            }
            _ => return,
        }
        self.has_message = true;
    }

    fn send(&mut self, protocol: u8, payload: &[u8]) {
        let Some(sealer) = &mut self.sealer else { return };
        let datagram = sealer.seal_to_vec(payload, protocol).unwrap();
        self.link.send(&datagram);
        if protocol != DUMMY {
            let ip_len = (self.path.overhead() + datagram.len()) as u16;
            self.endpoint.record_sent(now(), Sent::new(self.peer, payload.len() as u64, ip_len));
        }
    }
}

fn check_patience() {
    if now() > hip_wire::Instant::ZERO + PATIENCE || link::is_cut() {
        fail("the other board does not answer");
    }
}
