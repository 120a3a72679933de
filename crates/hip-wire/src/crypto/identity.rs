//! A host's public key, and the HIT that follows from it.

use alloc::vec::Vec;

use super::{CryptoError, Provider};
use crate::{HiAlgorithm, Hit};

/// RFC 7401 §3.2.
pub(crate) const ORCHID_CONTEXT: [u8; 16] =
    0xF0EF_F02F_BFF4_3D0F_E793_0C3C_6E61_74EA_u128.to_be_bytes();
const ORCHID_HASH_LEN: usize = 12;

/// A host's public key, as the HOST_ID parameter carries it (RFC 7401 §5.2.9).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostIdentity {
    /// What kind of key this is.
    pub algorithm: HiAlgorithm,
    /// The Host Identity field. The HIT is hashed from exactly these bytes.
    pub key: Vec<u8>,
}

impl HostIdentity {
    /// An ECDSA key on P-256, from the big-endian x and y of its point.
    ///
    /// It has the HIT that `hip-crypto` gives the same key.
    pub fn ecdsa_p256(x_and_y: &[u8; 64]) -> Self {
        // The curve's label, and SEC 1's mark of an uncompressed point.
        Self { algorithm: HiAlgorithm::ECDSA, key: [&[0, 1, 4][..], x_and_y].concat() }
    }

    /// Derives the HIT (RFC 7343 §2).
    pub fn hit(&self, provider: &dyn Provider) -> Result<Hit, CryptoError> {
        let suite = self.algorithm.hit_suite().ok_or(CryptoError::Unsupported)?;
        let hash = provider.hash(suite).ok_or(CryptoError::Unsupported)?;
        let digest = hash.digest(&[&ORCHID_CONTEXT, &self.key]);
        let start = digest.len().saturating_sub(ORCHID_HASH_LEN) / 2;
        let middle = digest.get(start..start + ORCHID_HASH_LEN).ok_or(CryptoError::Unsupported)?;
        let mut octets = Hit::PREFIX.octets();
        octets[3] |= suite.0;
        octets[4..].copy_from_slice(middle);
        Ok(Hit::from_octets(octets))
    }
}
