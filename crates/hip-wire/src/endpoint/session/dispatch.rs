//! For each row of the [table of timers](super::timers): when it is due, and which part handles it.

use core::time::Duration;

use super::parts::Parts;
use super::timers::{self, PathTimer, Step, Task, Timer};
use super::updates::{Delivery, Purpose, Request, Timeout};
use super::{Outcome, keepalive, pieces, probe, registration};
use crate::codec::packet::PacketType;
use crate::endpoint::config::{CAN_SERVE, CAN_TRAVERSE, RECOVERS_QUICKLY};
use crate::endpoint::rtt::RESPONSE_TIMEOUT;
use crate::endpoint::{CloseReason, Keepalive, PeerConfig};
use crate::time::{earliest, is_due};
use crate::{Error, Instant, Updates};

pub(super) fn next_deadline(parts: &Parts<'_>, peer: &PeerConfig) -> Option<Instant> {
    timers::running(parts.is_working()).filter_map(|timer| deadline(timer, parts, peer)).min()
}

/// Runs the timers that are due and the tasks that are pending. Returns whether a new path is being tried.
pub(super) fn run(parts: &mut Parts<'_>, peer: &PeerConfig) -> Result<bool, Outcome> {
    let mut has_new_path = false;
    for (step, needs_working) in timers::steps() {
        match step {
            _ if needs_working && !parts.is_working() => {}
            Step::Timeout(timer) if is_due(deadline(timer, parts, peer), parts.cx.host.now) => {
                handle_timeout(timer, parts, peer)?
            }
            Step::Timeout(_) => {}
            Step::Poll(task) => poll(task, parts, peer, &mut has_new_path)?,
        }
    }
    Ok(has_new_path)
}

fn deadline(timer: Timer, parts: &Parts<'_>, peer: &PeerConfig) -> Option<Instant> {
    let Parts { cx, path, keepalives, .. } = parts;
    match timer {
        Timer::Inactivity => {
            cx.liveness.expiry(cx.host.config.idle_timeout.filter(|_| !peer.persistent))
        }
        Timer::KeyExpiry => Some(cx.keys.expiry(cx.host, cx.liveness.is_responsive())),
        Timer::Rekey => cx.keys.rekey_deadline(cx.host),
        Timer::RekeyStall => cx.keys.stall_deadline(),
        Timer::KemStall => cx.keys.kem()?.stall_deadline(parts.rtt()),
        Timer::RetiredKeys => cx.keys.retired_deadline(),
        Timer::R2Sent => parts.r2_sent.deadline(),
        Timer::NoRoute if path.reason().is_none() || !cx.liveness.is_responsive() => None,
        Timer::NoRoute => Some(path.route().no_route_since()? + RESPONSE_TIMEOUT),
        Timer::Unverified => path.route().unverified_deadline(parts.rtt()),
        Timer::Retransmit => cx.outbox.deadline(),
        Timer::Stall if !path.route().is_watched() => None,
        Timer::Stall => parts.stream.stalls_at(parts.rtt()),
        Timer::Probe if !probe::is_useful(path.route(), cx.outbox, true) => None,
        Timer::Probe => cx.liveness.failure_deadline(
            parts.rtt(),
            path.has_spare(),
            path.route().is_behind_nat(),
        ),
        Timer::IdleProbe if !probe::is_useful(path.route(), cx.outbox, false) => None,
        Timer::IdleProbe => idle_probe_deadline(parts, peer),
        Timer::MtuRound => path.route().mtu_deadline(),
        // With no key for the dummy, these would stay due.
        Timer::DataAck | Timer::Keepalive if cx.keys.awaits_first_kem() => None,
        Timer::DataAck => keepalives.ack_deadline(parts.rtt(), path.has_spare()),
        Timer::Keepalive => Some(cx.liveness.last_sent() + keepalive_interval(parts, peer)?),
        Timer::RelayKeepalive | Timer::Registration | Timer::Permissions if !CAN_TRAVERSE => None,
        Timer::RelayKeepalive => {
            let is_needed = path.needs_relay_keepalive(cx.host, cx.requester.is_relay_client());
            keepalives.notify_deadline(peer.keepalive).filter(|_| is_needed)
        }
        Timer::DelayedDummy => keepalives.delayed_dummy_deadline().filter(|_| CAN_SERVE),
        Timer::Registration => registration::request_deadline(cx),
        Timer::Permissions => registration::permissions_deadline(cx),
        Timer::Grant => cx.registrar.deadline(),
        Timer::Path(timer) => path.deadline(timer, cx.host, cx.outbox, cx.liveness),
    }
}

