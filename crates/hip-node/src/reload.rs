//! A reload: plan all that can fail, compare the peers, and only then apply the difference.

use std::collections::HashMap;

use anyhow::Result;
use hip_config::leases::LeaseFile;
use hip_config::state::State;
use hip_config::{Config, Peer, ordered};
use hip_control::protocol::Reloaded;
use hip_tunnel::OwnHits;
use hip_wire::{Endpoint, Hit};

use crate::keylog::KeyLog;
use crate::peers::Peers;
use crate::subscribers::Subscribers;
use crate::{compat, names, port_mapping, websockets};

/// A new config for a running node.
pub struct Reload {
    /// The settings that only a restart can change must be as they were.
    pub config: Config,
    /// The keys of such settings that the user has changed, for the report.
    pub needs_restart: Vec<String>,
}

/// What a new config needs, opened and not in use yet. Dropping it leaves the node as it was.
pub(crate) struct Plan {
    pub(crate) keylog: Option<KeyLog>,
    pub(crate) subscribers: Subscribers,
    /// For a host that becomes a gateway.
    pub(crate) leases: Option<LeaseFile>,
}

impl Plan {
    pub(crate) fn new(
        new: &Config,
        old: &Config,
        own: OwnHits,
        endpoint: &Endpoint,
        subscribers: &Subscribers,
    ) -> Result<Self> {
        own.all().try_for_each(|hit| new.check_own_hit(hit))?;
        names::ensure_supported(new)?;
        websockets::ensure_supported(new)?;
        port_mapping::ensure_supported(new)?;
        compat::ensure_supported(new, old)?;
        endpoint.check_config(&new.protocol)?;
        State::load(new)?;
        let is_new_gateway = new.gateway.is_some() && old.gateway.is_none();
        Ok(Self {
            leases: is_new_gateway.then(|| LeaseFile::load(new)).transpose()?,
            keylog: new.keylog.as_deref().map(KeyLog::open).transpose()?,
            subscribers: subscribers.restart(new)?,
        })
    }
}

/// How the peers of a config differ from those in force.
pub(crate) struct PeerChanges {
    pub(crate) removed: Vec<Hit>,
    /// New or changed. Servers come last, so that the old ones have made room for them.
    pub(crate) configured: Vec<(Hit, Peer)>,
    /// All whose HIT is yet to be found.
    pub(crate) unpinned: Vec<Peer>,
    /// Of the peers whose HIT is known.
    pub(crate) report: Reloaded,
}

impl PeerChanges {
    pub(crate) fn compare(mut wanted: Vec<Peer>, peers: &Peers, state: &State, own: Hit) -> Self {
        // A HIT in the config wins over a pinned one.
        ordered::sort_by_key(&mut wanted, |peer| peer.hit.is_none());
        let (mut known, mut unpinned) = (HashMap::new(), Vec::new());
        for peer in wanted {
            match state.hit_of(&peer).filter(|hit| *hit != own && !known.contains_key(hit)) {
                Some(hit) => _ = known.insert(hit, peer),
                None => unpinned.push(peer),
            }
        }
        let mut removed = peers.named_hits();
        removed.retain(|hit| !known.contains_key(hit));
        let labels = removed.iter().map(|&hit| peers.label(hit)).collect();
        let mut report = Reloaded { removed: labels, ..Reloaded::default() };
        let mut configured: Vec<(Hit, Peer)> = known.into_iter().collect();
        ordered::sort_by(&mut configured, |(_, a), (_, b)| {
            (a.register.is_some(), &a.name).cmp(&(b.register.is_some(), &b.name))
        });
        configured
            .retain(|(hit, peer)| crate::peers::note_change(&mut report, peers.config(*hit), peer));
        Self { removed, configured, unpinned, report }
    }
}
