//! The kernel's links, addresses, routes and packet filter, all by netlink.

pub(crate) mod guard;
pub(crate) mod interface;
pub(crate) mod routing;

mod netlink;
