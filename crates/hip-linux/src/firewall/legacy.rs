//! The closed chains of iptables-legacy, which only its own program can list.

use std::io;
use std::process::Command;

use ipnet::IpNet;

use super::{ClosedChain, Hook, Manager, Port, Traffic};

/// Needs root.
pub fn closed_legacy_chains(traffic: &Traffic<'_>) -> io::Result<Vec<ClosedChain>> {
    let mut chains = Vec::new();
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
            let closings = [
                format!("-P {chain} DROP"),
                format!("-A {chain} -j DROP"),
                format!("-A {chain} -j REJECT"),
            ];
            if !closings.iter().any(|closing| listing.contains(closing)) {
                continue;
            }
            let rules = rules_reached_from(chain, &listing);
            chains.push(ClosedChain {
                name: format!("{chain} of {program}"),
                manager: if listing.contains("-N ufw") {
                    Manager::Ufw
                } else {
                    Manager::Iptables(program)
                },
                hook,
                has_ipv4,
                has_ipv6: !has_ipv4,
                names_interface: rules
                    .iter()
                    .flatten()
                    .any(|&option| names_interface(option, traffic)),
                names_port: rules.iter().any(|rule| names_port(rule, traffic.port)),
            });
        }
    }
    Ok(chains)
}

/// The rules that do not drop, in a chain and in those that it leads to. Each has its pairs of words.
fn rules_reached_from<'a>(chain: &'a str, listing: &'a str) -> Vec<Vec<[&'a str; 2]>> {
    let (mut chains, mut rules, mut done) = (vec![chain], Vec::new(), 0);
    while let Some(chain) = chains.get(done) {
        let start = format!("-A {chain} ");
        let drops = |rule: &&str| rule.contains("-j DROP") || rule.contains("-j REJECT");
        for rule in listing.lines().filter(|rule| rule.starts_with(&start) && !drops(rule)) {
            let mut options = Vec::new();
            for option in rule.split(' ').zip(rule.split(' ').skip(1)).map(<[_; 2]>::from) {
                match option {
                    ["-j" | "-g", target] if !chains.contains(&target) => chains.push(target),
                    _ => options.push(option),
                }
            }
            rules.push(options);
        }
        done += 1;
    }
    rules
}

fn names_interface(option: [&str; 2], Traffic { interface, sources, .. }: &Traffic<'_>) -> bool {
    match option {
        ["-i", name] => {
            name.strip_suffix('+').map_or(name == *interface, |it| interface.starts_with(it))
        }
        ["-s", text] => {
            text.parse().is_ok_and(|it: IpNet| sources.iter().any(|ours| it.contains(ours)))
        }
        _ => false,
    }
}

fn names_port(rule: &[[&str; 2]], port: Port) -> bool {
    let holds = |range: &str| {
        let (first, last) = range.split_once(':').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&port.number()))
    };
    let is_named = |&[flag, list]: &[&str; 2]| {
        matches!(flag, "--dport" | "--dports") && list.split(',').any(holds)
    };
    rule.contains(&["-p", port.protocol()]) && rule.iter().any(is_named)
}
