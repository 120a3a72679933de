//! The priorities of our routing rules.

use hip_wire::HIP_PROTOCOL;
use netlink_packet_route::route::RouteProtocol;

use crate::Inventory;
use crate::rtnetlink::{Action, OWN_TABLE, PROTOCOL, Rule};

/// Ahead of other VPNs' rules. `ip rule add` counts down from the first rule, so this leaves it room.
const EARLY_PRIORITY: u32 = 50;
/// A rule with a priority below this has been put there on purpose, and stays ahead of ours.
const FIRST_OVERTAKEN_PRIORITY: u32 = 20;
/// The exceptions, the lookup, and the place that the exceptions jump to.
const GROUP_LEN: u32 = 3;
/// Default routes come just before the main table's, so that the administrator's rules win.
pub(super) const LATE_PRIORITY: u32 = 32_000;
pub(super) const FORWARDING_PRIORITY: u32 = LATE_PRIORITY + 3;

/// wg-quick gives its rules no priority, so they land just before ours and take every destination.
/// Ours then move ahead of them.
pub(super) fn early_priority(inventory: &Inventory, is_ipv4: bool) -> u32 {
    let in_the_way = inventory.rules().iter().filter(|rule| {
        rule.is_ipv4 == is_ipv4
            && rule.priority >= FIRST_OVERTAKEN_PRIORITY
            && !is_own_rule(rule)
            && matches!(rule.action, Action::Lookup(..))
            && rule.selector.destination.is_none()
    });
    in_the_way.map(|rule| rule.priority - GROUP_LEN).fold(EARLY_PRIORITY, u32::min)
}

pub(crate) fn is_own_rule(rule: &Rule) -> bool {
    let early = FIRST_OVERTAKEN_PRIORITY - GROUP_LEN..EARLY_PRIORITY + GROUP_LEN;
    // Other programs use the kernel's protocol too, for the same reason.
    let is_like_ours =
        matches!(rule.action, Action::Goto(_) | Action::Nop | Action::Lookup(OWN_TABLE, _));
    let is_at_our_priority = (early.contains(&rule.priority) && is_like_ours)
        || (LATE_PRIORITY..=FORWARDING_PRIORITY).contains(&rule.priority);
    // An earlier release that was killed has left its rules with HIP's number as their protocol.
    (rule.protocol == PROTOCOL && is_at_our_priority)
        || rule.protocol == RouteProtocol::Other(HIP_PROTOCOL)
}
