//! The exchange of candidates: what each host has offered, and the paths for control packets
//! (RFC 9028 §4.2 to §4.5). It begins during the base exchange.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use super::candidates::Candidates;
use super::uplinks::{is_outranked, path_to, paths_to};
use crate::codec::packet::{Builder, Packet, PacketType};
use crate::codec::param::{Candidate, EspInfo, ParamType, RelayFirst, TransactionPacing};
use crate::endpoint::channel::HipKeys;
use crate::endpoint::host::Host;
use crate::endpoint::session::path::route::Route;
use crate::endpoint::{LocatorState, LocatorStatus, RelayCause};
use crate::network::is_private;
use crate::{CandidateKind, DropReason, Hit, Path, placeholder};

/// The Ta that we offer, in milliseconds.
pub(crate) const PACING: TransactionPacing = TransactionPacing(20);
/// What a peer that names none is taken to offer (§4.4).
const DEFAULT_PACING: u32 = 50;

pub(crate) struct CandidateExchange {
    peer: Hit,
    /// The SPI that the peer receives on. Zero stands for one that we have yet to learn.
    outbound_spi: u32,
    pacing_millis: u32,
    is_responder: bool,
    /// Data takes the path of the base exchange at once, and the control port of the Responder's relays.
    is_relay_first: bool,
    /// The path of the base exchange.
    first_path: Path,
    /// Our path to the peer's relay, if R1 came through that.
    first_relay: Option<Path>,
    /// The path on which the peer last got through with its candidates, a probe or a nonce.
    signalling: Path,
    local: Candidates,
    remote: Candidates,
    network_epoch: u64,
    servers_epoch: u64,
    /// The count of our registrations when we last made an offer.
    offered_generation: u64,
}

impl CandidateExchange {
    /// From the peer's R1 or I2, which came on `path`.
    pub(crate) fn new(
        host: &Host,
        packet: &Packet<'_>,
        path: Path,
    ) -> Result<Box<Self>, DropReason> {
        let offered = packet.get()?.map_or(DEFAULT_PACING, |TransactionPacing(millis)| millis);
        let (peer, outbound_spi) =
            (packet.sender(), packet.get()?.map_or(0, |info: EspInfo| info.new_spi));
        let takes_data = path.beyond.is_none()
            || host.servers.relay_leases_for(peer, outbound_spi).any(|lease| {
                lease.path.remote == path.remote && lease.is_relay_first && lease.relayed.is_some()
            });
        Ok(Box::new(Self {
            peer,
            outbound_spi,
            is_responder: packet.kind() == PacketType::I2,
            is_relay_first: host.config.relay_first && takes_data,
            pacing_millis: offered.max(PACING.0),
            first_path: path,
            first_relay: (packet.has(ParamType::RELAY_TO) && path.beyond.is_none()).then_some(path),
            signalling: path,
            local: Candidates::default(),
            remote: Candidates::default(),
            network_epoch: host.network.epoch(),
            servers_epoch: host.servers.epoch(),
            offered_generation: host.servers.generation(),
        }))
    }

    pub(crate) fn pacing_parameter(&self) -> TransactionPacing {
        TransactionPacing(self.pacing_millis)
    }

    /// Makes the offer in I2, or takes it in R2.
    pub(crate) fn offer_relay_first(&self, packet: &mut Builder) {
        if self.is_relay_first {
            packet.push(&RelayFirst);
        }
    }

    pub(super) fn is_relay_first(&self) -> bool {
        self.is_relay_first
    }

    /// Whether the peer's data comes to the control port of our relays. Only the Responder's does: a
    /// relay that both hosts use could not tell the permissions of one from those of the other.
    pub(super) fn receives_at_control_port(&self) -> bool {
        self.is_relay_first && self.is_responder
    }

    /// Whether such a relay of ours is at this address, so that the peer's relayed address there is of no use.
    pub(super) fn has_control_port_at(&self, host: &Host, relay: IpAddr) -> bool {
        let mut leases = host.servers.relay_leases().filter(|lease| lease.is_relay_first);
        self.receives_at_control_port() && leases.any(|lease| lease.path.remote.ip() == relay)
    }

