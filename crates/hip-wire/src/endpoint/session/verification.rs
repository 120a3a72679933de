//! Following the peer's moves, and checking addresses by echo (RFC 8046 §5.3 to §5.5).

use alloc::vec::Vec;
use core::time::Duration;

use super::Session;
use super::locators::usable;
use super::outbox::{Effort, Purpose};
use crate::codec::packet::{Builder, Packet, PacketType};
use crate::codec::param::LocatorSet;
use crate::endpoint::host::Host;
use crate::endpoint::timing::RESPONSE_TIMEOUT;
use crate::endpoint::{LocatorState, MoveCause};
use crate::{DropReason, Error, Instant, Path, RateLimiter};

/// Packets that were under way on the path that we left do not call us back to it.
const HOLD_DOWN: Duration = Duration::from_secs(1);
const CHECK_TRIES: u32 = 4;

pub(super) struct Verification {
    /// The id of the UPDATE whose LOCATOR_SET is in force.
    latest_set: Option<u32>,
    /// Bound the checks that a peer can have us send to addresses of its choice.
    spare_checks: RateLimiter,
    source_checks: RateLimiter,
}

impl Default for Verification {
    fn default() -> Self {
        Self {
            latest_set: None,
            spare_checks: RateLimiter::new(Duration::from_secs(1), 16),
            source_checks: RateLimiter::new(Duration::from_millis(250), 8),
        }
    }
}

/// Refuses a set whose preferred locator, or whose every locator, is one that no host can have.
pub(in crate::endpoint) fn read_locators<'a>(
    packet: &Packet<'a>,
) -> Result<Option<LocatorSet<'a>>, DropReason> {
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

impl Session {
    /// Takes in a LOCATOR_SET, from the UPDATE `id` or from the base exchange. Returns the path that
    /// the peer asks for, if that is another than ours; the caller checks it.
    pub(super) fn take_locators(
        &mut self,
        host: &mut Host,
        set: &LocatorSet<'_>,
        id: Option<u32>,
        arrival: Path,
    ) -> Option<Path> {
        let is_outdated = id
            .zip(self.verification.latest_set)
            .is_some_and(|(id, latest)| latest.wrapping_sub(id) < 1 << 31);
        if is_outdated || arrival.transport != self.route.path.transport {
            return None;
        }
        self.verification.latest_set = id;
        self.outbox.cancel(|purpose| matches!(purpose, Purpose::Check(path, Some(MoveCause::Peer)) if path != self.route.path));
        self.route.needs_survey = true;
        self.mobility.reconsider(host.now);
        let remote = self.locators.replace(set, arrival, host.now)?;
        let local = if remote == arrival.remote {
            arrival.local
        } else {
            host.network.source_for(remote)?
        };
        let wanted = Path::new(arrival.transport, local, remote);
        if wanted == self.route.path {
            return (!self.route.is_verified()).then_some(wanted);
        }

        let old_is_active = self.locators.is_active(self.route.path.remote);
        if old_is_active
            && self.liveness.heard_on_path_lately(host.now)
            && self.mobility.overruled(host.now)
        {
            self.route.home = remote;
        }
        // An ACTIVE address serves until the new one has answered; without one, credit does (§5.4).
        self.route.begin_move(host.now, MoveCause::Peer);
        if !old_is_active || self.locators.is_active(remote) {
            self.switch_to(host, wanted, MoveCause::Peer);
        }
        Some(wanted)
    }

