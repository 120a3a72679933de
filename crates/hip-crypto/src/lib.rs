//! The cryptography of the Host Identity Protocol, for [`hip_wire`].
//!
//! [`DefaultProvider`] brings the hashes, ciphers, groups and signature checks, and an
//! [`Identity`] is a host's private key.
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
//!
//! # Features
//!
//! With none, the crate is `no_std` and pure Rust, and has ECDSA and ECDH on P-256, SHA-384 and
//! AES-CBC. That is enough to talk to a peer with the default kind of identity and settings.
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `full` | yes | The next five. |
//! | `rsa` | yes | RSA identities, our own and peers'. |
//! | `p384` | yes | Identities on P-384, our own and peers', and Diffie-Hellman group 8. |
//! | `p521` | yes | Group 9. |
//! | `modp` | yes | Groups 3, 4 and 11. |
//! | `pem` | yes | `Identity::from_pem` and `Identity::to_pem`. |
//! | `post-quantum` | yes | ML-KEM-768, and with it hybrid keys. |
//! | `std` | yes | `SystemRandom`. |
//! | `fast` | yes | Tables for P-256, and vector instructions for puzzles. It turns `std` on. |
//! | `ring` | yes | Faster signatures, from C and assembly. |
//! | `graviola` | yes | Faster P-256 on x86-64 and aarch64, except at `opt-level` "s" and "z". It turns `std` on. |
//! | `compat` | no | The module `v1`, for peers of HIP version 1. |
//! | `aws-lc` | no | Faster curves of all three sizes, at the price of a long build. |

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[cfg(feature = "aws-lc")]
mod aws_lc;
mod cipher;
mod ecdh;
#[cfg(graviola)]
mod graviola;
mod hash;
mod identity;
#[cfg(feature = "post-quantum")]
mod kem;
#[cfg(feature = "modp")]
mod modp;
#[cfg(feature = "fast")]
mod puzzle;
mod random;
#[cfg(feature = "compat")]
pub mod v1;

use hip_wire::crypto::{Cipher, CryptoError, Group, Hash, Provider};
use hip_wire::{DhGroup, HipCipher, HitSuite, HostIdentity};

#[cfg(feature = "pem")]
pub use identity::Pem;
pub use identity::{Identity, KeyAlgorithm, KeyError};
#[cfg(feature = "std")]
pub use random::{RandomError, SystemRandom};

/// SEC 1's mark of an uncompressed point, which DIFFIE_HELLMAN leaves out.
const UNCOMPRESSED: u8 = 4;

/// HIT suites 1 and 2; RSA and ECDSA; groups 3, 4, 7, 8, 9 and 11; ML-KEM-768; AES-CBC.
///
/// It lacks what the [features](crate#features) leave out.
#[derive(Clone, Copy, Debug, Default)]
pub struct DefaultProvider;

impl Provider for DefaultProvider {
    fn hash(&self, suite: HitSuite) -> Option<&'static dyn Hash> {
        match suite {
            #[cfg(feature = "rsa")]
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
            #[cfg(feature = "modp")]
            DhGroup::MODP1536 => Some(&modp::MODP1536),
            #[cfg(feature = "modp")]
            DhGroup::MODP2048 => Some(&modp::MODP2048),
            #[cfg(feature = "modp")]
            DhGroup::MODP3072 => Some(&modp::MODP3072),
            DhGroup::P256 => Some(&ecdh::P256),
            #[cfg(feature = "p384")]
            DhGroup::P384 => Some(&ecdh::P384),
            #[cfg(feature = "p521")]
            DhGroup::P521 => Some(&ecdh::P521),
            _ => None,
        }
    }

    #[cfg(feature = "post-quantum")]
    fn kem(&self, id: hip_wire::KemId) -> Option<&'static dyn hip_wire::crypto::Kem> {
        (id == hip_wire::KemId::ML_KEM_768).then_some(&kem::MlKem768)
    }

    fn verify(
        &self,
        signer: &HostIdentity,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CryptoError> {
        identity::verify(signer, message, signature)
    }

    #[cfg(feature = "compat")]
    fn v1(&self) -> Option<&dyn Provider> {
        Some(&v1::Algorithms)
    }
}
