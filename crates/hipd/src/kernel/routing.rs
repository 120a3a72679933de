//! Links, addresses and routes.

use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::{AsRawFd, BorrowedFd};

use hip_wire::Hit;
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope,
};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::protocols::NETLINK_ROUTE;

use super::netlink::Netlink;

pub(crate) struct Routing(Netlink);

/// An address from which other hosts could be reached.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Uplink {
    pub(crate) address: IpAddr,
    pub(crate) interface: String,
    pub(crate) mtu: u32,
}

impl Routing {
    pub(crate) fn open() -> io::Result<Self> {
        Netlink::open(NETLINK_ROUTE).map(Self)
    }

    /// The usable addresses of the links that are running, without loopback, link-local and HITs.
    pub(crate) fn uplinks(&mut self) -> io::Result<Vec<Uplink>> {
        let links = self.0.request([(Message::GetLink(LinkMessage::default()), NLM_F_DUMP)])?;
        let addresses =
            self.0.request([(Message::GetAddress(AddressMessage::default()), NLM_F_DUMP)])?;
        let uplink = |message: &Message| {
            let Message::NewAddress(entry) = message else { return None };
            let link = links.iter().find_map(|link| match link {
                Message::NewLink(link) if link.header.index == entry.header.index => Some(link),
                _ => None,
            })?;
            let running = link.header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp);
            let unready = entry
                .header
                .flags
                .intersects(AddressHeaderFlags::Tentative | AddressHeaderFlags::Dadfailed);
            let global = matches!(entry.header.scope, AddressScope::Universe | AddressScope::Site);
            let address = own_address(entry)
                .filter(|&address| running && !unready && global && !Hit::is_hit(address))?;
            let mut uplink = Uplink { address, interface: String::new(), mtu: 0 };
            for attribute in &link.attributes {
                match attribute {
                    LinkAttribute::IfName(name) => uplink.interface.clone_from(name),
                    LinkAttribute::Mtu(mtu) => uplink.mtu = *mtu,
                    _ => {}
                }
            }
            Some(uplink)
        };
        Ok(addresses.iter().filter_map(uplink).collect())
    }

    pub(crate) fn set_link(
        &mut self,
        index: u32,
        attributes: Vec<LinkAttribute>,
    ) -> io::Result<()> {
        let mut link = LinkMessage::default();
        (link.header.index, link.attributes) = (index, attributes);
        self.change(Message::SetLink(link), 0)
    }

    pub(crate) fn set_link_up(&mut self, index: u32) -> io::Result<()> {
        let mut link = LinkMessage::default();
        (link.header.index, link.header.flags, link.header.change_mask) =
            (index, LinkFlags::Up, LinkFlags::Up);
        self.change(Message::SetLink(link), 0)
    }

    /// Makes a cable from this namespace to another, with the same name at both ends.
    pub(crate) fn add_veth(
        &mut self,
        name: &str,
        other_namespace: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let (mut near, mut far) = (LinkMessage::default(), LinkMessage::default());
        far.attributes = vec![
            LinkAttribute::IfName(name.into()),
            LinkAttribute::NetNsFd(other_namespace.as_raw_fd()),
        ];
        let info = vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(far))),
        ];
        near.attributes = vec![LinkAttribute::IfName(name.into()), LinkAttribute::LinkInfo(info)];
        self.change(Message::NewLink(near), NLM_F_CREATE | NLM_F_EXCL)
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

    fn change(&mut self, message: Message, flags: u16) -> io::Result<()> {
        self.0.request([(message, flags | NLM_F_ACK)]).map(drop)
    }
}

/// On a point-to-point link `Address` is the far end's, and `Local` ours.
fn own_address(entry: &AddressMessage) -> Option<IpAddr> {
    entry.attributes.iter().fold(None, |found, attribute| match attribute {
        AddressAttribute::Local(address) => Some(*address),
        AddressAttribute::Address(address) => found.or(Some(*address)),
        _ => found,
    })
}

fn address_message(index: u32, address: IpAddr, prefix_len: u8) -> AddressMessage {
    let mut entry = AddressMessage::default();
    entry.header.family =
        if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    (entry.header.index, entry.header.prefix_len, entry.header.flags) =
        (index, prefix_len, AddressHeaderFlags::Nodad);
    entry.attributes = vec![AddressAttribute::Local(address), AddressAttribute::Address(address)];
    entry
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
        table: RouteHeader::RT_TABLE_MAIN,
        protocol: RouteProtocol::Static,
        kind,
        ..RouteHeader::default()
    };
    route.attributes.push(RouteAttribute::Destination(RouteAddress::Inet6(prefix)));
    route.attributes.extend(attributes);
    route
}
