//! What the daemon knows of each host beyond the protocol: its name, its counts, its last error.

use std::collections::{BTreeMap, HashMap};

use hip_config::Peer;
use hip_wire::{Hit, PeerConfig};

use super::names::Lookup;
use crate::dataplane::Traffic;

#[derive(Default)]
pub(super) struct Peers {
    records: HashMap<Hit, Record>,
    by_name: BTreeMap<String, Hit>,
}

#[derive(Default)]
pub(super) struct Record {
    /// `None` for a guest: a host that `accept = "any"` let in, kept while it is connected.
    pub(super) config: Option<Peer>,
    pub(super) sent: Traffic,
    pub(super) received: Traffic,
    pub(super) last_error: Option<String>,
    pub(super) lookup: Lookup,
}

impl Peers {
    pub(super) fn get(&self, hit: Hit) -> Option<&Record> {
        self.records.get(&hit)
    }

    pub(super) fn get_mut(&mut self, hit: Hit) -> Option<&mut Record> {
        self.records.get_mut(&hit)
    }

    pub(super) fn config(&self, hit: Hit) -> Option<&Peer> {
        self.get(hit)?.config.as_ref()
    }

    pub(super) fn name(&self, hit: Hit) -> Option<&str> {
        self.config(hit).map(|peer| peer.name.as_str())
    }

    /// What to call a host in messages.
    pub(super) fn label(&self, hit: Hit) -> String {
        self.name(hit).map_or_else(|| hit.to_string(), str::to_owned)
    }

    /// The peers by name, and then the guests.
    pub(super) fn hits(&self) -> Vec<Hit> {
        let guests = self.records.iter().filter(|(_, record)| record.config.is_none());
        let mut guests: Vec<Hit> = guests.map(|(&hit, _)| hit).collect();
        guests.sort_unstable();
        self.by_name.values().copied().chain(guests).collect()
    }

    pub(super) fn named_hits(&self) -> Vec<Hit> {
        self.by_name.values().copied().collect()
    }

    pub(super) fn named(&self, name: &str) -> Option<Hit> {
        self.by_name.get(name).copied()
    }

    pub(super) fn find(&self, name_or_hit: &str) -> Result<Hit, String> {
        let hit = hip_config::parse_peer_hit(name_or_hit)
            .ok()
            .filter(|hit| self.records.contains_key(hit));
        let named = || self.named(&name_or_hit.trim().to_ascii_lowercase());
        hit.or_else(named).ok_or_else(|| hip_config::unknown_peer(name_or_hit))
    }

    /// Makes a guest's record for a host that has none.
    pub(super) fn welcome(&mut self, hit: Hit) -> &mut Record {
        self.records.entry(hit).or_default()
    }

    pub(super) fn forget_if_guest(&mut self, hit: Hit) {
        if self.config(hit).is_none() {
            self.records.remove(&hit);
        }
    }

    pub(super) fn configure(&mut self, hit: Hit, peer: Peer) -> &mut Record {
        self.release_name(hit);
        self.by_name.insert(peer.name.clone(), hit);
        let record = self.welcome(hit);
        record.lookup.outdate(&peer);
        record.config = Some(peer);
        record
    }

    pub(super) fn remove(&mut self, hit: Hit) {
        self.release_name(hit);
        self.records.remove(&hit);
    }

    /// In a reload that swaps names, another peer may have taken this one already.
    fn release_name(&mut self, hit: Hit) {
        if let Some(name) =
            self.name(hit).filter(|&name| self.by_name.get(name) == Some(&hit)).map(str::to_owned)
        {
            self.by_name.remove(&name);
        }
    }
}

impl Record {
    /// The peer as the endpoint needs it, with names replaced by their last answers.
    pub(super) fn endpoint_config(&self) -> PeerConfig {
        let mut config = PeerConfig::default();
        let Some(peer) = &self.config else { return config };
        [config.addresses, config.servers] =
            self.lookup.places(peer).map(|places| self.lookup.sockets(&places));
        (config.await_addresses, config.register) = (Lookup::is_needed(peer), peer.register);
        (config.transport, config.persistent, config.keepalive) =
            (peer.transport, peer.persistent, peer.keepalive);
        config.compat = peer.compat;
        config
    }
}
