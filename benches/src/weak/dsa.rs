//! DSA with 1024 and 160 bits, in the formats of RFC 2536, and keys of the thesis's other sizes.

use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
use crypto_bigint::{BoxedUint, NonZero, Odd, RandomBits, Resize};
use crypto_primes::{Flavor, is_prime, random_prime};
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
    pub(crate) fn generate() -> Self {
        let key = generate(1024);
        let components = key.verifying_key().components();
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

/// With new parameters, as the thesis's figures include them.
pub(crate) fn generate(bits: u32) -> SigningKey {
    let of_size = |size| {
        let Ok(components) = Components::try_generate_from_rng_with_key_size(&mut rng(), size);
        components
    };
    let components = match bits {
        512 => components_of_512_bits(),
        #[allow(deprecated, reason = "this size is what the papers measured")]
        1024 => of_size(KeySize::DSA_1024_160),
        2048 => of_size(KeySize::DSA_2048_256),
        _ => panic!("the thesis has no DSA key of {bits} bits"),
    };
    let Ok(key) = SigningKey::try_generate_from_rng_with_components(&mut rng(), components);
    key
}

/// A prime q, a prime p that is 1 modulo 2q, and an element of order q. The dsa crate has no such size.
fn components_of_512_bits() -> Components {
    const BITS: u32 = 512;
    let q: BoxedUint = random_prime(&mut rng(), Flavor::Any, 8 * SHORT as u32);
    let wide_q = NonZero::new(q.clone().resize(BITS)).expect("q is prime");
    let step = NonZero::new(&*wide_q + &*wide_q).expect("q is prime");
    let p = loop {
        let random = BoxedUint::random_bits(&mut rng(), BITS);
        let p = &random - &random % &step + BoxedUint::one();
        if p.bit_width() == BITS && is_prime(Flavor::Any, &p) {
            break p;
        }
    };
    let modulus = BoxedMontyParams::new_vartime(Odd::new(p.clone()).expect("p is prime"));
    let cofactor = (&p - BoxedUint::one()) / &wide_q;
    // That is 1 for one p in 2^160.
    let g = BoxedMontyForm::new(BoxedUint::from(2u8).resize(BITS), &modulus).pow(&cofactor);
    Components::from_components_unchecked(p, q, g.retrieve()).expect("g is less than p")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_of_512_bits_signs() {
        let (key, hash) = (generate(512), Sha256::digest(b"this"));
        let signature = key.sign_prehash_with_rng(&mut rng(), &hash).unwrap();
        key.verifying_key().verify_prehash(&hash, &signature).unwrap();
        assert_eq!(key.verifying_key().components().p().bit_width(), 512);
    }
}
