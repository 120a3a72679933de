//! Giving peers their IPv4 aliases.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use hip_config::state::State;
use hip_config::{AliasRange, Config, ordered};
use hip_tunnel::AliasTable;
use hip_wire::Hit;

use crate::peers::Peers;
use crate::store::Store;

#[derive(Default)]
pub(crate) struct Aliases {
    /// Those of former peers too.
    assigned: Vec<Ipv4Addr>,
    of_peers: BTreeMap<Hit, Ipv4Addr>,
    /// How many peers have none, since the range is full.
    missing: usize,
    /// What the tunnel has. `None` while the aliases are off.
    table: Option<AliasTable>,
}

pub(crate) fn stored(config: &Config, state: &State) -> Vec<Ipv4Addr> {
    config.aliases.into_iter().flat_map(|range| state.aliases(range).into_values()).collect()
}

impl Aliases {
    /// For whenever the peers or the configured range may have changed.
    pub(crate) fn assign(&mut self, range: Option<AliasRange>, peers: &Peers, store: &mut Store) {
        let hits = if range.is_some() { peers.named_and_members() } else { Vec::new() };
        let all = range.map_or_else(HashMap::new, |range| {
            store.update(|state| state.assign_aliases(range, &hits));
            store.state().aliases(range)
        });
        self.assigned = ordered::distinct(all.values().copied());
        self.of_peers = ordered::tree(hits.iter().filter_map(|hit| Some((*hit, *all.get(hit)?))));
        self.missing = hits.len() - self.of_peers.len();
    }

    /// Takes the range that the device has in use. Returns the tunnel's table if that has changed.
    pub(crate) fn update_table(&mut self, range: Option<AliasRange>) -> Option<Option<AliasTable>> {
        let is_current = match (&self.table, range) {
            (Some(table), Some(range)) => table.own == range.own() && table.peers == self.of_peers,
            (table, range) => table.is_none() && range.is_none(),
        };
        (!is_current).then(|| {
            let table =
                |range: AliasRange| AliasTable { own: range.own(), peers: self.of_peers.clone() };
            self.table = range.map(table);
            self.table.clone()
        })
    }

    pub(crate) fn assigned(&self) -> &[Ipv4Addr] {
        &self.assigned
    }

    pub(crate) fn own(&self) -> Option<Ipv4Addr> {
        self.table.as_ref().map(|table| table.own)
    }

    pub(crate) fn of(&self, peer: Hit) -> Option<Ipv4Addr> {
        self.table.as_ref()?.peers.get(&peer).copied()
    }

    pub(crate) fn peer_with(&self, alias: Ipv4Addr) -> Option<Hit> {
        let mut all = self.table.as_ref()?.peers.iter();
        all.find(|&(_, &other)| other == alias).map(|(&hit, _)| hit)
    }

    pub(crate) fn warning(&self) -> Option<String> {
        (self.table.is_some() && self.missing > 0).then(|| {
            format!("the range in `aliases` is full; peers without an alias: {}", self.missing)
        })
    }
}
