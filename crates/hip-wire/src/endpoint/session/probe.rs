//! Probes: UPDATEs that only ask whether the peer is there. Any packet of the peer's answers them.

use core::time::Duration;

use super::path::{PathManager, Route};
use super::updates::{Answer, Context, Delivery, Outbox, Purpose, Schedule};
use crate::endpoint::MoveCause;
use crate::endpoint::rtt::RESPONSE_TIMEOUT;
use crate::{Error, Updates};

/// For a probe after a hint that the peer has lost its state, or after our own sleep.
const QUICK_TIMEOUT: Duration = Duration::from_secs(2);

/// A vital UPDATE that is outstanding does a probe's work, but slowly. On a path that has yet to
/// answer, it is quick enough.
pub(super) fn is_useful(route: &Route, outbox: &Outbox, is_urgent: bool) -> bool {
    let paths = route.paths();
    let is_proven =
        paths.current == paths.verified && outbox.round_trips().has_answered(paths.current);
    !outbox.has(Purpose::Probe) && ((is_urgent && is_proven) || !outbox.has_vital(paths))
}

/// For when data is being lost.
pub(super) fn send_urgent(cx: &mut Context<'_>, path: &PathManager) -> Result<(), Error> {
    send_within(cx, path, RESPONSE_TIMEOUT)
}

/// The same with the copies closer still, for when a steady stream has stopped.
pub(super) fn send_after_stall(cx: &mut Context<'_>, path: &PathManager) -> Result<(), Error> {
    if !is_useful(path.route(), cx.outbox, true) || is_peers_choice(cx.outbox, path.route()) {
        return Ok(());
    }
    cx.outbox.cancel(Purpose::IdleProbe);
    send(cx, path.route(), Purpose::Probe, Schedule::Stalled)
}

/// The same with a short timeout, at a limited rate.
pub(super) fn send_quick(cx: &mut Context<'_>, path: &PathManager) {
    if is_useful(path.route(), cx.outbox, true) && cx.liveness.allows_quick_probe(cx.host.now) {
        // If the probe cannot be made, the timer for unanswered data still runs.
        send_within(cx, path, QUICK_TIMEOUT).ok();
    }
}

/// Only a persistent association has a reason to be replaced soon.
pub(super) fn send_idle(
    cx: &mut Context<'_>,
    route: &Route,
    is_persistent: bool,
) -> Result<(), Error> {
    let schedule =
        if is_persistent { Schedule::Probe(RESPONSE_TIMEOUT) } else { Schedule::Patient };
    if is_persistent {
        // Not only at its ACK, since another packet of the peer's may end the probe first.
        cx.liveness.probed(cx.host.now);
    }
    send(cx, route, Purpose::IdleProbe, schedule)
}

fn send_within(
    cx: &mut Context<'_>,
    path: &PathManager,
    least_time: Duration,
) -> Result<(), Error> {
    let is_urgent = path.has_spare() && !is_peers_choice(cx.outbox, path.route());
    let schedule = if is_urgent { Schedule::Urgent } else { Schedule::Probe };
    cx.outbox.cancel(Purpose::IdleProbe);
    send(cx, path.route(), Purpose::Probe, schedule(least_time))
}

/// The peer has just chosen this path, and may know of a queue on it that we have yet to measure.
fn is_peers_choice(outbox: &Outbox, route: &Route) -> bool {
    outbox.has(Purpose::Check(route.current(), Some(MoveCause::Peer)))
}

fn send(
    cx: &mut Context<'_>,
    route: &Route,
    purpose: Purpose,
    schedule: Schedule,
) -> Result<(), Error> {
    let profile = cx.channel.profile();
    // A probe verifies no new address, so a signed ACK is enough from a peer that gives no more.
    let answer = match profile.updates() {
        Updates::Bare => Answer::Ack,
        _ if profile.echoes_probes() => Answer::Nonce,
        _ => Answer::OptionalNonce,
    };
    let delivery = Delivery { answer, schedule, ends_when_heard: true, ..Delivery::VITAL };
    cx.liveness.sent_probe();
    cx.send(route.paths(), &mut cx.new_update(), purpose, delivery).map(drop)
}
