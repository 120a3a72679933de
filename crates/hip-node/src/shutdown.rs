//! The order in which associations close before a node stops.

use std::time::Duration;

use hip_wire::{Endpoint, Hit, Instant, State};

/// In a restart, all other peers' traffic waits this long for one that is silent. A peer that misses its
/// CLOSE finds out as after a crash.
const TIMEOUT: Duration = Duration::from_millis(200);

pub(crate) struct Shutdown {
    deadline: Instant,
    /// They go last, since they may carry the other peers' CLOSE.
    servers: Vec<Hit>,
}

pub(crate) enum Step {
    Wait,
    Close(Vec<Hit>),
    Stop,
}

impl Shutdown {
    /// Also returns the peers to close first.
    pub(crate) fn begin(now: Instant, peers: Vec<Hit>, endpoint: &Endpoint) -> (Self, Vec<Hit>) {
        let (servers, others): (Vec<Hit>, Vec<Hit>) =
            peers.into_iter().partition(|&peer| endpoint.registration(peer).is_some());
        let timeout = if servers.is_empty() { TIMEOUT } else { TIMEOUT / 2 };
        (Self { deadline: now + timeout, servers }, others)
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.deadline
    }

    pub(crate) fn next_step(&mut self, now: Instant, endpoint: &Endpoint) -> Step {
        let is_closing = endpoint.associated().any(|peer| endpoint.state(peer) == State::Closing);
        if is_closing && now < self.deadline {
            return Step::Wait;
        }
        if self.servers.is_empty() {
            return Step::Stop;
        }
        self.deadline = now + TIMEOUT / 2;
        Step::Close(std::mem::take(&mut self.servers))
    }
}
