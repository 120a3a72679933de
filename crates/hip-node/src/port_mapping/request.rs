//! What each of the three protocols is asked for, and what it grants.

use std::net::SocketAddrV4;
use std::num::NonZeroU16;
use std::time::Duration;

use super::gateway::Gateway;

/// A mapping outlives a crash by this long.
pub(super) const LIFETIME_SECONDS: u32 = 600;

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) gateway: Gateway,
    pub(super) internal_port: NonZeroU16,
    /// The gateway may choose another.
    pub(super) external_port: u16,
    /// With it, PCP lets nobody else change the mapping (RFC 6887 §11.1).
    pub(super) nonce: [u32; 3],
}

#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub(super) external: SocketAddrV4,
    pub(super) lifetime: Duration,
}

impl Grant {
    pub(super) fn new(external: SocketAddrV4, seconds: u32) -> Self {
        Self { external, lifetime: Duration::from_secs(seconds.into()) }
    }
}
