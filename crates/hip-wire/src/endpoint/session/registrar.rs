//! The server's side of a registration (RFC 8003 §3, RFC 9028 §4.1).

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::Session;
use super::outbox::{Effort, Purpose};
use crate::codec::packet::{Builder, Packet, PacketType};
use crate::codec::param::{
    PeerPermission, RegFrom, RegLifetime, RegRequest, RegResponse, RelayedAddress,
};
use crate::endpoint::config::CAN_SERVE;
use crate::endpoint::host::Host;
use crate::endpoint::server::Grant;
use crate::endpoint::server::Registry;
use crate::endpoint::timing::RESPONSE_TIMEOUT;
use crate::{DropReason, Error, Hit, Path, RegType};

/// Bounds the reply.
const MAX_REQUESTS: usize = 4;

/// What an I2 or an UPDATE asks of a server.
pub(in crate::endpoint) struct Petition {
    requests: Vec<RegRequest>,
    permissions: Option<PeerPermission>,
}

impl Petition {
    pub(in crate::endpoint) fn read(packet: &Packet<'_>) -> Result<Self, DropReason> {
        let requests = packet.all().take(MAX_REQUESTS).collect::<Result<_, _>>()?;
        Ok(Self { requests, permissions: packet.get()? })
    }

    /// A permission from a host that has no relayed address ends the UPDATE (RFC 9028 §4.12.1).
    pub(super) fn admit(self, grant: Option<&Grant>) -> Result<Self, DropReason> {
        let is_idle = self.permissions.is_some() && grant.and_then(Grant::port).is_none();
        if is_idle { Err(DropReason::NotRegistered) } else { Ok(self) }
    }

    /// Changes `grant` alone: the rest follows in [`Session::publish_grant`].
    pub(in crate::endpoint) fn answer(
        self,
        host: &Host,
        (client, arrival): (Hit, Path),
        grant: &mut Option<Box<Grant>>,
        reply: &mut Builder,
    ) {
        // As a host that does not know RFC 8003: its parameters are not critical.
        if !CAN_SERVE {
            return;
        }
        let decide =
            |request| grant.get_or_insert_default().decide(host, (client, arrival), request, reply);
        let mut responses: Vec<RegResponse> = self.requests.iter().map(decide).collect();
        let Some(grant) = grant else { return };
        // There may be only one (RFC 8003 §4.4), and a grant matters more than a cancellation.
        let has_grant = responses
            .iter()
            .any(|response| response.0 != RegLifetime::ZERO && !response.1.is_empty());
        responses.retain(|response| {
            (response.0 != RegLifetime::ZERO) == has_grant && !response.1.is_empty()
        });
        if let Some(lifetime) = responses.iter().map(|response| response.0).min() {
            let types: Vec<RegType> =
                responses.into_iter().flat_map(|response| response.1).collect();
            if let Some(port) = grant.port().filter(|_| types.contains(&RegType::RELAY_UDP_ESP)) {
                reply.push(&RelayedAddress((arrival.local.unwrap_or([0; 4].into()), port).into()));
            }
            reply.push(&RegResponse(lifetime, types));
        }
        for permission in self.permissions.into_iter().flat_map(|permissions| permissions.0) {
            grant.permit(host.now, permission);
        }
        let discovers =
            self.requests.iter().any(|request| request.1.contains(&RegType::CANDIDATE_DISCOVERY));
        if discovers || grant.relays() {
            reply.push(&RegFrom(arrival.remote));
        }
    }
}

impl Session {
    pub(super) fn relays_for_peer(&self) -> bool {
        self.grant.as_deref().is_some_and(Grant::relays)
    }

    /// Tells a relay's client where we see it, in an UPDATE that goes on `path`.
    pub(super) fn reflect_address(&self, update: &mut Builder, path: Path) {
        if self.relays_for_peer() {
            update.push(&RegFrom(path.remote));
        }
    }

    pub(in crate::endpoint) fn publish_grant(&mut self, host: &mut Host) {
        let (client, path) = (self.channel.peer, self.route.verified_path);
        if CAN_SERVE && let Some(grant) = &mut self.grant {
            grant.publish(host, client, path);
        }
    }

    /// Tells the peer when our offer has changed, and cancels what is no longer in it.
    pub(super) fn pursue_offer(&mut self, host: &mut Host) -> Result<(), Error> {
        let epoch = host.registry.offer_epoch;
        if !CAN_SERVE || core::mem::replace(&mut self.offer_epoch, epoch) == epoch {
            return Ok(());
        }
        let mut offer = Registry::offer(&host.config);
        let mut update = self.channel.start(host, PacketType::UPDATE);
        let withdrawn =
            self.grant.as_mut().map_or_else(Vec::new, |grant| grant.withdraw(&mut offer.types));
        if !withdrawn.is_empty() {
            update.push(&RegResponse(RegLifetime::ZERO, withdrawn));
        }
        self.send_reliably(
            host,
            update.push(&offer),
            Purpose::Offer,
            Effort::Patience(RESPONSE_TIMEOUT),
        )
        .map(drop)
    }
}
