//! The moves that we make: away from a path that is gone or silent, and back to a better one
//! (RFC 8046 §5.2, RFC 8047 §5.1).
//!
//! Whoever moves sends LOCATOR_SET on the new path, and the other host follows.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use super::Session;
use super::locators::MAX_ANNOUNCED;
use super::outbox::{Effort, Purpose};
use super::route::Candidate;
use crate::codec::packet::PacketType;
use crate::codec::param::{Locator, LocatorSet, LocatorValue};
use crate::endpoint::host::Host;
use crate::endpoint::timing::RESPONSE_TIMEOUT;
use crate::endpoint::{LocatorState, MoveCause, PeerConfig, Role};
use crate::network::{is_locator, is_private};
use crate::time::is_due;
use crate::{Error, Instant, Path, Transport, Updates};

const MAX_CANDIDATES: usize = 10;
const MAX_BETTER_PATHS: usize = 3;
const MAX_LOST_ANNOUNCEMENTS: u8 = 3;
const FIRST_RETURN: Duration = Duration::from_secs(2);
const MAX_RETURN: Duration = Duration::from_secs(8);
/// When both hosts prefer different paths, the one that is overruled gives way for this long.
const DEFERENCE: Duration = Duration::from_secs(300);
/// Raw IP does not pass a NAT, so a move into one had better fail soon and go over to UDP.
const RAW_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Mobility {
    network_epoch: u64,
    /// The addresses that the peer has been sent.
    announced: Vec<IpAddr>,
    /// `Some(is_move)` while an announcement is owed.
    owed: Option<bool>,
    lost_announcements: u8,
    /// Moves away from silent paths, since the peer last acknowledged an announcement.
    unheard_moves: usize,
    return_at: Instant,
    return_interval: Duration,
    /// When we last moved only because we preferred to.
    returned_at: Option<Instant>,
    overruled_at: Option<Instant>,
    has_moved: bool,
}

impl Mobility {
    pub(super) fn new(host: &Host, path: Path) -> Self {
        Self {
            // So that the first survey also sees to the announcement.
            network_epoch: host.network.epoch().wrapping_sub(1),
            announced: path.local.into_iter().filter(|&address| is_locator(address)).collect(),
            owed: None,
            lost_announcements: 0,
            unheard_moves: 0,
            return_at: host.now,
            return_interval: FIRST_RETURN,
            returned_at: None,
            overruled_at: None,
            has_moved: false,
        }
    }

    /// Whether we have made a move of our own, as opposed to following the peer's.
    pub(super) fn has_moved(&self) -> bool {
        self.has_moved
    }

    pub(super) fn owes_move(&self) -> bool {
        self.owed == Some(true)
    }

    /// The peer has moved us off a path that worked. Returns whether we had chosen that path.
    pub(super) fn overruled(&mut self, now: Instant) -> bool {
        let was_our_choice = self.returned_at.take().is_some_and(|at| now - at < DEFERENCE);
        // We insist once: the peer's may have been only the default preference, which gives way.
        if was_our_choice && self.overruled_at.replace(now).is_some_and(|at| now - at < DEFERENCE) {
            self.return_at = now + DEFERENCE;
        }
        was_our_choice
    }

    /// A peer without RFC 8046 never answers one, so we try only a few times in a row.
    pub(super) fn announcement_lost(&mut self) {
        self.lost_announcements = self.lost_announcements.saturating_add(1);
        if self.lost_announcements < MAX_LOST_ANNOUNCEMENTS {
            self.owed.get_or_insert(false);
        }
    }

    pub(super) fn announcement_heard(&mut self) {
        (self.lost_announcements, self.unheard_moves) = (0, 0);
    }

    /// The peer has announced an address that may be better.
    pub(super) fn reconsider(&mut self, now: Instant) {
        if self.return_at - now <= MAX_RETURN {
            (self.return_at, self.return_interval) =
                (self.return_at.min(now + FIRST_RETURN / 4), FIRST_RETURN);
        }
    }
}

