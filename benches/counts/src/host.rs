//! An endpoint and its tunnel, whose output goes to memory that is set aside beforehand.

use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
use hip_esp::Error;
use hip_tunnel::{Coalescing, Egress, Options, Output, Tunnel};
use hip_wire::{Config, Endpoint, Instant, Network, Path, Source, Transmit, Transport, UDP_PORT};

pub(crate) struct Host {
    pub(crate) address: SocketAddr,
    pub(crate) endpoint: Endpoint,
    pub(crate) tunnel: Tunnel,
    pub(crate) out: Buffers,
}

impl Host {
    pub(crate) fn new(number: u8, config: Config) -> Self {
        let address = SocketAddr::from(([192, 0, 2, number], UDP_PORT));
        let mut random = SystemRandom::new().unwrap();
        let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random).unwrap();
        let mut endpoint = Endpoint::new(config, DefaultProvider, identity, random).unwrap();
        endpoint.set_network(Instant::ZERO, Ethernet(address.ip()));
        let mut options = Options::default();
        options.coalescing = Coalescing { tcp: true, udp: true };
        let tunnel = Tunnel::new(endpoint.hit(), options);
        let out = Buffers { esp: vec![0; 2 << 20], ..Buffers::default() };
        Self { address, endpoint, tunnel, out }
    }

    pub(crate) fn path_from(&self, sender: &Self) -> Path {
        Path::new(Transport::Udp, Some(self.address.ip()), sender.address)
    }

    /// Takes all that `sender` has sent, and does all that is due.
    pub(crate) fn take_turn(&mut self, now: Instant, sender: &mut Self) {
        let path = self.path_from(sender);
        for packet in mem::take(&mut sender.out.control) {
            self.endpoint.handle_datagram(now, path, &packet).unwrap();
        }
        for range in sender.out.ranges.drain(..) {
            self.tunnel.receive(now, path, &mut sender.out.esp[range], &mut self.out).unwrap();
        }
        while self.endpoint.poll_timeout().is_some_and(|at| at <= now) {
            self.endpoint.handle_timeout(now);
        }
        while self.tunnel.poll_event(now, &mut self.endpoint, &mut self.out).unwrap().is_some() {}
    }
}

#[derive(Default)]
pub(crate) struct Buffers {
    control: Vec<Vec<u8>>,
    pub(crate) esp: Vec<u8>,
    /// Where the ESP packets lie.
    pub(crate) ranges: Vec<Range<usize>>,
    /// The bytes that the IP stack has been given, with their virtio headers.
    pub(crate) delivered: usize,
}

impl Buffers {
    pub(crate) fn has_sent(&self) -> bool {
        !(self.control.is_empty() && self.ranges.is_empty())
    }
}

impl Output for Buffers {
    fn send_control(&mut self, transmit: Transmit, _: u32) {
        self.control.push(transmit.payload);
    }

    fn send_esp(
        &mut self,
        _: Egress,
        _: u8,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let start = self.ranges.last().map_or(0, |last| last.end);
        write(&mut self.esp[start..start + len]).map(|()| self.ranges.push(start..start + len))
    }

    fn deliver(&mut self, parts: &[&[u8]]) -> bool {
        self.delivered += std::hint::black_box(parts).iter().map(|part| part.len()).sum::<usize>();
        true
    }
}

struct Ethernet(IpAddr);

impl Network for Ethernet {
    fn addresses(&self) -> Vec<IpAddr> {
        vec![self.0]
    }

    fn sources(&self, _: SocketAddr) -> Vec<Source> {
        vec![Source::new(self.0, 0)]
    }

    fn first_hop_mtu(&self, _: IpAddr, _: SocketAddr) -> Option<u16> {
        Some(1500)
    }
}
