//! The priorities of our routing rules.

use hip_wire::HIP_PROTOCOL;
use netlink_packet_route::route::RouteProtocol;

use crate::rtnetlink::{PROTOCOL, Rule};

/// Ahead of other VPNs' rules. `ip rule add` counts down from the first rule, so this leaves it room.
pub(super) const EARLY_PRIORITY: u32 = 50;
/// Default routes come just before the main table's, so that the administrator's rules win.
pub(super) const LATE_PRIORITY: u32 = 32_000;
pub(super) const FORWARDING_PRIORITY: u32 = LATE_PRIORITY + 3;

pub(crate) fn is_own_rule(rule: &Rule) -> bool {
    let is_at_our_priority = (EARLY_PRIORITY..=EARLY_PRIORITY + 2).contains(&rule.priority)
        || (LATE_PRIORITY..=FORWARDING_PRIORITY).contains(&rule.priority);
    // An earlier release that was killed has left its rules with HIP's number as their protocol.
    (rule.protocol == PROTOCOL && is_at_our_priority)
        || rule.protocol == RouteProtocol::Other(HIP_PROTOCOL)
}
