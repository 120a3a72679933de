//! Closing every association before we exit.

use std::time::Duration;

use hip_wire::{Accept, Hit, Instant, State};
use tracing::info;

use super::Daemon;
use hip_control::clock;

/// Long enough to send a lost CLOSE once more.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Shutdown {
    pub(super) deadline: Instant,
    /// They go last, since they may carry the other peers' CLOSE.
    servers: Vec<Hit>,
}

impl Daemon {
    pub(super) fn begin_shutdown(&mut self) -> Shutdown {
        info!("shutting down");
        self.supervisor.stopping();
        self.control_socket = None;
        self.unpinned.clear();
        self.tunnels.stop_storing();
        let (servers, others): (Vec<Hit>, Vec<Hit>) = self
            .peers
            .hits()
            .into_iter()
            .partition(|&peer| self.endpoint.registration(peer).is_some());
        self.dismiss(others);
        (self.config.protocol.accept, self.feed) = (Accept::Known, None);
        self.refresh_subscribers();
        self.endpoint.set_config(clock::now(), self.config.protocol.clone()).ok();
        let patience = if servers.is_empty() { PATIENCE } else { PATIENCE / 2 };
        Shutdown { deadline: clock::now() + patience, servers }
    }

    /// Returns whether there is nothing left to wait for.
    pub(super) fn advance_shutdown(&mut self, shutdown: &mut Shutdown) -> bool {
        let is_closing =
            self.endpoint.associated().any(|peer| self.endpoint.state(peer) == State::Closing);
        if is_closing && clock::now() < shutdown.deadline {
            return false;
        }
        if shutdown.servers.is_empty() {
            return true;
        }
        shutdown.deadline = clock::now() + PATIENCE / 2;
        self.dismiss(std::mem::take(&mut shutdown.servers));
        self.advance_shutdown(shutdown)
    }

    fn dismiss(&mut self, peers: Vec<Hit>) {
        for peer in peers {
            self.endpoint.remove_peer(clock::now(), peer);
            self.drain_events();
        }
    }
}
