//! Finding the chains of the host's own firewall that drop whatever no rule allows.

mod legacy;
mod rule;

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::IpAddr;

pub use self::legacy::closed_legacy_chains;
use self::rule::Summary;
use crate::TABLE_NAME;
use crate::netlink::{Attributes, Message};
use crate::nftables::Nftables;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Input,
    Forward,
}

#[derive(Clone, Copy)]
pub enum Port {
    Udp(u16),
    Tcp(u16),
}

impl Port {
    pub fn number(self) -> u16 {
        let (Self::Udp(number) | Self::Tcp(number)) = self;
        number
    }

    /// As firewalls spell it.
    pub fn protocol(self) -> &'static str {
        if matches!(self, Self::Udp(_)) { "udp" } else { "tcp" }
    }

    fn protocol_number(self) -> u8 {
        (if matches!(self, Self::Udp(_)) { libc::IPPROTO_UDP } else { libc::IPPROTO_TCP }) as u8
    }
}

/// What a firewall has to let through.
pub struct Traffic<'a> {
    pub interface: &'a str,
    /// Where the outer packets arrive.
    pub port: Port,
    /// Some sources of the packets that come out of the interface.
    pub sources: &'a [IpAddr],
}

#[derive(Clone, Debug)]
pub struct ClosedChain {
    /// As a user would look it up.
    pub name: String,
    pub manager: Manager,
    pub hook: Hook,
    pub has_ipv4: bool,
    pub has_ipv6: bool,
    /// Whether a rule that it leads to names our interface or a source, or our port, and does not drop.
    /// That rule is then taken to allow it.
    pub names_interface: bool,
    pub names_port: bool,
}

/// The program with which a user changes a chain.
#[derive(Clone, Debug)]
pub enum Manager {
    Firewalld,
    Ufw,
    /// With the program's name.
    Iptables(&'static str),
    /// With the family, the table and the chain.
    Nft(String),
}

/// The family, the table's name and the chain's.
type ChainKey = (u8, String, String);

/// Those of nftables, which include iptables-nft's. Needs CAP_NET_ADMIN.
pub fn closed_chains(traffic: &Traffic<'_>) -> io::Result<Vec<ClosedChain>> {
    let (mut nftables, mut for_sets) = (Nftables::open()?, Nftables::open()?);
    let rules = nftables.dump(libc::NFT_MSG_GETRULE, |rules: &mut HashMap<_, Vec<_>>, rule| {
        let key = key_of(&rule, 2);
        if key.1 != TABLE_NAME {
            let elements =
                |set: &str| for_sets.set_elements(key.0, &key.1, set).unwrap_or_default();
            let summary =
                Summary::new(&rule.attributes.get(4).unwrap_or_default(), traffic, elements);
            rules.entry(key).or_default().push(summary);
        }
    })?;
    nftables.dump(libc::NFT_MSG_GETCHAIN, |chains: &mut Vec<_>, chain| {
        chains.extend(closed_chain(&chain, &rules));
    })
}

fn closed_chain(chain: &Message, rules: &HashMap<ChainKey, Vec<Summary>>) -> Option<ClosedChain> {
    let (number, table, name) = key_of(chain, 3);
    let (family, has_ipv4, has_ipv6) = match i32::from(number) {
        libc::NFPROTO_IPV4 => ("ip", true, false),
        libc::NFPROTO_IPV6 => ("ip6", false, true),
        libc::NFPROTO_INET => ("inet", true, true),
        _ => return None,
    };
    let hook = match chain.attributes.get(4)?.get(1)?.to_number() as i32 {
        libc::NF_INET_LOCAL_IN => Hook::Input,
        libc::NF_INET_FORWARD => Hook::Forward,
        _ => return None,
    };
    let rules_of =
        |name: &str| rules.get(&(number, table.clone(), name.into())).into_iter().flatten();
    let mut is_closed = chain.attributes.get(5)?.to_number() == libc::NF_DROP as u64;
    is_closed |= rules_of(&name).any(|rule| rule.is_unconditional && rule.drops);

    let (mut names_interface, mut names_port) = (false, false);
    let (mut pending, mut seen) = (vec![&name], HashSet::new());
    while let Some(next) = pending.pop() {
        for rule in rules_of(next).take_while(|rule| !(rule.is_unconditional && rule.drops)) {
            is_closed &= !(next == &name && rule.is_unconditional && rule.accepts);
            names_interface |= rule.names_interface && !rule.drops;
            names_port |= rule.names_port && !rule.drops;
            pending.extend(rule.targets.iter().filter(|&target| seen.insert(target)));
        }
    }
    let manager = match (&*table, &*name, family) {
        ("firewalld", ..) => Manager::Firewalld,
        _ if seen.iter().any(|chain| chain.starts_with("ufw")) => Manager::Ufw,
        ("filter", "INPUT" | "FORWARD", "ip") => Manager::Iptables("iptables"),
        ("filter", "INPUT" | "FORWARD", "ip6") => Manager::Iptables("ip6tables"),
        _ => Manager::Nft(format!("{family} {table} {name}")),
    };
    is_closed.then(|| ClosedChain {
        manager,
        name: format!("{name} of the table `{family} {table}`"),
        hook,
        has_ipv4,
        has_ipv6,
        names_interface,
        names_port,
    })
}

fn key_of(message: &Message, chain: u16) -> ChainKey {
    (message.family, text(&message.attributes, 1), text(&message.attributes, chain))
}

fn text(attributes: &Attributes, kind: u16) -> String {
    attributes.get(kind).unwrap_or_default().to_text()
}
