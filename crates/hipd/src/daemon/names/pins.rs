//! Peers that are known by a DNS name alone. The first good answer gives the HIT for good.

use std::collections::BTreeSet;
use std::time::Duration;

use hip_config::Peer;
use hip_control::protocol::{PeerStatus, Refusal};
use hip_wire::{Hit, State};
use tokio::task::AbortHandle;

use super::hip_record;
use super::lookup::Answer;
use crate::daemon::Daemon;
use hip_control::journal::{self, Importance};
use hip_control::server::Reply;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// A peer whose HIT we do not have yet.
pub(in crate::daemon) struct Unpinned {
    pub(in crate::daemon) peer: Peer,
    error: Option<String>,
    retry: Duration,
    lookup: Option<AbortHandle>,
    /// The clients that have asked to connect.
    waiters: Vec<Reply>,
}

impl Unpinned {
    pub(in crate::daemon) fn new(peer: Peer) -> Self {
        Self { peer, error: None, retry: FIRST_RETRY, lookup: None, waiters: Vec::new() }
    }

    pub(in crate::daemon) fn status(&self) -> PeerStatus {
        PeerStatus {
            name: Some(self.peer.name.clone()),
            state: State::Unassociated.to_string(),
            last_error: self.error.clone(),
            ..PeerStatus::default()
        }
    }
}

impl Drop for Unpinned {
    fn drop(&mut self) {
        self.lookup.iter().for_each(AbortHandle::abort);
        for reply in self.waiters.drain(..) {
            reply.refuse("a reload has changed this peer; try again".to_owned());
        }
    }
}

impl Daemon {
    /// Replaces the peer's last lookup. `waiter` wants to connect.
    pub(in crate::daemon) fn seek_identity(
        &mut self,
        name: &str,
        delay: Duration,
        waiter: Option<Reply>,
    ) {
        let route = self.unpinned.get(name).map(|unpinned| self.lookup_route(&unpinned.peer));
        let (Some(unpinned), Some(route)) = (self.unpinned.get_mut(name), route) else { return };
        unpinned.waiters.extend(waiter);
        let (peer, pinned) = (unpinned.peer.clone(), self.state.hit_of(&unpinned.peer));
        let lookup = self.lookups.start(delay, route, async move {
            let found = match pinned {
                // It clashes with another peer's, and DNS has no say in that.
                Some(hit) => Ok(hit),
                None => hip_record::fetch(peer.dns.as_deref().unwrap_or_default(), None, route)
                    .await
                    .map(|(hit, _)| hit),
            };
            Answer::Identity(Box::new(peer), found)
        });
        unpinned.lookup.replace(lookup).iter().for_each(AbortHandle::abort);
    }

    pub(super) fn handle_identity(&mut self, peer: Peer, found: Result<Hit, String>) {
        let (name, dns) = (peer.name.clone(), peer.dns.clone().unwrap_or_default());
        let found = found.and_then(|hit| match self.peers.name(hit) {
            Some(other) => {
                Err(format!("{dns} has the HIT {hit}, which the peer {other} has already"))
            }
            None if hit == self.endpoint.hit() => Err(format!("{dns} has this host's own HIT")),
            None => Ok(hit),
        });
        let Some(unpinned) = self.unpinned.get_mut(&name).filter(|unpinned| unpinned.peer == peer)
        else {
            return;
        };
        let waiters = std::mem::take(&mut unpinned.waiters);
        match found {
            Ok(hit) => {
                self.unpinned.remove(&name);
                self.pin(&dns, hit);
                let message = format!("{dns} has this HIT, and DNS cannot change it from now on");
                self.journal.publish(
                    Importance::Notable,
                    "pinned",
                    Some((hit, Some(&name))),
                    message,
                );
                self.configure_peer(hit, peer);
                self.refresh_policy();
                self.refresh_aliases();
                waiters.into_iter().for_each(|reply| self.connect_for(hit, reply));
            }
            Err(error) => {
                for reply in waiters {
                    reply.refuse(Refusal { error: error.clone(), stage: Some("dns".into()) });
                }
                let delay = unpinned.retry;
                unpinned.retry = (delay * 2).min(LONGEST_RETRY);
                if unpinned.error.replace(error.clone()) != unpinned.error {
                    let mut event = journal::event("dns-failed", None, error);
                    event.name = Some(name.clone());
                    self.journal.publish_event(Importance::Trouble, event);
                }
                self.seek_identity(&name, delay, None);
            }
        }
    }

    fn pin(&mut self, dns: &str, hit: Hit) {
        let peers = self.peers.hits().into_iter().filter_map(|hit| self.peers.config(hit));
        let names_in_use: BTreeSet<&str> = peers.filter_map(|peer| peer.dns.as_deref()).collect();
        self.state.pin(dns, hit, &names_in_use);
        self.save_state();
    }
}
