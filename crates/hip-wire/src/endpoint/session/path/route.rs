//! The path in use, its state, and the record of a move. Both kinds of path manager have one.

use core::net::IpAddr;

use super::credit::Credit;
use super::mtu::PathMtu;
use crate::endpoint::config::RECOVERS_QUICKLY;
use crate::endpoint::host::Host;
use crate::endpoint::rtt::{MAX_QUEUE_DELAY, MAX_RTT, RESPONSE_TIMEOUT, Rtt};
use crate::endpoint::session::liveness::Liveness;
use crate::endpoint::session::updates::{Context, Paths, Purpose};
use crate::endpoint::{Event, MoveCause};
use crate::network::is_private;
use crate::{Error, Hit, Instant, Path};

pub(crate) struct Route {
    current: Path,
    /// The latest path whose remote address had answered. Equal to `current` unless that is unverified.
    verified: Path,
    /// The path before this one, and when we left it.
    previous: Option<(Path, Instant)>,
    no_route_since: Option<Instant>,
    unverified_since: Option<Instant>,
    silence: Option<Silence>,
    moving: Option<Move>,
    mtu: PathMtu,
    credit: Credit,
    /// We have another uplink to the peer, so it pays to notice a failure at once.
    is_watched: bool,
    /// What the caller was last told: the path, whether it was verified, its MTU, and whether it was watched.
    published: Option<(Path, bool, u16, bool)>,
}

/// UPDATEs on the path in use are going unanswered.
struct Silence {
    since: Instant,
    has_searched: bool,
}

struct Move {
    from: Path,
    since: Instant,
    cause: MoveCause,
}

impl Route {
    pub(super) fn new(host: &Host, path: Path) -> Self {
        Self {
            current: path,
            verified: path,
            previous: None,
            no_route_since: None,
            unverified_since: None,
            silence: None,
            moving: None,
            mtu: PathMtu::new(host.network.first_hop_mtu(path)),
            credit: Credit::new(host.now),
            is_watched: false,
            published: None,
        }
    }

    pub(crate) fn current(&self) -> Path {
        self.current
    }

    pub(crate) fn verified(&self) -> Path {
        self.verified
    }

    pub(crate) fn paths(&self) -> Paths {
        Paths { current: self.current, verified: self.verified }
    }

    pub(crate) fn previous(&self) -> Option<(Path, Instant)> {
        self.previous
    }

    pub(super) fn is_verified(&self) -> bool {
        self.current == self.verified
    }

    /// Credit that has been handed out does not age, so a path must not stay unverified for long.
    pub(crate) fn unverified_deadline(&self, rtt: Rtt) -> Option<Instant> {
        let limit = 2 * rtt.response_limit(RESPONSE_TIMEOUT).min(MAX_RTT);
        Some(self.unverified_since? + limit.max(MAX_QUEUE_DELAY))
    }

    pub(crate) fn is_behind_nat(&self) -> bool {
        // From IPv6 to IPv4, the path leads through a NAT64.
        let Path { local, remote, .. } = self.current;
        local.is_some_and(|local| is_private(local) || local.is_ipv4() != remote.is_ipv4())
    }

    /// Takes the local addresses of the other paths to the peer.
    pub(super) fn set_spares(
        &mut self,
        host: &Host,
        mut spares: impl Iterator<Item = Option<IpAddr>>,
    ) {
        self.is_watched = RECOVERS_QUICKLY
            && spares.any(|local| host.network.is_other_uplink(self.current, local));
    }

    pub(crate) fn is_watched(&self) -> bool {
        RECOVERS_QUICKLY && self.is_watched
    }

    pub(crate) fn has_route(&self) -> bool {
        self.no_route_since.is_none()
    }

    pub(crate) fn no_route_since(&self) -> Option<Instant> {
        self.no_route_since
    }

    /// Returns since when no packet can leave for the peer.
    pub(super) fn lose_route(&mut self, now: Instant) -> Instant {
        *self.no_route_since.get_or_insert(now)
    }

    pub(super) fn regain_route(&mut self) {
        self.no_route_since = None;
    }

    pub(crate) fn mtu(&self) -> u16 {
        self.mtu.limit()
    }

    pub(crate) fn mtu_deadline(&self) -> Option<Instant> {
        self.mtu.deadline()
    }

    pub(crate) fn mtu_mut(&mut self) -> &mut PathMtu {
        &mut self.mtu
    }

    pub(crate) fn probe_mtu(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        if self.is_verified() { self.mtu.send_probes(cx, self.paths()) } else { Ok(()) }
    }

    /// The caller's way to send on the path may have changed with the routes, so it is told again.
    pub(super) fn refresh_first_hop(&mut self, mtu: Option<u16>) {
        self.published.iter_mut().for_each(|(_, _, mtu, _)| *mtu = 0);
        self.mtu.set_first_hop(mtu);
    }

