//! Cryptography that costs nothing and protects nothing.
//!
//! A packet's MAC and signature depend on the key alone. So an edited packet passes, as if its sender
//! had made it, while one of another host or an earlier association does not.

use std::hash::{DefaultHasher, Hasher};

use hip_wire::crypto::{Cipher, CryptoError, DhKey, Group, Hash, Provider, Random, Signer};
use hip_wire::{DhGroup, HiAlgorithm, HipCipher, HitSuite, HostIdentity, Secret};

use crate::SeededRandom;

const BLOCK_LEN: usize = 16;
const PUBLIC_VALUE_LEN: usize = 16;
/// A digest ends as its input does, so a J that ends in zeros solves any puzzle.
const TAIL_LEN: usize = 4;

pub struct Stub;
struct StubV1;
struct StubHash(usize);
struct StubKey(Vec<u8>);
pub struct StubSigner(HostIdentity);

fn expand(seed: &[&[&[u8]]], output: &mut [u8]) {
    let mut hasher = DefaultHasher::new();
    seed.iter().copied().flatten().for_each(|part| hasher.write(part));
    // In whole words, so that a longer output begins with the shorter one.
    let mut words = vec![0; output.len().next_multiple_of(8)];
    SeededRandom::new(hasher.finish()).fill(&mut words);
    output.copy_from_slice(&words[..output.len()]);
}

impl Provider for Stub {
    fn hash(&self, suite: HitSuite) -> Option<&'static dyn Hash> {
        match suite {
            HitSuite::RSA_SHA256 => Some(&StubHash(32)),
            HitSuite::ECDSA_SHA384 => Some(&StubHash(48)),
            _ => None,
        }
    }

    fn cipher(&self, id: HipCipher) -> Option<&'static dyn Cipher> {
        id.name().map(|_| &Stub as _)
    }

    fn group(&self, id: DhGroup) -> Option<&'static dyn Group> {
        id.name().map(|_| &Stub as _)
    }

    fn verify(&self, signer: &HostIdentity, _: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
        (signature == signer.key).then_some(()).ok_or(CryptoError::InvalidSignature)
    }

    fn v1(&self) -> Option<&dyn Provider> {
        Some(&StubV1)
    }
}

impl Provider for StubV1 {
    fn hash(&self, _: HitSuite) -> Option<&'static dyn Hash> {
        Some(&StubHash(20))
    }

    fn cipher(&self, id: HipCipher) -> Option<&'static dyn Cipher> {
        Stub.cipher(id)
    }

    fn group(&self, id: DhGroup) -> Option<&'static dyn Group> {
        Stub.group(id)
    }

    fn verify(&self, signer: &HostIdentity, _: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
        Stub.verify(signer, &[], signature)
    }
}

impl Hash for StubHash {
    fn output_len(&self) -> usize {
        self.0
    }

    fn digest(&self, parts: &[&[u8]]) -> Vec<u8> {
        let mut digest = vec![0; self.0];
        expand(&[parts], &mut digest);
        if let Some(tail) = parts.last().and_then(|last| last.last_chunk::<TAIL_LEN>()) {
            digest[self.0 - TAIL_LEN..].copy_from_slice(tail);
        }
        digest
    }

    fn hmac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        // HIP_MAC_2 covers a HOST_ID that is out of order, so only the header is looked at.
        let is_packet = matches!(parts, [bytes @ [_, words, ..]]
            if bytes.len() >= hip_wire::codec::packet::HEADER_LEN && *words == (bytes.len() / 8 - 1) as u8);
        let mut tag = vec![0; self.0];
        expand(&[&[key], if is_packet { &[] } else { parts }], &mut tag);
        tag
    }

    fn hkdf(
        &self,
        salt: &[u8],
        secret: &[u8],
        info: &[u8],
        output: &mut [u8],
    ) -> Result<(), CryptoError> {
        assert!(output.len() <= 255 * self.0);
        expand(&[&[salt, secret, info]], output);
        Ok(())
    }

    fn solve_puzzle(&self, _: &[u8], j: &mut [u8], difficulty: u8, _: u32) -> bool {
        let tail = j.last_chunk_mut::<TAIL_LEN>().unwrap();
        // A hard one takes a few calls.
        *tail = if difficulty > 8 { [0, tail[0], tail[1], tail[2]] } else { [0; TAIL_LEN] };
        *tail == [0; TAIL_LEN]
    }
}

impl Cipher for Stub {
    fn key_len(&self) -> usize {
        16
    }

    fn block_len(&self) -> usize {
        BLOCK_LEN
    }

    fn encrypt(&self, _: &[u8], iv: &[u8], blocks: &mut [u8]) -> Result<(), CryptoError> {
        let is_whole = iv.len() == BLOCK_LEN && blocks.len().is_multiple_of(BLOCK_LEN);
        is_whole.then_some(()).ok_or(CryptoError::InvalidLength)
    }

    fn decrypt(&self, key: &[u8], iv: &[u8], blocks: &mut [u8]) -> Result<(), CryptoError> {
        self.encrypt(key, iv, blocks)
    }
}

impl Group for Stub {
    fn generate(&self, random: &mut dyn Random) -> Result<Box<dyn DhKey>, CryptoError> {
        let mut value = vec![0; PUBLIC_VALUE_LEN];
        random.fill(&mut value);
        Ok(Box::new(StubKey(value)))
    }
}

impl DhKey for StubKey {
    fn public_value(&self) -> &[u8] {
        &self.0
    }

    fn agree(&self, theirs: &[u8]) -> Result<Secret, CryptoError> {
        let ours = &self.0[..];
        let kij = Secret::new(&[ours.min(theirs), ours.max(theirs)].concat());
        (theirs.len() == PUBLIC_VALUE_LEN).then_some(kij).ok_or(CryptoError::InvalidKey)
    }
}

impl StubSigner {
    /// The RSA key and its signatures have the lengths of RSA-4096, to fill packets.
    pub fn new(name: u8, is_rsa: bool) -> Self {
        let (algorithm, len) =
            if is_rsa { (HiAlgorithm::RSA, 512) } else { (HiAlgorithm::ECDSA, 16) };
        Self(HostIdentity { algorithm, key: vec![name; len] })
    }
}

impl Signer for StubSigner {
    fn identity(&self) -> &HostIdentity {
        &self.0
    }

    fn sign(&self, _: &[u8], _: &mut dyn Random) -> Result<Vec<u8>, CryptoError> {
        Ok(self.0.key.clone())
    }
}
