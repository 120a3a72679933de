//! Reading and changing links, addresses, routes and routing rules.

mod address;
mod message;
mod route;
mod rule;

use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::netlink::{Attributes, LinkMessage, Netlink};
use ipnet::IpNet;
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteProtocol, RouteType,
};
use netlink_sys::protocols::NETLINK_ROUTE;

pub(crate) use self::address::Address;
use self::message::Message;
pub(crate) use self::route::{Route, Target};
pub(crate) use self::rule::{Action, Rule, Selector};

pub(crate) const MAIN_TABLE: u32 = libc::RT_TABLE_MAIN as u32;
pub(crate) const OWN_TABLE: u32 = 10500;
/// The protocol of our routes and rules. systemd-networkd deletes those of any other protocol that it has not made.
pub(crate) const PROTOCOL: RouteProtocol = RouteProtocol::Kernel;

pub struct Routing {
    netlink: Netlink,
    /// A lookup with this protocol is routed like our outer packets, which bypass the peers' routes.
    outer_port: Option<u16>,
}

/// What the kernel would do with a packet for one destination.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NextHop {
    pub(crate) interface: u32,
    pub(crate) ipv6_gateway: Option<Ipv6Addr>,
    pub(crate) source: Option<IpAddr>,
    pub(crate) prefix_len: u8,
    pub(crate) mtu: Option<u32>,
    /// The destination is this host.
    pub(crate) is_local: bool,
}

