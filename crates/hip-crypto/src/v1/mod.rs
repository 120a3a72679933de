//! The identities of HIP version 1: RSA and DSA with SHA-1 (RFC 5201 §5.2.8).
//!
//! They are weak, and serve only peers with [`Compat::Hipv1`].

mod dsa;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;

use hip_wire::crypto::{Cipher, CryptoError, Group, Hash, Provider, Random, Signer};
use hip_wire::{Compat, DhGroup, HiAlgorithm, HipCipher, Hit, HitSuite, HostIdentity, Profile};
use pkcs8::der::Decode;
use pkcs8::{EncodePrivateKey, LineEnding, PrivateKeyInfoRef};
use rsa::BoxedUint;
use rsa::traits::PublicKeyParts;
use sha1::Sha1;

use crate::identity::pem::{RSA_OID, decode_body, find_private_block, refuse_openssh};
use crate::identity::rsa::{bit_length, public_field, split_field};
use crate::random::Rng;
use crate::{DefaultProvider, KeyError, Pem};

const MODULUS_BITS: RangeInclusive<u32> = 1024..=4096;

/// A private key for [`Endpoint::set_identity_v1`](hip_wire::Endpoint::set_identity_v1).
pub struct Identity {
    key: PrivateKey,
    public: HostIdentity,
    hit: Hit,
}

enum PrivateKey {
    Rsa(Box<rsa::PrivateKey>),
    Dsa(Box<dsa::SigningKey>),
}

impl Identity {
    /// Makes an RSA key of 2048 bits, the most that OpenHIP takes. It can take seconds.
    pub fn generate(random: &mut dyn Random) -> Result<Self, KeyError> {
        Self::of_rsa(
            rsa::PrivateKey::new(&mut Rng(random), 2048).map_err(|_| KeyError::Unsupported)?,
        )
    }

    /// Reads PEM: PKCS#8, or OpenSSL's traditional form of an RSA or DSA key.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        let (label, body) = find_private_block(text)?;
        let der = decode_body(body)?;
        match label {
            "RSA PRIVATE KEY" => Self::from_pkcs1(&der),
            "DSA PRIVATE KEY" => Self::of_dsa(Some(dsa::from_traditional(&der)?)),
            "PRIVATE KEY" => {
                match PrivateKeyInfoRef::from_der(&der).map_err(|_| KeyError::Damaged)? {
                    info if info.algorithm.oid == RSA_OID => {
                        Self::from_pkcs1(info.private_key.as_bytes())
                    }
                    info => Self::of_dsa(dsa::from_pkcs8(info)),
                }
            }
            "ENCRYPTED PRIVATE KEY" => Err(KeyError::Encrypted),
            "OPENSSH PRIVATE KEY" => {
                Err(refuse_openssh(&der, &["ssh-rsa", "ssh-dss"])
                    .unwrap_or(KeyError::UnsupportedForV1))
            }
            _ => Err(KeyError::UnsupportedForV1),
        }
    }

    /// Takes the big-endian numbers of an RSA key.
    #[doc(hidden)]
    pub fn from_rsa_parts(
        n: &[u8],
        e: &[u8],
        d: &[u8],
        p: &[u8],
        q: &[u8],
    ) -> Result<Self, KeyError> {
        let numbers = [n, e, d, p, q].map(significant);
        if !MODULUS_BITS.contains(&bit_length(numbers[0])) {
            return Err(KeyError::UnsupportedForV1);
        }
        if numbers.iter().any(|number| !(1..=numbers[0].len()).contains(&number.len())) {
            return Err(KeyError::Damaged);
        }
        let [n, e, d, p, q] = numbers.map(BoxedUint::from_be_slice_vartime);
        let key = rsa::PrivateKey::from_components(n, e, d, [p, q].into());
        Self::of_rsa(key.map_err(|_| KeyError::Damaged)?)
    }

    /// Takes the big-endian numbers of a DSA key.
    #[doc(hidden)]
    pub fn from_dsa_parts(p: &[u8], q: &[u8], g: &[u8], x: &[u8]) -> Result<Self, KeyError> {
        Self::of_dsa(dsa::from_parts([p, q, g].map(significant), significant(x)))
    }

    /// Writes PKCS#8 PEM.
    pub fn to_pem(&self) -> Result<Pem, KeyError> {
        let text = match &self.key {
            PrivateKey::Rsa(key) => key.to_pkcs8_pem(LineEnding::LF),
            PrivateKey::Dsa(key) => key.to_pkcs8_pem(LineEnding::LF),
        };
        text.map(Pem).map_err(|_| KeyError::Unsupported)
    }

    /// The host's address for peers of version 1.
    pub fn hit(&self) -> Hit {
        self.hit
    }

    fn from_pkcs1(der: &[u8]) -> Result<Self, KeyError> {
        let fields = rsa::pkcs1::RsaPrivateKeyRef::from_der(der).map_err(|_| KeyError::Damaged)?;
        if !MODULUS_BITS.contains(&bit_length(fields.modulus.as_bytes())) {
            return Err(KeyError::UnsupportedForV1);
        }
        Self::of_rsa(fields.try_into().map_err(|_| KeyError::Damaged)?)
    }

    fn of_rsa(key: rsa::PrivateKey) -> Result<Self, KeyError> {
        let public = HostIdentity { algorithm: HiAlgorithm::RSA, key: public_field(&key) };
        Self::new(PrivateKey::Rsa(key.into()), public)
    }

    fn of_dsa(key: Option<dsa::SigningKey>) -> Result<Self, KeyError> {
        let key = key.ok_or(KeyError::UnsupportedForV1)?;
        let public = HostIdentity { algorithm: HiAlgorithm::DSA, key: dsa::public_field(&key) };
        Self::new(PrivateKey::Dsa(key.into()), public)
    }

    fn new(key: PrivateKey, public: HostIdentity) -> Result<Self, KeyError> {
        let hit = Profile::of(Some(Compat::Hipv1)).hit(&DefaultProvider, &public);
        Ok(Self { key, public, hit: hit.map_err(|_| KeyError::Unsupported)? })
    }
}

