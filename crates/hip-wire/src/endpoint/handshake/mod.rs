//! The base exchange (RFC 7401 §4.1), in both roles.

mod clones;
mod dial;
mod dial_order;
mod i1_copy;
mod initiator;
mod r1_pool;
mod r1_selector;
mod responder;

pub(super) use self::clones::CloneDetector;
pub(super) use self::dial::Dial;
pub(super) use self::dial_order::place_websockets;
pub(super) use self::r1_pool::{R1Pool, Solved, Variant};
pub(super) use self::responder::{Proposal, fingerprint};
