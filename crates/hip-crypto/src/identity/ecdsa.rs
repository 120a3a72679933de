//! ECDSA identities. HIT suite 2 hashes with SHA-384 on both curves; a signature is r, then s.

use alloc::vec::Vec;

use hip_wire::crypto::{CryptoError, Random};
#[cfg(not(feature = "aws-lc"))]
use p256::ecdsa::signature::hazmat::PrehashVerifier;
use p256::ecdsa::signature::hazmat::RandomizedPrehashSigner;
use p256::elliptic_curve::Generate;
use sha2::{Digest, Sha384};

use crate::random::Rng;

/// The curve labels of RFC 7401 §5.2.9.
const P256_LABEL: [u8; 2] = [0, 1];
const P384_LABEL: [u8; 2] = [0, 2];
const UNCOMPRESSED: u8 = 4;

pub(super) enum EcdsaKey {
    P256(p256::ecdsa::SigningKey),
    P384(p384::ecdsa::SigningKey),
}

impl EcdsaKey {
    pub(super) fn generate_p256(random: &mut dyn Random) -> Self {
        Self::P256(Generate::generate_from_rng(&mut Rng(random)))
    }

    pub(super) fn generate_p384(random: &mut dyn Random) -> Self {
        Self::P384(Generate::generate_from_rng(&mut Rng(random)))
    }

    /// The label, 0x04, x and y. The HIT is hashed from this, so it can never change.
    pub(super) fn public_field(&self) -> Vec<u8> {
        match self {
            Self::P256(key) => {
                [&P256_LABEL, key.verifying_key().to_sec1_point(false).as_bytes()].concat()
            }
            Self::P384(key) => {
                [&P384_LABEL, key.verifying_key().to_sec1_point(false).as_bytes()].concat()
            }
        }
    }

    #[cfg(feature = "aws-lc")]
    pub(super) fn for_aws_lc(&self) -> Option<crate::aws_lc::Signer> {
        use zeroize::Zeroizing;

        let (make, point) = (crate::aws_lc::Signer::new, &self.public_field()[P256_LABEL.len()..]);
        match self {
            Self::P256(key) => make(&Zeroizing::new(key.to_bytes()), point),
            Self::P384(key) => make(&Zeroizing::new(key.to_bytes()), point),
        }
    }

    pub(super) fn sign(
        &self,
        message: &[u8],
        random: &mut dyn Random,
    ) -> Result<Vec<u8>, CryptoError> {
        let (digest, rng) = (Sha384::digest(message), &mut Rng(random));
        let signature = match self {
            Self::P256(key) => {
                key.sign_prehash_with_rng(rng, &digest).map(|s: p256::ecdsa::Signature| s.to_vec())
            }
            Self::P384(key) => {
                key.sign_prehash_with_rng(rng, &digest).map(|s: p384::ecdsa::Signature| s.to_vec())
            }
        };
        signature.map_err(|_| CryptoError::SigningFailed)
    }
}

pub(super) fn verify(
    public_field: &[u8],
    message: &[u8],
    signature: &[u8],
) -> Result<(), CryptoError> {
    match public_field.split_first_chunk() {
        Some((&P256_LABEL, point)) => verify_p256(&sec1_point(point, 32)?, message, signature),
        Some((&P384_LABEL, point)) => verify_p384(&sec1_point(point, 48)?, message, signature),
        Some(_) => Err(CryptoError::Unsupported),
        None => Err(CryptoError::InvalidKey),
    }
}

/// RFC 6090 defines no prefix for a point, so a bare x and y are taken too.
fn sec1_point(point: &[u8], coordinate_len: usize) -> Result<Vec<u8>, CryptoError> {
    match point {
        _ if point.len() == 2 * coordinate_len => Ok([&[UNCOMPRESSED], point].concat()),
        [UNCOMPRESSED, xy @ ..] if xy.len() == 2 * coordinate_len => Ok(point.to_vec()),
        _ => Err(CryptoError::InvalidKey),
    }
}

#[cfg(any(feature = "ring", feature = "aws-lc"))]
fn verify_p256(point: &[u8], message: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
    #[cfg(feature = "aws-lc")]
    use aws_lc_rs::signature::{ECDSA_P256_SHA384_ASN1, UnparsedPublicKey};
    #[cfg(not(feature = "aws-lc"))]
    use ring::signature::{ECDSA_P256_SHA384_ASN1, UnparsedPublicKey};

    let signature =
        p256::ecdsa::Signature::from_slice(signature).map_err(|_| CryptoError::InvalidSignature)?;
    // Both have this pair of curve and hash only for DER signatures.
    let key = UnparsedPublicKey::new(&ECDSA_P256_SHA384_ASN1, point);
    key.verify(message, signature.to_der().as_bytes()).map_err(|_| CryptoError::InvalidSignature)
}

#[cfg(not(any(feature = "ring", feature = "aws-lc")))]
fn verify_p256(point: &[u8], message: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
    let key =
        p256::ecdsa::VerifyingKey::from_sec1_bytes(point).map_err(|_| CryptoError::InvalidKey)?;
    p256::ecdsa::Signature::from_slice(signature)
        .and_then(|signature| key.verify_prehash(&Sha384::digest(message), &signature))
        .map_err(|_| CryptoError::InvalidSignature)
}

#[cfg(feature = "aws-lc")]
fn verify_p384(point: &[u8], message: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
    use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};

    let key = UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, point);
    key.verify(message, signature).map_err(|_| CryptoError::InvalidSignature)
}

#[cfg(not(feature = "aws-lc"))]
fn verify_p384(point: &[u8], message: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
    let key =
        p384::ecdsa::VerifyingKey::from_sec1_bytes(point).map_err(|_| CryptoError::InvalidKey)?;
    p384::ecdsa::Signature::from_slice(signature)
        .and_then(|signature| key.verify_prehash(&Sha384::digest(message), &signature))
        .map_err(|_| CryptoError::InvalidSignature)
}
