//! What is kept of a host after its session: its address, and which puzzles it has used.

use alloc::collections::VecDeque;
use core::net::IpAddr;
use core::time::Duration;

use crate::table::Table;
use crate::{Hit, Instant};

const TRUST_LIFETIME: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub(crate) struct RecentHosts {
    hosts: Table<Hit, RecentHost>,
    /// The oldest first.
    order: VecDeque<Hit>,
    /// The highest spent serial of any host that is no longer here. It applies to all unknown hosts.
    forgotten_serial: u64,
}

struct RecentHost {
    spent_serial: u64,
    /// `None` once it is no longer trusted there.
    address: Option<IpAddr>,
    closed_at: Instant,
}

impl RecentHosts {
    pub(crate) fn record_close(
        &mut self,
        now: Instant,
        hit: Hit,
        address: Option<IpAddr>,
        spent_serial: u64,
    ) {
        let host = RecentHost { spent_serial, address, closed_at: now };
        // If a recent serial were forgotten, the open puzzles of all new hosts would count as spent.
        if self.hosts.insert(hit, host).is_some()
            && let Some(place) = self.order.iter().rposition(|&other| other == hit)
        {
            self.order.remove(place);
        }
        self.order.push_back(hit);
    }

    /// Forgets the oldest guests. `capacity` must leave room for all peers.
    pub(crate) fn trim(&mut self, capacity: usize, is_peer: impl Fn(Hit) -> bool) {
        while self.order.len() > capacity {
            let Some(oldest) = self.order.pop_front() else { return };
            if is_peer(oldest) {
                self.order.push_back(oldest);
            } else if let Some(gone) = self.hosts.remove(&oldest) {
                self.forgotten_serial = self.forgotten_serial.max(gone.spent_serial);
            }
        }
    }

    pub(crate) fn spent_serial(&self, hit: Hit) -> u64 {
        self.hosts.get(&hit).map_or(self.forgotten_serial, |known| known.spent_serial)
    }

    pub(crate) fn trusted_address(&self, now: Instant, hit: Hit) -> Option<IpAddr> {
        self.hosts.get(&hit).filter(|known| now - known.closed_at < TRUST_LIFETIME)?.address
    }

    pub(crate) fn revoke_trust(&mut self, hit: Hit) {
        self.hosts.entry(hit).and_modify(|known| known.address = None);
    }
}
