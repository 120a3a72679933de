//! Which alias stands for which HIT.

use alloc::collections::BTreeMap;
use core::net::Ipv4Addr;

use hip_wire::Hit;

use crate::{OwnHits, Table};

/// The IPv4 addresses that stand for HITs on this host.
#[derive(Clone, Debug, PartialEq)]
pub struct AliasTable {
    /// This host's alias.
    pub own: Ipv4Addr,
    /// The peers' aliases.
    pub peers: BTreeMap<Hit, Ipv4Addr>,
}

pub(super) struct AliasMap {
    own: OwnHits,
    table: AliasTable,
    hits: Table<Ipv4Addr, Hit>,
}

impl AliasMap {
    pub(super) fn new(own: OwnHits, table: AliasTable) -> Self {
        Self { own, hits: table.peers.iter().map(|(&hit, &alias)| (alias, hit)).collect(), table }
    }

    pub(super) fn own_hits(&self) -> OwnHits {
        self.own
    }

    pub(super) fn own_alias(&self) -> Ipv4Addr {
        self.table.own
    }

    pub(super) fn alias_of(&self, peer: Hit) -> Option<Ipv4Addr> {
        self.table.peers.get(&peer).copied()
    }

    pub(super) fn hit_of(&self, alias: Ipv4Addr) -> Option<Hit> {
        self.hits.get(&alias).copied()
    }
}
