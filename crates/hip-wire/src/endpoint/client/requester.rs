//! What one session has asked of its peer as a server (RFC 8003 §3).

use alloc::vec::Vec;

use super::server::Response;
use super::servers::Servers;
use crate::codec::packet::{Packet, PacketType};
use crate::codec::param::{RegLifetime, RegRequest};
use crate::endpoint::Service;
use crate::endpoint::queue::EventQueue;
use crate::{Hit, Instant, Path, RegType};

pub(crate) struct Requester {
    server: Hit,
    /// What the server may hold for us, and by which types we asked for it.
    registered: Option<(Service, Vec<RegType>)>,
    /// The first service that we asked for, to which this session must keep (RFC 9028 §7.8).
    first_service: Option<Service>,
}

impl Requester {
    pub(crate) fn new(server: Hit) -> Self {
        Self { server, registered: None, first_service: None }
    }

    pub(crate) fn is_relay_client(&self) -> bool {
        matches!(self.registered, Some((Service::Relay, _)))
    }

    pub(crate) fn can_request(&self, service: Service) -> bool {
        self.first_service.is_none_or(|first| first == service)
    }

    /// Our REG_REQUEST, which then counts as sent.
    pub(crate) fn request(&mut self, servers: &Servers) -> Option<RegRequest> {
        let server = servers.get(self.server)?;
        let request = server.request();
        self.registered = Some((server.service(), request.1.clone()));
        self.first_service.get_or_insert(server.service());
        Some(request)
    }

    /// Cancels a service that the config no longer asks for.
    pub(crate) fn take_cancellation(&mut self, servers: &Servers) -> Option<RegRequest> {
        let wanted = servers.get(self.server).map(|server| server.service());
        let (_, types) = self.registered.take_if(|(old, _)| Some(*old) != wanted)?;
        Some(RegRequest(RegLifetime::ZERO, types))
    }

    /// Takes what a verified R2 or UPDATE says of our registration.
    ///
    /// `paths` are the one in use and the packet's. With `asked_at`, it answers our request of that time.
    pub(crate) fn handle_response(
        &mut self,
        now: Instant,
        servers: &mut Servers,
        events: &mut EventQueue,
        packet: &Packet<'_>,
        paths: (Path, Path),
        asked_at: Option<Instant>,
    ) {
        // In that case our I2 held a request.
        if packet.kind() == PacketType::R2
            && servers.get(self.server).is_some_and(|it| it.is_on_offer())
        {
            self.request(servers);
        }
        match servers.handle_response(now, events, packet, paths, asked_at) {
            Some(Response::Granted) => _ = self.request(servers),
            Some(Response::Refused) => self.registered = None,
            None => {}
        }
    }
}
