//! Asking a gateway for inner addresses, and giving them. This is an extension of ours.

use super::updates::{Context, Delivery, LatestId, Outbox, Paths, Purpose};
use crate::Error;
use crate::codec::packet::Packet;
use crate::codec::param::{InnerAddresses, InnerGrant, InnerRequest};
use crate::endpoint::Event;
use crate::endpoint::queue::EventQueue;
use crate::network::is_locator;

#[derive(Default)]
pub(super) struct InnerAddressing {
    /// What the peer has yet to acknowledge.
    request: Option<InnerAddresses>,
    grant: Option<InnerAddresses>,
    latest_grant: LatestId,
}

impl InnerAddressing {
    pub(super) fn request(&mut self, outbox: &mut Outbox, wish: InnerAddresses) {
        outbox.cancel(Purpose::InnerRequest);
        self.request = Some(wish);
    }

    pub(super) fn grant(&mut self, outbox: &mut Outbox, addresses: InnerAddresses) {
        outbox.cancel(Purpose::InnerGrant);
        self.grant = Some(addresses);
    }

    /// Sends what is not on its way.
    pub(super) fn send_pending(&self, cx: &mut Context<'_>, paths: Paths) -> Result<(), Error> {
        if let Some(wish) = self.request.filter(|_| !cx.outbox.has(Purpose::InnerRequest)) {
            let mut update = cx.new_update();
            cx.send(
                paths,
                update.push(&InnerRequest(wish)),
                Purpose::InnerRequest,
                Delivery::VITAL,
            )?;
        }
        if let Some(lease) = self.grant.filter(|_| !cx.outbox.has(Purpose::InnerGrant)) {
            let mut update = cx.new_update();
            cx.send(paths, update.push(&InnerGrant(lease)), Purpose::InnerGrant, Delivery::VITAL)?;
        }
        Ok(())
    }

    pub(super) fn handle_ack(&mut self, purpose: Purpose) {
        match purpose {
            Purpose::InnerRequest => self.request = None,
            Purpose::InnerGrant => self.grant = None,
            _ => {}
        }
    }

    /// The parameters are not critical, so one that we cannot read counts as absent.
    pub(super) fn handle_update(&mut self, events: &mut EventQueue, update: &Packet<'_>, id: u32) {
        let peer = update.sender();
        let usable = |all: InnerAddresses| all.iter().filter(|&one| is_locator(one)).collect();
        if let Ok(Some(InnerRequest(wish))) = update.get() {
            events.push(Event::InnerAddressesRequested { peer, wish: usable(wish) });
        }
        if let Ok(Some(InnerGrant(addresses))) = update.get()
            && self.latest_grant.advance(id)
        {
            events.push(Event::InnerAddressesGranted { peer, addresses: usable(addresses) });
        }
    }
}
