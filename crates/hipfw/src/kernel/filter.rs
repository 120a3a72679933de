//! Our tables in the kernel, and the flows in their sets.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use hip_control::config::FirewallConfig;
use hip_service::nftables::{Change, Count, Nftables, Set, Table, octets};
use hipfw::Flow;

use super::links::Links;
use super::rules::{self, BRIDGED, FLOWS, ROUTED};

/// An element of a set: both addresses and the SPI.
pub(crate) type Key = Vec<u8>;

pub(crate) fn key(flow: Flow) -> Key {
    [octets(flow.sender.address), octets(flow.receiver.address), flow.spi.to_be_bytes().into()]
        .concat()
}

pub(crate) struct Filter {
    nftables: Nftables,
    /// Each with the handles of its rules, as we left them.
    tables: Vec<(Table, Vec<u64>)>,
    carriers: Set,
}

impl Filter {
    pub(crate) fn open() -> io::Result<Self> {
        Ok(Self {
            nftables: Nftables::open()?,
            tables: Vec::new(),
            carriers: rules::carriers(Duration::ZERO),
        })
    }

    pub(crate) fn port(&self) -> io::Result<u32> {
        self.nftables.port()
    }

    /// Replaces the tables in one transaction. ESP passes until `lease` after the last renewal.
    pub(crate) fn install(
        &mut self,
        config: &FirewallConfig,
        links: &Links,
        lease: Duration,
        open: &[Key],
    ) -> io::Result<()> {
        let carriers = rules::carriers(lease);
        let contents = |table: Table| {
            let sets = FLOWS.into_iter().chain([carriers]).map(|set| table.set(set)).collect();
            let flows =
                by_set(open).flat_map(|(set, keys)| table.add_elements(set, &keys)).collect();
            [
                table.recreate(),
                sets,
                flows,
                renewal(table, carriers),
                rules::chains(table, config, links),
            ]
            .concat()
        };
        let mut attempt = |tables: &'static [Table]| {
            self.nftables
                .commit(tables.iter().copied().flat_map(contents).collect())
                .map(|()| tables)
        };
        // The bridge table is there even without a bridge, so that a port is never unguarded.
        let tables = match attempt(&[ROUTED, BRIDGED]) {
            Err(_) if links.bridges.is_empty() => attempt(&[ROUTED]),
            outcome => outcome,
        }?;
        self.carriers = carriers;
        self.tables = tables.iter().map(|&table| (table, self.handles(table))).collect();
        Ok(())
    }

    /// A firewall script that flushes the ruleset takes our tables with it.
    pub(crate) fn is_intact(&mut self) -> bool {
        self.tables.clone().into_iter().all(|(table, handles)| self.handles(table) == handles)
    }

    pub(crate) fn change(&mut self, opened: &[Key], closed: &[Key]) -> io::Result<()> {
        self.commit(|table| {
            let removals = by_set(closed).flat_map(|(set, keys)| table.remove_elements(set, &keys));
            removals
                .chain(by_set(opened).flat_map(|(set, keys)| table.add_elements(set, &keys)))
                .collect()
        })
    }

    pub(crate) fn renew(&mut self) -> io::Result<()> {
        let carriers = self.carriers;
        self.commit(|table| renewal(table, carriers))
    }

    pub(crate) fn close_all(&mut self) -> io::Result<()> {
        self.commit(|table| FLOWS.map(|set| table.clear(set)).into())
    }

    /// Of all flows, or of one. What cannot be read is left out.
    pub(crate) fn counts(&mut self, only: Option<&Key>) -> HashMap<Key, Count> {
        let mut sums: HashMap<Key, Count> = HashMap::new();
        let sets = FLOWS
            .into_iter()
            .filter(|set| only.is_none_or(|key| key.len() == set.key_len as usize));
        for (set, table) in
            sets.flat_map(|set| self.tables.iter().map(move |&(table, _)| (set, table)))
        {
            // A set that changes during a dump may give an element twice.
            let counts: HashMap<Key, Count> =
                self.nftables.counts(table, set, only.cloned()).into_iter().flatten().collect();
            for (key, count) in counts {
                let sum = sums.entry(key).or_default();
                *sum =
                    Count { packets: sum.packets + count.packets, bytes: sum.bytes + count.bytes };
            }
        }
        sums
    }

    /// What was neither HIP nor admitted ESP, since the tables were installed.
    pub(crate) fn dropped(&mut self) -> u64 {
        let rules = self
            .tables
            .iter()
            .flat_map(|&(table, _)| self.nftables.rules(table).unwrap_or_default());
        rules.filter_map(|(_, count)| count).map(|count| count.packets).sum()
    }

    fn handles(&mut self, table: Table) -> Vec<u64> {
        self.nftables
            .rules(table)
            .unwrap_or_default()
            .into_iter()
            .map(|(handle, _)| handle)
            .collect()
    }

    fn commit(&mut self, changes: impl Fn(Table) -> Vec<Change>) -> io::Result<()> {
        self.nftables.commit(self.tables.iter().flat_map(|&(table, _)| changes(table)).collect())
    }
}

fn renewal(table: Table, carriers: Set) -> Vec<Change> {
    let protocols = [libc::IPPROTO_ESP, libc::IPPROTO_UDP].map(|protocol| vec![protocol as u8]);
    [vec![table.clear(carriers)], table.add_elements(carriers, &protocols)].concat()
}

fn by_set(keys: &[Key]) -> impl Iterator<Item = (Set, Vec<Key>)> {
    FLOWS.into_iter().map(|set| {
        (set, keys.iter().filter(|key| key.len() == set.key_len as usize).cloned().collect())
    })
}
