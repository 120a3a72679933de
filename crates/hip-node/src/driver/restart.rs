//! Passing what outlasts a restart between its file, the endpoint and the tunnel.

use hip_control::clock::now;
use hip_wire::{Path, placeholder};

use super::Driver;
use crate::platform::{Device, Network};
use crate::restart::Inherited;

impl<N: Network, D: Device> Driver<N, D> {
    pub(super) fn call_former_peers(&mut self) {
        while let Some(peer) = self.restart.next_call(now(), &self.endpoint) {
            // A hub reaches its clients directly, and keeps no table for each.
            if !peer.is_client {
                self.prepare_to_dial(peer.hit);
            }
            // A WebSocket's address meant something only to the former process.
            let path = Some(Path::new(peer.transport, None, peer.remote))
                .filter(|path| !placeholder::is_any(path.remote.ip()));
            self.endpoint.reconnect(now(), peer.hit, path).ok();
            self.drain_events();
        }
    }

    pub(super) async fn write_restart_file(&mut self) {
        let rest =
            Inherited { flows: self.network.flows().await, leases: self.routes.leases().clone() };
        self.restart.write(now(), &self.endpoint, rest);
    }
}
