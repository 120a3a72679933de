//! The checks of one peer: its addresses, the exchange, and data through the tunnel.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use hip_config::{Address, Config};
use hip_control::protocol::{Connected, PeerStatus, Refusal, Request, Status};
use hip_wire::Hit;

use super::{Findings, Verdict, hosts_file, identity, members, routes, servers, tunnel};
use crate::context::Context;

const CHECKS_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn check(
    findings: &mut Findings,
    context: &Context,
    config: &Config,
    status: Option<&Status>,
    name: &str,
) {
    let member = status.and_then(|status| members::find(status, name));
    let Some(peer) = config.peer(name).or(member.as_ref()) else {
        return findings.add("peer", Verdict::Problem, hip_config::unknown_peer(name));
    };
    // The daemon has tried the WebSocket addresses.
    let (urls, addresses): (Vec<_>, Vec<_>) =
        peer.addresses.iter().chain(&peer.servers).partition(|address| address.url().is_some());
    let outcomes: Vec<_> = addresses.into_iter().map(check_address).collect();
    let mut peers = status.into_iter().flat_map(|status| &status.peers);
    let is_connected = peers.any(|known| known.label() == peer.name && known.remote.is_some());
    let has_way = is_connected || !urls.is_empty() || outcomes.iter().any(Result::is_ok);
    let severity = if has_way { Verdict::Warning } else { Verdict::Problem };
    for outcome in outcomes {
        findings.add(
            "address",
            if outcome.is_ok() { Verdict::Ok } else { severity },
            outcome.unwrap_or_else(|problem| problem),
        );
    }

    let Some(status) = status else { return };
    let Some(known) = status.peers.iter().find(|known| {
        known.name.as_ref() == Some(&peer.name)
            && peer.hit.is_none_or(|hit| known.hit == Some(hit.to_string()))
    }) else {
        return findings.add(
            "peer",
            Verdict::Problem,
            "hipd has not read this peer yet; run `hipctl reload`",
        );
    };
    if peer.is_member {
        members::check_rules(findings, context, known);
    }
    let association = match connect(context, &peer.name) {
        Ok(association) => association,
        Err(_) if known.remote.is_some() => known.clone(),
        Err(error) if stage_of(&error).is_some() => {
            let cause = (stage_of(&error) == Some("i1-sent")).then(|| {
                identity::wrong_hit(&status.host, peer, known)
                    .or_else(|| servers::missing_registration(context, status, peer, known))
            });
            return findings.add(
                "exchange",
                Verdict::Problem,
                cause.flatten().unwrap_or(error.to_string()),
            );
        }
        Err(error) => {
            findings.add("exchange", Verdict::Warning, format!("not tried: {error}"));
            return known.last_error.iter().for_each(|last| {
                findings.add("exchange", Verdict::Problem, format!("the last one: {last}"))
            });
        }
    };
    check_association(findings, &association);
    if tunnel::check(findings, context, &status.host, peer, &association) {
        servers::check_peers(findings, context, config, peer);
        routes::check(findings, context, peer);
    } else if !peer.routes.is_empty() {
        routes::note_unanswered(findings, &peer.name);
    }
}

/// Also waits for the connectivity checks, since until they end every path is relayed.
fn connect(context: &Context, name: &str) -> anyhow::Result<PeerStatus> {
    let start = Instant::now();
    loop {
        let peer = context.ask::<Connected>(&Request::Connect { peer: name.into() })?.peer;
        if !peer.is_checking_paths || start.elapsed() >= CHECKS_TIMEOUT {
            return Ok(peer);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// How far a failed exchange got.
fn stage_of(error: &anyhow::Error) -> Option<&str> {
    error.downcast_ref::<Refusal>()?.stage.as_deref()
}

fn check_address(address: &Address) -> Result<String, String> {
    let sockets: Vec<SocketAddr> = match address {
        Address::Socket(socket) => vec![*socket],
        Address::WebSocket(_) => Vec::new(),
        Address::Name(name, port) => {
            let found = (name.as_str(), *port).to_socket_addrs();
            found
                .map_err(|error| format!("cannot resolve {name}: {error}; check the name and DNS"))?
                .collect()
        }
    };
    let source = |remote: &SocketAddr| {
        let any: IpAddr = if remote.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket
            .connect(remote)
            .and_then(|()| socket.local_addr())
            .ok()
            .map(|local| local.ip())
            .filter(|&local| !Hit::is_hit(local))
    };
    // The source is not shown, since with `routes` ours is an inner address and hipd's is not.
    sockets
        .iter()
        .find_map(source)
        .ok_or(format!("there is no route to {address}; check `ip route` and the uplink"))?;
    match address {
        Address::Name(name, _) if hosts_file::has(name) => Ok(format!(
            "{address} has a route; /etc/hosts gives it the address {}, whatever DNS says",
            sockets[0].ip()
        )),
        _ => Ok(format!("{address} has a route")),
    }
}

fn check_association(findings: &mut Findings, association: &PeerStatus) {
    let (remote, mtu) = (
        association.remote.as_deref().unwrap_or_default(),
        association.path_mtu.unwrap_or_default(),
    );
    findings.add("exchange", Verdict::Ok, format!("connected at {remote}; the path MTU is {mtu}"));
    if let (Some("relayed"), Some(reason)) = (association.path.as_deref(), &association.path_reason)
    {
        findings.add("exchange", Verdict::Warning, format!("a relay carries the data: {reason}"));
    }
    if mtu < 1360 {
        findings.add(
            "exchange",
            Verdict::Warning,
            "the path is narrow, so long packets go in fragments, which is slower",
        );
    }
}
