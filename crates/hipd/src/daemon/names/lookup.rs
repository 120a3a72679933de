//! Looking up peers' host names and HIP records, away from the main task.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hip_config::{Address, Peer};
use hip_wire::{Hint, Hit, Instant, State, UDP_PORT};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::AbortHandle;

use super::{Expiring, Route, addresses, hip_record};
use crate::daemon::Daemon;
use hip_control::clock;
use hip_control::journal::Importance;

const MAX_LOOKUPS: usize = 8;
/// How old an answer may be, whatever its TTL, when an exchange begins and while data flows.
pub(in crate::daemon) const BEFORE_EXCHANGE: Duration = Duration::from_secs(1);
pub(in crate::daemon) const WHILE_IN_USE: Duration = Duration::from_secs(60);
/// The least pause between the lookups that a short TTL causes during an association.
const AFTER_EXPIRY: Duration = Duration::from_secs(5);
/// How often to see whether an association still holds an expired answer.
const EXPIRY_RECHECK: Duration = Duration::from_secs(1);

pub(in crate::daemon) struct Lookups {
    turns: Arc<Semaphore>,
    /// Apart, so that lookups which wait for a tunnel do not hold up those which bring it up.
    bypass_turns: Arc<Semaphore>,
    next_expiry: Option<Instant>,
    sender: mpsc::Sender<Answer>,
    pub(in crate::daemon) answers: mpsc::Receiver<Answer>,
}

pub(in crate::daemon) enum Answer {
    Places(Hit, Box<Places>),
    /// For a peer, by its name, whose HIT we do not have.
    Identity(Box<Peer>, Result<Hit, String>),
}

/// The addresses of a peer's own names, or else its HIP record and the addresses of the servers in it.
pub(in crate::daemon) struct Places {
    asked_for: Peer,
    record: Option<Result<Expiring<Vec<Address>>, String>>,
    results: Vec<(Address, io::Result<Expiring<Vec<SocketAddr>>>)>,
}

/// What the lookups for one peer have given. A good answer stays until it expires or is replaced.
#[derive(Default)]
pub(in crate::daemon) struct Lookup {
    names: Vec<Resolved>,
    record_servers: Expiring<Vec<Address>>,
    answered_at: Option<Instant>,
    running: u8,
    pub(in crate::daemon) error: Option<String>,
    pub(in crate::daemon) record_error: Option<String>,
}

struct Resolved {
    name: Address,
    sockets: Expiring<Vec<SocketAddr>>,
    error: Option<String>,
}

impl Lookup {
    pub(in crate::daemon) fn is_needed(peer: &Peer) -> bool {
        peer.dns.is_some() || peer.addresses.iter().chain(&peer.servers).any(is_name)
    }

    pub(in crate::daemon) fn outdate(&mut self, peer: &Peer) {
        self.answered_at = None;
        if peer.dns.is_none() {
            (self.record_servers, self.record_error) = (Expiring::default(), None);
        }
    }

    /// The peer's own addresses and its servers', as they are written.
    pub(in crate::daemon) fn places(&self, peer: &Peer) -> [Vec<Address>; 2] {
        places(peer, &self.record_servers.value)
    }

