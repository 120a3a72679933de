//! ECDSA identities. HIT suite 2 hashes with SHA-384 on both curves; a signature is r, then s.

use alloc::vec::Vec;

use hip_wire::Secret;
use hip_wire::crypto::{CryptoError, Random};
use p256::ecdsa::signature::hazmat::RandomizedPrehashSigner;
use p256::elliptic_curve::Generate;
use sha2::{Digest, Sha384};
use zeroize::Zeroizing;

use super::KeyError;
use crate::UNCOMPRESSED;
use crate::random::Rng;

/// The curve labels of RFC 7401 §5.2.9.
const P256_LABEL: [u8; 2] = [0, 1];
#[cfg(feature = "p384")]
const P384_LABEL: [u8; 2] = [0, 2];

pub(super) enum EcdsaKey {
    P256(p256::ecdsa::SigningKey),
    #[cfg(feature = "p384")]
    P384(p384::ecdsa::SigningKey),
}

impl EcdsaKey {
    pub(super) fn generate_p256(random: &mut dyn Random) -> Self {
        Self::P256(Generate::generate_from_rng(&mut Rng(random)))
    }

    #[cfg(feature = "p384")]
    pub(super) fn generate_p384(random: &mut dyn Random) -> Self {
        Self::P384(Generate::generate_from_rng(&mut Rng(random)))
    }

    pub(super) fn from_scalar(scalar: &[u8]) -> Result<Self, KeyError> {
        let key = match scalar.len() {
            32 => p256::ecdsa::SigningKey::from_slice(scalar).map(Self::P256),
            #[cfg(feature = "p384")]
            48 => p384::ecdsa::SigningKey::from_slice(scalar).map(Self::P384),
            #[cfg(not(feature = "p384"))]
            48 => return Err(KeyError::LeftOut),
            _ => return Err(KeyError::Damaged),
        };
        key.map_err(|_| KeyError::Damaged)
    }

    pub(super) fn scalar(&self) -> Secret {
        match self {
            Self::P256(key) => Secret::new(&Zeroizing::new(key.to_bytes())),
            #[cfg(feature = "p384")]
            Self::P384(key) => Secret::new(&Zeroizing::new(key.to_bytes())),
        }
    }

    /// The label, 0x04, x and y. The HIT is hashed from this, so it can never change.
    pub(super) fn public_field(&self) -> Vec<u8> {
        match self {
            Self::P256(key) => {
                [&P256_LABEL, key.verifying_key().to_sec1_point(false).as_bytes()].concat()
            }
            #[cfg(feature = "p384")]
            Self::P384(key) => {
                [&P384_LABEL, key.verifying_key().to_sec1_point(false).as_bytes()].concat()
            }
        }
    }

    #[cfg(feature = "aws-lc")]
    pub(super) fn for_aws_lc(&self) -> Option<crate::aws_lc::Signer> {
        crate::aws_lc::Signer::new(self.scalar().expose(), &self.public_field()[P256_LABEL.len()..])
    }

    pub(super) fn sign(
        &self,
        message: &[u8],
        random: &mut dyn Random,
    ) -> Result<Vec<u8>, CryptoError> {
        #[cfg(graviola)]
        #[allow(irrefutable_let_patterns, reason = "a build may have no other curve")]
        if let Self::P256(key) = self
            && let Some(signature) = crate::graviola::sign(key, message, random)
        {
            return Ok(signature);
        }
        let (digest, rng) = (Sha384::digest(message), &mut Rng(random));
        let signature = match self {
            Self::P256(key) => {
                key.sign_prehash_with_rng(rng, &digest).map(|s: p256::ecdsa::Signature| s.to_vec())
            }
            #[cfg(feature = "p384")]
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
        #[cfg(feature = "p384")]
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
    use p256::ecdsa::signature::hazmat::PrehashVerifier;

    let key = p256::ecdsa::VerifyingKey::from(crate::ecdh::public_key(&point[1..])?);
    p256::ecdsa::Signature::from_slice(signature)
        .and_then(|signature| key.verify_prehash(&Sha384::digest(message), &signature))
        .map_err(|_| CryptoError::InvalidSignature)
}

#[cfg(all(feature = "p384", feature = "aws-lc"))]
fn verify_p384(point: &[u8], message: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
    use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};

    let key = UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, point);
    key.verify(message, signature).map_err(|_| CryptoError::InvalidSignature)
}

#[cfg(all(feature = "p384", not(feature = "aws-lc")))]
fn verify_p384(point: &[u8], message: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
    use p384::ecdsa::signature::hazmat::PrehashVerifier;

    let key = p384::ecdsa::VerifyingKey::from(crate::ecdh::public_key(&point[1..])?);
    p384::ecdsa::Signature::from_slice(signature)
        .and_then(|signature| key.verify_prehash(&Sha384::digest(message), &signature))
        .map_err(|_| CryptoError::InvalidSignature)
}
