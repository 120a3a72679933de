//! Whether a peer takes our packets to the networks that we route to it.

use hip_config::{Config, Peer, is_internet_route};
use hip_control::probe::{Answer, Question};
use hip_control::protocol::Status;

use super::{Findings, Verdict, members, probe};
use crate::context::Context;

/// A peer that is not named costs a few seconds if it stays silent.
const MAX_PEERS: usize = 4;
/// A peer answers only so many probes in a second.
const MAX_ROUTES: usize = 32;

/// The first peers that have routes. It starts no exchange.
pub(super) fn check_all(
    findings: &mut Findings,
    context: &Context,
    config: &Config,
    status: &Status,
) {
    for known in status.peers.iter().filter(|known| !known.routes.is_empty()).take(MAX_PEERS) {
        let member = members::find(status, known.label());
        match (config.peer(known.label()).or(member.as_ref()), &known.remote, &known.last_error) {
            (Some(peer), Some(_), _) => check(findings, context, peer),
            (Some(Peer { name, .. }), None, Some(error)) => {
                let message =
                    format!("those to {name} lead nowhere, since the last exchange {error}");
                findings.add("routes", Verdict::Problem, message);
            }
            _ => {}
        }
    }
}

pub(super) fn check(findings: &mut Findings, context: &Context, peer: &Peer) {
    let (name, mut answers) = (&peer.name, Vec::new());
    for &route in peer.routes.iter().take(MAX_ROUTES) {
        match probe::ask(context, name, Question::Route(route.addr(), route.prefix_len())) {
            Some(answer) => answers.push((route, answer)),
            None => return note_unanswered(findings, name),
        }
    }
    let has_exit =
        answers.iter().any(|&(to, answer)| is_internet_route(to) && answer == Answer::Yes);
    for (route, answer) in answers {
        let version = if route.addr().is_ipv4() { "IPv4" } else { "IPv6" };
        let cause = match answer {
            Answer::Yes => {
                findings.add("routes", Verdict::Ok, format!("{name} takes our packets to {route}"));
                continue;
            }
            Answer::NoSource | Answer::NotAllowed if peer.is_member => format!(
                "it needs that route in its `offer`, an {version} pool, and an `allow` that lets the network's rule through"
            ),
            Answer::NoSource => format!(
                "it has no {version} address for us; it needs a [gateway] pool from which it leases us \
                 one, or `routes` to our networks"
            ),
            Answer::NotAllowed => {
                format!(
                    "its rules allow us nothing there; add one such as \"any to {route}\" to its `allow` for us"
                )
            }
            Answer::NotForUs => "it has `forward` off for us".into(),
            Answer::NoForwarding => {
                format!("{version} forwarding is off there; turn it on, or give it [gateway]")
            }
            Answer::Filtered => {
                "its firewall drops them; `hipctl doctor` there names the chain".into()
            }
            Answer::No => "run `hipctl doctor` there".into(),
        };
        // A default route keeps the IP version that the gateway lacks from leaving in clear.
        let is_block = has_exit && is_internet_route(route) && answer == Answer::NoSource;
        let verdict = if is_block { Verdict::Warning } else { Verdict::Problem };
        findings.add(
            "routes",
            verdict,
            format!("{name} does not forward our packets to {route}: {cause}"),
        );
    }
}

pub(super) fn note_unanswered(findings: &mut Findings, name: &str) {
    let message =
        format!("those to {name} are not checked, which needs sudo and a peer that answers probes");
    findings.add("routes", Verdict::Warning, message);
}
