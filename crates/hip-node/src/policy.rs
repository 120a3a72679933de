//! From the config's `allow` to the tunnel's rules.

use std::sync::Arc;

use hip_config::{AllowRule, Config, Destination, Ports};
use hip_tunnel::{Policy, PrefixMap, RuleSet, Rules, Zone};

use crate::peers::Peers;

pub(crate) fn compile(config: &Config, peers: &Peers, zones: Arc<PrefixMap<Zone>>) -> Policy {
    let is_gateway = config.gateway.is_some();
    let guests = rules(config.allow.as_deref(), is_gateway.then_some(false));
    let peers = peers.named().map(|(hit, peer)| {
        (hit, rules(peer.allow.as_deref(), (is_gateway && peer.gets_lease()).then_some(true)))
    });
    Policy { peers: peers.filter(|(_, rules)| *rules != guests).collect(), guests, zones }
}

/// With no `allow`, a gateway's client reaches the Internet and can ping the gateway. `client` tells
/// whether that holds only for what it sends from its lease, as for a peer that has a name.
fn rules(allow: Option<&[AllowRule]>, client: Option<bool>) -> Rules {
    let set = match allow {
        Some(list) if list.contains(&AllowRule::EVERYTHING) => return None,
        Some(list) => RuleSet { list: list.into(), is_for_leases: false },
        None => RuleSet {
            list: vec![AllowRule::any(Destination::Internet), Ports::Icmp.into()],
            is_for_leases: client?,
        },
    };
    Some(Arc::new(set))
}
