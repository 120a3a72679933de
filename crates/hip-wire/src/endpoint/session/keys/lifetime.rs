//! The limits of one pair of ESP keys (RFC 4301 §4.4.2.1). A rekey begins at a soft limit, and the
//! keys are used no more past a hard one.

use core::time::Duration;

use crate::endpoint::Config;
use crate::endpoint::host::Host;
use crate::endpoint::rtt::RESPONSE_TIMEOUT;
use crate::{Instant, SaKeys};

/// A hard limit lies as far beyond the soft one as that lies beyond the start, within these bounds.
/// The least time outlasts a rekey's retransmissions on a fast path, and the least bytes hold a few of the longest packets.
const MIN_TIME_MARGIN: Duration = RESPONSE_TIMEOUT.saturating_add(Duration::from_secs(2));
const MAX_TIME_MARGIN: Duration = Duration::from_secs(300);
const MIN_BYTE_MARGIN: u64 = 256 << 10;
const MAX_BYTE_MARGIN: u64 = 16 << 30;

/// The hard limits travel with the keys, so a later config can only bring a rekey forward.
#[derive(Clone, Copy)]
pub(crate) struct Lifetime {
    /// When Diffie-Hellman was last done.
    keyed_at: Instant,
    interval: Duration,
    bytes: u64,
    expires: Instant,
}

impl Lifetime {
    /// For keys from a Diffie-Hellman exchange that has just been done.
    pub(crate) fn new(host: &Host) -> Self {
        let interval = host.config.rekey_interval;
        Self {
            keyed_at: host.now,
            interval,
            bytes: host.config.rekey_bytes,
            expires: host.now + interval + time_margin(interval),
        }
    }

    /// For further keys from the same KEYMAT, which are no younger than these.
    pub(super) fn continued(self, config: &Config) -> Self {
        Self { bytes: config.rekey_bytes, ..self }
    }

    /// Gives the keys their hard limits.
    pub(crate) fn limit(&self, keys: SaKeys) -> SaKeys {
        let byte_limit = Some(self.bytes.saturating_add(self.byte_margin()));
        SaKeys { byte_limit, expires: Some(self.expires), ..keys }
    }

    /// Takes a shorter interval from the config. Keys that are older already get the time for a rekey.
    pub(super) fn follow_config(&mut self, host: &Host) {
        let interval = host.config.rekey_interval;
        if interval < self.interval {
            let expires = (self.keyed_at + interval).max(host.now) + time_margin(interval);
            (self.interval, self.expires) = (interval, self.expires.min(expires));
        }
    }

    /// The soft limit in time, brought forward by so many 2048ths.
    pub(super) fn rekey_at(&self, earliness: u8) -> Instant {
        self.keyed_at + (self.interval - self.interval / 2048 * earliness.into())
    }

    /// Halfway from the soft limit in bytes to the hard one.
    pub(super) fn nearly_spent_bytes(&self) -> u64 {
        self.bytes.saturating_add(self.byte_margin() / 2)
    }

    fn byte_margin(&self) -> u64 {
        self.bytes.clamp(MIN_BYTE_MARGIN, MAX_BYTE_MARGIN)
    }

    pub(super) fn rekey_bytes(&self, config: &Config) -> u64 {
        self.bytes.min(config.rekey_bytes)
    }

    pub(crate) fn expires(&self) -> Instant {
        self.expires
    }
}

fn time_margin(interval: Duration) -> Duration {
    interval.max(MIN_TIME_MARGIN).min(MAX_TIME_MARGIN)
}
