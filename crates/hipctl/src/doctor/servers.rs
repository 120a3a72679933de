//! The registrations on which `via` depends: ours, and a peer's.

use std::collections::BTreeSet;

use hip_config::{Config, Peer, is_private};
use hip_control::probe::{Answer, Question};
use hip_control::protocol::{PeerStatus, Status};

use super::{Findings, Verdict, identity, probe};
use crate::context::Context;

/// `named` is the peer that is examined anyway.
pub(super) fn check_own(
    findings: &mut Findings,
    config: &Config,
    status: &Status,
    named: Option<&str>,
) {
    for server in &status.peers {
        let (name, Some(registration)) = (server.label(), &server.registration) else { continue };
        let service = &registration.service;
        if registration.registered {
            let round_trip =
                server.round_trip_ms.map(|ms| format!("; the round trip is {ms:.1} ms"));
            let message =
                format!("registered with {name} for {service}{}", round_trip.unwrap_or_default());
            findings.add("server", Verdict::Ok, message);
            continue;
        }
        let wrong_hit =
            config.peer(name).and_then(|it| identity::wrong_hit(&status.host, it, server));
        let cause = wrong_hit.as_ref().or(server.last_error.as_ref());
        let cause = cause.map_or("it has not answered yet", String::as_str);
        findings.add(
            "server",
            Verdict::Problem,
            format!("not registered with {name} for {service}: {cause}"),
        );
    }

    // A peer that we reach through a server will usually look for us there.
    let is_ours = |name: &String| config.peer(name).is_some_and(|server| server.register.is_some());
    let examined =
        named.and_then(|name| config.peer(name)).map_or(&config.peers[..], std::slice::from_ref);
    let without = examined.iter().filter(|peer| !peer.via.iter().any(is_ours));
    // Home routers keep a public IPv6 address as closed as a NAT does.
    let is_public =
        status.host.addresses.iter().any(|&own| own.is_ipv4() && !is_private(own.into()));
    for server in without.filter_map(|peer| peer.via.first()).collect::<BTreeSet<_>>() {
        let message = format!(
            "`via` names {server}, but this host does not register there, so nobody reaches it that way; \
             run `hipctl peer set {server} --register relay`"
        );
        findings.add(
            "server",
            if is_public { Verdict::Warning } else { Verdict::Problem },
            message,
        );
    }
}

/// An association that the peer has begun hides that we could not begin one.
pub(super) fn check_peers(
    findings: &mut Findings,
    context: &Context,
    config: &Config,
    peer: &Peer,
) {
    let lacks = |server: &&String| {
        let question =
            config.peer(server).and_then(|it| Some(Question::Registration(it.hit?.into())));
        question.and_then(|question| probe::ask(context, &peer.name, question)) == Some(Answer::No)
    };
    let missing: Vec<&String> = peer.via.iter().filter(lacks).collect();
    let has_other_way =
        missing.len() < peer.via.len() || !peer.addresses.is_empty() || peer.dns.is_some();
    let verdict = if has_other_way { Verdict::Warning } else { Verdict::Problem };
    missing.iter().for_each(|server| findings.add("server", verdict, unregistered(peer, server)));
}

/// For a failed exchange: asks the servers, if `via` is the only way and we are connected to them.
pub(super) fn missing_registration(
    context: &Context,
    status: &Status,
    peer: &Peer,
    known: &PeerStatus,
) -> Option<String> {
    let question = Question::Registration(known.hit.as_ref()?.parse().ok()?);
    let lacks = |server: &String| {
        status.peers.iter().any(|it| it.label() == server && it.remote.is_some())
            && probe::ask(context, server, question) == Some(Answer::No)
    };
    let server =
        peer.via.first().filter(|_| peer.addresses.is_empty() && peer.via.iter().all(lacks))?;
    Some(unregistered(peer, server) + ", and compare its `hipctl id` with the HIT that we have")
}

fn unregistered(Peer { name, .. }: &Peer, server: &str) -> String {
    format!(
        "{name} is not registered with {server}, so we cannot reach it that way; see that hipd runs on \
         {name} and has `register` for {server}"
    )
}
