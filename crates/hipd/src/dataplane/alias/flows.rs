//! Which IP version the application at our end of each flow speaks.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use hip_wire::Hit;

use super::ICMPV6;
use crate::dataplane::offload::{TCP, UDP};
use crate::kernel::socket_table::{SocketTable, Taker};

/// For each of the two generations. The kernel is asked again about a flow that has dropped out.
const MAX_FLOWS: usize = 4096;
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

pub(super) struct Flows {
    /// Whether it is IPv4, and until when that holds.
    young: HashMap<Flow, (bool, Instant)>,
    old: HashMap<Flow, (bool, Instant)>,
    sockets: Option<SocketTable>,
}

impl Flows {
    pub(super) fn new(sockets: Option<SocketTable>) -> Self {
        Self { young: HashMap::new(), old: HashMap::new(), sockets }
    }

    /// Notes what an application has sent.
    pub(super) fn note(&mut self, flow: Flow, is_ipv4: bool) {
        self.insert(flow, is_ipv4, SEEN_LIFETIME);
    }

    pub(super) fn is_ipv4(&self, flow: Flow) -> Option<bool> {
        let &(is_ipv4, until) = self.young.get(&flow).or_else(|| self.old.get(&flow))?;
        (Instant::now() < until).then_some(is_ipv4)
    }

    /// Whether an IPv4 socket fits better than any IPv6 one. Each pair has our address first.
    pub(super) fn ask_kernel(&mut self, flow: Flow, ipv6: [IpAddr; 2], ipv4: [IpAddr; 2]) -> bool {
        let mut taker = |[local, remote]: [IpAddr; 2]| {
            let (local, remote) =
                (SocketAddr::new(local, flow.ports[0]), SocketAddr::new(remote, flow.ports[1]));
            self.sockets
                .as_mut()
                .map_or(Taker::Nobody, |sockets| sockets.taker(flow.protocol, local, remote))
        };
        let is_ipv4 = taker(ipv4) > taker(ipv6);
        self.insert(flow, is_ipv4, ASKED_LIFETIME);
        is_ipv4
    }

    fn insert(&mut self, flow: Flow, is_ipv4: bool, lifetime: Duration) {
        if self.young.len() >= MAX_FLOWS {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(flow, (is_ipv4, Instant::now() + lifetime));
    }
}
