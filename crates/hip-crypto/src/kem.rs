//! ML-KEM-768 (FIPS 203).

use alloc::boxed::Box;
use alloc::vec::Vec;

use hip_wire::Secret;
use hip_wire::crypto::{CryptoError, Kem, KemKey, Random};
use ml_kem::ml_kem_768::{DecapsulationKey, EncapsulationKey};
use ml_kem::{Decapsulate, Encapsulate, Generate, KeyExport, SharedKey};
use zeroize::Zeroize;

use crate::random::Rng;

pub(crate) struct MlKem768;

struct Key(DecapsulationKey);

impl Kem for MlKem768 {
    fn key_len(&self) -> usize {
        1184
    }

    fn ciphertext_len(&self) -> usize {
        1088
    }

    fn generate(&self, random: &mut dyn Random) -> Result<(Vec<u8>, Box<dyn KemKey>), CryptoError> {
        let key = DecapsulationKey::generate_from_rng(&mut Rng(random));
        Ok((key.encapsulation_key().to_bytes().to_vec(), Box::new(Key(key))))
    }

    fn encapsulate(
        &self,
        key: &[u8],
        random: &mut dyn Random,
    ) -> Result<(Vec<u8>, Secret), CryptoError> {
        // These are the type check and the modulus check of §7.2.
        let key = key.try_into().map_err(|_| CryptoError::InvalidLength)?;
        let key = EncapsulationKey::new(key).map_err(|_| CryptoError::InvalidKey)?;
        let (ciphertext, mut secret) = key.encapsulate_with_rng(&mut Rng(random));
        Ok((ciphertext.to_vec(), take(&mut secret)))
    }
}

impl KemKey for Key {
    fn decapsulate(&self, ciphertext: &[u8]) -> Result<Secret, CryptoError> {
        // Of the checks of §7.3 only this one applies, since the key never leaves our memory.
        let ciphertext = ciphertext.try_into().map_err(|_| CryptoError::InvalidLength)?;
        Ok(take(&mut self.0.decapsulate(ciphertext)))
    }
}

fn take(bytes: &mut SharedKey) -> Secret {
    let secret = Secret::new(bytes);
    bytes.as_mut_slice().zeroize();
    secret
}
