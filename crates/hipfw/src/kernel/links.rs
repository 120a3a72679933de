//! Which interfaces face the clients. A bridge and its ports have different names in different hooks.
//!
//! netlink-packet-route would read these few attributes too, at a tenth of the program's size.

use std::io;

use hip_service::netlink::Netlink;
use hip_service::nftables::Attributes;
use netlink_packet_core::{NLM_F_DUMP, NetlinkDeserializable, NetlinkHeader, NetlinkSerializable};
use netlink_sys::protocols::NETLINK_ROUTE;

/// Of `ifinfomsg`.
const HEADER_LEN: usize = 16;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Links {
    /// Those in the config, and the ports of the bridges among them.
    pub(super) clients: Vec<String>,
    /// The bridges that have such a port, and their other ports.
    pub(super) bridges: Vec<String>,
    pub(super) other_ports: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Default)]
struct Link {
    index: Option<u32>,
    name: String,
    controller: Option<u32>,
    /// For a VLAN, the interface that it lies on.
    lower: Option<u32>,
    is_bridge: bool,
}

impl Links {
    pub(crate) fn read(named: &[String]) -> io::Result<Self> {
        let all = Netlink::open(NETLINK_ROUTE)?.request([(Link::default(), NLM_F_DUMP)])?;
        let names = |matches: &dyn Fn(&Link) -> bool| -> Vec<String> {
            all.iter().filter(|link| matches(link)).map(|link| link.name.clone()).collect()
        };
        let mut links = Self { clients: named.to_vec(), ..Self::default() };
        for name in named.iter().filter(|&name| all.iter().all(|link| link.name != *name)) {
            links.warnings.push(format!("there is no interface {name} yet; if that is a typing error, the clients are not filtered"));
        }
        for Link { name, index, .. } in all.iter().filter(|link| link.is_bridge) {
            let (ports, vlans) =
                (names(&|link| link.controller == *index), names(&|link| link.lower == *index));
            let has_named = |all: &[String]| all.iter().any(|one| named.contains(one));
            let rest = match named.contains(name) {
                true => &mut links.clients,
                false if has_named(&ports) => &mut links.other_ports,
                false => continue,
            };
            rest.extend(ports.into_iter().filter(|port| !named.contains(port)));
            links.bridges.push(name.clone());
            if !vlans.is_empty() && !has_named(&vlans) {
                links.warnings.push(format!(
                    "if the clients are routed by one of {}, add it to `clients`",
                    vlans.join(", ")
                ));
            }
        }
        Ok(links)
    }
}

/// Only ever the request for all links.
impl NetlinkSerializable for Link {
    fn message_type(&self) -> u16 {
        libc::RTM_GETLINK
    }

    fn buffer_len(&self) -> usize {
        HEADER_LEN
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.fill(0);
    }
}

impl NetlinkDeserializable for Link {
    type Error = io::Error;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> io::Result<Self> {
        let (header, rest) =
            payload.split_at_checked(HEADER_LEN).ok_or(io::ErrorKind::UnexpectedEof)?;
        let attributes = Attributes::from(rest);
        let number = |bytes: &[u8]| bytes.first_chunk().copied().map(u32::from_ne_bytes);
        let index_in = |kind| number(&attributes.get(kind)?.into_bytes());
        let kind =
            attributes.get(libc::IFLA_LINKINFO).and_then(|info| info.get(libc::IFLA_INFO_KIND));
        Ok(Self {
            index: number(&header[4..]),
            name: attributes.get(libc::IFLA_IFNAME).unwrap_or_default().to_text(),
            controller: index_in(libc::IFLA_MASTER),
            lower: index_in(libc::IFLA_LINK)
                .filter(|_| index_in(libc::IFLA_LINK_NETNSID).is_none()),
            is_bridge: kind.is_some_and(|kind| kind.to_text() == "bridge"),
        })
    }
}
