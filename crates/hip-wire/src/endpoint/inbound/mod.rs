//! Checks a received packet's header, and hands it to whatever deals with its type.

mod exchange;
mod forwarding;
mod notification;

use super::associations::Associations;
use super::defence::Account;
use super::event::Event;
use super::handshake::R1Pool;
use super::host::Host;
use super::notify;
use crate::codec::packet::{Packet, PacketType};
use crate::codec::param::ParamType;
use crate::{DropReason, Hit, Path, Profile};

pub(super) fn handle_datagram(
    host: &mut Host,
    associations: &mut Associations,
    r1_pool: &mut R1Pool,
    path: Path,
    payload: &[u8],
) -> Result<(), DropReason> {
    host.defence.begin_datagram();
    if host.events.is_full() {
        return Err(DropReason::Busy);
    }
    let arrival = Path { beyond: None, ..path };
    let wire = arrival.unframe(payload)?;
    let profile = profile_for(associations, &wire);
    if wire.version() != profile.version() {
        return Err(DropReason::UnsupportedVersion(wire.version()));
    }
    let (kind, peer, own) = (wire.kind(), wire.sender(), host.crypto.hit_in(profile));
    kind.name().ok_or(DropReason::UnknownPacketType)?;
    let is_for_anyone = (kind, wire.receiver()) == (PacketType::I1, Hit::NULL);
    let is_for_us = wire.receiver() == own || (is_for_anyone && host.config.opportunistic);
    let asks_for_refusal = kind == PacketType::I1 && wire.has(ParamType::PADDING);
    if asks_for_refusal
        && !is_for_us
        && !host.registry.contains(wire.receiver())
        && associations.peers().contains(peer)
    {
        notify::report_wrong_hit(host, &wire, arrival);
    }
    if !is_for_us && host.config.serves() && profile == Profile::default() {
        return forwarding::forward(host, associations, &wire, arrival).inspect_err(|&reason| {
            if (kind, reason) == (PacketType::I1, DropReason::NotRegistered) {
                host.events.push(Event::Refused { peer, path, reason });
            }
        });
    }
    if !is_for_us || arrival.relay_port.is_some() {
        if kind == PacketType::I1 {
            host.events.push(Event::Refused { peer, path, reason: DropReason::WrongHit });
        }
        return Err(DropReason::WrongHit);
    }
    if peer == own {
        return Err(DropReason::OwnHit);
    }
    let translation = profile.translate(&wire)?;
    let packet = wire.speaking(profile, translation.as_deref())?;
    // I2 and UPDATE are checked later, once their sender is entitled to a NOTIFY.
    if let Some(parameter) = packet.unknown_critical()
        && ![PacketType::I2, PacketType::UPDATE].contains(&kind)
    {
        return Err(DropReason::UnknownCritical(parameter));
    }
    let path = forwarding::trace_origin(host, associations, &packet, arrival)?;
    host.events.set_via_rvs(packet.has(ParamType::FROM).then_some((path, arrival.remote.ip())));
    let result = match kind {
        PacketType::I1 => exchange::handle_i1(host, associations, r1_pool, &packet, path),
        PacketType::I2 => exchange::handle_i2(host, associations, r1_pool, &packet, path),
        PacketType::NOTIFY => notification::handle_notify(host, associations, &packet, path),
        _ => handle_associated(host, associations, &packet, path),
    };
    host.events.set_via_rvs(None);
    result
}

/// The sender's config decides, and nothing in the packet.
fn profile_for(associations: &Associations, packet: &Packet<'_>) -> Profile {
    let closing = associations.get(packet.sender()).and_then(|it| it.closing_profile());
    let closing = closing.filter(|_| packet.kind() == PacketType::CLOSE_ACK);
    closing.unwrap_or_else(|| associations.peers().profile(packet.sender()))
}

fn handle_associated(
    host: &mut Host,
    associations: &mut Associations,
    packet: &Packet<'_>,
    path: Path,
) -> Result<(), DropReason> {
    if let Some(account) = guest_account(associations, packet) {
        host.defence.admit_work(host.now, account)?;
    }
    let result =
        associations.update(host, packet.sender(), |it, host| it.handle_packet(host, packet, path));
    result.unwrap_or(Err(DropReason::NoAssociation))
}

/// A guest's signed packets are charged to the source from which it connected.
fn guest_account(associations: &Associations, packet: &Packet<'_>) -> Option<Account> {
    let (peer, peers) = (packet.sender(), associations.peers());
    let association = associations.get(peer).filter(|_| !peers.contains(peer))?;
    let source = association.guest_source()?;
    association.session()?.channel().verify_mac(packet).ok()?;
    Some(match peers.is_known(peer) {
        true => Account::Subscribers(source),
        false => Account::Source { source, is_known: false },
    })
}
