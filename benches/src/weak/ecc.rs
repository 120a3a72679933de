//! ECDH and ECDSA on any of the small curves.

use std::marker::PhantomData;

use ecdsa::{EcdsaCurve, Signature, hazmat};
use elliptic_curve::sec1::{FromSec1Point, ModulusSize, ToSec1Point};
use elliptic_curve::{CurveArithmetic, Generate, NonZeroScalar, PublicKey, SecretKey};
use hip_wire::crypto::{CryptoError, DhKey, Group, Random, Signer};
use hip_wire::{HiAlgorithm, HostIdentity, Secret};
use sha2::{Digest, Sha384};

use super::rng;

pub(crate) trait Small:
    EcdsaCurve<FieldBytesSize: ModulusSize>
    + CurveArithmetic<AffinePoint: FromSec1Point<Self> + ToSec1Point<Self>>
{
}

impl Small for super::curves::p160::Curve {}
impl Small for super::curves::p192::Curve {}
impl Small for super::curves::p224::Curve {}

pub(crate) struct Ecdh<C>(pub(crate) PhantomData<C>);

/// Its public value is the point alone, and its identity the point after a curve label of our own.
pub(crate) struct Key<C: Small>(SecretKey<C>, HostIdentity);

impl<C: Small> Key<C> {
    pub(crate) fn generate() -> Self {
        let secret = SecretKey::<C>::generate_from_rng(&mut rng());
        let point = secret.public_key().to_sec1_point(false);
        let label = [0xff, secret.to_bytes().len() as u8];
        Self(
            secret,
            HostIdentity {
                algorithm: HiAlgorithm::ECDSA,
                key: [&label, point.as_bytes()].concat(),
            },
        )
    }
}

impl<C: Small> Group for Ecdh<C> {
    fn generate(&self, _: &mut dyn Random) -> Result<Box<dyn DhKey>, CryptoError> {
        Ok(Box::new(Key::<C>::generate()))
    }
}

impl<C: Small> DhKey for Key<C> {
    fn public_value(&self) -> &[u8] {
        &self.1.key[2..]
    }

    fn agree(&self, peer_value: &[u8]) -> Result<Secret, CryptoError> {
        Ok(Secret::new(self.0.diffie_hellman(&public_key(peer_value)?).raw_secret_bytes()))
    }
}

impl<C: Small> Signer for Key<C> {
    fn identity(&self) -> &HostIdentity {
        &self.1
    }

    fn sign(&self, message: &[u8], _: &mut dyn Random) -> Result<Vec<u8>, CryptoError> {
        let nonce = NonZeroScalar::<C>::generate_from_rng(&mut rng());
        let signed =
            hazmat::sign_prehashed(&self.0.to_nonzero_scalar(), &nonce, &Sha384::digest(message));
        signed
            .map(|(signature, _)| signature.to_bytes().to_vec())
            .map_err(|_| CryptoError::SigningFailed)
    }
}

pub(crate) fn verify<C: Small>(
    point: &[u8],
    message: &[u8],
    signature: &[u8],
) -> Result<(), CryptoError> {
    let key = public_key::<C>(point)?.to_projective();
    Signature::<C>::from_slice(signature)
        .and_then(|signature| hazmat::verify_prehashed(&key, &Sha384::digest(message), &signature))
        .map_err(|_| CryptoError::InvalidSignature)
}

fn public_key<C: Small>(point: &[u8]) -> Result<PublicKey<C>, CryptoError> {
    PublicKey::from_sec1_bytes(point).map_err(|_| CryptoError::InvalidKey)
}
