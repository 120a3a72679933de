//! The driver's steps for networks, in a build that has none.

use hip_config::member_routes::MemberRoute;
use hip_config::{Config, Peer};
use hip_control::clock::now;
use hip_tunnel::Lookup;
use hip_wire::{Event, Hit};

use super::Driver;
use crate::platform::{Device, Network};

impl<N: Network, D: Device> Driver<N, D> {
    pub(super) fn apply_admission(&mut self) {
        self.endpoint.set_guests(now(), self.subscribers.admission());
    }

    pub(super) fn protocol(&self) -> hip_wire::Config {
        self.config.protocol.clone()
    }

    pub(super) fn member_rules(&self) -> Option<Box<Lookup>> {
        None
    }

    pub(super) fn add_hub_services(&self, _: &mut Config) {}

    pub(super) fn add_members(&self, _: &mut Vec<Peer>) {}

    pub(super) fn blocks_for_reload(&self, _: &Config) -> Option<Vec<MemberRoute>> {
        None
    }

    pub(super) fn prepare_to_dial(&mut self, _: Hit) {}

    pub(super) fn tell_networks(&mut self, _: &Event) {}

    pub(super) fn handle_message(&mut self, _: Hit, _: &[u8]) {}

    pub(super) fn apply_members(&mut self) {}

    pub(super) fn run_networks(&mut self) {}

    pub(super) fn stop_networks(&mut self) {}
}
