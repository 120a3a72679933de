//! From the endpoint's events to keys and paths.

use hip_esp::Error;
use hip_wire::{Event, Hit};

use super::send::{Sender, send_dummy};
use super::shared::Context;
use crate::sa::OutboundSa;
use crate::{Egress, Output, Rejection};

/// Gives the event back unless it was for the tunnel alone.
pub(super) fn handle(
    cx: &mut Context<impl Output>,
    sender: &mut Sender,
    event: Event,
    interface: u32,
) -> Result<Option<Event>, Error> {
    let shared = &mut *cx.shared;
    match event {
        Event::Transmit(transmit) => cx.out.send_control(transmit, interface),
        Event::InstallInbound { peer, keys, .. } => {
            shared.sas.install_inbound(peer, keys, shared.filter.rules_for(peer))?
        }
        Event::RemoveInbound { spi, .. } => shared.sas.remove_inbound(spi),
        Event::InstallOutbound { peer, keys, .. } => {
            shared.sas.install_outbound(peer, keys, shared.filter.rules_for(peer))?;
            sender.retry_keys(cx, peer);
        }
        Event::SendDummy { peer, .. } => send_dummy(cx, peer, &[]),
        Event::Relay(rules) if cfg!(feature = "relay") => shared.relay.update(cx.now, rules),
        event => {
            follow_association(cx, sender, &event, interface);
            return Ok(Some(event));
        }
    }
    Ok(None)
}

fn follow_association(
    cx: &mut Context<impl Output>,
    sender: &mut Sender,
    event: &Event,
    interface: u32,
) {
    match *event {
        Event::PathChanged { peer, path, is_verified, mtu, is_watched, .. } => {
            let egress = path.map(|path| Egress { path, interface });
            update_path(cx, sender, peer, |sa| {
                sa.set_path(egress, is_verified, mtu);
                sa.set_watched(is_watched);
            });
        }
        Event::Credit { peer, bytes, .. } => {
            update_path(cx, sender, peer, |sa| sa.add_credit(bytes))
        }
        Event::Failed { peer, .. } => sender.reject(cx, peer, Rejection::Unreachable),
        Event::Closed { peer, .. } => {
            cx.shared.sas.remove_outbound(peer);
            // What waited for the old association must now ask for a new one.
            sender.retry_path(cx, peer);
            sender.retry_keys(cx, peer);
        }
        _ => {}
    }
}

/// Changes a peer's path, and tries again what waits for it.
fn update_path(
    cx: &mut Context<impl Output>,
    sender: &mut Sender,
    peer: Hit,
    change: impl FnOnce(&mut OutboundSa),
) {
    let Some(sa) = cx.shared.sas.outbound(peer) else { return };
    change(sa);
    if cfg!(feature = "resend") {
        sa.resend(cx.out);
    }
    if sa.has_path() {
        sender.retry_path(cx, peer);
    }
}
