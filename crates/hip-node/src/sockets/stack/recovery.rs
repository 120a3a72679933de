//! The two timers that smoltcp 0.12 lacks.
//!
//! It never probes a closed window (RFC 9293 §3.8.6.1), and it stops its retransmission timer at any
//! ACK once the peer has sent FIN. Either way, one lost packet would stall a connection for good.

use std::time::Duration;

use hip_wire::Instant;

use super::interface::Ack;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Recovery {
    sent: Ack,
    received: Option<Ack>,
    deadline: Option<Instant>,
    attempts: u32,
}

pub(super) enum Remedy {
    /// A segment from before the peer's window, which it must answer with that window.
    Probe(Ack),
    /// Copies of the peer's last ACK, which make smoltcp retransmit. The first two change the window,
    /// and so restart its count of duplicates.
    Replay([Ack; 5]),
}

impl Recovery {
    pub(super) fn last_sent(&self) -> Ack {
        self.sent
    }

    pub(super) fn note_sent(&mut self, sent: Ack) {
        self.sent = sent;
    }

    pub(super) fn note_received(&mut self, received: Ack) {
        if self.received.is_none_or(|last| received.ack > last.ack) {
            (self.received, self.deadline, self.attempts) = (Some(received), None, 0);
        } else if self.received.is_some_and(|last| received.ack == last.ack) {
            self.received = Some(received);
        }
    }

    /// `is_stalled` tells that something is unacknowledged, and that smoltcp has no timer for it.
    pub(super) fn schedule(&mut self, now: Instant, is_stalled: bool) -> Option<Instant> {
        let delay = FIRST_DELAY.saturating_mul(2u32.saturating_pow(self.attempts));
        self.deadline = is_stalled.then(|| self.deadline.unwrap_or(now + delay.min(LONGEST_DELAY)));
        self.deadline
    }

    pub(super) fn take_due(&mut self, now: Instant) -> Option<Remedy> {
        self.deadline.take_if(|at| *at <= now)?;
        self.attempts = self.attempts.saturating_add(1);
        let received = self.received?;
        if received.window == 0 {
            return Some(Remedy::Probe(Ack { seq: received.ack - 1, ..self.sent }));
        }
        let copy = Ack { seq: self.sent.ack, ..received };
        Some(Remedy::Replay([Ack { window: copy.window ^ 1, ..copy }, copy, copy, copy, copy]))
    }
}
