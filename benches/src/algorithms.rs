//! Every identity and group that is measured, and a provider that has them all.

use std::marker::PhantomData;
use std::sync::Arc;

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
use hip_wire::crypto::{Cipher, CryptoError, Group, Hash, Provider, Random, Signer};
use hip_wire::{DhGroup, HiAlgorithm, HipCipher, HitSuite, HostIdentity};

use crate::weak::curves::{p160, p192, p224};
use crate::weak::{dsa, ecc, modp, rsa};

pub const IDENTITIES: [&str; 10] = [
    "RSA-1024",
    "RSA-2048",
    "RSA-3072",
    "RSA-4096",
    "DSA-1024",
    "ECDSA-160",
    "ECDSA-192",
    "ECDSA-224",
    "ECDSA-256",
    "ECDSA-384",
];

/// With the identities, these are the thesis's Table 7.3. They are only made, and never used.
pub const OTHER_KEYS: [&str; 3] = ["RSA-512", "DSA-512", "DSA-2048"];

/// The ids from 201 on are ours, and never leave this process.
pub const GROUPS: [(&str, DhGroup); 12] = [
    ("MODP-384", DhGroup(1)),
    ("MODP-768", DhGroup(2)),
    ("MODP-1536", DhGroup::MODP1536),
    ("MODP-2048", DhGroup::MODP2048),
    ("MODP-3072", DhGroup::MODP3072),
    ("MODP-6144", DhGroup(5)),
    ("ECDH-160", DhGroup(201)),
    ("ECDH-192", DhGroup(202)),
    ("ECDH-224", DhGroup(203)),
    ("ECDH-256", DhGroup::P256),
    ("ECDH-384", DhGroup::P384),
    ("ECDH-521", DhGroup::P521),
];

/// An identity and a group.
pub type Suite = (&'static str, &'static str);

pub const DEFAULT_SUITE: Suite = ("ECDSA-256", "ECDH-256");
/// That of the measurements on the Nokia 770.
pub const TABLET_SUITE: Suite = ("RSA-1024", "MODP-1536");
/// Those of the ECC paper's Tables VIII and IX.
pub const ECC_PAPER_SUITES: [Suite; 6] = [
    TABLET_SUITE,
    ("RSA-1024", "ECDH-192"),
    ("ECDSA-160", "ECDH-192"),
    ("RSA-2048", "MODP-2048"),
    ("RSA-2048", "ECDH-224"),
    ("ECDSA-224", "ECDH-224"),
];

pub fn random() -> SystemRandom {
    SystemRandom::new().expect("the system has random numbers")
}

pub fn group(name: &str) -> DhGroup {
    GROUPS.iter().find(|(known, _)| *known == name).expect("the name is in GROUPS").1
}

/// Makes one of [`IDENTITIES`] or [`OTHER_KEYS`], and drops it.
pub fn make_key(name: &str) {
    match name {
        "RSA-512" => drop(rsa::key_of_512_bits()),
        "DSA-512" => drop(dsa::generate(512)),
        "DSA-2048" => drop(dsa::generate(2048)),
        _ => drop(Key::generate(name)),
    }
}

/// A private key that many endpoints can use in turn.
#[derive(Clone)]
pub struct Key(Arc<dyn Signer + Sync>);

impl Key {
    pub fn generate(name: &str) -> Self {
        let real = |kind| {
            Arc::new(Identity::generate(kind, &mut random()).expect("the kind is supported"))
        };
        Self(match name {
            "RSA-1024" => Arc::new(rsa::Key::generate()),
            "RSA-2048" => real(KeyAlgorithm::Rsa2048),
            "RSA-3072" => real(KeyAlgorithm::Rsa3072),
            "RSA-4096" => real(KeyAlgorithm::Rsa4096),
            "DSA-1024" => Arc::new(dsa::Key::generate()),
            "ECDSA-160" => Arc::new(ecc::Key::<p160::Curve>::generate()),
            "ECDSA-192" => Arc::new(ecc::Key::<p192::Curve>::generate()),
            "ECDSA-224" => Arc::new(ecc::Key::<p224::Curve>::generate()),
            "ECDSA-256" => real(KeyAlgorithm::EcdsaP256),
            "ECDSA-384" => real(KeyAlgorithm::EcdsaP384),
            _ => panic!("{name} is not in IDENTITIES"),
        })
    }

