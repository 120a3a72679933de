//! The checks of the host's own firewall, which hipd cannot overrule.

use std::io::ErrorKind;

use hip_config::Config;
use hip_config::text::Printable;
use hip_control::protocol::Host;
use hip_linux::firewall::{
    ClosedChain, Hook, Manager, Port, Traffic, closed_chains, closed_legacy_chains,
};
use ipnet::IpNet;

use super::{Findings, Verdict};

/// How many of the networks behind the tunnel are looked for in each rule.
const MAX_SOURCES: usize = 64;

pub(super) fn check(findings: &mut Findings, config: &Config, host: &Host) {
    let interface = host.interface.as_deref().unwrap_or("hip0");
    let routes = config.peers.iter().flat_map(|peer| &peer.routes);
    let sources: Vec<_> =
        config.pool().iter().chain(routes).map(IpNet::addr).take(MAX_SOURCES).collect();
    let read = |port| {
        let traffic = Traffic { interface, port, sources: &sources };
        closed_chains(&traffic).and_then(|all| Ok([all, closed_legacy_chains(&traffic)?].concat()))
    };
    let chains = match read(Port::Udp(host.port)) {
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
        let drops = describe(chain);
        match chain.hook {
            Hook::Input => check_input(findings, chain, &drops, host),
            Hook::Forward => check_forward(findings, chain, &drops, config, interface),
        }
    }
    // One on loopback is behind a web server, and the others share their port.
    if let Some(listener) = host.websocket.iter().find(|address| !address.ip().is_loopback()) {
        let port = Port::Tcp(listener.port());
        read(port).iter().flatten().for_each(|chain| check_websocket(findings, chain, port));
    }
    if findings.0.len() == before {
        findings.add("firewall", Verdict::Ok, "no chain drops our traffic by default");
    }
}

fn describe(chain: &ClosedChain) -> String {
    format!("the chain {} drops what no rule allows", Printable(&chain.name))
}

fn check_websocket(findings: &mut Findings, chain: &ClosedChain, port: Port) {
    if chain.hook == Hook::Input && !chain.names_port {
        let message = format!(
            "{}, and no rule names TCP port {}, so hosts without UDP cannot connect; run {}",
            describe(chain),
            port.number(),
            remedy(chain, Opening::Port(port))
        );
        findings.add("firewall", Verdict::Warning, message);
    }
}

fn check_input(findings: &mut Findings, chain: &ClosedChain, drops: &str, host: &Host) {
    let port = host.port;
    if !chain.names_port {
        // A host that only dials out needs no open port.
        let is_server = !host.serve.is_empty() || !host.inner_addresses.is_empty();
        let message = format!(
            "{drops}, and no rule names UDP port {port}, so peers cannot reach us first; run {}",
            remedy(chain, Opening::Port(Port::Udp(port)))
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
             `allow`, run {}",
            remedy(chain, Opening::Interface(name))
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
    let is_filtered =
        |network: &IpNet| if network.addr().is_ipv4() { chain.has_ipv4 } else { chain.has_ipv6 };
    let forwarding_peers = config.peers.iter().filter(|peer| peer.forward && !peer.takes_lease);
    let verdict = match &config.gateway {
        _ if chain.names_interface => return,
        Some(gateway) if gateway.pool.iter().any(is_filtered) => Verdict::Problem,
        _ if forwarding_peers.flat_map(|peer| &peer.routes).any(is_filtered) => Verdict::Warning,
        _ => return,
    };
    let message = format!(
        "{drops}, and no rule names {name}, so nothing is forwarded for peers; run {}",
        remedy(chain, Opening::Interface(name))
    );
    findings.add("firewall", verdict, message);
}

#[derive(Clone, Copy)]
enum Opening<'a> {
    Port(Port),
    Interface(&'a str),
}

/// The commands of the program that keeps the chain. An accept in any other chain would not help.
fn remedy(chain: &ClosedChain, opening: Opening<'_>) -> String {
    use Opening::{Interface, Port};

    let is_forward = chain.hook == Hook::Forward;
    let both_ways = |rule: &dyn Fn(char) -> String| {
        ['i', 'o'].into_iter().take(1 + usize::from(is_forward)).map(rule).collect()
    };
    let firewalld =
        |change| vec![format!("firewall-cmd --permanent {change}"), "firewall-cmd --reload".into()];
    let name = if is_forward { "FORWARD" } else { "INPUT" };
    let commands: Vec<String> = match (&chain.manager, opening) {
        (Manager::Firewalld, Port(port)) => {
            firewalld(format!("--add-port={}/{}", port.number(), port.protocol()))
        }
        (Manager::Firewalld, Interface(link)) => {
            firewalld(format!("--zone=trusted --add-interface={link}"))
        }
        (Manager::Ufw, Port(port)) => {
            vec![format!("ufw allow {}/{}", port.number(), port.protocol())]
        }
        (Manager::Ufw, Interface(link)) if is_forward => {
            vec![format!("ufw route allow in on {link}")]
        }
        (Manager::Ufw, Interface(link)) => vec![format!("ufw allow in on {link}")],
        (Manager::Iptables(program), Port(port)) => {
            let (protocol, number) = (port.protocol(), port.number());
            vec![format!("{program} -I INPUT -p {protocol} --dport {number} -j ACCEPT")]
        }
        (Manager::Iptables(program), Interface(link)) => {
            both_ways(&|way| format!("{program} -I {name} -{way} {link} -j ACCEPT"))
        }
        (Manager::Nft(path), Port(port)) => {
            vec![format!(
                "nft insert rule {path} {} dport {} accept",
                port.protocol(),
                port.number()
            )]
        }
        (Manager::Nft(path), Interface(link)) => {
            both_ways(&|way| format!("nft insert rule {path} {way}ifname {link} accept"))
        }
    };
    Printable(&format!("`{}`", commands.join("` and `"))).to_string()
}
