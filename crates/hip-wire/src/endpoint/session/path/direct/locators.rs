//! The peer's addresses and their states (RFC 8046 §5.1, §5.3).

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use crate::codec::packet::Packet;
use crate::codec::param::{self, LocatorSet};
use crate::endpoint::{LocatorState, LocatorStatus};
use crate::network::is_locator;
use crate::time::{earliest, is_due};
use crate::{DropReason, Instant, Path, Transport, UDP_PORT, placeholder};

/// The most addresses that we announce, or take from one announcement.
pub(super) const MAX_ANNOUNCED: usize = 8;
/// Leaves room for addresses that packets came from, and for some that are deprecated.
const MAX_LOCATORS: usize = MAX_ANNOUNCED + 4;
const MAX_FAILED_CHECKS: u8 = 3;

pub(crate) struct Locators(Vec<Locator>);

struct Locator {
    address: SocketAddr,
    state: LocatorState,
    /// As opposed to only seen as a packet's source, as a NAT's address is.
    is_announced: bool,
    expires: Option<Instant>,
    awaits_check: bool,
    /// How often it has been tried as a better path without ever answering.
    failed_checks: u8,
}

impl Locators {
    /// The address of the base exchange starts ACTIVE, with no end.
    pub(super) fn new(address: SocketAddr) -> Self {
        let mut locators = Self(Vec::with_capacity(1));
        locators.activate(address);
        locators
    }

    pub(super) fn live(&self) -> impl Iterator<Item = SocketAddr> {
        let live = self.0.iter().filter(|locator| locator.state != LocatorState::Deprecated);
        live.map(|locator| locator.address)
    }

    /// Offers each address that awaits its first check to `start`, which returns whether it has one now.
    pub(super) fn start_checks(&mut self, mut start: impl FnMut(SocketAddr) -> bool) {
        for locator in &mut self.0 {
            if locator.awaits_check && locator.state == LocatorState::Unverified {
                locator.awaits_check = !start(locator.address);
            }
        }
    }

    pub(super) fn state(&self, address: SocketAddr) -> Option<LocatorState> {
        self.0.iter().find(|locator| locator.address == address).map(|locator| locator.state)
    }

    pub(crate) fn is_active(&self, address: SocketAddr) -> bool {
        self.state(address) == Some(LocatorState::Active)
    }

    pub(crate) fn status(&self) -> Vec<LocatorStatus> {
        self.0
            .iter()
            .map(|&Locator { address, state, .. }| LocatorStatus { address, state })
            .collect()
    }

    /// Only for an address that has returned our nonce.
    pub(super) fn activate(&mut self, address: SocketAddr) {
        let locator = self.insert(address);
        (locator.state, locator.awaits_check) = (LocatorState::Active, false);
    }

    /// Whether the address may be tried as a better path. One that has never answered soon may not.
    pub(super) fn allows_check(&mut self, address: SocketAddr) -> bool {
        let unverified = self.0.iter_mut().find(|locator| {
            locator.address == address && locator.state == LocatorState::Unverified
        });
        unverified.is_none_or(|locator| {
            locator.failed_checks = locator.failed_checks.saturating_add(1);
            locator.failed_checks <= MAX_FAILED_CHECKS
        })
    }

    /// Its check was cancelled before it could answer.
    pub(super) fn check_again(&mut self, address: SocketAddr) {
        for locator in self.0.iter_mut().filter(|locator| locator.address == address) {
            locator.awaits_check = locator.state == LocatorState::Unverified;
        }
    }

    /// Our own network has changed, which may be why an address did not answer.
    pub(super) fn renew_checks(&mut self) {
        self.0.iter_mut().for_each(|locator| locator.failed_checks = 0);
    }

    /// A NAT's old mapping is of no more use once the peer speaks through a new one.
    pub(super) fn abandon_unless_announced(&mut self, address: SocketAddr) {
        let is_mapping =
            |it: &Locator| !it.is_announced && !placeholder::is_server(it.address.ip());
        for locator in self.0.iter_mut().filter(|it| it.address == address && is_mapping(it)) {
            locator.state = LocatorState::Deprecated;
        }
    }

