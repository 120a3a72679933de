//! P-256 from Graviola, whose arithmetic is the assembly of s2n-bignum, as AWS-LC's is.
//!
//! It panics on a processor that lacks an instruction that it uses. These functions then return `None`.

use alloc::boxed::Box;
use alloc::vec::Vec;

use graviola::hashing::Sha384;
use graviola::key_agreement::p256::{PublicKey, StaticPrivateKey};
use graviola::signing::ecdsa::{P256, SigningKey};
use hip_wire::Secret;
use hip_wire::crypto::{CryptoError, DhKey, Random};
use p256::elliptic_curve::{Curve, SecretKey};
use zeroize::Zeroizing;

use crate::UNCOMPRESSED;

const SCALAR_LEN: usize = 32;

fn is_supported() -> bool {
    // Graviola's own check leaves this one out, and a hypervisor can hide it alone.
    #[cfg(target_arch = "x86_64")]
    if !std::is_x86_feature_detected!("bmi2") {
        return false;
    }
    graviola::util::is_cpu_supported()
}

fn private_key(scalar: &[u8]) -> Option<StaticPrivateKey> {
    let is_usable = scalar.len() == SCALAR_LEN && is_supported();
    is_usable.then(|| StaticPrivateKey::from_bytes(scalar).ok())?
}

struct Dh {
    secret: StaticPrivateKey,
    /// The mark, x and y.
    point: [u8; 1 + 2 * SCALAR_LEN],
}

/// `None` for the other curves too.
pub(crate) fn dh_key<C: Curve>(secret: &SecretKey<C>) -> Option<Box<dyn DhKey>> {
    let secret = private_key(&Zeroizing::new(secret.to_bytes()))?;
    Some(Box::new(Dh { point: secret.public_key_uncompressed(), secret }))
}

impl DhKey for Dh {
    fn public_value(&self) -> &[u8] {
        &self.point[1..]
    }

    fn agree(&self, peer_value: &[u8]) -> Result<Secret, CryptoError> {
        // This checks that the point is on the curve.
        PublicKey::from_x962_uncompressed(&[&[UNCOMPRESSED], peer_value].concat())
            .and_then(|peer| self.secret.diffie_hellman(&peer))
            .map(|kij| Secret::new(&kij.0))
            .map_err(|_| CryptoError::InvalidKey)
    }
}

/// `None` for a caller with a generator of its own too, since Graviola draws from the system's.
pub(crate) fn sign(
    key: &p256::ecdsa::SigningKey,
    message: &[u8],
    random: &dyn Random,
) -> Option<Vec<u8>> {
    if !random.is_system() {
        return None;
    }
    let key = SigningKey::<P256> { private_key: private_key(&Zeroizing::new(key.to_bytes()))? };
    key.sign::<Sha384>(&[message], &mut [0; 2 * SCALAR_LEN]).ok().map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use hip_testkit::SeededRandom;
    use p256::ecdsa::signature::hazmat::PrehashVerifier;
    use p256::elliptic_curve::Generate;
    use p256::elliptic_curve::sec1::ToSec1Point;
    use sha2::Digest;

    use super::*;
    use crate::SystemRandom;
    use crate::random::Rng;

    /// The least and the greatest scalars, at which a window's additions meet doublings, and random ones.
    fn secrets() -> Vec<p256::SecretKey> {
        let edges = (1..=40u32).map(p256::Scalar::from).flat_map(|scalar| [scalar, -scalar]);
        let edges = edges.map(|scalar| SecretKey::from_bytes(&scalar.to_bytes()).unwrap());
        let mut random = SeededRandom::new(1);
        edges.chain((0..40).map(|_| SecretKey::generate_from_rng(&mut Rng(&mut random)))).collect()
    }

    fn public_value(secret: &p256::SecretKey) -> Vec<u8> {
        secret.public_key().to_sec1_point(false).as_bytes()[1..].to_vec()
    }

    #[test]
    fn it_is_used_where_it_can_be_and_agrees_with_rustcrypto() {
        let secrets = secrets();
        for (own, peer) in secrets.iter().zip(secrets.iter().rev()) {
            let key = dh_key(own);
            assert_eq!(key.is_some(), is_supported());
            let Some(key) = key else { continue };
            assert_eq!(key.public_value(), public_value(own));
            let expected = own.diffie_hellman(&peer.public_key());
            let kij = key.agree(&public_value(peer)).unwrap();
            assert_eq!(kij.expose(), &expected.raw_secret_bytes()[..]);
        }
    }

    #[test]
    fn it_signs_only_with_the_systems_generator_and_rustcrypto_accepts_that() {
        for key in secrets().into_iter().map(p256::ecdsa::SigningKey::from) {
            assert_eq!(sign(&key, b"R2", &SeededRandom::new(1)), None);
            let signature = sign(&key, b"R2", &SystemRandom::new().unwrap());
            assert_eq!(signature.is_some(), is_supported());
            let Some(signature) = signature else { continue };
            let signature = p256::ecdsa::Signature::from_slice(&signature).unwrap();
            key.verifying_key().verify_prehash(&sha2::Sha384::digest(b"R2"), &signature).unwrap();
        }
    }
}
