//! What a server has granted one client, and to whom it may forward for it.
//!
//! A relay sends only to addresses that have sent to its client through it, so it is no open proxy.

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use super::registry::Registry;
use crate::codec::packet::{Builder, PacketType};
use crate::codec::param::{Permission, RegFailed, RegLifetime, RegRequest, RegResponse};
use crate::endpoint::queue::EventQueue;
use crate::endpoint::timing::SourceLimit;
use crate::endpoint::{Event, Registration, Service};
use crate::relay::Rule;
use crate::table::SmallTable;
use crate::time::earliest;
use crate::{
    DropReason, Hit, Instant, Path, RateLimiter, RegFailure, RegType, RelayRules, Transport,
};

/// RFC 9028 §4.12.1.
const PERMISSION_LIFETIME: Duration = Duration::from_secs(300);
const MAX_PERMITS: usize = 512;
const PERMITS_PER_PEER: usize = 3;
const CONTACT_LIFETIME: Duration = Duration::from_secs(120);
const MAX_CONTACTS: usize = 256;
/// Enough for a check with its repeats, or for a handover.
const REPLIES_PER_PACKET: u8 = 8;

pub(crate) struct Grant {
    /// RVS_HMAC and RELAY_HMAC share a key, so an association keeps to one of them (RFC 9028 §7.8).
    excluded: &'static [RegType],
    services: Vec<(RegType, Instant)>,
    /// When a service last ran out for want of a renewal.
    lapsed_at: Option<Instant>,
    port: Option<u16>,
    permits: Vec<Permit>,
    /// The latest last.
    contacts: Vec<Contact>,
    i1_limit: RateLimiter,
    packet_limit: RateLimiter,
    i1_source_limit: SourceLimit,
    source_limit: SourceLimit,
    /// For the client and the peers that it has permitted, whom strangers must not crowd out.
    own_limit: RateLimiter,
    /// The rules and the quota that the caller was last given.
    published: (Vec<Rule>, Option<u64>),
}

struct Permit {
    permission: Permission,
    /// Known once the peer has sent to the relayed address.
    path: Option<Path>,
    expires: Instant,
}

struct Contact {
    peer: Hit,
    path: Path,
    expires: Instant,
    replies_left: u8,
}

impl Default for Grant {
    fn default() -> Self {
        Self {
            excluded: &[],
            services: Vec::new(),
            lapsed_at: None,
            port: None,
            permits: Vec::new(),
            contacts: Vec::new(),
            i1_limit: RateLimiter::new(Duration::from_millis(50), 100),
            packet_limit: RateLimiter::new(Duration::from_millis(10), 1000),
            i1_source_limit: SourceLimit::new(Duration::from_millis(100), 50),
            source_limit: SourceLimit::new(Duration::from_millis(20), 500),
            own_limit: RateLimiter::new(Duration::from_millis(5), 2000),
            published: (Vec::new(), None),
        }
    }
}

impl Grant {
    pub(crate) fn has(&self, kind: RegType) -> bool {
        self.services.iter().any(|&(granted, _)| granted == kind)
    }

    pub(crate) fn port(&self) -> Option<u16> {
        self.port
    }

    pub(super) fn has_lapsed_since(&self, since: Instant) -> bool {
        self.lapsed_at > Some(since)
    }

    pub(crate) fn relays(&self) -> bool {
        Service::Relay.types().iter().any(|&kind| self.has(kind))
    }

    /// The client is on `path`.
    pub(super) fn status(&self, path: Path) -> Option<Registration> {
        let expires = self.services.iter().map(|&(_, expires)| expires).min()?;
        Some(Registration {
            service: if self.relays() { Service::Relay } else { Service::Rendezvous },
            expires: Some(expires),
            refusal: None,
            reflexive: self.relays().then_some(path.remote),
            relayed: self.port.map(|port| (path.local.unwrap_or([0; 4].into()), port).into()),
        })
    }

