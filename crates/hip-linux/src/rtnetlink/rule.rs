//! A routing rule.

use ipnet::IpNet;
use netlink_packet_core::Nla;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::RouteProtocol;
use netlink_packet_route::rule::{
    RuleAction, RuleAttribute, RuleFlags, RuleMessage, RulePortRange,
};

use super::{PROTOCOL, family};

/// From Linux 6.12 on. netlink-packet-route does not know it.
const FRA_DSCP: u16 = 25;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    pub(crate) is_ipv4: bool,
    pub(crate) priority: u32,
    pub(crate) selector: Selector,
    pub(crate) action: Action,
    /// Who has made it.
    pub(crate) protocol: RouteProtocol,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selector {
    pub(crate) is_inverted: bool,
    /// `lo` stands for what this host sends.
    pub(crate) input_link: Option<String>,
    pub(crate) destination: Option<IpNet>,
    pub(crate) ip_protocol: Option<u8>,
    /// The first and the last.
    pub(crate) source_ports: Option<[u16; 2]>,
    /// Only other programs' rules name destination ports or a DSCP.
    pub(crate) has_destination_ports: bool,
    pub(crate) has_dscp: bool,
    /// The value and the mask.
    pub(crate) mark: Option<[u32; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    /// With the longest prefix length that does not count, if any.
    Lookup(u32, Option<u32>),
    Goto(u32),
    Nop,
    Blackhole,
    Other(RuleAction),
}

impl Rule {
    pub(crate) fn new(is_ipv4: bool, priority: u32, selector: Selector, action: Action) -> Self {
        Self { is_ipv4, priority, selector, action, protocol: PROTOCOL }
    }

    pub(super) fn parse(message: &RuleMessage) -> Option<Self> {
        let header = &message.header;
        let is_ipv4 = match header.family {
            AddressFamily::Inet => true,
            AddressFamily::Inet6 => false,
            _ => return None,
        };
        let mut rule = Self::new(is_ipv4, 0, Selector::default(), Action::Nop);
        let selector = &mut rule.selector;
        selector.is_inverted = header.flags.contains(RuleFlags::Invert);
        selector.has_dscp = header.tos != 0;
        rule.protocol = RouteProtocol::Unspec;
        let (mut table, mut suppressed, mut target) = (header.table.into(), None, 0);
        for attribute in &message.attributes {
            match *attribute {
                RuleAttribute::Priority(priority) => rule.priority = priority,
                RuleAttribute::Protocol(protocol) => rule.protocol = protocol,
                RuleAttribute::Iifname(ref name) => selector.input_link = Some(name.clone()),
                RuleAttribute::Destination(address) => {
                    selector.destination = IpNet::new(address, header.dst_len).ok()
                }
                RuleAttribute::IpProtocol(number) => selector.ip_protocol = Some(number.into()),
                RuleAttribute::SourcePortRange(ports) => {
                    selector.source_ports = Some([ports.start, ports.end])
                }
                RuleAttribute::DestinationPortRange(_) => selector.has_destination_ports = true,
                RuleAttribute::Other(ref it) if it.kind() == FRA_DSCP => selector.has_dscp = true,
                RuleAttribute::FwMark(value) => selector.mark.get_or_insert_default()[0] = value,
                RuleAttribute::FwMask(mask) => selector.mark.get_or_insert_default()[1] = mask,
                RuleAttribute::Table(number) => table = number,
                RuleAttribute::SuppressPrefixLen(len) if len != u32::MAX => suppressed = Some(len),
                RuleAttribute::Goto(priority) => target = priority,
                _ => {}
            }
        }
        rule.action = match header.action {
            RuleAction::ToTable => Action::Lookup(table, suppressed),
            RuleAction::Goto => Action::Goto(target),
            RuleAction::Nop => Action::Nop,
            RuleAction::Blackhole => Action::Blackhole,
            other => Action::Other(other),
        };
        Some(rule)
    }

    pub(super) fn message(&self) -> RuleMessage {
        let (mut message, selector) = (RuleMessage::default(), &self.selector);
        let (header, attributes) = (&mut message.header, &mut message.attributes);
        header.family = family(self.is_ipv4);
        header.dst_len = selector.destination.map_or(0, |network| network.prefix_len());
        attributes.push(RuleAttribute::Priority(self.priority));
        attributes.push(RuleAttribute::Protocol(self.protocol));
        attributes.extend(selector.input_link.clone().map(RuleAttribute::Iifname));
        attributes.extend(selector.destination.map(|to| RuleAttribute::Destination(to.addr())));
        attributes.extend(selector.ip_protocol.map(|id| RuleAttribute::IpProtocol(id.into())));
        if let Some([start, end]) = selector.source_ports {
            attributes.push(RuleAttribute::SourcePortRange(RulePortRange { start, end }));
        }
        if let Some([value, mask]) = selector.mark {
            attributes.extend([RuleAttribute::FwMark(value), RuleAttribute::FwMask(mask)]);
        }
        header.action = match self.action {
            Action::Lookup(table, suppressed) => {
                attributes.push(RuleAttribute::Table(table));
                attributes.extend(suppressed.map(RuleAttribute::SuppressPrefixLen));
                RuleAction::ToTable
            }
            Action::Goto(priority) => {
                attributes.push(RuleAttribute::Goto(priority));
                RuleAction::Goto
            }
            Action::Nop => RuleAction::Nop,
            Action::Blackhole => RuleAction::Blackhole,
            Action::Other(action) => action,
        };
        message
    }
}
