//! Host identities: making, storing and using private keys, and checking others' signatures.

mod ecdsa;
mod pem;
mod rsa;

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use hip_wire::crypto::{CryptoError, Random, Signer};
use hip_wire::{HiAlgorithm, Hit, HostIdentity};
use zeroize::Zeroizing;

use self::ecdsa::EcdsaKey;
use self::rsa::RsaKey;
use crate::DefaultProvider;

/// A kind of key that [`Identity::generate`] can make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it all")]
pub enum KeyAlgorithm {
    #[default]
    EcdsaP256,
    EcdsaP384,
    Rsa2048,
    Rsa3072,
    Rsa4096,
}

impl KeyAlgorithm {
    /// Every kind.
    pub const ALL: &[Self] =
        &[Self::EcdsaP256, Self::EcdsaP384, Self::Rsa2048, Self::Rsa3072, Self::Rsa4096];

    /// The name that `FromStr` reads, such as `ecdsa-p256`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::EcdsaP256 => "ecdsa-p256",
            Self::EcdsaP384 => "ecdsa-p384",
            Self::Rsa2048 => "rsa-2048",
            Self::Rsa3072 => "rsa-3072",
            Self::Rsa4096 => "rsa-4096",
        }
    }
}

impl FromStr for KeyAlgorithm {
    type Err = KeyError;

    fn from_str(name: &str) -> Result<Self, KeyError> {
        Self::ALL
            .iter()
            .copied()
            .find(|kind| kind.name().eq_ignore_ascii_case(name))
            .ok_or(KeyError::Unsupported)
    }
}

/// Why a key cannot be read or made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum KeyError {
    #[error("it is empty")]
    Empty,
    #[error("it holds no private key in PEM form")]
    NoKey,
    #[error("it holds a public key or a certificate, and no private key")]
    PublicOnly,
    #[error("it holds more than one private key")]
    SeveralKeys,
    #[error("it is cut off: the END line is missing")]
    Truncated,
    #[error("it is protected by a passphrase; `openssl pkey` writes a copy without one")]
    Encrypted,
    #[error("the key in it is damaged")]
    Damaged,
    #[error("the key is not ECDSA on P-256 or P-384, or RSA, in PKCS#8, SEC1 or PKCS#1 form")]
    Unsupported,
    #[error("an RSA key needs 2048 to 4096 bits, and this one has {0}")]
    RsaSize(u32),
}

/// A host's private key, and the HIT that follows from it.
pub struct Identity {
    key: PrivateKey,
    #[cfg(feature = "aws-lc")]
    aws_lc: Option<crate::aws_lc::Signer>,
    public: HostIdentity,
    hit: Hit,
}

enum PrivateKey {
    Ecdsa(Box<EcdsaKey>),
    Rsa(Box<RsaKey>),
}

impl Identity {
    /// Makes a new key. RSA can take seconds.
    pub fn generate(algorithm: KeyAlgorithm, random: &mut dyn Random) -> Result<Self, KeyError> {
        Self::new(match algorithm {
            KeyAlgorithm::EcdsaP256 => PrivateKey::Ecdsa(EcdsaKey::generate_p256(random).into()),
            KeyAlgorithm::EcdsaP384 => PrivateKey::Ecdsa(EcdsaKey::generate_p384(random).into()),
            KeyAlgorithm::Rsa2048 => PrivateKey::Rsa(RsaKey::generate(2048, random)?.into()),
            KeyAlgorithm::Rsa3072 => PrivateKey::Rsa(RsaKey::generate(3072, random)?.into()),
            KeyAlgorithm::Rsa4096 => PrivateKey::Rsa(RsaKey::generate(4096, random)?.into()),
        })
    }

    /// Reads PKCS#8, SEC1 or PKCS#1 PEM. Other text and other PEM blocks around it are skipped.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        Self::new(pem::decode(text)?)
    }

    /// Writes PKCS#8 PEM.
    pub fn to_pem(&self) -> Result<Zeroizing<String>, KeyError> {
        pem::encode(&self.key)
    }

    /// The host's permanent address.
    pub fn hit(&self) -> Hit {
        self.hit
    }

    fn new(key: PrivateKey) -> Result<Self, KeyError> {
        let public = match &key {
            PrivateKey::Ecdsa(key) => {
                HostIdentity { algorithm: HiAlgorithm::ECDSA, key: key.public_field() }
            }
            PrivateKey::Rsa(key) => {
                HostIdentity { algorithm: HiAlgorithm::RSA, key: key.public_field() }
            }
        };
        let hit = public.hit(&DefaultProvider).map_err(|_| KeyError::Unsupported)?;
        Ok(Self {
            #[cfg(feature = "aws-lc")]
            aws_lc: if let PrivateKey::Ecdsa(key) = &key { key.for_aws_lc() } else { None },
            key,
            public,
            hit,
        })
    }
}

impl Signer for Identity {
    fn identity(&self) -> &HostIdentity {
        &self.public
    }

    fn sign(&self, message: &[u8], random: &mut dyn Random) -> Result<Vec<u8>, CryptoError> {
        #[cfg(feature = "aws-lc")]
        if let Some(signer) = &self.aws_lc {
            return signer.sign(&<sha2::Sha384 as sha2::Digest>::digest(message));
        }
        match &self.key {
            PrivateKey::Ecdsa(key) => key.sign(message, random),
            PrivateKey::Rsa(key) => key.sign(message, random),
        }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("hit", &self.hit).finish_non_exhaustive()
    }
}

pub(crate) fn verify(
    signer: &HostIdentity,
    message: &[u8],
    signature: &[u8],
) -> Result<(), CryptoError> {
    match signer.algorithm {
        HiAlgorithm::ECDSA => ecdsa::verify(&signer.key, message, signature),
        HiAlgorithm::RSA => rsa::verify(&signer.key, message, signature),
        _ => Err(CryptoError::Unsupported),
    }
}
