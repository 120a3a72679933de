//! The commands from a handle, among them the requests of the control socket.

use std::net::IpAddr;

use hip_control::call::{Call, Reply};
#[cfg(feature = "post-quantum")]
use hip_control::protocol;
use hip_control::protocol::{Closed, Request};
use hip_wire::Hit;

use super::Driver;
use crate::handle::Command;
use crate::metrics;
use crate::platform::{Device, Input, Network, TunnelChange};
use crate::shutdown::Shutdown;
use crate::waiters::{self, Goal};

impl<N: Network, D: Device> Driver<N, D> {
    /// Returns the shutdown that the command has begun, if any.
    pub(super) async fn handle_command(&mut self, command: Command) -> Option<Shutdown> {
        match command {
            Command::Call(call) => self.handle_call(call).await,
            Command::Reload(reload, reply) => _ = reply.send(self.reload(*reload).await),
            Command::AddressesOf(name, reply) => {
                reply.send(self.peers.resolve(&name).map(|hit| (hit, self.aliases.of(hit)))).ok();
            }
            Command::NameOf(address, reply) => {
                let name = self.host_at(address).and_then(|hit| self.peers.name(hit));
                reply.send(name.map(String::from)).ok();
            }
            Command::PeerFor(address, reply) => {
                reply.send(self.host_at(address).or_else(|| self.routes.owner(address))).ok();
            }
            Command::Ping(reply) => _ = reply.send(()),
            Command::Rescan => self.handle_input(Input::Changed),
            Command::Resume => self.handle_input(Input::Resumed),
            Command::Shutdown => return Some(self.begin_shutdown().await),
        }
        None
    }

    async fn handle_call(&mut self, Call { request, reply }: Call) {
        let (peer, goal) = match request {
            Request::Host => return reply.send(Ok(self.view().host(&self.network, &self.device))),
            Request::PublicKey => return reply.send(Ok(&self.public_key)),
            Request::Status => {
                let counters = self.sync().await;
                return reply.send(Ok(self.view().status(&self.network, &self.device, &counters)));
            }
            Request::Metrics => {
                let counters = self.sync().await;
                return metrics::send(reply, &self.view(), &counters);
            }
            Request::CheckWebSockets => return self.websockets.client.check(reply),
            Request::Reload | Request::Events { .. } | Request::Dial { .. } => {
                return reply.refuse("this request is for the program around the node".to_owned());
            }
            Request::Probe { peer, question } => {
                return match self.peers.find(&peer) {
                    Ok(peer) => {
                        let round_trip = self.endpoint.status(peer).map(|status| status.round_trip);
                        let probe =
                            self.probes.ask(peer, question, round_trip.unwrap_or_default(), reply);
                        self.network.change(TunnelChange::Probe(peer, probe))
                    }
                    Err(unknown) => reply.refuse(unknown),
                };
            }
            #[cfg(feature = "networks")]
            Request::Network { network, action } => {
                return self.handle_network_request(network.as_deref(), action, reply);
            }
            #[cfg(feature = "post-quantum")]
            Request::Unpin { peer } => return reply.send(self.unpin(peer.as_deref())),
            Request::Connect { peer } => (peer, Goal::Connect),
            Request::Rekey { peer, new_dh } => (peer, Goal::Rekey { new_dh }),
            Request::Close { peer } => (peer, Goal::Close),
        };
        let name = peer.trim().to_ascii_lowercase();
        match (self.peers.find(&peer), self.pins.contains(&name), goal) {
            (Ok(peer), ..) => self.start_request(peer, goal, reply),
            (Err(unknown), false, _) => reply.refuse(unknown),
            (_, true, Goal::Connect) => {
                self.pins.query_for(&name, reply, &self.peers, self.store.state())
            }
            (_, true, Goal::Close) => reply.send(Ok(Closed { was_connected: false })),
            (_, true, Goal::Rekey { .. }) => reply.refuse(waiters::not_connected(&name)),
        }
    }

    #[cfg(feature = "post-quantum")]
    fn unpin(&mut self, peer: Option<&str>) -> protocol::Response<protocol::Unpinned> {
        // A pin outlasts its peer's table, and a subscriber has none.
        let find = |peer| hip_config::parse_peer_hit(peer).or_else(|_| self.peers.find(peer));
        let peer = peer.map(find).transpose()?;
        let count =
            self.kem_pins.unpin(&mut self.endpoint, peer).map_err(|it| format!("{it:#}"))?;
        Ok(protocol::Unpinned { count })
    }

    /// The host with this HIT or alias.
    fn host_at(&self, address: IpAddr) -> Option<Hit> {
        match address {
            IpAddr::V6(hit) => Hit::try_from(hit).ok(),
            IpAddr::V4(alias) => self.aliases.peer_with(alias),
        }
    }

    pub(super) fn start_request(&mut self, peer: Hit, goal: Goal, reply: Reply) {
        if matches!(goal, Goal::Connect) {
            self.prepare_to_dial(peer);
        }
        let status = self.view().peer(peer);
        self.waiters.start(&mut self.endpoint, peer, goal, status, reply);
    }
}
