//! Receiving UPDATE (RFC 7401 §6.12).

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use super::Session;
use super::ice::Traversal;
use super::outbox::{Effort, Outstanding, Purpose};
use super::registrar::Petition;
use super::verification::read_locators;
use crate::codec::packet::{Packet, PacketType, ParseError};
use crate::codec::param::{
    Ack, EchoResponseSigned, HostId, LocatorSet, MappedAddress, ParamType, Seq,
};
use crate::endpoint::challenges::Challenges;
use crate::endpoint::channel::Echoes;
use crate::endpoint::host::Host;
use crate::endpoint::timing::RESPONSE_TIMEOUT;
use crate::endpoint::{MoveCause, notify};
use crate::{DropReason, Error, HostIdentity, Path, RateLimiter};

const CACHED_REPLIES: usize = 2;
const PROOF_TRIES: u32 = 3;
/// Leaves room for our signature and key to be longer than the peer's.
const MAX_AMPLIFICATION: usize = 3;

/// Which of the peer's UPDATEs have been processed, and our latest answers.
pub(super) struct Inbox {
    /// One past the highest id seen.
    next_id: u32,
    /// Bit n stands for the id `next_id - 1 - n`.
    seen: u64,
    /// A reply may hold a nonce for one address, so it is never repeated to another.
    replies: VecDeque<(u32, Reply)>,
    repeats: RateLimiter,
}

type Reply = (Path, Vec<u8>);

impl Default for Inbox {
    fn default() -> Self {
        Self {
            next_id: 0,
            seen: 0,
            replies: VecDeque::new(),
            repeats: RateLimiter::new(Duration::from_millis(100), 8),
        }
    }
}

impl Inbox {
    /// Ids wrap, so the half of the circle that lies ahead counts as new.
    fn distance_ahead(&self, id: u32) -> Option<u32> {
        Some(id.wrapping_sub(self.next_id)).filter(|&ahead| ahead < 1 << 31)
    }

    fn bit(&self, id: u32) -> Option<u64> {
        1u64.checked_shl(self.next_id.wrapping_sub(id).wrapping_sub(1))
    }

    pub(super) fn latest_id(&self) -> Option<u32> {
        (self.seen != 0).then(|| self.next_id.wrapping_sub(1))
    }

    fn is_new(&self, id: u32) -> bool {
        self.distance_ahead(id).is_some() || self.bit(id).is_some_and(|bit| self.seen & bit == 0)
    }

    fn record(&mut self, id: u32, reply: Option<Reply>) {
        if let Some(ahead) = self.distance_ahead(id) {
            self.seen = self.seen.checked_shl(ahead + 1).unwrap_or(0);
            self.next_id = id.wrapping_add(1);
        }
        self.seen |= self.bit(id).unwrap_or(0);
        self.replies.truncate(CACHED_REPLIES - 1);
        reply.into_iter().for_each(|reply| self.replies.push_front((id, reply)));
    }
}

/// What an UPDATE brings that we have not had before.
struct News {
    seq: Option<Seq>,
    /// The id in `seq`, unless it has been processed.
    new_id: Option<u32>,
    /// The ids of the outstanding UPDATEs that it acknowledges.
    acks: Vec<u32>,
}

/// What a new UPDATE asks of us.
struct Request<'a> {
    id: u32,
    arrival: Path,
    echoes: Echoes,
    challenges: Challenges,
    locators: Option<LocatorSet<'a>>,
    packet: Packet<'a>,
    petition: Petition,
    traversal: Option<Traversal>,
    begins_rekey: bool,
}

impl Session {
    pub(in crate::endpoint) fn handle_update(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
        arrival: Path,
    ) -> Result<(), DropReason> {
        self.channel.verify_mac(update)?;
        let news = self.read_news(update, arrival);
        if let Ok(News { seq, new_id: None, acks }) = &news
            && acks.is_empty()
        {
            if let Some(kind) = update.unknown_critical() {
                return Err(DropReason::UnknownCritical(kind));
            }
            self.repeat_ack(host, update, *seq, arrival);
            return Err(DropReason::Replayed);
        }
        update.verify_signature(host.crypto.provider(), &self.channel.identity)?;
        news.and_then(|news| self.take_update(host, update, news, arrival))
            .inspect_err(|&reason| notify::report_refusal(host, update, arrival, reason))
    }

