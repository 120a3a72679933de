//! NOTIFY: signed, but without a MAC or a sequence number, so it changes no state (RFC 7401 §6.13).

use alloc::vec::Vec;

use super::host::Host;
use super::{Endpoint, Event};
use crate::codec::packet::{Packet, PacketType, ParseError};
use crate::codec::param::{HostId, Notification, ParamType};
use crate::{DropReason, Failure, Hint, Hit, HostIdentity, NotifyType, Path, Profile};

/// Bounds the events that one packet can cause.
const MAX_NOTIFICATIONS: usize = 4;
/// With the shortest signature, that of P-256.
const MIN_KEEPALIVE_LEN: usize = 120;

/// Tells the sender of `cause` why it was refused, if it has shown some effort or a signature.
pub(super) fn report_refusal(host: &mut Host, cause: &Packet<'_>, path: Path, reason: DropReason) {
    let Some(kind) = notify_type(cause.kind(), reason) else { return };
    let data = match reason {
        DropReason::UnknownCritical(parameter) => &parameter.0.to_be_bytes()[..],
        DropReason::UnsupportedLocator => {
            cause.require_tlv(ParamType::LOCATOR_SET).map_or(&[][..], |(_, set)| set.contents())
        }
        _ => &[],
    };
    let (to, with_key) = ((cause.sender(), path), cause.kind() == PacketType::R1);
    send_in(cause.profile(), host, to, Notification { kind, data }, with_key);
}

/// What is reported stands whether or not this gets out.
pub(super) fn send(host: &mut Host, to: (Hit, Path), notification: Notification<'_>) {
    send_in(Profile::default(), host, to, notification, false);
}

fn send_in(
    profile: Profile,
    host: &mut Host,
    (peer, path): (Hit, Path),
    notification: Notification<'_>,
    with_key: bool,
) {
    if !host.defence.allows_notify(host.now) {
        return;
    }
    let mut packet = host.crypto.start(profile, PacketType::NOTIFY, peer);
    packet.push(&notification);
    if with_key {
        host.add_host_id(&mut packet);
    }
    if let Ok(packet) = host.crypto.sign(&mut packet) {
        host.events.send(peer, path, &packet);
    }
}

fn notify_type(cause: PacketType, reason: DropReason) -> Option<NotifyType> {
    let in_offer = cause == PacketType::R1;
    Some(match reason {
        DropReason::UnknownCritical(_) => NotifyType::UNSUPPORTED_CRITICAL_PARAMETER_TYPE,
        DropReason::NoCommonDhGroup if in_offer => NotifyType::NO_DH_PROPOSAL_CHOSEN,
        DropReason::NoCommonDhGroup => NotifyType::INVALID_DH_CHOSEN,
        DropReason::NoCommonCipher if in_offer => NotifyType::NO_HIP_PROPOSAL_CHOSEN,
        DropReason::NoCommonCipher => NotifyType::INVALID_HIP_CIPHER_CHOSEN,
        DropReason::NoCommonEspSuite if in_offer => NotifyType::NO_ESP_PROPOSAL_CHOSEN,
        DropReason::NoCommonEspSuite => NotifyType::INVALID_ESP_TRANSFORM_CHOSEN,
        DropReason::NoCommonNatMode => NotifyType::NO_VALID_NAT_TRAVERSAL_MODE_PARAMETER,
        DropReason::UnsupportedHitSuite => NotifyType::UNSUPPORTED_HIT_SUITE,
        DropReason::BadSignature => NotifyType::AUTHENTICATION_FAILED,
        DropReason::BadMac => NotifyType::HIP_MAC_FAILED,
        DropReason::BadEncryption => NotifyType::ENCRYPTION_FAILED,
        DropReason::HitMismatch => NotifyType::INVALID_HIT,
        DropReason::BadEspInfo => NotifyType::INVALID_SYNTAX,
        // An I2 has these faults found before its MAC, and an R1 must get no answer (§6.8.1).
        DropReason::Malformed(_) | DropReason::BadDhValue | DropReason::BadLocator
            if cause == PacketType::UPDATE =>
        {
            NotifyType::INVALID_SYNTAX
        }
        DropReason::NotAllowed => NotifyType::BLOCKED_BY_POLICY,
        DropReason::UnsupportedLocator => NotifyType::LOCATOR_TYPE_UNSUPPORTED,
        DropReason::Cloned => NotifyType::IDENTITY_IN_USE,
        DropReason::Busy => NotifyType::RESPONDER_BUSY_PLEASE_RETRY,
        _ => return None,
    })
}

impl Endpoint {
    pub(super) fn handle_notify(
        &mut self,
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
            return self.handle_keepalive(packet, path);
        }
        let association = self.associations.get_mut(&peer);
        if association.is_none() && !self.peers.contains_key(&peer) {
            return Err(DropReason::NoAssociation);
        }
        let carried = packet.get::<HostId<'_>>()?.map(HostIdentity::from);
        let known = association.as_ref().and_then(|association| association.peer_identity());
        let identity = known.or(carried.as_ref()).ok_or(DropReason::NoAssociation)?;
        if !self.host.defence.allows_notify(self.host.now) {
            return Err(DropReason::RateLimited);
        }
        packet.verify_sender(self.host.crypto.provider(), identity)?;
        packet.verify_signature(self.host.crypto.provider(), identity)?;

        // An error that we do not know is only reported (§5.2.19).
        let error = kinds.iter().find(|kind| kind.is_error() && kind.name().is_some());
        if let (Some(association), Some(&kind)) = (association, error)
            && association.dial.awaits_r2()
        {
            association.dial.set_likely_failure(Failure::Refused(kind));
        }
        if kinds.contains(&NotifyType::REG_REQUIRED) {
            self.handle_hint(self.host.now, peer, Hint::StateLost);
        }
        for kind in kinds {
            self.host.events.push(Event::Notified { peer, kind });
        }
        Ok(())
    }

    fn handle_keepalive(&mut self, packet: &Packet<'_>, path: Path) -> Result<(), DropReason> {
        let peer = packet.sender();
        let session =
            self.associations.get(&peer).and_then(|association| association.session.as_ref());
        if session.is_some_and(|session| !session.is_new_keepalive_path(path)) {
            return Ok(());
        }
        if !self.host.defence.allows_keepalive(self.host.now, path.origin().ip()) {
            return Err(DropReason::RateLimited);
        }
        let Some(session) = session.filter(|session| session.path().follows_keepalives()) else {
            // We have restarted, or the client's NAT has a new mapping. Anyone may have replayed this,
            // so the client must come back with ESP or a new exchange. A stub earns no answer.
            let has_signature =
                packet.has(ParamType::HIP_SIGNATURE) && packet.bytes().len() >= MIN_KEEPALIVE_LEN;
            if self.host.config.serves() && self.is_admitted(peer) && has_signature {
                let hint = Notification { kind: NotifyType::REG_REQUIRED, data: &[] };
                send(&mut self.host, (peer, path), hint);
            }
            return Err(DropReason::NoAssociation);
        };
        if !self.host.defence.allows_notify(self.host.now) {
            return Err(DropReason::RateLimited);
        }
        packet.verify_signature(self.host.crypto.provider(), &session.channel().identity)?;
        self.with_association(peer, |association, host| {
            association.session.iter_mut().for_each(|session| session.handle_keepalive(host, path));
        });
        Ok(())
    }
}
