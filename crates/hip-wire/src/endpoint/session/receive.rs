//! Checks a received UPDATE, and hands its ACKs and its parameters to the parts (RFC 7401 §6.12).

use super::parts::Parts;
use super::reply::{self, PeerRequest};
use super::updates::{Purpose, Request, Sequencing};
use super::{pieces, registration};
use crate::codec::packet::Packet;
use crate::codec::param::{Ack, HostId, MappedAddress, ParamType};
use crate::endpoint::challenges::Challenges;
use crate::endpoint::channel::Echoes;
use crate::endpoint::config::CAN_TRAVERSE;
use crate::endpoint::{PathReason, notify};
use crate::{DropReason, HostIdentity, Path};

pub(super) fn handle_update(
    parts: &mut Parts<'_>,
    update: &Packet<'_>,
    arrival: Path,
) -> Result<(), DropReason> {
    parts.cx.channel.verify_mac(update)?;
    // Before the first keys there is no ESP that could show a NAT's new mapping.
    if parts.cx.keys.awaits_first_kem()
        && parts.path.reason() == Some(PathReason::Unassisted)
        && arrival != parts.route().current()
        && update.has(ParamType::KEM_SHARE)
    {
        parts.path.handle_off_path_esp(&mut parts.cx, arrival);
    }
    let sequencing = Sequencing::read(update, arrival, parts.inbox, parts.cx.outbox);
    if let Ok(Sequencing { id, new_id: None, acks }) = &sequencing
        && acks.is_empty()
    {
        if let Some(kind) = update.unknown_critical() {
            return Err(DropReason::UnknownCritical(kind));
        }
        reply::repeat_ack(parts, update, *id, arrival);
        // With a SEQ, it may be the peer's own retransmission, which says nothing of the round trip.
        let is_new = id.is_none() && handle_late_acks(parts, update, arrival)?;
        return if is_new { Ok(()) } else { Err(DropReason::Replayed) };
    }
    if !pieces::needs_only_mac(parts, update) {
        update.verify_signature(parts.cx.host.crypto.provider(), &parts.cx.channel.identity)?;
    }
    sequencing
        .and_then(|sequencing| process(parts, update, sequencing, arrival))
        .inspect_err(|&reason| notify::report_refusal(parts.cx.host, update, arrival, reason))
}

/// For ACKs of UPDATEs that are answered, cancelled or given up. Returns whether one is no replay.
fn handle_late_acks(
    parts: &mut Parts<'_>,
    update: &Packet<'_>,
    arrival: Path,
) -> Result<bool, DropReason> {
    let Ack(mut ids) = update.require()?;
    ids.retain(|&id| parts.cx.outbox.record_late_ack(id, parts.cx.host.now));
    if !ids.is_empty() {
        parts.record_heard(arrival, update.bytes().len() as u64);
        extend_requests(parts, arrival);
    }
    Ok(!ids.is_empty())
}

/// For an UPDATE whose MAC and signature are right.
fn process(
    parts: &mut Parts<'_>,
    update: &Packet<'_>,
    Sequencing { id, new_id, acks }: Sequencing,
    arrival: Path,
) -> Result<(), DropReason> {
    let channel = parts.cx.channel;
    if let Some(kind) = update.unknown_critical() {
        return Err(DropReason::UnknownCritical(kind));
    }
    if update.has(ParamType::ENCRYPTED) {
        // Even where we expect nothing in it, it may hide a critical parameter.
        channel.keys.decrypt(update)?;
    }
    let host_id = update.get::<HostId<'_>>()?;
    if host_id.is_some_and(|id| HostIdentity::from(id) != channel.identity) {
        return Err(DropReason::HitMismatch);
    }
    let path = parts.path.read_update(parts.cx.host, channel, update, arrival)?;
    let echoes = Echoes::requested_in(update)?;
    let registration = parts.cx.registrar.read_request(update)?;
    // The last things that can refuse the packet, so that a refused one is no sign of life.
    let piece_acks = new_id.map_or(Ok(None), |id| pieces::receive(parts, update, id))?;
    let begins_rekey =
        new_id.is_some() && parts.change_keys(|keys, host| keys.handle_esp_info(host, update))?;

    parts.record_heard(arrival, update.bytes().len() as u64);
    let (mut asked_at, mut acks_response) = (None, false);
    for id in acks {
        if let Some(request) = parts.cx.outbox.acknowledge(id, parts.cx.host.now) {
            if request.purpose == Purpose::Register {
                asked_at = Some(request.sent_at);
            }
            if let Purpose::Pair(path) = request.purpose
                && let Ok(Some(MappedAddress(seen))) = update.get()
            {
                parts.cx.host.servers.record_check(path, seen);
            }
            acks_response |= matches!(request.purpose, Purpose::ChallengeResponse(_));
            handle_ack(parts, &request);
        }
    }
    extend_requests(parts, arrival);
    registration::handle_response(&mut parts.cx, parts.path.route(), (update, arrival), asked_at);
    let challenges = Challenges::posed_in(update);
    let Some(id) = new_id else {
        reply::repeat_ack(parts, update, id, arrival);
        // A middlebox that challenges every packet must not keep us talking.
        if !challenges.is_empty() && !acks_response {
            reply::answer_challenges(parts, &challenges, arrival)?;
        }
        return Ok(());
    };
    if let Some(ids) = piece_acks {
        // The answer may hold a ciphertext, which is not worth keeping for a repeat.
        parts.inbox.record(id, None);
        return Ok(pieces::answer(parts, ids, arrival)?);
    }
    parts.inner.handle_update(&mut parts.cx.host.events, update, id);
    let request = PeerRequest { id, arrival, echoes, challenges, path, registration, begins_rekey };
    let reply = reply::answer(parts, update, request);
    parts.inbox.record(id, reply.as_ref().ok().map(|reply| (arrival, reply.clone())));
    parts.change_keys(|keys, host| keys.finish_if_acknowledged(host));
    Ok(reply.map(drop)?)
}

fn handle_ack(parts: &mut Parts<'_>, request: &Request<Purpose>) {
    let Parts { cx, path, keepalives, inner, .. } = parts;
    let now = cx.host.now;
    path.handle_ack(cx, request);
    inner.handle_ack(request.purpose);
    match request.purpose {
        Purpose::Permit => cx.host.servers.permissions_acknowledged(cx.channel.peer, now),
        Purpose::Piece(id) => cx.keys.handle_piece_ack(cx.host, id),
        Purpose::Probe | Purpose::IdleProbe | Purpose::Register => {
            cx.liveness.probed(now);
            keepalives.forget_peers_keepalives();
            if CAN_TRAVERSE && request.purpose == Purpose::Register {
                keepalives.handle_renewal(now);
            }
            // If a NAT has changed our address, it is ESP that makes the peer follow.
            keepalives.request_dummy();
        }
        _ => {}
    }
    let rtt = parts.rtt();
    if request.offered_spi.is_some_and(|spi| parts.cx.keys.handle_ack(now, rtt, spi)) {
        parts.cx.outbox.cancel(Purpose::Rekey);
        parts.change_keys(|keys, host| keys.finish_if_acknowledged(host));
    }
}

/// After the ACKs in an UPDATE that is no replay, the other requests on its path get more time.
fn extend_requests(Parts { cx, path, .. }: &mut Parts<'_>, arrival: Path) {
    if arrival == path.route().current() {
        cx.outbox.record_heard(cx.host.now, path.route().paths());
    }
}
