//! A NAT or a stateful firewall. Only the answers to a flow get in, and nothing hairpins.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hip_wire::{Instant, Transport};

use super::Datagram;

/// As short as real NATs go.
const FLOW_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Nat {
    /// These reach each other directly.
    pub inside: Vec<IpAddr>,
    /// A firewall's is its host's own address.
    pub outside: IpAddr,
    /// Otherwise each flow gets a port of its own.
    pub preserves_ports: bool,
    flows: Vec<Flow>,
    next_port: u16,
}

struct Flow {
    inside: SocketAddr,
    outside: SocketAddr,
    remote: SocketAddr,
    expires: Instant,
}

impl Nat {
    pub fn new(inside: &str, outside: &str) -> Self {
        Self {
            inside: vec![inside.parse().unwrap()],
            preserves_ports: false,
            outside: outside.parse().unwrap(),
            flows: Vec::new(),
            next_port: 40_000,
        }
    }

    pub fn preserving(inside: &str, outside: &str) -> Self {
        Self { preserves_ports: true, ..Self::new(inside, outside) }
    }

    /// Forgets every flow, so that the next packet gets a new port.
    pub fn rebind(&mut self) {
        self.flows.clear();
    }

    /// Returns whether the datagram passes.
    pub(super) fn translate_outbound(&mut self, datagram: &mut Datagram) -> bool {
        if !self.inside.contains(&datagram.source.ip())
            || self.inside.contains(&datagram.destination.ip())
        {
            return true;
        }
        let (now, inside, remote) = (datagram.sent_at, datagram.source, datagram.destination);
        self.flows.retain(|flow| flow.expires > now);
        let known =
            self.flows.iter().position(|flow| (flow.inside, flow.remote) == (inside, remote));
        let outside =
            known.map(|position| self.flows.remove(position).outside).unwrap_or_else(|| {
                let same = SocketAddr::new(self.outside, inside.port());
                let is_taken =
                    self.flows.iter().any(|flow| (flow.outside, flow.remote) == (same, remote));
                self.next_port += 1;
                if self.preserves_ports && !is_taken {
                    same
                } else {
                    SocketAddr::new(self.outside, self.next_port)
                }
            });
        self.flows.push(Flow { inside, outside, remote, expires: now + FLOW_TIMEOUT });
        datagram.source = outside;
        datagram.transport == Transport::Udp
    }

    pub(super) fn translate_inbound(&self, datagram: &mut Datagram, now: Instant) -> bool {
        let is_answer = |flow: &&Flow| {
            (flow.outside, flow.remote) == (datagram.destination, datagram.source)
                && flow.expires > now
        };
        match self.flows.iter().find(is_answer) {
            Some(flow) => datagram.destination = flow.inside,
            None => {
                return !self.inside.contains(&datagram.destination.ip())
                    || self.inside.contains(&datagram.source.ip());
            }
        }
        true
    }
}
