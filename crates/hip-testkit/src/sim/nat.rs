//! A NAT that maps each flow to a port of its own, and lets only that flow's answers back in.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hip_wire::{Instant, Transport};

use super::Datagram;

/// As short as real NATs go.
const FLOW_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Nat {
    pub inside: IpAddr,
    pub outside: IpAddr,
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
            inside: inside.parse().unwrap(),
            outside: outside.parse().unwrap(),
            flows: Vec::new(),
            next_port: 40_000,
        }
    }

    /// Forgets every flow, so that the next packet gets a new port.
    pub fn rebind(&mut self) {
        self.flows.clear();
    }

    /// Returns whether the datagram passes.
    pub(super) fn translate_outbound(&mut self, datagram: &mut Datagram) -> bool {
        if datagram.source.ip() != self.inside {
            return true;
        }
        let (now, inside, remote) = (datagram.sent_at, datagram.source, datagram.destination);
        self.flows.retain(|flow| flow.expires > now);
        let known =
            self.flows.iter().position(|flow| (flow.inside, flow.remote) == (inside, remote));
        let outside =
            known.map(|position| self.flows.remove(position).outside).unwrap_or_else(|| {
                self.next_port += 1;
                SocketAddr::new(self.outside, self.next_port)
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
            None => return datagram.destination.ip() != self.inside,
        }
        true
    }
}
