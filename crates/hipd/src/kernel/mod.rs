//! The kernel's links, addresses, routes and packet filter, all by netlink.

pub(crate) mod guard;
pub(crate) mod interface;
pub(crate) mod inventory;
pub(crate) mod network;
pub(crate) mod routing;
pub(crate) mod socket_table;
pub(crate) mod tunnel;

mod alias_route;
mod message;
