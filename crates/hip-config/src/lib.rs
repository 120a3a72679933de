//! The files that users write and that our programs store: config files, the key file, the state file,
//! the leases and the subscriber list.
//!
//! The files are stable. This crate's Rust API serves our programs alone, and is not.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "docs/ describes the keys")]

pub mod hosts_file;
pub mod identity;
pub mod kem_pins;
pub mod leases;
pub mod member_routes;
pub mod ordered;
pub mod policy;
#[cfg(target_os = "linux")]
pub mod random;
pub mod restart;
pub mod state;
pub mod text;

mod config;
mod files;
mod key_format;
mod os;
mod verifier;

pub use config::*;
pub use files::{create_parent, read_text_lossy, with_suffix};
pub use verifier::Verifier;
