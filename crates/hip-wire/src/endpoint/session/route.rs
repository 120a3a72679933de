//! The path in use, and the record of a move from one path to another.

use alloc::vec::Vec;
use core::net::SocketAddr;

use super::Session;
use super::mtu::PathMtu;
use super::outbox::Purpose;
use crate::endpoint::host::Host;
use crate::endpoint::{Event, MoveCause};
use crate::{Instant, Path};

pub(super) struct Route {
    pub(super) path: Path,
    /// The latest path whose remote address had answered. Equal to `path` unless that is unverified.
    pub(super) verified_path: Path,
    /// The path before this one, and when we left it.
    pub(super) previous: Option<(Path, Instant)>,
    /// The peer's address in the base exchange, preferred until it insists on another (RFC 8046 §4.1).
    pub(super) home: SocketAddr,
    /// Every path that we could choose, best first.
    pub(super) candidates: Vec<Candidate>,
    pub(super) needs_survey: bool,
    /// Since when no packet can leave for the peer.
    pub(super) stranded_since: Option<Instant>,
    pub(super) unverified_since: Option<Instant>,
    pub(super) doubt: Option<Doubt>,
    moving: Option<Move>,
    /// What the caller was last told: the path, whether it was verified, and its MTU.
    pub(super) published: Option<(Path, bool, u16)>,
}

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) path: Path,
    /// Our preference for the local address, and then the Initiator's for its first path.
    pub(super) rank: (i16, bool, bool),
}

/// UPDATEs on the path in use are going unanswered.
pub(super) struct Doubt {
    pub(super) since: Instant,
    pub(super) has_searched: bool,
}

struct Move {
    from: Path,
    since: Instant,
    cause: MoveCause,
}

impl Route {
    pub(super) fn new(path: Path) -> Self {
        Self {
            path,
            verified_path: path,
            previous: None,
            home: path.remote,
            candidates: Vec::new(),
            needs_survey: true,
            stranded_since: None,
            unverified_since: None,
            doubt: None,
            moving: None,
            published: None,
        }
    }

    pub(super) fn is_verified(&self) -> bool {
        self.path == self.verified_path
    }

    pub(super) fn doubt(&mut self, now: Instant) {
        self.doubt.get_or_insert(Doubt { since: now, has_searched: false });
    }

    pub(super) fn alternatives(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().filter(|candidate| candidate.path != self.path)
    }

    /// The entry of the path in use. A path that the peer chose need not have one.
    pub(super) fn own_candidate(&self) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.path == self.path)
    }

    /// Starts the clock of a move, unless one is running.
    pub(super) fn begin_move(&mut self, since: Instant, cause: MoveCause) {
        self.moving.get_or_insert(Move { from: self.path, since, cause }).cause = cause;
    }

    pub(super) fn abandon_move(&mut self) {
        self.moving = None;
    }
}

impl Session {
    pub(super) fn switch_to(&mut self, host: &mut Host, path: Path, cause: MoveCause) {
        let route = &mut self.route;
        route.begin_move(
            route
                .stranded_since
                .or(route.doubt.as_ref().map(|doubt| doubt.since))
                .unwrap_or(host.now),
            cause,
        );
        route.previous = Some((route.path, host.now));
        (route.path, route.stranded_since, route.doubt, route.needs_survey) =
            (path, None, None, true);
        route.unverified_since.get_or_insert(host.now);
        self.mtu = PathMtu::new(host.network.first_hop_mtu(path));
        self.outbox.cancel(|purpose| match purpose {
            Purpose::Check(checked, cause) => cause.is_some() && checked != path,
            Purpose::Probe | Purpose::Mtu(_) => true,
            _ => false,
        });
        self.outbox.restart(host.now, |purpose| matches!(purpose, Purpose::Announce { .. }));
        if self.locators.is_active(path.remote) || path == self.route.verified_path {
            self.confirm_path(host);
        }
    }

    /// The caller's way to send on the path may have changed with the routes, so it is told again.
    pub(super) fn refresh_first_hop(&mut self, mtu: Option<u16>) {
        self.route.published.iter_mut().for_each(|(_, _, mtu)| *mtu = 0);
        self.mtu.set_first_hop(mtu);
    }

    pub(super) fn confirm_path(&mut self, host: &Host) {
        (self.route.verified_path, self.route.unverified_since) = (self.route.path, None);
        self.outbox.restart(host.now, |purpose| {
            matches!(purpose, Purpose::Rekey | Purpose::Register | Purpose::Permit)
        });
    }

    /// Reports the move, once both hosts are known to use the new path.
    pub(super) fn finish_move(&mut self, host: &mut Host) {
        let (peer, to) = (self.channel.peer, self.route.path);
        if let Some(Move { from, since, cause }) =
            self.route.moving.take().filter(|done| done.from != to)
        {
            host.events.push(Event::Moved { peer, from, to, cause, duration: host.now - since });
        }
    }

    /// The keys of the next session must not take this one's path, which it has not verified.
    pub(in crate::endpoint) fn withdraw_path(&self, host: &mut Host) {
        if let Some((_, is_verified, mtu)) = self.route.published {
            host.events.push(Event::PathChanged {
                peer: self.channel.peer,
                path: None,
                is_verified,
                mtu,
            });
        }
    }

    /// Tells the caller how to send ESP, if that has changed.
    pub(super) fn publish_path(&mut self, host: &mut Host) {
        let (peer, route) = (self.channel.peer, &self.route);
        let (is_verified, mtu) = (route.is_verified(), self.mtu.limit());
        let path = self.is_working().then_some(route.path);
        let current = path.map(|path| (path, is_verified, mtu));
        if current != core::mem::replace(&mut self.route.published, current) {
            host.events.push(Event::PathChanged { peer, path, is_verified, mtu });
        }
        if path.is_some() && !is_verified {
            let bytes = self.credit.withdraw(host.now);
            if bytes > 0 {
                host.events.push(Event::Credit { peer, bytes });
            }
        }
    }
}
