//! Looking up peers' host names and HIP records, away from the node's task.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hip_config::{Address, Peer};
use hip_control::clock;
use hip_control::journal::{Journal, Severity};
use hip_wire::{DropReason, Endpoint, Hint, Hit, Instant, PeerConfig, State, UDP_PORT};

use super::queries::{Limits, Queries, Route};
use super::{Expiring, addresses, hip_record};
use crate::peers::Peers;

/// How old an answer may be, whatever its TTL, when an exchange begins and while data flows.
pub(crate) const BEFORE_EXCHANGE: Duration = Duration::from_secs(1);
pub(crate) const WHILE_IN_USE: Duration = Duration::from_secs(60);
/// The least pause between the lookups that a short TTL causes during an association.
const AFTER_EXPIRY: Duration = Duration::from_secs(5);
/// How often to see whether an association still holds an expired answer.
const EXPIRY_RECHECK: Duration = Duration::from_secs(1);

/// The lookups of the peers that have names among their addresses.
pub(crate) struct Lookups {
    by_peer: HashMap<Hit, Lookup>,
    queries: Queries<Box<Answer>>,
    next_expiry: Option<Instant>,
}

/// The addresses of a peer's own names, or else its HIP record and the addresses of the servers in it.
pub(crate) struct Answer {
    hit: Hit,
    asked_for: Peer,
    record: Option<Result<Expiring<Vec<Address>>, String>>,
    results: Vec<(Address, io::Result<Expiring<Vec<SocketAddr>>>)>,
}

/// What the lookups for one peer have given. A good answer stays until it expires or is replaced.
#[derive(Default)]
struct Lookup {
    names: Vec<Resolved>,
    record_servers: Expiring<Vec<Address>>,
    answered_at: Option<Instant>,
    running: u8,
    record_error: Option<String>,
}

struct Resolved {
    name: Address,
    sockets: Expiring<Vec<SocketAddr>>,
    error: Option<String>,
}

impl Lookup {
    fn endpoint_config(&self, peer: &Peer) -> PeerConfig {
        let mut config = PeerConfig::default();
        [config.addresses, config.servers] =
            places(peer, &self.record_servers.value).map(|places| self.sockets(&places));
        (config.await_addresses, config.register) = (has_names(peer), peer.register);
        (config.transport, config.persistent) = (peer.transport, peer.persistent);
        (config.keepalive, config.compat) = (peer.keepalive, peer.compat);
        config.post_quantum = peer.post_quantum;
        config
    }

    fn sockets(&self, addresses: &[Address]) -> Vec<SocketAddr> {
        let mut sockets = Vec::new();
        for address in addresses {
            match address {
                Address::Socket(socket) => sockets.push(*socket),
                Address::WebSocket(url) if cfg!(feature = "websocket") => {
                    sockets.push(url.placeholder())
                }
                _ => {}
            }
            let answer = self.names.iter().find(|known| known.name == *address);
            sockets.extend(answer.into_iter().flat_map(|known| &known.sockets.value));
        }
        sockets
    }

    fn expiry(&self) -> Option<Instant> {
        let names = self.names.iter().filter_map(|known| known.sockets.expires);
        names.chain(self.record_servers.expires).min()
    }

    /// RFC 8005 §4.2.
    fn delete_expired(&mut self, now: Instant) {
        self.record_servers.clear_if_expired(now);
        self.names.iter_mut().for_each(|known| known.sockets.clear_if_expired(now));
        self.answered_at = None;
    }

    fn update(&mut self, Answer { asked_for, record, results, .. }: Answer, now: Instant) {
        match record {
            Some(Ok(servers)) => (self.record_servers, self.record_error) = (servers, None),
            Some(Err(error)) => {
                self.record_servers.clear_if_expired(now);
                self.record_error = Some(error);
            }
            None => {}
        }
        for (name, result) in results {
            let old = self.names.extract_if(.., |known| known.name == name).next();
            let error =
                result.as_ref().err().map(|error| format!("cannot resolve {name}: {error}"));
            let sockets = result.unwrap_or_else(|_| {
                let mut sockets = old.map(|old| old.sockets).unwrap_or_default();
                sockets.clear_if_expired(now);
                sockets
            });
            self.names.push(Resolved { name, sockets, error });
        }
        let wanted = places(&asked_for, &self.record_servers.value).concat();
        self.names.retain(|known| wanted.contains(&known.name));
        self.answered_at = Some(now);
    }
}

fn has_names(peer: &Peer) -> bool {
    let is_name = |address: &Address| matches!(address, Address::Name(..));
    peer.dns.is_some() || peer.addresses.iter().chain(&peer.servers).any(is_name)
}

fn places(peer: &Peer, record_servers: &[Address]) -> [Vec<Address>; 2] {
    let own_name = peer.dns.clone().map(|name| Address::Name(name, UDP_PORT));
    [
        peer.addresses.iter().cloned().chain(own_name).collect(),
        [&peer.servers, record_servers].concat(),
    ]
}

