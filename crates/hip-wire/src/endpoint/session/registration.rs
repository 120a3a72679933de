//! A session's share in a registration (RFC 8003 §3): mostly the UPDATEs by which we keep ours with a
//! peer that is our server.

use super::path::{PathManager, Route};
use super::probe;
use super::updates::{Answer, Context, Delivery, Purpose};
use crate::codec::packet::Packet;
use crate::codec::param::DummyAfter;
use crate::endpoint::client::Suspicion;
use crate::endpoint::host::Host;
use crate::{Error, Instant, Path};

pub(super) fn request_deadline(cx: &Context<'_>) -> Option<Instant> {
    let server = cx.host.servers.get(cx.channel.peer)?;
    server.request_deadline().filter(|_| !cx.outbox.has(Purpose::Register))
}

pub(super) fn permissions_deadline(cx: &Context<'_>) -> Option<Instant> {
    let server = cx.host.servers.get(cx.channel.peer)?;
    server.permissions_deadline().filter(|_| !cx.outbox.has(Purpose::Permit))
}

pub(super) fn send_request(
    cx: &mut Context<'_>,
    path: &PathManager,
    test: Option<DummyAfter>,
) -> Result<(), Error> {
    let Some(request) = cx.requester.request(&cx.host.servers) else { return Ok(()) };
    match cx.host.servers.get(cx.channel.peer).and_then(|server| server.suspicion()) {
        Some(Suspicion::StalledStream) => probe::send_after_stall(cx, path)?,
        Some(Suspicion::Silence) if probe::is_useful(path.route(), cx.outbox, true) => {
            probe::send_urgent(cx, path)?
        }
        _ => {}
    }
    let delivery = Delivery { answer: Answer::Nonce, ..Delivery::VITAL };
    let mut update = cx.new_update();
    if let Some(test) = test {
        update.push(&test);
    }
    cx.send(path.route().paths(), update.push(&request), Purpose::Register, delivery).map(drop)
}

pub(super) fn send_permissions(cx: &mut Context<'_>, route: &Route) -> Result<(), Error> {
    let Some(server) = cx.host.servers.get_mut(cx.channel.peer) else { return Ok(()) };
    let due = server.take_due_permissions(cx.host.now);
    // Not vital: a relay drops it if our registration has lapsed, which a renewal repairs.
    cx.send(route.paths(), cx.new_update().push(&due), Purpose::Permit, Delivery::NORMAL).map(drop)
}

/// Cancels a service that the config no longer asks for, if there is one.
pub(super) fn send_cancellation(cx: &mut Context<'_>, route: &Route) -> Result<(), Error> {
    let Some(cancellation) = cx.requester.take_cancellation(&cx.host.servers) else {
        return Ok(());
    };
    cx.outbox.cancel_any(|purpose| matches!(purpose, Purpose::Register | Purpose::Permit));
    let mut update = cx.new_update();
    cx.send(route.paths(), update.push(&cancellation), Purpose::Unregister, Delivery::NORMAL)
        .map(drop)
}

/// For a verified R2 or UPDATE. With `asked_at`, it acknowledges the request that we first sent then.
pub(super) fn handle_response(
    cx: &mut Context<'_>,
    route: &Route,
    (packet, arrival): (&Packet<'_>, Path),
    asked_at: Option<Instant>,
) {
    let Host { now, servers, events, .. } = cx.host;
    if let Some(server) = servers.get_mut(cx.channel.peer) {
        server.set_rtt(cx.outbox.round_trips().get(route.current()));
    }
    cx.requester.handle_response(
        *now,
        servers,
        events,
        packet,
        (route.current(), arrival),
        asked_at,
    );
}

/// Keeps the other associations' view of this server in step with our path to it.
pub(super) fn publish_lease(cx: &mut Context<'_>, route: &Route) {
    let (Host { now, servers, events, network, .. }, server) = (&mut *cx.host, cx.channel.peer);
    let Some(lease) = servers.get(server).and_then(|server| server.lease()) else { return };
    if lease.expires <= *now && !cx.outbox.has(Purpose::Register) {
        servers.end_lease(events, server);
    } else if !cx.outbox.has(Purpose::Announce { is_move: true }) {
        servers.set_path(server, route.current(), network.epoch());
    } else if let Some(server) = servers.get_mut(server) {
        server.begin_move();
    }
}

/// Ends what has expired of the peer's registration with us, and tells the caller what has changed.
pub(super) fn publish_grant(cx: &mut Context<'_>, route: &Route) {
    let Host { now, registry, events, spis, .. } = cx.host;
    cx.registrar.publish(*now, registry, events, route.verified(), &|spi| spis.peer(spi).is_some());
}