    /// Grants, renews, cancels or refuses (RFC 8003 §3.3). The refusals go into `reply`.
    pub(crate) fn decide(
        &mut self,
        now: Instant,
        registry: &Registry,
        (client, arrival): (Hit, Path),
        RegRequest(asked, types): &RegRequest,
        reply: &mut Builder,
    ) -> RegResponse {
        let offer = registry.offer();
        let is_cancellation = *asked == RegLifetime::ZERO;
        let lifetime = if is_cancellation {
            *asked
        } else {
            (*asked).clamp(offer.min_lifetime, offer.max_lifetime)
        };

        let (mut granted, mut refused) = (Vec::new(), SmallTable::<_, Vec<_>>::new());
        // From the top, so that the relay wins if both it and rendezvous are asked for.
        for kind in (0..=u8::MAX).rev().map(RegType).filter(|kind| types.contains(kind)) {
            self.services.retain(|&(old, _)| old != kind);
            let fits = arrival.transport == Transport::Udp || kind == RegType::RENDEZVOUS;
            let failure = match kind {
                _ if is_cancellation => None,
                _ if !registry.serves(client) => Some(RegFailure::CREDENTIALS_REQUIRED),
                _ if !fits || !offer.types.contains(&kind) => Some(RegFailure::UNAVAILABLE),
                _ if self.excluded.contains(&kind) => Some(RegFailure::RENDEZVOUS_WITH_RELAY),
                RegType::CANDIDATE_DISCOVERY => None,
                _ if !registry.has_room_for(client) => Some(RegFailure::INSUFFICIENT_RESOURCES),
                _ => {
                    self.services.push((kind, now + lifetime.duration()));
                    let is_rendezvous = kind == RegType::RENDEZVOUS;
                    let other = if is_rendezvous { Service::Relay } else { Service::Rendezvous };
                    self.excluded = other.types();
                    None
                }
            };
            failure
                .map_or(&mut granted, |failure| refused.entry(failure).or_default())
                .insert(0, kind);
        }
        let relays_data = self.has(RegType::RELAY_UDP_ESP);
        self.port = registry.port_for(client).filter(|_| relays_data);
        for (failure, types) in refused {
            reply.push(&RegFailed(failure, types));
        }
        RegResponse(lifetime, granted)
    }

    /// Ends the services that are not in the offer, and returns them. Takes out of the offer what
    /// this client may not have.
    pub(crate) fn withdraw(&mut self, offered: &mut Vec<RegType>) -> Vec<RegType> {
        offered.retain(|kind| !self.excluded.contains(kind));
        let withdrawn = self.services.extract_if(.., |(kind, _)| !offered.contains(kind));
        withdrawn.map(|(kind, _)| kind).collect()
    }

    pub(crate) fn permit(&mut self, now: Instant, permission: Permission) {
        let path = self.data_path_to(now, permission.peer);
        self.permits.retain(|old| old.permission.outbound_spi != permission.outbound_spi);
        // A peer that rekeys without end must not push the others out.
        let mut same_peer = self
            .permits
            .iter()
            .enumerate()
            .filter(|(_, old)| old.permission.peer == permission.peer);
        let surplus = same_peer.nth_back(PERMITS_PER_PEER - 1).map(|(at, _)| at);
        if let Some(at) = surplus.or((self.permits.len() == MAX_PERMITS).then_some(0)) {
            self.permits.remove(at);
        }
        self.permits.push(Permit { permission, path, expires: now + PERMISSION_LIFETIME });
    }

    /// Applies the client's rate limits to a control packet. `source` is `None` for the client's own.
    pub(crate) fn admit(
        &mut self,
        now: Instant,
        kind: PacketType,
        source: Option<SocketAddr>,
    ) -> Result<(), DropReason> {
        let stranger = source.filter(|&source| self.permitted_path(source).is_none());
        // A permitted address can be forged too, to draw R1s there.
        let i1_source = source.filter(|_| kind == PacketType::I1);
        let allowed = i1_source.is_none_or(|source| self.i1_source_limit.allows(now, source.ip()))
            && match (stranger.map(|source| source.ip()), kind) {
                (None, _) => self.own_limit.allows(now),
                (Some(_), PacketType::I1) => self.i1_limit.allows(now),
                (Some(ip), _) => self.source_limit.allows(now, ip) && self.packet_limit.allows(now),
            };
        allowed.then_some(()).ok_or(DropReason::RateLimited)
    }

