//! The cryptography of the Host Identity Protocol, for [`hip_wire`].
//!
//! [`DefaultProvider`] brings the hashes, ciphers, groups and signature checks, and an
//! [`Identity`] is a host's private key. Without the default features the crate is `no_std` and
//! pure Rust.
//!
//! ```
//! # #[cfg(feature = "std")] {
//! use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
//! use hip_wire::{Config, Endpoint};
//!
//! let mut random = SystemRandom::new()?;
//! let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random)?;
//! let hit = identity.hit();
//! let endpoint = Endpoint::new(Config::default(), DefaultProvider, identity, random)?;
//! assert_eq!(endpoint.hit(), hit);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[cfg(feature = "aws-lc")]
mod aws_lc;
mod cipher;
mod ecdh;
mod hash;
mod identity;
mod modp;
mod puzzle;
mod random;

use hip_wire::crypto::{Cipher, CryptoError, Group, Hash, Provider};
use hip_wire::{DhGroup, HipCipher, HitSuite, HostIdentity};

pub use identity::{Identity, KeyAlgorithm, KeyError};
#[cfg(feature = "std")]
pub use random::{RandomError, SystemRandom};

/// HIT suites 1 and 2; RSA and ECDSA; groups 3, 4, 7, 8, 9 and 11; AES-CBC.
#[derive(Clone, Copy, Debug, Default)]
pub struct DefaultProvider;

impl Provider for DefaultProvider {
    fn hash(&self, suite: HitSuite) -> Option<&'static dyn Hash> {
        match suite {
            HitSuite::RSA_SHA256 => Some(&hash::SHA256),
            HitSuite::ECDSA_SHA384 => Some(&hash::SHA384),
            _ => None,
        }
    }

    fn cipher(&self, id: HipCipher) -> Option<&'static dyn Cipher> {
        match id {
            HipCipher::AES128_CBC => Some(&cipher::AES128),
            HipCipher::AES256_CBC => Some(&cipher::AES256),
            _ => None,
        }
    }

    fn group(&self, id: DhGroup) -> Option<&'static dyn Group> {
        match id {
            DhGroup::MODP1536 => Some(&modp::MODP1536),
            DhGroup::MODP2048 => Some(&modp::MODP2048),
            DhGroup::MODP3072 => Some(&modp::MODP3072),
            DhGroup::P256 => Some(&ecdh::P256),
            DhGroup::P384 => Some(&ecdh::P384),
            DhGroup::P521 => Some(&ecdh::P521),
            _ => None,
        }
    }

    fn verify(
        &self,
        signer: &HostIdentity,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CryptoError> {
        identity::verify(signer, message, signature)
    }
}
