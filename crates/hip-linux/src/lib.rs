//! What our daemons need of a Linux host: netlink, nftables, confinement and systemd.
//!
//! An [`Inventory`] is what the kernel has, and [`Settings`] are what the config and the leases ask
//! for. A pure function turns the two into a plan, and the [`Reconciler`] applies the difference.
//!
//! This crate's Rust API serves our programs alone, and is not stable.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only our own programs use it")]

pub mod confine;
pub mod conntrack;
pub mod firewall;
pub mod netlink;
pub mod nftables;
pub mod sysctl;
pub mod systemd;
pub mod timer;

mod interface;
mod inventory;
mod network;
mod pinning;
mod plan;
mod reconciler;
mod rtnetlink;
mod settings;

pub use self::interface::{is_hipd_running, is_left_interface, remove_left_interfaces};
pub use self::inventory::Inventory;
pub use self::network::KernelNetwork;
pub use self::plan::{
    Coverage, is_forwarding, known_networks, local_networks, routed_name_servers,
};
pub use self::reconciler::{Reconciler, Report};
pub use self::rtnetlink::Routing;
pub use self::settings::{Settings, Tunnel};

/// Packets from a socket with this `SO_MARK` go round the tunnel, whatever is routed to peers.
pub const BYPASS_MARK: u32 = 0x0400_0000;

/// The name of all our nftables tables.
pub const TABLE_NAME: &str = "hipd";

/// A TUN device that nobody reads and that outlives hipd. Routed networks lead here when hip0 is
/// down or gone. An `unreachable` route would also cut the connections that came in clear, since Linux needs
/// some route before nftables can mark their replies.
const SINK: &str = "hipd-block";