    /// The Initiator's paths to the control ports that may carry data.
    pub(super) fn control_port_paths(
        &self,
        host: &Host,
        route: &Route,
    ) -> impl Iterator<Item = Path> {
        let relays = self.peer_relays(host).into_iter();
        let relays = relays.filter(|_| self.is_relay_first && !self.is_responder);
        relays.flat_map(|relay| paths_to(host, route, relay))
    }

    /// Whether we must leave the permissions at this relay of ours to the Responder.
    pub(super) fn is_left_to_peer(&self, host: &Host, relay: SocketAddr) -> bool {
        self.is_relay_first && !self.is_responder && self.peer_relays(host).contains(&relay)
    }

    /// What the relayed `path` and the candidates say of why `tried` direct pairs have given no answer.
    pub(super) fn relay_cause(&self, path: Path, tried: usize) -> RelayCause {
        let mut peers_ends = self.remote.control_relays().iter().chain(&path.beyond);
        let is_peer_on_websocket = peers_ends.any(|it| placeholder::is_any(it.ip()));
        match (self.local.has_changed_ports(), self.remote.has_changed_ports()) {
            _ if placeholder::is_any(path.remote.ip()) => RelayCause::NoUdp,
            _ if is_peer_on_websocket => RelayCause::PeerNoUdp,
            _ if tried == 0 => RelayCause::NoRoute,
            (true, true) => RelayCause::BothNats,
            (true, false) => RelayCause::OwnNat,
            (false, true) => RelayCause::PeerNat,
            (false, false) => RelayCause::NoAnswer,
        }
    }

    pub(super) fn pacing(&self) -> Duration {
        Duration::from_millis(self.pacing_millis.into())
    }

    pub(super) fn peer(&self) -> Hit {
        self.peer
    }

    pub(super) fn local(&self) -> &Candidates {
        &self.local
    }

    pub(super) fn remote(&self) -> &Candidates {
        &self.remote
    }

    pub(crate) fn first_path(&self) -> Path {
        self.first_path
    }

    pub(crate) fn began_at_relay(&self) -> bool {
        self.first_relay.is_some()
    }

    pub(crate) fn signalling(&self) -> Path {
        self.signalling
    }

    pub(super) fn set_signalling(&mut self, path: Path) {
        self.signalling = path;
    }

    /// Our LOCATOR_SET, to be encrypted.
    pub(crate) fn offer(&mut self, host: &Host, inbound_spi: u32) -> Vec<u8> {
        self.local = self.gather(host);
        self.offered_generation = host.servers.generation();
        self.local.encode(inbound_spi)
    }

    /// Takes the peer's candidates from its I2 or R2.
    pub(crate) fn read_offer(
        &mut self,
        host: &Host,
        keys: &HipKeys,
        packet: &Packet<'_>,
        arrival: Path,
    ) -> Result<(), DropReason> {
        self.set_remote(host, Candidates::decrypt(keys, packet, arrival)?, packet, arrival);
        self.is_relay_first &= packet.has(ParamType::RELAY_FIRST);
        Ok(())
    }

    pub(super) fn set_remote(
        &mut self,
        host: &Host,
        mut remote: Candidates,
        packet: &Packet<'_>,
        arrival: Path,
    ) {
        // A host without a relay does not know its address outside its NAT, but we have just seen it.
        let is_on_websocket = arrival.beyond.is_some_and(|it| placeholder::is_any(it.ip()));
        if !packet.has(ParamType::RELAY_TO) && !is_on_websocket {
            remote.add(arrival.origin(), CandidateKind::PEER_REFLEXIVE);
        }
        let own_relays = host.servers.relay_leases().map(|lease| lease.path.remote);
        let own_relays = own_relays.filter(|relay| !placeholder::is_any(relay.ip()));
        remote.add_relay_aliases(self.first_relay.map(|path| path.remote), own_relays);
        (self.remote, self.signalling) = (remote, arrival);
    }

