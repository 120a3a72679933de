//! A network's rules: who may open which ports on whom. What no rule allows is denied.

use anyhow::{Result, anyhow, ensure};
use hip_config::{AllowRule, Destination, Ports};
use hip_wire::Hit;
use serde::{Deserialize, Serialize};

use super::name::check_name;
use super::{routes, serde_hit};

/// The group of an invitation that names none.
pub(super) const DEFAULT_GROUP: &str = "members";
const MAX_PORTS: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Rule {
    pub(super) id: u32,
    pub(super) from: Selector,
    pub(super) to: Selector,
    /// As in `allow`.
    pub(super) ports: Vec<String>,
    pub(super) expires: Option<u64>,
}

/// A member goes by its HIT, so that nobody inherits a rule by taking a name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Selector {
    Member(#[serde(with = "serde_hit")] Hit),
    Group(String),
}

impl Selector {
    pub(super) fn matches(&self, member: Hit, groups: &[String]) -> bool {
        match self {
            Self::Member(hit) => *hit == member,
            Self::Group(group) => groups.contains(group),
        }
    }
}

impl Rule {
    pub(super) fn check(&self) -> Result<()> {
        for selector in [&self.from, &self.to] {
            if let Selector::Group(group) = selector {
                check_name(group)?;
            }
        }
        ensure!((1..=MAX_PORTS).contains(&self.ports.len()), "a rule has 1 to {MAX_PORTS} ports");
        let is_normal = |text: &String| parse_ports(text).is_ok_and(|it| it.to_string() == *text);
        ensure!(self.ports.iter().all(is_normal), "a rule has ports that are not valid");
        Ok(())
    }

    pub(super) fn names(&self, hit: Hit) -> bool {
        [&self.from, &self.to].contains(&&Selector::Member(hit))
    }

    pub(super) fn allows(&self) -> impl Iterator<Item = AllowRule> {
        self.ports.iter().filter_map(|text| parse_ports(text).ok())
    }
}

/// A number alone is a TCP port.
pub(super) fn parse_ports(text: &str) -> Result<AllowRule> {
    let text = &text.trim().parse::<u16>().map_or(text.into(), |port| format!("tcp/{port}"));
    let rule: AllowRule = text.parse().map_err(|error: String| anyhow!(error))?;
    let in_parts = "a network's rule names each part: `any`, \"any to lan\" or \"any to internet\"";
    ensure!(rule.destination != Destination::Anywhere, in_parts);
    Ok(rule)
}

/// What both allow. `granted` is from [`routes::opened`].
pub(super) fn intersect(granted: &AllowRule, limit: &AllowRule) -> Option<AllowRule> {
    let destination = routes::narrow(granted.destination, limit.destination)?;
    let common = |a: &std::ops::RangeInclusive<u16>, b: &std::ops::RangeInclusive<u16>| {
        Some(*a.start().max(b.start())..=*a.end().min(b.end())).filter(|range| !range.is_empty())
    };
    let ports = match (&granted.ports, &limit.ports) {
        (None, other) | (other, None) => other.clone(),
        (Some(Ports::Tcp(a)), Some(Ports::Tcp(b))) => Some(Ports::Tcp(common(a, b)?)),
        (Some(Ports::Udp(a)), Some(Ports::Udp(b))) => Some(Ports::Udp(common(a, b)?)),
        (a, b) => Some(a.clone().filter(|_| a == b)?),
    };
    Some(AllowRule { ports, destination })
}
