//! The two kinds of inner address: HITs, and the ordinary addresses of tunnelled packets.

use alloc::format;
use alloc::string::String;
use core::net::IpAddr;

use hip_wire::Hit;
use ipnet::IpNet;

/// A host's HIT, and the one that peers of version 1 know it by.
#[derive(Clone, Copy, Debug)]
pub struct OwnHits {
    /// The HIT of version 2.
    pub hit: Hit,
    /// The HIT of version 1, if the host has one.
    pub v1: Option<Hit>,
}

impl OwnHits {
    /// The HIT that `peer` knows us by.
    #[inline]
    pub fn facing(self, peer: Hit) -> Hit {
        self.v1.filter(|_| peer.is_v1()).unwrap_or(self.hit)
    }

    /// The HIT that this IPv6 packet must come from.
    #[inline]
    pub fn source_for(self, packet: &[u8]) -> Hit {
        let destination = packet.get(24..).and_then(<[u8]>::first_chunk);
        destination.map_or(self.hit, |&octets| self.facing(Hit::from_octets(octets)))
    }

    /// Each of the HITs.
    pub fn all(self) -> impl Iterator<Item = Hit> {
        [self.hit].into_iter().chain(self.v1)
    }
}

impl From<Hit> for OwnHits {
    fn from(hit: Hit) -> Self {
        Self { hit, v1: None }
    }
}

/// Reads a network of ordinary addresses. A lone address is a network of one.
pub fn parse_network(text: &str) -> Result<IpNet, String> {
    let trimmed = text.trim();
    let network = trimmed.parse::<IpNet>().or_else(|_| trimmed.parse::<IpAddr>().map(IpNet::from));
    let network =
        network.map_err(|_| format!("{text:?} is not a network, such as 192.0.2.0/24 or ::/0"))?;
    if network != network.trunc() {
        return Err(format!("{network} is not the start of a network; write {}", network.trunc()));
    }
    let last = network.broadcast();
    // The wide ones, such as a default route, hold ordinary addresses too.
    if network.prefix_len() >= 4 && !is_ordinary(network.addr()) && !is_ordinary(last) {
        return Err(format!("{network} holds only HITs, or addresses that are never routed"));
    }
    Ok(network)
}

/// Whether a tunnelled packet may have this address.
#[inline]
pub fn is_ordinary(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => !matches!(v4.octets(), [0 | 127 | 224.., ..] | [169, 254, ..]),
        IpAddr::V6(v6) => {
            let is_reserved = v6.segments()[..5] == [0; 5];
            !is_reserved
                && !v6.is_multicast()
                && !v6.is_unicast_link_local()
                && !Hit::is_hit(address)
        }
    }
}
