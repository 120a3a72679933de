//! Lines of /etc/hosts that lead a peer's name somewhere else. They win over DNS, and so over hipd.

use std::collections::HashMap;
use std::net::IpAddr;

use hip_config::Config;
use hip_config::text::Printable;
use hip_control::protocol::Status;
use hip_wire::Hit;

use super::{Findings, Verdict};

pub(super) fn check(findings: &mut Findings, config: &Config, status: &Status) {
    let peers: HashMap<_, _> =
        status.peers.iter().filter_map(|it| Some((it.name.as_deref()?, it))).collect();
    let is_alias =
        |address| config.aliases.is_some_and(|range| range.as_network().contains(&address));
    for_each_entry(|address, name| {
        // A bare name with an ordinary address may well be how the peer is reached outside the tunnel.
        let bare = (Hit::is_hit(address) || is_alias(address)).then_some(name);
        let Some(label) = name.strip_suffix(".hip").or(bare) else { return };
        let line = format!("/etc/hosts gives {} the address {address}", Printable(name));
        match peers.get(label) {
            Some(peer)
                if peer.hit == Some(address.to_string())
                    || peer.alias.map(IpAddr::V4) == Some(address) => {}
            Some(_) => findings.add(
                "names",
                Verdict::Problem,
                format!("{line}, which is not that peer's; remove the line, and run `hipctl hosts --write`"),
            ),
            None if label != name && address.to_string() != status.host.hit => findings.add(
                "names",
                Verdict::Warning,
                format!("{line}, but there is no such peer; remove the line"),
            ),
            None => {}
        }
    });
}

pub(super) fn has(name: &str) -> bool {
    let mut found = false;
    for_each_entry(|_, listed| found |= listed.eq_ignore_ascii_case(name));
    found
}

/// Each address with each of its names, in lower case.
fn for_each_entry(mut take: impl FnMut(IpAddr, &str)) {
    let file = std::fs::read("/etc/hosts").unwrap_or_default().to_ascii_lowercase();
    for line in String::from_utf8_lossy(&file).lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        if let Some(address) = words.next().and_then(|word| word.parse().ok()) {
            words.for_each(|name| take(address, name.trim_end_matches('.')));
        }
    }
}
