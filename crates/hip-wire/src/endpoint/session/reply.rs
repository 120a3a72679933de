//! Our answers to the peer's UPDATEs, new or repeated (RFC 7401 §6.12.1).

use alloc::vec;
use alloc::vec::Vec;

use super::parts::Parts;
use super::path::{PathAnswer, PathUpdate, answer_check};
use super::updates::{Delivery, Destination, Purpose, Schedule};
use crate::codec::packet::Packet;
use crate::codec::param::{Ack, ParamType, RegFrom};
use crate::endpoint::challenges::Challenges;
use crate::endpoint::channel::Echoes;
use crate::endpoint::config::{CAN_SERVE, CAN_TRAVERSE};
use crate::endpoint::server::RegistrationRequest;
use crate::{Error, Path};

const CHALLENGE_RESPONSE_TRIES: u32 = 3;
/// Leaves room for our signature and key to be longer than the peer's.
const MAX_AMPLIFICATION: usize = 3;

/// What a new UPDATE asks of us.
pub(super) struct PeerRequest<'a> {
    pub(super) id: u32,
    pub(super) arrival: Path,
    pub(super) echoes: Echoes,
    pub(super) challenges: Challenges,
    pub(super) path: PathUpdate<'a>,
    pub(super) registration: RegistrationRequest,
    pub(super) begins_rekey: bool,
}

/// Sends the ACK, and returns it. Where a request of ours goes the same way, one packet holds both.
pub(super) fn answer(
    parts: &mut Parts<'_>,
    update: &Packet<'_>,
    request: PeerRequest<'_>,
) -> Result<Vec<u8>, Error> {
    let PeerRequest { id, arrival, echoes, challenges, .. } = request;
    let Parts { cx, path, keepalives, .. } = parts;
    let (now, mut reply) = (cx.host.now, cx.new_update());
    echoes.answer_in(reply.push(&Ack(vec![id])));
    challenges.answer_in(cx.host, &mut reply);
    if echoes.is_nonce() {
        keepalives.probed(now, cx.liveness);
        cx.liveness.probed(now);
    }
    if CAN_TRAVERSE && (echoes.is_nonce() || update.has(ParamType::ENCRYPTED)) {
        keepalives.record_verification(cx.host, cx.outbox.round_trips().latest());
    }
    if path.allows_registration() {
        cx.registrar.answer(now, &cx.host.registry, request.registration, arrival, &mut reply);
    }
    if CAN_SERVE
        && cx.registrar.relays()
        && let Ok(Some(delay)) = update.get()
    {
        keepalives.schedule_dummy(now, delay);
    }
    let has_locators = request.path.has_locators();
    match path.answer(cx, (id, update, arrival), request.path, &mut reply)? {
        PathAnswer::Sent(reply) => return Ok(reply),
        PathAnswer::Unchanged if request.begins_rekey && path.route().verified() == arrival => {
            return parts.send(&mut reply, Purpose::Rekey, Delivery::VITAL);
        }
        PathAnswer::Unchanged | PathAnswer::CheckingElsewhere => {}
    }
    if echoes.is_nonce() || has_locators || !challenges.is_empty() {
        // A HIP firewall that is new to the path needs our SPI and our key.
        cx.host.add_host_id(reply.push(&cx.keys.unchanged_info()));
    }
    let reply = cx.channel.seal(cx.host, &mut reply)?;
    cx.host.events.send(cx.channel.peer, arrival, &reply);
    Ok(reply)
}

/// For challenges in an UPDATE to which no reply is due.
pub(super) fn answer_challenges(
    parts: &mut Parts<'_>,
    challenges: &Challenges,
    path: Path,
) -> Result<(), Error> {
    let mut update = parts.cx.new_update();
    challenges.answer_in(parts.cx.host, &mut update);
    let delivery = Delivery {
        to: Destination::Path(path),
        schedule: Schedule::tries(CHALLENGE_RESPONSE_TRIES),
        is_expendable: true,
        ..Delivery::NORMAL
    };
    parts.send(&mut update, Purpose::ChallengeResponse(path), delivery).map(drop)
}

/// A repeated UPDATE may mean that our ACK was lost, so it gets another and nothing else.
/// Its challenges go unanswered, because anyone could have replayed it.
pub(super) fn repeat_ack(
    Parts { cx, path, inbox, .. }: &mut Parts<'_>,
    update: &Packet<'_>,
    id: Option<u32>,
    arrival: Path,
) {
    let Some(id) = id.filter(|_| inbox.allows_repeat(cx.host.now)) else { return };
    let reply = inbox.cached_reply(id, arrival).or_else(|| {
        // Beyond the window we cannot know that it was processed, so we must not say so.
        inbox.is_in_window(id).then_some(())?;
        let mut reply = cx.new_update();
        Echoes::requested_in(update).ok()?.answer_in(&mut reply);
        if cx.registrar.relays() {
            reply.push(&RegFrom(arrival.remote));
        }
        if update.has(ParamType::CANDIDATE_PRIORITY) {
            answer_check(update, arrival, &mut reply);
        }
        cx.channel.seal(cx.host, reply.push(&Ack(vec![id]))).ok()
    });
    // The peer could repeat an id in a far shorter packet, and give another's address.
    let is_safe = |reply: &Vec<u8>| {
        path.is_active(arrival.remote) || reply.len() <= MAX_AMPLIFICATION * update.bytes().len()
    };
    if let Some(reply) = reply.filter(is_safe) {
        cx.host.events.send(cx.channel.peer, arrival, &reply);
    }
}
