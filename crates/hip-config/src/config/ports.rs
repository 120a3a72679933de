//! The entries of an `allow` list.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::section::{ConfigError, Section};
use super::values::Parsed;

const ALL_PORTS: RangeInclusive<u16> = 1..=u16::MAX;
const MAX_RULES: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Ports {
    Tcp(RangeInclusive<u16>),
    Udp(RangeInclusive<u16>),
    /// Of both IP versions.
    Icmp,
    Protocol(u8),
}

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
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

/// `None` if the key is absent.
pub(super) fn allow<T: FromStr<Err = String> + PartialEq>(
    section: &Section<'_>,
) -> Result<Option<Vec<T>>, ConfigError> {
    let mut rules = section.get("allow", |_| Ok(Vec::new()))?;
    if let Some(rules) = &mut rules {
        section.set_list("allow", rules, 0..=MAX_RULES, str::parse)?;
    }
    Ok(rules)
}
