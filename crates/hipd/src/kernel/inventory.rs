//! The links and addresses of the host at one moment.

use std::net::IpAddr;

use hip_service::link::LinkMessage;
use hip_wire::Hit;
use ipnet::IpNet;
use netlink_packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope,
};

use super::message::Message;

#[derive(Clone, Debug, Default)]
pub(crate) struct Inventory {
    links: Vec<Link>,
    /// Without those that cannot be used yet.
    addresses: Vec<Address>,
}

#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub(crate) index: u32,
    pub(crate) name: String,
    pub(crate) mtu: u32,
    pub(crate) is_running: bool,
}

#[derive(Clone, Copy, Debug)]
struct Address {
    ip: IpAddr,
    prefix_len: u8,
    link: u32,
    /// Global, and not on its way out.
    is_for_new_use: bool,
}

impl Inventory {
    /// The addresses on `tunnel` are inner ones, and no uplinks.
    pub(super) fn from_messages(
        links: &[LinkMessage],
        addresses: &[Message],
        tunnel: Option<u32>,
    ) -> Self {
        let address = |message: &Message| {
            if let Message::NewAddress(entry) = message { Address::new(entry) } else { None }
        };
        let mut inventory = Self {
            links: links.iter().map(Link::new).collect(),
            addresses: addresses.iter().filter_map(address).collect(),
        };
        inventory
            .addresses
            .iter_mut()
            .for_each(|own| own.is_for_new_use &= Some(own.link) != tunnel);
        inventory
    }

    pub(crate) fn link(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    /// The running link that has this address.
    pub(crate) fn owner(&self, ip: IpAddr) -> Option<&Link> {
        let owners = self.addresses.iter().filter(|address| address.ip == ip);
        owners.filter_map(|address| self.link(address.link)).find(|link| link.is_running)
    }

    /// Whether more than one link has an address for other hosts, running or not.
    pub(crate) fn is_multihomed(&self) -> bool {
        let mut links = self
            .addresses
            .iter()
            .filter(|address| address.is_for_new_use && !Hit::is_hit(address.ip))
            .map(|address| address.link);
        links.next().is_some_and(|first| links.any(|link| link != first))
    }

    /// Those that this host is on.
    pub(crate) fn networks(&self) -> impl Iterator<Item = IpNet> {
        let own = self.addresses.iter().filter(|address| address.is_for_new_use);
        own.filter_map(|address| Some(IpNet::new(address.ip, address.prefix_len).ok()?.trunc()))
    }

    /// The addresses at which other hosts could reach us.
    pub(crate) fn uplinks(&self) -> impl Iterator<Item = (IpAddr, &Link)> {
        let usable = self
            .addresses
            .iter()
            .filter(|address| address.is_for_new_use && !Hit::is_hit(address.ip));
        usable.filter_map(|address| {
            Some((address.ip, self.link(address.link).filter(|link| link.is_running)?))
        })
    }
}

impl Link {
    fn new(message: &LinkMessage) -> Self {
        const RUNNING: u32 = (libc::IFF_UP | libc::IFF_LOWER_UP) as u32;
        let mtu = message.number(libc::IFLA_MTU).unwrap_or(0);
        Self {
            index: message.index,
            name: message.name(),
            mtu,
            is_running: message.flags & RUNNING == RUNNING,
        }
    }
}

impl Address {
    fn new(entry: &AddressMessage) -> Option<Self> {
        // On a point-to-point link `Address` is the far end's, and `Local` ours.
        let ip = entry.attributes.iter().fold(None, |found, attribute| match attribute {
            AddressAttribute::Local(address) => Some(*address),
            AddressAttribute::Address(address) => found.or(Some(*address)),
            _ => found,
        })?;
        let flags = entry.header.flags;
        let is_global = matches!(entry.header.scope, AddressScope::Universe | AddressScope::Site);
        let is_for_new_use = is_global && !flags.contains(AddressHeaderFlags::Deprecated);
        let is_ready =
            !flags.intersects(AddressHeaderFlags::Tentative | AddressHeaderFlags::Dadfailed);
        is_ready.then_some(Self {
            ip,
            prefix_len: entry.header.prefix_len,
            link: entry.header.index,
            is_for_new_use,
        })
    }
}
