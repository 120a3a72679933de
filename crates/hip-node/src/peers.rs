//! What a node knows of each host beyond the protocol: its name, last address, counts and last error.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use hip_config::{Peer, ordered};
use hip_control::protocol::{Presence, Reloaded};
use hip_tunnel::Traffic;
use hip_wire::{Hit, PeerConfig};

use crate::networks::Members;

#[derive(Default)]
pub(crate) struct Peers {
    records: HashMap<Hit, Record>,
    by_name: BTreeMap<String, Hit>,
    members: Members,
}

#[derive(Default)]
struct Record {
    /// `None` for a guest: a host without a `[[peer]]` table, kept while it is connected.
    config: Option<Box<Peer>>,
    /// Where it was last verified, unless the config says so too.
    last_address: Option<SocketAddr>,
    /// Whether it has registered with us, and has not cancelled. A lapse does not end this.
    is_client: bool,
    statistics: Statistics,
}

#[derive(Default)]
pub(crate) struct Statistics {
    pub(crate) sent: Traffic,
    pub(crate) received: Traffic,
    pub(crate) last_error: Option<String>,
}

impl Peers {
    pub(crate) fn config(&self, hit: Hit) -> Option<&Peer> {
        self.records.get(&hit)?.config.as_deref()
    }

    pub(crate) fn statistics(&self, hit: Hit) -> Option<&Statistics> {
        self.records.get(&hit).map(|record| &record.statistics)
    }

    pub(crate) fn statistics_mut(&mut self, hit: Hit) -> Option<&mut Statistics> {
        self.records.get_mut(&hit).map(|record| &mut record.statistics)
    }

    /// Makes a guest's record for a host that has none.
    pub(crate) fn set_last_error(&mut self, hit: Hit, error: Option<String>) {
        self.records.entry(hit).or_default().statistics.last_error = error;
    }

    pub(crate) fn set_client(&mut self, hit: Hit, is_client: bool) {
        self.records.get_mut(&hit).into_iter().for_each(|it| it.is_client = is_client);
    }

    pub(crate) fn is_client(&self, hit: Hit) -> bool {
        self.records.get(&hit).is_some_and(|record| record.is_client)
    }

    /// Returns whether it has changed.
    pub(crate) fn set_last_address(&mut self, hit: Hit, address: Option<SocketAddr>) -> bool {
        let record = self.records.get_mut(&hit);
        record.is_some_and(|it| std::mem::replace(&mut it.last_address, address) != address)
    }

    /// The peer's own, and those of its servers.
    pub(crate) fn last_addresses(&self, hit: Hit) -> [Vec<SocketAddr>; 2] {
        let of = |hit| self.records.get(&hit)?.last_address;
        let servers = self.config(hit).into_iter().flat_map(|peer| &peer.via);
        [of(hit).into_iter().collect(), servers.filter_map(|it| of(self.hit_of(it)?)).collect()]
    }

    /// They come after the configured addresses, which are always tried.
    pub(crate) fn add_last_addresses(&self, hit: Hit, mut config: PeerConfig) -> PeerConfig {
        let [own, servers] = self.last_addresses(hit);
        config.addresses.extend(own);
        config.servers.extend(servers);
        config
    }

    /// The peers whose `via` names this one.
    pub(crate) fn reached_via(&self, server: Hit) -> Vec<Hit> {
        let names_it = |peer: &Peer| peer.via.iter().any(|it| self.hit_of(it) == Some(server));
        self.named().filter(|(_, peer)| names_it(peer)).map(|(hit, _)| hit).collect()
    }

    pub(crate) fn members(&self) -> &Members {
        &self.members
    }

    /// Returns the former ones.
    #[cfg(feature = "networks")]
    pub(crate) fn set_members(&mut self, members: Members) -> Members {
        std::mem::replace(&mut self.members, members)
    }

