//! ESP for the Host Identity Protocol (RFC 4303, RFC 7402), with no allocation per packet.
//!
//! A [`Sealer`] and an [`Opener`] are the two ends of one security association. They work in
//! place, with 64-bit sequence numbers. [`beet`] strips and restores the IPv6 header, which does
//! not travel.
//!
//! ```
//! use hip_esp::{Opener, Sealer};
//! use hip_wire::{EspSuite, SaKeys, Secret};
//!
//! // An endpoint's events bring the real keys.
//! let keys = || SaKeys::new(0x1234, EspSuite::AES128_GCM, Secret::new(&[7; 20]), Secret::new(&[]));
//! let (mut sealer, mut opener) = (Sealer::new(keys())?, Opener::new(keys())?);
//!
//! let mut buffer = [0; 64];
//! buffer[sealer.layout().header_len()..][..5].copy_from_slice(b"hello");
//! let len = sealer.seal(&mut buffer, 5, 17)?;
//!
//! let opened = opener.open(&mut buffer[..len])?;
//! assert_eq!((opened.next_header, &buffer[opened.payload]), (17, &b"hello"[..]));
//! # Ok::<(), hip_esp::Error>(())
//! ```
//!
//! # Features
//!
//! `ring`, on by default, takes AES-GCM and ChaCha20-Poly1305 from that crate's assembly. Without
//! it the crate is pure Rust, and has the same suites. `compat`, off by default, adds ESP for peers
//! with a [`Compat`](hip_wire::Compat). `deferred`, off by default, lets other threads do the cipher's work.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod beet;

mod aead;
mod cbc_hmac;
#[cfg(feature = "deferred")]
mod deferred;
mod layout;
mod replay;
mod sa;
mod transform;

#[cfg(feature = "deferred")]
pub use deferred::{Decryption, Deferred};
pub use layout::Layout;
pub use replay::REPLAY_WINDOW;
pub use sa::{Opened, Opener, Sealer, spi};

/// The Next Header of a dummy packet, which the receiver discards (RFC 4303 §2.6).
pub const DUMMY: u8 = 59;

/// Why keys or a packet were refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Unsupported suite, or keys of the wrong length.
    #[error("unsupported suite, or keys of the wrong length")]
    BadKeys,
    /// The buffer is too small for the sealed packet.
    #[error("the buffer is too small for the sealed packet")]
    BufferTooSmall,
    /// The sequence numbers, or the bytes that the keys may protect, are used up.
    #[error("the keys have protected as much as they may")]
    Exhausted,
    /// Malformed ESP packet.
    #[error("malformed ESP packet")]
    Malformed,
    /// The packet has been seen before.
    #[error("seen before")]
    Replayed,
    /// The packet is forged, damaged or older than the replay window.
    #[error("the packet is forged, damaged or older than the replay window")]
    BadIcv,
    /// The bytes are not a whole IPv6 packet.
    #[error("not a whole IPv6 packet")]
    NotIpv6,
    /// The source is not this host's HIT.
    #[error("the source is not this host's HIT")]
    ForeignSource,
    /// The destination is not a HIT.
    #[error("the destination is not a HIT")]
    NotForHit,
}

impl Error {
    /// A stable name for counters.
    pub const fn label(self) -> &'static str {
        match self {
            Self::BadKeys => "bad_keys",
            Self::BufferTooSmall => "too_large",
            Self::Exhausted => "exhausted",
            Self::Malformed => "malformed",
            Self::Replayed => "replayed",
            Self::BadIcv => "bad_icv",
            Self::NotIpv6 => "not_ipv6",
            Self::ForeignSource => "foreign_source",
            Self::NotForHit => "not_for_hit",
        }
    }
}