    /// Two keys of a kind, made once, since a long RSA key takes seconds.
    pub fn pair(name: &str) -> &'static [Self; 2] {
        use std::sync::OnceLock;

        static PAIRS: [OnceLock<[Key; 2]>; IDENTITIES.len()] =
            [const { OnceLock::new() }; IDENTITIES.len()];
        let index =
            IDENTITIES.iter().position(|known| *known == name).expect("the name is in IDENTITIES");
        PAIRS[index].get_or_init(|| [name; 2].map(Self::generate))
    }
}

impl Signer for Key {
    fn identity(&self) -> &HostIdentity {
        self.0.identity()
    }

    fn sign(&self, message: &[u8], random: &mut dyn Random) -> Result<Vec<u8>, CryptoError> {
        self.0.sign(message, random)
    }
}

/// [`DefaultProvider`], and the weak algorithms beside it.
pub struct MeasuringProvider;

impl Provider for MeasuringProvider {
    fn hash(&self, suite: HitSuite) -> Option<&'static dyn Hash> {
        DefaultProvider.hash(suite)
    }

    fn cipher(&self, id: HipCipher) -> Option<&'static dyn Cipher> {
        DefaultProvider.cipher(id)
    }

    fn group(&self, id: DhGroup) -> Option<&'static dyn Group> {
        match id.0 {
            1 => Some(&modp::MODP384),
            2 => Some(&modp::MODP768),
            5 => Some(&modp::MODP6144),
            201 => Some(&ecc::Ecdh::<p160::Curve>(PhantomData)),
            202 => Some(&ecc::Ecdh::<p192::Curve>(PhantomData)),
            203 => Some(&ecc::Ecdh::<p224::Curve>(PhantomData)),
            _ => DefaultProvider.group(id),
        }
    }

    fn verify(
        &self,
        signer: &HostIdentity,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CryptoError> {
        match (signer.algorithm, &signer.key[..]) {
            (HiAlgorithm::DSA, key) => dsa::verify(key, message, signature),
            (HiAlgorithm::RSA, key) if key.len() == rsa::IDENTITY_LEN => {
                rsa::verify(key, message, signature)
            }
            (HiAlgorithm::ECDSA, [0xff, 20, point @ ..]) => {
                ecc::verify::<p160::Curve>(point, message, signature)
            }
            (HiAlgorithm::ECDSA, [0xff, 24, point @ ..]) => {
                ecc::verify::<p192::Curve>(point, message, signature)
            }
            (HiAlgorithm::ECDSA, [0xff, 28, point @ ..]) => {
                ecc::verify::<p224::Curve>(point, message, signature)
            }
            _ => DefaultProvider.verify(signer, message, signature),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// ECDSA verifies only if the generator has the stated order, so this checks the curves too.
    #[test]
    fn each_weak_signature_verifies_for_its_own_message_alone() {
        for name in ["RSA-1024", "DSA-1024", "ECDSA-160", "ECDSA-192", "ECDSA-224"] {
            let key = Key::generate(name);
            let signature = key.sign(b"this", &mut random()).unwrap();
            let verdicts = [b"this", b"that"]
                .map(|message| MeasuringProvider.verify(key.identity(), message, &signature));
            assert_eq!(verdicts, [Ok(()), Err(CryptoError::InvalidSignature)], "{name}");
        }
    }

    #[test]
    fn each_group_agrees_on_a_secret_of_its_stated_size() {
        for (name, id) in GROUPS {
            let [a, b] = [(); 2]
                .map(|()| MeasuringProvider.group(id).unwrap().generate(&mut random()).unwrap());
            let secret = a.agree(b.public_value()).unwrap();
            assert_eq!(secret.expose(), b.agree(a.public_value()).unwrap().expose());
            assert_eq!(secret.expose().len(), name[5..].parse::<usize>().unwrap().div_ceil(8));
        }
    }
}
