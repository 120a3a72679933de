//! The routing rules that merge our table with the main one, for all but our own outer packets.
//!
//! Those are told by their protocol and port. A mark would serve on the way out, but strict reverse
//! path filtering would then drop the answers.

use std::io;

use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL};
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::route::RouteHeader;
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage, RulePortRange};
use netlink_packet_route::{AddressFamily, IpProtocol, RouteNetlinkMessage as Message};

use super::{OWNER, Plan, TABLE, ensure, family};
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
        let networks = plan.routes.iter().map(|route| route.network);
        let mut lengths: Vec<u32> = networks
            .filter(|&network| family(network) == version)
            .map(|network| network.prefix_len().into())
            .collect();
        lengths.dedup();
        let mut add = |action, priority, attributes: Vec<RuleAttribute>| {
            let mut rule = RuleMessage::default();
            (rule.header.family, rule.header.action, rule.attributes) =
                (version, action, attributes);
            rule.attributes
                .extend([RuleAttribute::Priority(priority), RuleAttribute::Protocol(OWNER)]);
            rules.push(rule);
        };

        let in_udp = plan.ports.iter().map(|ports| {
            let range = RulePortRange { start: *ports.start(), end: *ports.end() };
            vec![RuleAttribute::IpProtocol(IpProtocol::Udp), RuleAttribute::SourcePortRange(range)]
        });
        let raw = [HIP_PROTOCOL, ESP_PROTOCOL]
            .map(|number| vec![RuleAttribute::IpProtocol(number.into())]);
        for mut outer in in_udp.chain(raw).filter(|_| !lengths.is_empty()) {
            outer.extend([RuleAttribute::Iifname("lo".into()), RuleAttribute::Goto(MAIN_PRIORITY)]);
            add(RuleAction::Goto, FIRST_PRIORITY, outer);
        }
        // The longest prefix wins, whichever table has it; ours if both do.
        for &len in &lengths {
            let priority = FIRST_PRIORITY + 1 + 2 * (128 - len);
            let main = RuleAttribute::Table(RouteHeader::RT_TABLE_MAIN.into());
            add(RuleAction::ToTable, priority, vec![main, RuleAttribute::SuppressPrefixLen(len)]);
            let shorter = len.checked_sub(1).map(RuleAttribute::SuppressPrefixLen);
            add(
                RuleAction::ToTable,
                priority + 1,
                [RuleAttribute::Table(TABLE)].into_iter().chain(shorter).collect(),
            );
        }
    }
    rules
}
