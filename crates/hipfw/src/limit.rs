//! Bounds the HIP packets from and to each client. Until it has answered a challenge, anyone may be
//! behind them: an I1 is unsigned, and the others can be played again.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use hip_wire::Instant;

/// The pace of connectivity checks.
const INTERVAL: Duration = Duration::from_millis(20);
const BURST: u32 = 100;
const MAX_CLIENTS: usize = 4096;

/// For an address and a direction: when its packets would have ended, had they been evenly spaced.
#[derive(Default)]
pub(crate) struct Limit(HashMap<(IpAddr, bool), Instant>);

impl Limit {
    pub(crate) fn allows(&mut self, now: Instant, client: IpAddr, is_sender: bool) -> bool {
        // Whoever has so many addresses is not held back by any one's limit.
        if self.0.len() >= MAX_CLIENTS {
            self.0.clear();
        }
        let paid_until = self.0.entry((client, is_sender)).or_default();
        let next = now.max(*paid_until) + INTERVAL;
        let is_allowed = next - now <= INTERVAL * BURST;
        if is_allowed {
            *paid_until = next;
        }
        is_allowed
    }
}
