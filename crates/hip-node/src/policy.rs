//! From the config's `allow` to the tunnel's rules.

use std::sync::Arc;

use hip_config::{AllowRule, Config, Destination, Ports, ordered};
use hip_tunnel::{Lookup, Policy, PrefixMap, RuleSet, Rules, Zone};
use hip_wire::Hit;

use crate::gateway::Gateway;
use crate::peers::Peers;

pub(crate) fn compile(
    config: &Config,
    peers: &Peers,
    gateway: &Gateway,
    zones: Arc<PrefixMap<Zone>>,
    lookup: Option<Box<Lookup>>,
) -> Policy {
    let guests = rules_for(Hit::NULL, config, peers, gateway);
    let tables = peers.named().filter(|(_, peer)| !peer.is_member);
    let tables = tables.map(|(hit, _)| (hit, rules_for(hit, config, peers, gateway)));
    let peers = ordered::tree(tables.filter(|(_, rules)| lookup.is_some() || *rules != guests));
    Policy { peers, lookup, guests, zones }
}

/// With no `allow`, a gateway's client reaches the Internet and can ping the gateway. Every guest
/// counts as a client, and a peer does while it holds a lease.
pub(crate) fn rules_for(hit: Hit, config: &Config, peers: &Peers, gateway: &Gateway) -> Rules {
    let (allow, is_client) = match peers.config(hit) {
        Some(peer) => (&peer.allow, gateway.lease_of(hit).iter().next().is_some()),
        None => (&config.allow, config.gateway.is_some()),
    };
    let list = match allow {
        Some(list) if list.contains(&AllowRule::EVERYTHING) => return None,
        Some(list) => list.clone(),
        None if is_client => vec![AllowRule::any(Destination::Internet), Ports::Icmp.into()],
        None => return None,
    };
    Some(Arc::new(RuleSet { list }))
}
