//! hip0 outlives hipd, so that a restart takes no address or route from the applications.

use std::io;

use hip_wire::Hit;

use crate::netlink::LinkMessage;
use crate::rtnetlink::Routing;

/// The alias by which we know our interface, whatever its name.
pub(crate) const ALIAS: &str = "hipd";

/// Whether some hipd has the HITs of this network namespace. Two would undo each other's state.
pub fn is_hipd_running() -> io::Result<bool> {
    let mut routing = Routing::open()?;
    let route = routing.lookup(Hit::PREFIX.into(), None, None);
    let routed_to = route.filter(|it| it.prefix_len == Hit::PREFIX_LEN).map(|it| it.interface);
    let is_ours = |link: &LinkMessage| link.alias() == ALIAS || Some(link.index) == routed_to;
    Ok(routing.links()?.iter().any(|link| is_ours(link) && link.has_carrier()))
}

pub fn is_left_interface(name: &str) -> io::Result<bool> {
    Ok(Routing::open()?.links()?.iter().any(|link| is_left(link) && link.name() == name))
}

pub fn remove_left_interfaces(is_unwanted: &dyn Fn(&str) -> bool) -> io::Result<()> {
    let mut routing = Routing::open()?;
    let links = routing.links()?;
    let mut unwanted = links.iter().filter(|link| is_left(link) && is_unwanted(&link.name()));
    unwanted.try_for_each(|link| routing.remove_link(link.index))
}

/// A TUN device has a carrier while some process reads it.
pub(crate) fn is_left(link: &LinkMessage) -> bool {
    link.alias() == ALIAS && !link.has_carrier()
}