impl Lookups {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { by_peer: HashMap::new(), queries: Queries::new(limits), next_expiry: None }
    }

    /// Takes a new or changed peer.
    pub(crate) fn configure(&mut self, hit: Hit, peer: &Peer) {
        if !has_names(peer) {
            return self.remove(hit);
        }
        let lookup = self.by_peer.entry(hit).or_default();
        lookup.answered_at = None;
        if peer.dns.is_none() {
            (lookup.record_servers, lookup.record_error) = (Expiring::default(), None);
        }
    }

    /// The peer as the endpoint needs it, with names replaced by their last answers.
    pub(crate) fn endpoint_config(&self, hit: Hit, peer: &Peer) -> PeerConfig {
        self.by_peer.get(&hit).unwrap_or(&Lookup::default()).endpoint_config(peer)
    }

    pub(crate) fn remove(&mut self, hit: Hit) {
        self.by_peer.remove(&hit);
    }

    /// The peer's own addresses and its servers', as they are written.
    pub(crate) fn places(&self, hit: Hit, peer: &Peer) -> [Vec<Address>; 2] {
        places(peer, self.by_peer.get(&hit).map_or(&[], |lookup| &lookup.record_servers.value))
    }

    /// Why one of the peer's names has no address.
    pub(crate) fn error(&self, hit: Hit) -> Option<&String> {
        self.by_peer.get(&hit)?.names.iter().find_map(|known| known.error.as_ref())
    }

    pub(crate) fn record_error(&self, hit: Hit) -> Option<&String> {
        self.by_peer.get(&hit)?.record_error.as_ref()
    }

    /// When to call [`Lookups::expire_if_due`].
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.next_expiry
    }

    /// Looks a peer's names up, unless that was just done or is being done.
    pub(crate) fn refresh(&mut self, hit: Hit, peers: &Peers, max_age: Duration) {
        let Some((lookup, peer)) = self.by_peer.get_mut(&hit).zip(peers.config(hit)) else {
            return;
        };
        if lookup.answered_at.is_some_and(|at| clock::now() - at < max_age) || lookup.running > 0 {
            return;
        }
        let route = self.queries.route_for(peer, peers);
        self.queries.start(Duration::ZERO, route, find_own_names(hit, peer.clone(), route));
        // Apart, so that a name server which ignores HIP queries does not delay the addresses.
        if peer.dns.is_some() {
            let known = lookup.record_servers.value.clone();
            self.queries.start(
                Duration::ZERO,
                route,
                find_servers(hit, peer.clone(), known, route),
            );
        }
        lookup.running = 1 + u8::from(peer.dns.is_some());
    }

    /// Deletes an idle peer's expired answers. Those of an exchange or an association are looked up
    /// again, and go if that fails: to take them away meanwhile would restart the exchange.
    pub(crate) fn expire_if_due(&mut self, peers: &Peers, endpoint: &mut Endpoint) {
        let now = clock::now();
        if self.next_expiry.take_if(|at| *at <= now).is_none() {
            return;
        }
        for (hit, peer) in peers.named() {
            let Some(lookup) = self.by_peer.get_mut(&hit) else { continue };
            let mut next = lookup.expiry();
            if next.is_some_and(|at| at <= now) {
                if endpoint.state(hit) == State::Unassociated {
                    lookup.delete_expired(now);
                    next = lookup.expiry();
                    let config = peers.add_last_addresses(hit, lookup.endpoint_config(peer));
                    endpoint.set_peer(now, hit, config).ok();
                } else {
                    next = Some(now + EXPIRY_RECHECK);
                    self.refresh(hit, peers, AFTER_EXPIRY);
                }
            }
            self.next_expiry = self.next_expiry.into_iter().chain(next).min();
        }
    }

    pub(crate) async fn next_answer(&mut self) -> Option<Box<Answer>> {
        self.queries.next_answer().await
    }

    pub(crate) fn handle_answer(
        &mut self,
        answer: Box<Answer>,
        peers: &Peers,
        endpoint: &mut Endpoint,
        journal: &mut Journal<DropReason>,
    ) {
        let (hit, now) = (answer.hit, clock::now());
        let Some((lookup, peer)) = self.by_peer.get_mut(&hit).zip(peers.config(hit)) else {
            return;
        };
        lookup.running = lookup.running.saturating_sub(1);
        if *peer != answer.asked_for {
            // A reload changed the peer meanwhile.
            return self.refresh(hit, peers, Duration::ZERO);
        }
        if let Some(Err(error)) = &answer.record
            && lookup.record_error.as_ref() != Some(error)
        {
            journal.publish(
                Severity::Warning,
                "dns-failed",
                Some((hit, Some(&peer.name))),
                error.clone(),
            );
        }
        lookup.update(*answer, now);
        self.next_expiry = self.next_expiry.into_iter().chain(lookup.expiry()).min();
        let config = peers.add_last_addresses(hit, lookup.endpoint_config(peer));
        if lookup.running == 0 && config.addresses.is_empty() && config.servers.is_empty() {
            endpoint.handle_hint(now, hit, Hint::Unresolved);
        }
        endpoint.set_peer(now, hit, config).ok();
    }
}

async fn find_own_names(hit: Hit, peer: Peer, route: Route) -> Box<Answer> {
    let results = resolve_all(&places(&peer, &[]).concat(), route).await;
    Box::new(Answer { hit, asked_for: peer, record: None, results })
}

async fn find_servers(hit: Hit, peer: Peer, known: Vec<Address>, route: Route) -> Box<Answer> {
    let address = |name: String| Address::Name(name.trim_end_matches('.').into(), UDP_PORT);
    let name = peer.dns.as_deref().unwrap_or_default();
    let record = hip_record::fetch(name, Some(hit), route).await.map(|(_, servers)| Expiring {
        value: servers.value.into_iter().map(address).collect::<Vec<_>>(),
        expires: servers.expires,
    });
    let results = resolve_all(record.as_ref().map_or(&known, |new| &new.value), route).await;
    Box::new(Answer { hit, asked_for: peer, record: Some(record), results })
}

async fn resolve_all(
    places: &[Address],
    route: Route,
) -> Vec<(Address, io::Result<Expiring<Vec<SocketAddr>>>)> {
    let mut results = Vec::new();
    for place in places {
        if let Address::Name(name, port) = place {
            // Boxed, so that a lookup which waits for its turn takes little memory.
            results.push((place.clone(), Box::pin(addresses::find(name, *port, route)).await));
        }
    }
    results
}
