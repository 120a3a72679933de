//! Looking up peers' host names with the system's resolver, away from the main task.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use hip_control::config::Address;
use hip_wire::{Hint, Hit};
use tokio::sync::{Semaphore, mpsc};

use super::Daemon;
use crate::clock;

const MAX_LOOKUPS: usize = 8;
const MAX_ADDRESSES_PER_FAMILY: usize = 4;
/// How old an answer may be when an exchange begins, and while data flows. An idle peer's stays.
pub(super) const BEFORE_EXCHANGE: Duration = Duration::from_secs(1);
pub(super) const WHILE_IN_USE: Duration = Duration::from_secs(60);

pub(super) struct Resolver {
    turns: Arc<Semaphore>,
    sender: mpsc::Sender<Answer>,
    pub(super) answers: mpsc::Receiver<Answer>,
}

pub(super) struct Answer {
    peer: Hit,
    results: Vec<(Address, io::Result<Vec<SocketAddr>>)>,
}

impl Resolver {
    pub(super) fn new() -> Self {
        let (sender, answers) = mpsc::channel(MAX_LOOKUPS);
        Self { turns: Arc::new(Semaphore::new(MAX_LOOKUPS)), sender, answers }
    }

    fn start(&self, peer: Hit, names: Vec<Address>) {
        let (turns, sender) = (self.turns.clone(), self.sender.clone());
        tokio::spawn(async move {
            let _turn = turns.acquire().await;
            let look_up_all =
                move || names.into_iter().map(|name| (name.clone(), look_up(name))).collect();
            let results = tokio::task::spawn_blocking(look_up_all).await.unwrap_or_default();
            sender.send(Answer { peer, results }).await.ok();
        });
    }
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
    pub(super) fn refresh_names(&mut self, peer: Hit, max_age: Duration) {
        let Some(record) = self.peers.get_mut(peer) else { return };
        let names: Vec<Address> = record.names().cloned().collect();
        let is_fresh = record.lookup.answered_at.is_some_and(|at| clock::now() - at < max_age);
        if !names.is_empty() && !is_fresh && !record.lookup.is_running {
            record.lookup.is_running = true;
            self.resolver.start(peer, names);
        }
    }

    pub(super) fn handle_resolution(&mut self, Answer { peer, results }: Answer) {
        let Some(record) = self.peers.get_mut(peer).filter(|record| record.config.is_some()) else {
            return;
        };
        record.lookup.is_running = false;
        if !record.names().eq(results.iter().map(|(name, _)| name)) {
            // A reload changed the names meanwhile.
            return self.refresh_names(peer, Duration::ZERO);
        }
        let lookup = &mut record.lookup;
        lookup.error = None;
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
        if config.addresses.is_empty() {
            self.endpoint.handle_hint(clock::now(), peer, Hint::Unresolved);
        }
        self.endpoint.set_peer(clock::now(), peer, config).ok();
    }
}
