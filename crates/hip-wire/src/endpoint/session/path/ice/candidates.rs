//! The addresses that two hosts offer each other for connectivity checks (RFC 9028 §4.2, §5.7).

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::net::{IpAddr, SocketAddr};

use crate::codec::packet::Packet;
use crate::codec::param::{self, Candidate, Locator, LocatorSet, LocatorValue};
use crate::endpoint::channel::HipKeys;
use crate::endpoint::host::Host;
use crate::network::{differ_in_scope, is_locator};
use crate::placeholder::{self, PEERS_RELAY};
use crate::{CandidateKind, DropReason, Hit, Path};

const MAX_HOST_CANDIDATES: usize = 4;
const MAX_RELAYS: usize = 2;
/// With these, a round still has no more pairs than the checklist holds.
const MAX_ALIASES: usize = 2;
const MAX_DIRECT: usize = 8;
const BOTH: u8 = 0;
const SIGNALLING: u8 = 1;

/// One host's LOCATOR_SET.
#[derive(Default)]
pub(crate) struct Candidates {
    for_data: Vec<Candidate>,
    control_relays: Vec<SocketAddr>,
}

/// `rank` counts from zero, the best.
pub(super) fn priority(kind: CandidateKind, rank: usize) -> u32 {
    let preference = match kind {
        CandidateKind::HOST => 126,
        CandidateKind::PEER_REFLEXIVE => 110,
        CandidateKind::SERVER_REFLEXIVE => 100,
        _ => 0,
    };
    preference << 24 | u32::from(u16::MAX - rank as u16) << 8 | 255
}

impl Candidates {
    /// For `peer`, which receives on `spi` and reaches us by `signalling`. With `is_relay_first`, it
    /// needs no relayed address where a relay's control port carries data.
    pub(super) fn gather(
        host: &Host,
        (peer, spi): (Hit, u32),
        signalling: Path,
        is_relay_first: bool,
    ) -> Self {
        let mut own = Self::default();
        let mut leases: Vec<_> = host.servers.relay_leases_for(peer, spi).collect();
        // The relay in use must be among them (§4.5).
        let in_use = leases.iter().position(|lease| lease.path.remote == signalling.remote);
        if let Some(at @ MAX_RELAYS..) = in_use {
            leases.swap(0, at);
        }
        leases.truncate(MAX_RELAYS);
        let mut addresses = host.network.addresses();
        addresses.retain(|&address| is_locator(address));
        // The address that reaches the relay is on a real uplink, so it is always kept.
        let in_use = addresses.iter().position(|&address| Some(address) == signalling.local);
        if let Some(at @ MAX_HOST_CANDIDATES..) = in_use {
            addresses.swap(MAX_HOST_CANDIDATES - 1, at);
        }
        for address in addresses.into_iter().take(MAX_HOST_CANDIDATES) {
            own.add(SocketAddr::new(address, host.config.port), CandidateKind::HOST);
        }
        if let Some(address) = host.servers.mapped_address().filter(|it| is_locator(it.ip())) {
            own.add(address, CandidateKind::SERVER_REFLEXIVE);
        }
        for lease in leases {
            own.control_relays.push(lease.path.remote);
            lease
                .reflexive
                .into_iter()
                .for_each(|address| own.add(address, CandidateKind::SERVER_REFLEXIVE));
            let relayed = lease.relayed.filter(|_| !(is_relay_first && lease.is_relay_first));
            relayed.into_iter().for_each(|address| own.add(address, CandidateKind::RELAYED));
        }
        own
    }

    pub(super) fn for_data(&self) -> &[Candidate] {
        &self.for_data
    }

    pub(super) fn control_relays(&self) -> &[SocketAddr] {
        &self.control_relays
    }

    pub(super) fn add(&mut self, address: SocketAddr, kind: CandidateKind) {
        if !self.has(address) {
            self.for_data.push(Candidate {
                address,
                kind,
                priority: priority(kind, self.for_data.len()),
            });
        }
    }

    /// The peer names its relay by the address at which it reaches it. Behind a port forward, or with
    /// both IP versions, a relay has another address for us, so its ports are tried at that too.
    ///
    /// `proven` has carried the peer's packets. One of our `own` relays may be the peer's as well.
    pub(super) fn add_relay_aliases(
        &mut self,
        proven: Option<SocketAddr>,
        own: impl Iterator<Item = SocketAddr>,
    ) {
        let named = self.control_relays.clone();
        let is_alias = |relay: &SocketAddr| {
            !named.contains(relay)
                && named
                    .iter()
                    .any(|named| Some(*relay) == proven || differ_in_scope(named.ip(), relay.ip()))
        };
        let mut aliases: Vec<SocketAddr> = Vec::new();
        for alias in proven.into_iter().chain(own).filter(is_alias) {
            if aliases.len() < MAX_ALIASES && !aliases.contains(&alias) {
                aliases.push(alias);
            }
        }
        let relayed = self.for_data.iter().filter(|it| it.kind == CandidateKind::RELAYED);
        let at_aliases = aliases.iter().flat_map(|alias| {
            relayed
                .clone()
                .map(|it| Candidate { address: (alias.ip(), it.address.port()).into(), ..*it })
        });
        let new: Vec<_> = at_aliases.filter(|it| !self.has(it.address)).take(MAX_ALIASES).collect();
        self.for_data.extend(new);
        self.control_relays.extend(aliases);
    }