fn handle_timeout(timer: Timer, parts: &mut Parts<'_>, peer: &PeerConfig) -> Result<(), Outcome> {
    let Parts { cx, path, keepalives, .. } = parts;
    match timer {
        Timer::Inactivity => return Err(Outcome::Expired(cx.liveness.expiry_reason())),
        Timer::KeyExpiry => return Err(Outcome::KeysExpired),
        Timer::Rekey => cx.keys.handle_rekey_timeout(cx.host)?,
        Timer::KemStall if cx.keys.awaits_first_kem() => {
            return Err(Outcome::Expired(CloseReason::KemStalled));
        }
        Timer::RekeyStall | Timer::KemStall => {
            return Err(Outcome::Replace(CloseReason::RekeyStalled));
        }
        Timer::RetiredKeys => cx.keys.remove_retired(cx.host),
        Timer::R2Sent => parts.r2_sent.handle_timeout(),
        Timer::NoRoute | Timer::Unverified => return Err(Outcome::Unresponsive),
        Timer::Retransmit => retransmit(parts, peer)?,
        Timer::Stall if !RECOVERS_QUICKLY => {}
        Timer::Stall => {
            parts.stream.handle_stall();
            probe::send_after_stall(cx, path)?
        }
        Timer::Probe => probe::send_urgent(cx, path)?,
        Timer::IdleProbe => probe::send_idle(cx, path.route(), peer.persistent)?,
        Timer::MtuRound => path.route_mut().mtu_mut().handle_timeout(),
        Timer::DataAck => keepalives.request_dummy(),
        Timer::Keepalive => keepalives.request_keepalive(cx.host),
        Timer::RelayKeepalive | Timer::Registration | Timer::Permissions if !CAN_TRAVERSE => {}
        Timer::RelayKeepalive => {
            let path = path.relay_keepalive_path(cx.host);
            keepalives.learn_timeout(cx.host, cx.channel.peer, cx.liveness);
            keepalives.send_notify(cx.host, cx.channel, path)?;
        }
        Timer::DelayedDummy => keepalives.release_delayed_dummy(),
        Timer::Registration => {
            let is_learning = peer.keepalive == Keepalive::Auto;
            let test = is_learning.then(|| keepalives.request_idle_test(cx.host, cx.channel.peer));
            registration::send_request(cx, path, test.flatten())?
        }
        Timer::Permissions => registration::send_permissions(cx, path.route())?,
        Timer::Grant => registration::publish_grant(cx, path.route()),
        Timer::Path(PathTimer::FirstPath) => return Err(Outcome::NoPath),
        Timer::Path(timer) => path.handle_timeout(timer, cx)?,
    }
    Ok(())
}

