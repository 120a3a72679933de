//! What a node needs of the system that it runs on.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::Result;
use hip_config::member_routes::MemberRoute;
use hip_config::{AliasRange, Config};
use hip_control::probe::Answer;
use hip_control::protocol::Host;
use hip_tunnel::filter::Flow;
use hip_tunnel::{
    AliasTable, Counters, Notice, Output, Policy, Probe, Rejection, Report, RouteChange, Tunnel,
};
use hip_websocket::{Executor, Links};
use hip_wire::{Event, Hint, Hit, InnerAddresses, Instant, Path};
use ipnet::IpNet;
use socket2::Socket;

use crate::nat64_prefix::Nat64Prefix;

/// The network underneath: the host's addresses, its sockets, and the tunnel that runs on them.
///
/// The tunnel is here and not in the node, so that data packets never wait for a handshake.
pub trait Network {
    /// The host's addresses and routes at one moment.
    type Snapshot: hip_wire::Network + 'static;
    /// What a reload has opened, and what is not in use yet.
    type Prepared;

    /// Reads the host's addresses and routes.
    fn scan(&mut self, config: &Config) -> io::Result<Self::Snapshot>;

    /// Waits for an input, or for the deadline. It loses nothing if it is cancelled.
    fn receive(&mut self, deadline: Option<Instant>) -> impl Future<Output = Option<Input>>;

    /// A HIP packet that has arrived already.
    fn try_receive(&mut self) -> Option<Datagram>;

    /// A notice of the tunnel's that is waiting already. A tunnel on the node's own thread needs no queue.
    fn try_receive_notice(&mut self) -> Option<Input> {
        None
    }

    /// Gives the tunnel an event of the endpoint. `is_stranger` tells that a packet is for a host with
    /// which there is no association.
    fn handle_event(&mut self, event: Event, is_stranger: bool);

    /// Gives the tunnel a change, in order with the events.
    fn change(&mut self, change: TunnelChange);

    /// Lets the tunnel act on what it has been given.
    fn flush(&mut self);

    /// Returns once the tunnel has done so, with its counters and the inputs that were still to come.
    fn sync(&mut self) -> impl Future<Output = (Counters, Vec<Input>)>;

    /// The tunnel's [flows](Tunnel::flows), if the applications' connections can outlast the node.
    fn flows(&mut self) -> impl Future<Output = Vec<Flow>> {
        std::future::ready(Vec::new())
    }

    /// Opens what a new config needs, and enters the relay's ports in it.
    fn prepare(&mut self, config: &mut Config) -> Result<Self::Prepared>;

    /// Starts to use what [`Network::prepare`] has opened.
    fn commit(&mut self, prepared: Self::Prepared);

    /// Ends the streams with hosts that are no longer admitted, if they are the node's own and not the
    /// kernel's. Their associations are still there.
    fn reset_streams(&mut self, _is_out: &dyn Fn(Hit) -> bool) {}

    /// Takes the packets for placeholder addresses, and brings those from them.
    fn websockets(&self) -> Links {
        Links::new(Executor::CurrentRuntime, 1, |_| {}).0
    }

    /// Has the sockets translate the paths that lead from an IPv6 address to an IPv4 one.
    fn set_nat64_prefix(&mut self, _prefix: Option<Nat64Prefix>) {}

    /// Asks the routers on the link of this address for an [`Input::RouterAdvertisement`], if the host
    /// may. From then on it passes on theirs alone, or with `None` no router's.
    fn solicit_routers(&mut self, _source: Option<Ipv6Addr>) {}

    /// Fills in its part of the status.
    fn describe(&self, host: &mut Host);

    /// Makes a socket's packets go round the tunnel, whatever is routed to peers.
    fn bypass_tunnel(socket: &Socket) -> io::Result<()>;

    /// The name servers behind peers that this host's programs have lately asked. It may block.
    fn routed_name_servers() -> Vec<IpAddr> {
        Vec::new()
    }
}

