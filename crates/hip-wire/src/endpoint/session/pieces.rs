//! The UPDATEs that carry the pieces of a KEM's keys and ciphertexts.

use alloc::vec::Vec;

use super::keys::{MAX_DEFERRED_ACKS, SMALL_PIECE_LEN};
use super::parts::Parts;
use super::updates::{Delivery, Purpose};
use crate::codec::packet::{HEADER_LEN, Packet};
use crate::codec::param::{Ack, KemShare, ParamType};
use crate::endpoint::Role;
use crate::{DropReason, Error, Path};

/// What is left of IPv6's least MTU after the outer headers and what a relay adds.
const MAX_PACKET_LEN: usize = 1144;
/// SEQ, the longest ACK, a firewall's challenge, and the headers and padding of KEM_SHARE, the MAC
/// and the signature.
const OVERHEAD: usize = HEADER_LEN + 8 + (8 + 4 * MAX_DEFERRED_ACKS) + 56 + 16 + 8 + 16;

/// Sends the pieces that are not on their way, and stops those that the peer needs no more. The first
/// new one takes `ack` along.
pub(super) fn send_pending(parts: &mut Parts<'_>, ack: &mut Option<Ack>) -> Result<(), Error> {
    let rtt = parts.rtt();
    // Until the first connectivity checks end, UPDATEs take the path of the base exchange.
    let can_send =
        parts.is_working() || (parts.cx.liveness.is_responsive() && parts.path.reason().is_none());
    let (cx, paths) = (&mut parts.cx, parts.path.route().paths());
    let Some(kem) = cx.keys.kem() else { return Ok(()) };
    cx.outbox
        .cancel_any(|purpose| matches!(purpose, Purpose::Piece(id) if kem.piece(id).is_none()));

    let trailer = cx.channel.keys.hash.output_len() + cx.host.crypto.signature_len();
    let room = MAX_PACKET_LEN.saturating_sub(OVERHEAD + trailer).max(SMALL_PIECE_LEN);
    for id in kem.missing(cx.host.now, rtt, room) {
        let is_due = can_send && !cx.outbox.has(Purpose::Piece(id));
        let Some(piece) = cx.keys.kem().and_then(|kem| kem.piece(id)).filter(|_| is_due) else {
            continue;
        };
        let mut update = cx.new_update();
        update.push(&piece);
        if let Some(ack) = ack.take() {
            update.push(&ack);
        }
        // A HIP firewall that is new to the path needs our key, but a long one would not fit.
        let (len, host_id_len) =
            (piece.data.len(), cx.host.crypto.host_id_tlv(update.profile()).len());
        if (len == 0 || len > SMALL_PIECE_LEN) && len + host_id_len <= room {
            cx.host.add_host_id(&mut update);
        }
        let delivery = Delivery { stands_alone: true, ..Delivery::VITAL };
        cx.send(paths, &mut update, Purpose::Piece(id), delivery)?;
    }
    Ok(())
}

/// Takes the piece in the new UPDATE `id`, if it has one. Returns the ids to acknowledge if that is
/// all the answer that the UPDATE needs.
pub(super) fn receive(
    parts: &mut Parts<'_>,
    update: &Packet<'_>,
    id: u32,
) -> Result<Option<Vec<u32>>, DropReason> {
    // The parameter is not critical, so a classical association ignores it.
    if parts.cx.keys.kem().is_none() {
        return Ok(None);
    }
    let Some(piece) = update.get::<KemShare<'_>>()? else { return Ok(None) };
    let acks = parts.cx.keys.handle_piece(parts.cx.host, id, piece)?;
    Ok(stands_alone(update).then_some(acks))
}

/// Sends the ACKs, with our own share if that is now due and goes the same way.
pub(super) fn answer(parts: &mut Parts<'_>, ids: Vec<u32>, arrival: Path) -> Result<(), Error> {
    let mut ack = (!ids.is_empty()).then_some(Ack(ids));
    if parts.route().verified() == arrival {
        send_pending(parts, &mut ack)?;
    }
    if let Some(ack) = ack {
        let cx = &mut parts.cx;
        let mut reply = cx.new_update();
        let reply = cx.channel.seal(cx.host, reply.push(&ack))?;
        cx.host.events.send(cx.channel.peer, arrival, &reply);
    }
    Ok(())
}

/// Whether the MAC is proof enough of this UPDATE, as RFC 7401 §6.12.1 allows.
///
/// That holds for round 0 at the Responder, whose work it would otherwise double. The signed I2 has only
/// just set up the MAC's key, and whoever knows that key could forge classical ESP as well.
pub(super) fn needs_only_mac(parts: &Parts<'_>, update: &Packet<'_>) -> bool {
    parts.cx.keys.awaits_first_kem()
        && parts.cx.keys.role() == Role::Responder
        && stands_alone(update)
        && update.has(ParamType::KEM_SHARE) == update.has(ParamType::SEQ)
}

/// Whether it holds nothing but a piece and ACKs.
fn stands_alone(update: &Packet<'_>) -> bool {
    update.tlvs().all(|tlv| {
        matches!(
            tlv.kind(),
            ParamType::SEQ
                | ParamType::ACK
                | ParamType::HOST_ID
                | ParamType::KEM_SHARE
                | ParamType::HIP_MAC
                | ParamType::HIP_SIGNATURE
                | ParamType::RELAY_FROM
                | ParamType::RELAY_TO
                | ParamType::RELAY_HMAC
        )
    })
}