    /// Lets the client answer a packet that we relay to it.
    pub(crate) fn note_contact(&mut self, now: Instant, peer: Hit, path: Path, kind: PacketType) {
        // After a restart of ours, a permission comes before its peer does.
        for permit in self.permits.iter_mut().filter(|permit| permit.permission.peer == path.remote)
        {
            permit.path = permit.path.or(path.relay_port.map(|_| path));
        }
        let known = self.contacts.iter().position(|old| (old.peer, old.path) == (peer, path));
        let left = known.map_or(0, |at| self.contacts.remove(at).replies_left);
        self.contacts.retain(|old| old.expires > now);
        if self.contacts.len() == MAX_CONTACTS {
            self.contacts.remove(0);
        }
        let replies_left = left.max(if kind == PacketType::I1 { 1 } else { REPLIES_PER_PACKET });
        self.contacts.push(Contact { peer, path, expires: now + CONTACT_LIFETIME, replies_left });
    }

    /// The path for the client's packet to `address`. A check must take the path that data would.
    pub(crate) fn reply_path(
        &mut self,
        now: Instant,
        peer: Hit,
        address: SocketAddr,
        is_check: bool,
    ) -> Option<Path> {
        let contact = self.contacts.iter_mut().rev().find(|contact| {
            (contact.peer, contact.path.remote) == (peer, address)
                && contact.expires > now
                && contact.replies_left > 0
                && (!is_check || contact.path.relay_port.is_some())
        });
        let Some(contact) = contact else { return self.permitted_path(address) };
        contact.replies_left -= 1;
        Some(contact.path)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let services = self.services.iter().map(|&(_, expires)| Some(expires));
        earliest(services.chain(self.permits.first().map(|oldest| Some(oldest.expires))))
    }

    /// Ends what has expired, and tells the caller what has changed.
    pub(crate) fn publish(
        &mut self,
        now: Instant,
        registry: &mut Registry,
        events: &mut EventQueue,
        client: Hit,
        path: Path,
    ) {
        if self.services.extract_if(.., |(_, expires)| *expires <= now).count() > 0 {
            self.lapsed_at = Some(now);
        }
        self.port = self.port.filter(|_| self.has(RegType::RELAY_UDP_ESP));
        self.permits.retain(|permit| permit.expires > now && self.port.is_some());

        let is_registered = !self.services.is_empty();

        let has_changed =
            if is_registered { registry.enter(client, self.port) } else { registry.leave(client) };
        if has_changed {
            events.push(Event::ClientChanged { peer: client, is_registered });
        }
        let rules = self.permits.iter().filter_map(|permit| {
            let (Permission { inbound_spi, outbound_spi, .. }, far) =
                (permit.permission, permit.path?);
            Some([
                Rule { spi: inbound_spi, from: far, to: path },
                Rule { spi: outbound_spi, from: path, to: far },
            ])
        });
        let rules: Vec<Rule> = rules.flatten().collect();
        let quota = registry.quota();
        if rules != self.published.0 || (!rules.is_empty() && quota != self.published.1) {
            self.published = (rules.clone(), quota);
            events.push(Event::Relay(RelayRules { client, quota, rules }));
        }
    }

    pub(super) fn cancel_all(&mut self) {
        self.services.clear();
    }

    fn permitted_path(&self, address: SocketAddr) -> Option<Path> {
        self.permits.iter().filter_map(|permit| permit.path).find(|path| path.remote == address)
    }

    fn data_path_to(&self, now: Instant, address: SocketAddr) -> Option<Path> {
        let live = self.contacts.iter().rev().filter(|contact| contact.expires > now);
        live.map(|contact| contact.path)
            .find(|path| path.remote == address && path.relay_port.is_some())
            .or_else(|| self.permitted_path(address))
    }
}
