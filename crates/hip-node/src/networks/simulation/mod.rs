//! Stand-ins for a network's hosts, for the benchmarks and the fuzzer.

mod replicas;
mod trio;

pub use self::replicas::Replicas;
pub use self::trio::Trio;
