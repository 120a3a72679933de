//! What the network allows, as far as the daemon has seen it. Nothing is sent for this.

use std::net::{IpAddr, SocketAddr};

use hip_control::protocol::{MappingState, Nat64, PeerStatus, PortMapping, Status};
use serde_json::{Value, json};

use super::nat::{self, Kind, View};
use super::{Findings, Verdict};

/// Returns the same for programs, with null for what is not known.
pub(super) fn check(findings: &mut Findings, status: &Status) -> Value {
    let udp = check_udp(findings, status);
    let (views, mapping) = (View::all(status), status.host.port_mapping.as_ref());
    let outside = views.iter().find(|view| view.is_translated());
    let (kind, seen) = nat::classify(&views);
    let is_reachable =
        mapping.and_then(|it| it.external).is_some_and(|it| beyond(it, outside).is_none());
    if kind == Kind::EndpointDependent && !is_reachable {
        let remedy = "most peers behind a NAT are then reached through the relay, unless either router \
                      maps ports";
        findings.add("nat", Verdict::Warning, format!("{seen}; {remedy}"));
    } else {
        findings.add("nat", Verdict::Ok, seen);
    }
    findings.add("mapping", Verdict::Ok, describe_mapping(mapping, outside));
    let ipv6 = check_ipv6(findings, status);
    let servers = status.peers.iter().filter(|peer| peer.registration.is_some()).map(|server| {
        json!({
            "name": server.label(),
            "transport": server.transport,
            "round_trip_ms": server.round_trip_ms,
        })
    });
    json!({
        "udp": udp,
        "nat": kind,
        "port_mapping": mapping,
        "ipv6": ipv6,
        "nat64": status.host.nat64,
        "relays": servers.collect::<Value>(),
    })
}

/// The peers with an association on this transport, each with its address. Servers come first.
fn heard_over<'a>(
    status: &'a Status,
    transport: &'a str,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let with = move |is_server| {
        let fits = move |peer: &&PeerStatus| {
            peer.registration.is_some() == is_server && peer.transport.as_deref() == Some(transport)
        };
        status.peers.iter().filter(fits)
    };
    with(true).chain(with(false)).filter_map(|peer| Some((peer.label(), peer.remote.as_deref()?)))
}

/// A server says more than another peer, which may be on the LAN.
fn check_udp(findings: &mut Findings, status: &Status) -> Option<bool> {
    let is_dialled = |(_, remote): &(&str, &str)| remote.starts_with("ws");
    let by_websocket = heard_over(status, "websocket").find(is_dialled);
    let is_server =
        |name| status.peers.iter().any(|it| it.label() == name && it.registration.is_some());
    let by_udp = heard_over(status, "udp").next();
    match (by_udp.filter(|&(name, _)| by_websocket.is_none() || is_server(name)), by_websocket) {
        (Some((name, remote)), _) => {
            findings.add(
                "udp",
                Verdict::Ok,
                format!("it passes: {name} has answered from {remote}"),
            );
            Some(true)
        }
        (None, Some((name, _))) => {
            let message = format!(
                "{name} is reached only by a WebSocket, which is slower; if it has a UDP address too, let UDP out"
            );
            findings.add("udp", Verdict::Warning, message);
            Some(false)
        }
        (None, None) => {
            findings.add("udp", Verdict::Ok, "not known, since no peer is connected over it");
            None
        }
    }
}

/// The relay that shows another NAT beyond the router which has mapped `external`.
fn beyond<'a>(external: SocketAddr, outside: Option<&'a View<'a>>) -> Option<&'a View<'a>> {
    outside.filter(|view| view.reflexive.ip() != external.ip())
}

fn describe_mapping(mapping: Option<&PortMapping>, outside: Option<&View<'_>>) -> String {
    let Some(PortMapping { state, gateway, protocol, external, error }) = mapping else {
        return "this build of hipd has no port mapping".into();
    };
    let router = gateway.map(|address| format!("the router {address}")).unwrap_or_default();
    let [protocol, error] = [protocol, error].map(|text| text.as_deref().unwrap_or_default());
    match (state, *external) {
        (MappingState::Mapped, Some(external)) => {
            let caveat = beyond(external, outside).map(|View { relay, reflexive, .. }| {
                format!(", but another NAT lies beyond it, since {relay} sees {}", reflexive.ip())
            });
            format!(
                "{router} forwards {external} here, by {protocol}{}",
                caveat.unwrap_or_default()
            )
        }
        (MappingState::Failed, _) => format!("{router} forwards no port ({error})"),
        (MappingState::Asking, _) => format!("{router} has yet to answer"),
        (MappingState::Off, _) => "`port_mapping` is off".into(),
        _ if outside.is_none() => "not asked for; no relay shows a NAT".into(),
        _ => "not asked for, since no default gateway that may be asked leads to the relay by IPv4"
            .into(),
    }
}

fn check_ipv6(findings: &mut Findings, status: &Status) -> Option<bool> {
    let is_public =
        |address: &IpAddr| matches!(address, IpAddr::V6(v6) if v6.segments()[0] >> 13 == 1);
    let is_remote = |remote: &str| remote.parse().is_ok_and(|it: SocketAddr| is_public(&it.ip()));
    let answering = heard_over(status, "udp").find(|(_, remote)| is_remote(remote));
    let own = status.host.addresses.iter().find(|own| is_public(own));
    let (works, message) = match (answering, &status.host.nat64, own) {
        (_, Some(Nat64 { prefix, source }), _) => {
            let source = if source == "dns" { "DNS" } else { "the router" };
            let is_translated = |peer: &PeerStatus| {
                let remote = peer.remote.as_ref().and_then(|it| it.parse::<SocketAddr>().ok());
                remote.is_some_and(|it| it.is_ipv4()) && peer.local.is_some_and(|it| it.is_ipv6())
            };
            let works = answering.is_some() || status.peers.iter().any(is_translated);
            let message = format!(
                "IPv4 has no route, and goes through the NAT64 at {prefix}, which {source} names"
            );
            (works.then_some(true), message)
        }
        (Some((name, remote)), ..) => {
            (Some(true), format!("it passes: {name} has answered from {remote}"))
        }
        (None, None, Some(own)) => {
            (None, format!("this host has {own}, and no peer is connected over it"))
        }
        (None, None, None) => (Some(false), "this host has no public IPv6 address".into()),
    };
    findings.add("ipv6", Verdict::Ok, message);
    works
}
