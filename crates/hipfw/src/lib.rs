//! The firewall of an access router. The [`Judge`] decides, with no I/O, which HIP packets pass and which
//! ESP they open the way for.
//!
//! This Rust API serves the program, its tests and its benchmark alone, and is not stable.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "docs/firewall.md describes the behaviour")]

pub mod arguments;
pub mod daemon;
pub mod kernel;

mod challenge;
mod judge;
mod limit;
mod pair;
mod pairs;
mod refusal;

pub use judge::{Crossing, Judge, Passage, Side, Time};
pub use pair::{Flow, Party};
pub use pairs::Change;
pub use refusal::Refusal;