    fn read_news(&self, update: &Packet<'_>, arrival: Path) -> Result<News, DropReason> {
        let (seq, ack) = (update.get::<Seq>()?, update.get::<Ack>()?);
        if seq.is_none() && ack.is_none() {
            return Err(ParseError::Missing(ParamType::SEQ).into());
        }
        let echo = update.get::<EchoResponseSigned<'_>>()?.map(|echo| echo.0);
        let mut acks = ack.map_or_else(Vec::new, |ack| ack.0);
        acks.retain(|&id| self.outbox.awaits(id, echo, arrival));
        Ok(News { seq, new_id: seq.map(|seq| seq.0).filter(|&id| self.inbox.is_new(id)), acks })
    }

    /// For an UPDATE whose MAC and signature are right.
    fn take_update(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
        News { seq, new_id, acks }: News,
        arrival: Path,
    ) -> Result<(), DropReason> {
        if let Some(kind) = update.unknown_critical() {
            return Err(DropReason::UnknownCritical(kind));
        }
        if update.has(ParamType::ENCRYPTED) {
            // Even where we expect nothing in it, it may hide a critical parameter.
            self.channel.keys.decrypt(update)?;
        }
        if update
            .get::<HostId<'_>>()?
            .is_some_and(|id| HostIdentity::from(id) != self.channel.identity)
        {
            return Err(DropReason::HitMismatch);
        }
        let locators = read_locators(update)?.filter(|_| !self.uses_ice());
        let echoes = Echoes::requested_in(update)?;
        let traversal = self.read_traversal(update, arrival)?;
        let petition = Petition::read(update)?.admit(self.grant.as_deref())?;
        // The last thing that can refuse the packet, so that a refused one is no sign of life.
        let begins_rekey = new_id.is_some() && self.handle_esp_info(host, update)?;

        self.heard_from_peer(host, arrival, update.bytes().len() as u64);
        let (mut answers_request, mut answers_proof) = (false, false);
        for id in acks {
            if let Some(acknowledged) = self.outbox.acknowledge(id, host.now) {
                answers_request |= acknowledged.purpose == Purpose::Register;
                answers_proof |= matches!(acknowledged.purpose, Purpose::Proof(_));
                self.take_ack(host, acknowledged);
            }
        }
        self.take_verdict(host, update, arrival, answers_request);
        let challenges = Challenges::posed_in(update);
        let Some(id) = new_id else {
            self.repeat_ack(host, update, seq, arrival);
            // A middlebox that challenges every packet must not keep us talking.
            if !challenges.is_empty() && !answers_proof {
                self.prove(host, &challenges, arrival)?;
            }
            return Ok(());
        };
        self.take_inner_addresses(host, update, id);
        let reply = self.answer(
            host,
            Request {
                id,
                arrival,
                echoes,
                challenges,
                locators,
                packet: *update,
                petition,
                traversal,
                begins_rekey,
            },
        );
        self.inbox.record(id, reply.as_ref().ok().cloned());
        self.finish_rekey_if_agreed(host);
        Ok(reply.map(drop)?)
    }

    fn take_ack(&mut self, host: &mut Host, update: Outstanding) {
        let is_signalling = matches!(
            update.purpose,
            Purpose::Handover | Purpose::HandoverEcho | Purpose::Signalling(_)
        );
        if self.path_for(update.purpose) == self.route.path && !is_signalling {
            self.path_works();
        }
        match update.purpose {
            Purpose::Rekey | Purpose::Unregister | Purpose::Offer | Purpose::Proof(_) => {}
            Purpose::InnerRequest | Purpose::InnerGrant => self.inner.acknowledged(update.purpose),
            Purpose::Permit => host.servers.permissions_acknowledged(self.channel.peer, host.now),
            Purpose::Pair(path) => self.pair_answered(host.now, path),
            Purpose::Nominate(path) => self.nomination_answered(host, path),
            Purpose::Signalling(path) => self.ice.iter_mut().for_each(|ice| ice.signalling = path),
            Purpose::Handover | Purpose::HandoverEcho => self.begin_round(host),
            Purpose::Announce { is_move } => {
                self.mobility.announcement_heard();
                if is_move {
                    self.finish_move(host);
                }
            }
            Purpose::Check(path, cause) => self.check_answered(host, path, cause, update.sent_at),
            Purpose::Mtu(len) => self.mtu.probe_answered(len),
            Purpose::Probe | Purpose::Register => {
                self.liveness.probed(host.now);
                // If a NAT has changed our address, it is ESP that makes the peer follow.
                self.owes_dummy = true;
            }
        }
        if let Some(spi) = update.offered_spi {
            self.rekey_acknowledged(host, spi);
        }
    }

    fn prove(&mut self, host: &mut Host, challenges: &Challenges, path: Path) -> Result<(), Error> {
        let mut proof = self.channel.start(host, PacketType::UPDATE);
        challenges.answer_in(host, &mut proof);
        self.send_reliably(host, &mut proof, Purpose::Proof(path), Effort::Tries(PROOF_TRIES))
            .map(drop)
    }

