//! Asking a gateway for inner addresses, and giving them. docs/gateway.md has the specification.

use super::Session;
use super::outbox::{Effort, Purpose};
use crate::Error;
use crate::codec::packet::{Packet, PacketType};
use crate::codec::param::{InnerAddresses, InnerGrant, InnerRequest};
use crate::endpoint::Event;
use crate::endpoint::host::Host;
use crate::endpoint::timing::RESPONSE_TIMEOUT;
use crate::network::is_locator;

#[derive(Default)]
pub(super) struct Inner {
    /// What the peer has yet to acknowledge.
    request: Option<InnerAddresses>,
    grant: Option<InnerAddresses>,
    /// The id of the UPDATE whose grant is in force.
    latest_grant: Option<u32>,
}

impl Inner {
    pub(super) fn acknowledged(&mut self, purpose: Purpose) {
        *if purpose == Purpose::InnerGrant { &mut self.grant } else { &mut self.request } = None;
    }
}

impl Session {
    pub(in crate::endpoint) fn request_inner_addresses(&mut self, wish: InnerAddresses) {
        self.outbox.cancel(|purpose| purpose == Purpose::InnerRequest);
        self.inner.request = Some(wish);
    }

    pub(in crate::endpoint) fn grant_inner_addresses(&mut self, addresses: InnerAddresses) {
        self.outbox.cancel(|purpose| purpose == Purpose::InnerGrant);
        self.inner.grant = Some(addresses);
    }

    pub(super) fn pursue_inner_addresses(&mut self, host: &mut Host) -> Result<(), Error> {
        let Inner { request, grant, .. } = self.inner;
        for (purpose, owed) in [(Purpose::InnerRequest, request), (Purpose::InnerGrant, grant)] {
            let Some(addresses) = owed.filter(|_| !self.outbox.has(|other| other == purpose))
            else {
                continue;
            };
            let mut update = self.channel.start(host, PacketType::UPDATE);
            match purpose {
                Purpose::InnerGrant => update.push(&InnerGrant(addresses)),
                _ => update.push(&InnerRequest(addresses)),
            };
            self.send_reliably(host, &mut update, purpose, Effort::Patience(RESPONSE_TIMEOUT))?;
        }
        Ok(())
    }

    /// The parameters are not critical, so one that we cannot read counts as absent.
    pub(super) fn take_inner_addresses(&mut self, host: &mut Host, update: &Packet<'_>, id: u32) {
        let peer = self.channel.peer;
        let usable = |all: InnerAddresses| all.iter().filter(|&one| is_locator(one)).collect();
        if let Ok(Some(InnerRequest(wish))) = update.get() {
            host.events.push(Event::InnerAddressesRequested { peer, wish: usable(wish) });
        }
        let is_outdated =
            self.inner.latest_grant.is_some_and(|last| last.wrapping_sub(id) < 1 << 31);
        if let (Ok(Some(InnerGrant(addresses))), false) = (update.get(), is_outdated) {
            self.inner.latest_grant = Some(id);
            host.events.push(Event::InnerAddressesGranted { peer, addresses: usable(addresses) });
        }
    }
}
