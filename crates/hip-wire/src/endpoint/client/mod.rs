//! The state of a client of rendezvous and relay servers (RFC 8003, RFC 9028).

mod servers;

pub(super) use self::servers::{Lease, Server, Servers};
