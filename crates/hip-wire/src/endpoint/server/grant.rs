//! What a server has granted one client, and to whom it may forward for it.
//!
//! A relay sends only to addresses that have sent to its client through it, so it is no open proxy.

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use super::registry::Registry;
use crate::codec::packet::{Builder, Packet, PacketType};
use crate::codec::param::{ParamType, Permission, RegFailed, RegLifetime, RegRequest, RegResponse};
use crate::endpoint::queue::EventQueue;
use crate::endpoint::timing::SourceLimit;
use crate::endpoint::{Event, Registration, Service};
use crate::relay::Rule;
use crate::table::SmallTable;
use crate::time::earliest;
use crate::{
    DropReason, Hit, Instant, Path, RateLimiter, RegFailure, RegType, RelayRules, Transmit,
    Transport,
};

/// RFC 9028 §4.12.1.
const PERMISSION_LIFETIME: Duration = Duration::from_secs(300);
/// After a move, ESP from the address before passes for this long, which spans a round of checks.
const OVERLAP: Duration = Duration::from_secs(10);
const MAX_PERMITS: usize = 512;
const PERMITS_PER_PEER: usize = 3;
const CONTACT_LIFETIME: Duration = Duration::from_secs(120);
const MAX_CONTACTS: usize = 256;
/// Enough for a check with its repeats, or for a handover.
const REPLIES_PER_PACKET: u8 = 8;
const MAX_HELD: usize = 32;
/// By then the Initiator has asked for another R2.
const HOLD_LIMIT: Duration = Duration::from_secs(5);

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
    /// The latest last.
    held: Vec<HeldR2>,
    i1_limit: RateLimiter,
    packet_limit: RateLimiter,
    i1_source_limit: SourceLimit,
    source_limit: SourceLimit,
    /// For the client and the peers that it has permitted, whom strangers must not crowd out.
    own_limit: RateLimiter,
    client_path: Option<Path>,
    former_client_path: FormerPath,
    /// The rules and the quota that the caller was last given.
    published: (Vec<Rule>, Option<u64>),
}

struct Permit {
    permission: Permission,
    /// Known once the peer has sent to the relayed address.
    path: Option<Path>,
    former_path: FormerPath,
    expires: Instant,
}

/// The path that a sender has left, and until when its ESP may still come that way.
#[derive(Clone, Copy, Default)]
struct FormerPath(Option<(Path, Instant)>);

struct Contact {
    peer: Hit,
    path: Path,
    expires: Instant,
    replies_left: u8,
    /// A packet with RELAY_FIRST has come this way.
    is_relay_first: bool,
}

/// It invites ESP on this SPI, and so waits for the permission that the client sends along with it.
struct HeldR2 {
    inbound_spi: u32,
    transmit: Transmit,
    expires: Instant,
}

impl FormerPath {
    fn note_move(&mut self, now: Instant, from: Option<Path>, to: Option<Path>) {
        if let Some(from) = from.filter(|&from| Some(from) != to) {
            self.0 = Some((from, now + OVERLAP));
        }
    }

    fn deadline(&self) -> Option<Instant> {
        self.0.map(|(_, until)| until)
    }

    fn expire(&mut self, now: Instant) {
        self.0.take_if(|(_, until)| *until <= now);
    }

    /// The rule for the path in use, and the same for this one. Another client may take the latter over.
    fn widen(self, rule: Rule) -> impl Iterator<Item = Rule> {
        let former = self.0.map(|(from, _)| Rule { from, is_outbound: false, ..rule });
        former.into_iter().chain([rule])
    }
}

impl Permit {
    fn is_relay_first(&self) -> bool {
        self.permission.relayed.port() == 0
    }
}

impl Contact {
    /// Whether ESP may go this way, by our extension or else by the RFC.
    fn takes_data(&self, is_relay_first: bool) -> bool {
        if is_relay_first { self.is_relay_first } else { self.path.relay_port.is_some() }
    }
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
            held: Vec::new(),
            i1_limit: RateLimiter::new(Duration::from_millis(50), 100),
            packet_limit: RateLimiter::new(Duration::from_millis(10), 1000),
            i1_source_limit: SourceLimit::new(Duration::from_millis(100), 50),
            source_limit: SourceLimit::new(Duration::from_millis(20), 500),
            own_limit: RateLimiter::new(Duration::from_millis(5), 2000),
            client_path: None,
            former_client_path: FormerPath::default(),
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
        let (former_path, expires) = (FormerPath::default(), now + PERMISSION_LIFETIME);
        let mut permit = Permit { permission, path: None, former_path, expires };
        permit.path = self.data_path_for(now, &permit);
        let is_replaced = |old: &mut Permit| old.permission.outbound_spi == permission.outbound_spi;
        for old in self.permits.extract_if(.., is_replaced) {
            permit.former_path = old.former_path;
            permit.former_path.note_move(now, old.path, permit.path);
        }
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
        self.permits.push(permit);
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

