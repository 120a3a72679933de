//! The elliptic curves from AWS-LC.

use alloc::boxed::Box;
use alloc::vec::Vec;

use aws_lc_rs::signature::{self, EcdsaKeyPair};
use aws_lc_rs::{agreement, digest};
use hip_wire::Secret;
use hip_wire::crypto::{CryptoError, DhKey};
use p256::elliptic_curve::{Curve, SecretKey};
use zeroize::Zeroizing;

use crate::UNCOMPRESSED;

struct Dh {
    secret: agreement::PrivateKey,
    public: Vec<u8>,
}

pub(crate) fn dh_key<C: Curve>(secret: SecretKey<C>) -> Result<Box<dyn DhKey>, CryptoError> {
    let scalar = Zeroizing::new(secret.to_bytes());
    let algorithm = match scalar.len() {
        32 => &agreement::ECDH_P256,
        48 => &agreement::ECDH_P384,
        _ => &agreement::ECDH_P521,
    };
    let secret = agreement::PrivateKey::from_private_key(algorithm, &scalar)
        .map_err(|_| CryptoError::InvalidKey)?;
    let public = secret.compute_public_key().map_err(|_| CryptoError::InvalidKey)?;
    Ok(Box::new(Dh { public: public.as_ref()[1..].to_vec(), secret }))
}

impl DhKey for Dh {
    fn public_value(&self) -> &[u8] {
        &self.public
    }

    fn agree(&self, peer_value: &[u8]) -> Result<Secret, CryptoError> {
        // AWS-LC checks that the point is on the curve.
        let point = agreement::UnparsedPublicKey::new(
            self.secret.algorithm(),
            [&[UNCOMPRESSED], peer_value].concat(),
        );
        agreement::agree(&self.secret, point, CryptoError::InvalidKey, |kij| Ok(Secret::new(kij)))
    }
}

pub(crate) struct Signer {
    key: EcdsaKeyPair,
    digest: &'static digest::Algorithm,
}

impl Signer {
    pub(crate) fn new(scalar: &[u8], point: &[u8]) -> Option<Self> {
        let (algorithm, digest) = match scalar.len() {
            32 => (&signature::ECDSA_P256_SHA256_FIXED_SIGNING, &digest::SHA256),
            _ => (&signature::ECDSA_P384_SHA384_FIXED_SIGNING, &digest::SHA384),
        };
        Some(Self {
            key: EcdsaKeyPair::from_private_key_and_public_key(algorithm, scalar, point).ok()?,
            digest,
        })
    }

    /// ECDSA takes as much of a digest as the curve is long, so for P-256 it can pass as SHA-256's.
    pub(crate) fn sign(&self, sha384: &[u8]) -> Result<Vec<u8>, CryptoError> {
        let leftmost =
            digest::Digest::import_less_safe(&sha384[..self.digest.output_len()], self.digest);
        let signature = leftmost.and_then(|digest| self.key.sign_digest(&digest));
        signature
            .map(|signature| signature.as_ref().to_vec())
            .map_err(|_| CryptoError::SigningFailed)
    }
}