impl Session {
    /// Acts on changed addresses, routes or locators. Returns whether a new path is being tried.
    pub(super) fn survey(&mut self, host: &mut Host, peer: &PeerConfig) -> bool {
        let network_changed =
            core::mem::replace(&mut self.mobility.network_epoch, host.network.epoch())
                != host.network.epoch();
        if !core::mem::take(&mut self.route.needs_survey) && !network_changed {
            return false;
        }
        let was_our_choice = self.route.own_candidate().is_some();
        self.route.candidates = self.candidates(host, peer);
        let best = self.route.alternatives().next().map(|candidate| candidate.path);

        let first_hop = host.network.first_hop_mtu(self.route.path);
        if network_changed {
            self.refresh_first_hop(first_hop);
            self.locators.renew_checks();
            let (own, announced) = (self.own_addresses(host), &self.mobility.announced);
            if own.len() != announced.len() || own.iter().any(|it| !announced.contains(it)) {
                self.mobility.owed.get_or_insert(false);
            }
        }
        let is_stranded = self.route.stranded_since.is_some();
        if first_hop.is_none() && (network_changed || is_stranded) {
            return self.move_or_strand(host, best);
        }
        let has_lost_route = network_changed
            && was_our_choice
            && !host
                .network
                .sources(self.route.path.remote)
                .iter()
                .any(|source| Some(source.address) == self.route.path.local);
        if let Some(path) =
            best.filter(|_| has_lost_route).or(is_stranded.then_some(self.route.path))
        {
            return self.move_or_strand(host, Some(path));
        }
        if self.locators.state(self.route.path.remote) == Some(LocatorState::Deprecated)
            && !self
                .outbox
                .has(|purpose| matches!(purpose, Purpose::Check(_, Some(MoveCause::Peer))))
            && let Some(path) = best.filter(|path| self.locators.is_active(path.remote))
        {
            self.move_to(host, path, MoveCause::Peer);
        } else if network_changed {
            self.mobility.return_interval = FIRST_RETURN;
            self.check_better_paths(host).ok();
        }
        false
    }

    /// Sends what a move, a doubt or a change of addresses calls for.
    pub(super) fn pursue_paths(&mut self, host: &mut Host) -> Result<(), Error> {
        if self.route.stranded_since.is_some() {
            return Ok(());
        }
        // A peer that answers checks but takes no announcement must not keep us moving for ever.
        if let Some(doubt) = self.route.doubt.as_mut().filter(|doubt| !doubt.has_searched)
            && self.mobility.unheard_moves < MAX_CANDIDATES
        {
            doubt.has_searched = true;
            for path in
                self.route.alternatives().map(|candidate| candidate.path).collect::<Vec<_>>()
            {
                self.check(host, path, Some(MoveCause::Silence))?;
            }
        }
        // An Initiator that still lacks R2 could not read an UPDATE.
        let may_announce = self.is_responsive() && self.r2_sent_until.is_none();
        if let Some(is_move) = self.mobility.owed.take_if(|is_move| *is_move || may_announce) {
            self.announce(host, is_move)?;
        }
        if self.is_responsive() && is_due(self.return_deadline(), host.now) {
            self.check_better_paths(host)?;
        }
        Ok(())
    }

    /// Better paths are tried only under traffic, so that an idle association stays silent.
    pub(super) fn return_deadline(&self) -> Option<Instant> {
        let at = self.mobility.return_at;
        let is_settled =
            self.route.stranded_since.is_none() && self.better_paths().next().is_some();
        (is_settled && self.liveness.carried_data_within(MAX_RETURN, at)).then_some(at)
    }

    pub(super) fn better_paths(&self) -> impl Iterator<Item = Path> {
        let own = self.route.own_candidate().map(|own| own.rank);
        let better = self
            .route
            .candidates
            .iter()
            .filter(move |candidate| own.is_some_and(|own| candidate.rank > own));
        better.map(|candidate| candidate.path).take(MAX_BETTER_PATHS)
    }

    pub(super) fn move_to(&mut self, host: &mut Host, path: Path, cause: MoveCause) {
        self.switch_to(host, path, cause);
        (self.mobility.owed, self.mobility.has_moved) = (Some(true), true);
        self.mobility.unheard_moves += usize::from(cause == MoveCause::Silence);
        self.mobility.returned_at = (cause == MoveCause::Preference).then_some(host.now);
        (self.mobility.return_at, self.mobility.return_interval) =
            (host.now + FIRST_RETURN, FIRST_RETURN);
    }

    /// Tells the peer again, in case it has missed what we said while it was silent.
    pub(super) fn repeat_announcement(&mut self) {
        if self.outbox.has(|purpose| matches!(purpose, Purpose::Announce { .. })) {
            self.mobility.owed = Some(false);
        }
    }

    fn move_or_strand(&mut self, host: &mut Host, path: Option<Path>) -> bool {
        match path {
            Some(path) => self.move_to(host, path, MoveCause::Network),
            None => {
                self.route.stranded_since.get_or_insert(host.now);
                self.outbox.cancel(|_| true);
            }
        }
        path.is_some()
    }

    fn check_better_paths(&mut self, host: &mut Host) -> Result<(), Error> {
        self.mobility.return_at = host.now + self.mobility.return_interval;
        self.mobility.return_interval = (self.mobility.return_interval * 2).min(MAX_RETURN);
        let mut paths: Vec<Path> = self.better_paths().filter(|_| self.is_responsive()).collect();
        paths.retain(|path| self.locators.spend_check(path.remote));
        paths.into_iter().try_for_each(|path| self.check(host, path, Some(MoveCause::Preference)))
    }

