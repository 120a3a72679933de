//! Giving peers their IPv4 aliases, and keeping those in the state file.

use std::net::Ipv4Addr;

use hip_control::state::State;
use hip_wire::Hit;
use tracing::warn;

use super::Daemon;
use crate::dataplane::AliasTable;

impl Daemon {
    pub(super) fn alias_of(&self, peer: Hit) -> Option<Ipv4Addr> {
        self.aliases.as_ref()?.peers.get(&peer).copied()
    }

    /// For whenever the peers or the range in use may have changed.
    pub(super) fn refresh_aliases(&mut self) {
        let Some(interface) = &self.interface else { return };
        let range = interface.aliases.range().filter(|&range| Some(range) == self.config.aliases);
        let index = interface.index;
        self.resolver.iter_mut().for_each(|resolver| resolver.set_aliases(range));
        let table = range.map(|range| {
            let (hits, before) = (self.peers.named_hits(), self.state.clone());
            self.state.assign_aliases(range, &hits);
            if self.state != before {
                self.save_state();
            }
            let mut peers = self.state.aliases(range);
            peers.retain(|&hit, _| self.peers.config(hit).is_some());
            AliasTable { own: range.own(), peers }
        });
        if table != self.aliases {
            self.dataplane.set_aliases(table.as_ref(), index);
            self.aliases = table;
        }
    }

    pub(super) fn alias_warnings(&self) -> impl Iterator<Item = String> {
        let lacking =
            self.aliases.as_ref().map(|table| self.peers.named_hits().len() - table.peers.len());
        let full = lacking.filter(|&count| count > 0).map(|count| {
            format!("the range in `aliases` is full; peers without an alias: {count}")
        });
        self.interface.iter().filter_map(|interface| interface.aliases.problem.clone()).chain(full)
    }

    /// If that fails, the state lives on in memory, and the next change or reload tries again.
    pub(super) fn save_state(&mut self) {
        let synced = self.state.sync(&mut self.stored_state, &State::path(&self.config));
        self.unsaved_state =
            synced.err().map(|error| format!("{error:#}; a restart forgets new pins and aliases"));
        self.unsaved_state.iter().for_each(|problem| warn!("{problem}"));
    }
}