    /// The name in its table, or else in a network.
    pub(crate) fn name(&self, hit: Hit) -> Option<Cow<'_, str>> {
        let config = self.config(hit);
        let as_member = config
            .is_none_or(|peer| peer.is_member)
            .then(|| self.members.name(hit, |name| self.by_name.contains_key(name)));
        as_member.flatten().or(config.map(|peer| peer.name.as_str().into()))
    }

    /// The peer or the member with this name. A table's name comes first.
    pub(crate) fn resolve(&self, name: &str) -> Option<Hit> {
        self.hit_of(name).or_else(|| self.members.hit_of(name))
    }

    /// Like [`Peers::hits`], and then the members with which we have had no dealings.
    pub(crate) fn hits_and_members(&self) -> impl Iterator<Item = Hit> {
        self.hits()
            .into_iter()
            .chain(self.members.hits().filter(|hit| !self.records.contains_key(hit)))
    }

    /// What to call a host in messages.
    pub(crate) fn label(&self, hit: Hit) -> String {
        self.name(hit).map_or_else(|| hit.to_string(), String::from)
    }

    /// The peers by name, and then the guests.
    pub(crate) fn hits(&self) -> Vec<Hit> {
        let guests = self.records.iter().filter(|(_, record)| record.config.is_none());
        let guests = ordered::distinct(guests.map(|(&hit, _)| hit));
        self.by_name.values().copied().chain(guests).collect()
    }

    pub(crate) fn named(&self) -> impl Iterator<Item = (Hit, &Peer)> {
        self.by_name.values().filter_map(|&hit| Some((hit, self.config(hit)?)))
    }

    /// Those that have a `[[peer]]` table.
    #[cfg(feature = "networks")]
    pub(crate) fn tables(&self) -> impl Iterator<Item = (Hit, &Peer)> {
        self.named().filter(|(_, peer)| !peer.is_member)
    }

    pub(crate) fn named_hits(&self) -> Vec<Hit> {
        self.by_name.values().copied().collect()
    }

    pub(crate) fn named_and_members(&self) -> Vec<Hit> {
        let members = self.members.hits().filter(|&hit| self.config(hit).is_none());
        self.by_name.values().copied().chain(members).collect()
    }

    pub(crate) fn hit_of(&self, name: &str) -> Option<Hit> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn find(&self, name_or_hit: &str) -> Result<Hit, String> {
        let hit = hip_config::parse_peer_hit(name_or_hit).ok();
        let named = || self.resolve(&name_or_hit.trim().to_ascii_lowercase());
        let found = hit
            .filter(|&hit| self.records.contains_key(&hit) || self.members.admits(hit))
            .or_else(named);
        found.ok_or_else(|| {
            match &self.members.meanings(&name_or_hit.trim().to_ascii_lowercase())[..] {
                [first, second, ..] => {
                    format!("several networks have that name; write it like {first} or {second}")
                }
                _ => hip_config::unknown_peer(name_or_hit),
            }
        })
    }

    pub(crate) fn configure(&mut self, hit: Hit, peer: Peer) {
        self.release_name(hit);
        self.by_name.insert(peer.name.clone(), hit);
        self.records.entry(hit).or_default().config = Some(Box::new(peer));
    }

    pub(crate) fn remove(&mut self, hit: Hit) {
        self.release_name(hit);
        self.records.remove(&hit);
    }

    pub(crate) fn remove_if_guest(&mut self, hit: Hit) {
        if self.config(hit).is_none() {
            self.records.remove(&hit);
        }
    }

    /// In a reload that swaps names, another peer may have taken this one already.
    fn release_name(&mut self, hit: Hit) {
        let name = self.config(hit).map(|peer| &peer.name);
        if let Some(name) = name.filter(|name| self.hit_of(name) == Some(hit)).cloned() {
            self.by_name.remove(&name);
        }
    }
}

/// What a peer is while it has no working association.
pub(crate) fn absence(peer: &Peer) -> Presence {
    if peer.persistent || peer.register.is_some() { Presence::Offline } else { Presence::Idle }
}

/// Enters a peer in the report of a reload. Returns whether it is new or changed.
pub(crate) fn note_change(report: &mut Reloaded, old: Option<&Peer>, new: &Peer) -> bool {
    match old {
        Some(old) if old == new => return false,
        Some(_) => report.changed.push(new.name.clone()),
        None => report.added.push(new.name.clone()),
    }
    true
}
