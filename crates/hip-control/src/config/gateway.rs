//! The networks that travel inside associations: `[gateway]`, and the peers' `routes`.

use std::net::IpAddr;

use hip_wire::Hit;
use ipnet::IpNet;

use super::section::{ConfigError, Section, boolean};
use super::values::Parsed;
use super::{AliasRange, Config};

pub(super) const KEYS: &[&str] = &["pool", "masquerade"];

#[derive(Clone, Debug, PartialEq)]
pub struct Gateway {
    /// At most one of each IP version.
    pub pool: Vec<IpNet>,
    pub masquerade: bool,
}

impl Gateway {
    pub(super) fn parse(section: &Section<'_>, config: &Config) -> Result<Self, ConfigError> {
        let mut gateway = Self { pool: Vec::new(), masquerade: true };
        section.require("pool", |_| Ok(()))?;
        section.set_list("pool", &mut gateway.pool, 1..=2, |text| pool(text, config.aliases))?;
        section.set("masquerade", &mut gateway.masquerade, boolean)?;
        let mistake = match gateway.pool[..] {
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
        Some(aliases) if aliases.contains(&pool) || pool.contains(&aliases) => {
            Err(format!("{pool} overlaps the aliases"))
        }
        _ => Ok(pool),
    }
}

/// A lone address is a network of one.
pub fn parse_network(text: &str) -> Parsed<IpNet> {
    let trimmed = text.trim();
    let network = trimmed.parse::<IpNet>().or_else(|_| trimmed.parse::<IpAddr>().map(IpNet::from));
    let network =
        network.map_err(|_| format!("{text:?} is not a network, such as 192.0.2.0/24 or ::/0"))?;
    if network != network.trunc() {
        return Err(format!("{network} is not the start of a network; write {}", network.trunc()));
    }
    let last = network.broadcast();
    // The wide ones, such as a default route, hold ordinary addresses too.
    if network.prefix_len() >= 4 && !is_ordinary(network.addr()) && !is_ordinary(last) {
        return Err(format!("{network} holds only HITs, or addresses that are never routed"));
    }
    Ok(network)
}

/// Whether a tunnelled packet may have this address.
#[inline]
pub fn is_ordinary(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => !matches!(v4.octets(), [0 | 127 | 224.., ..] | [169, 254, ..]),
        IpAddr::V6(v6) => {
            let is_reserved = v6.segments()[..5] == [0; 5];
            !is_reserved
                && !v6.is_multicast()
                && !v6.is_unicast_link_local()
                && !Hit::is_hit(address)
        }
    }
}
