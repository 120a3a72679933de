//! The `[[network]]` tables: what this host forwards for a network's members, and which of their routes it takes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::section::{ConfigError, Section, parsed};
use super::values::{self, Parsed};
use super::{AliasRange, Config, is_internet_route, is_private, overlap, parse_network};

pub(super) const KEYS: &[&str] = &["name", "offer", "exit", "accept_routes"];
const MAX_ENTRIES: usize = 64;

/// What an exit is the way to.
pub const DEFAULT_ROUTES: [IpNet; 2] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0),
];

/// This host's own choices in one network.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    pub name: String,
    pub offer: Vec<Offer>,
    /// The name or the HIT of the member that has our default routes.
    pub exit: Option<String>,
    /// `None` takes the private ones.
    pub accept_routes: Option<Vec<IpNet>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    Internet,
    Lan(Mapping),
}

/// A network on this host's side, and the prefix of the same length under which others reach it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping {
    pub real: IpNet,
    pub shown: IpNet,
}

impl Offer {
    pub fn lan(self) -> Option<Mapping> {
        match self {
            Self::Internet => None,
            Self::Lan(mapping) => Some(mapping),
        }
    }
}

impl Mapping {
    /// How others see the part of `network` that lies in the real one.
    pub fn show(self, network: IpNet) -> Option<IpNet> {
        if !self.real.contains(&network) {
            return network.contains(&self.real).then_some(self.shown);
        }
        let address = match (network.addr(), self.real.hostmask(), self.shown.addr()) {
            (IpAddr::V4(host), IpAddr::V4(mask), IpAddr::V4(to)) => IpAddr::V4(host & mask | to),
            (IpAddr::V6(host), IpAddr::V6(mask), IpAddr::V6(to)) => IpAddr::V6(host & mask | to),
            _ => return None,
        };
        IpNet::new(address, network.prefix_len()).ok()
    }
}

/// It comes after the gateway and the peers, and enters the mapped prefixes in the gateway.
pub(super) fn parse(sections: &[Section<'_>], config: &mut Config) -> Result<(), ConfigError> {
    for section in sections {
        let mut new = Membership {
            name: section.require("name", parsed(values::parse_name))?,
            exit: section.get("exit", parsed(member))?,
            accept_routes: section.get("accept_routes", |_| Ok(Vec::new()))?,
            offer: Vec::new(),
        };
        section.set_list("offer", &mut new.offer, 0..=MAX_ENTRIES, offer)?;
        if let Some(accepted) = &mut new.accept_routes {
            section.set_list("accept_routes", accepted, 0..=MAX_ENTRIES, parse_network)?;
        }
        if let Some((key, message)) = mistake(&new, config) {
            return Err(section.error(key, message.into()));
        }
        if let Some(gateway) = &mut config.gateway {
            let lans = new.offer.iter().filter_map(|offer| offer.lan());
            gateway.mappings.extend(lans.filter(|lan| lan.real != lan.shown));
        }
        config.memberships.push(new);
    }
    Ok(())
}

fn mistake(new: &Membership, config: &Config) -> Option<(&'static str, &'static str)> {
    let earlier = &config.memberships;
    let routes = || config.peers.iter().flat_map(|peer| peer.routes.iter().copied());
    let has_exit = earlier.iter().any(|it| it.exit.is_some()) || routes().any(is_internet_route);
    let lans = || earlier.iter().chain([new]).flat_map(|it| &it.offer).filter_map(|it| it.lan());
    let is_ambiguous = |mapped: Mapping| {
        let own = config.pool().iter().copied().chain(config.aliases.map(AliasRange::as_network));
        let others = lans().filter(|&other| other != mapped).flat_map(|it| [it.real, it.shown]);
        let mut taken = own.chain(others).chain(routes().filter(|&it| !is_internet_route(it)));
        taken.any(|other| overlap(other, mapped.shown))
    };
    let mistakes = [
        (earlier.iter().any(|it| it.name == new.name), "name", "another table has this name"),
        (
            !new.offer.is_empty() && config.gateway.is_none(),
            "offer",
            "it needs a [gateway] table, with a pool such as \"10.139.0.0/24\"",
        ),
        (
            lans().any(|lan| lan.real != lan.shown && is_ambiguous(lan)),
            "offer",
            "a mapped prefix overlaps another offer, the pool, the aliases or a peer's routes",
        ),
        (new.exit.is_some() && has_exit, "exit", "a peer or another network has the default route"),
        (
            new.exit.is_some() && config.interface.is_none() && !config.is_rootless,
            "exit",
            "there is none while interface = false",
        ),
    ];
    mistakes.into_iter().find(|&(is_made, ..)| is_made).map(|(_, key, message)| (key, message))
}

fn member(text: &str) -> Parsed<String> {
    values::parse_peer_hit(text).map(|hit| hit.to_string()).or_else(|_| values::parse_name(text))
}

fn offer(text: &str) -> Parsed<Offer> {
    let lower = text.to_ascii_lowercase();
    let (real, shown) = match lower.split_whitespace().collect::<Vec<_>>()[..] {
        ["internet"] => return Ok(Offer::Internet),
        [real, "as", shown] => (parse_network(real)?, parse_network(shown)?),
        _ => parse_network(text).map(|network| (network, network))?,
    };
    if is_internet_route(real) {
        return Err(format!("{real} is no LAN; an exit offers \"internet\""));
    }
    if real != shown
        && (real.netmask() != shown.netmask() || !is_private(shown) || overlap(real, shown))
    {
        return Err(format!("{shown} must be another private network of the size of {real}"));
    }
    Ok(Offer::Lan(Mapping { real, shown }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_keeps_the_host_part() {
        let lan = offer("192.168.1.0/24 AS 10.201.7.0/24").unwrap().lan().unwrap();
        let show = |text| lan.show(parse_network(text).unwrap()).map(|it| it.to_string());
        assert_eq!(show("192.168.1.20").unwrap(), "10.201.7.20/32");
        assert_eq!(show("192.168.0.0/16").unwrap(), "10.201.7.0/24");
        assert_eq!([show("192.168.2.0/24"), show("fd00::/8")], [None, None]);
    }

    #[test]
    #[cfg(feature = "networks")]
    fn a_table_that_could_misroute_is_refused() {
        for (keys, error) in [
            ("offer = '0.0.0.0/0'", "an exit offers"),
            ("offer = '192.168.1.0/24 as 10.1.0.0/16'", "of the size of"),
            ("offer = '192.168.1.0/24 as 192.0.2.0/24'", "another private network"),
            ("offer = '192.168.1.0/24 as 10.139.0.0/24'", "a mapped prefix overlaps"),
            ("offer = ['10.0.0.0/9', '192.168.1.0/24 as 10.1.1.0/24']", "a mapped prefix overlaps"),
            ("exit = 'a'\n[[network]]\nname = 'work'\nexit = 'b'", "has the default route"),
            ("[[network]]\nname = 'home'", "another table"),
        ] {
            let text =
                format!("gateway.pool = '10.139.0.0/24'\n[[network]]\nname = 'home'\n{keys}");
            let found = Config::parse(&text, "hipd.toml".as_ref()).unwrap_err().to_string();
            assert!(found.contains(error), "{found}");
        }
    }
}
