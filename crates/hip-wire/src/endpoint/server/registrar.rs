//! The server's side of a registration (RFC 8003 §3, RFC 9028 §4.1).

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::grant::Grant;
use super::registry::Registry;
use crate::codec::packet::{Builder, Packet};
use crate::codec::param::{
    PeerPermission, RegFrom, RegLifetime, RegRequest, RegResponse, RelayFirst, RelayedAddress,
};
use crate::endpoint::Registration;
use crate::endpoint::config::CAN_SERVE;
use crate::endpoint::queue::EventQueue;
use crate::{DropReason, Hit, Instant, Path, RegType};

/// Bounds the reply.
const MAX_REQUESTS: usize = 4;

/// One session's peer as our client.
pub(crate) struct Registrar {
    client: Hit,
    grant: Option<Box<Grant>>,
    /// The latest offer of ours that the client knows.
    offer_epoch: u64,
}

impl Registrar {
    pub(crate) fn new(
        registry: &Registry,
        client: Hit,
        grant: Option<Box<Grant>>,
        has_old_offer: bool,
    ) -> Self {
        Self {
            client,
            grant,
            offer_epoch: registry.offer_epoch().wrapping_sub(has_old_offer.into()),
        }
    }

    pub(crate) fn grant_mut(&mut self) -> Option<&mut Grant> {
        self.grant.as_deref_mut().filter(|_| CAN_SERVE)
    }

    pub(crate) fn relays(&self) -> bool {
        self.grant.as_deref().is_some_and(Grant::relays)
    }

    pub(crate) fn status(&self, path: Path) -> Option<Registration> {
        self.grant.as_ref()?.status(path)
    }

    /// Whether the peer is a client, or was one when it fell silent.
    pub(crate) fn expects_client(&self, registry: &Registry, last_heard: Instant) -> bool {
        let grant = self.grant.as_ref().filter(|_| CAN_SERVE);
        grant.is_some_and(|it| registry.contains(self.client) || it.has_lapsed_since(last_heard))
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.grant.as_ref()?.deadline()
    }

    /// A permission from a host that has no relayed address ends the UPDATE (RFC 9028 §4.12.1).
    pub(crate) fn read_request(
        &self,
        update: &Packet<'_>,
    ) -> Result<RegistrationRequest, DropReason> {
        let request = RegistrationRequest::read(update)?;
        if request.permissions.is_some() && self.grant.as_deref().and_then(Grant::port).is_none() {
            return Err(DropReason::NotRegistered);
        }
        Ok(request)
    }

    pub(crate) fn answer(
        &mut self,
        now: Instant,
        registry: &Registry,
        request: RegistrationRequest,
        arrival: Path,
        reply: &mut Builder,
    ) {
        request.answer(now, registry, (self.client, arrival), &mut self.grant, reply);
    }

    /// If our offer has changed, an UPDATE that says so and cancels what is no longer in it.
    pub(crate) fn take_new_offer(
        &mut self,
        registry: &Registry,
        new_update: impl FnOnce() -> Builder,
    ) -> Option<Builder> {
        let epoch = registry.offer_epoch();
        if !CAN_SERVE || core::mem::replace(&mut self.offer_epoch, epoch) == epoch {
            return None;
        }
        let (mut offer, mut update) = (registry.offer(), new_update());
        let withdrawn = self.grant_mut().map(|grant| grant.withdraw(&mut offer.types));
        if let Some(types) = withdrawn.filter(|types| !types.is_empty()) {
            update.push(&RegResponse(RegLifetime::ZERO, types));
        }
        update.push(&offer);
        Some(update)
    }

    /// Ends what has expired, and tells the caller what has changed. The client is on `path`.
    pub(crate) fn publish(
        &mut self,
        now: Instant,
        registry: &mut Registry,
        events: &mut EventQueue,
        path: Path,
        is_own_spi: &dyn Fn(u32) -> bool,
    ) {
        let client = self.client;
        if let Some(grant) = self.grant_mut() {
            grant.publish(now, registry, events, (client, path), is_own_spi);
        }
    }

    pub(crate) fn end(
        mut self,
        now: Instant,
        registry: &mut Registry,
        events: &mut EventQueue,
        path: Path,
    ) {
        self.grant_mut().into_iter().for_each(Grant::cancel_all);
        self.publish(now, registry, events, path, &|_| false);
    }
}

/// What an I2 or an UPDATE asks of a server.
pub(crate) struct RegistrationRequest {
    requests: Vec<RegRequest>,
    permissions: Option<PeerPermission>,
}

impl RegistrationRequest {
    pub(crate) fn read(packet: &Packet<'_>) -> Result<Self, DropReason> {
        let requests = match CAN_SERVE {
            true => packet.all().take(MAX_REQUESTS).collect::<Result<_, _>>()?,
            false => Vec::new(),
        };
        Ok(Self { requests, permissions: packet.get()? })
    }

    /// Changes `grant` alone: the rest follows in [`Registrar::publish`].
    pub(crate) fn answer(
        self,
        now: Instant,
        registry: &Registry,
        (client, arrival): (Hit, Path),
        grant: &mut Option<Box<Grant>>,
        reply: &mut Builder,
    ) {
        // As a host that does not know RFC 8003: its parameters are not critical.
        if !CAN_SERVE {
            return;
        }
        let decide = |request| {
            grant.get_or_insert_default().decide(now, registry, (client, arrival), request, reply)
        };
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
                if registry.is_relay_first() {
                    reply.push(&RelayFirst);
                }
            }
            reply.push(&RegResponse(lifetime, types));
        }
        for permission in self.permissions.into_iter().flat_map(|permissions| permissions.0) {
            grant.permit(now, permission);
        }
        let discovers =
            self.requests.iter().any(|request| request.1.contains(&RegType::CANDIDATE_DISCOVERY));
        if discovers || grant.relays() {
            reply.push(&RegFrom(arrival.remote));
        }
    }
}
