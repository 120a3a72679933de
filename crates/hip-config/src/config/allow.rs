//! The rules of hipd's `allow`: which ports a peer may open, and at which destination.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;

use super::values::Parsed;
use super::{Ports, parse_network};

#[derive(Clone, Debug, PartialEq)]
pub struct AllowRule {
    /// `None` for every protocol.
    pub ports: Option<Ports>,
    pub destination: Destination,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    /// This host, and the Internet if the host forwards there.
    Default,
    Internet,
    /// The networks on this host's side, without the host itself.
    Lan,
    Network(IpNet),
    Anywhere,
}

impl AllowRule {
    pub const EVERYTHING: Self = Self::any(Destination::Anywhere);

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

    fn from_str(text: &str) -> Parsed<Self> {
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
            Destination::Default => f.write_str(&ports),
            Destination::Internet => write!(f, "{ports} to internet"),
            Destination::Lan => write!(f, "{ports} to lan"),
            Destination::Network(network) => write!(f, "{ports} to {network}"),
            Destination::Anywhere => f.write_str("everything"),
        }
    }
}
