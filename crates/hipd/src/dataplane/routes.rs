//! Which peer each ordinary address lies behind. It decides both where a packet goes and whether
//! one may come in.

use std::net::IpAddr;

use hip_config::is_ordinary;
use hip_wire::Hit;
use ipnet::IpNet;

use super::offload::Carried;
use hip_tunnel::{PrefixMap, RouteChange};

#[derive(Default)]
pub(super) struct Routes {
    owners: PrefixMap<Hit>,
    aliases: Option<IpNet>,
}

impl Routes {
    pub(super) fn apply(&mut self, change: RouteChange) {
        match change {
            RouteChange::Set(network, peer) => self.owners.set(network, Some(peer)),
            RouteChange::Remove(network) => self.owners.set(network, None),
            RouteChange::Aliases(range) => self.aliases = range,
        }
    }

    /// The peer for an application's packet, if that is for an ordinary address that we route.
    #[inline]
    pub(super) fn lead(&self, packet: &[u8]) -> Option<(Hit, Carried)> {
        if self.owners.is_empty() {
            return None;
        }
        let carried = Carried::parse(packet)?;
        Some((self.owner(carried.destination)?, carried))
    }

    /// Gives a label for the counter if a packet from `peer` must not come in.
    #[inline]
    pub(super) fn admit(&self, peer: Hit, carried: &Carried) -> Result<(), &'static str> {
        if !self.may_travel(carried.source) || !self.may_travel(carried.destination) {
            return Err("bad_inner_address");
        }
        (self.owner(carried.source) == Some(peer)).then_some(()).ok_or("foreign_source")
    }

    /// Applications trust a HIT or an alias to be who it says, so neither may be claimed in a tunnel.
    #[inline]
    pub(super) fn may_travel(&self, address: IpAddr) -> bool {
        is_ordinary(address) && self.aliases.is_none_or(|aliases| !aliases.contains(&address))
    }

    #[inline]
    pub(super) fn owner(&self, address: IpAddr) -> Option<Hit> {
        self.may_travel(address).then(|| self.owners.get(address))?
    }
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    fn carried(source: &str, destination: &str) -> Carried {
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
        Carried::parse(&packet).unwrap()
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
                routes.admit(peer, &carried(source, destination)),
                verdict,
                "{source} to {destination}"
            );
        }
        routes.apply(RouteChange::Remove(network("10.0.0.7/32")));
        assert_eq!(routes.admit(client, &carried("10.0.0.7", "192.0.2.1")), Err("foreign_source"));
    }
}
