//! Exchanges of other implementations, with their keys.

use std::fs;

use hip_wire::Hit;
use serde_json::Value;

use crate::pcap::{self, Captured};

pub struct Vector {
    pub name: String,
    pub packets: Vec<Captured>,
    pub derived: Value,
}

/// The vectors whose names begin with one of `prefixes`.
pub fn load(prefixes: &[&str]) -> Vec<Vector> {
    let mut vectors = Vec::new();
    for entry in fs::read_dir(crate::testdata("vectors")).unwrap() {
        let folder = entry.unwrap().path();
        let name = folder.file_name().unwrap().to_str().unwrap().to_owned();
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            let packets = pcap::read(&fs::read(folder.join("capture.pcap")).unwrap());
            let derived =
                serde_json::from_slice(&fs::read(folder.join("derived.json")).unwrap()).unwrap();
            vectors.push(Vector { name, packets, derived });
        }
    }
    assert!(!vectors.is_empty());
    vectors
}

/// The vectors that follow the RFCs in everything.
pub fn conformant() -> Vec<Vector> {
    load(&["ref-", "cutehipfixed-"])
}

/// A file of values under `testdata/vectors`.
pub fn json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(crate::testdata("vectors").join(name)).unwrap()).unwrap()
}

pub fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

pub fn hit(value: &Value) -> Hit {
    value.as_str().unwrap().parse().unwrap()
}
