//! The handover (RFC 9028 §4.9): new candidates, and then a new round of checks.
//!
//! It serves for a move, for a path that has gone silent, and for the search for a direct path.

use alloc::vec::Vec;
use core::time::Duration;

use super::{Candidates, is_latest};
use crate::codec::packet::{Packet, PacketType};
use crate::endpoint::config::CAN_TRAVERSE;
use crate::endpoint::host::Host;
use crate::endpoint::session::Session;
use crate::endpoint::session::outbox::{Effort, Purpose};
use crate::endpoint::timing::RESPONSE_TIMEOUT;
use crate::endpoint::{MoveCause, PathReason, Role};
use crate::time::is_due;
use crate::{Error, Instant, Path, RateLimiter, Transport};

/// How long we wait to learn from our relays where they see us after a move.
const RELAY_PATIENCE: Duration = Duration::from_secs(1);
const FIRST_SEARCH: Duration = Duration::from_secs(2);
const MAX_SEARCH: Duration = Duration::from_secs(60);
/// Packets that were under way on the old path say nothing of the new.
const HOLD_DOWN: Duration = Duration::from_secs(1);

pub(super) struct Handover {
    network_epoch: u64,
    servers_epoch: u64,
    servers_generation: u64,
    /// The latest time at which to send our candidates.
    owed: Option<Instant>,
    cause: MoveCause,
    concluded_at: Instant,
    search_interval: Duration,
    latest_set: Option<u32>,
    /// Bounds the checks that a peer can have us send to addresses of its choice.
    rounds: RateLimiter,
}

impl Handover {
    pub(super) fn new(host: &Host) -> Self {
        Self {
            network_epoch: host.network.epoch(),
            servers_epoch: host.servers.epoch,
            servers_generation: host.servers.generation,
            owed: None,
            cause: MoveCause::Peer,
            concluded_at: host.now,
            search_interval: FIRST_SEARCH,
            latest_set: None,
            rounds: RateLimiter::new(Duration::from_secs(1), 16),
        }
    }

    pub(super) fn note_offer(&mut self, host: &Host) {
        self.servers_generation = host.servers.generation;
    }

    pub(super) fn is_search(&self) -> bool {
        self.cause == MoveCause::Preference
    }

    /// A pair has been nominated. Returns what led to that.
    pub(super) fn conclude(&mut self, now: Instant) -> MoveCause {
        self.concluded_at = now;
        if !self.is_search() {
            self.search_interval = FIRST_SEARCH;
        }
        self.cause
    }
}

impl Session {
    /// Acts on changed addresses, routes or registrations. Returns whether a handover is now owed.
    pub(in crate::endpoint::session) fn survey_candidates(&mut self, host: &mut Host) -> bool {
        let Some(ice) = &mut self.ice else { return false };
        ice.receiver.1 = self.esp.newest_agreed_spis().1;
        let handover = &mut ice.handover;
        let network_changed = core::mem::replace(&mut handover.network_epoch, host.network.epoch())
            != host.network.epoch();
        let servers_changed = core::mem::replace(&mut handover.servers_epoch, host.servers.epoch)
            != host.servers.epoch;
        if !network_changed && !servers_changed {
            return false;
        }
        let gathered = Candidates::gather(host, ice.receiver, ice.signalling);
        let mut is_owed = handover.servers_generation != host.servers.generation
            || gathered.for_data.iter().any(|candidate| !ice.own.has(candidate.address));
        if network_changed && ice.reason.is_some() {
            let first_hop = host.network.first_hop_mtu(self.route.path);
            self.refresh_first_hop(first_hop);
            is_owed |= first_hop.is_none() || self.route.stranded_since.is_some();
            let since = self.route.stranded_since.unwrap_or(host.now);
            self.route.stranded_since = first_hop.is_none().then_some(since);
            if first_hop.is_none() {
                self.route.begin_move(since, MoveCause::Network);
                self.outbox.cancel(|purpose| {
                    matches!(purpose, Purpose::Probe | Purpose::Rekey | Purpose::Mtu(_))
                });
            }
        }
        if is_owed {
            self.owe_handover(host.now + RELAY_PATIENCE, MoveCause::Network);
        }
        is_owed
    }

    /// ESP from another address means that a NAT has a new mapping, or that the hosts disagree.
    pub(in crate::endpoint::session) fn doubt_pair(&mut self, now: Instant) {
        if self
            .ice
            .as_ref()
            .is_some_and(|ice| ice.reason.is_some() && now - ice.handover.concluded_at >= HOLD_DOWN)
            && self.is_settled()
        {
            self.owe_handover(now, MoveCause::Rebinding);
        }
    }

