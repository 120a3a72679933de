//! The Responder's wait for a sign that the Initiator has R2 (RFC 7401 §4.4.1).

use alloc::vec::Vec;
use core::time::Duration;

use crate::Instant;
use crate::endpoint::rtt::Rtt;

/// R2-SENT ends by itself once the Initiator must have given up on I2.
const EXCHANGE_COMPLETE: Duration = Duration::from_secs(8);

/// The R2 that answered an I2, kept in case that I2 comes again.
pub(crate) struct CachedR2 {
    pub(crate) i2_fingerprint: Vec<u8>,
    pub(crate) r2: Vec<u8>,
}

pub(super) struct R2Sent {
    /// Kept until the Initiator shows that it has R2, even past the deadline.
    cached: Option<CachedR2>,
    sent_at: Instant,
    deadline: Option<Instant>,
}

impl R2Sent {
    /// An Initiator has no R2, and so does not wait.
    pub(super) fn new(now: Instant, rtt: Rtt, cached: Option<CachedR2>) -> Self {
        let deadline = cached.as_ref().map(|_| now + rtt.response_time(EXCHANGE_COMPLETE));
        Self { cached, sent_at: now, deadline }
    }

    pub(super) fn cached(&self) -> Option<&CachedR2> {
        self.cached.as_ref()
    }

    pub(super) fn is_over(&self) -> bool {
        self.deadline.is_none()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(super) fn handle_timeout(&mut self) {
        self.deadline = None;
    }

    /// The peer has been heard. The first time, returns how long that took.
    pub(super) fn finish(&mut self, now: Instant) -> Option<Duration> {
        self.deadline = None;
        self.cached.take().map(|_| now - self.sent_at)
    }
}
