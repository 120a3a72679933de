//! Links, addresses and routes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
#[cfg(feature = "demo")]
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::kernel::message::Message;
use hip_control::config::AliasRange;
use hip_service::link::LinkMessage;
use hip_service::nftables::Attributes;
use hip_wire::Hit;
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteMetric,
    RouteProtocol, RouteScope, RouteType,
};
use netlink_sys::protocols::NETLINK_ROUTE;

use super::inventory::Inventory;
use hip_service::netlink::Netlink;

pub(crate) struct Routing {
    pub(super) netlink: Netlink,
    /// Makes lookups those of our outer packets, which pass by the peers' routes.
    pub(super) outer_port: Option<u16>,
}

/// The kernel's way to one destination.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) interface: u32,
    pub(crate) source: Option<IpAddr>,
    pub(crate) prefix_len: u8,
    pub(crate) mtu: Option<u32>,
    /// The destination is this host.
    pub(crate) is_local: bool,
}

/// An entry of any IPv4 routing table.
pub(super) struct Ipv4Route {
    pub(super) network: Ipv4Addr,
    pub(super) prefix_len: u8,
    pub(super) interface: Option<u32>,
}

impl Routing {
    pub(crate) fn open() -> io::Result<Self> {
        Netlink::open(NETLINK_ROUTE).map(|netlink| Self { netlink, outer_port: None })
    }

    pub(crate) fn inventory(&mut self, tunnel: Option<u32>) -> io::Result<Inventory> {
        let links = LinkMessage::read_all(&mut self.netlink)?;
        let addresses =
            self.netlink.request([(Message::GetAddress(AddressMessage::default()), NLM_F_DUMP)])?;
        Ok(Inventory::from_messages(&links, &addresses, tunnel))
    }

    /// `None` if there is no route, or the destination is a broadcast address.
    pub(crate) fn lookup(
        &mut self,
        destination: IpAddr,
        source: Option<IpAddr>,
        interface: Option<u32>,
    ) -> Option<Route> {
        let mut query = RouteMessage::default();
        let (family, len) = if destination.is_ipv4() {
            (AddressFamily::Inet, 32)
        } else {
            (AddressFamily::Inet6, 128)
        };
        (query.header.address_family, query.header.destination_prefix_length) = (family, len);
        query.header.source_prefix_length = source.map_or(0, |_| len);
        query.attributes.push(RouteAttribute::Destination(destination.into()));
        query.attributes.extend(source.map(|source| RouteAttribute::Source(source.into())));
        query.attributes.extend(interface.map(RouteAttribute::Oif));
        if let Some(port) = self.outer_port {
            query.attributes.extend([
                RouteAttribute::IpProto(libc::IPPROTO_UDP as u8),
                RouteAttribute::Sport(port),
            ]);
        }
        let mut ask = |flags| {
            query.header.flags = flags;
            match self
                .netlink
                .request([(Message::GetRoute(query.clone()), NLM_F_ACK)])
                .ok()?
                .pop()?
            {
                Message::NewRoute(route) => Some(route),
                _ => None,
            }
        };
        // The table's entry has the prefix and the configured MTU; the outcome has the rest.
        let (entry, outcome) = (ask(RouteFlags::FibMatch)?, ask(RouteFlags::empty())?);
        let is_local = outcome.header.kind == RouteType::Local;
        let mut route = Route {
            interface: 0,
            source: None,
            prefix_len: entry.header.destination_prefix_length,
            mtu: None,
            is_local,
        };
        for attribute in &outcome.attributes {
            match *attribute {
                RouteAttribute::Oif(index) => route.interface = index,
                RouteAttribute::PrefSource(RouteAddress::Inet(v4)) => {
                    route.source = Some(v4.into())
                }
                RouteAttribute::PrefSource(RouteAddress::Inet6(v6)) => {
                    route.source = Some(v6.into())
                }
                _ => {}
            }
        }
        let metrics = entry.attributes.iter().flat_map(|attribute| {
            if let RouteAttribute::Metrics(all) = attribute { &all[..] } else { &[] }
        });
        route.mtu = metrics
            .filter_map(
                |metric| if let RouteMetric::Mtu(mtu @ 1..) = metric { Some(*mtu) } else { None },
            )
            .next();
        (is_local || outcome.header.kind == RouteType::Unicast).then_some(route)
    }

    /// For an `IFLA_` attribute that is a number.
    pub(super) fn set_link_number(&mut self, index: u32, kind: u16, value: u32) -> io::Result<()> {
        self.set_link(index, 0, Attributes::default().bytes(kind, &value.to_ne_bytes()))
    }

    pub(crate) fn set_link_up(&mut self, index: u32) -> io::Result<()> {
        self.set_link(index, libc::IFF_UP as u32, Attributes::default())
    }

    pub(super) fn forgo_link_local_address(&mut self, index: u32) -> io::Result<()> {
        const ADDRESS_MODE: u16 = 8;
        const NONE: u8 = 1;
        let mode = Attributes::default().bytes(ADDRESS_MODE, &[NONE]);
        let ipv6 = Attributes::default().nested(libc::AF_INET6 as u16, mode);
        self.set_link(index, 0, Attributes::default().nested(libc::IFLA_AF_SPEC, ipv6))
    }

    fn set_link(&mut self, index: u32, flags: u32, attributes: Attributes) -> io::Result<()> {
        let link = LinkMessage { kind: libc::RTM_SETLINK, index, flags, attributes };
        self.netlink.request([(link, NLM_F_ACK)]).map(drop)
    }

