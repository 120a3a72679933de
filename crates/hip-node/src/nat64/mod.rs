//! Reaching IPv4 addresses from a network that has IPv6 alone.
//!
//! While the host has a route to the Internet by IPv4, nothing is asked and nothing is translated.

mod advertisement;
mod dns64;

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hip_config::Config;
use hip_control::clock::now;
use hip_control::protocol;
use hip_wire::{Instant, Source, UDP_PORT};
use tokio::sync::watch;

pub use self::advertisement::advertised_prefixes;
use crate::names::Bypass;
use crate::nat64_prefix::Nat64Prefix;
use crate::platform::Network;

/// Only a default route leads here. It is looked up, and nothing is sent.
const SOME_IPV6_HOST: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0xc000, 0xaa);
/// RFC 4861 §10.
const MAX_SOLICITATIONS: u8 = 3;
const SOLICITATION_INTERVAL: Duration = Duration::from_secs(4);
/// By this much an IPv6 header is longer than an IPv4 header.
const EXTRA_HEADER_LEN: u16 = 20;

pub(crate) struct Nat64 {
    bypass: Bypass,
    discovery: Option<Discovery>,
    /// What the sockets and the endpoint have been given.
    in_use: Option<Nat64Prefix>,
}

/// The search for the prefix of one network.
struct Discovery {
    /// Our address there.
    source: Ipv6Addr,
    /// With the end of its lifetime.
    advertised: Option<(Nat64Prefix, Instant)>,
    resolved: watch::Receiver<Option<Nat64Prefix>>,
    solicitations_left: u8,
    solicit_at: Instant,
}

impl Nat64 {
    pub(crate) fn new(bypass: Bypass) -> Self {
        Self { bypass, discovery: None, in_use: None }
    }

    /// [`Network::scan`], with the IPv4 addresses that the translator leads to.
    pub(crate) fn scan<N: Network>(
        &mut self,
        network: &mut N,
        config: &Config,
    ) -> io::Result<Translated<N::Snapshot>> {
        let native = network.scan(config)?;
        let source = ipv6_only_source(&native);
        let subnet = |address: Ipv6Addr| address.to_bits() >> 64;
        match (source, &mut self.discovery) {
            (Some(new), Some(old)) if subnet(new) == subnet(old.source) => {
                // It may be on another link of the same network, where we must listen from now on.
                if std::mem::replace(&mut old.source, new) != new {
                    (old.solicitations_left, old.solicit_at) = (MAX_SOLICITATIONS, now());
                }
            }
            (None, None) => {}
            _ => {
                network.solicit_routers(None);
                self.discovery = source.map(|source| Discovery::start(source, self.bypass));
            }
        }
        let prefix = self.prefix();
        if std::mem::replace(&mut self.in_use, prefix) != prefix {
            network.set_nat64_prefix(prefix);
            prefix
                .inspect(|prefix| tracing::info!("IPv4 is reached through the NAT64 at {prefix}"));
        }
        Ok(Translated { native, prefix })
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let discovery = self.discovery.as_ref()?;
        let solicitation = (discovery.solicitations_left > 0).then_some(discovery.solicit_at);
        discovery.advertised.map(|(_, expires)| expires).into_iter().chain(solicitation).min()
    }

    /// Returns when DNS has given another prefix. It loses nothing if it is cancelled.
    pub(crate) async fn changed(&mut self) {
        if let Some(discovery) = &mut self.discovery
            && discovery.resolved.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }

    /// Does what is due. Returns whether a new prefix awaits a [`Nat64::scan`].
    pub(crate) fn poll(&mut self, network: &mut impl Network) -> bool {
        let Some(discovery) = &mut self.discovery else { return false };
        let now = now();
        discovery.advertised.take_if(|(_, expires)| *expires <= now);
        if discovery.solicitations_left > 0 && discovery.solicit_at <= now {
            discovery.solicitations_left -= 1;
            discovery.solicit_at = now + SOLICITATION_INTERVAL;
            network.solicit_routers(Some(discovery.source));
        }
        self.prefix() != self.in_use
    }

    pub(crate) fn handle_advertisement(&mut self, message: &[u8]) {
        if let (Some(discovery), Some(found)) = (&mut self.discovery, advertised_prefixes(message))
        {
            discovery.solicitations_left = 0;
            discovery.advertised = choose(discovery.advertised, &found, now());
        }
    }

    /// The prefix of the last scan.
    pub(crate) fn in_use(&self) -> Option<Nat64Prefix> {
        self.in_use
    }

