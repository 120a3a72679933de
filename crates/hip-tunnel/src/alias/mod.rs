//! Local IPv4 aliases for peers (RFC 5338 §3.2).

use alloc::collections::BTreeMap;
use core::net::Ipv4Addr;

use hip_wire::Hit;

/// The IPv4 addresses that stand for HITs on this host.
#[derive(Clone, Debug, PartialEq)]
pub struct AliasTable {
    /// This host's alias.
    pub own: Ipv4Addr,
    /// The peers' aliases.
    pub peers: BTreeMap<Hit, Ipv4Addr>,
}