    pub(in crate::daemon) fn sockets(&self, addresses: &[Address]) -> Vec<SocketAddr> {
        let mut sockets = Vec::new();
        for address in addresses {
            if let Address::Socket(socket) = address {
                sockets.push(*socket);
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

    fn update(&mut self, Places { asked_for, record, results }: Places, now: Instant) {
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
        let wanted = self.places(&asked_for).concat();
        self.names.retain(|known| wanted.contains(&known.name));
        self.error = self.names.iter().find_map(|known| known.error.clone());
        self.answered_at = Some(now);
    }
}

fn is_name(address: &Address) -> bool {
    matches!(address, Address::Name(..))
}

fn places(peer: &Peer, record_servers: &[Address]) -> [Vec<Address>; 2] {
    let own_name = peer.dns.clone().map(|name| Address::Name(name, UDP_PORT));
    [
        peer.addresses.iter().cloned().chain(own_name).collect(),
        [&peer.servers, record_servers].concat(),
    ]
}

impl Lookups {
    pub(in crate::daemon) fn new() -> Self {
        let (sender, answers) = mpsc::channel(MAX_LOOKUPS);
        let [turns, bypass_turns] = [(); 2].map(|()| Arc::new(Semaphore::new(MAX_LOOKUPS)));
        Self { turns, bypass_turns, next_expiry: None, sender, answers }
    }

    /// When to call [`Daemon::expire_names_if_due`].
    pub(in crate::daemon) fn deadline(&self) -> Option<Instant> {
        self.next_expiry
    }

    fn check_expiry_at(&mut self, time: Option<Instant>) {
        self.next_expiry = self.next_expiry.into_iter().chain(time).min();
    }

    pub(super) fn start(
        &self,
        delay: Duration,
        route: Route,
        lookup: impl Future<Output = Answer> + Send + 'static,
    ) -> AbortHandle {
        let turns = if route == Route::Bypass { &self.bypass_turns } else { &self.turns };
        let (turns, sender) = (turns.clone(), self.sender.clone());
        let task = tokio::spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let _turn = turns.acquire().await;
            sender.send(lookup.await).await.ok();
        });
        task.abort_handle()
    }
}

async fn find_own_names(hit: Hit, peer: Peer, route: Route) -> Answer {
    let results = resolve_all(&places(&peer, &[]).concat(), route).await;
    Answer::Places(hit, Box::new(Places { asked_for: peer, record: None, results }))
}

async fn find_servers(hit: Hit, peer: Peer, known: Vec<Address>, route: Route) -> Answer {
    let address = |name: String| Address::Name(name.trim_end_matches('.').into(), UDP_PORT);
    let name = peer.dns.as_deref().unwrap_or_default();
    let record = hip_record::fetch(name, Some(hit), route).await.map(|(_, servers)| Expiring {
        value: servers.value.into_iter().map(address).collect::<Vec<_>>(),
        expires: servers.expires,
    });
    let results = resolve_all(record.as_ref().map_or(&known, |new| &new.value), route).await;
    Answer::Places(hit, Box::new(Places { asked_for: peer, record: Some(record), results }))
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

impl Daemon {
    /// A tunnel cannot carry the lookups that bring it up: those of its peer, with that peer's servers,
    /// and those of the servers through which that peer may have to reach us.
    pub(super) fn lookup_route(&self, peer: &Peer) -> Route {
        let has_routes = |hit| self.peers.config(hit).is_some_and(|peer| !peer.routes.is_empty());
        let serves_tunnels =
            peer.register.is_some() && self.peers.named_hits().into_iter().any(has_routes);
        if !peer.routes.is_empty() || serves_tunnels { Route::Bypass } else { Route::Ordinary }
    }

    /// Looks a peer's names up, unless that was just done or is being done.
    pub(in crate::daemon) fn refresh_names(&mut self, hit: Hit, max_age: Duration) {
        let Some(record) = self.peers.get(hit) else { return };
        let (Some(peer), lookup) = (&record.config, &record.lookup) else { return };
        let is_fresh = || lookup.answered_at.is_some_and(|at| clock::now() - at < max_age);
        if !Lookup::is_needed(peer) || is_fresh() || lookup.running > 0 {
            return;
        }
        let (route, has_record) = (self.lookup_route(peer), peer.dns.is_some());
        self.lookups.start(Duration::ZERO, route, find_own_names(hit, peer.clone(), route));
        // Apart, so that a name server which ignores HIP queries does not delay the addresses.
        if has_record {
            let known = lookup.record_servers.value.clone();
            self.lookups.start(
                Duration::ZERO,
                route,
                find_servers(hit, peer.clone(), known, route),
            );
        }
        if let Some(record) = self.peers.get_mut(hit) {
            record.lookup.running = 1 + u8::from(has_record);
        }
    }

    /// Deletes an idle peer's expired answers. Those of an exchange or an association are looked up
    /// again, and go if that fails: to take them away meanwhile would restart the exchange.
    pub(in crate::daemon) fn expire_names_if_due(&mut self) {
        let now = clock::now();
        if self.lookups.next_expiry.take_if(|at| *at <= now).is_none() {
            return;
        }
        for hit in self.peers.named_hits() {
            let Some(record) = self.peers.get_mut(hit) else { continue };
            let mut next = record.lookup.expiry();
            if next.is_some_and(|at| at <= now) {
                if self.endpoint.state(hit) == State::Unassociated {
                    record.lookup.delete_expired(now);
                    next = record.lookup.expiry();
                    self.endpoint.set_peer(now, hit, record.endpoint_config()).ok();
                } else {
                    next = Some(now + EXPIRY_RECHECK);
                    self.refresh_names(hit, AFTER_EXPIRY);
                }
            }
            self.lookups.check_expiry_at(next);
        }
    }

    pub(in crate::daemon) fn handle_answer(&mut self, answer: Answer) {
        match answer {
            Answer::Places(hit, places) => self.handle_places(hit, *places),
            Answer::Identity(peer, outcome) => self.handle_identity(*peer, outcome),
        }
    }

    fn handle_places(&mut self, hit: Hit, places: Places) {
        let Some(record) = self.peers.get_mut(hit) else { return };
        let lookup = &mut record.lookup;
        lookup.running = lookup.running.saturating_sub(1);
        if record.config.as_ref() != Some(&places.asked_for) {
            // A reload changed the peer meanwhile.
            return self.refresh_names(hit, Duration::ZERO);
        }
        if let Some(Err(error)) = &places.record
            && lookup.record_error.as_ref() != Some(error)
        {
            let peer = Some((hit, Some(places.asked_for.name.as_str())));
            self.journal.publish(Importance::Trouble, "dns-failed", peer, error.clone());
        }
        lookup.update(places, clock::now());
        self.lookups.check_expiry_at(lookup.expiry());
        let is_finished = lookup.running == 0;
        let config = record.endpoint_config();
        if is_finished && config.addresses.is_empty() && config.servers.is_empty() {
            self.endpoint.handle_hint(clock::now(), hit, Hint::Unresolved);
        }
        self.endpoint.set_peer(clock::now(), hit, config).ok();
    }
}
