//! The node's two traits, on Linux.

pub(crate) mod block;
mod device;
mod forwarding;
mod network;

pub(crate) use self::device::{TunDevice, ensure_pool_is_free};
pub(crate) use self::network::{LinuxNetwork, Process, open_relay};
