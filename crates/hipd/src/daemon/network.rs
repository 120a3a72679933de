//! Keeping up with the host's network, and with its sleep.

use std::io;
use std::time::Duration;

use hip_linux::KernelNetwork;
use hip_wire::Instant;
use tracing::warn;

use super::Daemon;
use hip_control::clock;
use hip_control::journal::Importance;

/// A change is acted on at once, and further ones after a pause that grows with the work they cause.
const LEAST_PAUSE: Duration = Duration::from_millis(2);
const PAUSE_PER_ASSOCIATION: Duration = Duration::from_micros(100);
/// Work beyond this, as on a router with many routes, adds its own length to the pause.
const FREE_WORK: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Refresh {
    is_wanted: bool,
    not_before: Instant,
}

impl Refresh {
    pub(super) fn request(&mut self) {
        self.is_wanted = true;
    }

    fn retry(&mut self) {
        *self = Self { is_wanted: true, not_before: clock::now() + RETRY_PAUSE };
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.is_wanted.then_some(self.not_before)
    }
}

impl Daemon {
    pub(super) fn refresh_network_if_due(&mut self) {
        let start = clock::now();
        if self.refresh.deadline().is_none_or(|at| at > start) {
            return;
        }
        self.refresh.is_wanted = false;
        if let Err(error) = self.refresh_network() {
            warn!("cannot read the addresses and routes: {error}");
            self.refresh.retry();
        }
        let work = (clock::now() - start).saturating_sub(FREE_WORK)
            + PAUSE_PER_ASSOCIATION * self.endpoint.associated().count() as u32;
        self.refresh.not_before = self.refresh.not_before.max(clock::now() + LEAST_PAUSE + work);
    }

    pub(super) fn refresh_network(&mut self) -> io::Result<()> {
        self.network = KernelNetwork::read(&self.config)?;
        self.endpoint.set_network(clock::now(), self.network.clone());
        // A move is on its way before the slower work on the kernel begins.
        self.endpoint.handle_timeout(clock::now());
        self.drain_events();
        self.reconcile();
        Ok(())
    }

    /// For whenever our leases or the host's network may have changed.
    pub(super) fn reconcile(&mut self) {
        let Some(kernel) = &mut self.kernel else { return };
        let aliases = kernel.aliases();
        if !kernel.reconcile() {
            self.refresh.retry();
        }
        if kernel.aliases() != aliases {
            self.refresh_aliases();
        }
        self.refresh_routes();
    }

    pub(super) fn handle_resume(&mut self) {
        self.journal.publish(
            Importance::Notable,
            "resumed",
            None,
            "checking each association".into(),
        );
        self.refresh.request();
        self.refresh_network_if_due();
        self.endpoint.handle_resume(clock::now());
    }
}
