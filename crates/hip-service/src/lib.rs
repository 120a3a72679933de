//! What hipd and hipfw share as Linux daemons: the control socket, the journal and the metrics,
//! netlink and nftables, fragments, and the fetching of the subscriber list.
//!
//! This crate's Rust API serves those programs alone, and is not stable.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the two daemons use it")]

pub mod clock;
pub mod confine;
pub mod control_socket;
pub mod feed;
pub mod ip;
pub mod journal;
pub mod link;
pub mod metrics;
pub mod monitor;
pub mod netlink;
pub mod nftables;
pub mod supervisor;

mod seats;
