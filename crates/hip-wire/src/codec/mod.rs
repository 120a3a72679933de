//! Parses and builds HIP packets (RFC 7401 §5), with no need for an [`Endpoint`](crate::Endpoint).
//!
//! - [`packet::Packet`] is a view of received bytes. It reads the header and the parameters, and
//!   verifies MACs and signatures.
//! - [`packet::Builder`] assembles a packet, and adds its MAC and signature.
//! - [`param`] has a type for each parameter, and the trait [`param::Parameter`] for your own.
//!
//! A packet here begins with the HIP header. In UDP, four zero bytes come before it and its checksum
//! is zero (RFC 9028 §5.1). On raw IP, fill in the [`packet::checksum`].
//!
//! The codec checks a packet's structure, and not the protocol's rules. It will build an I1 with any
//! parameters, and it parses packets of unknown types and versions. No input makes the parser panic.
//!
//! # Build a packet
//!
//! This is the I1 of RFC 7401, appendix C, with its checksum for raw IPv4.
//!
//! ```
//! use hip_wire::DhGroup;
//! use hip_wire::codec::packet::{self, Builder, PacketType};
//! use hip_wire::codec::param::DhGroupList;
//!
//! let (sender, receiver) = ("2001:20::1".parse()?, "2001:20::2".parse()?);
//! let mut i1 = Builder::new(PacketType::I1, sender, receiver)
//!     .push(&DhGroupList(vec![DhGroup(3), DhGroup(4), DhGroup(8)]))
//!     .finish()?;
//!
//! let checksum = packet::checksum("192.0.2.1".parse()?, "192.0.2.2".parse()?, &i1);
//! i1[4..6].copy_from_slice(&checksum.to_be_bytes());
//! assert_eq!(i1[..6], [0x3b, 0x05, 0x01, 0x21, 0xf1, 0xce]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Parse and verify a packet
//!
//! A packet is authentic if its sender's HIT is the hash of a key, and that key has signed it. Both
//! checks are needed. The cryptography comes from a [`Provider`](crate::crypto::Provider), here that
//! of the `hip-crypto` crate.
//!
//! ```
//! use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
//! use hip_wire::codec::packet::{Builder, Packet, PacketType};
//! use hip_wire::codec::param::{HostId, Puzzle};
//! use hip_wire::crypto::Signer;
//! use hip_wire::{DropReason, HostIdentity};
//!
//! fn puzzle_difficulty(received: &[u8]) -> Result<u8, DropReason> {
//!     let r1 = Packet::parse(received)?;
//!     let key = HostIdentity::from(r1.require::<HostId>()?);
//!     r1.verify_sender(&DefaultProvider, &key)?;
//!     r1.verify_signature(&DefaultProvider, &key)?;
//!     Ok(r1.require::<Puzzle>()?.difficulty)
//! }
//!
//! // A real R1 has more parameters than these two.
//! let mut random = SystemRandom::new()?;
//! let responder = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random)?;
//! let mut r1 = Builder::new(PacketType::R1, responder.hit(), "2001:22::1".parse()?)
//!     .push(&Puzzle { difficulty: 10, lifetime: 37, opaque: [1, 2], i: &[7; 48] })
//!     .push(&HostId::from(responder.identity()))
//!     .presign(&responder, &mut random)?
//!     .finish()?;
//! assert_eq!(puzzle_difficulty(&r1), Ok(10));
//!
//! // This byte is the puzzle's difficulty.
//! r1[44] = 0;
//! assert_eq!(puzzle_difficulty(&r1), Err(DropReason::BadSignature));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Add a parameter of your own
//!
//! Implement [`Parameter`](param::Parameter) for it. The types from 32768 to 49151 are for private
//! use, and this crate has taken a few at the start of that range. Choose an even type, so that a host
//! which does not know the parameter ignores it (RFC 7401 §5.2.1).
//!
//! ```
//! use hip_wire::codec::packet::{Builder, Packet, PacketType};
//! use hip_wire::codec::param::{ParamType, Parameter, Seq};
//!
//! #[derive(Debug, PartialEq)]
//! struct Battery {
//!     percent: u8,
//! }
//!
//! impl Parameter<'_> for Battery {
//!     const TYPE: ParamType = ParamType(40_000);
//!
//!     fn read(contents: &[u8]) -> Option<Self> {
//!         let &[percent @ 0..=100] = contents else { return None };
//!         Some(Self { percent })
//!     }
//!
//!     fn write(&self, out: &mut Vec<u8>) {
//!         out.push(self.percent);
//!     }
//! }
//!
//! let bytes = Builder::new(PacketType::UPDATE, "2001:22::1".parse()?, "2001:22::2".parse()?)
//!     .push(&Battery { percent: 80 })
//!     .push(&Seq(1))
//!     .finish()?;
//!
//! let update = Packet::parse(&bytes)?;
//! assert_eq!(update.get()?, Some(Battery { percent: 80 }));
//!
//! // The builder has sorted the parameters by type.
//! let types: Vec<_> = update.tlvs().map(|tlv| tlv.kind()).collect();
//! assert_eq!(types, [ParamType::SEQ, Battery::TYPE]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Stability
//!
//! This module follows semantic versioning. A parameter's struct has the fields that its RFC gives it,
//! so it does not grow, and you can write it as a literal. The enums, the errors and the lists of known
//! numbers will grow.

pub(crate) mod format;
pub mod packet;
pub mod param;
