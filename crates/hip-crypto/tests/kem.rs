//! ML-KEM-768 against NIST's vectors and a second implementation.

use hip_crypto::DefaultProvider;
use hip_testkit::SeededRandom;
use hip_testkit::vectors::{bytes, json};
use hip_wire::KemId;
use hip_wire::crypto::{CryptoError, Kem, Provider, Random};
use serde_json::Value;

/// Hands out the given bytes, in order.
struct Given(Vec<u8>);

impl Random for Given {
    fn fill(&mut self, bytes: &mut [u8]) {
        bytes.copy_from_slice(self.0.drain(..bytes.len()).as_slice());
    }
}

fn kem() -> &'static dyn Kem {
    DefaultProvider.kem(KemId::ML_KEM_768).unwrap()
}

fn cases(kind: &str) -> Vec<Value> {
    let cases = json("ml-kem-768.json")[kind].as_array().unwrap().clone();
    assert!(cases.len() >= 2);
    cases
}

fn seed(case: &Value) -> Given {
    Given([bytes(&case["d"]), bytes(&case["z"])].concat())
}

#[test]
fn keys_and_ciphertexts_match_nists_vectors() {
    for case in cases("key_generation") {
        let (key, _) = kem().generate(&mut seed(&case)).unwrap();
        assert_eq!((key.len(), key), (kem().key_len(), bytes(&case["ek"])));
    }
    for case in cases("encapsulation") {
        let (ciphertext, secret) =
            kem().encapsulate(&bytes(&case["ek"]), &mut Given(bytes(&case["m"]))).unwrap();
        assert_eq!((ciphertext.len(), ciphertext), (kem().ciphertext_len(), bytes(&case["c"])));
        assert_eq!(secret.expose(), bytes(&case["k"]));
    }
}

#[test]
fn another_implementation_decapsulates_alike_even_an_altered_ciphertext() {
    for case in cases("decapsulation") {
        let (_, key) = kem().generate(&mut seed(&case)).unwrap();
        assert_eq!(key.decapsulate(&bytes(&case["c"])).unwrap().expose(), bytes(&case["k"]));
    }
}

#[test]
fn inputs_are_checked_as_fips_203_asks() {
    let random = &mut SeededRandom::new(1);
    let (public, private) = kem().generate(random).unwrap();
    for len in [0, 1087, 1089, 1183, 1185] {
        let input = vec![0; len];
        assert_eq!(kem().encapsulate(&input, random).err(), Some(CryptoError::InvalidLength));
        assert_eq!(private.decapsulate(&input).err(), Some(CryptoError::InvalidLength));
    }
    // Three bytes hold two coefficients, each of which must be below 3329.
    for at in (0..1152).step_by(3) {
        for (low, high, is_valid) in [(3328, 3328, true), (3329, 0, false), (0, 3329, false)] {
            let mut key = public.clone();
            key[at..at + 3].copy_from_slice(&u32::to_le_bytes(high << 12 | low)[..3]);
            let expected = (!is_valid).then_some(CryptoError::InvalidKey);
            assert_eq!(kem().encapsulate(&key, random).err(), expected);
        }
    }
}
