//! A running host of the Host Identity Protocol.
//!
//! A [`Node`] owns the endpoint, the peers, their names and the leases. It sees the world through two
//! traits: the [`Network`] underneath, which carries its packets, and the [`Device`] above, through
//! which applications send theirs. Other tasks talk to it through a [`Handle`].
//!
//! This crate's Rust API is not stable yet.

#![forbid(unsafe_code)]

mod address_writes;
mod aliases;
mod compat;
mod describe;
mod gateway;
mod handle;
mod keylog;
mod metrics;
mod names;
mod node;
mod peers;
mod platform;
mod policy;
mod probes;
mod reload;
mod reporter;
mod rescan;
mod routes;
mod setup;
mod shutdown;
mod status;
mod store;
mod subscribers;
mod waiters;

pub use self::handle::{Handle, Stopped};
pub use self::node::Node;
pub use self::platform::{Assigned, Datagram, Device, HostNetworks, Input, Network, TunnelChange};
pub use self::reload::Reload;
pub use self::setup::Setup;
