//! The checks of one peer: its addresses, the exchange, and data through the tunnel.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use hip_config::{Address, Config};
use hip_control::protocol::{Connected, PeerStatus, Refusal, Request, Status};
use hip_wire::Hit;

use super::{Findings, Verdict};
use crate::context::Context;

const DISCARD_PORT: u16 = 9;

pub(super) fn check(
    findings: &mut Findings,
    context: &Context,
    config: &Config,
    status: Option<&Status>,
    name: &str,
) {
    let Some(peer) = config.peer(name) else {
        return findings.add("peer", Verdict::Problem, hip_config::unknown_peer(name));
    };
    let outcomes: Vec<_> = peer.addresses.iter().chain(&peer.servers).map(check_address).collect();
    let severity =
        if outcomes.iter().any(Result::is_ok) { Verdict::Warning } else { Verdict::Problem };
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
    let association = match context.ask::<Connected>(&Request::Connect { peer: peer.name.clone() })
    {
        Ok(connected) => connected.peer,
        Err(_) if known.remote.is_some() => known.clone(),
        Err(error)
            if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.stage.is_some()) =>
        {
            return findings.add("exchange", Verdict::Problem, error.to_string());
        }
        Err(error) => {
            findings.add("exchange", Verdict::Warning, format!("not tried: {error}"));
            return known.last_error.iter().for_each(|last| {
                findings.add("exchange", Verdict::Problem, format!("the last one: {last}"))
            });
        }
    };
    check_association(findings, &association);
    // A server often has no interface, and its registration shows that it answers.
    let is_server =
        peer.register.is_some() || config.peers.iter().any(|other| other.via.contains(&peer.name));
    let hit = association.hit.and_then(|hit| hit.parse().ok());
    if let Some(hit) = hit.filter(|_| status.host.interface.is_some() && !is_server) {
        check_data(findings, hit);
    }
}

pub(super) fn check_registration(findings: &mut Findings, server: &PeerStatus) {
    let (name, Some(registration)) = (server.label(), &server.registration) else { return };
    let service = &registration.service;
    let cause = server.last_error.as_deref().unwrap_or("it has not answered yet");
    findings.add_result(
        "server",
        match registration.registered {
            true => Ok(format!("registered with {name} for {service}")),
            false => Err(format!("not registered with {name} for {service}: {cause}")),
        },
    );
}

fn check_address(address: &Address) -> Result<String, String> {
    let sockets: Vec<SocketAddr> = match address {
        Address::Socket(socket) => vec![*socket],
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
    Ok(format!("{address} has a route"))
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

/// A closed port answers with an ICMP error, which shows that ESP passes both ways.
fn check_data(findings: &mut Findings, hit: Hit) {
    let knock = || {
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        socket.connect((Ipv6Addr::from(hit), DISCARD_PORT))?;
        socket.send(&[]).and_then(|_| socket.recv(&mut [0]))
    };
    if (0..3).any(|_| {
        knock().map_or_else(|error| error.kind() == ErrorKind::ConnectionRefused, |_| true)
    }) {
        findings.add("data", Verdict::Ok, "a packet through the tunnel was answered");
    } else {
        let message = "nothing came back through the tunnel; a firewall on the way may drop ESP, or one on either host may filter hip0";
        findings.add("data", Verdict::Problem, message);
    }
}
