//! DSA with 1024 and 160 bits, in the formats of RFC 2536.

use crypto_bigint::BoxedUint;
use dsa::signature::hazmat::{PrehashVerifier, RandomizedPrehashSigner};
use dsa::{Components, KeySize, Signature, SigningKey, VerifyingKey};
use hip_wire::crypto::{CryptoError, Random, Signer};
use hip_wire::{HiAlgorithm, HostIdentity};
use sha2::{Digest, Sha256};

use super::rng;

const SIZE_CODE: u8 = 8;
const SHORT: usize = 20;
const LONG: usize = 128;

pub(crate) struct Key(SigningKey, HostIdentity);

impl Key {
    /// With new parameters, as the thesis's figures include them.
    pub(crate) fn generate() -> Self {
        #[allow(deprecated, reason = "this size is what the papers measured")]
        let Ok(components) =
            Components::try_generate_from_rng_with_key_size(&mut rng(), KeySize::DSA_1024_160);
        let Ok(key) =
            SigningKey::try_generate_from_rng_with_components(&mut rng(), components.clone());
        let numbers: [(&BoxedUint, usize); 4] = [
            (components.q(), SHORT),
            (components.p(), LONG),
            (components.g(), LONG),
            (key.verifying_key().y(), LONG),
        ];
        let public = encode(&numbers);
        Self(key, HostIdentity { algorithm: HiAlgorithm::DSA, key: public })
    }
}

fn encode(numbers: &[(&BoxedUint, usize)]) -> Vec<u8> {
    let mut encoded = vec![SIZE_CODE];
    for &(number, len) in numbers {
        let bytes = number.to_be_bytes();
        encoded.extend(&bytes[bytes.len() - len..]);
    }
    encoded
}

fn decode<const N: usize>(mut bytes: &[u8], lengths: [usize; N]) -> Option<[BoxedUint; N]> {
    bytes.split_off_first().filter(|_| bytes.len() == lengths.iter().sum())?;
    Some(
        lengths.map(|len| {
            BoxedUint::from_be_slice_vartime(bytes.split_off(..len).unwrap_or_default())
        }),
    )
}

impl Signer for Key {
    fn identity(&self) -> &HostIdentity {
        &self.1
    }

    fn sign(&self, message: &[u8], _: &mut dyn Random) -> Result<Vec<u8>, CryptoError> {
        let signature = self.0.sign_prehash_with_rng(&mut rng(), &Sha256::digest(message));
        let signature = signature.map_err(|_| CryptoError::SigningFailed)?;
        Ok(encode(&[(signature.r(), SHORT), (signature.s(), SHORT)]))
    }
}

pub(crate) fn verify(identity: &[u8], message: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
    let check = || {
        let ([q, p, g, y], [r, s]) =
            (decode(identity, [SHORT, LONG, LONG, LONG])?, decode(signature, [SHORT; 2])?);
        let key =
            VerifyingKey::from_components(Components::from_components(p, q, g).ok()?, y).ok()?;
        key.verify_prehash(&Sha256::digest(message), &Signature::from_components(r, s)?).ok()
    };
    check().ok_or(CryptoError::InvalidSignature)
}
