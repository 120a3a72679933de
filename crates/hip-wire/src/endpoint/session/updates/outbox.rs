//! Our UPDATEs that wait for their ACK (RFC 7401 §6.11). Several can be outstanding.
//!
//! Each has a label of type `P`, which the outbox only compares and hands back.

use alloc::vec::Vec;

use super::delivery::{Answer, Delivery, Destination, Paths};
use super::round_trips::{RoundTrips, release_if_empty};
use super::schedule::{Retransmission, Step};
use crate::endpoint::rtt::Rtt;
use crate::{Instant, Path};

const MAX_OUTSTANDING: usize = 24;
/// A peer that refuses one UPDATE, and answers the others, must not keep us moving for ever.
const MAX_RESTARTS: u8 = 4;

pub(crate) struct Outbox<P> {
    next_id: u32,
    entries: Vec<Entry<P>>,
    round_trips: RoundTrips,
}

#[derive(Clone)]
pub(crate) struct Request<P> {
    pub(super) id: u32,
    pub(crate) purpose: P,
    pub(crate) delivery: Delivery,
    pub(crate) packet: Vec<u8>,
    /// The new SPI in its ESP_INFO, if it was sent during a rekey.
    pub(crate) offered_spi: Option<u32>,
    pub(crate) sent_at: Instant,
}

pub(crate) enum Timeout<P> {
    /// With whether it has gone unanswered for so long that its path is suspect.
    Resend(Request<P>, bool),
    GiveUp(Request<P>),
}

struct Entry<P> {
    request: Request<P>,
    /// What the answer must echo.
    nonce: Option<[u8; 16]>,
    retransmission: Retransmission,
    restarts: u8,
    /// It is paced, and due again.
    is_deferred: bool,
}

impl<P: Copy + PartialEq> Outbox<P> {
    /// `rtt` is that of the base exchange, which took `path`.
    pub(crate) fn new(now: Instant, path: Path, rtt: Rtt) -> Self {
        Self { next_id: 0, entries: Vec::new(), round_trips: RoundTrips::new(now, path, rtt) }
    }

    pub(crate) fn round_trips(&self) -> &RoundTrips {
        &self.round_trips
    }

    pub(crate) fn round_trips_mut(&mut self) -> &mut RoundTrips {
        &mut self.round_trips
    }

    /// The id for the SEQ of the next request.
    pub(super) fn next_id(&self) -> u32 {
        self.next_id
    }

    /// For a request whose first copy has just gone out.
    pub(super) fn insert(&mut self, paths: Paths, request: Request<P>, nonce: Option<[u8; 16]>) {
        let Request { id, delivery, sent_at, .. } = request;
        self.next_id = id.wrapping_add(1);
        if let Some(path) = delivery.path(paths) {
            self.round_trips.record_first_copy(sent_at, id, path, !delivery.stands_alone);
        }
        let rtt = self.round_trips.get(delivery.path(paths).unwrap_or(paths.current));
        let retransmission = Retransmission::new(sent_at, delivery.schedule, rtt);
        self.cancel(request.purpose);
        if self.entries.len() >= MAX_OUTSTANDING
            && let Some(oldest) =
                self.entries.iter().position(|it| it.request.delivery.is_expendable)
        {
            self.entries.remove(oldest);
        }
        self.entries.push(Entry {
            request,
            nonce,
            retransmission,
            restarts: 0,
            is_deferred: false,
        });
    }

    pub(super) fn record_copy(&mut self, now: Instant, paths: Paths, request: &Request<P>) {
        if let Some(path) = request.delivery.path(paths) {
            self.round_trips.record_copy(now, request.id, path);
        }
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

    pub(crate) fn has_overdue(&self, paths: Paths) -> bool {
        let mut overdue = self.entries.iter().filter(|entry| entry.retransmission.is_overdue());
        overdue.any(|entry| entry.request.delivery.is_vital_on(paths))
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
    pub(crate) fn restart(&mut self, now: Instant, path: Path, matches: impl Fn(P) -> bool) {
        let rtt = self.round_trips.get(path);
        for entry in &mut self.entries {
            if matches(entry.request.purpose) && entry.restarts < MAX_RESTARTS {
                entry.restarts += 1;
                entry.retransmission = entry.retransmission.restarted(now, rtt);
            }
        }
    }

    /// A packet that is no replay has come on the path in use, so the requests on it get more time.
    pub(crate) fn record_heard(&mut self, now: Instant, paths: Paths) {
        let rtt = self.round_trips.get(paths.current);
        self.entries.retain_mut(|Entry { request, retransmission, .. }| {
            let is_on_path = request.delivery.path(paths) == Some(paths.current);
            if is_on_path {
                retransmission.record_heard(now, rtt);
            }
            !(is_on_path && request.delivery.ends_when_heard)
        });
    }

    /// Whether an ACK of `id`, with this echo and on this path, answers a request.
    pub(crate) fn awaits(&self, id: u32, echo: Option<&[u8]>, arrival: Path) -> bool {
        self.entries.iter().any(|entry| {
            let Delivery { answer, to, .. } = entry.request.delivery;
            entry.request.id == id
                && entry.nonce.is_none_or(|nonce| echo == Some(&nonce))
                && (answer != Answer::NonceOnPath || to == Destination::Path(arrival))
        })
    }

    pub(crate) fn acknowledge(&mut self, id: u32, now: Instant) -> Option<Request<P>> {
        let position = self.entries.iter().position(|entry| entry.request.id == id)?;
        self.round_trips.record_answer(now, id);
        let request = self.entries.remove(position).request;
        release_if_empty(&mut self.entries);
        Some(request)
    }

    /// Times an ACK that no request awaits. Returns whether it is the first for its id.
    pub(crate) fn record_late_ack(&mut self, id: u32, now: Instant) -> bool {
        self.entries.iter().all(|entry| entry.request.id != id)
            && self.round_trips.record_answer(now, id)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.entries.iter().map(|entry| entry.retransmission.deadline()).min()
    }

    /// The next request that has timed out. A paced one becomes [`deferred`](Self::deferred).
    pub(crate) fn next_timeout(&mut self, now: Instant, paths: Paths) -> Option<Timeout<P>> {
        let due = self.entries.iter_mut().enumerate();
        for (position, entry) in due.filter(|(_, entry)| entry.retransmission.deadline() <= now) {
            let path = entry.request.delivery.path(paths).unwrap_or(paths.current);
            let is_untried = !self.round_trips.has_answered(path);
            match entry.retransmission.step(now, self.round_trips.get(path), is_untried) {
                Step::Wait => {}
                Step::Resend { .. } if entry.request.delivery.is_paced => entry.is_deferred = true,
                Step::Resend { is_suspect } => {
                    return Some(Timeout::Resend(entry.request.clone(), is_suspect));
                }
                Step::GiveUp => {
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

    pub(crate) fn take_turn(&mut self, purpose: P) -> Option<Request<P>> {
        let entry = self.entries.iter_mut().find(|entry| entry.request.purpose == purpose)?;
        entry.is_deferred = false;
        Some(entry.request.clone())
    }
}
