//! Finding peers by their host names and HIP records.

mod addresses;
mod client;
#[cfg(feature = "dns")]
mod hip_record;
mod lookup;
mod pins;
mod queries;
#[cfg(not(feature = "dns"))]
mod without_dns;

use anyhow::{Result, bail};
use hip_config::Config;
use hip_wire::Instant;

#[cfg(feature = "nat64")]
pub(crate) use self::client::ipv6_addresses;
pub(crate) use self::lookup::{BEFORE_EXCHANGE, Lookups, WHILE_IN_USE};
pub(crate) use self::pins::{Answer as PinAnswer, Pins};
pub(crate) use self::queries::{Bypass, Limits, Route};
#[cfg(not(feature = "dns"))]
use self::without_dns as hip_record;

const HAS_DNS: bool = cfg!(feature = "dns");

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

/// For a name that is not a peer's own.
#[cfg(feature = "websocket")]
pub(crate) async fn resolve(
    name: String,
    port: u16,
    route: Route,
) -> std::io::Result<Vec<std::net::SocketAddr>> {
    Ok(addresses::find(&name, port, route).await?.value)
}

pub(crate) fn ensure_supported(config: &Config) -> Result<()> {
    match config.peers.iter().find(|peer| peer.dns.is_some() && !HAS_DNS) {
        Some(peer) => bail!("peer {}: dns needs a build with the cargo feature `dns`", peer.name),
        None => Ok(()),
    }
}
