//! Our UPDATEs that wait for their ACK (RFC 7401 §6.11). Several can be outstanding.

use alloc::vec::Vec;
use core::time::Duration;

use super::{Session, Silent};
use crate::endpoint::host::Host;
use crate::endpoint::timing::{INITIAL_TIMEOUT, PATIENCE, Retry, RetryStep};
use crate::packet::Builder;
use crate::param::Seq;
use crate::{Error, Instant};

const MIN_TIMEOUT: Duration = Duration::from_millis(100);

/// Why an UPDATE was sent. At most one of each is outstanding, which bounds the outbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Probe,
    Rekey,
}

#[derive(Default)]
pub(super) struct Outbox {
    next_id: u32,
    outstanding: Vec<Outstanding>,
    round_trip: Option<Duration>,
}

pub(super) struct Outstanding {
    id: u32,
    pub(super) purpose: Purpose,
    packet: Vec<u8>,
    sent_at: Instant,
    retry: Retry,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.outstanding.is_empty()
    }

    pub(super) fn awaits(&self, id: u32) -> bool {
        self.outstanding.iter().any(|update| update.id == id)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.outstanding.iter().map(|update| update.retry.deadline()).min()
    }

    pub(super) fn acknowledge(&mut self, id: u32, now: Instant) -> Option<Outstanding> {
        let position = self.outstanding.iter().position(|update| update.id == id)?;
        let update = self.outstanding.remove(position);
        // The ACK of a repeated packet does not say which copy it answers.
        if update.retry.transmissions() == 1 {
            let sample = now - update.sent_at;
            self.round_trip = Some(self.round_trip.map_or(sample, |old| (old * 3 + sample) / 4));
        }
        Some(update)
    }

    pub(super) fn cancel(&mut self, purpose: Purpose) {
        self.outstanding.retain(|update| update.purpose != purpose);
    }

    /// Gives every outstanding UPDATE its full patience again.
    pub(super) fn restart(&mut self, now: Instant) {
        let timeout = self.timeout();
        for update in &mut self.outstanding {
            update.retry = update.retry.restarted(now, timeout, PATIENCE);
        }
    }

    fn timeout(&self) -> Duration {
        self.round_trip.map_or(INITIAL_TIMEOUT, |rtt| (rtt * 2).clamp(MIN_TIMEOUT, PATIENCE / 4))
    }
}

impl Session {
    /// Adds SEQ, sends the UPDATE until it is acknowledged, and returns it.
    pub(super) fn send_reliably(
        &mut self,
        host: &mut Host,
        update: &mut Builder,
        purpose: Purpose,
        patience: Duration,
    ) -> Result<Vec<u8>, Error> {
        let id = self.outbox.next_id;
        let packet = self.channel.seal(host, update.push(&Seq(id)))?;
        self.outbox.next_id = id.wrapping_add(1);
        self.outbox.cancel(purpose);
        let retry = Retry::new(host.now, self.outbox.timeout(), patience);
        self.outbox.outstanding.push(Outstanding {
            id,
            purpose,
            packet: packet.clone(),
            sent_at: host.now,
            retry,
        });
        host.send(self.channel.peer, self.path, &packet);
        self.liveness.sent_anything(host.now);
        Ok(packet)
    }

    pub(super) fn retransmit(&mut self, host: &mut Host) -> Result<(), Silent> {
        for update in &mut self.outbox.outstanding {
            match update.retry.step(host.now) {
                RetryStep::Wait => {}
                RetryStep::Resend => host.send(self.channel.peer, self.path, &update.packet),
                RetryStep::GiveUp => return Err(Silent),
            }
        }
        Ok(())
    }
}
