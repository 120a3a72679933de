//! Receiving UPDATE (RFC 7401 §6.12).

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use super::Session;
use super::outbox::Purpose;
use crate::endpoint::channel::Echoes;
use crate::endpoint::host::Host;
use crate::endpoint::notify;
use crate::endpoint::timing::{PATIENCE, RateLimit};
use crate::packet::{Packet, PacketType, ParseError};
use crate::param::{Ack, HostId, ParamType, Seq};
use crate::{DropReason, HostIdentity, Path};

const CACHED_REPLIES: usize = 2;

/// Which of the peer's UPDATEs have been processed, and our latest answers.
pub(super) struct Inbox {
    /// One past the highest id seen.
    next_id: u32,
    /// Bit n stands for the id `next_id - 1 - n`.
    seen: u64,
    replies: VecDeque<(u32, Vec<u8>)>,
    repeats: RateLimit,
}

impl Default for Inbox {
    fn default() -> Self {
        Self {
            next_id: 0,
            seen: 0,
            replies: VecDeque::new(),
            repeats: RateLimit::new(Duration::from_millis(100), 8),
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

    fn is_new(&self, id: u32) -> bool {
        self.distance_ahead(id).is_some() || self.bit(id).is_some_and(|bit| self.seen & bit == 0)
    }

    fn record(&mut self, id: u32, reply: Vec<u8>) {
        if let Some(ahead) = self.distance_ahead(id) {
            self.seen = self.seen.checked_shl(ahead + 1).unwrap_or(0);
            self.next_id = id.wrapping_add(1);
        }
        self.seen |= self.bit(id).unwrap_or(0);
        self.replies.truncate(CACHED_REPLIES - 1);
        self.replies.push_front((id, reply));
    }
}

impl Session {
    pub(in crate::endpoint) fn handle_update(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
        path: Path,
    ) -> Result<(), DropReason> {
        let (seq, ack) = (update.get::<Seq>()?, update.get::<Ack>()?);
        if seq.is_none() && ack.is_none() {
            return Err(ParseError::Missing(ParamType::SEQ).into());
        }
        self.channel.verify_mac(update)?;
        let mut acks = ack.map_or_else(Vec::new, |ack| ack.0);
        acks.retain(|&id| self.outbox.awaits(id));
        let new_id = seq.map(|seq| seq.0).filter(|&id| self.inbox.is_new(id));
        if new_id.is_none() && acks.is_empty() {
            return Err(self.repeat_ack(host, update, seq));
        }
        update.verify_signature(&*host.provider, &self.channel.identity)?;
        if let Some(kind) = update.unknown_critical() {
            notify::report_refusal(host, update, path, DropReason::UnknownCritical(kind));
            return Err(DropReason::UnknownCritical(kind));
        }
        if update
            .get::<HostId<'_>>()?
            .is_some_and(|id| HostIdentity::from(id) != self.channel.identity)
        {
            return Err(DropReason::HitMismatch);
        }
        let echoes = Echoes::requested_in(update)?;

        // A probe shows that the peer wants the association, as data would.
        self.heard_from_peer(host, !echoes.is_empty());
        for id in acks {
            match self.outbox.acknowledge(id, host.now).map(|update| update.purpose) {
                Some(Purpose::Rekey) => self.rekey_acknowledged(host),
                Some(Purpose::Probe) => self.liveness.probe_answered(host.now),
                None => {}
            }
        }
        match new_id {
            Some(id) => self.answer_update(host, update, id, &echoes),
            None => Ok(()),
        }
    }

    fn answer_update(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
        id: u32,
        echoes: &Echoes,
    ) -> Result<(), DropReason> {
        let mut reply = self.channel.start(host, PacketType::UPDATE);
        reply.push(&Ack(vec![id]));
        echoes.answer_in(&mut reply);
        let reply = if self.handle_esp_info(host, update, &mut reply)? {
            self.send_reliably(host, &mut reply, Purpose::Rekey, PATIENCE)?
        } else {
            if !echoes.is_empty() {
                self.introduce(host, &mut reply);
            }
            let reply = self.channel.seal(host, &mut reply)?;
            host.send(self.channel.peer, self.path, &reply);
            reply
        };
        self.inbox.record(id, reply);
        self.finish_rekey_if_agreed(host);
        Ok(())
    }

    /// A repeated UPDATE may mean that our ACK was lost, so it gets another and nothing else.
    fn repeat_ack(&mut self, host: &mut Host, update: &Packet<'_>, seq: Option<Seq>) -> DropReason {
        let Some(Seq(id)) = seq.filter(|_| self.inbox.repeats.allows(host.now)) else {
            return DropReason::Replayed;
        };
        let cached = self.inbox.replies.iter().find(|(answered, _)| *answered == id);
        let reply = cached.map(|(_, reply)| reply.clone()).or_else(|| {
            // Beyond the window we cannot know that it was processed, so we must not say so.
            self.inbox.bit(id)?;
            let mut reply = self.channel.start(host, PacketType::UPDATE);
            Echoes::requested_in(update).ok()?.answer_in(&mut reply);
            self.channel.seal(host, reply.push(&Ack(vec![id]))).ok()
        });
        if let Some(reply) = reply {
            host.send(self.channel.peer, self.path, &reply);
        }
        DropReason::Replayed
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
            inbox.record(id, Vec::new());
            assert!(ids[..=done].iter().all(|&old| !inbox.is_new(old)));
        }
    }

    #[test]
    fn an_id_behind_the_window_is_never_new() {
        let mut inbox = Inbox::default();
        inbox.record(100, Vec::new());
        assert!(inbox.is_new(37));
        assert!(!inbox.is_new(36));
    }
}