    /// Returns whether the network has changed since the last call, and whether our offer is stale.
    pub(super) fn refresh(
        &mut self,
        host: &Host,
        route: &Route,
        outbound_spi: u32,
    ) -> (bool, bool) {
        let network_changed = self.network_epoch != host.network.epoch();
        let has_changed = network_changed || self.servers_epoch != host.servers.epoch();
        (self.network_epoch, self.servers_epoch) = (host.network.epoch(), host.servers.epoch());
        self.outbound_spi = outbound_spi;
        let is_stale = has_changed
            && (self.has_new_registration(host)
                || is_outranked(host, route, &self.remote, route.current())
                || self.gather(host).for_data().iter().any(|new| !self.local.has(new.address)));
        (network_changed, is_stale)
    }

    /// Whether a relay has registered us anew since our last offer.
    pub(super) fn has_new_registration(&self, host: &Host) -> bool {
        self.offered_generation != host.servers.generation()
    }

    /// The control ports of the peer's relays, as we may reach them now.
    fn peer_relays(&self, host: &Host) -> Vec<SocketAddr> {
        let named = self.remote.control_relays();
        let mut relays = host.servers.websocket_aliases(named);
        relays.retain(|alias| !named.contains(alias));
        relays.extend(named.iter().filter(|relay| !host.servers.has_left(relay.ip())));
        relays
    }

    /// The peer's candidates for data, as we may reach them now.
    pub(super) fn peer_candidates(&self, host: &Host) -> Vec<Candidate> {
        let mut all = self.remote.for_data().to_vec();
        for alias in host.servers.websocket_aliases(self.remote.control_relays()) {
            let relayed =
                self.remote.for_data().iter().filter(|it| it.kind == CandidateKind::RELAYED);
            all.extend(
                relayed
                    .map(|&it| Candidate { address: (alias.ip(), it.address.port()).into(), ..it }),
            );
        }
        all.retain(|candidate| !host.servers.has_left(candidate.address.ip()));
        all
    }

    pub(crate) fn has_peer_relay(&self) -> bool {
        !self.remote.control_relays().is_empty()
    }

    /// To the address that has worked from where we are, or else to one that should work from anywhere.
    pub(crate) fn path_to_peer_relay(&self, host: &Host) -> Option<Path> {
        let proven = self.first_relay.filter(|&path| host.network.first_hop_mtu(path).is_some());
        let rank = |relay: &SocketAddr| {
            (proven.is_none_or(|path| path.remote != *relay), is_private(relay.ip()))
        };
        let relay = self.remote.control_relays().iter().copied().min_by_key(rank)?;
        path_to(host, relay)
    }

    /// Every path on which a control packet may reach the peer when the one in use does not.
    pub(crate) fn signalling_paths(&self, host: &Host, route: &Route) -> Vec<Path> {
        let from_here = |path: Path| match host.network.first_hop_mtu(path) {
            Some(_) => Some(path),
            None => Some(Path { beyond: path.beyond, ..path_to(host, path.remote)? }),
        };
        let relays =
            self.peer_relays(host).into_iter().flat_map(|relay| paths_to(host, route, relay));
        let mut paths = Vec::new();
        for path in
            [self.signalling, route.current()].into_iter().filter_map(from_here).chain(relays)
        {
            if !paths.contains(&path) && !host.servers.has_left(path.remote.ip()) {
                paths.push(path);
            }
        }
        paths
    }

    pub(crate) fn locators(&self, current: Path) -> Vec<LocatorStatus> {
        let others = self.remote.for_data().iter().map(|candidate| candidate.address);
        let others = others.filter(|&it| it != current.origin() && !placeholder::is_any(it.ip()));
        let in_use = LocatorStatus { address: current.origin(), state: LocatorState::Active };
        let others =
            others.map(|address| LocatorStatus { address, state: LocatorState::Unverified });
        [in_use].into_iter().chain(others).collect()
    }

    fn gather(&self, host: &Host) -> Candidates {
        Candidates::gather(
            host,
            (self.peer, self.outbound_spi),
            self.signalling,
            self.receives_at_control_port(),
        )
    }
}
