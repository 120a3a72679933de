//! How operators talk to hipd and hipfw: the control socket's messages, its client and its server, and
//! the events and metrics that it carries.
//!
//! The JSON is stable. This crate's Rust API serves our programs alone, and is not.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "docs/ describes the fields")]

pub mod call;
#[cfg(unix)]
pub mod client;
pub mod clock;
pub mod exporter;
pub mod journal;
pub mod lazy;
pub mod metrics;
#[cfg(feature = "networks")]
pub mod network;
pub mod probe;
pub mod protocol;
#[cfg(unix)]
pub mod server;

mod connections;
#[cfg(unix)]
mod subscriptions;
