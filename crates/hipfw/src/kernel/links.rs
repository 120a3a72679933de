//! Which interfaces face the clients. A bridge and its ports have different names in different hooks.

use std::io;

use hip_service::netlink::Netlink;
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkInfo, LinkMessage};
use netlink_sys::protocols::NETLINK_ROUTE;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Links {
    /// Those in the config, and the ports of the bridges among them.
    pub(super) clients: Vec<String>,
    /// The bridges that have such a port.
    pub(super) bridges: Vec<String>,
    /// Named in the config, but absent.
    pub(crate) missing: Vec<String>,
}

#[derive(Default)]
struct Link {
    index: u32,
    name: String,
    controller: Option<u32>,
    is_bridge: bool,
}

impl Links {
    pub(crate) fn read(named: &[String]) -> io::Result<Self> {
        let query = (Message::GetLink(LinkMessage::default()), NLM_F_DUMP);
        let replies = Netlink::open(NETLINK_ROUTE)?.request([query])?;
        let all: Vec<Link> = replies.into_iter().filter_map(Link::new).collect();
        let missing = named.iter().filter(|&name| all.iter().all(|link| link.name != *name));
        let mut links = Self {
            clients: named.to_vec(),
            bridges: Vec::new(),
            missing: missing.cloned().collect(),
        };
        for bridge in all.iter().filter(|link| link.is_bridge) {
            let ports = all.iter().filter(|link| link.controller == Some(bridge.index));
            let ports: Vec<&String> = ports.map(|port| &port.name).collect();
            let is_named = named.contains(&bridge.name);
            if is_named || ports.iter().any(|port| named.contains(port)) {
                links.bridges.push(bridge.name.clone());
            }
            links.clients.extend(
                ports.into_iter().filter(|port| is_named && !named.contains(port)).cloned(),
            );
        }
        Ok(links)
    }
}

impl Link {
    fn new(message: Message) -> Option<Self> {
        let Message::NewLink(message) = message else { return None };
        let mut link = Self { index: message.header.index, ..Self::default() };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Controller(index) => link.controller = Some(index),
                LinkAttribute::LinkInfo(info) => {
                    link.is_bridge = info.contains(&LinkInfo::Kind(InfoKind::Bridge))
                }
                _ => {}
            }
        }
        Some(link)
    }
}
