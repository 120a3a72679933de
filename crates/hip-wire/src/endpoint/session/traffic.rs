//! What the data path reports of a session's ESP, and what it is told in return.

use super::parts::Parts;
use crate::Path;
use crate::endpoint::{Event, Received, Role, Sent};

pub(super) fn record_sent(parts: &mut Parts<'_>, sent: Sent) {
    let now = parts.cx.host.now;
    parts.cx.liveness.sent_data(now, sent.bytes);
    parts.keepalives.sent_data(now);
    parts.path.record_data(parts.cx.host);
    parts.path.route_mut().mtu_mut().sent(now, sent.longest);
    parts.cx.keys.record_sent(sent.bytes);
}

pub(super) fn record_received(parts: &mut Parts<'_>, received: Received) {
    let (now, rtt) = (parts.cx.host.now, parts.rtt());
    if !parts.change_keys(|keys, host| keys.record_received(host, rtt, received))
        || parts.are_keys_expired()
    {
        return;
    }
    // ESP from our relay does not say where it came from before.
    let current = parts.route().current();
    let is_on_path = received.path == Path { beyond: None, ..current };
    parts.keepalives.received(now, parts.cx.liveness, received.bytes);
    parts.record_heard(if is_on_path { current } else { received.path }, received.bytes);
    let Parts { cx, path, stream, .. } = parts;
    if is_on_path && !cx.liveness.may_predate_hint(now) && !cx.keys.are_nearly_spent() {
        cx.outbox.record_heard(now, path.route().paths());
        path.clear_suspicion();
    }
    if received.bytes > 0 {
        cx.liveness.received_data(now);
        path.record_data(cx.host);
        if path.route().is_watched() {
            stream.received(now);
        }
    }
    if !is_on_path {
        path.handle_off_path_esp(cx, received.path);
    }
}

/// Tells the caller how to send ESP, whether to send a dummy, and that data can flow.
pub(super) fn publish(parts: &mut Parts<'_>, role: Role) {
    if parts.cx.keys.awaits_first_kem() {
        return;
    }
    let (peer, is_working) = (parts.cx.channel.peer, parts.is_working());
    let Parts { cx, path, keepalives, .. } = parts;
    path.route_mut().publish(cx.host, peer, is_working);
    if path.reason().is_some() && keepalives.take_dummy() {
        cx.liveness.sent_anything(cx.host.now);
        cx.host.events.push(Event::SendDummy { peer });
    }
    if is_working && cx.liveness.take_established() {
        cx.host.events.push(Event::Established { peer, role });
    }
}

/// Stops the data and all that is under way, because the peer is unresponsive.
pub(super) fn stop(Parts { cx, path, .. }: &mut Parts<'_>) {
    let peer = cx.channel.peer;
    path.reset(cx.host, cx.outbox);
    cx.host.servers.end_lease(&mut cx.host.events, peer);
    cx.outbox.cancel_any(|_| true);
    if cx.liveness.set_unresponsive(cx.host.now) {
        path.route_mut().publish(cx.host, peer, false);
        cx.host.events.push(Event::Unresponsive { peer, has_route: path.route().has_route() });
    }
}
