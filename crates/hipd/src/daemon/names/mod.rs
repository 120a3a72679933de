//! Names: those that we look up to find peers, and those that we answer for them.

#[cfg(feature = "dns")]
mod hip_record;
mod lookup;
mod pins;
#[cfg(feature = "dns")]
mod resolved;
#[cfg(feature = "dns")]
mod resolver;
#[cfg(feature = "dns")]
mod stub;
#[cfg(not(feature = "dns"))]
mod without_dns;

use anyhow::{Result, bail};
use hip_control::config::Config;

pub(super) use self::lookup::{BEFORE_EXCHANGE, Lookup, Lookups, WHILE_IN_USE};
pub(super) use self::pins::Unpinned;
pub(super) use self::resolver::Resolver;
#[cfg(not(feature = "dns"))]
use self::{without_dns as hip_record, without_dns as resolver};

pub(super) const HAS_DNS: bool = cfg!(feature = "dns");

pub(super) fn ensure_supported(config: &Config) -> Result<()> {
    match config.peers.iter().find(|peer| peer.dns.is_some() && !HAS_DNS) {
        Some(peer) => bail!("peer {}: dns needs a build with the cargo feature `dns`", peer.name),
        None => Ok(()),
    }
}
