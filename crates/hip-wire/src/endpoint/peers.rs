//! The hosts that the caller has named: its peers, and the guests that it admits.

use alloc::boxed::Box;

use super::config::{Accept, Config, PeerConfig};
use crate::table::Table;
use crate::{Hit, Path, Profile};

#[derive(Default)]
pub(crate) struct Peers {
    /// Each with the path of its last session.
    table: Table<Hit, (PeerConfig, Option<Path>)>,
    is_guest: Option<Box<dyn Fn(Hit) -> bool + Send>>,
}

impl Peers {
    pub(super) fn insert(&mut self, peer: Hit, config: PeerConfig) {
        let old = self.table.get(&peer).filter(|(old, _)| old.transport == config.transport);
        let last_path = old.and_then(|&(_, path)| path);
        self.table.insert(peer, (config, last_path));
    }

    pub(super) fn remove(&mut self, peer: Hit) -> bool {
        self.table.remove(&peer).is_some()
    }

    pub(super) fn set_guests(&mut self, is_guest: Box<dyn Fn(Hit) -> bool + Send>) {
        self.is_guest = Some(is_guest);
    }

    pub(super) fn set_last_path(&mut self, peer: Hit, path: Option<Path>) {
        if let Some((_, last_path)) = self.table.get_mut(&peer) {
            *last_path = path;
        }
    }

    /// The config and the last path of a peer, or the defaults for any other host.
    pub(super) fn get_or_default(&self, peer: Hit) -> (PeerConfig, Option<Path>) {
        self.table.get(&peer).cloned().unwrap_or_default()
    }

    pub(super) fn profile(&self, peer: Hit) -> Profile {
        Profile::of(self.table.get(&peer).and_then(|(config, _)| config.compat))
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
