//! Taking up the former process's associations, and noting ours for the next one.

use std::collections::HashMap;
use std::time::Duration;

use hip_config::Config;
use hip_config::restart::{Contents, FormerPeer, RestartFile};
use hip_tunnel::filter::{Flow, SHORT_LIFETIME};
use hip_wire::{Endpoint, Event, Hit, InnerAddresses, Instant, State, placeholder};
use tracing::warn;

/// The least time between two writes, and what each line adds to it.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
const INTERVAL_PER_LINE: Duration = Duration::from_micros(500);
/// So many former peers are called at once. One that is silent gives up its place after a while.
const MAX_CALLS: usize = 16;
const CALL_TIME: Duration = Duration::from_millis(200);

/// The default value stores nothing.
#[derive(Default)]
pub(crate) struct Restart {
    file: Option<RestartFile>,
    /// Those that are still to be called, the next one last.
    former: Vec<FormerPeer>,
    /// Those that are being called, each with the end of its turn.
    calls: Vec<(FormerPeer, Instant)>,
    write_at: Option<Instant>,
    not_before: Instant,
    has_failed: bool,
}

/// What the former process leaves to the other parts.
#[derive(Default)]
pub(crate) struct Inherited {
    pub(crate) leases: HashMap<Hit, InnerAddresses>,
    pub(crate) flows: Vec<Flow>,
}

impl Restart {
    pub(crate) fn load(config: &Config, own: Hit) -> (Self, Inherited) {
        let file = RestartFile::of(config, own);
        let read = |file: &RestartFile| file.read().inspect_err(|error| warn!("{error:#}")).ok();
        let Contents { peers, leases, flows } = file.as_ref().and_then(read).unwrap_or_default();
        let inherited = Inherited { leases: leases.into_iter().collect(), flows };
        (Self { file, former: peers, ..Self::default() }, inherited)
    }

    /// The next former peer whose turn has come.
    pub(crate) fn next_call(&mut self, now: Instant, endpoint: &Endpoint) -> Option<FormerPeer> {
        let is_connecting = |hit| matches!(endpoint.state(hit), State::I1Sent | State::I2Sent);
        self.calls.retain(|&(peer, until)| now < until && is_connecting(peer.hit));
        if self.former.is_empty() {
            self.former = Vec::new();
        }
        let peer = self.former.pop_if(|_| self.calls.len() < MAX_CALLS)?;
        self.calls.push((peer, now + CALL_TIME));
        Some(peer)
    }

    pub(crate) fn note_change(&mut self) {
        self.write_at = self.file.as_ref().map(|_| self.not_before);
    }

    pub(crate) fn handle_event(&mut self, event: &Event) {
        if let Event::Established { .. }
        | Event::Closed { .. }
        | Event::ClientChanged { .. }
        | Event::InnerAddressesGranted { .. }
        | Event::PathChanged { is_verified: true, .. } = event
        {
            self.note_change();
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let turn = self.calls.first().filter(|_| !self.former.is_empty()).map(|&(_, until)| until);
        turn.into_iter().chain(self.write_at).min()
    }

    pub(crate) fn is_write_due(&self, now: Instant) -> bool {
        self.write_at.is_some_and(|at| at <= now)
    }

    pub(crate) fn write(&mut self, now: Instant, endpoint: &Endpoint, rest: Inherited) {
        let Some(file) = &self.file else { return };
        let mut peers = self.former.clone();
        peers.extend(self.calls.iter().map(|&(peer, _)| peer));
        peers.retain(|peer| endpoint.status(peer.hit).is_none());
        for hit in endpoint.associated() {
            let Some(path) = endpoint.status(hit).map(|status| status.path) else { continue };
            let (transport, remote, is_client) =
                (path.transport, path.remote, endpoint.is_client(hit));
            // A client's WebSocket ends with us, and it then calls again.
            if !(is_client && placeholder::is_any(remote.ip())) {
                peers.push(FormerPeer { hit, transport, remote, is_client });
            }
        }
        let lines = (peers.len() + rest.flows.len()) as u32;
        // The file's age then tells the next process whether such flows have expired.
        let has_short_flows = rest.flows.iter().any(|flow| !flow.is_tcp());
        self.write_at = has_short_flows.then_some(now + SHORT_LIFETIME / 2);
        let leases = rest.leases.into_iter().collect();
        let outcome = file.write(&Contents { peers, leases, flows: rest.flows });
        if let (Err(error), false) = (&outcome, self.has_failed) {
            warn!("{error:#}; after a restart, peers will be slow to reconnect");
        }
        self.has_failed = outcome.is_err();
        self.not_before = now + WRITE_INTERVAL + INTERVAL_PER_LINE * lines;
    }

    /// For the shutdown, whose closes the file must not follow.
    pub(crate) fn finish(&mut self) {
        *self = Self::default();
    }
}