    /// Takes in a LOCATOR_SET that came on `arrival`, and returns where the peer wants to receive.
    pub(super) fn replace(
        &mut self,
        set: &LocatorSet<'_>,
        arrival: Path,
        now: Instant,
    ) -> Option<SocketAddr> {
        let (source, usable) = (arrival.remote, usable(set));
        let is_behind_nat = !usable.iter().any(|(address, _)| *address == source.ip());
        // Locators have no port. A host without a NAT uses the one that we see on all its addresses.
        let port = if is_behind_nat && arrival.transport == Transport::Udp {
            UDP_PORT
        } else {
            source.port()
        };

        for locator in &mut self.0 {
            let is_listed = usable
                .iter()
                .any(|&(address, _)| SocketAddr::new(address, port) == locator.address);
            // A server cannot list its WebSocket, and one that speaks there may not know its UDP address.
            let is_unknown_to_peer = !locator.is_announced
                && [locator.address, source].iter().any(|it| placeholder::is_server(it.ip()));
            (locator.is_announced, locator.expires) = (is_listed, None);
            if !is_listed && locator.address != source && !is_unknown_to_peer {
                locator.state = LocatorState::Deprecated;
            }
        }
        for &(address, entry) in &usable {
            let locator = self.insert(SocketAddr::new(address, port));
            locator.is_announced = true;
            locator.expires = (entry.lifetime != u32::MAX)
                .then(|| now + Duration::from_secs(entry.lifetime.into()));
        }
        if is_behind_nat {
            self.insert(source);
            return Some(source);
        }
        usable
            .iter()
            .find(|(_, entry)| entry.preferred)
            .map(|&(address, _)| SocketAddr::new(address, port))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        earliest(self.0.iter().map(|locator| locator.expires))
    }

    pub(super) fn expire(&mut self, now: Instant) {
        for locator in self.0.iter_mut().filter(|locator| is_due(locator.expires, now)) {
            (locator.state, locator.expires) = (LocatorState::Deprecated, None);
        }
    }

    /// An address that is new or was deprecated becomes UNVERIFIED.
    fn insert(&mut self, address: SocketAddr) -> &mut Locator {
        let known = self.0.iter().position(|locator| locator.address == address);
        let position = known.unwrap_or_else(|| {
            if self.0.len() == MAX_LOCATORS {
                let worth = |locator: &Locator| {
                    (locator.state != LocatorState::Deprecated, locator.is_announced)
                };
                let least = (0..MAX_LOCATORS).min_by_key(|&position| worth(&self.0[position]));
                self.0.remove(least.unwrap_or(0));
            }
            let state = LocatorState::Deprecated;
            self.0.push(Locator {
                address,
                state,
                is_announced: false,
                expires: None,
                awaits_check: false,
                failed_checks: 0,
            });
            self.0.len() - 1
        });
        let locator = &mut self.0[position];
        if locator.state == LocatorState::Deprecated {
            (locator.state, locator.awaits_check) = (LocatorState::Unverified, true);
        }
        locator
    }
}

/// Refuses a set whose preferred locator, or whose every locator, is one that no host can have.
pub(crate) fn read_locators<'a>(packet: &Packet<'a>) -> Result<Option<LocatorSet<'a>>, DropReason> {
    let Some(set) = packet.get::<LocatorSet<'_>>()? else { return Ok(None) };
    let taken = usable(&set);
    let preferred = set.0.iter().find(|entry| entry.preferred && entry.traffic_type == 0);
    match preferred.filter(|_| !taken.iter().any(|(_, entry)| entry.preferred)) {
        Some(entry) if entry.value.address().is_none() => Err(DropReason::UnsupportedLocator),
        Some(_) => Err(DropReason::BadLocator),
        None if taken.is_empty() && !set.0.is_empty() => Err(DropReason::BadLocator),
        None => Ok(Some(set)),
    }
}

/// The entries that we take, the preferred first. One path carries both HIP and ESP here, so a
/// locator for only one of them is of no use.
fn usable<'a>(set: &LocatorSet<'a>) -> Vec<(IpAddr, param::Locator<'a>)> {
    let entries = set.0.iter().filter(|entry| entry.traffic_type == 0 && entry.lifetime > 0);
    let mut usable: Vec<_> = entries
        .filter_map(|&entry| Some((entry.value.address().filter(|&a| is_locator(a))?, entry)))
        .collect();
    if let Some(preferred) = usable.iter().position(|(_, entry)| entry.preferred) {
        usable[..=preferred].rotate_right(1);
    }
    usable.truncate(MAX_ANNOUNCED);
    usable
}