fn poll(
    task: Task,
    parts: &mut Parts<'_>,
    peer: &PeerConfig,
    has_new_path: &mut bool,
) -> Result<(), Outcome> {
    let Parts { cx, path, r2_sent, .. } = parts;
    let updates = cx.channel.profile().updates();
    match task {
        Task::RefreshPath => *has_new_path = path.refresh(cx, peer),
        Task::Renew => {
            if updates == Updates::Bare
                && (path.has_pending_move()
                    || cx.outbox.has_used_ids_of_one_byte()
                    || is_due(cx.keys.rekey_deadline(cx.host), cx.host.now))
            {
                return Err(Outcome::Replace(CloseReason::Renewed));
            }
        }
        Task::SendPathUpdates => path.send_pending(cx, r2_sent.is_over())?,
        Task::RequestPermission => path.request_permission(cx.host, cx.keys),
        Task::SendPieces => pieces::send_pending(parts, &mut None)?,
        Task::SendRekey => {
            let is_on_its_way = match updates {
                Updates::All => cx.outbox.has(Purpose::Rekey),
                _ => cx.outbox.has_spi_offer(),
            };
            if cx.keys.awaits_ack() && !is_on_its_way {
                parts.send(&mut parts.cx.new_update(), Purpose::Rekey, Delivery::VITAL)?;
            }
        }
        Task::CancelRegistration if !CAN_TRAVERSE => {}
        Task::CancelRegistration => registration::send_cancellation(cx, path.route())?,
        Task::ProbeAfterResume => {
            // While we slept, the peer may have dropped the association and a NAT its mapping.
            if cx.liveness.has_resumed(cx.host.network.resumes()) {
                probe::send_quick(cx, path);
            }
        }
        Task::SendOtherUpdates if r2_sent.is_over() && !cx.keys.awaits_first_kem() => {
            send_other_updates(parts)?
        }
        Task::SendOtherUpdates => {}
    }
    Ok(())
}

fn send_other_updates(Parts { cx, path, inner, .. }: &mut Parts<'_>) -> Result<(), Error> {
    path.check_spares(cx)?;
    let new_update = || cx.channel.start(cx.host, PacketType::UPDATE);
    if let Some(mut update) = cx.registrar.take_new_offer(&cx.host.registry, new_update) {
        cx.send(path.route().paths(), &mut update, Purpose::Offer, Delivery::NORMAL)?;
    }
    inner.send_pending(cx, path.route().paths())?;
    path.route_mut().probe_mtu(cx)
}

fn retransmit(Parts { cx, path, .. }: &mut Parts<'_>, peer: &PeerConfig) -> Result<(), Outcome> {
    while let Some(timeout) = cx.outbox.next_timeout(cx.host.now, path.route().paths()) {
        match timeout {
            Timeout::Resend(request, is_suspect) => path.retransmit(cx, peer, &request, is_suspect),
            Timeout::GiveUp(Request { purpose, delivery, .. }) => {
                path.handle_loss(purpose);
                if delivery.is_vital_on(path.route().paths()) {
                    return Err(Outcome::Unresponsive);
                }
                if purpose == Purpose::Permit {
                    cx.host.servers.renew_now(cx.host.now);
                }
            }
        }
    }
    Ok(())
}

/// A relay and its client may use NOTIFY alone.
fn keepalive_interval(parts: &Parts<'_>, peer: &PeerConfig) -> Option<Duration> {
    let Parts { cx, path, keepalives, .. } = parts;
    let is_relay = cx.requester.is_relay_client() || cx.registrar.relays();
    let interval =
        peer.keepalive.interval(peer.persistent || path.needs_keepalive()).filter(|_| !is_relay)?;
    Some(match peer.keepalive {
        Keepalive::Auto if CAN_TRAVERSE => {
            keepalives.shorten(cx.host, path.route().current(), interval)
        }
        _ => interval,
    })
}

fn idle_probe_deadline(parts: &Parts<'_>, peer: &PeerConfig) -> Option<Instant> {
    let Parts { cx, keepalives, .. } = parts;
    let answers = keepalive_interval(parts, peer).filter(|_| peer.persistent);
    let is_expected = cx.registrar.expects_client(&cx.host.registry, cx.liveness.last_heard())
        || keepalives.is_peer_sending();
    let expected = answers
        .map(keepalive::answer_interval)
        .or(is_expected.then_some(keepalive::EXPECTED_WITHIN));
    let has_data_since = |at| cx.liveness.carried_data_since(at);
    earliest([
        cx.liveness.idle_deadline(parts.rtt(), expected, peer.persistent),
        cx.outbox.round_trips().refresh_deadline(parts.route().current(), has_data_since),
    ])
}
