//! Keeping up with the host's network, and with its sleep.

use std::io;
use std::time::Duration;

use hip_service::monitor::Monitor;
use hip_wire::Instant;
use tracing::warn;

use super::Daemon;
use crate::kernel::network::KernelNetwork;
use hip_service::clock;
use hip_service::journal::Importance;

/// A change is acted on at once, and further ones after a pause that grows with the work they cause.
const LEAST_PAUSE: Duration = Duration::from_millis(2);
const PAUSE_PER_ASSOCIATION: Duration = Duration::from_micros(100);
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

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.is_wanted.then_some(self.not_before)
    }
}

/// As when a firewall script flushes the ruleset.
pub(super) async fn table_changed(monitor: Option<&Monitor>) {
    match monitor {
        Some(monitor) => _ = monitor.changed().await,
        None => std::future::pending().await,
    }
}

impl Daemon {
    pub(super) fn refresh_network_if_due(&mut self) {
        if self.refresh.deadline().is_none_or(|at| at > clock::now()) {
            return;
        }
        let pause = LEAST_PAUSE + PAUSE_PER_ASSOCIATION * self.endpoint.associated().count() as u32;
        self.refresh = match self.refresh_network() {
            Ok(()) => Refresh { is_wanted: false, not_before: clock::now() + pause },
            Err(error) => {
                warn!("cannot read the addresses and routes: {error}");
                Refresh { is_wanted: true, not_before: clock::now() + RETRY_PAUSE }
            }
        };
    }

    pub(super) fn refresh_network(&mut self) -> io::Result<()> {
        self.network = KernelNetwork::read(
            &self.config,
            self.interface.as_ref().map(|interface| interface.index),
        )?;
        self.endpoint.set_network(clock::now(), self.network.clone());
        let Some(interface) = &mut self.interface else { return Ok(()) };
        let (range, problem) = (interface.aliases.range(), interface.aliases.problem.clone());
        if let Err(error) = interface.maintain(self.network.inventory(), &self.config) {
            warn!("{error:#}");
        }
        if let Some(new) =
            interface.aliases.problem.as_ref().filter(|&new| Some(new) != problem.as_ref())
        {
            warn!("{new}");
        }
        if interface.aliases.range() != range {
            self.refresh_aliases();
        }
        self.refresh_routes();
        Ok(())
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
