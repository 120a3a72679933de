//! Host identities: making, storing and using private keys, and checking others' signatures.

mod ecdsa;
#[cfg(feature = "pem")]
pub(crate) mod pem;
#[cfg(feature = "rsa")]
pub(crate) mod rsa;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use hip_wire::crypto::{CryptoError, Random, Signer};
use hip_wire::{HiAlgorithm, Hit, HostIdentity, Secret};

use self::ecdsa::EcdsaKey;
#[cfg(feature = "pem")]
pub use self::pem::Pem;
#[cfg(feature = "rsa")]
use self::rsa::RsaKey;
use crate::DefaultProvider;

/// A kind of key that [`Identity::generate`] can make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyAlgorithm {
    /// ECDSA on NIST P-256.
    #[default]
    EcdsaP256,
    /// ECDSA on NIST P-384. Needs the feature `p384`.
    EcdsaP384,
    /// RSA with 2048 bits. Needs the feature `rsa`.
    Rsa2048,
    /// RSA with 3072 bits. Needs the feature `rsa`.
    Rsa3072,
    /// RSA with 4096 bits. Needs the feature `rsa`.
    Rsa4096,
}

impl KeyAlgorithm {
    /// Every kind, also those that the features leave out.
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
pub enum KeyError {
    /// The text is empty.
    #[error("it is empty")]
    Empty,
    /// The text holds no private key in PEM form.
    #[error("it holds no private key in PEM form")]
    NoKey,
    /// The text holds a public key or a certificate, and no private key.
    #[error("it holds a public key or a certificate, and no private key")]
    PublicOnly,
    /// The text holds more than one private key.
    #[error("it holds more than one private key")]
    SeveralKeys,
    /// The text is cut off: the END line is missing.
    #[error("it is cut off: the END line is missing")]
    Truncated,
    /// The text is protected by a passphrase; `openssl pkey` writes a copy without one.
    #[error("it is protected by a passphrase; `openssl pkey` writes a copy without one")]
    Encrypted,
    /// The key is in OpenSSH's own format.
    #[error("it is in OpenSSH's format")]
    OpenSsh,
    /// The key has explicit curve parameters in place of the curve's name.
    #[error("the key has explicit curve parameters in place of the curve's name")]
    ExplicitCurve,
    /// The key is damaged.
    #[error("the key in it is damaged")]
    Damaged,
    /// The key is not ECDSA on P-256 or P-384, or RSA, in PKCS#8, SEC1 or PKCS#1 form.
    #[error("the key is not ECDSA on P-256 or P-384, or RSA, in PKCS#8, SEC1 or PKCS#1 form")]
    Unsupported,
    /// An RSA key needs 2048 to 4096 bits, and has this many.
    #[error("an RSA key needs 2048 to 4096 bits, and this one has {0}")]
    RsaSize(u32),
    /// The key is not RSA of 1024 to 4096 bits or DSA of 1024, in PKCS#8 or traditional form.
    #[error(
        "the key is not RSA of 1024 to 4096 bits or DSA of 1024, in PKCS#8 or traditional form"
    )]
    UnsupportedForV1,
    /// This kind of key needs a feature of hip-crypto that this build leaves out.
    #[error("this kind of key needs a feature of hip-crypto that this build leaves out")]
    LeftOut,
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
    #[cfg(feature = "rsa")]
    Rsa(Box<RsaKey>),
}

impl Identity {
    /// Makes a new key. RSA can take seconds.
    pub fn generate(algorithm: KeyAlgorithm, random: &mut dyn Random) -> Result<Self, KeyError> {
        Self::new(match algorithm {
            KeyAlgorithm::EcdsaP256 => PrivateKey::Ecdsa(EcdsaKey::generate_p256(random).into()),
            #[cfg(feature = "p384")]
            KeyAlgorithm::EcdsaP384 => PrivateKey::Ecdsa(EcdsaKey::generate_p384(random).into()),
            #[cfg(feature = "rsa")]
            KeyAlgorithm::Rsa2048 => PrivateKey::Rsa(RsaKey::generate(2048, random)?.into()),
            #[cfg(feature = "rsa")]
            KeyAlgorithm::Rsa3072 => PrivateKey::Rsa(RsaKey::generate(3072, random)?.into()),
            #[cfg(feature = "rsa")]
            KeyAlgorithm::Rsa4096 => PrivateKey::Rsa(RsaKey::generate(4096, random)?.into()),
            #[cfg(not(all(feature = "p384", feature = "rsa")))]
            _ => return Err(KeyError::LeftOut),
        })
    }

    /// Reads PKCS#8, SEC1 or PKCS#1 PEM. Other text and other PEM blocks around it are skipped.
    #[cfg(feature = "pem")]
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        Self::new(pem::decode(text)?)
    }

    /// Writes PKCS#8 PEM.
    #[cfg(feature = "pem")]
    pub fn to_pem(&self) -> Result<Pem, KeyError> {
        pem::encode(&self.key)
    }

    /// Reads an ECDSA key as its big-endian private number: 32 bytes for P-256, 48 for P-384.
    pub fn from_scalar(scalar: &[u8]) -> Result<Self, KeyError> {
        Self::new(PrivateKey::Ecdsa(EcdsaKey::from_scalar(scalar)?.into()))
    }

    /// What [`Identity::from_scalar`] reads, for a board that has no files. `None` for RSA.
    pub fn to_scalar(&self) -> Option<Secret> {
        match &self.key {
            PrivateKey::Ecdsa(key) => Some(key.scalar()),
            #[cfg(feature = "rsa")]
            PrivateKey::Rsa(_) => None,
        }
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
            #[cfg(feature = "rsa")]
            PrivateKey::Rsa(key) => {
                HostIdentity { algorithm: HiAlgorithm::RSA, key: rsa::public_field(&key.key) }
            }
        };
        let hit = public.hit(&DefaultProvider).map_err(|_| KeyError::Unsupported)?;
        Ok(Self {
            #[cfg(feature = "aws-lc")]
            aws_lc: match &key {
                PrivateKey::Ecdsa(key) => key.for_aws_lc(),
                #[cfg(feature = "rsa")]
                PrivateKey::Rsa(_) => None,
            },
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
            #[cfg(feature = "rsa")]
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
        #[cfg(feature = "rsa")]
        HiAlgorithm::RSA => rsa::verify(&signer.key, message, signature),
        _ => Err(CryptoError::Unsupported),
    }
}
