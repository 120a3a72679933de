//! The networks that travel inside associations: `[gateway]`, and the peers' `routes`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hip_tunnel::{is_ordinary, parse_network};
use ipnet::IpNet;

use super::networks::overlap;
use super::section::{ConfigError, Section, boolean};
use super::values::Parsed;
use super::{AliasRange, Config, Mapping};

pub(super) const KEYS: &[&str] = &["pool", "masquerade"];

#[derive(Clone, Debug, PartialEq)]
pub struct Gateway {
    /// At most one of each IP version.
    pub pool: Vec<IpNet>,
    pub masquerade: bool,
    /// The LANs that are offered under another prefix.
    pub mappings: Vec<Mapping>,
}

impl Gateway {
    /// The first of each pool.
    pub fn own_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.pool.iter().map(|pool| match pool.addr() {
            IpAddr::V4(v4) => Ipv4Addr::from_bits(v4.to_bits() + 1).into(),
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() + 1).into(),
        })
    }

    pub(super) fn parse(section: &Section<'_>, config: &Config) -> Result<Self, ConfigError> {
        let mut gateway = Self { pool: Vec::new(), masquerade: true, mappings: Vec::new() };
        section.require("pool", |_| Ok(()))?;
        section.set_list("pool", &mut gateway.pool, 1..=2, |text| pool(text, config.aliases))?;
        section.set("masquerade", &mut gateway.masquerade, boolean)?;
        let mistake = match gateway.pool[..] {
            _ if config.is_rootless => "there is none with --rootless",
            _ if config.interface.is_none() => "there is none while interface = false",
            [a, b] if a.addr().is_ipv4() == b.addr().is_ipv4() => {
                "give one of each IP version at most"
            }
            _ => return Ok(gateway),
        };
        Err(section.error("pool", mistake.into()))
    }
}

fn pool(text: &str, aliases: Option<AliasRange>) -> Parsed<IpNet> {
    let pool = parse_network(text)?;
    let (least, most) = if pool.addr().is_ipv4() { (8, 30) } else { (32, 126) };
    if !(least..=most).contains(&pool.prefix_len()) || !is_ordinary(pool.addr()) {
        return Err(format!("{pool} is not a network from /{least} to /{most}"));
    }
    match aliases.map(AliasRange::as_network) {
        Some(aliases) if overlap(aliases, pool) => Err(format!("{pool} overlaps the aliases")),
        _ => Ok(pool),
    }
}
