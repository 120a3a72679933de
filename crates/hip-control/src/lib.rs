//! What the programs share: config files, key file, state file, subscriber list and control messages.
//!
//! The files and the JSON are stable. This crate's Rust API serves those programs alone, and is not.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "docs/ describes the keys and the fields")]

pub mod client;
pub mod config;
pub mod identity;
mod key_format;
pub mod leases;
pub mod policy;
pub mod protocol;
pub mod random;
pub mod state;
pub mod text;

mod files;
mod verifier;

pub use files::{create_parent, read_text_lossy};
pub use verifier::Verifier;
