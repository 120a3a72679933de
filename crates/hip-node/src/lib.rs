//! Sockets over the Host Identity Protocol in any tokio program, with no root, TUN device or config file.
//!
//! A [`Node`] is a whole HIP host with a TCP/IP stack of its own. Its address is its [`Hit`], the hash of
//! its public key. Its streams are encrypted, tell who is at the other end, and last when either end moves.
//! The peer may be another node, or any program on a host with hipd.
//!
//! ```
//! use hip_node::Node;
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let server = Node::builder().address([127, 0, 0, 1].into()).accept_anyone().start().await?;
//! let listener = server.listen(8080)?;
//!
//! let address = format!("127.0.0.1:{}", server.port());
//! let client = Node::builder().address([127, 0, 0, 1].into());
//! let client = client.peer("board", server.hit(), address).start().await?;
//! let mut stream = client.connect("board", 8080).await?;
//! stream.write_all(b"hello").await?;
//! stream.shutdown().await?;
//!
//! let (mut accepted, caller) = listener.accept().await?;
//! let mut text = String::new();
//! accepted.read_to_string(&mut text).await?;
//! assert_eq!((caller.hit, text.as_str()), (client.hit(), "hello"));
//!
//! client.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! A peer reaches every port at which the node listens, and nothing else on its host.
//!
//! The items that these pages show follow semantic versioning. They need the feature `sockets`, which is
//! on by default. The hidden ones serve hipd, and may change.

#![forbid(unsafe_code)]

mod address_writes;
mod aliases;
mod compat;
mod describe;
mod driver;
mod gateway;
mod handle;
#[cfg_attr(not(feature = "post-quantum"), path = "without_kem_pins.rs")]
mod kem_pins;
mod keylog;
mod metrics;
mod names;
#[cfg(feature = "nat64")]
mod nat64;
mod nat64_prefix;
#[cfg(feature = "networks")]
mod networks;
mod peers;
mod platform;
mod policy;
#[cfg(feature = "port-mapping")]
mod port_mapping;
mod probes;
mod reload;
mod reporter;
mod rescan;
mod restart;
mod routes;
mod setup;
mod shutdown;
#[cfg(feature = "sockets")]
mod sockets;
mod status;
mod store;
mod subscribers;
mod waiters;
mod websockets;
#[cfg(not(feature = "nat64"))]
mod without_nat64;
#[cfg(not(feature = "networks"))]
mod without_networks;
#[cfg(not(feature = "port-mapping"))]
mod without_port_mapping;

pub use hip_wire::{Hit, PostQuantum};

#[cfg(feature = "nat64")]
#[doc(hidden)]
pub use self::nat64::advertised_prefixes;
#[cfg(feature = "networks")]
#[doc(hidden)]
pub use self::networks::simulation;
#[cfg(feature = "sockets")]
#[doc(hidden)]
pub use self::sockets::Dialer;
#[cfg(feature = "sockets")]
pub use self::sockets::{
    Address, Builder, Event, Events, Node, Peer, TcpListener, TcpStream, UdpSocket,
};
#[cfg(not(feature = "nat64"))]
use self::without_nat64 as nat64;
#[cfg(not(feature = "networks"))]
use self::without_networks as networks;
#[cfg(not(feature = "port-mapping"))]
use self::without_port_mapping as port_mapping;
// A `Driver` owns the endpoint, the peers, their names and the leases. It sees the world through two
// traits: the `Network` underneath and the `Device` above. Other tasks talk to it through a `Handle`.
#[doc(hidden)]
pub use self::{
    driver::Driver,
    handle::{Handle, Stopped},
    nat64_prefix::Nat64Prefix,
    platform::{Assigned, Datagram, Device, HostNetworks, Input, Network, TunnelChange},
    reload::Reload,
    setup::Setup,
};
