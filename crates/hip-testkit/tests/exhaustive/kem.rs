//! The stub cryptography with a KEM whose secrets can be traced: whatever is derived from one has a mark.

use hip_testkit::stub::Stub;
use hip_wire::crypto::{Cipher, CryptoError, Group, Hash, Kem, KemKey, Provider, Random};
use hip_wire::{DhGroup, HipCipher, HitSuite, HostIdentity, KemId, Secret};

const MARK: &[u8; 4] = b"KEM!";
/// So that any 20 bytes of KEYMAT, which make an ESP key, hold a whole mark.
const MARK_INTERVAL: usize = 12;
/// Longer inputs are packets, and not secrets.
const MAX_SECRET_LEN: usize = 128;

pub(crate) struct Traced;
struct TracedKey(Vec<u8>);

pub(crate) fn depends_on_kem(secret: &[u8]) -> bool {
    secret.len() <= MAX_SECRET_LEN && secret.array_windows().any(|window| window == MARK)
}

fn mark(output: &mut [u8]) {
    for chunk in output.chunks_mut(MARK_INTERVAL) {
        chunk.iter_mut().zip(MARK).for_each(|(byte, mark)| *byte = *mark);
    }
}

fn stub_hash() -> &'static dyn Hash {
    Stub.hash(HitSuite::ECDSA_SHA384).unwrap()
}

fn secret(key: &[u8], ciphertext: &[u8]) -> Secret {
    let mut secret = stub_hash().digest(&[key, ciphertext]);
    mark(&mut secret);
    Secret::new(&secret[..32])
}

fn random_bytes(len: usize, random: &mut dyn Random) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}

impl Provider for Traced {
    fn hash(&self, suite: HitSuite) -> Option<&'static dyn Hash> {
        (suite == HitSuite::ECDSA_SHA384).then_some(&Traced)
    }

    fn cipher(&self, id: HipCipher) -> Option<&'static dyn Cipher> {
        Stub.cipher(id)
    }

    fn group(&self, id: DhGroup) -> Option<&'static dyn Group> {
        Stub.group(id)
    }

    fn kem(&self, _: KemId) -> Option<&'static dyn Kem> {
        Some(&Traced)
    }

    fn verify(
        &self,
        signer: &HostIdentity,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CryptoError> {
        Stub.verify(signer, message, signature)
    }
}

impl Hash for Traced {
    fn output_len(&self) -> usize {
        stub_hash().output_len()
    }

    fn digest(&self, parts: &[&[u8]]) -> Vec<u8> {
        stub_hash().digest(parts)
    }

    fn hmac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let mut tag = stub_hash().hmac(key, parts);
        if depends_on_kem(key) || parts.iter().any(|part| depends_on_kem(part)) {
            mark(&mut tag);
        }
        tag
    }

    fn hkdf(
        &self,
        salt: &[u8],
        secret: &[u8],
        info: &[u8],
        output: &mut [u8],
    ) -> Result<(), CryptoError> {
        stub_hash().hkdf(salt, secret, info, output)?;
        if depends_on_kem(secret) {
            mark(output);
        }
        Ok(())
    }

    fn solve_puzzle(&self, prefix: &[u8], j: &mut [u8], difficulty: u8, tries: u32) -> bool {
        stub_hash().solve_puzzle(prefix, j, difficulty, tries)
    }
}

/// With the lengths of ML-KEM-768, so that it takes as many pieces.
impl Kem for Traced {
    fn key_len(&self) -> usize {
        1184
    }

    fn ciphertext_len(&self) -> usize {
        1088
    }

    fn generate(&self, random: &mut dyn Random) -> Result<(Vec<u8>, Box<dyn KemKey>), CryptoError> {
        let key = random_bytes(self.key_len(), random);
        Ok((key.clone(), Box::new(TracedKey(key))))
    }

    fn encapsulate(
        &self,
        key: &[u8],
        random: &mut dyn Random,
    ) -> Result<(Vec<u8>, Secret), CryptoError> {
        let ciphertext = random_bytes(self.ciphertext_len(), random);
        let secret = secret(key, &ciphertext);
        Ok((ciphertext, secret))
    }
}

impl KemKey for TracedKey {
    fn decapsulate(&self, ciphertext: &[u8]) -> Result<Secret, CryptoError> {
        Ok(secret(&self.0, ciphertext))
    }
}
