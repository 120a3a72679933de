//! A HIT as its 16 bytes.

use hip_wire::Hit;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(super) fn serialize<S: Serializer>(hit: &Hit, to: S) -> Result<S::Ok, S::Error> {
    hit.octets().serialize(to)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Hit, D::Error> {
    Deserialize::deserialize(from).map(Hit::from_octets)
}
