//! Keys from OpenSSL load, give the HITs that the oracle derives, and sign.

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, KeyError};
use hip_testkit::{SeededRandom, key, key_text};
use hip_wire::HostIdentity;
use hip_wire::crypto::{CryptoError, Provider, Signer};

#[test]
fn each_key_has_its_permanent_hit_and_signs() {
    let hits = key_text("hits.txt");
    assert_eq!(hits.lines().count(), 10);
    for (name, hit) in hits.lines().map(|line| line.split_once(' ').unwrap()) {
        let identity = key(name);
        assert_eq!(identity.hit().to_string(), hit, "{name}");
        assert_eq!(Identity::from_pem(&identity.to_pem().unwrap()).unwrap().hit(), identity.hit());

        let mut signature = identity.sign(b"message", &mut SeededRandom::new(1)).unwrap();
        let verify = |message: &[u8], signature: &[u8]| {
            DefaultProvider.verify(identity.identity(), message, signature)
        };
        assert_eq!(verify(b"message", &signature), Ok(()), "{name}");
        assert_eq!(verify(b"massage", &signature), Err(CryptoError::InvalidSignature));
        assert_eq!(verify(b"message", &signature[1..]), Err(CryptoError::InvalidSignature));
        signature.fill(0);
        assert_eq!(verify(b"message", &signature), Err(CryptoError::InvalidSignature));
    }
}

#[test]
fn an_ecdsa_key_is_kept_as_its_private_number() {
    for (name, len) in [("p256.pem", 32), ("p384.pem", 48)] {
        let scalar = key(name).to_scalar().unwrap();
        assert_eq!(scalar.expose().len(), len);
        assert_eq!(Identity::from_scalar(scalar.expose()).unwrap().hit(), key(name).hit());
    }
    assert!(key("rsa2048.pem").to_scalar().is_none());
    // Flash that is erased or zeroed must not pass for a key.
    for bad in [&[0; 32][..], &[0xff; 32], &[1; 31], &[]] {
        assert_eq!(Identity::from_scalar(bad).err(), Some(KeyError::Damaged));
    }
}

#[test]
fn a_key_survives_editors_and_pasting() {
    let text = key_text("p256.pem");
    let forms = [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        format!("my key\n\n{text}\n\n"),
        text.replace('\n', " "),
    ];
    for form in forms {
        assert_eq!(Identity::from_pem(&form).unwrap().hit(), key("p256.pem").hit());
    }
}

#[test]
fn an_unusable_key_is_refused_with_the_cause() {
    let good = key_text("p256.pem");
    let without_a_line =
        good.lines().enumerate().filter(|(line, _)| *line != 2).map(|(_, text)| text).collect();
    for (text, error) in [
        (" \n".into(), KeyError::Empty),
        ("hello".into(), KeyError::NoKey),
        (good[..100].into(), KeyError::Truncated),
        (without_a_line, KeyError::Damaged),
        (good.repeat(2), KeyError::SeveralKeys),
        (key_text("public.pem"), KeyError::PublicOnly),
        (key_text("encrypted.pem"), KeyError::Encrypted),
        (key_text("ed25519.pem"), KeyError::Unsupported),
        (key_text("p521.pem"), KeyError::Unsupported),
        (key_text("rsa1024.pem"), KeyError::RsaSize(1024)),
    ] {
        assert_eq!(Identity::from_pem(&text).err(), Some(error));
    }
}

#[test]
fn generated_keys_have_the_size_asked_for() {
    for (name, field_len) in [("ecdsa-p256", 67), ("ECDSA-P384", 99), ("rsa-2048", 260)] {
        let algorithm: KeyAlgorithm = name.parse().unwrap();
        assert_eq!(
            Identity::generate(algorithm, &mut SeededRandom::new(2)).unwrap().identity().key.len(),
            field_len
        );
    }
}

#[test]
fn a_point_without_its_prefix_verifies_and_hashes_as_received() {
    let identity = key("p256.pem");
    let signature = identity.sign(b"message", &mut SeededRandom::new(3)).unwrap();
    let mut bare = identity.identity().clone();
    assert_eq!(HostIdentity::ecdsa_p256(bare.key.last_chunk().unwrap()), bare);
    assert_eq!(bare.key.remove(2), 4);
    assert_eq!(DefaultProvider.verify(&bare, b"message", &signature), Ok(()));
    assert_ne!(bare.hit(&DefaultProvider), Ok(identity.hit()));
}

#[test]
fn a_cut_off_public_key_verifies_nothing() {
    for identity in ["p384.pem", "rsa2048.pem"].map(key) {
        let signature = identity.sign(b"message", &mut SeededRandom::new(4)).unwrap();
        let mut public = identity.identity().clone();
        while public.key.pop().is_some() {
            assert!(DefaultProvider.verify(&public, b"message", &signature).is_err());
        }
    }
}
