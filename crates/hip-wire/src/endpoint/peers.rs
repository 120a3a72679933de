//! The hosts that the caller has named: its peers, and the guests that it admits.

use alloc::boxed::Box;

use super::config::{Accept, Config, PeerConfig, PostQuantum};
use crate::table::Table;
use crate::{Hit, Instant, Path, Profile};

/// What is kept of a peer's last session.
#[derive(Clone, Copy, Default)]
pub(crate) struct History {
    pub(super) last_path: Option<Path>,
    pub(super) last_heard: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Peers {
    table: Table<Hit, (PeerConfig, History)>,
    is_guest: Option<Box<dyn Fn(Hit) -> bool + Send>>,
}

impl Peers {
    pub(super) fn insert(&mut self, peer: Hit, config: PeerConfig) {
        let mut history = self.history(peer);
        if self.table.get(&peer).is_some_and(|(old, _)| old.transport != config.transport) {
            history.last_path = None;
        }
        self.table.insert(peer, (config, history));
    }

    pub(super) fn remove(&mut self, peer: Hit) -> bool {
        self.table.remove(&peer).is_some()
    }

    pub(super) fn set_guests(&mut self, is_guest: Box<dyn Fn(Hit) -> bool + Send>) {
        self.is_guest = Some(is_guest);
    }

    pub(super) fn history(&self, peer: Hit) -> History {
        self.table.get(&peer).map_or_else(History::default, |&(_, history)| history)
    }

    pub(super) fn set_history(&mut self, peer: Hit, history: History) {
        if let Some((_, old)) = self.table.get_mut(&peer) {
            *old = history;
        }
    }

    /// The config and the history of a peer, or the defaults for any other host.
    pub(super) fn get_or_default(&self, peer: Hit) -> (PeerConfig, History) {
        self.table.get(&peer).cloned().unwrap_or_default()
    }

    pub(super) fn profile(&self, peer: Hit) -> Profile {
        Profile::of(self.table.get(&peer).and_then(|(config, _)| config.compat))
    }

    pub(super) fn post_quantum(&self, peer: Hit) -> Option<PostQuantum> {
        self.table.get(&peer)?.0.post_quantum
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn contains(&self, peer: Hit) -> bool {
        self.table.contains_key(&peer)
    }

    /// Whether it is a peer or a listed guest.
    pub(super) fn is_known(&self, peer: Hit) -> bool {
        self.contains(peer) || self.is_guest.as_ref().is_some_and(|is_guest| is_guest(peer))
    }

    pub(super) fn is_admitted(&self, config: &Config, peer: Hit) -> bool {
        // Only a peer's own config turns version 1 on.
        if peer.is_v1() {
            self.contains(peer)
        } else {
            config.accept == Accept::Any || self.is_known(peer)
        }
    }
}