    /// Makes a cable from this namespace to another, with the same name at both ends.
    #[cfg(feature = "demo")]
    pub(crate) fn add_veth(
        &mut self,
        name: &str,
        other_namespace: BorrowedFd<'_>,
    ) -> io::Result<()> {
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

    /// The address can be bound at once: it skips duplicate address detection.
    pub(crate) fn add_address(
        &mut self,
        index: u32,
        address: IpAddr,
        prefix_len: u8,
    ) -> io::Result<()> {
        self.change(
            Message::NewAddress(address_message(index, address, prefix_len)),
            NLM_F_CREATE | NLM_F_REPLACE,
        )
    }

    pub(crate) fn remove_address(
        &mut self,
        index: u32,
        address: IpAddr,
        prefix_len: u8,
    ) -> io::Result<()> {
        self.change(Message::DelAddress(address_message(index, address, prefix_len)), 0)
    }

    /// Sends a HIT prefix into an interface, from `source`.
    pub(crate) fn route_hits_to(
        &mut self,
        prefix: Ipv6Addr,
        index: u32,
        source: Hit,
    ) -> io::Result<()> {
        let source = RouteAttribute::PrefSource(RouteAddress::Inet6(source.into()));
        let route = hit_route(prefix, RouteType::Unicast, [RouteAttribute::Oif(index), source]);
        self.change(Message::NewRoute(route), NLM_F_CREATE | NLM_F_EXCL)
    }

    /// Makes a HIT prefix unreachable whenever no better route exists.
    pub(crate) fn route_hits_nowhere(&mut self, prefix: Ipv6Addr) -> io::Result<()> {
        let route =
            hit_route(prefix, RouteType::Unreachable, [RouteAttribute::Priority(u32::MAX - 1)]);
        self.change(Message::NewRoute(route), NLM_F_CREATE | NLM_F_REPLACE)
    }

    /// Without the default routes, and without those that lead nowhere.
    pub(super) fn ipv4_routes(&mut self) -> io::Result<Vec<Ipv4Route>> {
        let mut query = RouteMessage::default();
        query.header.address_family = AddressFamily::Inet;
        let read = |message| {
            let Message::NewRoute(RouteMessage { header, attributes, .. }) = message else {
                return None;
            };
            let (mut network, mut interface) = (None, None);
            for attribute in attributes {
                match attribute {
                    RouteAttribute::Destination(RouteAddress::Inet(v4)) => network = Some(v4),
                    RouteAttribute::Oif(index) => interface = Some(index),
                    _ => {}
                }
            }
            let route = Ipv4Route {
                network: network?,
                prefix_len: header.destination_prefix_length,
                interface,
            };
            matches!(header.kind, RouteType::Unicast | RouteType::Local).then_some(route)
        };
        Ok(self
            .netlink
            .request([(Message::GetRoute(query), NLM_F_DUMP)])?
            .into_iter()
            .filter_map(read)
            .collect())
    }

    /// Removing our own alias takes the route with it.
    pub(super) fn route_aliases_to(
        &mut self,
        range: AliasRange,
        index: u32,
        mtu: u16,
    ) -> io::Result<()> {
        // With this scope it is nobody's source on other links, and no uplink of ours.
        let mut own = address_message(index, range.own().into(), 32);
        own.header.scope = AddressScope::Link;
        self.change(Message::NewAddress(own), NLM_F_CREATE | NLM_F_REPLACE)?;

        let mut route = RouteMessage::default();
        route.header = RouteHeader {
            address_family: AddressFamily::Inet,
            destination_prefix_length: range.prefix_len,
            scope: RouteScope::Link,
            ..main_route(RouteType::Unicast)
        };
        route.attributes = vec![
            RouteAttribute::Destination(RouteAddress::Inet(range.network)),
            RouteAttribute::PrefSource(RouteAddress::Inet(range.own())),
            RouteAttribute::Oif(index),
            RouteAttribute::Metrics(vec![RouteMetric::Mtu(mtu.into())]),
            // Leaves the usual metrics to a real network with the same prefix.
            RouteAttribute::Priority(u32::MAX - 1),
        ];
        self.change(Message::NewRoute(route), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub(super) fn change(&mut self, message: Message, flags: u16) -> io::Result<()> {
        self.netlink.request([(message, flags | NLM_F_ACK)]).map(drop)
    }
}

pub(super) fn address_message(index: u32, address: IpAddr, prefix_len: u8) -> AddressMessage {
    let mut entry = AddressMessage::default();
    entry.header.family =
        if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    (entry.header.index, entry.header.prefix_len, entry.header.flags) =
        (index, prefix_len, AddressHeaderFlags::Nodad);
    entry.attributes = vec![AddressAttribute::Local(address), AddressAttribute::Address(address)];
    entry
}

fn main_route(kind: RouteType) -> RouteHeader {
    RouteHeader {
        table: RouteHeader::RT_TABLE_MAIN,
        protocol: RouteProtocol::Static,
        kind,
        ..RouteHeader::default()
    }
}

fn hit_route(
    prefix: Ipv6Addr,
    kind: RouteType,
    attributes: impl IntoIterator<Item = RouteAttribute>,
) -> RouteMessage {
    let mut route = RouteMessage::default();
    route.header = RouteHeader {
        address_family: AddressFamily::Inet6,
        destination_prefix_length: Hit::PREFIX_LEN,
        ..main_route(kind)
    };
    route.attributes.push(RouteAttribute::Destination(RouteAddress::Inet6(prefix)));
    route.attributes.extend(attributes);
    route
}
