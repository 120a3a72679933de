//! IPv4 addresses inside IPv6 ones (RFC 6052).

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use hip_wire::{Hit, Path, Transport};

const WELL_KNOWN: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);
/// This byte of an address is always zero (§2.2).
const RESERVED_BYTE: usize = 8;

/// The prefix of a NAT64.
///
/// The endpoint and the tunnel know a host behind it by its IPv4 address, on a path whose local address
/// is IPv6. Only the sockets see the IPv6 form, so candidates and relays' addresses still compare equal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nat64Prefix {
    network: Ipv6Addr,
    len: u8,
}

impl Nat64Prefix {
    /// In the order of their codes in a router advertisement (RFC 8781 §4).
    pub const LENGTHS: [u8; 6] = [96, 64, 56, 48, 40, 32];

    /// The first `len` bits of `address`, if a translator may have them.
    pub fn new(address: Ipv6Addr, len: u8) -> Option<Self> {
        let host_bits = Self::LENGTHS.contains(&len).then(|| 128 - len)?;
        let network = Ipv6Addr::from_bits(address.to_bits() >> host_bits << host_bits);
        let is_unicast = matches!(network.segments()[0], 0x64 | 0x2000..0x4000 | 0xfc00..0xfe00);
        (is_unicast && !Hit::is_hit(network.into()) && network.octets()[RESERVED_BYTE] == 0)
            .then_some(Self { network, len })
    }

    /// `None` for an address that must not be translated (§3.1).
    pub fn embed(self, address: Ipv4Addr) -> Option<Ipv6Addr> {
        let is_special = address.is_link_local() || matches!(address.octets()[0], 0 | 127 | 224..);
        // The addresses of ipv4only.arpa are in 192.0.0.0/24.
        let is_private = hip_config::is_private(IpAddr::V4(address).into())
            && !matches!(address.octets(), [192, 0, 0, _]);
        if is_special || (is_private && self.network == WELL_KNOWN) {
            return None;
        }
        let mut octets = self.network.octets();
        self.places().zip(address.octets()).for_each(|(at, octet)| octets[at] = octet);
        Some(octets.into())
    }

    /// The inverse of [`Nat64Prefix::embed`].
    pub fn extract(self, address: Ipv6Addr) -> Option<Ipv4Addr> {
        let mut octets = [0; 4];
        self.places().zip(&mut octets).for_each(|(at, octet)| *octet = address.octets()[at]);
        Some(octets.into()).filter(|&inner| self.embed(inner) == Some(address))
    }

    /// Where the IPv4 host at `remote` is reached over IPv6.
    pub fn synthesize(self, remote: SocketAddr) -> Option<SocketAddr> {
        let SocketAddr::V4(remote) = remote else { return None };
        Some((self.embed(*remote.ip())?, remote.port()).into())
    }

    /// The inverse of [`Nat64Prefix::synthesize`], and any other address as it is.
    pub fn original(self, remote: SocketAddr) -> SocketAddr {
        let SocketAddr::V6(outer) = remote else { return remote };
        self.extract(*outer.ip()).map_or(remote, |inner| (inner, outer.port()).into())
    }

    /// A path as the sockets must take it.
    pub fn outgoing(self, mut path: Path) -> Path {
        if path.transport == Transport::Udp && path.local.is_some_and(|local| local.is_ipv6()) {
            path.remote = self.synthesize(path.remote).unwrap_or(path.remote);
        }
        path
    }

    /// The path on which a socket has received something, as the endpoint knows it.
    pub fn incoming(self, mut path: Path) -> Path {
        if path.transport == Transport::Udp {
            path.remote = self.original(path.remote);
        }
        path
    }

    fn places(self) -> impl Iterator<Item = usize> {
        (usize::from(self.len / 8)..16).filter(|&at| at != RESERVED_BYTE)
    }
}

impl fmt::Display for Nat64Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.network, self.len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prefix(text: &str, len: u8) -> Option<Nat64Prefix> {
        Nat64Prefix::new(text.parse().unwrap(), len)
    }

    #[test]
    fn the_examples_of_rfc_6052_hold() {
        let inner = Ipv4Addr::new(192, 0, 2, 33);
        for (len, outer) in [
            (32, "2001:db8:c000:221::"),
            (40, "2001:db8:1c0:2:21::"),
            (48, "2001:db8:122:c000:2:2100::"),
            (56, "2001:db8:122:3c0:0:221::"),
            (64, "2001:db8:122:344:c0:2:2100::"),
            (96, "2001:db8:122:344::192.0.2.33"),
        ] {
            let (prefix, outer) =
                (prefix("2001:db8:122:344::", len).unwrap(), outer.parse().unwrap());
            assert_eq!((prefix.embed(inner), prefix.extract(outer)), (Some(outer), Some(inner)));
            assert_eq!(prefix.extract("2001:db9::c000:221".parse().unwrap()), None);
        }
    }

    #[test]
    fn only_a_network_s_own_prefix_carries_private_addresses_and_none_carries_loopback() {
        let [well_known, own] = ["64:ff9b::", "2001:db8::"].map(|text| prefix(text, 96).unwrap());
        let carried =
            |address: [u8; 4]| [well_known, own].map(|it| it.embed(address.into()).is_some());
        assert_eq!(carried([203, 0, 113, 2]), [true, true]);
        assert_eq!(carried([192, 168, 1, 2]), [false, true]);
        for special in [[127, 0, 0, 1], [169, 254, 0, 1], [224, 0, 0, 1], [0; 4], [255; 4]] {
            assert_eq!(carried(special), [false, false]);
        }
        assert_eq!(own.extract("2001:db8::127.0.0.1".parse().unwrap()), None);
    }

    #[test]
    fn a_prefix_must_be_routable_and_of_a_known_length() {
        for text in ["::", "::ffff:0:0", "fe80::", "ff02::", "2001:20::", "2001:db8:0:0:100::"] {
            assert_eq!(prefix(text, 96), None, "{text}");
        }
        assert_eq!([0, 95, 128, 255].map(|len| prefix("2001:db8::", len)), [None; 4]);
    }
}
