//! Which IP version the application at our end of each flow speaks.

use core::net::{IpAddr, SocketAddr};
use core::num::NonZero;
use core::time::Duration;

use hip_wire::{Hit, Instant};
use lru::LruCache;

use crate::Output;
use crate::ip::{ICMPV6, TCP, UDP};

/// The IP stack is asked again about a flow that has dropped out.
const MAX_FLOWS: NonZero<usize> = NonZero::new(8192).unwrap();
const SEEN_LIFETIME: Duration = Duration::from_secs(120);
const ASKED_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    peer: Hit,
    protocol: u8,
    /// Ours and the peer's. For an echo, its identifier and zero.
    ports: [u16; 2],
}

impl Flow {
    /// Of a packet that we send, or of an echo either way.
    pub(super) fn new(peer: Hit, protocol: u8, payload: &[u8]) -> Option<Self> {
        let word = |at: usize| Some(u16::from_be_bytes(*payload.get(at..)?.first_chunk()?));
        let ports = match protocol {
            TCP | UDP => [word(0)?, word(2)?],
            ICMPV6 => [word(4)?, 0],
            _ => return None,
        };
        Some(Self { peer, protocol, ports })
    }

    pub(super) fn reversed(mut self) -> Self {
        self.ports.reverse();
        self
    }
}

/// Whether each flow is IPv4, and until when that holds.
pub(super) struct Flows(LruCache<Flow, (bool, Instant)>);

impl Flows {
    pub(super) fn new() -> Self {
        Self(LruCache::sparse(MAX_FLOWS))
    }

    /// Notes what an application has sent.
    pub(super) fn note(&mut self, now: Instant, flow: Flow, is_ipv4: bool) {
        self.0.put(flow, (is_ipv4, now + SEEN_LIFETIME));
    }

    pub(super) fn is_ipv4(&self, now: Instant, flow: Flow) -> Option<bool> {
        self.0.peek(&flow).and_then(|&(is_ipv4, until)| (now < until).then_some(is_ipv4))
    }

    /// Whether an IPv4 socket matches better than any IPv6 one. Each pair has our address first.
    pub(super) fn ask_stack(
        &mut self,
        now: Instant,
        flow: Flow,
        ipv6: [IpAddr; 2],
        ipv4: [IpAddr; 2],
        out: &mut impl Output,
    ) -> bool {
        let mut find = |[local, remote]: [IpAddr; 2]| {
            out.find_socket(
                flow.protocol,
                SocketAddr::new(local, flow.ports[0]),
                SocketAddr::new(remote, flow.ports[1]),
            )
        };
        let is_ipv4 = find(ipv4) > find(ipv6);
        self.0.put(flow, (is_ipv4, now + ASKED_LIFETIME));
        is_ipv4
    }
}