    pub(super) fn has(&self, address: SocketAddr) -> bool {
        self.for_data.iter().any(|candidate| candidate.address == address)
    }

    /// Whether the host names an address of its own that it did not name `before`.
    pub(super) fn has_new_host_address(&self, before: &Self) -> bool {
        self.for_data.iter().any(|it| it.kind == CandidateKind::HOST && !before.has(it.address))
    }

    /// Whether the host has been seen at other ports than its own, and at none of its own.
    pub(super) fn has_changed_ports(&self) -> bool {
        let ports = |is_host: bool| {
            let direct = self.for_data.iter().filter(|it| {
                it.kind != CandidateKind::RELAYED && !placeholder::is_any(it.address.ip())
            });
            direct
                .filter(move |it| (it.kind == CandidateKind::HOST) == is_host)
                .map(|it| it.address.port())
        };
        ports(false).next().is_some() && ports(false).all(|seen| ports(true).all(|own| own != seen))
    }

    /// What the peer would rank an address at that it learns from a check from `local` (§4.6.2).
    pub(super) fn check_priority(&self, local: Option<IpAddr>) -> u32 {
        let rank = self.for_data.iter().position(|own| Some(own.address.ip()) == local);
        priority(CandidateKind::PEER_REFLEXIVE, rank.unwrap_or(self.for_data.len()))
    }

    /// The whole parameter, for ENCRYPTED.
    pub(super) fn encode(&self, spi: u32) -> Vec<u8> {
        let relays = self.control_relays.iter().map(|&address| {
            (SIGNALLING, Candidate { address, kind: CandidateKind::RELAYED, priority: 0 })
        });
        let entries = self.for_data.iter().map(|&candidate| (BOTH, candidate)).chain(relays);
        let locators = entries.map(|(traffic_type, candidate)| Locator {
            traffic_type,
            preferred: false,
            lifetime: u32::MAX,
            value: LocatorValue::Transport(spi, candidate),
        });
        param::encode(&LocatorSet(locators.collect()))
    }

    /// From a packet whose MAC has been checked. Addresses that no host can have are left out.
    pub(crate) fn decrypt(
        keys: &HipKeys,
        packet: &Packet<'_>,
        arrival: Path,
    ) -> Result<Self, DropReason> {
        let plaintext = keys.decrypt(packet)?;
        let LocatorSet(entries) = param::find(&plaintext)?.ok_or(DropReason::BadEncryption)?;
        let mut offered: Vec<(u8, Candidate)> = Vec::new();
        for Locator { traffic_type, value, .. } in entries {
            let LocatorValue::Transport(_, mut candidate) = value else { continue };
            let Candidate { address, kind, .. } = candidate;
            let is_usable = if placeholder::is_any(address.ip()) {
                // The peer's placeholders mean nothing here, but a relay's ports keep their numbers.
                candidate.address.set_ip(PEERS_RELAY);
                kind == CandidateKind::RELAYED
            } else {
                is_locator(address.ip()) || address.ip() == arrival.remote.ip()
            };
            if is_usable && address.port() != 0 {
                let at = offered.partition_point(|(_, other)| {
                    Reverse(other.priority) <= Reverse(candidate.priority)
                });
                offered.insert(at, (traffic_type, candidate));
            }
        }
        let for_data = offered
            .iter()
            .filter(|(traffic, _)| *traffic != SIGNALLING)
            .map(|&(_, candidate)| candidate);
        let is_relayed = |candidate: &Candidate| candidate.kind == CandidateKind::RELAYED;
        let direct = for_data.clone().filter(|candidate| !is_relayed(candidate)).take(MAX_DIRECT);
        let relays = offered.iter().filter(|(traffic, _)| *traffic == SIGNALLING);
        Ok(Self {
            for_data: direct.chain(for_data.filter(is_relayed).take(MAX_RELAYS)).collect(),
            control_relays: relays.map(|(_, relay)| relay.address).take(MAX_RELAYS).collect(),
        })
    }
}
