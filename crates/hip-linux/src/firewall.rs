//! Finding the chains of the host's own firewall that drop whatever no rule allows.

use std::collections::{HashMap, HashSet};
use std::io;
use std::process::Command;

use crate::netlink::{Attributes, Message};
use crate::nftables::Nftables;

use crate::TABLE_NAME;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Input,
    Forward,
}

#[derive(Clone, Debug)]
pub struct ClosedChain {
    /// As a user would look it up.
    pub name: String,
    pub hook: Hook,
    pub has_ipv4: bool,
    pub has_ipv6: bool,
    /// Whether some rule of its table names our interface, or our port. It is then taken to allow it.
    pub names_interface: bool,
    pub names_port: bool,
}

/// The family and the name.
type TableKey = (u8, String);

#[derive(Default)]
struct Rules {
    name_interface: HashSet<TableKey>,
    name_port: HashSet<TableKey>,
    /// For each chain, whether its last rule drops or rejects every packet.
    closed: HashMap<(TableKey, String), bool>,
}

/// Needs CAP_NET_ADMIN.
pub fn closed_chains(interface: &str, port: u16) -> io::Result<Vec<ClosedChain>> {
    let mut nftables = Nftables::open()?;
    let (name, port_text) = ([interface.as_bytes(), &[0]].concat(), port.to_string());
    // As the value of a comparison, or as the range in one of iptables' matches.
    let port_forms = [
        Attributes::default().bytes(1, &port.to_be_bytes()).into_bytes(),
        [port.to_ne_bytes(); 2].concat(),
    ];
    let rules = nftables.dump(libc::NFT_MSG_GETRULE, |rules: &mut Rules, rule: Message| {
        let (table, expressions) = (table_of(&rule), rule.attributes.get(4).unwrap_or_default());
        let bytes = expressions.clone().into_bytes();
        let has = |pattern: &Vec<u8>| bytes.windows(pattern.len()).any(|part| part == pattern);
        rules.name_interface.extend(has(&name).then(|| table.clone()));
        rules.name_port.extend(port_forms.iter().any(has).then(|| table.clone()));
        rules.closed.insert((table, text(&rule.attributes, 2)), ends_every_packet(&expressions));
    })?;
    let mut chains = nftables.dump(libc::NFT_MSG_GETCHAIN, |chains: &mut Vec<_>, chain| {
        chains.extend(closed_chain(&chain, &rules));
    })?;
    for (has_ipv4, program, list) in [
        (true, "iptables-legacy", "ip_tables_names"),
        (false, "ip6tables-legacy", "ip6_tables_names"),
    ] {
        // Asking for a table that is not in use would load it.
        let tables = std::fs::read_to_string(format!("/proc/net/{list}")).unwrap_or_default();
        if !tables.lines().any(|table| table == "filter") {
            continue;
        }
        let listing = Command::new(program).arg("-S").output()?.stdout;
        let listing = String::from_utf8_lossy(&listing);
        for (hook, chain) in [(Hook::Input, "INPUT"), (Hook::Forward, "FORWARD")] {
            let names = |word: &str| listing.split_whitespace().any(|other| other == word);
            chains.extend(listing.contains(&format!("-P {chain} DROP")).then(|| ClosedChain {
                name: format!("{chain} of {program}"),
                hook,
                has_ipv4,
                has_ipv6: !has_ipv4,
                names_interface: names(interface),
                names_port: names(&port_text),
            }));
        }
    }
    Ok(chains)
}

fn closed_chain(chain: &Message, rules: &Rules) -> Option<ClosedChain> {
    let (table, name) = (table_of(chain), text(&chain.attributes, 3));
    let (family, has_ipv4, has_ipv6) = match i32::from(chain.family) {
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
    let is_closed = chain.attributes.get(5)?.to_number() == libc::NF_DROP as u64
        || rules.closed.get(&(table.clone(), name.clone())) == Some(&true);
    (is_closed && table.1 != TABLE_NAME).then(|| ClosedChain {
        name: format!("{name} of the table `{family} {}`", table.1),
        hook,
        has_ipv4,
        has_ipv6,
        names_interface: rules.name_interface.contains(&table),
        names_port: rules.name_port.contains(&table),
    })
}

/// Whether a rule has no condition, and drops or rejects.
fn ends_every_packet(expressions: &Attributes) -> bool {
    let mut effective = expressions
        .all(1)
        .filter(|expression| !["counter", "log"].contains(&text(expression, 1).as_str()));
    let Some(first) = effective.next() else { return false };
    let data = first.get(2).unwrap_or_default();
    let verdict = || Some(data.get(2)?.get(2)?.get(1)?.to_number());
    match text(&first, 1).as_str() {
        "reject" => true,
        "target" => text(&data, 1) == "REJECT",
        "immediate" => verdict() == Some(libc::NF_DROP as u64),
        _ => false,
    }
}

fn table_of(message: &Message) -> TableKey {
    (message.family, text(&message.attributes, 1))
}

fn text(attributes: &Attributes, kind: u16) -> String {
    attributes.get(kind).unwrap_or_default().to_text()
}
