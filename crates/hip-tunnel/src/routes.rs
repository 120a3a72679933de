//! Which peer each ordinary address lies behind. It decides both where a packet goes and whether
//! one may come in.

use core::net::IpAddr;

use hip_wire::Hit;
use ipnet::IpNet;

use crate::offload::InnerHeader;
use crate::{PrefixMap, is_ordinary};

/// A change to the table that says which peer each ordinary address lies behind.
#[derive(Clone, Copy, Debug)]
pub enum RouteChange {
    /// Puts a network behind a peer. [`Hit::NULL`] keeps it from the peers whose routes enclose it.
    Set(IpNet, Hit),
    /// Removes a network.
    Remove(IpNet),
    /// Sets the range of the aliases, which no tunnelled packet may use.
    Aliases(Option<IpNet>),
}

#[derive(Default)]
pub(crate) struct Routes {
    owners: PrefixMap<Hit>,
    aliases: Option<IpNet>,
}

impl Routes {
    pub(crate) fn apply(&mut self, change: RouteChange) {
        match change {
            RouteChange::Set(network, peer) => self.owners.set(network, Some(peer)),
            RouteChange::Remove(network) => self.owners.set(network, None),
            RouteChange::Aliases(range) => self.aliases = range,
        }
    }

    /// The peer for an application's packet, if that is for an ordinary address that we route.
    #[inline]
    pub(crate) fn lookup(&self, packet: &[u8]) -> Option<(Hit, InnerHeader)> {
        if !cfg!(feature = "routes") || self.owners.is_empty() {
            return None;
        }
        let header = InnerHeader::parse(packet)?;
        Some((self.owner(header.destination)?, header))
    }

    /// The header of a packet from `peer`, or a label for the counter if it must not come in.
    #[inline]
    pub(crate) fn admit(
        &self,
        peer: Hit,
        next_header: u8,
        packet: &[u8],
    ) -> Result<InnerHeader, &'static str> {
        if !cfg!(feature = "routes") {
            return Err("foreign_source");
        }
        let header = InnerHeader::parse(packet)
            .filter(|header| header.next_header() == next_header)
            .ok_or("malformed")?;
        if !self.is_routable(header.source) || !self.is_routable(header.destination) {
            return Err("bad_inner_address");
        }
        (self.owner(header.source) == Some(peer)).then_some(header).ok_or("foreign_source")
    }

    /// Applications trust a HIT or an alias to be who it says, so neither may be claimed in a tunnel.
    #[inline]
    pub(crate) fn is_routable(&self, address: IpAddr) -> bool {
        is_ordinary(address) && self.aliases.is_none_or(|aliases| !aliases.contains(&address))
    }

    #[inline]
    pub(crate) fn owner(&self, address: IpAddr) -> Option<Hit> {
        self.is_routable(address).then(|| self.owners.get(address))?
    }
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    fn admit(
        routes: &Routes,
        peer: Hit,
        source: &str,
        destination: &str,
    ) -> Result<(), &'static str> {
        let ip = match [source, destination].map(|text| text.parse::<IpAddr>().unwrap()) {
            [IpAddr::V4(from), IpAddr::V4(to)] => {
                PacketBuilder::ipv4(from.octets(), to.octets(), 9)
            }
            [IpAddr::V6(from), IpAddr::V6(to)] => {
                PacketBuilder::ipv6(from.octets(), to.octets(), 9)
            }
            _ => unreachable!(),
        };
        let mut packet = Vec::new();
        ip.udp(1, 2).write(&mut packet, &[]).unwrap();
        routes.admit(peer, InnerHeader::parse(&packet).unwrap().next_header(), &packet).map(drop)
    }

    #[test]
    fn only_the_peer_with_the_longest_match_may_use_an_address_and_none_a_hit_or_an_alias() {
        let [uplink, client] = [1, 2].map(|byte| Hit::from_octets([byte; 16]));
        let (mut routes, network) = (Routes::default(), |text: &str| text.parse().unwrap());
        for (text, peer) in [
            ("0.0.0.0/0", uplink),
            ("::/0", uplink),
            ("10.0.0.0/8", Hit::NULL),
            ("10.0.0.7/32", client),
        ] {
            routes.apply(RouteChange::Set(network(text), peer));
        }
        routes.apply(RouteChange::Aliases(Some(network("198.19.0.0/24"))));
        for (peer, source, destination, verdict) in [
            (client, "10.0.0.7", "192.0.2.1", Ok(())),
            (uplink, "192.0.2.1", "10.0.0.7", Ok(())),
            (uplink, "2001:db8::1", "fd39::1", Ok(())),
            (client, "10.0.0.8", "192.0.2.1", Err("foreign_source")),
            (uplink, "10.0.0.7", "192.0.2.1", Err("foreign_source")),
            (uplink, "10.0.0.8", "192.0.2.1", Err("foreign_source")),
            (uplink, "198.19.0.2", "10.0.0.7", Err("bad_inner_address")),
            (client, "10.0.0.7", "198.19.0.1", Err("bad_inner_address")),
            (client, "10.0.0.7", "169.254.1.1", Err("bad_inner_address")),
            (uplink, "2001:22::1", "fd39::1", Err("bad_inner_address")),
            (uplink, "2001:db8::1", "2001:22::1", Err("bad_inner_address")),
            (uplink, "::ffff:10.0.0.7", "fd39::1", Err("bad_inner_address")),
        ] {
            assert_eq!(
                admit(&routes, peer, source, destination),
                verdict,
                "{source} to {destination}"
            );
        }
        routes.apply(RouteChange::Remove(network("10.0.0.7/32")));
        assert_eq!(admit(&routes, client, "10.0.0.7", "192.0.2.1"), Err("foreign_source"));
    }
}