fn family(is_ipv4: bool) -> AddressFamily {
    if is_ipv4 { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

/// Reading.
impl Routing {
    pub fn open() -> io::Result<Self> {
        Netlink::open(NETLINK_ROUTE).map(|netlink| Self { netlink, outer_port: None })
    }

    pub(crate) fn for_outer_packets(port: u16) -> io::Result<Self> {
        Ok(Self { outer_port: Some(port), ..Self::open()? })
    }

    pub(crate) fn links(&mut self) -> io::Result<Vec<LinkMessage>> {
        LinkMessage::read_all(&mut self.netlink)
    }

    pub(crate) fn addresses(&mut self) -> io::Result<Vec<Address>> {
        self.netlink.dump(Message::GetAddress(Default::default()), |all: &mut Vec<_>, message| {
            if let Message::NewAddress(message) = message {
                all.extend(Address::parse(&message));
            }
        })
    }

    /// Folds the routes of all tables, of which a router may have a million.
    pub(crate) fn routes<V: Default>(
        &mut self,
        mut add: impl FnMut(&mut V, Route),
    ) -> io::Result<V> {
        self.netlink.dump(Message::GetRoute(Default::default()), |value, message| {
            if let Message::NewRoute(message) = message
                && !message.header.flags.contains(RouteFlags::Cloned)
            {
                Route::parse(&message).into_iter().for_each(|route| add(value, route));
            }
        })
    }

    pub(crate) fn rules(&mut self) -> io::Result<Vec<Rule>> {
        self.netlink.dump(Message::GetRule(Default::default()), |all: &mut Vec<_>, message| {
            if let Message::NewRule(message) = message {
                all.extend(Rule::parse(&message));
            }
        })
    }

    /// `None` if there is no route, or the destination is a broadcast address.
    pub(crate) fn lookup(
        &mut self,
        destination: IpAddr,
        source: Option<IpAddr>,
        interface: Option<u32>,
    ) -> Option<NextHop> {
        let (mut query, len) = (RouteMessage::default(), IpNet::from(destination).prefix_len());
        query.header.address_family = family(destination.is_ipv4());
        query.header.destination_prefix_length = len;
        query.header.source_prefix_length = source.map_or(0, |_| len);
        query.attributes.push(RouteAttribute::Destination(destination.into()));
        query.attributes.extend(source.map(|source| RouteAttribute::Source(source.into())));
        query.attributes.extend(interface.map(RouteAttribute::Oif));
        if let Some(port) = self.outer_port {
            query.attributes.push(RouteAttribute::IpProto(libc::IPPROTO_UDP as u8));
            query.attributes.push(RouteAttribute::Sport(port));
        }
        let mut ask = |flags| {
            query.header.flags = flags;
            let request = [(Message::GetRoute(query.clone()), NLM_F_ACK)];
            match self.netlink.request(request).ok()?.pop()? {
                Message::NewRoute(route) => Some(route),
                _ => None,
            }
        };
        // The table's entry has the prefix and the configured MTU; the outcome has the rest.
        let (entry, mut outcome) = (ask(RouteFlags::FibMatch)?, ask(RouteFlags::empty())?);
        let is_local = outcome.header.kind == RouteType::Local;
        if is_local {
            outcome.header.kind = RouteType::Unicast;
        }
        let ipv6_gateway = outcome.attributes.iter().find_map(|attribute| match attribute {
            RouteAttribute::Gateway(RouteAddress::Inet6(gateway)) => Some(*gateway),
            _ => None,
        });
        let outcome = Route::parse(&outcome).pop()?;
        let Target::Link(interface) = outcome.target else { return None };
        Some(NextHop {
            interface,
            ipv6_gateway,
            source: outcome.source,
            prefix_len: entry.header.destination_prefix_length,
            mtu: Route::parse(&entry).pop().and_then(|entry| entry.mtu),
            is_local,
        })
    }
}

/// Changing links.
impl Routing {
    /// For an `IFLA_` attribute that is a number.
    pub(crate) fn set_link_number(&mut self, index: u32, kind: u16, value: u32) -> io::Result<()> {
        self.set_link(index, 0, Attributes::default().bytes(kind, &value.to_ne_bytes()))
    }

    pub(crate) fn set_link_alias(&mut self, index: u32, alias: &str) -> io::Result<()> {
        self.set_link(index, 0, Attributes::default().bytes(libc::IFLA_IFALIAS, alias.as_bytes()))
    }

    pub fn set_link_up(&mut self, index: u32) -> io::Result<()> {
        self.set_link(index, libc::IFF_UP as u32, Attributes::default())
    }

    /// With no link-local address, the kernel sends no router solicitations on the link.
    pub(crate) fn disable_link_local_address(&mut self, index: u32) -> io::Result<()> {
        const ADDRESS_MODE: u16 = 8;
        const NONE: u8 = 1;
        let mode = Attributes::default().bytes(ADDRESS_MODE, &[NONE]);
        let ipv6 = Attributes::default().nested(libc::AF_INET6 as u16, mode);
        self.set_link(index, 0, Attributes::default().nested(libc::IFLA_AF_SPEC, ipv6))
    }

    pub(crate) fn set_ipv4_setting(
        &mut self,
        link: &str,
        number: u16,
        value: u32,
    ) -> io::Result<()> {
        const SETTINGS: u16 = 1;
        let setting = Attributes::default().bytes(number, &value.to_ne_bytes());
        let ipv4 = Attributes::default()
            .nested(libc::AF_INET as u16, Attributes::default().nested(SETTINGS, setting));
        self.set_link(
            0,
            0,
            Attributes::default().text(libc::IFLA_IFNAME, link).nested(libc::IFLA_AF_SPEC, ipv4),
        )
    }

    fn set_link(&mut self, index: u32, flags: u32, attributes: Attributes) -> io::Result<()> {
        let link = LinkMessage { kind: libc::RTM_SETLINK, index, flags, attributes };
        self.netlink.request([(link, NLM_F_ACK)]).map(drop)
    }

    pub(crate) fn remove_link(&mut self, index: u32) -> io::Result<()> {
        let link = LinkMessage { kind: libc::RTM_DELLINK, index, ..LinkMessage::default() };
        self.netlink.request([(link, NLM_F_ACK)]).map(drop)
    }

    /// Makes a veth pair from this namespace to another, with the same name at both ends.
    pub fn add_veth(&mut self, name: &str, other_namespace: BorrowedFd<'_>) -> io::Result<()> {
        const FAR_END: u16 = 1;
        let link = |attributes| LinkMessage {
            kind: libc::RTM_NEWLINK,
            attributes,
            ..LinkMessage::default()
        };
        let named = Attributes::default().text(libc::IFLA_IFNAME, name);
        let far = link(
            named.clone().bytes(libc::IFLA_NET_NS_FD, &other_namespace.as_raw_fd().to_ne_bytes()),
        );
        let data = Attributes::default().bytes(FAR_END, &far.to_bytes());
        let info = Attributes::default()
            .text(libc::IFLA_INFO_KIND, "veth")
            .nested(libc::IFLA_INFO_DATA, data);
        let near = link(named.nested(libc::IFLA_LINKINFO, info));
        self.netlink.request([(near, NLM_F_CREATE | NLM_F_EXCL | NLM_F_ACK)]).map(drop)
    }
}

/// Changing addresses, routes and rules.
impl Routing {
    /// Puts a link on a network, as `ip address add` does.
    pub fn join_network(&mut self, link: u32, address: IpNet) -> io::Result<()> {
        self.change(Message::NewAddress(Address::new(link, address).message(true)), NLM_F_CREATE)
    }

    pub fn leave_network(&mut self, link: u32, address: IpNet) -> io::Result<()> {
        self.remove_address(&Address::new(link, address))
    }

    pub(crate) fn set_address(&mut self, address: &Address) -> io::Result<()> {
        self.change(Message::NewAddress(address.message(false)), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub(crate) fn remove_address(&mut self, address: &Address) -> io::Result<()> {
        self.change(Message::DelAddress(address.message(true)), 0)
    }

    pub(crate) fn set_route(&mut self, route: &Route) -> io::Result<()> {
        self.change(Message::NewRoute(route.message()), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub(crate) fn remove_route(&mut self, route: &Route) -> io::Result<()> {
        let mut message = route.message();
        // This scope matches any.
        message.header.scope = netlink_packet_route::route::RouteScope::NoWhere;
        self.change(Message::DelRoute(message), 0)
    }

    pub(crate) fn add_rule(&mut self, rule: &Rule) -> io::Result<()> {
        self.change(Message::NewRule(rule.message()), NLM_F_CREATE)
    }

    pub(crate) fn remove_rule(&mut self, rule: &Rule) -> io::Result<()> {
        self.change(Message::DelRule(rule.message()), 0)
    }

    fn change(&mut self, message: Message, flags: u16) -> io::Result<()> {
        self.netlink.request([(message, flags | NLM_F_ACK)]).map(drop)
    }
}
