//! Our tables in the kernel, and the flows in their sets.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use hip_config::FirewallConfig;
use hip_linux::nftables::{Change, Count, Nftables, Set, Table, count_rules, octets};
use hip_wire::Hit;

use super::links::Links;
use super::rules::{self, BRIDGED, FLOWS, ROUTED};
use crate::{Flow, Party};

/// An element of a set.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    source: IpAddr,
    destination: IpAddr,
    spi: u32,
    pub(crate) is_enrolling: bool,
}

impl Key {
    pub(crate) fn of(flow: Flow) -> Self {
        let Flow { sender, receiver, spi, is_enrolling } = flow;
        Self { source: sender.address, destination: receiver.address, spi, is_enrolling }
    }

    pub(crate) fn between(self, [sender, receiver]: [(Hit, bool); 2]) -> Flow {
        let party = |(hit, is_client), address| Party { hit, address, is_client };
        Flow {
            sender: party(sender, self.source),
            receiver: party(receiver, self.destination),
            spi: self.spi,
            is_enrolling: self.is_enrolling,
        }
    }

    fn set(self) -> Set {
        FLOWS[2 * usize::from(self.is_enrolling) + usize::from(self.source.is_ipv6())]
    }

    fn to_bytes(self) -> Vec<u8> {
        [octets(self.source), octets(self.destination), self.spi.to_be_bytes().into()].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (addresses, &spi) = bytes.split_last_chunk()?;
        let [source, destination] = match (addresses.as_chunks::<4>(), addresses.as_chunks::<16>())
        {
            ((&[a, b], _), _) => [a, b].map(IpAddr::from),
            (_, (&[a, b], _)) => [a, b].map(IpAddr::from),
            _ => return None,
        };
        Some(Self { source, destination, spi: u32::from_be_bytes(spi), is_enrolling: false })
    }
}

/// What has become of the traffic that is neither HIP nor admitted ESP.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// Dropped packets.
    pub(crate) not_admitted: u64,
    pub(crate) over_rate: u64,
    pub(crate) bytes_to_dmz: u64,
    pub(crate) bytes_from_dmz: u64,
}

pub(crate) struct Filter {
    nftables: Nftables,
    /// Each with the number of its rules.
    tables: Vec<(Table, usize)>,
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
        self.tables = tables
            .iter()
            .map(|&table| (table, count_rules(&rules::chains(table, config, links))))
            .collect();
        Ok(())
    }

    pub(crate) fn is_intact(&mut self) -> bool {
        self.tables.iter().all(|&(table, count)| {
            self.nftables.rules(table).is_ok_and(|rules| rules.len() == count)
        })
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

    /// Of all subscribers' flows, or of one. What cannot be read is left out.
    pub(crate) fn counts(&mut self, only: Option<Key>) -> Vec<(Key, Count)> {
        let mut counts = Vec::new();
        for &set in
            FLOWS[..2].iter().filter(|set| only.is_none_or(|key| key.set().name == set.name))
        {
            for &(table, _) in &self.tables {
                let take = |key: &[u8], count: Count| {
                    let key = Key::from_bytes(key).filter(|_| count.packets > 0);
                    counts.extend(key.map(|key| (key, table.family, count)));
                };
                self.nftables.counts(table, set, only.map(Key::to_bytes), take).ok();
            }
        }
        // A set that changes during a dump may give an element twice.
        counts.sort_unstable_by_key(|&(key, family, _)| (key, family));
        counts.dedup_by_key(|&mut (key, family, _)| (key, family));
        let sum = |same: &[(Key, i32, Count)]| {
            let total = |part: fn(Count) -> u64| same.iter().map(|&(.., count)| part(count)).sum();
            (
                same[0].0,
                Count { packets: total(|count| count.packets), bytes: total(|count| count.bytes) },
            )
        };
        counts.chunk_by(|a, b| a.0 == b.0).map(sum).collect()
    }

    /// Adds what the rules have counted since the tables were installed.
    pub(crate) fn add_totals(&mut self, mut totals: Totals) -> Totals {
        for &(table, _) in &self.tables {
            for (chain, count) in self.nftables.rules(table).unwrap_or_default() {
                let Count { packets, bytes } = count.unwrap_or_default();
                match &*chain {
                    rules::NOT_ADMITTED => totals.not_admitted += packets,
                    rules::OVER_RATE => totals.over_rate += packets,
                    rules::TO_DMZ => totals.bytes_to_dmz += bytes,
                    rules::FROM_DMZ => totals.bytes_from_dmz += bytes,
                    _ => {}
                }
            }
        }
        totals
    }

    fn commit(&mut self, changes: impl Fn(Table) -> Vec<Change>) -> io::Result<()> {
        self.nftables.commit(self.tables.iter().flat_map(|&(table, _)| changes(table)).collect())
    }
}

fn renewal(table: Table, carriers: Set) -> Vec<Change> {
    let protocols = [libc::IPPROTO_ESP, libc::IPPROTO_UDP].map(|protocol| vec![protocol as u8]);
    [vec![table.clear(carriers)], table.add_elements(carriers, &protocols)].concat()
}

fn by_set(keys: &[Key]) -> impl Iterator<Item = (Set, Vec<Vec<u8>>)> {
    FLOWS.into_iter().map(|set| {
        (
            set,
            keys.iter()
                .filter(|key| key.set().name == set.name)
                .map(|key| key.to_bytes())
                .collect(),
        )
    })
}
