//! What ordinary IP inside associations needs of the kernel: inner addresses, routes, rules and NAT.

mod connections;
mod forwarding;
mod rules;

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::kernel::message::Message;
use hip_control::config::Gateway;
use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::{
    RouteAttribute, RouteMessage, RouteMetric, RouteProtocol, RouteScope, RouteType,
};

pub(crate) use self::connections::forget_connections_of;
use super::alias_route::Link;
use super::interface::{MIN_MTU, wait_until_bindable};
use super::routing::{Routing, address_message};

const TABLE: u32 = 10500;
/// Marks our routes and rules. It is HIP's protocol number, which no routing daemon has.
const OWNER: RouteProtocol = RouteProtocol::Other(139);

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Plan {
    pub(crate) addresses: Vec<IpAddr>,
    /// The longest prefix first.
    pub(crate) routes: Vec<Route>,
    pub(crate) gateway: Option<Gateway>,
    pub(crate) aliases: Option<IpNet>,
    /// From which our outer packets come.
    pub(crate) ports: Vec<RangeInclusive<u16>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Route {
    pub(crate) network: IpNet,
    pub(crate) source: Option<IpAddr>,
    /// The source is a lease, and so the only one that the peer takes.
    pub(crate) is_leased: bool,
    /// Whether the network may begin connections through this host.
    pub(crate) forwards: bool,
}

#[derive(Default)]
pub(crate) struct Tunnel {
    /// With the MTU of its routes.
    applied: (Plan, u16),
    filter_error: Option<ErrorKind>,
    pub(crate) problem: Option<String>,
}

impl Tunnel {
    /// Also puts back what others have removed. What is in place causes no notification, and so no loop.
    pub(super) fn maintain(&mut self, routing: &mut Routing, link: &Link<'_>, plan: Plan) {
        if plan.routes.is_empty() && self.applied.0.routes.is_empty() {
            return;
        }
        // The inner IP header travels too.
        let mtu = (link.mtu - hip_esp::beet::HEADER_LEN as u16).max(MIN_MTU);
        let is_news = (&plan, mtu) != (&self.applied.0, self.applied.1);
        // Trying a failed table again would cause a notification, and so a loop.
        if is_news || !forwarding::has_filter() {
            self.filter_error =
                forwarding::filter(link.name, &plan, mtu).err().map(|error| error.kind());
        }
        let outcomes = [
            ("add the inner addresses", self.add_addresses(routing, link, &plan)),
            ("add the routes", self.add_routes(routing, link, &plan, mtu)),
            (
                "add the routing rules, which need Linux 4.17",
                rules::replace(routing, &self.applied.0, &plan),
            ),
            ("remove old routes", self.remove_others(routing, link, &plan, mtu)),
            ("turn forwarding on", forwarding::enable(&plan)),
            (
                "install all of the table `inet hipd`, which needs nftables with NAT",
                self.filter_error.map_or(Ok(()), |kind| Err(kind.into())),
            ),
        ];
        let lost =
            self.applied.0.addresses.iter().copied().filter(|old| !plan.addresses.contains(old));
        forget_connections_of(&lost.collect::<Vec<_>>()).ok();
        self.applied = (plan, mtu);
        self.problem = outcomes
            .into_iter()
            .find_map(|(task, outcome)| Some(format!("cannot {task}: {}", outcome.err()?)));
    }

    fn add_addresses(&self, routing: &mut Routing, link: &Link<'_>, plan: &Plan) -> io::Result<()> {
        plan.addresses.iter().try_for_each(|&address| {
            let message = address_message(link.index, address, IpNet::from(address).prefix_len());
            ensure(routing, Message::NewAddress(message))?;
            if let IpAddr::V6(v6) = address { wait_until_bindable(v6) } else { Ok(()) }
        })
    }

    fn add_routes(
        &self,
        routing: &mut Routing,
        link: &Link<'_>,
        plan: &Plan,
        mtu: u16,
    ) -> io::Result<()> {
        let (old, old_mtu) = &self.applied;
        // One that fails must not leave the others to go in clear.
        let outcomes: Vec<io::Result<()>> = (plan.routes.iter())
            .map(|route| match Message::NewRoute(route.message(link, mtu)) {
                message if *old_mtu == mtu && old.routes.contains(route) => {
                    ensure(routing, message)
                }
                message => routing.change(message, NLM_F_CREATE | NLM_F_REPLACE),
            })
            .collect();
        outcomes.into_iter().collect()
    }

    fn remove_others(
        &self,
        routing: &mut Routing,
        link: &Link<'_>,
        plan: &Plan,
        mtu: u16,
    ) -> io::Result<()> {
        let (old, old_mtu) = &self.applied;
        for route in
            old.routes.iter().filter(|old| plan.routes.iter().all(|new| new.network != old.network))
        {
            routing.change(Message::DelRoute(route.message(link, *old_mtu)), 0).ok();
        }
        for &address in old.addresses.iter().filter(|address| !plan.addresses.contains(address)) {
            routing.remove_address(link.index, address, IpNet::from(address).prefix_len()).ok();
            // An interface's last IPv4 address takes its routes with it.
            self.add_routes(routing, link, plan, mtu)?;
        }
        Ok(())
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        if !self.applied.0.routes.is_empty() {
            clean_up();
        }
    }
}

/// Removes what does not go with the interface.
pub(super) fn clean_up() {
    Routing::open().and_then(|mut routing| rules::remove_all(&mut routing)).ok();
    forwarding::remove_filter();
}

impl Route {
    fn message(&self, link: &Link<'_>, mtu: u16) -> RouteMessage {
        let mut route = RouteMessage::default();
        let header = &mut route.header;
        (header.address_family, header.destination_prefix_length) =
            (family(self.network), self.network.prefix_len());
        (header.protocol, header.kind, header.scope) =
            (OWNER, RouteType::Unicast, RouteScope::Universe);
        route.attributes = vec![
            RouteAttribute::Table(TABLE),
            RouteAttribute::Destination(self.network.addr().into()),
            RouteAttribute::Oif(link.index),
            RouteAttribute::Metrics(vec![RouteMetric::Mtu(mtu.into())]),
        ];
        route
            .attributes
            .extend(self.source.map(|source| RouteAttribute::PrefSource(source.into())));
        route
    }
}

fn family(network: IpNet) -> AddressFamily {
    if network.addr().is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn ensure(routing: &mut Routing, message: Message) -> io::Result<()> {
    match routing.change(message, NLM_F_CREATE | NLM_F_EXCL) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}
