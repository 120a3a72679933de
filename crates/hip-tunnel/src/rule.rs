//! The `allow` rules: which ports a peer may open, and at which destination.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;
use core::str::FromStr;

use ipnet::IpNet;

use crate::parse_network;

/// Where an ordinary address lies, as seen from this host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zone {
    /// On this host.
    Host,
    /// In a network on this host's side.
    Lan,
    /// Among the addresses that this host leases to peers.
    Pool,
    /// Behind a peer.
    Routed,
    /// Anywhere else.
    Internet,
}

const ALL_PORTS: RangeInclusive<u16> = 1..=u16::MAX;

/// One entry of an `allow` list, such as `tcp/22 to lan`.
#[derive(Clone, Debug, PartialEq)]
pub struct AllowRule {
    /// `None` for every protocol.
    pub ports: Option<Ports>,
    /// Where those ports are.
    pub destination: Destination,
}

/// The addresses that a rule opens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    /// This host, and the Internet if the host forwards there.
    Default,
    /// The Internet alone.
    Internet,
    /// The networks on this host's side, without the host itself.
    Lan,
    /// One network.
    Network(IpNet),
    /// Every address.
    Anywhere,
    /// This host's HIT, and none of its other addresses. It has no text of its own.
    Hit,
    /// The part of a network that lies in one zone. It has no text of its own.
    Within(Zone, IpNet),
}

impl AllowRule {
    /// Allows every protocol to every address.
    pub const EVERYTHING: Self = Self::any(Destination::Anywhere);

    /// Allows every protocol to one destination.
    pub const fn any(destination: Destination) -> Self {
        Self { ports: None, destination }
    }
}

impl From<Ports> for AllowRule {
    fn from(ports: Ports) -> Self {
        Self { ports: Some(ports), destination: Destination::Default }
    }
}

impl FromStr for AllowRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();
        let (ports, destination) = match words[..] {
            ["everything"] => return Ok(Self::EVERYTHING),
            [network] if parse_network(network).is_ok() => {
                return Err(format!("{text:?} names no ports; write \"any to {network}\""));
            }
            [ref ports @ .., "to", "internet"] => (ports, Destination::Internet),
            [ref ports @ .., "to", "lan"] => (ports, Destination::Lan),
            [ref ports @ .., "to", network] => {
                (ports, Destination::Network(parse_network(network)?))
            }
            _ => (&words[..], Destination::Default),
        };
        let ports = match ports {
            ["any"] => None,
            _ if destination == Destination::Default => Some(text.parse()?),
            [] => {
                return Err(format!("{text:?} names no ports; begin it with any, or with tcp/22"));
            }
            _ => Some(ports.join(" ").parse()?),
        };
        Ok(Self { ports, destination })
    }
}

impl fmt::Display for AllowRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.ports.as_ref().map_or("any".into(), Ports::to_string);
        match self.destination {
            Destination::Default | Destination::Hit => f.write_str(&ports),
            Destination::Internet => write!(f, "{ports} to internet"),
            Destination::Lan => write!(f, "{ports} to lan"),
            Destination::Network(network) | Destination::Within(_, network) => {
                write!(f, "{ports} to {network}")
            }
            Destination::Anywhere => f.write_str("everything"),
        }
    }
}

/// A protocol, with its ports if it has any.
#[derive(Clone, Debug, PartialEq)]
pub enum Ports {
    /// These TCP ports.
    Tcp(RangeInclusive<u16>),
    /// These UDP ports.
    Udp(RangeInclusive<u16>),
    /// ICMP of both IP versions.
    Icmp,
    /// The IP protocol with this number.
    Protocol(u8),
}

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |text: Option<&str>| {
            let Some(text) = text else { return Some(ALL_PORTS) };
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
            (!range.is_empty() && *range.start() != 0).then_some(range)
        };
        let lower = text.to_ascii_lowercase();
        let mut parts = lower.splitn(2, '/').map(str::trim);
        let parsed = match (parts.next(), parts.next()) {
            (Some("tcp"), ports) => range(ports).map(Self::Tcp),
            (Some("udp"), ports) => range(ports).map(Self::Udp),
            (Some("icmp" | "icmpv6"), None) => Some(Self::Icmp),
            (Some("ip"), Some(number)) => number.parse().ok().map(Self::Protocol),
            _ => None,
        };
        parsed.ok_or_else(|| {
            format!(
                "{text:?} is not valid; write it like tcp/22, udp/5000-5010, tcp, icmp or ip/132"
            )
        })
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (protocol, ports) = match self {
            Self::Tcp(ports) => ("tcp", ports),
            Self::Udp(ports) => ("udp", ports),
            Self::Icmp => return f.write_str("icmp"),
            Self::Protocol(number) => return write!(f, "ip/{number}"),
        };
        match ports.clone().into_inner() {
            _ if *ports == ALL_PORTS => f.write_str(protocol),
            (first, last) if first == last => write!(f, "{protocol}/{first}"),
            (first, last) => write!(f, "{protocol}/{first}-{last}"),
        }
    }
}
