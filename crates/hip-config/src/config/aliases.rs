//! The range from which peers get their local IPv4 aliases (RFC 5338 §3.2).

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;

use super::is_private;
use super::values::Parsed;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AliasRange {
    pub network: Ipv4Addr,
    pub prefix_len: u8,
}

impl AliasRange {
    /// This host's alias.
    pub fn own(self) -> Ipv4Addr {
        (self.network.to_bits() + 1).into()
    }

    pub fn as_network(self) -> IpNet {
        IpNet::new_assert(self.network.into(), self.prefix_len)
    }

    pub(crate) fn for_peers(self) -> RangeInclusive<u32> {
        self.own().to_bits() + 1..=(self.network.to_bits() | (u32::MAX >> self.prefix_len)) - 1
    }
}

impl FromStr for AliasRange {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let parse = || {
            let (network, prefix_len) = text.trim().split_once('/')?;
            let prefix_len = prefix_len.parse().ok().filter(|len| (16..=30).contains(len))?;
            Some(Self { network: network.parse().ok()?, prefix_len })
        };
        let range = parse().ok_or_else(|| {
            format!("{text:?} is not an IPv4 network from /16 to /30, such as 198.19.0.0/24")
        })?;
        let aligned = range.as_network().trunc();
        if aligned != range.as_network() {
            return Err(format!("{range} is not the start of a network; write {aligned}"));
        }
        if !is_private(range.as_network()) {
            return Err(format!(
                "{range} is not for local use; take a part of 198.18.0.0/15, 100.64.0.0/10 or a private network"
            ));
        }
        Ok(range)
    }
}

impl fmt::Display for AliasRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.network, self.prefix_len)
    }
}