    pub(super) fn suspect(&mut self, now: Instant) {
        self.silence.get_or_insert(Silence { since: now, has_searched: false });
    }

    pub(super) fn clear_suspicion(&mut self) {
        self.silence = None;
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.silence.is_some()
    }

    pub(super) fn suspect_since(&self) -> Option<Instant> {
        self.silence.as_ref().map(|silence| silence.since)
    }

    /// Once for each time that the path becomes suspect, returns since when it is.
    pub(super) fn begin_search(&mut self) -> Option<Instant> {
        let silence = self.silence.as_mut()?;
        (!core::mem::replace(&mut silence.has_searched, true)).then_some(silence.since)
    }

    /// An UPDATE on the path in use was acknowledged.
    pub(super) fn record_answer(&mut self, liveness: &mut Liveness) {
        self.silence = None;
        liveness.answered();
    }

    /// For an authenticated packet of `len` bytes that is no replay.
    pub(crate) fn record_heard(
        &mut self,
        host: &Host,
        liveness: &mut Liveness,
        arrival: Path,
        len: u64,
    ) {
        self.credit.earn(host.now, len);
        // Hearing the peer is no use while we have no way to answer.
        if self.has_route() || host.network.first_hop_mtu(arrival).is_some() {
            liveness.set_responsive();
            self.no_route_since = self.no_route_since.map(|_| host.now);
        }
        liveness.heard(host.now, arrival == self.current);
    }

    /// Starts timing a move, unless one is under way.
    pub(super) fn begin_move(&mut self, since: Instant, cause: MoveCause) {
        self.moving.get_or_insert(Move { from: self.current, since, cause }).cause = cause;
    }

    pub(super) fn abandon_move(&mut self) {
        self.moving = None;
    }

    /// Reports the move, once both hosts are known to use the new path.
    pub(super) fn finish_move(&mut self, cx: &mut Context<'_>) {
        let (peer, to) = (cx.channel.peer, self.current);
        if let Some(Move { from, since, cause }) = self.moving.take().filter(|done| done.from != to)
        {
            cx.host.events.push(Event::Moved {
                peer,
                from,
                to,
                cause,
                duration: cx.host.now - since,
            });
        }
    }

    /// Takes a path without reporting a move.
    pub(super) fn set(&mut self, host: &Host, path: Path) {
        (self.current, self.moving) = (path, None);
        self.mtu = PathMtu::new(host.network.first_hop_mtu(path));
    }

    pub(super) fn revert(&mut self, host: &Host) {
        self.set(host, self.verified);
        (self.silence, self.unverified_since) = (None, None);
    }

    /// Moves to a path, which counts as unverified until [`Self::confirm`].
    pub(super) fn switch_to(&mut self, cx: &mut Context<'_>, path: Path, cause: MoveCause) {
        let now = cx.host.now;
        let silent_since = self.silence.take().map(|silence| silence.since);
        let failed_at = self.no_route_since.take().or(silent_since);
        self.begin_move(failed_at.unwrap_or(now), cause);
        (self.previous, self.current) = (Some((self.current, now)), path);
        self.unverified_since.get_or_insert(now);
        self.mtu = PathMtu::new(cx.host.network.first_hop_mtu(path));
        cx.outbox.cancel_any(|purpose| {
            matches!(purpose, Purpose::Probe | Purpose::IdleProbe | Purpose::Mtu(..))
        });
    }

    pub(super) fn confirm(&mut self, cx: &mut Context<'_>) {
        (self.verified, self.unverified_since) = (self.current, None);
        cx.outbox.restart(cx.host.now, self.current, |purpose| {
            matches!(
                purpose,
                Purpose::Rekey | Purpose::Piece(_) | Purpose::Register | Purpose::Permit
            )
        });
    }

    /// The keys of the next session must not take this one's path, which it has not verified.
    pub(crate) fn withdraw(&self, host: &mut Host, peer: Hit) {
        if let Some((_, is_verified, mtu, is_watched)) = self.published {
            host.events.push(Event::PathChanged { peer, path: None, is_verified, mtu, is_watched });
        }
    }

    /// Tells the caller how to send ESP, if that has changed.
    pub(crate) fn publish(&mut self, host: &mut Host, peer: Hit, is_working: bool) {
        let (is_verified, mtu, is_watched) = (self.is_verified(), self.mtu(), self.is_watched());
        let path = is_working.then_some(self.current);
        let current = path.map(|path| (path, is_verified, mtu, is_watched));
        if current != core::mem::replace(&mut self.published, current) {
            host.events.push(Event::PathChanged { peer, path, is_verified, mtu, is_watched });
        }
        if is_working && !is_verified {
            let bytes = self.credit.withdraw(host.now);
            if bytes > 0 {
                host.events.push(Event::Credit { peer, bytes });
            }
        }
    }
}
