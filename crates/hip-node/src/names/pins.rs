//! Peers that are known by a DNS name alone. The first good answer gives the HIT for good.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use hip_config::state::State;
use hip_config::{Peer, ordered};
use hip_control::call::Reply;
use hip_control::journal::{self, Journal, Severity};
use hip_control::protocol::{PeerStatus, Refusal, Reloaded};
use hip_wire::{DropReason, Hit};
use tokio::task::AbortHandle;

use super::hip_record;
use super::queries::{Limits, Queries};
use crate::peers::{Peers, absence, note_change};
use crate::store::Store;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// The peers whose HIT we do not have yet.
pub(crate) struct Pins {
    by_name: HashMap<String, Unpinned>,
    queries: Queries<Answer>,
}

struct Unpinned {
    peer: Peer,
    error: Option<String>,
    retry: Duration,
    query: Option<AbortHandle>,
    /// The clients that have asked to connect.
    waiters: Vec<Reply>,
}

pub(crate) struct Answer(Box<Peer>, Result<Hit, String>);

impl Pins {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { by_name: HashMap::new(), queries: Queries::new(limits) }
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.by_name.clear();
    }

    pub(crate) fn status(&self) -> impl Iterator<Item = PeerStatus> {
        let mut all = Vec::from_iter(self.by_name.values());
        ordered::sort_by_key(&mut all, |&unpinned| &unpinned.peer.name);
        all.into_iter().map(|unpinned| PeerStatus {
            name: Some(unpinned.peer.name.clone()),
            state: hip_wire::State::Unassociated.to_string(),
            presence: absence(&unpinned.peer),
            last_error: unpinned.error.clone(),
            ..PeerStatus::default()
        })
    }

    /// Takes the unpinned peers of a new config, and asks for each one's HIT.
    pub(crate) fn replace(
        &mut self,
        new: Vec<Peer>,
        peers: &Peers,
        state: &State,
        report: &mut Reloaded,
    ) {
        let mut old = std::mem::take(&mut self.by_name);
        for peer in new {
            let (name, before) = (peer.name.clone(), old.remove(&peer.name));
            let is_changed = note_change(report, before.as_ref().map(|before| &before.peer), &peer);
            let fresh = || Unpinned {
                peer,
                error: None,
                retry: FIRST_RETRY,
                query: None,
                waiters: Vec::new(),
            };
            self.by_name.insert(name.clone(), before.filter(|_| !is_changed).unwrap_or_else(fresh));
            self.query(&name, Duration::ZERO, peers, state);
        }
        report.removed.extend(ordered::distinct(old.into_keys()));
    }

    /// Asks again at once, for a client that wants to connect.
    pub(crate) fn query_for(&mut self, name: &str, waiter: Reply, peers: &Peers, state: &State) {
        if let Some(unpinned) = self.by_name.get_mut(name) {
            unpinned.waiters.push(waiter);
        }
        self.query(name, Duration::ZERO, peers, state);
    }

    pub(crate) async fn next_answer(&mut self) -> Option<Answer> {
        self.queries.next_answer().await
    }

    /// Returns a peer that is pinned now, with its HIT and the clients that wait to connect to it.
    pub(crate) fn handle_answer(
        &mut self,
        Answer(peer, found): Answer,
        own: Hit,
        peers: &Peers,
        store: &mut Store,
        journal: &mut Journal<DropReason>,
    ) -> Option<(Hit, Peer, Vec<Reply>)> {
        let (name, dns) = (&peer.name, peer.dns.as_deref().unwrap_or_default());
        let found = found.and_then(|hit| match peers.name(hit) {
            Some(other) => {
                Err(format!("{dns} has the HIT {hit}, which the peer {other} has already"))
            }
            None if hit == own => Err(format!("{dns} has this host's own HIT")),
            None => Ok(hit),
        });
        let unpinned = self.by_name.get_mut(name).filter(|unpinned| unpinned.peer == *peer)?;
        let waiters = std::mem::take(&mut unpinned.waiters);
        let error = match found {
            Ok(hit) => {
                self.by_name.remove(name);
                let in_use: HashSet<&str> =
                    peers.named().filter_map(|(_, peer)| peer.dns.as_deref()).collect();
                store.update(|state| state.pin(dns, hit, &in_use));
                let span =
                    if store.problem().is_some() { "until a restart" } else { "from now on" };
                let message = format!("{dns} has this HIT, and DNS cannot change it {span}");
                journal.publish(Severity::Info, "pinned", Some((hit, Some(name))), message);
                return Some((hit, *peer, waiters));
            }
            Err(error) => error,
        };
        for reply in waiters {
            reply.refuse(Refusal { error: error.clone(), stage: Some("dns".into()) });
        }
        let delay = unpinned.retry;
        unpinned.retry = (delay * 2).min(LONGEST_RETRY);
        if unpinned.error.replace(error.clone()) != unpinned.error {
            let mut event = journal::event("dns-failed", None, error);
            event.name = Some(name.clone());
            journal.publish_event(Severity::Warning, event);
        }
        self.query(name, delay, peers, store.state());
        None
    }

    /// Replaces the peer's last query.
    fn query(&mut self, name: &str, delay: Duration, peers: &Peers, state: &State) {
        let Some(unpinned) = self.by_name.get_mut(name) else { return };
        let (peer, pinned) = (unpinned.peer.clone(), state.hit_of(&unpinned.peer));
        let route = self.queries.route_for(&peer, peers);
        let query = self.queries.start(delay, route, async move {
            let dns = peer.dns.as_deref().unwrap_or_default();
            let found = match pinned {
                // It clashes with another peer's, and DNS has no say in that.
                Some(hit) => Ok(hit),
                None => hip_record::fetch(dns, None, route).await.map(|(hit, _)| hit),
            };
            Answer(Box::new(peer), found)
        });
        unpinned.query.replace(query).iter().for_each(AbortHandle::abort);
    }
}

impl Drop for Unpinned {
    fn drop(&mut self) {
        self.query.iter().for_each(AbortHandle::abort);
        for reply in self.waiters.drain(..) {
            reply.refuse("a reload has changed this peer; try again".to_owned());
        }
    }
}
