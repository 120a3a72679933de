//! Control packets that pass through a server: at the server, and at its client
//! (RFC 8004 §3, RFC 8046 §3.2.3, RFC 9028 §4.5, §4.8).

use alloc::vec::Vec;
use core::net::SocketAddr;

use crate::codec::packet::{Packet, PacketType};
use crate::codec::param::{
    EchoRequestSigned, EchoResponseSigned, EspInfo, FromPort, Notification, ParamType, RelayFrom,
    RelayTo, RvsFrom,
};
use crate::endpoint::associations::Associations;
use crate::endpoint::challenges::MAX_CHALLENGES;
use crate::endpoint::channel::{Channel, LONGEST_NONCE};
use crate::endpoint::config::CAN_TRAVERSE;
use crate::endpoint::host::Host;
use crate::endpoint::server::Grant;
use crate::endpoint::session::Session;
use crate::endpoint::{Service, notify};
use crate::{DropReason, Error, Hit, NotifyType, Path, RegType, Transmit, Transport, UDP_PORT};

/// Sends on a packet that is for another host.
pub(super) fn forward(
    host: &mut Host,
    associations: &mut Associations,
    packet: &Packet<'_>,
    arrival: Path,
) -> Result<(), DropReason> {
    let stamps = [
        ParamType::FROM,
        ParamType::FROM_PORT,
        ParamType::RVS_HMAC,
        ParamType::RELAY_FROM,
        ParamType::RELAY_HMAC,
    ];
    if stamps.into_iter().any(|kind| packet.has(kind)) {
        return Err(DropReason::ForgedOrigin);
    }
    // At a relayed address, RELAY_TO is left over from the sender's own relay (RFC 9028 §4.12.2).
    let relay_to = packet.get()?.filter(|_| arrival.relay_port.is_none());
    let is_from_client = relay_to.is_some();
    let mut transmit = match relay_to {
        Some(RelayTo(address)) => {
            forward_from_client(host, associations, packet, arrival, address)?
        }
        None => forward_to_client(host, associations, packet, arrival)?,
    };
    let request = packet.get().ok().flatten().map(|EchoRequestSigned(echo)| echo.len());
    let response = packet.get().ok().flatten().map(|EchoResponseSigned(echo)| echo.len());
    transmit.may_fragment = request.max(response).is_none_or(|len| len <= LONGEST_NONCE);
    if packet.kind() == PacketType::R2
        && packet.has(ParamType::RELAY_FIRST)
        && is_from_client
        && let Some(EspInfo { new_spi, .. }) = packet.get()?
        && let Some(grant) = grant_of(associations, packet.sender())
    {
        grant
            .hold_r2(host.now, new_spi, transmit)
            .into_iter()
            .for_each(|r2| host.events.transmit(r2));
    } else {
        host.events.transmit(transmit);
    }
    Ok(())
}

fn grant_of(associations: &mut Associations, client: Hit) -> Option<&mut Grant> {
    associations.get_mut(client)?.session_mut()?.grant_mut()
}

