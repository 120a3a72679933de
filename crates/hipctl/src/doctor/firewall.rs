//! The checks of the host's own firewall, which hipd cannot overrule.

use std::io::ErrorKind;

use hip_config::Config;
use hip_config::text::Printable;
use hip_control::protocol::Host;
use hip_linux::firewall::{ClosedChain, Hook, closed_chains};

use super::{Findings, Verdict};

pub(super) fn check(findings: &mut Findings, config: &Config, host: &Host) {
    let interface = host.interface.as_deref().unwrap_or("hip0");
    let chains = match closed_chains(interface, host.port) {
        Ok(chains) => chains,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return findings.add("firewall", Verdict::Ok, "not examined, since that needs root");
        }
        Err(error) => {
            return findings.add("firewall", Verdict::Warning, format!("cannot read it: {error}"));
        }
    };
    let before = findings.0.len();
    for chain in &chains {
        let drops = format!("the chain {} drops what no rule allows", Printable(&chain.name));
        match chain.hook {
            Hook::Input => check_input(findings, chain, &drops, host),
            Hook::Forward => check_forward(findings, chain, &drops, config, interface),
        }
    }
    if findings.0.len() == before {
        findings.add("firewall", Verdict::Ok, "no chain drops our traffic by default");
    }
}

fn check_input(findings: &mut Findings, chain: &ClosedChain, drops: &str, host: &Host) {
    let port = host.port;
    if !chain.names_port {
        // A host that only dials out needs no open port.
        let is_server = !host.serve.is_empty() || !host.inner_addresses.is_empty();
        let message = format!(
            "{drops}, and no rule names UDP port {port}, so peers cannot reach us first; allow it, as \
             with `ufw allow {port}/udp` or `firewall-cmd --permanent --add-port={port}/udp`"
        );
        findings.add(
            "firewall",
            if is_server { Verdict::Problem } else { Verdict::Warning },
            message,
        );
    }
    let matters = chain.has_ipv6 || host.alias.is_some();
    if let Some(name) = host.interface.as_ref().filter(|_| matters && !chain.names_interface) {
        let message = format!(
            "{drops}, and no rule names {name}, so peers open only what anyone may; to leave that to \
             `allow`, run `ufw allow in on {name}` or `firewall-cmd --permanent --zone=trusted \
             --add-interface={name}`"
        );
        findings.add("firewall", Verdict::Warning, message);
    }
}

fn check_forward(
    findings: &mut Findings,
    chain: &ClosedChain,
    drops: &str,
    config: &Config,
    name: &str,
) {
    let is_filtered = |network: &ipnet::IpNet| {
        if network.addr().is_ipv4() { chain.has_ipv4 } else { chain.has_ipv6 }
    };
    let forwarding_peers = config.peers.iter().filter(|peer| peer.forward && !peer.takes_lease);
    let verdict = match &config.gateway {
        _ if chain.names_interface => return,
        Some(gateway) if gateway.pool.iter().any(is_filtered) => Verdict::Problem,
        _ if forwarding_peers.flat_map(|peer| &peer.routes).any(is_filtered) => Verdict::Warning,
        _ => return,
    };
    let iptables = if chain.has_ipv4 { "iptables" } else { "ip6tables" };
    let message = format!(
        "{drops}, and no rule names {name}, so nothing is forwarded for peers; accept what enters or \
         leaves {name} there, as with `{iptables} -I FORWARD -i {name} -j ACCEPT` and `{iptables} -I \
         FORWARD -o {name} -j ACCEPT`"
    );
    findings.add("firewall", verdict, message);
}
