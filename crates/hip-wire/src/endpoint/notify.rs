//! Sending NOTIFY, at a limited rate (RFC 7401 §5.3.6).

use super::config::KEM_SUPPORT;
use super::host::Host;
use crate::codec::packet::{Builder, Packet, PacketType};
use crate::codec::param::{Notification, ParamType};
use crate::{DropReason, Hit, NotifyType, Path, Profile};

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
    if host.defence.allows_notify(host.now) {
        send_in(cause.profile(), host, to, Notification { kind, data }, with_key);
    }
}

/// Says that an I1 has reached another host than it names, for where ICMP does not get through.
/// The sender of an I1 is not proven, so this has neither our HIT nor our signature.
pub(super) fn report_wrong_hit(host: &mut Host, i1: &Packet<'_>, path: Path) {
    let mut packet = Builder::new(PacketType::NOTIFY, i1.receiver(), i1.sender());
    packet.push(&Notification { kind: NotifyType::INVALID_HIT, data: &[] });
    if host.defence.allows_notify(host.now)
        && let Ok(packet) = packet.finish()
    {
        host.events.send(i1.sender(), path, &packet);
    }
}

/// What is reported stands whether or not this gets out.
pub(super) fn send(host: &mut Host, to: (Hit, Path), notification: Notification<'_>) {
    if host.defence.allows_notify(host.now) {
        send_in(Profile::default(), host, to, notification, false);
    }
}

/// Tells a host that takes us for its server that we have no registration of it.
pub(super) fn recall(host: &mut Host, to: (Hit, Path), is_known: bool) {
    if host.defence.allows_notify(host.now)
        || (is_known && host.defence.allows_recall(&host.config))
    {
        let hint = Notification { kind: NotifyType::REG_REQUIRED, data: &[] };
        send_in(Profile::default(), host, to, hint, false);
    }
}

fn send_in(
    profile: Profile,
    host: &mut Host,
    (peer, path): (Hit, Path),
    notification: Notification<'_>,
    with_key: bool,
) {
    let mut packet = host.crypto.start(profile, PacketType::NOTIFY, peer);
    packet.push(&notification);
    if KEM_SUPPORT.is_some() && notification.kind == NotifyType::POST_QUANTUM_REQUIRED {
        // A host without the KEM may not know our number for it either.
        packet.push(&Notification { kind: NotifyType::NO_DH_PROPOSAL_CHOSEN, data: &[] });
    }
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
        DropReason::NoCommonKem | DropReason::KemWithdrawn => NotifyType::POST_QUANTUM_REQUIRED,
        DropReason::NoCommonNatMode => NotifyType::NO_VALID_NAT_TRAVERSAL_MODE_PARAMETER,
        DropReason::UnsupportedHitSuite => NotifyType::UNSUPPORTED_HIT_SUITE,
        DropReason::BadSignature => NotifyType::AUTHENTICATION_FAILED,
        DropReason::BadMac => NotifyType::HIP_MAC_FAILED,
        DropReason::BadEncryption => NotifyType::ENCRYPTION_FAILED,
        DropReason::HitMismatch => NotifyType::INVALID_HIT,
        DropReason::BadEspInfo | DropReason::BadKemShare => NotifyType::INVALID_SYNTAX,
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