fn forward_to_client(
    host: &mut Host,
    associations: &mut Associations,
    packet: &Packet<'_>,
    arrival: Path,
) -> Result<Transmit, DropReason> {
    let (now, kind, client) = (host.now, packet.kind(), packet.receiver());
    let session = associations.get_mut(client).and_then(|client| client.session_mut());
    let session = session.ok_or(DropReason::NotRegistered)?;
    let path = session.verified_path();
    let grant = session.grant_mut().ok_or(DropReason::NotRegistered)?;
    let is_relayed = match arrival.relay_port {
        Some(port) if grant.port() == Some(port) => true,
        Some(_) => return Err(DropReason::NotRegistered),
        None => arrival.transport == Transport::Udp && grant.has(RegType::RELAY_UDP_HIP),
    };
    let is_relay_first = packet.has(ParamType::RELAY_FIRST)
        && host.registry.is_relay_first()
        && grant.port().is_some();
    let mut admit = |grant: &mut Grant| {
        grant.admit(now, kind, Some(arrival.remote))?;
        let allowed = kind != PacketType::I1 || host.registry.allows_i1(now, arrival.remote.ip());
        allowed.then_some(()).ok_or(DropReason::RateLimited)
    };

    let mut has_new_rules = false;
    let (stamped, mac_type) = if is_relayed {
        require_nat_mode(packet)?;
        if is_check(packet) && arrival.relay_port.is_none() && !is_relay_first {
            return Err(DropReason::NoPermission);
        }
        admit(grant)?;
        has_new_rules = grant.note_contact(now, packet, arrival, is_relay_first);
        (packet.amend().with(&RelayFrom(arrival.remote)), ParamType::RELAY_HMAC)
    } else if !grant.has(RegType::RENDEZVOUS) {
        return Err(DropReason::NotRegistered);
    } else {
        let stamped = packet.amend().with(&RvsFrom(arrival.remote.ip()));
        let stamped = match kind {
            PacketType::I1 => stamped.with(&FromPort(arrival.remote.port())),
            PacketType::UPDATE => stamped,
            _ => return Err(DropReason::Unexpected),
        };
        admit(grant)?;
        (stamped, ParamType::RVS_HMAC)
    };
    let keys = &session.channel().keys;
    let stamped = stamped.with_mac(mac_type, keys.hash, keys.send_mac.expose());
    let transmit = Transmit::new(client, path, &stamped.finish().map_err(Error::from)?);
    if has_new_rules {
        session.publish_grant(host);
    }
    Ok(transmit)
}

fn forward_from_client(
    host: &mut Host,
    associations: &mut Associations,
    packet: &Packet<'_>,
    arrival: Path,
    address: SocketAddr,
) -> Result<Transmit, DropReason> {
    let session = associations.get_mut(packet.sender()).and_then(|client| client.session_mut());
    let grant = session
        .filter(|session| session.path().is_from_peer(arrival))
        .and_then(|session| session.grant_mut())
        .filter(|grant| grant.relays())
        .ok_or(DropReason::NotRegistered)?;
    require_nat_mode(packet)?;
    grant.admit(host.now, packet.kind(), None)?;
    let path = grant.reply_path(host.now, packet, address, is_check(packet));
    Ok(Transmit::new(packet.receiver(), path.ok_or(DropReason::NoPermission)?, packet.bytes()))
}

/// The path back to the sender of a packet that one of our servers may have forwarded.
pub(super) fn trace_origin(
    host: &mut Host,
    associations: &Associations,
    packet: &Packet<'_>,
    arrival: Path,
) -> Result<Path, DropReason> {
    if !CAN_TRAVERSE {
        let is_stamped = packet.has(ParamType::RELAY_FROM) || packet.has(ParamType::FROM);
        return if is_stamped { Err(DropReason::ForgedOrigin) } else { Ok(arrival) };
    }
    if packet.has(ParamType::RVS_HMAC)
        && let Some(relay) = servers_at(host, associations, Service::Relay, arrival).first()
    {
        let prohibited =
            Notification { kind: NotifyType::RVS_HMAC_PROHIBITED_WITH_RELAY, data: &[] };
        let relay = relay.peer;
        notify::send(host, (relay, arrival), prohibited);
        return Err(DropReason::ForgedOrigin);
    }
    let (service, mac_type, address) = match (packet.get()?, packet.get()?) {
        (None, None) => return check_unstamped(host, associations, packet).map(|()| arrival),
        (Some(RelayFrom(address)), None) => (Service::Relay, ParamType::RELAY_HMAC, address),
        (None, Some(RvsFrom(ip))) => (
            Service::Rendezvous,
            ParamType::RVS_HMAC,
            (ip, port_of_sender(associations, packet, arrival)?).into(),
        ),
        (Some(_), Some(_)) => return Err(DropReason::ForgedOrigin),
    };
    let servers = servers_at(host, associations, service, arrival);
    if !servers.into_iter().any(|server| is_authenticated_by(server, packet, mac_type)) {
        return Err(DropReason::ForgedOrigin);
    }
    if service == Service::Relay {
        return Ok(Path { beyond: Some(address), ..arrival });
    }
    let ip = address.ip();
    let transport = if address.port() == 0 { Transport::Raw } else { Transport::Udp };
    let path = host.network.path_to(transport, address);
    path.filter(|_| !ip.is_multicast() && !ip.is_unspecified() && !Hit::is_hit(ip))
        .ok_or(DropReason::BadAddress)
}