    /// A probe from another address means the same, and shows a way back to the peer.
    pub(in crate::endpoint::session) fn probed_from(&mut self, now: Instant, arrival: Path) {
        if let Some(ice) = self.ice.as_mut().filter(|_| arrival != self.route.path) {
            ice.signalling = arrival;
            self.doubt_pair(now);
        }
    }

    pub(super) fn handover_deadline(&self) -> Option<Instant> {
        self.ice.as_ref()?.handover.owed.or_else(|| self.search_deadline())
    }

    pub(super) fn pursue_handover(&mut self, host: &mut Host) -> Result<(), Error> {
        let now = host.now;
        // A round that has just begun is already looking for a path that works.
        let round = self.ice.as_ref().and_then(|ice| ice.round.as_ref());
        let is_looking = round.is_some_and(|round| now - round.began < HOLD_DOWN);
        if let Some(doubt) =
            self.route.doubt.as_mut().filter(|doubt| !doubt.has_searched && !is_looking)
        {
            doubt.has_searched = true;
            let since = doubt.since;
            self.route.begin_move(since, MoveCause::Silence);
            host.servers.renew_now(now);
            self.owe_handover(now, MoveCause::Silence);
        }
        let is_search = is_due(self.search_deadline(), now);
        if is_search {
            self.owe_handover(now, MoveCause::Preference);
        }
        let Some(ice) = &mut self.ice else { return Ok(()) };
        let handover = &mut ice.handover;
        if handover
            .owed
            .take_if(|at| *at <= now || host.servers.are_current(host.network.epoch()))
            .is_none()
        {
            return Ok(());
        }
        handover.concluded_at = now;
        if is_search {
            handover.search_interval = (handover.search_interval * 2).min(MAX_SEARCH);
        }
        let locators = ice.offer(host, self.esp.newest_inbound_spi());
        let mut update = self.channel.start(host, PacketType::UPDATE);
        self.channel.keys.encrypt(host, locators, &mut update)?;
        self.send_reliably(host, &mut update, Purpose::Handover, Effort::Patience(RESPONSE_TIMEOUT))
            .map(drop)
    }

    /// The round begins only once the peer has returned our nonce.
    pub(super) fn take_handover(
        &mut self,
        host: &Host,
        (id, update, arrival): (u32, &Packet<'_>, Path),
        candidates: Candidates,
    ) -> Option<Purpose> {
        let is_settled = self.is_settled();
        let ice = self.ice.as_mut()?;
        if !is_latest(&mut ice.handover.latest_set, id) || !ice.handover.rounds.allows(host.now) {
            return None;
        }
        ice.learn(host, candidates, update, arrival);
        // A search waits long before it settles for a relay, which a peer that has moved cannot.
        if is_settled || ice.handover.is_search() {
            ice.handover.cause = MoveCause::Peer;
            self.route.begin_move(host.now, MoveCause::Peer);
        }
        Some(Purpose::HandoverEcho)
    }

    /// Every way on which a control packet may reach the peer when the path in use does not.
    pub(in crate::endpoint) fn signalling_paths(&self, host: &Host) -> Vec<Path> {
        if !CAN_TRAVERSE {
            return Vec::new();
        }
        let Some(ice) = &self.ice else { return Vec::new() };
        let from_here = |path: Path| {
            if host.network.first_hop_mtu(path).is_some() {
                return Some(path);
            }
            Some(Path { beyond: path.beyond, ..host.network.path_to(Transport::Udp, path.remote)? })
        };
        let relays = ice
            .peer
            .control_relays
            .iter()
            .filter_map(|&relay| host.network.path_to(Transport::Udp, relay));
        let mut paths = Vec::new();
        for path in
            [ice.signalling, self.route.path].into_iter().filter_map(from_here).chain(relays)
        {
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        paths
    }

    fn owe_handover(&mut self, by: Instant, cause: MoveCause) {
        if let Some(ice) = &mut self.ice {
            ice.handover.owed = Some(ice.handover.owed.map_or(by, |earlier| earlier.min(by)));
            ice.handover.cause = cause;
        }
    }

    fn is_settled(&self) -> bool {
        self.ice.as_ref().is_some_and(|ice| ice.round.is_none() && ice.handover.owed.is_none())
            && !self
                .outbox
                .has(|purpose| matches!(purpose, Purpose::Handover | Purpose::HandoverEcho))
    }

    /// Only under traffic, so that an idle association costs nothing more.
    fn search_deadline(&self) -> Option<Instant> {
        let ice = self
            .ice
            .as_ref()
            .filter(|ice| matches!(ice.reason, Some(PathReason::Relayed { .. })))?;
        let interval = ice.handover.search_interval;
        let at = ice.handover.concluded_at + interval;
        let is_wanted =
            self.role == Role::Initiator && self.liveness.carried_data_within(interval, at);
        (is_wanted && self.is_working() && self.is_settled()).then_some(at)
    }
}
