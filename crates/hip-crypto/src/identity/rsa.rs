//! RSA identities: PSS with SHA-256, MGF1-SHA-256 and a 32-byte salt.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use hip_wire::crypto::{CryptoError, Random};
use rsa::traits::PublicKeyParts;
use sha2::Sha256;

use super::KeyError;
use crate::random::Rng;

/// The upper limit also bounds the work that a peer's key can cause.
const MODULUS_BITS: RangeInclusive<u32> = 2048..=4096;

pub(super) struct RsaKey {
    pub(super) key: rsa::PrivateKey,
    /// `None` for the rare sizes and exponents with which ring does not sign.
    #[cfg(feature = "ring")]
    fast: Option<ring::rsa::KeyPair>,
}

impl RsaKey {
    pub(super) fn generate(bits: usize, random: &mut dyn Random) -> Result<Self, KeyError> {
        Self::new(rsa::PrivateKey::new(&mut Rng(random), bits).map_err(|_| KeyError::Unsupported)?)
    }

    #[cfg(feature = "pem")]
    pub(super) fn from_pkcs1(der: &[u8]) -> Result<Self, KeyError> {
        use rsa::pkcs1::der::Decode;

        let fields = rsa::pkcs1::RsaPrivateKeyRef::from_der(der).map_err(|_| KeyError::Damaged)?;
        let bits = bit_length(fields.modulus.as_bytes());
        if !MODULUS_BITS.contains(&bits) {
            return Err(KeyError::RsaSize(bits));
        }
        Self::new(fields.try_into().map_err(|_| KeyError::Damaged)?)
    }

    fn new(key: rsa::PrivateKey) -> Result<Self, KeyError> {
        Ok(Self {
            #[cfg(feature = "ring")]
            fast: {
                let der = rsa::pkcs1::EncodeRsaPrivateKey::to_pkcs1_der(&key)
                    .map_err(|_| KeyError::Unsupported)?;
                ring::rsa::KeyPair::from_der(der.as_bytes()).ok()
            },
            key,
        })
    }

    pub(super) fn sign(
        &self,
        message: &[u8],
        random: &mut dyn Random,
    ) -> Result<Vec<u8>, CryptoError> {
        #[cfg(feature = "ring")]
        if let Some(key) = &self.fast {
            let mut signature = alloc::vec![0; key.public().modulus_len()];
            // ring takes its salt from no other source than the system's.
            key.sign(
                &ring::signature::RSA_PSS_SHA256,
                &ring::rand::SystemRandom::new(),
                message,
                &mut signature,
            )
            .map_err(|_| CryptoError::SigningFailed)?;
            return Ok(signature);
        }
        self.key
            .pss_sign_with_rng::<Sha256, _>(&mut Rng(random), message)
            .map_err(|_| CryptoError::SigningFailed)
    }
}

/// The exponent's length, the exponent and the modulus (RFC 3110 §2).
pub(crate) fn public_field(key: &rsa::PrivateKey) -> Vec<u8> {
    let exponent = key.e_bytes();
    // The rsa crate takes no exponent that would need the three-byte length.
    [&[exponent.len() as u8], &*exponent, &*key.n_bytes()].concat()
}

/// The exponent and the modulus.
pub(crate) fn split_field(public_field: &[u8]) -> Result<[&[u8]; 2], CryptoError> {
    let (exponent, modulus) = match public_field {
        [0, high, low, rest @ ..] => {
            rest.split_at_checked(u16::from_be_bytes([*high, *low]).into())
        }
        [len, rest @ ..] => rest.split_at_checked((*len).into()),
        [] => None,
    }
    .ok_or(CryptoError::InvalidKey)?;
    // RFC 3110 forbids leading zeros.
    if [exponent, modulus].iter().any(|number| number.first().is_none_or(|&byte| byte == 0)) {
        return Err(CryptoError::InvalidKey);
    }
    Ok([exponent, modulus])
}

pub(super) fn verify(
    public_field: &[u8],
    message: &[u8],
    signature: &[u8],
) -> Result<(), CryptoError> {
    let [exponent, modulus] = split_field(public_field)?;
    if !MODULUS_BITS.contains(&bit_length(modulus)) {
        return Err(CryptoError::Unsupported);
    }
    verify_pss(exponent, modulus, message, signature).ok_or(CryptoError::InvalidSignature)
}

#[cfg(feature = "ring")]
fn verify_pss(e: &[u8], n: &[u8], message: &[u8], signature: &[u8]) -> Option<()> {
    use ring::signature::{RSA_PSS_2048_8192_SHA256, RsaPublicKeyComponents};

    RsaPublicKeyComponents { n, e }.verify(&RSA_PSS_2048_8192_SHA256, message, signature).ok()
}

#[cfg(not(feature = "ring"))]
fn verify_pss(e: &[u8], n: &[u8], message: &[u8], signature: &[u8]) -> Option<()> {
    let [n, e] = [n, e].map(rsa::BoxedUint::from_be_slice_vartime);
    rsa::PublicKey::new(n, e).ok()?.pss_verify::<Sha256>(message, signature).ok()
}

/// Of a big-endian number with no leading zero bytes.
pub(crate) fn bit_length(number: &[u8]) -> u32 {
    let bits = u32::try_from(number.len()).unwrap_or(u32::MAX).saturating_mul(8);
    bits - number.first().map_or(0, |byte| byte.leading_zeros())
}
