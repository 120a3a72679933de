//! The firewall of an access router. The [`Inspector`] decides, with no I/O, which HIP packets
//! pass and which ESP flows they open.
//!
//! This Rust API serves the program, its tests and its benchmark alone, and is not stable.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "docs/reference/hipfw.md describes the behaviour")]

pub mod arguments;
pub mod daemon;
pub mod kernel;

mod admission;
mod challenge;
mod flow;
mod inspector;
mod limit;
mod pair;
mod pairs;
mod refusal;

pub use flow::{Flow, Party};
pub use inspector::{Accepted, Inspector, Side, Time};
pub use pairs::Change;
pub use refusal::Refusal;
