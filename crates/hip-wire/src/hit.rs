//! The Host Identity Tag.

use core::fmt;
use core::net::{IpAddr, Ipv6Addr};
use core::str::FromStr;

use crate::HitSuite;

/// A Host Identity Tag: the IPv6 address that is hashed from a host's public key (RFC 7343).
///
/// HITs order as the unsigned integers that RFC 7401 §6.5 compares.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hit([u8; 16]);

impl Hit {
    /// The all-zero HIT, which stands for "any host".
    pub const NULL: Self = Self([0; 16]);
    /// The network that holds every HIT.
    pub const PREFIX: Ipv6Addr = Ipv6Addr::new(0x2001, 0x20, 0, 0, 0, 0, 0, 0);
    /// The network that held the HITs of HIP version 1 (RFC 4843).
    pub const PREFIX_V1: Ipv6Addr = Ipv6Addr::new(0x2001, 0x10, 0, 0, 0, 0, 0, 0);
    /// The length of both prefixes, in bits.
    pub const PREFIX_LEN: u8 = 28;

    /// Takes the bytes of a header field as they are, without checking the prefix.
    pub const fn from_octets(octets: [u8; 16]) -> Self {
        Self(octets)
    }

    /// The bytes in network order.
    pub const fn octets(self) -> [u8; 16] {
        self.0
    }

    /// The suite that made this HIT, unless it [is of version 1](Hit::is_v1).
    pub const fn suite(self) -> HitSuite {
        HitSuite(self.0[3] & 0x0f)
    }

    /// Whether it is a HIT of HIP version 1.
    #[inline]
    pub fn is_v1(self) -> bool {
        within(self.into(), Self::PREFIX_V1)
    }

    /// Whether `address` lies in a HIT prefix, and so can never be a locator.
    pub fn is_hit(address: IpAddr) -> bool {
        matches!(address, IpAddr::V6(v6) if within(v6, Self::PREFIX) || within(v6, Self::PREFIX_V1))
    }
}

#[inline]
fn within(address: Ipv6Addr, prefix: Ipv6Addr) -> bool {
    (address.to_bits() ^ prefix.to_bits()) >> (128 - Hit::PREFIX_LEN) == 0
}

impl From<Hit> for Ipv6Addr {
    fn from(hit: Hit) -> Self {
        hit.0.into()
    }
}

impl TryFrom<Ipv6Addr> for Hit {
    type Error = HitError;

    fn try_from(address: Ipv6Addr) -> Result<Self, HitError> {
        if Self::is_hit(address.into()) {
            Ok(Self(address.octets()))
        } else {
            Err(HitError::OutsidePrefix)
        }
    }
}

impl FromStr for Hit {
    type Err = HitError;

    fn from_str(text: &str) -> Result<Self, HitError> {
        Ipv6Addr::from_str(text).map_err(|_| HitError::NotIpv6)?.try_into()
    }
}

impl fmt::Display for Hit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Ipv6Addr::from(*self), f)
    }
}

impl fmt::Debug for Hit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Why a text or an address is not a HIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HitError {
    /// The text is no IPv6 address.
    #[error("not an IPv6 address")]
    NotIpv6,
    /// The address is an ordinary one.
    #[error("outside the HIT prefix 2001:20::/28, and version 1's 2001:10::/28")]
    OutsidePrefix,
}
