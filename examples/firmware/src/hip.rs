//! The HIP host. To the stack above, it is a network device that carries IPv6 between HITs.

use alloc::vec;
use alloc::vec::Vec;
use core::net::SocketAddr;

use hip_crypto::{DefaultProvider, Identity};
use hip_tunnel::{Options, Queues, Tunnel};
use hip_wire::{Config, Endpoint, Event, Hit, Instant, Path, PeerConfig, UdpPayload};
use semihosting::println;
use smoltcp::phy::{self, DeviceCapabilities, Medium};

use crate::board::Clock;
use crate::board::debugger::{HostRandom, fail};
use crate::time;

/// IPv6's minimum. smoltcp does not discover a path's MTU.
const MTU: usize = 1280;

pub struct Host {
    endpoint: Endpoint,
    tunnel: Tunnel,
    queues: Queues,
}

impl Host {
    /// A host that admits `peer` alone, from any address.
    // Not inlined, here and below, so that no frame lies under a handshake's but the main loop's.
    #[inline(never)]
    pub fn new(identity: Identity, peer: Hit) -> Self {
        // These two bound the heap that a flood, and packets with no association, can take.
        let (mut config, mut options) = (Config::default(), Options::default());
        config.max_associations = 1;
        options.max_pending_bytes = 1024;

        let mut endpoint = Endpoint::new(config, DefaultProvider, identity, HostRandom)
            .unwrap_or_else(|_| fail("the HIP settings are not valid"));
        // With `PeerConfig::at` and `persistent`, the board would call its peer, as from behind a NAT.
        endpoint
            .set_peer(Instant::ZERO, peer, PeerConfig::default())
            .unwrap_or_else(|_| fail("the peer's HIT is not another HIPv2 host's"));
        Self { tunnel: Tunnel::new(endpoint.hit(), options), endpoint, queues: Queues::default() }
    }

    pub fn hit(&self) -> Hit {
        self.endpoint.hit()
    }

    /// Anyone can send a datagram, so a bad one is dropped and nothing more.
    pub fn receive(&mut self, clock: &mut Clock, from: SocketAddr, datagram: &mut [u8]) {
        let (start, path) = (clock.now(), Path::udp(from));
        if UdpPayload::classify(datagram) == UdpPayload::Control {
            self.endpoint.handle_datagram(start, path, datagram).ok();
            let now = clock.now();
            self.endpoint.record_effort(now, now - start);
        } else {
            self.open(start, path, datagram);
        }
    }

    #[inline(never)]
    fn open(&mut self, now: Instant, path: Path, datagram: &mut [u8]) {
        self.tunnel.receive(now, path, datagram, &mut self.queues).ok();
    }

    /// Runs the timers, and has the endpoint and the tunnel tell each other their news.
    #[inline(never)]
    pub fn poll(&mut self, now: Instant) {
        if self.deadline().is_some_and(|at| at <= now) {
            self.endpoint.handle_timeout(now);
        }
        while let Some(event) =
            self.tunnel.poll_event(now, &mut self.endpoint, &mut self.queues).transpose()
        {
            match event {
                Ok(Event::Established { peer, .. }) => println!("connected to {peer}"),
                Ok(Event::Closed { peer, .. }) => println!("closed with {peer}"),
                Ok(Event::Refused { peer, .. }) => println!("refused {peer}"),
                Ok(_) => {}
                Err(_) => println!("the agreed ESP suite is not built in"),
            }
        }
    }

    /// What is to be sent from UDP port 10500.
    pub fn datagrams(&mut self) -> impl Iterator<Item = (Path, Vec<u8>)> {
        self.queues.datagrams.drain(..)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.endpoint.poll_timeout()
    }
}

impl phy::Device for Host {
    type RxToken<'a> = Opened;
    type TxToken<'a> = Sealer<'a>;

    fn receive(&mut self, now: smoltcp::time::Instant) -> Option<(Opened, Sealer<'_>)> {
        Some((Opened(self.queues.packets.pop()?), Sealer(self, now)))
    }

    /// TCP waits while a datagram does, so that it cannot fill the heap with a whole window.
    fn transmit(&mut self, now: smoltcp::time::Instant) -> Option<Sealer<'_>> {
        self.queues.datagrams.is_empty().then_some(Sealer(self, now))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, MTU);
        capabilities
    }
}

/// A packet from the peer, whose source address ESP has authenticated.
pub struct Opened(Vec<u8>);

impl phy::RxToken for Opened {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

pub struct Sealer<'a>(&'a mut Host, smoltcp::time::Instant);

impl phy::TxToken for Sealer<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let (Self(host, now), mut packet) = (self, vec![0; len]);
        let outcome = write(&mut packet);
        host.tunnel.send(time::from_smoltcp(now), &packet, &mut host.queues);
        outcome
    }
}