    pub(crate) fn status(&self) -> Option<protocol::Nat64> {
        let source = if self.discovery.as_ref()?.advertised.is_some() { "router" } else { "dns" };
        Some(protocol::Nat64 { prefix: self.prefix()?.to_string(), source: source.into() })
    }

    /// The router's word comes first (RFC 8781 §5.1).
    fn prefix(&self) -> Option<Nat64Prefix> {
        let discovery = self.discovery.as_ref()?;
        discovery.advertised.map(|(prefix, _)| prefix).or_else(|| *discovery.resolved.borrow())
    }
}

impl Discovery {
    fn start(source: Ipv6Addr, bypass: Bypass) -> Self {
        let (found, resolved) = watch::channel(None);
        tokio::spawn(dns64::follow(bypass, found));
        let (solicitations_left, solicit_at) = (MAX_SOLICITATIONS, now());
        Self { source, advertised: None, resolved, solicitations_left, solicit_at }
    }
}

/// A prefix stays until its lifetime ends, so that two routers cannot make us change back and forth.
fn choose(
    old: Option<(Nat64Prefix, Instant)>,
    found: &[(Nat64Prefix, Duration)],
    now: Instant,
) -> Option<(Nat64Prefix, Instant)> {
    let mut offers = found.iter().map(|&(prefix, lifetime)| (prefix, now + lifetime));
    let renewed = old.map(|old| offers.clone().find(|new| new.0 == old.0).unwrap_or(old));
    let is_valid = |&(_, expires): &(_, Instant)| expires > now;
    renewed.filter(is_valid).or_else(|| offers.find(is_valid))
}

/// Without DHCP, a host may give itself a link-local IPv4 address and a default route, which leads nowhere.
fn native_sources(network: &impl hip_wire::Network, remote: SocketAddr) -> Vec<Source> {
    let is_link_local = |address| matches!(address, IpAddr::V4(v4) if v4.is_link_local());
    let mut sources = network.sources(remote);
    sources.retain(|source| !is_link_local(source.address) || is_link_local(remote.ip()));
    sources
}

/// Our address towards the Internet, if only IPv6 leads there.
fn ipv6_only_source(network: &impl hip_wire::Network) -> Option<Ipv6Addr> {
    let source =
        |remote: IpAddr| native_sources(network, (remote, UDP_PORT).into()).first().copied();
    if source(dns64::ADDRESSES[0].into()).is_some() {
        return None;
    }
    match source(SOME_IPV6_HOST.into())?.address {
        IpAddr::V6(own) if !own.is_loopback() && !own.is_unspecified() => Some(own),
        _ => None,
    }
}

/// The host's addresses and routes, where IPv4 addresses without a route are reached from IPv6 ones.
pub(crate) struct Translated<N> {
    native: N,
    prefix: Option<Nat64Prefix>,
}

impl<N> Translated<N> {
    /// Raw IP has no port, and passes no translator.
    fn synthesize(&self, remote: SocketAddr) -> Option<SocketAddr> {
        self.prefix.filter(|_| remote.port() != 0)?.synthesize(remote)
    }

    /// DNS64 gives such addresses. Their answers arrive from the IPv4 form, so a path that began before
    /// the prefix was known must move to that.
    fn is_synthesized(&self, remote: SocketAddr) -> bool {
        remote.port() != 0 && self.prefix.is_some_and(|it| it.original(remote) != remote)
    }
}

impl<N: hip_wire::Network> hip_wire::Network for Translated<N> {
    fn addresses(&self) -> Vec<IpAddr> {
        self.native.addresses()
    }

    fn sources(&self, remote: SocketAddr) -> Vec<Source> {
        if self.is_synthesized(remote) {
            return Vec::new();
        }
        let is_needed = |_: &_| native_sources(&self.native, remote).is_empty();
        self.native.sources(self.synthesize(remote).filter(is_needed).unwrap_or(remote))
    }

    fn first_hop_mtu(&self, local: IpAddr, remote: SocketAddr) -> Option<u16> {
        if local.is_ipv4() || remote.is_ipv6() {
            return self
                .native
                .first_hop_mtu(local, remote)
                .filter(|_| !self.is_synthesized(remote));
        }
        // The endpoint reckons with an IPv4 header on this path.
        self.native.first_hop_mtu(local, self.synthesize(remote)?)?.checked_sub(EXTRA_HEADER_LEN)
    }

    fn is_same_uplink(&self, a: IpAddr, b: IpAddr) -> bool {
        self.native.is_same_uplink(a, b)
    }
}

#[cfg(test)]
mod tests;
