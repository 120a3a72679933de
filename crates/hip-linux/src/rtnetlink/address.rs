//! An address on a link.

use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_route::address::{
    AddressAttribute, AddressFlags, AddressHeaderFlags, AddressMessage, AddressScope, CacheInfo,
};

use super::family;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Address {
    pub(crate) link: u32,
    /// The address, with the length of its network's prefix.
    pub(crate) prefix: IpNet,
    pub(crate) is_global: bool,
    pub(crate) is_deprecated: bool,
    /// It has a lifetime, as when DHCP or a router advertisement has given it.
    pub(crate) is_dynamic: bool,
    /// As in RFC 8981.
    pub(crate) is_temporary: bool,
    pub(crate) is_tentative: bool,
}

impl Address {
    pub(crate) fn new(link: u32, prefix: IpNet) -> Self {
        Self {
            link,
            prefix,
            is_global: true,
            is_deprecated: false,
            is_dynamic: false,
            is_temporary: false,
            is_tentative: false,
        }
    }

    pub(crate) fn ip(&self) -> IpAddr {
        self.prefix.addr()
    }

    /// Whether the kernel would choose it as the source of a new connection to the Internet.
    pub(crate) fn is_preferred(&self) -> bool {
        self.is_global && !self.is_deprecated && !self.is_tentative
    }

    pub(super) fn parse(message: &AddressMessage) -> Option<Self> {
        // On a point-to-point link `Address` is the far end's, and `Local` ours.
        let ip = message.attributes.iter().fold(None, |found, attribute| match attribute {
            AddressAttribute::Local(address) => Some(*address),
            AddressAttribute::Address(address) => found.or(Some(*address)),
            _ => found,
        })?;
        let (header, flags) = (&message.header, message.header.flags);
        Some(Self {
            link: header.index,
            prefix: IpNet::new(ip, header.prefix_len).ok()?,
            is_global: matches!(header.scope, AddressScope::Universe | AddressScope::Site),
            is_deprecated: flags.contains(AddressHeaderFlags::Deprecated),
            is_dynamic: !flags.contains(AddressHeaderFlags::Permanent),
            is_temporary: ip.is_ipv6() && flags.contains(AddressHeaderFlags::Secondary),
            is_tentative: flags
                .intersects(AddressHeaderFlags::Tentative | AddressHeaderFlags::Dadfailed),
        })
    }

    /// It skips duplicate address detection, and brings a route to its network only if asked to.
    pub(super) fn message(&self, with_route: bool) -> AddressMessage {
        let mut message = AddressMessage::default();
        let header = &mut message.header;
        (header.family, header.index) = (family(self.ip().is_ipv4()), self.link);
        header.prefix_len = self.prefix.prefix_len();
        header.scope = if self.is_global { AddressScope::Universe } else { AddressScope::Link };
        let mut flags = AddressFlags::Nodad;
        flags.set(AddressFlags::Noprefixroute, !with_route);
        message.attributes = vec![
            AddressAttribute::Local(self.ip()),
            AddressAttribute::Address(self.ip()),
            AddressAttribute::Flags(flags),
        ];
        if self.is_deprecated {
            let mut lifetimes = CacheInfo::default();
            (lifetimes.ifa_preferred, lifetimes.ifa_valid) = (0, u32::MAX);
            message.attributes.push(AddressAttribute::CacheInfo(lifetimes));
        }
        message
    }
}
