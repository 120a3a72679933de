//! Which packets name their own link even while the routing table prefers it.
//!
//! A better route by another link may come at any time. Until we have seen it, a packet that names no link
//! leaves by the new one with the old address, and a router there may drop it.

use hip_wire::{Path, Transport};

use crate::inventory::Inventory;
use crate::plan::is_own_rule;

/// An IPv6 packet that names its link cannot name its source, and the kernel then searches every link for one.
const MAX_IPV6_LINKS: usize = 32;

pub(crate) struct Pinning {
    has_ipv4: bool,
    has_ipv6: bool,
    /// Our route lookups are for the main UDP port, and hold for raw IP and the relay's ports too.
    has_all_flows: bool,
}

impl Pinning {
    pub(crate) fn new(inventory: &Inventory) -> Self {
        // Our route lookups name no destination port and no DSCP, and a pinned packet would pass by a rule for one.
        let mut selectors = inventory.rules().iter().map(|rule| &rule.selector);
        let is_useful = inventory.has_several_links()
            && !selectors.any(|selector| selector.has_destination_ports || selector.has_dscp);
        let mut foreign = inventory.rules().iter().filter(|rule| !is_own_rule(rule));
        Self {
            // The kernel does not choose among a link's IPv4 gateways for a packet that names the link.
            has_ipv4: is_useful && !inventory.has_parallel_ipv4_routes(),
            has_ipv6: is_useful && inventory.links().count() <= MAX_IPV6_LINKS,
            has_all_flows: foreign.all(|rule| {
                rule.selector.ip_protocol.is_none() && rule.selector.source_ports.is_none()
            }),
        }
    }

    /// An IPv6 control packet keeps its source, since its checksum or an address check depends on that.
    pub(crate) fn covers(&self, path: Path, is_data: bool) -> bool {
        (if path.remote.is_ipv4() { self.has_ipv4 } else { self.has_ipv6 && is_data })
            && (self.has_all_flows || (path.transport, path.relay_port) == (Transport::Udp, None))
    }
}