    /// ESP from another address means a NAT has changed its mapping, which the peer cannot see.
    pub(super) fn follow_source(&mut self, host: &mut Host, source: Path) {
        let route = &self.route;
        let is_straggler = route
            .previous
            .is_some_and(|(path, left)| path == source && host.now - left < HOLD_DOWN);
        // Two hosts on different working paths must not both change over, or they would only swap.
        let is_by_choice =
            self.locators.is_active(source.remote) || source.local != route.path.local;
        let ours_works = route.doubt.is_none() && !self.liveness.has_revived;
        let is_for_peer_to_follow =
            is_by_choice && ours_works && self.channel.own_hit(host) > self.channel.peer;
        let is_moving = self.outbox.has(|purpose| match purpose {
            Purpose::Check(path, cause) => path == source && cause.is_some(),
            other => other == Purpose::Announce { is_move: true },
        });
        if source.transport != route.path.transport
            || is_straggler
            || is_for_peer_to_follow
            || is_moving
        {
            return;
        }
        if self.verification.source_checks.allows(host.now) {
            self.outbox.cancel(|purpose| matches!(purpose, Purpose::Check(path, Some(MoveCause::Rebinding)) if path != source));
            self.check(host, source, Some(MoveCause::Rebinding)).ok();
        }
    }

    /// Verifies the addresses that the peer has announced and that we have a route to.
    pub(super) fn check_spares(&mut self, host: &mut Host) -> Result<(), Error> {
        let mut paths = Vec::new();
        for locator in self
            .locators
            .iter_mut()
            .filter(|locator| locator.awaits_check && locator.state == LocatorState::Unverified)
        {
            let candidate = self
                .route
                .candidates
                .iter()
                .find(|candidate| candidate.path.remote == locator.address);
            if self.outbox.has(|purpose| matches!(purpose, Purpose::Check(path, _) if path.remote == locator.address)) {
                locator.awaits_check = false;
            } else if let Some(candidate) = candidate.filter(|_| self.verification.spare_checks.allows(host.now)) {
                locator.awaits_check = false;
                paths.push(candidate.path);
            }
        }
        paths.into_iter().try_for_each(|path| self.check(host, path, None))
    }

    pub(super) fn check(
        &mut self,
        host: &mut Host,
        path: Path,
        cause: Option<MoveCause>,
    ) -> Result<(), Error> {
        let mut update = self.channel.start(host, PacketType::UPDATE);
        self.reflect_address(&mut update, path);
        self.send_check(host, &mut update, path, cause).map(drop)
    }

    pub(super) fn send_check(
        &mut self,
        host: &mut Host,
        update: &mut Builder,
        path: Path,
        cause: Option<MoveCause>,
    ) -> Result<Vec<u8>, Error> {
        let is_needed =
            path == self.route.path || matches!(cause, Some(MoveCause::Peer | MoveCause::Silence));
        let effort =
            if is_needed { Effort::Patience(RESPONSE_TIMEOUT) } else { Effort::Tries(CHECK_TRIES) };
        self.send_reliably(host, update, Purpose::Check(path, cause), effort)
    }

    pub(super) fn check_answered(
        &mut self,
        host: &mut Host,
        path: Path,
        cause: Option<MoveCause>,
        sent_at: Instant,
    ) {
        // An answer that a newer LOCATOR_SET has overtaken revives nothing (§5.1).
        if self.locators.state(path.remote) == Some(LocatorState::Deprecated)
            && cause != Some(MoveCause::Rebinding)
            && path != self.route.path
        {
            return;
        }
        self.locators.activate(path.remote);
        self.route.needs_survey = true;
        let old = self.route.path;
        match cause {
            _ if path == old => self.confirm_path(host),
            Some(cause @ (MoveCause::Peer | MoveCause::Rebinding)) => {
                self.route.begin_move(sent_at, cause);
                self.switch_to(host, path, cause);
                if old.remote != path.remote {
                    self.locators.abandon_unless_announced(old.remote);
                }
            }
            Some(cause @ MoveCause::Silence) if self.route.doubt.is_some() => {
                return self.move_to(host, path, cause);
            }
            Some(cause @ MoveCause::Preference)
                if self.better_paths().any(|better| better == path) =>
            {
                return self.move_to(host, path, cause);
            }
            _ => return,
        }
        if !self.outbox.has(|purpose| purpose == Purpose::Announce { is_move: true }) {
            self.finish_move(host);
        }
    }
}
