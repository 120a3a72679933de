//! The state of a client of rendezvous and relay servers (RFC 8003, RFC 9028).

mod requester;
mod server;
mod servers;
mod ways;

pub(super) use self::requester::Requester;
pub(super) use self::server::{RelayedFlow, Suspicion};
pub(super) use self::servers::Servers;
