//! What the Criterion benchmarks and the report share: the papers' algorithms, and timed exchanges.

#![forbid(unsafe_code)]

pub mod algorithms;
pub mod pair;
pub mod primitives;

mod weak;
