//! A HIT as text in JSON, and as its 16 bytes in postcard.

use hip_wire::Hit;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(super) fn serialize<S: Serializer>(hit: &Hit, to: S) -> Result<S::Ok, S::Error> {
    if to.is_human_readable() { to.collect_str(hit) } else { hit.octets().serialize(to) }
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Hit, D::Error> {
    if from.is_human_readable() {
        return String::deserialize(from)?.parse().map_err(D::Error::custom);
    }
    Deserialize::deserialize(from).map(Hit::from_octets)
}
