//! Which rules hold for which peer, and what they permit.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use hip_config::{AllowRule, Destination, Ports};
use hip_wire::Hit;

use super::flows::Flow;
use super::packet::{ICMP, ICMPV6, TCP, UDP};
use crate::dataplane::prefix_map::PrefixMap;

/// `None` allows everything.
pub(crate) type Rules = Option<Arc<RuleSet>>;

#[derive(Debug, PartialEq)]
pub(crate) struct RuleSet {
    pub(crate) list: Vec<AllowRule>,
    /// The list holds for what the peer sends from a lease, and all else is allowed.
    pub(crate) is_for_leases: bool,
}

/// Where an ordinary address lies, as seen from this host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Zone {
    Host,
    Lan,
    Pool,
    /// Behind a peer.
    Routed,
    Internet,
}

#[derive(Default)]
pub(crate) struct Policy {
    pub(crate) peers: HashMap<Hit, Rules>,
    /// For all other hosts.
    pub(crate) guests: Rules,
    /// An address that is not here lies in the Internet.
    pub(crate) zones: Arc<PrefixMap<Zone>>,
}

impl Policy {
    pub(crate) fn rules_for(&self, peer: Hit) -> Rules {
        self.peers.get(&peer).unwrap_or(&self.guests).clone()
    }

    /// Those of a flow's two ends, ours first.
    pub(super) fn zones_of(&self, addresses: [IpAddr; 2]) -> [Zone; 2] {
        addresses.map(|address| self.zones.get(address).unwrap_or(Zone::Internet))
    }
}

impl RuleSet {
    /// Whether the peer may open `flow`, whose ends lie in `zones` unless they are HITs.
    #[inline]
    pub(super) fn permits(&self, flow: &Flow, zones: Option<[Zone; 2]>) -> bool {
        let [ours, theirs] = zones.unwrap_or([Zone::Host, Zone::Routed]);
        if self.is_for_leases && theirs != Zone::Pool {
            return true;
        }
        let reaches = |rule: &&AllowRule| match rule.destination {
            Destination::Default => matches!(ours, Zone::Host | Zone::Internet),
            Destination::Internet => ours == Zone::Internet,
            Destination::Lan => ours == Zone::Lan,
            Destination::Network(network) => {
                flow.addresses.is_some_and(|[ours, _]| network.contains(&ours))
            }
            Destination::Anywhere => true,
        };
        self.list.iter().filter(reaches).any(|rule| match (&rule.ports, flow.protocol) {
            (Some(Ports::Tcp(ports)), TCP) | (Some(Ports::Udp(ports)), UDP) => {
                ports.contains(&flow.ports[0])
            }
            (Some(Ports::Icmp), ICMP | ICMPV6) | (None, _) => true,
            (&Some(Ports::Protocol(number)), protocol) => number == protocol,
            _ => false,
        })
    }
}
