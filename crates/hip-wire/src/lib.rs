//! The Host Identity Protocol, version 2 ([RFC 7401], [RFC 7402]), with mobility and multihoming
//! (RFC 8046, RFC 8047), rendezvous (RFC 8003, RFC 8004) and NAT traversal (RFC 9028), and with no
//! I/O of its own.
//!
//! An [`Endpoint`] holds one host's associations. The caller feeds it datagrams, commands and the
//! time, then drains [`Event`]s: datagrams to send, ESP keys to install and reports about peers.
//! Cryptography and randomness come in through the traits in [`crypto`]; the `hip-crypto` crate
//! implements them, and `hip-esp` protects the data.
//!
//! ```
//! use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
//! use hip_wire::{Config, Endpoint, Event, Hit, Instant, PeerConfig};
//!
//! let mut random = SystemRandom::new()?;
//! let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random)?;
//! let mut endpoint = Endpoint::new(Config::default(), DefaultProvider, identity, random)?;
//!
//! let (peer, address): (Hit, _) = ("2001:22::2".parse()?, "192.0.2.2:10500".parse()?);
//! let now = Instant::ZERO;
//! endpoint.set_peer(now, peer, PeerConfig::at(address))?;
//! endpoint.connect(now, peer)?;
//!
//! // After each call, drain the events. One of these is I1, for the caller's UDP socket.
//! let mut sent_to = Vec::new();
//! while let Some(event) = endpoint.poll_event() {
//!     if let Event::Transmit(transmit) = event {
//!         sent_to.push(transmit.path.remote);
//!     }
//! }
//! assert_eq!(sent_to, [address]);
//!
//! // Then wait for a datagram, but no longer than this: I1 may have to be sent again.
//! assert!(endpoint.poll_timeout() > Some(now));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To parse and build packets without an endpoint, see [`codec`].
//!
//! In the source tree, `docs/how-to/embed.md` explains the whole loop, and `examples/` has programs
//! and a firmware image that run it.
//!
//! # Features
//!
//! | Feature | Default | Does |
//! |---|---|---|
//! | `post-quantum` | yes | Adds a KEM to the key exchange, if the provider has one: see [`PostQuantum`]. |
//! | `quick-recovery` | yes | Gets an I1 through a flood, and leaves a dead uplink, sooner than a retransmission would. |
//! | `server` | yes | Lets the host be a rendezvous or relay server. |
//! | `traversal` | yes | Lets it register with such servers, and reach peers through a relay. |
//! | `compat` | no | Lets it talk to HIPv1 and cutehip: see [`Compat`]. |
//! | `small-tables` | no | Keeps tables in sorted vectors: less code and memory, but slow with thousands of peers. |
//!
//! # Stability
//!
//! What these pages show follows semantic versioning. The items that are hidden from them serve this
//! project's own programs, and may change in any release.
//!
//! Types marked `#[non_exhaustive]` will grow, and so will the lists of known numbers such as
//! [`DhGroup`]. A trait gains only methods that have a default. A new [`Event`] that a caller must
//! act on comes only with a setting that the caller turns on, so unknown events may be ignored.
//!
//! [RFC 7401]: https://www.rfc-editor.org/rfc/rfc7401
//! [RFC 7402]: https://www.rfc-editor.org/rfc/rfc7402

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod codec;
pub mod crypto;
#[doc(hidden)]
pub mod placeholder;

#[cfg(feature = "compat")]
mod compat;
mod dialect;
mod dns;
mod endpoint;
mod error;
mod hit;
mod ids;
mod keymat;
mod network;
mod path;
mod profile;
mod rate_limit;
mod relay;
mod secret;
mod table;
mod time;

pub use codec::format::Compat;
#[doc(inline)]
pub use codec::packet::ParseError;
#[doc(inline)]
pub use codec::param::{InnerAddresses, ParamType};
pub use crypto::identity::HostIdentity;
#[doc(hidden)]
pub use dialect::{Dialect, Updates};
pub use dns::{DnsRecord, DnsRecordError};
pub use endpoint::{
    Accept, AssociationStatus, Chacha20, CloseReason, Config, Difficulty, Endpoint, Event,
    Keepalive, LocatorState, LocatorStatus, MoveCause, PathReason, PeerConfig, PostQuantum,
    Received, Registration, RelayCause, Role, Sent, Service, Stage, State,
};
pub use error::{DropReason, Error, Failure, Hint};
pub use hit::{Hit, HitError};
pub use ids::{CandidateKind, ESP_PROTOCOL, HIP_PROTOCOL, NatMode, RegType, UDP_PORT};
pub use ids::{DhGroup, EspSuite, HiAlgorithm, HipCipher, HitSuite, KemId, NotifyType, RegFailure};
#[doc(hidden)]
pub use keymat::Keymat;
pub use keymat::SaKeys;
pub use network::{Network, Source};
pub use path::{Path, Transmit, Transport, UdpPayload};
#[doc(hidden)]
pub use profile::Profile;
pub use rate_limit::RateLimiter;
pub use relay::{DataRelay, RelayRules};
pub use secret::Secret;
pub use time::Instant;
