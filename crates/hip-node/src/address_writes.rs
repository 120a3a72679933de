//! Storing the last address of a peer that is not where the config says.
//!
//! An address is stored once it has lasted for some time, and each write lengthens that time for its
//! peer. So a move for good is soon on disk, and a peer that keeps moving soon causes no more writes.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use hip_config::state::configured_place;
use hip_wire::{Hit, Instant, Path, Transport, UDP_PORT};

use crate::names::Lookups;
use crate::peers::Peers;
use crate::store::Store;

const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(3600);
/// The least time between two writes, however many peers move.
const WRITE_INTERVAL: Duration = Duration::from_secs(5);

/// The changes that wait to be stored.
#[derive(Default)]
pub(crate) struct AddressWrites {
    by_peer: HashMap<Hit, Schedule>,
    deadline: Option<Instant>,
    not_before: Instant,
    is_finished: bool,
}

struct Schedule {
    delay: Duration,
    pending: Option<(Instant, Option<SocketAddr>)>,
}

impl AddressWrites {
    /// Takes note of a verified direct path. Returns whether the peer's last address has changed.
    pub(crate) fn note_path(
        &mut self,
        now: Instant,
        hit: Hit,
        path: Path,
        peers: &mut Peers,
        lookups: &Lookups,
    ) -> bool {
        let Some(peer) = peers.config(hit) else { return false };
        if self.is_finished || peer.transport != path.transport || configured_place(peer).is_none()
        {
            return false;
        }
        let mut configured = lookups.endpoint_config(hit, peer).addresses.into_iter();
        let is_configured =
            configured.any(|it| Path::new(path.transport, None, it).remote == path.remote);
        // Raw IP has no port, and the config writes such an address with the default one.
        let port = if path.transport == Transport::Raw { UDP_PORT } else { path.remote.port() };
        let mut address = path.remote;
        address.set_port(port);
        let address = (!is_configured).then_some(address);
        let has_changed = peers.set_last_address(hit, address);
        if has_changed {
            self.schedule(now, hit, address);
        }
        has_changed
    }

    /// Replaces the peer's pending change. `None` stands for a configured address.
    fn schedule(&mut self, now: Instant, peer: Hit, address: Option<SocketAddr>) {
        let schedule =
            self.by_peer.entry(peer).or_insert(Schedule { delay: FIRST_DELAY, pending: None });
        let due = now + schedule.delay;
        schedule.pending = Some((due, address));
        self.deadline = self.deadline.into_iter().chain([due]).min();
    }

    pub(crate) fn remove(&mut self, peer: Hit) {
        self.by_peer.remove(&peer);
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline.map(|at| at.max(self.not_before))
    }

    pub(crate) fn take_due(&mut self, now: Instant) -> Vec<(Hit, Option<SocketAddr>)> {
        if self.deadline().is_none_or(|at| at > now) {
            return Vec::new();
        }
        self.not_before = now + WRITE_INTERVAL;
        self.take(|due| due <= now)
    }

    /// For the shutdown. Returns all that is pending.
    pub(crate) fn finish(&mut self) -> Vec<(Hit, Option<SocketAddr>)> {
        self.is_finished = true;
        self.take(|_| true)
    }

    fn take(&mut self, is_due: impl Fn(Instant) -> bool) -> Vec<(Hit, Option<SocketAddr>)> {
        let due = self.by_peer.iter_mut().filter_map(|(&peer, schedule)| {
            let (_, address) = schedule.pending.take_if(|(at, _)| is_due(*at))?;
            schedule.delay = (schedule.delay * 4).min(MAX_DELAY);
            Some((peer, address))
        });
        let due = due.collect();
        self.deadline = self.by_peer.values().filter_map(|it| Some(it.pending?.0)).min();
        due
    }
}

pub(crate) fn store(changes: Vec<(Hit, Option<SocketAddr>)>, peers: &Peers, store: &mut Store) {
    if changes.is_empty() {
        return;
    }
    store.update(|state| {
        for (hit, address) in changes {
            peers.config(hit).into_iter().for_each(|it| state.set_last_address(hit, it, address));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which each peer's address is written in a week, given the time between its moves.
    fn writes<const N: usize>(periods: [u64; N]) -> [Vec<u64>; N] {
        let hits: [Hit; N] =
            std::array::from_fn(|n| format!("2001:22::{}", n + 1).parse().unwrap());
        let (mut writes, mut times) = (AddressWrites::default(), [(); N].map(|()| Vec::new()));
        for second in 0..7 * 86_400 {
            let now = Instant::ZERO + Duration::from_secs(second);
            for (hit, _) in writes.take_due(now) {
                times[hits.iter().position(|&it| it == hit).unwrap()].push(second);
            }
            for (hit, _) in hits.iter().zip(periods).filter(|(_, it)| (second + 1) % it == 0) {
                writes.schedule(now, *hit, None);
            }
        }
        times
    }

    #[test]
    fn a_peer_that_keeps_moving_stops_causing_writes_and_delays_no_other() {
        let [restless, moved_once, moved_daily] = writes([30, 400_000, 86_400]);
        assert_eq!(restless, [30, 63, 105]);
        assert_eq!(moved_once, [400_000]);
        assert_eq!(moved_daily.len(), 6);
    }
}
