//! What the tests and benchmarks share: a simulator, a lab of network namespaces, and test data.

pub mod flood;
pub mod lab;
pub mod pcap;
pub mod sim;
pub mod stub;
pub mod vectors;

mod property;

use std::path::PathBuf;

use hip_crypto::Identity;
use hip_wire::crypto::Random;

pub use self::property::for_all;

/// Repeatable, and no good for real keys.
pub struct SeededRandom(fastrand::Rng);

impl SeededRandom {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }
}

impl Random for SeededRandom {
    fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill(bytes);
    }
}

/// A file under `testdata/`.
pub fn testdata(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../testdata", path].iter().collect()
}

/// The text of a file under `testdata/keys/`.
pub fn key_text(name: &str) -> String {
    std::fs::read_to_string(testdata("keys").join(name)).unwrap()
}

pub fn key(name: &str) -> Identity {
    Identity::from_pem(&key_text(name)).unwrap()
}
