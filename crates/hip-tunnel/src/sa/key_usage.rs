//! How near one ESP key is to its hard limits, and how much of that the endpoint has been told.

use hip_wire::{Instant, SaKeys};

/// So many reports at least are made over a key's bytes, however fast they go. The rekey then
/// begins long before the limit.
const REPORTS_PER_KEY: u64 = 16;

/// hip-esp counts the bytes, so each method is given how many are left.
pub(super) struct KeyUsage {
    expires: Option<Instant>,
    report_step: u64,
    left_at_report: u64,
}

impl KeyUsage {
    pub(super) fn new(keys: &SaKeys) -> Self {
        let limit = keys.byte_limit.unwrap_or(u64::MAX);
        Self { expires: keys.expires, report_step: limit / REPORTS_PER_KEY, left_at_report: limit }
    }

    /// After a suspend, a packet may reach the tunnel before the endpoint has run its timers.
    #[inline]
    pub(super) fn is_expired(&self, now: Instant) -> bool {
        self.expires.is_some_and(|at| at <= now)
    }

    #[inline]
    pub(super) fn is_report_due(&self, bytes_left: u64) -> bool {
        self.left_at_report - bytes_left >= self.report_step
    }

    /// The bytes that the key has protected since the last call.
    pub(super) fn take_unreported(&mut self, bytes_left: u64) -> u64 {
        core::mem::replace(&mut self.left_at_report, bytes_left) - bytes_left
    }
}
