//! RSA with 1024 bits, which ring refuses, from the rsa crate.

use crypto_primes::{Flavor, random_prime};
use hip_crypto::v1;
use hip_wire::crypto::{CryptoError, Random, Signer};
use hip_wire::{HiAlgorithm, HostIdentity};
use rsa::pkcs8::{EncodePrivateKey, LineEnding};
use rsa::traits::PublicKeyParts;
use rsa::{BoxedUint, PrivateKey, PublicKey};
use sha2::Sha256;

use super::rng;

/// The exponent's length, 65537, and the modulus (RFC 3110 §2).
pub(crate) const IDENTITY_LEN: usize = 4 + 128;

pub(crate) struct Key(PrivateKey, HostIdentity);

impl Key {
    pub(crate) fn generate() -> Self {
        let key = PrivateKey::new(&mut rng(), 1024).expect("the size is valid");
        let public = [&[3], &*key.e_bytes(), &*key.n_bytes()].concat();
        Self(key, HostIdentity { algorithm: HiAlgorithm::RSA, key: public })
    }
}

/// The rsa crate picks no primes for so short a key.
pub(crate) fn key_of_512_bits() -> PrivateKey {
    let prime = || loop {
        let prime: BoxedUint = random_prime(&mut rng(), Flavor::Any, 256);
        // With both top bits set, the product has all 512.
        if prime.bit(254).to_bool() {
            return prime;
        }
    };
    let attempt = || PrivateKey::from_p_q(prime(), prime(), 65_537u64.into()).ok();
    // The exponent divides p - 1 or q - 1 once in 32,768 attempts.
    (0..4).find_map(|_| attempt()).expect("the primes suit the exponent")
}

pub(crate) fn key_of_version_1() -> v1::Identity {
    let pem = Key::generate().0.to_pkcs8_pem(LineEnding::LF).expect("the key is valid");
    v1::Identity::from_pem(&pem).expect("the key is valid")
}

impl Signer for Key {
    fn identity(&self) -> &HostIdentity {
        &self.1
    }

    fn sign(&self, message: &[u8], _: &mut dyn Random) -> Result<Vec<u8>, CryptoError> {
        self.0
            .pss_sign_with_rng::<Sha256, _>(&mut rng(), message)
            .map_err(|_| CryptoError::SigningFailed)
    }
}

pub(crate) fn verify(identity: &[u8], message: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
    let [exponent, modulus] =
        [&identity[1..4], &identity[4..]].map(BoxedUint::from_be_slice_vartime);
    let key = PublicKey::new(modulus, exponent).map_err(|_| CryptoError::InvalidKey)?;
    key.pss_verify::<Sha256>(message, signature).map_err(|_| CryptoError::InvalidSignature)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_of_512_bits_is_valid() {
        let key = key_of_512_bits();
        key.validate().unwrap();
        assert_eq!(key.n().bit_width(), 512);
    }
}
