//! Private keys, peers' public values and the signed list, with real cryptography.

use std::sync::LazyLock;

use hip_config::policy::{self, Denial, List};
use hip_crypto::{DefaultProvider, Identity, v1};
use hip_testkit::SeededRandom;
use hip_wire::crypto::{DhKey, Provider, Signer};
use hip_wire::{DhGroup, HiAlgorithm, Hit, HostIdentity};

use crate::input::Input;

static OPERATOR: LazyLock<Identity> = LazyLock::new(|| hip_testkit::key("p256.pem"));

pub(crate) fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    input.pick(&[pem, public_key, public_value, list, signed_entries])(input)
}

/// A key that loads keeps its HIT when stored again. The text may also be a file to import.
fn pem(input: &mut Input<'_>) {
    let text = String::from_utf8_lossy(input.0);
    crate::import::run(&text);
    if let Ok(identity) = v1::Identity::from_pem(&text) {
        assert_eq!(
            v1::Identity::from_pem(&identity.to_pem().unwrap()).unwrap().hit(),
            identity.hit()
        );
    }
    if let Ok(identity) = Identity::from_pem(&text) {
        assert_eq!(Identity::from_pem(&identity.to_pem().unwrap()).unwrap().hit(), identity.hit());
    }
}

/// No key makes a signature fit two messages.
fn public_key(input: &mut Input<'_>) {
    let key =
        HostIdentity { algorithm: HiAlgorithm(input.byte().into()), key: input.chunk().into() };
    let fits = |message: &[u8]| DefaultProvider.verify(&key, message, input.0).is_ok();
    assert!(!(fits(b"one") && fits(b"other")));
    // DSA's parameters are the sender's own, and can be chosen so that all fits.
    DefaultProvider.v1().unwrap().verify(&key, b"one", input.0).ok();
}

/// Whatever the peer sends, the secret is at full width and is not zero or one.
fn public_value(input: &mut Input<'_>) {
    const GROUPS: [(DhGroup, usize); 4] =
        [(DhGroup::P256, 32), (DhGroup::P384, 48), (DhGroup::P521, 66), (DhGroup::MODP1536, 192)];
    static KEYS: LazyLock<[Box<dyn DhKey>; 4]> = LazyLock::new(|| {
        GROUPS.map(|(id, _)| {
            DefaultProvider.group(id).unwrap().generate(&mut SeededRandom::new(0)).unwrap()
        })
    });
    let index = input.below(GROUPS.len());
    if let Ok(kij) = KEYS[index].agree(input.0) {
        assert_eq!(kij.expose().len(), GROUPS[index].1);
        assert!(kij.expose().iter().rev().skip(1).any(|&byte| byte != 0));
    }
}

/// No list is taken from another signer.
fn list(input: &mut Input<'_>) {
    assert!(!matches!(List::read(input.0, Hit::NULL, 1), Ok(Some(_))));
    List::verify(input.0, OPERATOR.hit()).ok();
}

/// The entries are read only under a right signature, so one is made as `hip_config::policy` describes.
fn signed_entries(input: &mut Input<'_>) {
    static START: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let empty = policy::sign(&OPERATOR, 1, 1000..u64::MAX, Vec::new()).unwrap();
        // Less the entries' length, the signature's length and the signature.
        empty[..empty.len() - 4 - 2 - 64].to_vec()
    });
    let entries = input.0;
    let directory = policy::seal(&OPERATOR, policy::DIRECTORY_VERSION, 1, 1000..u64::MAX, entries);
    match List::verify(&directory.unwrap(), OPERATOR.hit()) {
        Err(error) => assert_eq!(error.to_string(), "it is truncated"),
        Ok(list) => assert!(list.len() <= entries.len() / 27),
    }
    let signed = [&START[..], &(entries.len() as u32).to_be_bytes(), entries].concat();
    let message = [&b"HIP subscriber list\0"[..], &signed].concat();
    let signature = OPERATOR.sign(&message, &mut SeededRandom::new(0)).unwrap();
    match List::verify(&[&signed[..], &[0, 64], &signature].concat(), OPERATOR.hit()) {
        Err(error) => assert_eq!(error.to_string(), "it is truncated"),
        Ok(list) => {
            assert!(list.len() <= entries.len() / 25);
            if let Some(first) = entries.first_chunk().copied().map(Hit::from_octets) {
                assert_ne!(list.check(first, Hit::NULL, 0), Err(Denial::NotSubscribed));
            }
        }
    }
}
