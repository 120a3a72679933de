//! Looking up peers' host names and HIP records, away from the main task.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use hip_control::config::{Address, Peer};
use hip_wire::{Hint, Hit, Instant, UDP_PORT};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::AbortHandle;

use super::hip_record;
use crate::daemon::Daemon;
use hip_service::clock;
use hip_service::journal::Importance;

const MAX_LOOKUPS: usize = 8;
const MAX_ADDRESSES_PER_FAMILY: usize = 4;
/// How old an answer may be when an exchange begins, and while data flows. An idle peer's stays.
pub(in crate::daemon) const BEFORE_EXCHANGE: Duration = Duration::from_secs(1);
pub(in crate::daemon) const WHILE_IN_USE: Duration = Duration::from_secs(60);

pub(in crate::daemon) struct Lookups {
    turns: Arc<Semaphore>,
    sender: mpsc::Sender<Answer>,
    pub(in crate::daemon) answers: mpsc::Receiver<Answer>,
}

pub(in crate::daemon) enum Answer {
    Places(Hit, Box<Places>),
    /// For a peer, by its name, whose HIT we do not have.
    Identity(Box<Peer>, Result<Hit, String>),
}

pub(in crate::daemon) struct Places {
    asked_for: Peer,
    record_servers: Vec<Address>,
    record_error: Option<String>,
    results: Vec<(Address, io::Result<Vec<SocketAddr>>)>,
}

/// What the lookups for one peer have given. Each good answer stays until there is a newer one.
#[derive(Default)]
pub(in crate::daemon) struct Lookup {
    answers: Vec<(Address, Vec<SocketAddr>)>,
    record_servers: Vec<Address>,
    answered_at: Option<Instant>,
    is_running: bool,
    pub(in crate::daemon) error: Option<String>,
    pub(in crate::daemon) record_error: Option<String>,
}

impl Lookup {
    pub(in crate::daemon) fn is_needed(peer: &Peer) -> bool {
        peer.dns.is_some() || peer.addresses.iter().chain(&peer.servers).any(is_name)
    }

    pub(in crate::daemon) fn outdate(&mut self, peer: &Peer) {
        self.answered_at = None;
        if peer.dns.is_none() {
            (self.record_servers, self.record_error) = (Vec::new(), None);
        }
    }

    /// The peer's own addresses and its servers', as they are written.
    pub(in crate::daemon) fn places(&self, peer: &Peer) -> [Vec<Address>; 2] {
        places(peer, &self.record_servers)
    }

    pub(in crate::daemon) fn sockets(&self, addresses: &[Address]) -> Vec<SocketAddr> {
        let mut sockets = Vec::new();
        for address in addresses {
            if let Address::Socket(socket) = address {
                sockets.push(*socket);
            }
            let answer = self.answers.iter().find(|(name, _)| name == address);
            sockets.extend(answer.into_iter().flat_map(|(_, found)| found));
        }
        sockets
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
        Self { turns: Arc::new(Semaphore::new(MAX_LOOKUPS)), sender, answers }
    }

    pub(super) fn start(
        &self,
        delay: Duration,
        lookup: impl Future<Output = Answer> + Send + 'static,
    ) -> AbortHandle {
        let (turns, sender) = (self.turns.clone(), self.sender.clone());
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

async fn find_places(hit: Hit, peer: Peer, mut record_servers: Vec<Address>) -> Answer {
    let mut record_error = None;
    if let Some(name) = &peer.dns {
        let address = |name: String| Address::Name(name.trim_end_matches('.').into(), UDP_PORT);
        match hip_record::fetch(name, Some(hit)).await {
            Ok((_, names)) => record_servers = names.into_iter().map(address).collect(),
            Err(error) => record_error = Some(error),
        }
    }
    let names = places(&peer, &record_servers).concat().into_iter().filter(is_name);
    let look_up_all = move || names.map(|name| (name.clone(), look_up(name))).collect();
    let results = tokio::task::spawn_blocking(look_up_all).await.unwrap_or_default();
    Answer::Places(hit, Box::new(Places { asked_for: peer, record_servers, record_error, results }))
}

fn look_up(address: Address) -> io::Result<Vec<SocketAddr>> {
    let Address::Name(name, port) = address else { return Ok(Vec::new()) };
    let found = (name, port).to_socket_addrs()?;
    let usable = found.filter(|socket| {
        !Hit::is_hit(socket.ip()) && !socket.ip().is_multicast() && !socket.ip().is_unspecified()
    });
    let mut sockets: Vec<_> = usable.collect();
    // A server that rotates its answers must not look like a peer that has moved.
    sockets.sort_unstable_by_key(|socket| (socket.is_ipv4(), *socket));
    let first_v4 = sockets.partition_point(SocketAddr::is_ipv6);
    sockets.truncate(first_v4 + MAX_ADDRESSES_PER_FAMILY);
    sockets.drain(MAX_ADDRESSES_PER_FAMILY.min(first_v4)..first_v4);
    if sockets.is_empty() {
        Err(io::Error::other("it has only a HIT, and no ordinary address"))
    } else {
        Ok(sockets)
    }
}

impl Daemon {
    /// Looks a peer's names up, unless that was just done. Only one lookup runs for each peer.
    pub(in crate::daemon) fn refresh_names(&mut self, hit: Hit, max_age: Duration) {
        let Some(record) = self.peers.get_mut(hit) else { return };
        let (Some(peer), lookup) = (&record.config, &mut record.lookup) else { return };
        let is_fresh = || lookup.answered_at.is_some_and(|at| clock::now() - at < max_age);
        if Lookup::is_needed(peer) && !is_fresh() && !lookup.is_running {
            lookup.is_running = true;
            self.lookups.start(
                Duration::ZERO,
                find_places(hit, peer.clone(), lookup.record_servers.clone()),
            );
        }
    }

    pub(in crate::daemon) fn handle_answer(&mut self, answer: Answer) {
        match answer {
            Answer::Places(hit, places) => self.handle_places(hit, *places),
            Answer::Identity(peer, outcome) => self.handle_identity(*peer, outcome),
        }
    }

    fn handle_places(&mut self, hit: Hit, places: Places) {
        let Places { asked_for, record_servers, record_error, results } = places;
        let Some(record) = self.peers.get_mut(hit) else { return };
        let lookup = &mut record.lookup;
        lookup.is_running = false;
        if record.config.as_ref() != Some(&asked_for) {
            // A reload changed the peer meanwhile.
            return self.refresh_names(hit, Duration::ZERO);
        }
        if let Some(error) = record_error.clone().filter(|_| record_error != lookup.record_error) {
            self.journal.publish(
                Importance::Trouble,
                "dns-failed",
                Some((hit, Some(&asked_for.name))),
                error,
            );
        }
        (lookup.record_servers, lookup.record_error, lookup.error) =
            (record_servers, record_error, None);
        let mut old = std::mem::take(&mut lookup.answers);
        for (name, result) in results {
            match result {
                Ok(sockets) => lookup.answers.push((name, sockets)),
                Err(error) => {
                    lookup.error = Some(format!("cannot resolve {name}: {error}"));
                    lookup.answers.extend(old.extract_if(.., |(known, _)| *known == name));
                }
            }
        }
        lookup.answered_at = Some(clock::now());
        let config = record.endpoint_config();
        if config.addresses.is_empty() && config.servers.is_empty() {
            self.endpoint.handle_hint(clock::now(), hit, Hint::Unresolved);
        }
        self.endpoint.set_peer(clock::now(), hit, config).ok();
    }
}
