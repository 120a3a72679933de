//! What the protocol asks of its cryptography. The `hip-crypto` crate is the usual provider.

pub(crate) mod identity;

use alloc::boxed::Box;
use alloc::vec::Vec;

use crate::{DhGroup, HipCipher, HitSuite, HostIdentity, KemId, Secret};

/// The algorithms that a host can use, by their ids on the wire.
pub trait Provider: Send + Sync {
    /// The hash of a HIT suite. Peers of the other suites are refused.
    fn hash(&self, suite: HitSuite) -> Option<&'static dyn Hash>;

    /// A cipher for the ENCRYPTED parameter.
    fn cipher(&self, id: HipCipher) -> Option<&'static dyn Cipher>;

    /// A Diffie-Hellman group.
    fn group(&self, id: DhGroup) -> Option<&'static dyn Group>;

    /// A key encapsulation mechanism. With none, all keys are classical.
    fn kem(&self, _id: KemId) -> Option<&'static dyn Kem> {
        None
    }

    /// Checks a signature in its wire format (RFC 7401 §5.2.14).
    fn verify(
        &self,
        signer: &HostIdentity,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CryptoError>;

    /// What [`Compat::Hipv1`](crate::Compat::Hipv1) needs: a provider whose hash is SHA-1 for every
    /// suite, and which checks the signatures of RFC 5201 §5.2.11.
    #[doc(hidden)]
    fn v1(&self) -> Option<&dyn Provider> {
        None
    }
}

/// A suite's hash and what is built on it. Where input comes in parts, they are concatenated.
pub trait Hash: Send + Sync {
    /// The length of a digest: at least 20 bytes.
    fn output_len(&self) -> usize;

    /// The plain hash.
    fn digest(&self, parts: &[&[u8]]) -> Vec<u8>;

    /// The untruncated HMAC.
    fn hmac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8>;

    /// Fills `output` by HKDF's extract and expand (RFC 5869).
    fn hkdf(
        &self,
        salt: &[u8],
        secret: &[u8],
        info: &[u8],
        output: &mut [u8],
    ) -> Result<(), CryptoError>;

    /// Searches at most `tries` values of `j` for one that solves a puzzle (RFC 7401 §6.3).
    ///
    /// Returns whether `j` now makes the hash of `prefix | j` end in `difficulty` zero bits. If
    /// not, `j` is where a further search should start.
    fn solve_puzzle(&self, prefix: &[u8], j: &mut [u8], difficulty: u8, tries: u32) -> bool;
}

/// A block cipher in CBC mode, without padding.
pub trait Cipher: Send + Sync {
    /// The length of the key.
    fn key_len(&self) -> usize;

    /// The length of a block and of the IV: from 1 to 255 bytes.
    fn block_len(&self) -> usize;

    /// Encrypts whole blocks in place.
    fn encrypt(&self, key: &[u8], iv: &[u8], blocks: &mut [u8]) -> Result<(), CryptoError>;

    /// Decrypts whole blocks in place.
    fn decrypt(&self, key: &[u8], iv: &[u8], blocks: &mut [u8]) -> Result<(), CryptoError>;
}

/// A Diffie-Hellman group.
pub trait Group: Send + Sync {
    /// Makes a key pair.
    fn generate(&self, random: &mut dyn Random) -> Result<Box<dyn DhKey>, CryptoError>;
}

/// A Diffie-Hellman key pair. It serves many agreements: one R1 goes to many Initiators.
pub trait DhKey: Send + Sync {
    /// The public value in its wire format (RFC 7401 §5.2.7).
    fn public_value(&self) -> &[u8];

    /// Validates the peer's public value and computes Kij, at the group's full width.
    fn agree(&self, peer_value: &[u8]) -> Result<Secret, CryptoError>;
}

/// A key encapsulation mechanism. Its keys and ciphertexts have from 1 to 2048 bytes.
pub trait Kem: Send + Sync {
    /// The length of an encapsulation key.
    fn key_len(&self) -> usize;

    /// The length of a ciphertext.
    fn ciphertext_len(&self) -> usize;

    /// Makes an encapsulation key, and the private key that goes with it.
    fn generate(&self, random: &mut dyn Random) -> Result<(Vec<u8>, Box<dyn KemKey>), CryptoError>;

    /// Validates the peer's encapsulation key, and returns a ciphertext with the secret in it.
    fn encapsulate(
        &self,
        key: &[u8],
        random: &mut dyn Random,
    ) -> Result<(Vec<u8>, Secret), CryptoError>;
}

/// The private key of a KEM. It serves one ciphertext.
pub trait KemKey: Send + Sync {
    /// The secret in a ciphertext. One that was made for another key gives an unrelated secret.
    fn decapsulate(&self, ciphertext: &[u8]) -> Result<Secret, CryptoError>;
}

/// The holder of a host's private key, which may be a secure element.
pub trait Signer: Send {
    /// The public key.
    fn identity(&self) -> &HostIdentity;

    /// Signs `message` in the wire format of RFC 7401 §5.2.14.
    fn sign(&self, message: &[u8], random: &mut dyn Random) -> Result<Vec<u8>, CryptoError>;
}

/// A cryptographically secure source of random bytes.
pub trait Random: Send {
    /// Overwrites all of `bytes`.
    fn fill(&mut self, bytes: &mut [u8]);

    /// Whether the bytes are the operating system's, so that a [`Signer`] may as well draw its own there.
    fn is_system(&self) -> bool {
        false
    }
}

/// Why a provider refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CryptoError {
    /// The provider lacks this algorithm, curve or key size.
    #[error("unsupported algorithm or key size")]
    Unsupported,
    /// A key or public value is malformed, or outside its group.
    #[error("invalid key")]
    InvalidKey,
    /// An input has a length that the algorithm does not take.
    #[error("invalid length")]
    InvalidLength,
    /// The signature does not verify.
    #[error("invalid signature")]
    InvalidSignature,
    /// The private key could not be used.
    #[error("signing failed")]
    SigningFailed,
}

/// Whether `digest` ends in at least `difficulty` zero bits, as a puzzle's solution must.
#[inline]
pub fn ends_in_zero_bits(digest: &[u8], difficulty: u8) -> bool {
    let mut missing = u32::from(difficulty);
    for &byte in digest.iter().rev() {
        if byte != 0 || missing <= 8 {
            return byte.trailing_zeros() >= missing;
        }
        missing -= 8;
    }
    false
}
