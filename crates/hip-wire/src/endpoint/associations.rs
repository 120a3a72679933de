//! All associations of an endpoint: when each is next due, and what is kept after it ends.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::IpAddr;

use super::association::Association;
use super::defence::RecentHosts;
use super::event::State;
use super::host::Host;
use super::peers::Peers;
use super::session::Session;
use crate::table::Table;
use crate::{Hit, Instant};

/// Guests that are remembered after their sessions.
const MAX_RECENT_HOSTS: usize = 2048;
/// Guests that have closed, and whose keys are kept in case their CLOSE comes again.
const MAX_CLOSED_GUESTS: usize = 256;

#[derive(Default)]
pub(super) struct Associations {
    peers: Peers,
    table: Table<Hit, Box<Slot>>,
    deadlines: Table<(Instant, Hit), ()>,
    recent_hosts: RecentHosts,
    /// The guests whose sessions ended last, the oldest first.
    closed_guests: VecDeque<Hit>,
}

struct Slot {
    association: Association,
    /// Its entry in `deadlines`.
    deadline: Option<Instant>,
}

impl Associations {
    pub(super) fn peers(&self) -> &Peers {
        &self.peers
    }

    pub(super) fn peers_mut(&mut self) -> &mut Peers {
        &mut self.peers
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn hits(&self) -> impl Iterator<Item = Hit> {
        self.table.keys().copied()
    }

    pub(super) fn get(&self, peer: Hit) -> Option<&Association> {
        self.table.get(&peer).map(|slot| &slot.association)
    }

    /// Only for a change that moves no deadline. Others go through [`Self::update`].
    pub(super) fn get_mut(&mut self, peer: Hit) -> Option<&mut Association> {
        self.table.get_mut(&peer).map(|slot| &mut slot.association)
    }

    pub(super) fn session(&self, peer: Hit) -> Option<&Session> {
        self.get(peer)?.session()
    }

    /// Puzzles up to this serial number are older than the host's last session.
    pub(super) fn spent_serial(&self, peer: Hit) -> u64 {
        self.get(peer).map_or_else(|| self.recent_hosts.spent_serial(peer), |it| it.spent_serial())
    }

    /// Whether the host was lately verified at this address, and has sent no bad I2 since.
    pub(super) fn is_trusted_at(&self, now: Instant, peer: Hit, address: IpAddr) -> bool {
        let trusted = match self.get(peer).filter(|association| association.session().is_some()) {
            Some(association) => association.trusted_address(),
            None => self.recent_hosts.trusted_address(now, peer),
        };
        trusted == Some(address)
    }

    /// For an I2 that answers a puzzle of ours and fails. Its sender receives at that address.
    pub(super) fn revoke_trust(&mut self, now: Instant, peer: Hit, address: IpAddr) {
        if self.is_trusted_at(now, peer, address) {
            self.recent_hosts.revoke_trust(peer);
            self.get_mut(peer).into_iter().for_each(Association::revoke_trust);
        }
    }

    /// Each association's next deadline, the earliest first.
    pub(super) fn deadlines(&self) -> impl Iterator<Item = (Instant, Hit)> {
        self.deadlines.keys().copied()
    }

    pub(super) fn wake_all(&mut self, now: Instant) {
        self.hits().collect::<Vec<_>>().into_iter().for_each(|peer| self.wake(now, peer));
    }

    /// Changes an association, if there is one, and follows the change up.
    pub(super) fn update<T>(
        &mut self,
        host: &mut Host,
        peer: Hit,
        change: impl FnOnce(&mut Association, &mut Host) -> T,
    ) -> Option<T> {
        self.table.contains_key(&peer).then(|| self.insert_and_update(host, peer, change))
    }

    /// The same for a session.
    pub(super) fn update_session<T>(
        &mut self,
        host: &mut Host,
        peer: Hit,
        change: impl FnOnce(&mut Session, &mut Host) -> T,
    ) -> Option<T> {
        self.update(host, peer, |association, host| Some(change(association.session_mut()?, host)))?
    }

    /// Like [`Self::update`], but makes the association if there is none.
    pub(super) fn insert_and_update<T>(
        &mut self,
        host: &mut Host,
        peer: Hit,
        change: impl FnOnce(&mut Association, &mut Host) -> T,
    ) -> T {
        let slot = self.table.entry(peer).or_insert_with(|| {
            let (config, history) = self.peers.get_or_default(peer);
            let spent_serial = self.recent_hosts.spent_serial(peer);
            let association = Association::new(peer, config, history, spent_serial);
            Box::new(Slot { association, deadline: None })
        });
        let servers_epoch = host.servers.epoch();
        host.events.begin_batch();
        let result = change(&mut slot.association, host);
        self.follow_up(host, peer);
        if servers_epoch != host.servers.epoch() {
            self.wake_all(host.now);
        }
        result
    }

    /// Ends the batch of an association's events, and reschedules or removes it.
    fn follow_up(&mut self, host: &mut Host, peer: Hit) {
        let Some(slot) = self.table.get_mut(&peer) else { return };
        let association = &mut slot.association;
        let deadline = association.advance(host);
        if let Some(trusted_address) = association.take_ended_session() {
            let spent_serial = association.spent_serial();
            self.recent_hosts.record_close(host.now, peer, trusted_address, spent_serial);
            self.closed_guests.extend((!self.peers.contains(peer)).then_some(peer));
        }
        if association.is_expired(host.now) {
            association.set_guest_source(host, None);
            self.peers.set_history(peer, association.history());
            self.schedule(peer, None);
            self.table.remove(&peer);
        } else {
            self.schedule(peer, deadline);
        }
        let capacity = self.peers.len() + host.config.table_len(MAX_RECENT_HOSTS);
        self.recent_hosts.trim(capacity, |hit| self.peers.contains(hit));
        if self.closed_guests.len() > MAX_CLOSED_GUESTS
            && let Some(oldest) = self.closed_guests.pop_front()
            && self.get(oldest).is_some_and(|guest| guest.state() == State::Closed)
        {
            self.update(host, oldest, Association::forget_soon);
        }
        host.servers.take_to_wake().into_iter().for_each(|other| self.wake(host.now, other));
    }

    /// One that is overdue keeps its place, so that changes in quick succession starve none.
    fn wake(&mut self, now: Instant, peer: Hit) {
        if self.table.get(&peer).is_some_and(|slot| slot.deadline.is_none_or(|at| at > now)) {
            self.schedule(peer, Some(now));
        }
    }

    fn schedule(&mut self, peer: Hit, deadline: Option<Instant>) {
        let Some(slot) = self.table.get_mut(&peer) else { return };
        if let Some(old) = core::mem::replace(&mut slot.deadline, deadline) {
            self.deadlines.remove(&(old, peer));
        }
        if let Some(deadline) = deadline {
            self.deadlines.insert((deadline, peer), ());
        }
    }
}
