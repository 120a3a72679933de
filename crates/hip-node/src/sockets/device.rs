//! The driver's device: the stack, which has nothing to set up but its leases.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use hip_config::Config;
use hip_control::protocol::Host;

use super::Shared;
use crate::{Assigned, Device, HostNetworks};

/// Fills in what only the program around the node knows.
pub(super) type Describe = Box<dyn Fn(&mut Host) + Send>;

pub(super) struct StackDevice {
    shared: Arc<Shared>,
    /// None: the stack is on no network but its peers'.
    networks: HostNetworks,
    describe: Describe,
}

impl StackDevice {
    pub(super) fn new(shared: Arc<Shared>, describe: Describe) -> Self {
        Self { shared, networks: HostNetworks::default(), describe }
    }
}

impl Device for StackDevice {
    fn reconfigure(&mut self, config: &Config, assigned: Assigned<'_>) -> Result<()> {
        let lessors = config.peers.iter().filter(|peer| peer.takes_lease).filter_map(|it| it.hit);
        let lessors = lessors.chain(assigned.routes.iter().map(|route| route.member));
        let leases = &lessors.filter_map(|hit| Some((hit, *assigned.leases.get(&hit)?))).collect();
        self.reconcile(Assigned { leases, ..assigned });
        Ok(())
    }

    fn reconcile(&mut self, Assigned { leases, .. }: Assigned<'_>) -> bool {
        let is_held = |peer, address| {
            leases.get(&peer).is_some_and(|lease| lease.iter().any(|held| held == address))
        };
        self.shared.with(|stack| stack.retain_leases(is_held));
        self.shared.leases.send_replace(leases.clone());
        true
    }

    /// The driver scans the network before it reconciles.
    async fn changed(&mut self) {
        self.shared.has_moved.notified().await
    }

    fn networks(&self) -> &HostNetworks {
        &self.networks
    }

    fn forget_connections(&mut self, _: &dyn Fn(IpAddr) -> bool) {}

    fn describe(&self, host: &mut Host) {
        (self.describe)(host);
    }
}
