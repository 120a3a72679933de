//! Passing leases between the endpoint, the gateway and the tunnel.

use hip_control::clock::now;
use hip_control::journal::Severity;
use hip_wire::{Hit, InnerAddresses};

use super::Driver;
use crate::describe;
use crate::gateway::{Clients, Gateway};
use crate::platform::{Device, Network, TunnelChange};

impl<N: Network, D: Device> Driver<N, D> {
    fn takes_lease_from(&self, peer: Hit) -> bool {
        self.peers.config(peer).is_some_and(|peer| peer.takes_lease)
    }

    /// Does nothing without an association, whose beginning brings us here again.
    pub(super) fn request_lease(&mut self, peer: Hit) {
        if self.takes_lease_from(peer) {
            self.endpoint.request_inner_addresses(now(), peer, self.routes.lease_from(peer)).ok();
        }
    }

    pub(super) fn take_lease(&mut self, peer: Hit, granted: InnerAddresses) {
        let Some(device) = self.device.as_ref().filter(|_| self.takes_lease_from(peer)) else {
            return;
        };
        let is_member = self.peers.config(peer).is_some_and(|peer| peer.is_member);
        if let Some(lease) =
            self.routes.take_lease(peer, granted, is_member, &self.config, device.networks())
        {
            self.reconcile();
            let mut message = format!("we have {} from it", describe::lease(lease));
            let mut severity = Severity::Info;
            if lease != granted {
                let refused = describe::lease(
                    granted.iter().filter(|&it| lease.iter().all(|own| own != it)).collect(),
                );
                message += &format!(
                    "; {refused} clashes with this host's networks, so it needs another pool"
                );
                self.peers.set_last_error(peer, Some(message.clone()));
                severity = Severity::Warning;
            }
            self.reporter.publish(severity, "leased", peer, &self.peers, message);
        }
    }

    pub(super) fn change_leases(&mut self, change: impl FnOnce(&mut Gateway, &Clients<'_>)) {
        let Self { config, peers, endpoint, subscribers, .. } = self;
        let is_subscriber = &subscribers.admission();
        change(&mut self.gateway, &Clients { config, peers, endpoint, is_subscriber });
        let changes = self.gateway.take_changes();
        // A client's rules hold from before its lease is routed until after that has ended.
        if changes.new_holders().any(|peer| self.peers.config(peer).is_some()) {
            self.apply_policy();
        }
        changes
            .routes
            .into_iter()
            .for_each(|route| self.network.change(TunnelChange::Route(route)));
        if !changes.lost.is_empty() {
            self.apply_policy();
            let is_lost = |address| changes.lost.contains(&address);
            self.device.iter_mut().for_each(|device| device.forget_connections(&is_lost));
        }
        for (peer, is_short) in changes.grants {
            let lease = self.gateway.lease_of(peer);
            let is_sent = self.endpoint.grant_inner_addresses(now(), peer, lease).is_ok();
            if is_sent && self.config.gateway.is_some() {
                self.reporter.record_grant(peer, &self.peers, lease, is_short);
            }
        }
    }
}
