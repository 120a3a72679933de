//! Giving peers their IPv4 aliases, and keeping those in the state file.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use hip_config::state::State;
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
        let mut peers = HashMap::new();
        if let Some(range) = self.config.aliases.filter(|_| self.kernel.is_some()) {
            let (hits, before) = (self.peers.named_hits(), self.state.clone());
            self.state.assign_aliases(range, &hits);
            if self.state != before {
                self.save_state();
            }
            peers = self.state.aliases(range);
        }
        let Some(kernel) = &mut self.kernel else { return };
        kernel.settings_mut().set_assigned_aliases(peers.values().copied().collect());
        peers.retain(|&hit, _| self.peers.config(hit).is_some());
        self.resolver.iter_mut().for_each(|resolver| resolver.set_aliases(kernel.aliases()));
        let table = kernel
            .aliases()
            .map(|range| AliasTable { own: range.own(), peers: peers.into_iter().collect() });
        if table.is_none() && self.config.aliases.is_some() {
            // Only the assigned ones are blocked now.
            self.refresh.request();
        }
        if table != self.aliases {
            self.dataplane.set_aliases(table.as_ref(), kernel.tunnel().index);
            self.aliases = table;
        }
    }

    pub(super) fn alias_warning(&self) -> Option<String> {
        let lacking =
            self.aliases.as_ref().map(|table| self.peers.named_hits().len() - table.peers.len());
        lacking
            .filter(|&count| count > 0)
            .map(|count| format!("the range in `aliases` is full; peers without an alias: {count}"))
    }

    /// If that fails, the state lives on in memory, and the next change or reload tries again.
    pub(super) fn save_state(&mut self) {
        let synced = self.state.sync(&mut self.stored_state, &State::path(&self.config));
        self.unsaved_state =
            synced.err().map(|error| format!("{error:#}; a restart forgets new pins and aliases"));
        self.unsaved_state.iter().for_each(|problem| warn!("{problem}"));
    }
}
