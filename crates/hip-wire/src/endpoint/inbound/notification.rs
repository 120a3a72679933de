//! Receiving NOTIFY. It has neither a MAC nor a sequence number, so it changes no state
//! (RFC 7401 §6.13).

use alloc::vec::Vec;

use crate::codec::packet::{Packet, ParseError};
use crate::codec::param::{HostId, Notification, ParamType};
use crate::endpoint::associations::Associations;
use crate::endpoint::host::Host;
use crate::endpoint::{Event, notify};
use crate::{DropReason, Hint, HostIdentity, NotifyType, Path};

/// Bounds the events that one packet can cause.
const MAX_NOTIFICATIONS: usize = 4;
/// With the shortest signature, that of P-256.
const MIN_KEEPALIVE_LEN: usize = 120;

pub(super) fn handle_notify(
    host: &mut Host,
    associations: &mut Associations,
    packet: &Packet<'_>,
    path: Path,
) -> Result<(), DropReason> {
    let peer = packet.sender();
    let notifications = packet.all::<Notification<'_>>().take(MAX_NOTIFICATIONS);
    let kinds = notifications.map(|n| n.map(|n| n.kind)).collect::<Result<Vec<_>, _>>()?;
    if kinds.is_empty() {
        let is_keepalive = packet.profile().sends_empty_notify();
        return is_keepalive
            .then_some(())
            .ok_or(ParseError::Missing(ParamType::NOTIFICATION).into());
    }
    if kinds == [NotifyType::NAT_KEEPALIVE] {
        return handle_keepalive(host, associations, packet, path);
    }
    let association = associations.get(peer);
    if association.is_none() && !associations.peers().contains(peer) {
        return Err(DropReason::NoAssociation);
    }
    let carried = packet.get::<HostId<'_>>()?.map(HostIdentity::from);
    let known = association.and_then(|association| association.peer_identity());
    let identity = known.or(carried.as_ref()).ok_or(DropReason::NoAssociation)?;
    if !host.defence.allows_notify(host.now) {
        return Err(DropReason::RateLimited);
    }
    packet.verify_sender(host.crypto.provider(), identity)?;
    packet.verify_signature(host.crypto.provider(), identity)?;

    // An error that we do not know is only reported (§5.2.19).
    let error = kinds.iter().find(|kind| kind.is_error() && kind.name().is_some());
    if let (Some(association), Some(&kind)) = (associations.get_mut(peer), error) {
        association.handle_refusal(kind);
    }
    if kinds.contains(&NotifyType::REG_REQUIRED) {
        associations.update(host, peer, |it, host| it.handle_hint(host, Hint::StateLost));
    }
    for kind in kinds {
        host.events.push(Event::Notified { peer, kind });
    }
    Ok(())
}

fn handle_keepalive(
    host: &mut Host,
    associations: &mut Associations,
    packet: &Packet<'_>,
    path: Path,
) -> Result<(), DropReason> {
    let peer = packet.sender();
    let session = associations.session(peer);
    if session.is_some_and(|session| !session.is_new_keepalive_path(path)) {
        return Ok(());
    }
    if !host.defence.allows_keepalive(host.now, path.origin().ip()) {
        return Err(DropReason::RateLimited);
    }
    let Some(session) = session.filter(|session| session.path().follows_keepalives()) else {
        // We have restarted, or the client's NAT has a new mapping. Anyone may have replayed this,
        // so the client must come back with ESP or a new exchange. A short packet gets no answer.
        let has_signature =
            packet.has(ParamType::HIP_SIGNATURE) && packet.bytes().len() >= MIN_KEEPALIVE_LEN;
        if host.config.serves()
            && associations.peers().is_admitted(&host.config, peer)
            && has_signature
        {
            notify::recall(host, (peer, path), associations.peers().is_known(peer));
        }
        return Err(DropReason::NoAssociation);
    };
    if !host.defence.allows_notify(host.now) {
        return Err(DropReason::RateLimited);
    }
    packet.verify_signature(host.crypto.provider(), &session.channel().identity)?;
    associations.update_session(host, peer, |session, host| session.handle_keepalive(host, path));
    Ok(())
}
