//! Our UPDATEs that wait for their ACK (RFC 7401 §6.11). Several can be outstanding.
//!
//! Each has a label of type `P`, which the outbox only compares and hands back.

use alloc::vec::Vec;
use core::time::Duration;

use super::delivery::{Answer, Delivery, Destination, Paths, Schedule};
use crate::endpoint::timing::{INITIAL_TIMEOUT, RESPONSE_TIMEOUT, Retry, RetryStep};
use crate::{Instant, Path};

const MIN_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_OUTSTANDING: usize = 24;
/// A peer that refuses one UPDATE, and answers the others, must not keep us moving for ever.
const MAX_RESTARTS: u8 = 4;

pub(crate) struct Outbox<P> {
    next_id: u32,
    entries: Vec<Entry<P>>,
    round_trip: Option<Duration>,
}

#[derive(Clone)]
pub(crate) struct Request<P> {
    pub(crate) purpose: P,
    pub(crate) delivery: Delivery,
    pub(crate) packet: Vec<u8>,
    /// The new SPI in its ESP_INFO, if it was sent during a rekey.
    pub(crate) offered_spi: Option<u32>,
    pub(crate) sent_at: Instant,
}

pub(crate) enum Timeout<P> {
    /// With the number of timeouts so far.
    Resend(Request<P>, u32),
    GiveUp(Request<P>),
}

struct Entry<P> {
    id: u32,
    request: Request<P>,
    /// What the answer must echo.
    nonce: Option<[u8; 16]>,
    retry: Retry,
    restarts: u8,
    /// It is paced, and due again.
    is_deferred: bool,
}

impl<P: Copy + PartialEq> Outbox<P> {
    pub(crate) fn new() -> Self {
        Self { next_id: 0, entries: Vec::new(), round_trip: None }
    }

    /// The id for the SEQ of the next request.
    pub(super) fn next_id(&self) -> u32 {
        self.next_id
    }

    pub(super) fn insert(&mut self, request: Request<P>, nonce: Option<[u8; 16]>) {
        let (id, now) = (self.next_id, request.sent_at);
        self.next_id = id.wrapping_add(1);
        let retry = match request.delivery.schedule {
            Schedule::Backoff(limit) => Retry::new(now, self.timeout(), limit),
            Schedule::Tries(tries) => Retry::steady(now, self.timeout(), tries),
            Schedule::Steady(interval, tries) => Retry::steady(now, interval, tries),
        };
        self.cancel(request.purpose);
        if self.entries.len() >= MAX_OUTSTANDING {
            self.entries.retain(|entry| !entry.request.delivery.is_expendable);
        }
        self.entries.push(Entry { id, request, nonce, retry, restarts: 0, is_deferred: false });
    }

    pub(crate) fn purposes(&self) -> impl Iterator<Item = P> {
        self.entries.iter().map(|entry| entry.request.purpose)
    }

    pub(crate) fn has(&self, purpose: P) -> bool {
        self.has_any(|other| other == purpose)
    }

    pub(crate) fn has_any(&self, matches: impl Fn(P) -> bool) -> bool {
        self.purposes().any(matches)
    }

    pub(crate) fn has_vital(&self, paths: Paths) -> bool {
        self.entries.iter().any(|entry| entry.request.delivery.is_vital_on(paths))
    }

    pub(crate) fn has_spi_offer(&self) -> bool {
        self.entries.iter().any(|entry| entry.request.offered_spi.is_some())
    }

    pub(crate) fn has_used_ids_of_one_byte(&self) -> bool {
        self.next_id > u8::MAX.into() && self.entries.is_empty()
    }

    pub(crate) fn cancel(&mut self, purpose: P) {
        self.cancel_any(|other| other == purpose);
    }

    pub(crate) fn cancel_any(&mut self, matches: impl Fn(P) -> bool) {
        self.entries.retain(|entry| !matches(entry.request.purpose));
    }

    /// For a new path: these go out again now, on a fresh schedule.
    pub(crate) fn restart(&mut self, now: Instant, matches: impl Fn(P) -> bool) {
        let timeout = self.timeout();
        for entry in &mut self.entries {
            if matches(entry.request.purpose) && entry.restarts < MAX_RESTARTS {
                entry.restarts += 1;
                entry.retry = entry.retry.restarted(now, timeout, RESPONSE_TIMEOUT).due(now);
            }
        }
    }

    /// Whether an ACK of `id`, with this echo and on this path, answers a request.
    pub(crate) fn awaits(&self, id: u32, echo: Option<&[u8]>, arrival: Path) -> bool {
        self.entries.iter().any(|entry| {
            let Delivery { answer, to, .. } = entry.request.delivery;
            entry.id == id
                && entry.nonce.is_none_or(|nonce| echo == Some(&nonce))
                && (answer != Answer::NonceOnPath || to == Destination::Path(arrival))
        })
    }

    pub(crate) fn acknowledge(&mut self, id: u32, now: Instant) -> Option<Request<P>> {
        let position = self.entries.iter().position(|entry| entry.id == id)?;
        let Entry { request, retry, .. } = self.entries.remove(position);
        // The ACK of a repeated packet does not say which copy it answers (Karn's rule), but the
        // time since the first still bounds the round trip, and lets a timeout that is too short grow.
        let sample = now - request.sent_at;
        let is_exact = retry.transmissions() == 1;
        self.round_trip = match self.round_trip {
            Some(old) if is_exact => Some((old * 3 + sample) / 4),
            Some(old) => Some(sample.min(old.max(MIN_TIMEOUT / 2) * 2)),
            None => is_exact.then_some(sample),
        };
        Some(request)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.entries.iter().map(|entry| entry.retry.deadline()).min()
    }

    /// The next request that has timed out. A paced one becomes [`deferred`](Self::deferred).
    pub(crate) fn next_timeout(&mut self, now: Instant) -> Option<Timeout<P>> {
        for (position, entry) in self.entries.iter_mut().enumerate() {
            match entry.retry.step(now) {
                RetryStep::Wait => {}
                RetryStep::Resend if entry.request.delivery.is_paced => entry.is_deferred = true,
                RetryStep::Resend => {
                    return Some(Timeout::Resend(entry.request.clone(), entry.retry.timeouts()));
                }
                RetryStep::GiveUp => {
                    return Some(Timeout::GiveUp(self.entries.remove(position).request));
                }
            }
        }
        None
    }

    /// The paced requests that wait for a turn.
    pub(crate) fn deferred(&self) -> impl Iterator<Item = P> {
        self.entries.iter().filter(|entry| entry.is_deferred).map(|entry| entry.request.purpose)
    }

    /// Gives a paced request its turn. With `sent_at`, its round trip is measured from then.
    pub(crate) fn take_turn(&mut self, purpose: P, sent_at: Option<Instant>) -> Option<Request<P>> {
        let entry = self.entries.iter_mut().find(|entry| entry.request.purpose == purpose)?;
        entry.is_deferred = false;
        entry.request.sent_at = sent_at.unwrap_or(entry.request.sent_at);
        Some(entry.request.clone())
    }

    fn timeout(&self) -> Duration {
        self.round_trip
            .map_or(INITIAL_TIMEOUT, |rtt| (rtt * 2).clamp(MIN_TIMEOUT, RESPONSE_TIMEOUT / 4))
    }
}
