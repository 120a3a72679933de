//! Which rules hold for which peer, and what they permit.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::IpAddr;

use hip_wire::Hit;

use crate::ip::{ICMP, ICMPV6, TCP, UDP};
use crate::{AllowRule, Destination, Ports, PrefixMap};

/// What one peer may open. `None` allows everything.
pub type Rules = Option<Arc<RuleSet>>;

/// A peer's `allow` list.
#[derive(Debug, PartialEq)]
pub struct RuleSet {
    /// A flow needs one rule that permits it.
    pub list: Vec<AllowRule>,
    /// The list holds for what the peer sends from a lease, and all else is allowed.
    pub is_for_leases: bool,
}

/// Where an ordinary address lies, as seen from this host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zone {
    /// On this host.
    Host,
    /// In a network on this host's side.
    Lan,
    /// Among the addresses that this host leases to peers.
    Pool,
    /// Behind a peer.
    Routed,
    /// Anywhere else.
    Internet,
}

/// The rules for all peers. The default allows everything.
#[derive(Default)]
pub struct Policy {
    /// The peers that have rules of their own.
    pub peers: BTreeMap<Hit, Rules>,
    /// For all other hosts.
    pub guests: Rules,
    /// An address that is not here lies in the Internet.
    pub zones: Arc<PrefixMap<Zone>>,
}

impl Policy {
    /// The rules that hold for a peer.
    pub fn rules_for(&self, peer: Hit) -> Rules {
        self.peers.get(&peer).unwrap_or(&self.guests).clone()
    }

    /// The zones of a flow's two ends.
    pub(crate) fn zones_of(&self, addresses: [IpAddr; 2]) -> [Zone; 2] {
        addresses.map(|address| self.zones.get(address).unwrap_or(Zone::Internet))
    }
}

impl RuleSet {
    /// Whether the peer may open a flow to `port` at `address`. `zones` has our end first. Between
    /// HITs, there is neither an address nor a zone.
    #[inline]
    pub(crate) fn permits(
        &self,
        protocol: u8,
        port: u16,
        address: Option<IpAddr>,
        zones: Option<[Zone; 2]>,
    ) -> bool {
        let [ours, theirs] = zones.unwrap_or([Zone::Host, Zone::Routed]);
        if self.is_for_leases && theirs != Zone::Pool {
            return true;
        }
        let reaches = |rule: &&AllowRule| match rule.destination {
            Destination::Default => matches!(ours, Zone::Host | Zone::Internet),
            Destination::Internet => ours == Zone::Internet,
            Destination::Lan => ours == Zone::Lan,
            Destination::Network(network) => address.is_some_and(|ours| network.contains(&ours)),
            Destination::Anywhere => true,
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