/// The device above, with the addresses and routes that lead applications' packets into it.
pub trait Device {
    /// Takes a new config. After an error, nothing has changed.
    fn reconfigure(&mut self, config: &Config, assigned: Assigned<'_>) -> Result<()>;

    /// Puts right whatever differs. Returns whether it could; if not, it is called again later.
    fn reconcile(&mut self, assigned: Assigned<'_>) -> bool;

    /// Returns when it needs [`Device::reconcile`]. It loses nothing if it is cancelled.
    fn changed(&mut self) -> impl Future<Output = ()>;

    /// What it found when it was last configured or reconciled.
    fn networks(&self) -> &HostNetworks;

    /// Whether the host forwards the connections that come out of the device with this source.
    fn forwards(&self, _source: IpAddr) -> Answer {
        Answer::NoForwarding
    }

    /// Ends the forwarded connections that have such an address at either end.
    fn forget_connections(&mut self, is_lost: &dyn Fn(IpAddr) -> bool);

    /// Fills in its part of the status.
    fn describe(&self, host: &mut Host);
}

/// What happens in a [`Network`].
pub enum Input {
    /// A HIP packet has arrived.
    Datagram(Datagram),
    /// Packets wait for an association with this peer.
    Demand(Hit),
    /// The tunnel has carried traffic.
    Traffic(Vec<Report>),
    /// A packet for this peer could not be delivered.
    Hint(Hit, Hint),
    /// This peer has sent a probe through the tunnel.
    Probe(Hit, Probe),
    /// This peer's daemon has sent a message through the tunnel.
    Message(Hit, Vec<u8>),
    /// [`Network::flows`] has a new one.
    NewFlow,
    /// The host's addresses or routes have changed.
    Changed,
    /// An ICMPv6 message from a router.
    RouterAdvertisement(Vec<u8>),
    /// The host has woken from a suspend.
    Resumed,
    /// The network cannot go on.
    Failed(anyhow::Error),
}

impl From<Notice> for Input {
    fn from(notice: Notice) -> Self {
        match notice {
            Notice::Demand(peer) => Self::Demand(peer),
            Notice::Traffic(reports) => Self::Traffic(reports),
            Notice::Hint(peer, hint) => Self::Hint(peer, hint),
            Notice::Probe(peer, probe) => Self::Probe(peer, probe),
            Notice::Message(peer, message) => Self::Message(peer, message),
            Notice::NewFlow => Self::NewFlow,
        }
    }
}

/// A HIP packet.
#[derive(Clone)]
pub struct Datagram {
    /// How it came.
    pub path: Path,
    /// As [`hip_wire::Endpoint::handle_datagram`] takes it.
    pub payload: Vec<u8>,
}

/// What a node tells its tunnel, beside the endpoint's events.
#[derive(Clone)]
pub enum TunnelChange {
    /// An ordinary network lies behind another peer now.
    Route(RouteChange),
    /// The `allow` rules.
    Policy(Arc<Policy>),
    /// The flows that the former process had opened.
    Flows(Vec<Flow>),
    /// The IPv4 aliases, unless they are off.
    Aliases(Option<AliasTable>),
    /// Turns down the packets that wait for this peer.
    Reject(Hit, Rejection),
    /// Sends a probe to this peer.
    Probe(Hit, Probe),
    /// Sends a message to this peer's daemon.
    Message(Hit, Vec<u8>),
    /// Tells the sender of an I1 that we have another HIT.
    ReportWrongHit(Datagram),
}

impl TunnelChange {
    /// Makes the change in a tunnel, or in one shard of it.
    pub fn apply(self, now: Instant, tunnel: &mut Tunnel, out: &mut impl Output) {
        match self {
            Self::Route(change) => tunnel.route(change),
            Self::Policy(policy) => tunnel.set_policy(policy),
            Self::Flows(flows) => tunnel.restore_flows(now, &flows),
            Self::Aliases(table) => tunnel.set_aliases(table),
            Self::Reject(peer, rejection) => tunnel.reject(now, peer, rejection, out),
            Self::Probe(peer, probe) => tunnel.send_probe(now, peer, &probe, out),
            Self::Message(peer, message) => tunnel.send_message(now, peer, &message, out),
            Self::ReportWrongHit(packet) => {
                tunnel.report_wrong_hit(now, packet.path, &packet.payload, out)
            }
        }
    }
}

/// The addresses that do not follow from the config alone.
#[derive(Clone, Copy)]
pub struct Assigned<'a> {
    /// Those that peers have, or have had.
    pub aliases: &'a [Ipv4Addr],
    /// What we route to the members of networks.
    pub routes: &'a [MemberRoute],
    /// What each peer has leased to us.
    pub leases: &'a HashMap<Hit, InnerAddresses>,
}

/// The host's own place among the ordinary addresses.
#[derive(Clone, Default)]
pub struct HostNetworks {
    /// `None` also while a real network has their range.
    pub aliases: Option<AliasRange>,
    /// The networks and addresses within peers' routes that are on our side. No peer speaks for them.
    pub excluded: Vec<IpNet>,
    /// The networks on our side of the Internet, beside the private ranges as a whole.
    pub lans: Vec<IpNet>,
    /// All addresses of this host.
    pub own: Vec<IpAddr>,
    /// Those of them that are outside the tunnel.
    pub outer: Vec<IpAddr>,
    /// The networks that this host reaches without the tunnel, other than by a default route.
    pub local: Vec<IpNet>,
}