fn significant(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|&&byte| byte == 0).count()..]
}

impl Signer for Identity {
    fn identity(&self) -> &HostIdentity {
        &self.public
    }

    fn sign(&self, message: &[u8], random: &mut dyn Random) -> Result<Vec<u8>, CryptoError> {
        let signature = match &self.key {
            PrivateKey::Rsa(key) => {
                key.pkcs1v15_sign_with_rng::<Sha1, _>(&mut Rng(random), message).ok()
            }
            PrivateKey::Dsa(key) => dsa::sign(key, message),
        };
        signature.ok_or(CryptoError::SigningFailed)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("hit", &self.hit).finish_non_exhaustive()
    }
}

/// Out of reach of version 2, so that no peer of that version gets by with a weak key or hash.
pub(crate) struct Algorithms;

impl Provider for Algorithms {
    fn hash(&self, _: HitSuite) -> Option<&'static dyn Hash> {
        Some(&crate::hash::SHA1)
    }

    fn cipher(&self, id: HipCipher) -> Option<&'static dyn Cipher> {
        DefaultProvider.cipher(id)
    }

    fn group(&self, id: DhGroup) -> Option<&'static dyn Group> {
        DefaultProvider.group(id)
    }

    fn verify(
        &self,
        signer: &HostIdentity,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CryptoError> {
        match signer.algorithm {
            HiAlgorithm::RSA => verify_rsa(&signer.key, message, signature),
            HiAlgorithm::DSA => dsa::verify(&signer.key, message, signature),
            _ => Err(CryptoError::Unsupported),
        }
    }
}

/// RFC 3110 §3.
fn verify_rsa(public_field: &[u8], message: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
    let [e, n] = split_field(public_field)?.map(BoxedUint::from_be_slice_vartime);
    let key =
        rsa::PublicKey::new(n, e).ok().filter(|key| MODULUS_BITS.contains(&key.n().bit_width()));
    let key = key.ok_or(CryptoError::Unsupported)?;
    key.pkcs1v15_verify::<Sha1>(message, signature).map_err(|_| CryptoError::InvalidSignature)
}