    /// Lets the client answer a packet that we relay to it. Returns whether that changes the rules.
    pub(crate) fn note_contact(
        &mut self,
        now: Instant,
        packet: &Packet<'_>,
        path: Path,
        is_relay_first: bool,
    ) -> bool {
        let peer = packet.sender();
        let known = self.contacts.iter().position(|old| (old.peer, old.path) == (peer, path));
        let old = known.map(|at| self.contacts.remove(at));
        self.contacts.retain(|old| old.expires > now);
        if self.contacts.len() == MAX_CONTACTS {
            self.contacts.remove(0);
        }
        let replies = if packet.kind() == PacketType::I1 { 1 } else { REPLIES_PER_PACKET };
        let contact = Contact {
            peer,
            path,
            expires: now + CONTACT_LIFETIME,
            replies_left: old.as_ref().map_or(replies, |old| old.replies_left.max(replies)),
            is_relay_first: is_relay_first || old.is_some_and(|old| old.is_relay_first),
        };
        // After a restart of ours, a permission comes before its peer does.
        let mut has_changed = false;
        for permit in &mut self.permits {
            if (permit.path, permit.permission.peer) == (None, path.remote)
                && contact.takes_data(permit.is_relay_first())
            {
                (permit.path, has_changed) = (Some(path), true);
            }
        }
        self.contacts.push(contact);
        has_changed
    }

    /// The path for the client's packet to `address`. A check must take the path that data would.
    pub(crate) fn reply_path(
        &mut self,
        now: Instant,
        packet: &Packet<'_>,
        address: SocketAddr,
        is_check: bool,
    ) -> Option<Path> {
        let is_relay_first = packet.has(ParamType::RELAY_FIRST);
        let contact = self.contacts.iter_mut().rev().find(|contact| {
            (contact.peer, contact.path.remote) == (packet.receiver(), address)
                && contact.expires > now
                && contact.replies_left > 0
                && (!(is_check || is_relay_first) || contact.takes_data(is_relay_first))
        });
        let Some(contact) = contact else { return self.permitted_path(address) };
        contact.replies_left -= 1;
        Some(contact.path)
    }

    /// Gives an R2 back if the ESP that it invites may pass, and otherwise keeps it until then.
    pub(crate) fn hold_r2(
        &mut self,
        now: Instant,
        inbound_spi: u32,
        transmit: Transmit,
    ) -> Option<Transmit> {
        if self.is_permitted(inbound_spi) {
            return Some(transmit);
        }
        self.held.retain(|old| old.inbound_spi != inbound_spi);
        if self.held.len() == MAX_HELD {
            self.held.remove(0);
        }
        self.held.push(HeldR2 { inbound_spi, transmit, expires: now + HOLD_LIMIT });
        None
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let services = self.services.iter().map(|&(_, expires)| Some(expires));
        let permits =
            self.permits.iter().flat_map(|it| [Some(it.expires), it.former_path.deadline()]);
        earliest(services.chain(permits).chain([self.former_client_path.deadline()]))
    }

    /// Ends what has expired, and tells the caller what has changed.
    pub(crate) fn publish(
        &mut self,
        now: Instant,
        registry: &mut Registry,
        events: &mut EventQueue,
        (client, path): (Hit, Path),
        is_own_spi: &dyn Fn(u32) -> bool,
    ) {
        if self.services.extract_if(.., |(_, expires)| *expires <= now).count() > 0 {
            self.lapsed_at = Some(now);
        }
        self.port = self.port.filter(|_| self.has(RegType::RELAY_UDP_ESP));
        self.permits.retain(|permit| permit.expires > now && self.port.is_some());
        self.permits.iter_mut().for_each(|permit| permit.former_path.expire(now));
        self.former_client_path.note_move(now, self.client_path.replace(path), Some(path));
        self.former_client_path.expire(now);

        let is_registered = !self.services.is_empty();

        let has_changed =
            if is_registered { registry.enter(client, self.port) } else { registry.leave(client) };
        if has_changed {
            events.push(Event::ClientChanged { peer: client, is_registered });
        }
        let rules = self.permits.iter().filter_map(|permit| {
            let (Permission { inbound_spi, outbound_spi, .. }, far) =
                (permit.permission, permit.path?);
            // The control port also gets the ESP that is for this host.
            let is_ours =
                is_own_spi(outbound_spi) || (far.relay_port.is_none() && is_own_spi(inbound_spi));
            let inbound = Rule { spi: inbound_spi, from: far, to: path, is_outbound: false };
            let outbound = Rule { spi: outbound_spi, from: path, to: far, is_outbound: true };
            (!is_ours).then(|| {
                permit.former_path.widen(inbound).chain(self.former_client_path.widen(outbound))
            })
        });
        let rules: Vec<Rule> = rules.flatten().collect();
        let quota = registry.quota();
        if rules != self.published.0 || (!rules.is_empty() && quota != self.published.1) {
            self.published = (rules.clone(), quota);
            events.push(Event::Relay(RelayRules { client, quota, rules }));
        }
        for held in core::mem::take(&mut self.held) {
            if self.is_permitted(held.inbound_spi) {
                events.transmit(held.transmit);
            } else if held.expires > now {
                self.held.push(held);
            }
        }
    }

    pub(super) fn cancel_all(&mut self) {
        self.services.clear();
    }

    fn permitted_path(&self, address: SocketAddr) -> Option<Path> {
        self.permits.iter().filter_map(|permit| permit.path).find(|path| path.remote == address)
    }

    fn is_permitted(&self, inbound_spi: u32) -> bool {
        self.permits.iter().any(|permit| permit.permission.inbound_spi == inbound_spi)
    }

    fn data_path_for(&self, now: Instant, permit: &Permit) -> Option<Path> {
        let (address, is_relay_first) = (permit.permission.peer, permit.is_relay_first());
        let contacts = self.contacts.iter().rev();
        let contacts = contacts.filter(|it| it.expires > now && it.takes_data(is_relay_first));
        let earlier = self.permits.iter().filter(|old| old.is_relay_first() == is_relay_first);
        let mut paths = contacts.map(|it| it.path).chain(earlier.filter_map(|old| old.path));
        paths.find(|path| path.remote == address)
    }
}
