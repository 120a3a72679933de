//! Which interfaces face the clients. A bridge and its ports have different names in different hooks.

use std::io;

use hip_linux::netlink::{LinkMessage, Netlink};
use netlink_sys::protocols::NETLINK_ROUTE;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Links {
    /// Those in the config, and the ports of the bridges among them.
    pub(super) clients: Vec<String>,
    /// The bridges that have such a port, and their other ports.
    pub(super) bridges: Vec<String>,
    pub(super) other_ports: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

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
        let all: Vec<Link> = LinkMessage::read_all(&mut Netlink::open(NETLINK_ROUTE)?)?
            .iter()
            .map(Link::new)
            .collect();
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

impl Link {
    fn new(message: &LinkMessage) -> Self {
        Self {
            index: Some(message.index),
            name: message.name(),
            controller: message.number(libc::IFLA_MASTER),
            lower: message
                .number(libc::IFLA_LINK)
                .filter(|_| message.number(libc::IFLA_LINK_NETNSID).is_none()),
            is_bridge: message.link_kind() == "bridge",
        }
    }
}
