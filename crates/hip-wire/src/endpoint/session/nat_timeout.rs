//! Learns that a NAT forgets a flow between two keepalives, and shortens their interval.
//!
//! Such a keepalive leaves from a new port, and the peer answers it by verifying our address. After a
//! restart of the NAT that happens once, and with too long an interval it happens each time.

use core::time::Duration;

use crate::Instant;
use crate::endpoint::config::CAN_TRAVERSE;
use crate::endpoint::host::Host;
use crate::endpoint::rtt::Rtt;

pub(super) const MIN_INTERVAL: Duration = Duration::from_secs(4);
/// Enough to bring any default interval down to the least.
const MAX_HALVINGS: u8 = 3;
/// Then the default interval is tried again.
const LIFETIME: Duration = Duration::from_secs(3600);
/// A relay first recalls its client, so it verifies the address after two and a half round trips.
const VERIFIED_WITHIN: Duration = Duration::from_secs(1);
const ROUND_TRIPS: u32 = 3;
/// A new mapping counts for so many keepalives, since other traffic may hide the next.
const SUSPECT_KEEPALIVES: u8 = 2;

/// For the keepalives of one flow.
#[derive(Default)]
pub(super) struct NatTimeout {
    /// When the latest keepalive went out, unless the peer has verified us since.
    sent_at: Option<Instant>,
    /// For how many more keepalives a new mapping would be the second.
    suspicion: u8,
    halvings: u8,
    /// When the interval was last halved, and in which state of our network.
    learned: (Instant, u64),
}

impl NatTimeout {
    pub(super) fn shorten(&self, default: Duration) -> Duration {
        match self.halvings {
            1.. if CAN_TRAVERSE => (default / (1 << self.halvings)).max(MIN_INTERVAL),
            _ => default,
        }
    }

    pub(super) fn record_keepalive(&mut self, host: &Host) {
        if !CAN_TRAVERSE {
            return;
        }
        if self.sent_at.replace(host.now).is_some() {
            self.suspicion = self.suspicion.saturating_sub(1);
        }
        let (at, epoch) = self.learned;
        if self.halvings > 0 && (host.now - at >= LIFETIME || epoch != host.network.epoch()) {
            // The NAT may well be the same, so one new mapping is enough to shorten it again.
            *self = Self { suspicion: SUSPECT_KEEPALIVES, ..Self::default() };
        }
    }

    /// The peer has asked for a nonce back, or for new connectivity checks.
    pub(super) fn record_verification(&mut self, host: &Host, rtt: Rtt) {
        let is_answer = |at: &mut Instant| host.now - *at < rtt.wait(VERIFIED_WITHIN, ROUND_TRIPS);
        if CAN_TRAVERSE && self.sent_at.take_if(is_answer).is_some() {
            self.record_forgotten_flow(host);
        }
    }

    pub(super) fn record_forgotten_flow(&mut self, host: &Host) {
        if core::mem::replace(&mut self.suspicion, SUSPECT_KEEPALIVES) > 0 {
            self.halvings = (self.halvings + 1).min(MAX_HALVINGS);
            self.learned = (host.now, host.network.epoch());
        }
    }
}
