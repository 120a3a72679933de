//! An entry of a routing table.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteProtocol, RouteType,
};

use super::{PROTOCOL, family};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Route {
    pub(crate) table: u32,
    pub(crate) network: IpNet,
    pub(crate) metric: u32,
    pub(crate) target: Target,
    pub(crate) source: Option<IpAddr>,
    pub(crate) mtu: Option<u32>,
    /// Who has made it.
    pub(crate) protocol: RouteProtocol,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    Link(u32),
    Unreachable,
    /// The lookup goes on with the next routing rule.
    Throw,
    /// This host, or nowhere.
    Other,
}

impl Route {
    pub(crate) fn new(table: u32, network: IpNet, metric: u32, target: Target) -> Self {
        Self { table, network, metric, target, source: None, mtu: None, protocol: PROTOCOL }
    }

    /// A route replaces another with the same key.
    pub(crate) fn key(&self) -> (u32, IpNet, u32) {
        (self.table, self.network, self.metric)
    }

    /// Gives one route for each next hop.
    pub(super) fn parse(message: &RouteMessage) -> Vec<Self> {
        let header = &message.header;
        let mut destination: IpAddr = match header.address_family {
            AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
            AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => return Vec::new(),
        };
        let (mut table, mut metric, mut source, mut mtu) = (header.table.into(), 0, None, None);
        let mut links = Vec::new();
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Destination(address) => {
                    destination = ip(address).unwrap_or(destination)
                }
                RouteAttribute::PrefSource(address) => source = ip(address),
                RouteAttribute::Table(number) => table = *number,
                RouteAttribute::Priority(number) => metric = *number,
                RouteAttribute::Oif(index) => links.push(*index),
                RouteAttribute::MultiPath(hops) => {
                    links.extend(hops.iter().map(|hop| hop.interface_index))
                }
                RouteAttribute::Metrics(metrics) => {
                    mtu = metrics.iter().find_map(|metric| match metric {
                        RouteMetric::Mtu(mtu @ 1..) => Some(*mtu),
                        _ => None,
                    })
                }
                _ => {}
            }
        }
        let Ok(network) = IpNet::new(destination, header.destination_prefix_length) else {
            return Vec::new();
        };
        let protocol = header.protocol;
        let route = |target| Self { table, network, metric, target, source, mtu, protocol };
        match header.kind {
            RouteType::Unicast => links.into_iter().map(Target::Link).map(route).collect(),
            RouteType::Unreachable => vec![route(Target::Unreachable)],
            RouteType::Throw => vec![route(Target::Throw)],
            _ => vec![route(Target::Other)],
        }
    }

    pub(super) fn message(&self) -> RouteMessage {
        let mut message = RouteMessage::default();
        let header = &mut message.header;
        header.address_family = family(self.network.addr().is_ipv4());
        (header.destination_prefix_length, header.protocol) =
            (self.network.prefix_len(), self.protocol);
        message.attributes = vec![
            RouteAttribute::Table(self.table),
            RouteAttribute::Destination(self.network.addr().into()),
            RouteAttribute::Priority(self.metric),
        ];
        header.kind = match self.target {
            Target::Link(index) => {
                message.attributes.push(RouteAttribute::Oif(index));
                RouteType::Unicast
            }
            Target::Unreachable => RouteType::Unreachable,
            Target::Throw => RouteType::Throw,
            Target::Other => RouteType::Unspec,
        };
        let source = self.source.map(|source| RouteAttribute::PrefSource(source.into()));
        let mtu = self.mtu.map(|mtu| RouteAttribute::Metrics(vec![RouteMetric::Mtu(mtu)]));
        message.attributes.extend(source.into_iter().chain(mtu));
        message
    }
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(v4) => Some(v4.into()),
        RouteAddress::Inet6(v6) => Some(v6.into()),
        _ => None,
    }
}
