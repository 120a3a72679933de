//! The routing rules that merge our table with the main one, for all but our own outer packets.
//!
//! Those are told by their protocol and port. A mark would serve on the way out, but strict reverse
//! path filtering would then drop the answers.

use std::io;

use crate::kernel::message::Message;
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL};
use ipnet::IpNet;
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::route::RouteHeader;
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage, RulePortRange};
use netlink_packet_route::{AddressFamily, IpProtocol};

use super::{OWNER, Plan, TABLE, ensure, family};
use crate::kernel::guard::HIT_NETWORKS;
use crate::kernel::routing::Routing;

/// Just before the main table's, so that the administrator's own rules come first.
const FIRST_PRIORITY: u32 = 32_000;
const MAIN_PRIORITY: u32 = 32_766;

/// If the way out for outer packets cannot be made, no rule that could catch them is.
pub(super) fn replace(routing: &mut Routing, old: &Plan, new: &Plan) -> io::Result<()> {
    let wanted = rules_for(new);
    for rule in rules_for(old).into_iter().rev().filter(|rule| !wanted.contains(rule)) {
        routing.change(Message::DelRule(rule), 0).ok();
    }
    wanted.into_iter().try_for_each(|rule| ensure(routing, Message::NewRule(rule)))
}

pub(super) fn remove_all(routing: &mut Routing) -> io::Result<()> {
    let all = routing.netlink.request([(Message::GetRule(RuleMessage::default()), NLM_F_DUMP)])?;
    for message in all.into_iter().rev() {
        if let Message::NewRule(rule) = message
            && rule.attributes.contains(&RuleAttribute::Protocol(OWNER))
        {
            routing.change(Message::DelRule(rule), 0)?;
        }
    }
    Ok(())
}

fn rules_for(plan: &Plan) -> Vec<RuleMessage> {
    let mut rules = Vec::new();
    for version in [AddressFamily::Inet, AddressFamily::Inet6] {
        let networks = plan
            .routes
            .iter()
            .map(|route| route.network)
            .filter(|&network| family(network) == version);
        let mut lengths: Vec<u32> = networks.map(|network| network.prefix_len().into()).collect();
        lengths.dedup();
        if !lengths.is_empty() {
            rules.extend(
                outer_selectors(plan)
                    .map(|outer| rule(version, RuleAction::Goto, FIRST_PRIORITY, outer)),
            );
        }
        // The longest prefix wins, whichever table has it; ours if both do.
        for len in lengths {
            let priority = FIRST_PRIORITY + 1 + 2 * (128 - len);
            match len {
                0 => rules.extend(exceptions_to_default(version, priority)),
                _ => rules.push(main_if_longer(version, priority, len)),
            }
            let shorter = len.checked_sub(1).map(RuleAttribute::SuppressPrefixLen);
            let ours = [RuleAttribute::Table(TABLE)].into_iter().chain(shorter).collect();
            rules.push(rule(version, RuleAction::ToTable, priority + 1, ours));
            // For when the route is missing, as while the interface is down.
            rules.extend(
                (len == 0)
                    .then(|| rule(version, RuleAction::Unreachable, priority + 2, Vec::new())),
            );
        }
    }
    rules
}

fn outer_selectors(plan: &Plan) -> impl Iterator<Item = Vec<RuleAttribute>> {
    let in_udp = plan.ports.iter().map(|ports| {
        // The kernel refuses the last port.
        let [start, end] = [ports.start(), ports.end()].map(|&port| port.min(u16::MAX - 1));
        vec![
            RuleAttribute::IpProtocol(IpProtocol::Udp),
            RuleAttribute::SourcePortRange(RulePortRange { start, end }),
        ]
    });
    let raw =
        [HIP_PROTOCOL, ESP_PROTOCOL].map(|number| vec![RuleAttribute::IpProtocol(number.into())]);
    let past_our_rules = [RuleAttribute::Iifname("lo".into()), RuleAttribute::Goto(MAIN_PRIORITY)];
    in_udp.chain(raw).map(move |selector| [&selector[..], &past_our_rules].concat())
}

/// A hostile network can push routes by DHCP or advertisement. Wide ones count only for addresses that
/// are not the Internet's.
fn exceptions_to_default(
    version: AddressFamily,
    priority: u32,
) -> impl Iterator<Item = RuleMessage> {
    let special = ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "224.0.0.0/4", "fc00::/7"];
    let special =
        special.into_iter().filter_map(|text| text.parse::<IpNet>().ok()).chain(HIT_NETWORKS);
    let within = special.filter(move |&network| family(network) == version).map(move |network| {
        let mut rule = main_if_longer(version, priority, 0);
        rule.header.dst_len = network.prefix_len();
        rule.attributes.push(RuleAttribute::Destination(network.addr()));
        rule
    });
    let widest_site = if version == AddressFamily::Inet { 16 } else { 48 };
    [main_if_longer(version, priority, widest_site - 1)].into_iter().chain(within)
}

fn main_if_longer(version: AddressFamily, priority: u32, len: u32) -> RuleMessage {
    let main = RuleAttribute::Table(RouteHeader::RT_TABLE_MAIN.into());
    rule(version, RuleAction::ToTable, priority, vec![main, RuleAttribute::SuppressPrefixLen(len)])
}

fn rule(
    version: AddressFamily,
    action: RuleAction,
    priority: u32,
    attributes: Vec<RuleAttribute>,
) -> RuleMessage {
    let mut rule = RuleMessage::default();
    (rule.header.family, rule.header.action, rule.attributes) = (version, action, attributes);
    rule.attributes.extend([RuleAttribute::Priority(priority), RuleAttribute::Protocol(OWNER)]);
    rule
}
