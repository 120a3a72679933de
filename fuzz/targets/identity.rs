//! A key that loads keeps its HIT when stored again.
#![no_main]

use hip_crypto::Identity;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(identity) = Identity::from_pem(text) {
        assert_eq!(Identity::from_pem(&identity.to_pem().unwrap()).unwrap().hit(), identity.hit());
    }
});