    fn candidates(&self, host: &Host, peer: &PeerConfig) -> Vec<Candidate> {
        let transport = self.route.path.transport;
        let configured = peer.addresses.iter().copied().filter(|_| peer.transport == transport);
        let mut remotes: Vec<SocketAddr> =
            self.locators.live().map(|locator| locator.address).collect();
        for remote in configured.map(|address| Path::new(transport, None, address).remote) {
            // The peer's own word that an address is gone outweighs our config.
            if self.locators.state(remote).is_none() {
                remotes.push(remote);
            }
        }
        let (own, is_initiator) = (host.network.addresses(), self.role == Role::Initiator);
        let mut candidates = Vec::new();
        // Both hosts may have the same private address, as on a container bridge.
        for remote in remotes
            .into_iter()
            .filter(|remote| !own.contains(&remote.ip()) || *remote == self.route.home)
        {
            for (position, source) in
                host.network.sources(remote).into_iter().take(MAX_ANNOUNCED).enumerate()
            {
                let rank = (
                    source.preference,
                    is_initiator && remote == self.route.home,
                    is_initiator && position == 0,
                );
                let order = (
                    Reverse(source.preference),
                    !self.locators.is_active(remote),
                    position,
                    Reverse(rank),
                );
                let at = candidates.partition_point(|&(other, _)| other <= order);
                candidates.insert(
                    at,
                    (
                        order,
                        Candidate {
                            path: Path::new(transport, Some(source.address), remote),
                            rank,
                        },
                    ),
                );
            }
        }
        let mut candidates: Vec<Candidate> =
            candidates.into_iter().map(|(_, candidate)| candidate).collect();
        // One uplink's many paths must not crowd out another uplink's only one.
        while candidates.len() > MAX_CANDIDATES {
            let redundancy = |at: usize| {
                let (path, earlier) = (candidates[at].path, &candidates[..at]);
                let repeats_local = earlier.iter().any(|other| other.path.local == path.local);
                let repeats_remote = earlier.iter().any(|other| other.path.remote == path.remote);
                (path != self.route.path, repeats_local, repeats_remote)
            };
            let most_redundant = (0..candidates.len()).max_by_key(|&at| redundancy(at));
            candidates.remove(most_redundant.unwrap_or(0));
        }
        candidates
    }

    /// The address in use, and then the host's best in its own order, in which the peer tries them.
    fn own_addresses(&self, host: &Host) -> Vec<IpAddr> {
        let most = if self.updates() == Updates::All { MAX_ANNOUNCED } else { 1 };
        let mut addresses: Vec<IpAddr> = Vec::new();
        for address in self
            .route
            .path
            .local
            .into_iter()
            .chain(host.network.addresses())
            .filter(|&address| is_locator(address))
        {
            if addresses.len() < most && !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        addresses
    }

    fn announce(&mut self, host: &mut Host, is_move: bool) -> Result<(), Error> {
        let is_move =
            is_move || self.outbox.has(|purpose| purpose == Purpose::Announce { is_move: true });
        self.outbox.cancel(|purpose| matches!(purpose, Purpose::Announce { .. }));
        match self.updates() {
            Updates::All => {}
            Updates::Rekeys => self.rekey(host, false)?,
            Updates::Bare => return Ok(()),
        }
        let (path, spi) = (self.route.path, self.esp.newest_inbound_spi());
        self.mobility.announced = self.own_addresses(host);
        let locator = |&address: &IpAddr| {
            let preferred = Some(address) == path.local;
            let value = if preferred {
                LocatorValue::Esp(spi, address)
            } else {
                LocatorValue::Address(address)
            };
            // We say when an address goes, so none needs refreshing.
            Locator { traffic_type: 0, preferred, lifetime: u32::MAX, value }
        };
        let mut update = self.channel.start(host, PacketType::UPDATE);
        update.push(&LocatorSet(self.mobility.announced.iter().map(locator).collect()));
        let may_be_in_nat = path.transport == Transport::Raw && path.local.is_some_and(is_private);
        let patience = if may_be_in_nat { RAW_PATIENCE } else { RESPONSE_TIMEOUT };
        self.send_reliably(
            host,
            &mut update,
            Purpose::Announce { is_move },
            Effort::Patience(patience),
        )?;
        if !self.route.is_verified()
            && !self
                .outbox
                .has(|purpose| matches!(purpose, Purpose::Check(checked, _) if checked == path))
        {
            self.check(host, path, None)?;
        }
        Ok(())
    }
}
