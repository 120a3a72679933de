//! The Host Identity Protocol, version 2 ([RFC 7401], [RFC 7402]), with mobility and multihoming
//! (RFC 8046, RFC 8047), rendezvous (RFC 8003, RFC 8004) and NAT traversal (RFC 9028), and with no
//! I/O of its own.
//!
//! An [`Endpoint`] holds one host's associations. The caller feeds it datagrams, commands and the
//! time, then drains [`Event`]s: datagrams to send, ESP keys to install and news about peers.
//! Cryptography and randomness come in through the traits in [`crypto`]; the `hip-crypto` crate
//! implements them, and `hip-esp` protects the data.
//!
//! [`packet`] and [`param`] read and write packets without an endpoint:
//!
//! ```
//! use hip_wire::packet::{Builder, Packet, PacketType};
//! use hip_wire::{DhGroup, Hit, param::DhGroupList};
//!
//! let initiator: Hit = "2001:22::1".parse()?;
//! let responder: Hit = "2001:22::2".parse()?;
//! let mut i1 = Builder::new(PacketType::I1, initiator, responder);
//! i1.push(&DhGroupList(vec![DhGroup::P256]));
//! let bytes = i1.finish()?;
//!
//! let packet = Packet::parse(&bytes)?;
//! assert_eq!(packet.require::<DhGroupList>()?.0, [DhGroup::P256]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [RFC 7401]: https://www.rfc-editor.org/rfc/rfc7401
//! [RFC 7402]: https://www.rfc-editor.org/rfc/rfc7402

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod crypto;
pub mod packet;
pub mod param;

mod dns;
mod endpoint;
mod error;
mod hit;
mod ids;
mod keymat;
mod network;
mod path;
mod relay;
mod time;

pub use dns::{DnsRecord, DnsRecordError};
pub use endpoint::{
    Accept, AssociationStatus, Chacha20, CloseReason, Config, Difficulty, Endpoint, Event,
    Keepalive, LocatorState, LocatorStatus, MoveCause, PathReason, PeerConfig, Received,
    Registration, Role, Sent, Service, Stage, State,
};
pub use error::{DropReason, Error, Failure, Hint};
pub use hit::{Hit, HitError, HostIdentity};
pub use ids::{
    CandidateKind, DhGroup, EspSuite, HiAlgorithm, HipCipher, HitSuite, NatMode, NotifyType,
    RegFailure, RegType,
};
pub use keymat::{Keymat, SaKeys, Secret};
pub use network::{Network, Source};
pub use path::{ESP_PROTOCOL, HIP_PROTOCOL, Path, Transmit, Transport, UDP_PORT, UdpPayload};
pub use relay::{DataRelay, RelayRules};
pub use time::Instant;
