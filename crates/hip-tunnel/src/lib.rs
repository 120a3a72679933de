//! The data path of the Host Identity Protocol, without I/O: IP packets in, datagrams out, and back.
//!
//! A [`Tunnel`] takes the events of a [`hip_wire::Endpoint`] and keeps the ESP keys, the paths and
//! the packets that wait for an association. It writes its results to an [`Output`]. [`Queues`] is a
//! ready-made one; a caller that batches its system calls implements the trait.
//!
//! ```
//! use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
//! use hip_tunnel::{Options, Queues, Tunnel};
//! use hip_wire::{Config, Endpoint, Hit, Instant, PeerConfig};
//!
//! let mut random = SystemRandom::new()?;
//! let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random)?;
//! let mut endpoint = Endpoint::new(Config::default(), DefaultProvider, identity, random)?;
//! let (peer, address): (Hit, _) = ("2001:22::2".parse()?, "192.0.2.2:10500".parse()?);
//! let now = Instant::ZERO;
//! endpoint.set_peer(now, peer, PeerConfig::at(address))?;
//!
//! let (mut tunnel, mut queues) = (Tunnel::new(endpoint.hit(), Options::default()), Queues::default());
//! let header = hip_esp::beet::header(endpoint.hit(), peer, 253, 5, 0);
//! tunnel.send(now, &[&header[..], b"hello"].concat(), &mut queues);
//!
//! // After each call to either of the two, drain the events.
//! while let Some(event) = tunnel.poll_event(now, &mut endpoint, &mut queues)? {
//!     println!("{event:?}");
//! }
//! // The packet waits, and has started a base exchange. This datagram is I1.
//! assert_eq!(queues.datagrams[0].0.remote, address);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Of the datagrams that arrive, give HIP packets to the endpoint and ESP to [`Tunnel::receive`];
//! [`hip_wire::UdpPayload`] tells them apart. If the endpoint lives on another thread, use
//! [`Tunnel::handle_event`] and [`Tunnel::poll_notice`] in place of [`Tunnel::poll_event`].
//!
//! Sealing and opening happen in place, with no allocation, lock or dynamic dispatch. Only packets
//! that wait, follow a pause, are translated, fragmented, rejected or handed to another shard are copied to the heap.
//!
//! # Features
//!
//! All are on by default. With none, the crate carries IPv6 packets between HITs and needs only `alloc`.
//!
//! | Feature | Adds |
//! |---|---|
//! | `aliases` | IPv4 aliases for HITs. It needs `std`. |
//! | `deferred` | Leaving the cipher's work to other threads, so that one peer can use several cores. |
//! | `filter` | The `allow` rules. |
//! | `fragments` | Fragments inside ESP, for a path that is narrower than IPv6's minimum MTU. |
//! | `icmp` | ICMP errors, to applications and to other hosts, and [probes](Probe). |
//! | `messages` | [Messages](Notice::Message) between the two hosts' daemons. It is off by default. |
//! | `offload` | Segmentation and coalescing, for a TUN device with virtio headers. |
//! | `rebinding` | A reply goes to a peer's new address too, before that is verified. |
//! | `relay` | A data relay's forwarding. |
//! | `resend` | TCP's last retransmission goes out again when a dead path has been replaced. |
//! | `routes` | Ordinary IP packets in tunnel mode. |
//! | `shards` | Several tunnels that share the peers, one for each thread. |
//! | `std` | Hash tables in place of sorted vectors, which are slow with thousands of peers. |

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]
// A feature that is off removes its methods, and the linker then drops the code behind them.
#![cfg_attr(not(feature = "default"), allow(dead_code, unused_imports))]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

// The hidden modules serve hipfw and the fuzz targets.
#[cfg(feature = "aliases")]
#[doc(hidden)]
pub mod alias;
#[doc(hidden)]
pub mod filter;
#[doc(hidden)]
pub mod icmp;
#[doc(hidden)]
pub mod ip;
#[doc(hidden)]
pub mod offload;

mod address;
mod counters;
mod device;
mod message;
mod notices;
mod output;
mod pending;
mod policy;
mod prefix_map;
mod probe;
mod rejection;
mod routes;
mod rule;
mod sa;
mod shard;
mod tunnel;

pub use address::{OwnHits, is_ordinary, parse_network};
#[cfg(feature = "aliases")]
#[doc(inline)]
pub use alias::AliasTable;
pub use counters::{Counters, Drops, Report, Traffic};
pub use notices::Notice;
#[doc(inline)]
pub use offload::{Coalescing, MAX_FRAME_LEN, MAX_PARTS, VIRTIO_HEADER_LEN};
pub use output::{Arrival, Egress, Output, Queues, SocketMatch, Unsealed};
pub use policy::{Lookup, Policy, RuleSet, Rules};
pub use prefix_map::PrefixMap;
pub use probe::Probe;
pub use rejection::Rejection;
pub use routes::RouteChange;
pub use rule::{AllowRule, Destination, Ports, Zone};
pub use shard::{Handoff, Shard};
pub use tunnel::{Batch, Options, Tunnel};

/// Peers choose some of the keys, so the hash is std's keyed one, or there is none.
#[cfg(feature = "std")]
type Table<K, V> = std::collections::HashMap<K, V>;
#[cfg(not(feature = "std"))]
type Table<K, V> = litemap::LiteMap<K, V>;
