//! Names: those that we look up to find peers, and those that we answer for them.

mod addresses;
#[cfg(feature = "dns")]
mod client;
#[cfg(feature = "dns")]
mod hip_record;
mod lookup;
mod pins;
#[cfg(feature = "dns")]
mod resolved;
#[cfg(feature = "dns")]
mod resolver;
#[cfg(not(feature = "dns"))]
mod without_dns;

use anyhow::{Result, bail};
use hip_config::Config;
use hip_wire::Instant;

pub(super) use self::lookup::{BEFORE_EXCHANGE, Lookup, Lookups, WHILE_IN_USE};
pub(super) use self::pins::Unpinned;
pub(super) use self::resolver::Resolver;
#[cfg(not(feature = "dns"))]
use self::{without_dns as client, without_dns as hip_record, without_dns as resolver};

pub(super) const HAS_DNS: bool = cfg!(feature = "dns");

/// The way that a lookup's packets take.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// As any program's, so into a tunnel if one has the name server's address.
    Ordinary,
    /// Round the tunnels.
    Bypass,
}

/// An answer, and the end of its TTL if it has one.
#[derive(Default)]
struct Expiring<T> {
    value: T,
    expires: Option<Instant>,
}

impl<T: Default> Expiring<T> {
    fn clear_if_expired(&mut self, now: Instant) {
        if self.expires.is_some_and(|at| at <= now) {
            *self = Self::default();
        }
    }
}

pub(super) fn ensure_supported(config: &Config) -> Result<()> {
    match config.peers.iter().find(|peer| peer.dns.is_some() && !HAS_DNS) {
        Some(peer) => bail!("peer {}: dns needs a build with the cargo feature `dns`", peer.name),
        None => Ok(()),
    }
}
