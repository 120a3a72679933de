//! The node's two traits, on Linux.

pub(crate) mod block;
mod device;
mod forwarding;
mod network;
#[cfg(feature = "nat64")]
mod routers;
mod start;

pub(crate) use self::device::TunDevice;
pub(crate) use self::network::LinuxNetwork;
pub(crate) use self::start::Opened;