    /// Our own request rides on the ACK where both go the same way: three UPDATEs, not four.
    fn answer(&mut self, host: &mut Host, request: Request<'_>) -> Result<Reply, Error> {
        let Request { id, arrival, echoes, .. } = request;
        let mut reply = self.channel.start(host, PacketType::UPDATE);
        echoes.answer_in(reply.push(&Ack(vec![id])));
        request.challenges.answer_in(host, &mut reply);
        if echoes.is_nonce() {
            self.liveness.probed(host.now);
        }
        if !self.uses_ice() {
            request.petition.answer(
                host,
                (self.channel.peer, arrival),
                &mut self.grant,
                &mut reply,
            );
        } else if request.traversal.is_none() && !request.packet.has(ParamType::ACK) {
            self.probed_from(host.now, arrival);
        }
        if let Some(traversal) = request.traversal
            && let Some(purpose) =
                self.answer_traversal(host, (id, &request.packet, arrival), traversal, &mut reply)
        {
            return Ok((
                arrival,
                self.send_reliably(host, &mut reply, purpose, Effort::Patience(RESPONSE_TIMEOUT))?,
            ));
        }
        match request
            .locators
            .as_ref()
            .and_then(|set| self.take_locators(host, set, Some(id), arrival))
        {
            Some(wanted) if wanted == arrival => {
                return Ok((
                    arrival,
                    self.send_check(host, &mut reply, arrival, Some(MoveCause::Peer))?,
                ));
            }
            Some(wanted) => self.check(host, wanted, Some(MoveCause::Peer))?,
            None if request.begins_rekey && self.path_for(Purpose::Rekey) == arrival => {
                return Ok((
                    arrival,
                    self.send_reliably(
                        host,
                        &mut reply,
                        Purpose::Rekey,
                        Effort::Patience(RESPONSE_TIMEOUT),
                    )?,
                ));
            }
            None => {}
        }
        if echoes.is_nonce() || request.locators.is_some() || !request.challenges.is_empty() {
            // A HIP firewall that is new to the path needs our SPI and our key.
            host.add_host_id(reply.push(&self.esp.unchanged_info()));
        }
        let reply = self.channel.seal(host, &mut reply)?;
        host.events.send(self.channel.peer, arrival, &reply);
        Ok((arrival, reply))
    }

    /// A repeated UPDATE may mean that our ACK was lost, so it gets another and nothing else.
    /// Its challenges go unanswered: anyone could have sent it again.
    fn repeat_ack(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
        seq: Option<Seq>,
        arrival: Path,
    ) {
        let Some(Seq(id)) = seq.filter(|_| self.inbox.repeats.allows(host.now)) else { return };
        let cached = self
            .inbox
            .replies
            .iter()
            .find(|(answered, (path, _))| (*answered, *path) == (id, arrival));
        let reply = cached.map(|(_, (_, reply))| reply.clone()).or_else(|| {
            // Beyond the window we cannot know that it was processed, so we must not say so.
            self.inbox.bit(id)?;
            let mut reply = self.channel.start(host, PacketType::UPDATE);
            Echoes::requested_in(update).ok()?.answer_in(&mut reply);
            self.reflect_address(&mut reply, arrival);
            if update.has(ParamType::CANDIDATE_PRIORITY) {
                reply.push(&MappedAddress(arrival.origin()));
            }
            self.channel.seal(host, reply.push(&Ack(vec![id]))).ok()
        });
        // The peer could repeat an id in a far shorter packet, and give another's address.
        let is_fair = |reply: &Vec<u8>| {
            self.locators.is_active(arrival.remote)
                || reply.len() <= MAX_AMPLIFICATION * update.bytes().len()
        };
        if let Some(reply) = reply.filter(is_fair) {
            host.events.send(self.channel.peer, arrival, &reply);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_new_once_in_any_order_across_the_wrap() {
        let mut inbox = Inbox { next_id: u32::MAX - 2, seen: u64::MAX, ..Inbox::default() };
        let ids = [u32::MAX, 1, u32::MAX - 2, 0, 40, u32::MAX - 1, 2];
        for (done, &id) in ids.iter().enumerate() {
            assert!(inbox.is_new(id), "{id}");
            inbox.record(id, None);
            assert!(ids[..=done].iter().all(|&old| !inbox.is_new(old)));
        }
    }

    #[test]
    fn an_id_behind_the_window_is_never_new() {
        let mut inbox = Inbox::default();
        inbox.record(100, None);
        assert!(inbox.is_new(37));
        assert!(!inbox.is_new(36));
    }
}