/// A server that keeps an I1's source address needs no FROM, but any MAC of its must be right
/// (RFC 8004 §4.3.2).
fn check_unstamped(
    host: &Host,
    associations: &Associations,
    packet: &Packet<'_>,
) -> Result<(), DropReason> {
    let mut servers = server_sessions(host, associations, Service::Rendezvous).peekable();
    let is_forged = packet.kind() == PacketType::I1
        && packet.has(ParamType::RVS_HMAC)
        && servers.peek().is_some()
        && !servers
            .any(|server| is_authenticated_by(server.channel(), packet, ParamType::RVS_HMAC));
    if is_forged { Err(DropReason::ForgedOrigin) } else { Ok(()) }
}

fn server_sessions<'a>(
    host: &Host,
    associations: &'a Associations,
    service: Service,
) -> impl Iterator<Item = &'a Session> {
    let servers = host.servers.offering(service);
    servers.filter_map(|(server, _)| associations.session(server))
}

fn servers_at<'a>(
    host: &Host,
    associations: &'a Associations,
    service: Service,
    arrival: Path,
) -> Vec<&'a Channel> {
    let sessions = server_sessions(host, associations, service)
        .filter(|session| session.path().is_from_peer(arrival));
    sessions.map(|session| session.channel()).collect()
}

/// FROM has no port. Zero stands for raw IP.
fn port_of_sender(
    associations: &Associations,
    packet: &Packet<'_>,
    arrival: Path,
) -> Result<u16, DropReason> {
    match packet.kind() {
        PacketType::I1 => {
            let usual = if arrival.transport == Transport::Udp { UDP_PORT } else { 0 };
            Ok(packet.get()?.map_or(usual, |FromPort(port)| port))
        }
        PacketType::UPDATE => {
            let session = associations.session(packet.sender());
            Ok(session.ok_or(DropReason::NoAssociation)?.verified_path().remote.port())
        }
        _ => Err(DropReason::Unexpected),
    }
}

/// A firewall between the server and us puts its challenge among what the server's MAC covers.
fn is_authenticated_by(server: &Channel, packet: &Packet<'_>, mac_type: ParamType) -> bool {
    let Channel { keys, .. } = server;
    let before = |bytes: &Vec<u8>| Packet::parse(bytes).ok()?.without_last_challenge();
    let versions = core::iter::successors(Some(packet.bytes().to_vec()), before);
    versions.take(1 + MAX_CHALLENGES).any(|bytes| {
        Packet::parse(&bytes).is_ok_and(|packet| {
            packet.verify_mac_of_type(mac_type, keys.hash, keys.receive_mac.expose(), &[]).is_ok()
        })
    })
}

fn is_check(packet: &Packet<'_>) -> bool {
    [ParamType::CANDIDATE_PRIORITY, ParamType::MAPPED_ADDRESS, ParamType::NOMINATE]
        .into_iter()
        .any(|kind| packet.has(kind))
}

fn require_nat_mode(packet: &Packet<'_>) -> Result<(), DropReason> {
    let negotiates = [PacketType::R1, PacketType::I2].contains(&packet.kind());
    if negotiates && !packet.has(ParamType::NAT_TRAVERSAL_MODE) {
        return Err(DropReason::NoCommonNatMode);
    }
    Ok(())
}
