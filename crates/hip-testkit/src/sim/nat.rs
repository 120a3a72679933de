//! A NAT or a stateful firewall. Only answers and forwarded ports get in, and nothing hairpins.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use hip_wire::{Instant, Transport};

use super::Datagram;

/// As short as most real NATs go.
const FLOW_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Nat {
    /// These reach each other directly.
    pub inside: Vec<IpAddr>,
    /// A firewall's is its host's own address.
    pub outside: IpAddr,
    /// Otherwise each flow gets a port of its own.
    pub preserves_ports: bool,
    /// These ports of the outside address lead to this host.
    pub forward: Option<(RangeInclusive<u16>, IpAddr)>,
    /// A flow is forgotten after this long without a packet from inside.
    pub timeout: Duration,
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
            forward: None,
            timeout: FLOW_TIMEOUT,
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

    fn forwarded_to(&self, port: u16) -> Option<IpAddr> {
        self.forward.as_ref().filter(|(ports, _)| ports.contains(&port)).map(|&(_, host)| host)
    }

    /// Returns whether the datagram passes.
    pub fn translate_outbound(&mut self, datagram: &mut Datagram) -> bool {
        if !self.inside.contains(&datagram.source.ip())
            || self.inside.contains(&datagram.destination.ip())
        {
            return true;
        }
        let (now, inside, remote) = (datagram.sent_at, datagram.source, datagram.destination);
        if remote.ip() == self.outside {
            return false;
        }
        if self.forwarded_to(inside.port()) == Some(inside.ip()) {
            datagram.source.set_ip(self.outside);
            return true;
        }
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
        self.flows.push(Flow { inside, outside, remote, expires: now + self.timeout });
        datagram.source = outside;
        datagram.transport == Transport::Udp
    }

    pub fn translate_inbound(&self, datagram: &mut Datagram, now: Instant) -> bool {
        if let Some(host) = self.forwarded_to(datagram.destination.port())
            && datagram.destination.ip() == self.outside
        {
            datagram.destination.set_ip(host);
            return true;
        }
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
