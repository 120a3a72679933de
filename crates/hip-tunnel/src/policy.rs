//! Which rules hold for which peer, and what they permit.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::IpAddr;

use hip_wire::Hit;
use ipnet::IpNet;

use crate::ip::{ICMP, ICMPV6, TCP, UDP};
use crate::{AllowRule, Destination, Ports, PrefixMap, Zone};

/// What one peer may open. `None` allows everything.
pub type Rules = Option<Arc<RuleSet>>;

/// A peer's `allow` list.
#[derive(Debug, PartialEq)]
pub struct RuleSet {
    /// A flow needs one rule that permits it.
    pub list: Vec<AllowRule>,
}

/// Gives a host's rules, where there are too many hosts to list.
pub type Lookup = dyn Fn(Hit) -> Option<Rules> + Send + Sync;

/// The rules for all peers. The default allows everything.
#[derive(Default)]
pub struct Policy {
    /// The peers that have rules of their own.
    pub peers: BTreeMap<Hit, Rules>,
    /// Is asked about the other hosts, when keys are installed and when the policy changes.
    pub lookup: Option<Box<Lookup>>,
    /// For the hosts for which it has no answer.
    pub guests: Rules,
    /// An address that is not here lies in the Internet.
    pub zones: Arc<PrefixMap<Zone>>,
}

impl Policy {
    /// The rules that hold for a peer.
    pub fn rules_for(&self, peer: Hit) -> Rules {
        let found = self.peers.get(&peer).cloned().or_else(|| self.lookup.as_ref()?(peer));
        found.unwrap_or_else(|| self.guests.clone())
    }

    pub(crate) fn zone_of(&self, address: IpAddr) -> Zone {
        self.zones.get(address).unwrap_or(Zone::Internet)
    }
}

impl RuleSet {
    /// Whether the peer may open anything in a network that lies in `zone`.
    pub fn reaches(&self, network: IpNet, zone: Zone) -> bool {
        let overlaps = |named: IpNet| named.contains(&network) || network.contains(&named);
        self.list.iter().any(|rule| covers(rule.destination, zone, overlaps))
    }

    /// Whether the peer may open a flow to `port` at our end. Between HITs, that has no address.
    #[inline]
    pub(crate) fn permits(&self, protocol: u8, port: u16, ours: Option<(IpAddr, Zone)>) -> bool {
        let zone = ours.map_or(Zone::Host, |(_, zone)| zone);
        let holds = |named: IpNet| ours.is_some_and(|(address, _)| named.contains(&address));
        let reaches = |rule: &&AllowRule| {
            covers(rule.destination, zone, holds)
                || (rule.destination == Destination::Hit && ours.is_none())
        };
        self.list.iter().filter(reaches).any(|rule| match (&rule.ports, protocol) {
            (Some(Ports::Tcp(ports)), TCP) | (Some(Ports::Udp(ports)), UDP) => {
                ports.contains(&port)
            }
            (Some(Ports::Icmp), ICMP | ICMPV6) | (None, _) => true,
            (&Some(Ports::Protocol(number)), protocol) => number == protocol,
            _ => false,
        })
    }
}

#[inline]
fn covers(destination: Destination, zone: Zone, matches: impl Fn(IpNet) -> bool) -> bool {
    match destination {
        Destination::Default => matches!(zone, Zone::Host | Zone::Internet),
        Destination::Internet => zone == Zone::Internet,
        Destination::Lan => zone == Zone::Lan,
        Destination::Network(network) => matches(network),
        Destination::Anywhere => true,
        Destination::Hit => false,
        Destination::Within(only, network) => zone == only && matches(network),
    }
}
