//! The path manager of a session, which chooses, verifies and changes the path to the peer.
//!
//! It is either RFC 8046's mobility or RFC 9028's ICE. The base exchange decides which.

mod credit;
mod direct;
mod ice;
mod mtu;
mod route;

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::net::SocketAddr;

use self::direct::Direct;
pub(crate) use self::direct::read_locators;
pub(super) use self::ice::answer_check;
pub(crate) use self::ice::{CandidateExchange, PACING};
use self::ice::{Ice, IceUpdate};
pub(super) use self::route::Route;
use super::keys::Keys;
use super::liveness::Liveness;
use super::timers::PathTimer;
use super::updates::{Context, Outbox, Purpose, Request};
use crate::codec::packet::{Builder, Packet};
use crate::codec::param::LocatorSet;
use crate::endpoint::channel::Channel;
use crate::endpoint::host::Host;
use crate::endpoint::{LocatorStatus, PathReason, PeerConfig, Role};
use crate::{DropReason, Error, Instant, Path};

/// Without the feature `traversal` this type has no value, so the compiler leaves ICE's code out.
#[cfg(feature = "traversal")]
type IceSupport = ();
#[cfg(not(feature = "traversal"))]
type IceSupport = core::convert::Infallible;
#[cfg(feature = "traversal")]
const ICE_SUPPORT: Option<IceSupport> = Some(());
#[cfg(not(feature = "traversal"))]
const ICE_SUPPORT: Option<IceSupport> = None;

pub(crate) enum PathManager {
    Direct(Box<Direct>),
    Ice(Box<Ice>, IceSupport),
}

/// What an UPDATE says about paths.
pub(crate) enum PathUpdate<'a> {
    Direct(Option<LocatorSet<'a>>),
    Ice(Option<IceUpdate>),
}

pub(crate) enum PathAnswer {
    /// The reply has gone out with a request of the path manager's in it.
    Sent(Vec<u8>),
    /// The peer asks for another path than the reply takes, and a check has gone there.
    CheckingElsewhere,
    Unchanged,
}

impl PathUpdate<'_> {
    pub(crate) fn has_locators(&self) -> bool {
        matches!(self, Self::Direct(Some(_)))
    }
}

impl PathManager {
    pub(crate) fn new(
        host: &Host,
        role: Role,
        path: Path,
        exchange: Option<Box<CandidateExchange>>,
    ) -> Self {
        let route = Route::new(host, path);
        match exchange.zip(ICE_SUPPORT) {
            Some((exchange, support)) => {
                Self::Ice(Box::new(Ice::new(host.now, role, route, exchange)), support)
            }
            None => Self::Direct(Box::new(Direct::new(host, role, route))),
        }
    }

    /// `last` is the peer's I2 or R2.
    pub(crate) fn start(&mut self, cx: &mut Context<'_>, last: &Packet<'_>) {
        match self {
            Self::Direct(direct) => direct.start(cx, last),
            Self::Ice(ice, _) => ice.start(cx),
        }
    }

    pub(crate) fn route(&self) -> &Route {
        match self {
            Self::Direct(direct) => direct.route(),
            Self::Ice(ice, _) => ice.route(),
        }
    }

    pub(crate) fn route_mut(&mut self) -> &mut Route {
        match self {
            Self::Direct(direct) => direct.route_mut(),
            Self::Ice(ice, _) => ice.route_mut(),
        }
    }

    /// How the path was found. `None` until there is one.
    pub(crate) fn reason(&self) -> Option<PathReason> {
        match self {
            Self::Direct(_) => Some(PathReason::Unassisted),
            Self::Ice(ice, _) => ice.reason(),
        }
    }

    pub(crate) fn locators(&self) -> Vec<LocatorStatus> {
        match self {
            Self::Direct(direct) => direct.locators().status(),
            Self::Ice(ice, _) => ice.exchange().locators(ice.route().current()),
        }
    }

    /// Whether [`Self::origin`] is only the peer's relay, and so cannot tell the peer from a clone.
    pub(crate) fn began_at_relay(&self) -> bool {
        matches!(self, Self::Ice(ice, _) if ice.exchange().began_at_relay())
    }

    /// The address by which to tell the peer from a clone of it.
    pub(crate) fn origin(&self) -> SocketAddr {
        match self {
            Self::Direct(direct) => direct.route().verified().remote,
            Self::Ice(ice, _) => ice.exchange().first_path().origin(),
        }
    }

    /// Whether the peer has answered at this address, and has not withdrawn it.
    pub(crate) fn is_active(&self, remote: SocketAddr) -> bool {
        match self {
            Self::Direct(direct) => direct.locators().is_active(remote),
            Self::Ice(ice, _) => ice.exchange().first_path().remote == remote,
        }
    }

    /// Whether a packet on this path came from an address at which the peer has answered.
    pub(crate) fn is_from_peer(&self, arrival: Path) -> bool {
        arrival.remote == self.route().verified().remote || self.is_active(arrival.remote)
    }

    /// Whether there may be another path to fail over to.
    pub(crate) fn has_spare(&self) -> bool {
        match self {
            Self::Direct(direct) => direct.alternatives().next().is_some(),
            Self::Ice(..) => true,
        }
    }

    /// Further paths for the I1 of a new exchange.
    pub(crate) fn dial_paths(&self) -> Vec<Path> {
        match self {
            Self::Direct(direct) => {
                direct.alternatives().filter(|path| self.is_active(path.remote)).collect()
            }
            Self::Ice(..) => Vec::new(),
        }
    }

    /// Further paths for CLOSE (RFC 9028 §4.11).
    pub(crate) fn close_paths(&self, host: &Host) -> Vec<Path> {
        match self {
            // During the peer's move, it may be only at the address that has yet to answer.
            Self::Direct(direct) => vec![direct.route().current()],
            Self::Ice(ice, _) => ice.exchange().signalling_paths(host, ice.route()),
        }
    }

    /// Whether either host may register with the other in this session.
    pub(crate) fn allows_registration(&self) -> bool {
        matches!(self, Self::Direct(_))
    }

    pub(crate) fn has_pending_move(&self) -> bool {
        matches!(self, Self::Direct(direct) if direct.has_pending_move())
    }

    /// Whether a NAT or a stateful firewall may lie on the path.
    pub(crate) fn needs_keepalive(&self) -> bool {
        match self {
            Self::Direct(direct) => direct.needs_keepalive(),
            Self::Ice(..) => true,
        }
    }

    pub(crate) fn needs_relay_keepalive(&self, host: &Host, is_relay_client: bool) -> bool {
        match self {
            Self::Direct(_) => is_relay_client,
            // With no relay of our own, the peer's is the only way for it to say that it has moved.
            Self::Ice(ice, _) => ice.exchange().has_peer_relay() && !host.servers.uses_relay(),
        }
    }

    pub(crate) fn relay_keepalive_path(&self, host: &Host) -> Option<Path> {
        match self {
            Self::Direct(direct) => Some(direct.route().current()),
            Self::Ice(ice, _) => ice.exchange().path_to_peer_relay(host),
        }
    }

    pub(crate) fn is_new_keepalive_path(&self, outbox: &Outbox, arrival: Path) -> bool {
        match self {
            Self::Direct(direct) => arrival.beyond.is_none() && arrival != direct.route().current(),
            Self::Ice(ice, _) => {
                arrival.beyond.is_some()
                    && arrival != ice.exchange().signalling()
                    && !outbox.has(Purpose::Signalling(arrival))
            }
        }
    }

    /// Whether [`Self::handle_keepalive`] has a use for a keepalive on a new path.
    pub(crate) fn follows_keepalives(&self) -> bool {
        matches!(self, Self::Ice(..))
    }

    /// `latest_id` is that of the peer's latest UPDATE.
    pub(crate) fn handle_keepalive(&mut self, cx: &mut Context<'_>, arrival: Path, latest_id: u32) {
        if let Self::Ice(ice, _) = self {
            ice.handle_keepalive(cx, arrival, latest_id);
        }
    }

    /// Authenticated ESP has come on another path than the one in use.
    pub(crate) fn handle_off_path_esp(&mut self, cx: &mut Context<'_>, arrival: Path) {
        match self {
            Self::Direct(direct) => direct.follow_source(cx, arrival),
            Self::Ice(ice, _) => ice.suspect_rebinding(cx),
        }
    }

    /// Data has gone to the peer, or has come from it.
    pub(crate) fn record_data(&self, host: &mut Host) {
        if let Self::Ice(..) = self {
            host.servers.record_data(host.now);
        }
    }

    /// Authenticated ESP has come on the path in use.
    pub(crate) fn clear_suspicion(&mut self) {
        self.route_mut().clear_suspicion();
        if let Self::Ice(ice, _) = self {
            ice.clear_suspicion();
        }
    }

    pub(crate) fn reconfigured(&mut self) {
        if let Self::Direct(direct) = self {
            direct.invalidate_candidates();
        }
    }

    /// Acts on changed addresses, routes or registrations. Returns whether a new path is being tried.
    pub(crate) fn refresh(&mut self, cx: &mut Context<'_>, peer: &PeerConfig) -> bool {
        match self {
            Self::Direct(direct) => direct.refresh(cx, peer),
            Self::Ice(ice, _) => ice.refresh(cx),
        }
    }

    /// Acts on a move or on a suspect path. An Initiator can read an UPDATE only once it `has_r2`.
    pub(crate) fn send_pending(&mut self, cx: &mut Context<'_>, has_r2: bool) -> Result<(), Error> {
        match self {
            Self::Direct(direct) => direct.send_pending(cx, has_r2)?,
            Self::Ice(ice, _) => ice.schedule_handover(cx),
        }
        Ok(())
    }

    pub(crate) fn check_spares(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        match self {
            Self::Direct(direct) => direct.check_spares(cx),
            Self::Ice(..) => Ok(()),
        }
    }

    /// Asks our relay for the permission that the path needs, if any.
    pub(crate) fn request_permission(&mut self, host: &mut Host, keys: &Keys) {
        if let Self::Ice(ice, _) = self {
            ice.request_permission(host, keys);
        }
    }

    pub(crate) fn deadline(
        &self,
        timer: PathTimer,
        host: &Host,
        outbox: &Outbox,
        liveness: &Liveness,
    ) -> Option<Instant> {
        match self {
            Self::Direct(direct) => direct.deadline(timer, host, liveness),
            Self::Ice(ice, _) => ice.deadline(timer, host, outbox, liveness),
        }
    }

    pub(crate) fn handle_timeout(
        &mut self,
        timer: PathTimer,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        match self {
            Self::Direct(direct) => direct.handle_timeout(timer, cx),
            Self::Ice(ice, _) => ice.handle_timeout(timer, cx),
        }
    }

    /// Parses and validates, and changes nothing.
    pub(crate) fn read_update<'a>(
        &self,
        host: &Host,
        channel: &Channel,
        update: &Packet<'a>,
        arrival: Path,
    ) -> Result<PathUpdate<'a>, DropReason> {
        let locators = read_locators(update)?;
        match self {
            Self::Direct(_) if arrival.beyond.is_some() => Err(DropReason::Unexpected),
            Self::Direct(_) => Ok(PathUpdate::Direct(locators)),
            Self::Ice(ice, _) => {
                IceUpdate::read((host, channel), ice, update, arrival).map(PathUpdate::Ice)
            }
        }
    }

    /// Acts on the new UPDATE `id`, and adds to its reply.
    pub(crate) fn answer(
        &mut self,
        cx: &mut Context<'_>,
        (id, packet, arrival): (u32, &Packet<'_>, Path),
        update: PathUpdate<'_>,
        reply: &mut Builder,
    ) -> Result<PathAnswer, Error> {
        let sent = match (self, update) {
            (Self::Direct(direct), PathUpdate::Direct(Some(set))) => {
                match direct.handle_locators(cx, &set, Some(id), arrival) {
                    Some(wanted) if wanted == arrival => {
                        Some(direct.check_in_reply(cx, reply, wanted)?)
                    }
                    Some(wanted) => {
                        direct.check_preferred(cx, wanted)?;
                        return Ok(PathAnswer::CheckingElsewhere);
                    }
                    None => None,
                }
            }
            (Self::Ice(ice, _), PathUpdate::Ice(update)) => {
                ice.answer(cx, (id, packet, arrival), update, reply)?
            }
            _ => None,
        };
        Ok(sent.map_or(PathAnswer::Unchanged, PathAnswer::Sent))
    }

    /// For each acknowledged UPDATE, whoever sent it.
    pub(crate) fn handle_ack(&mut self, cx: &mut Context<'_>, request: &Request<Purpose>) {
        let route = self.route_mut();
        match request.purpose {
            // It has gone to a relay's control port, and so does not test the path for data.
            Purpose::Signalling(_) => {}
            _ if request.delivery.path(route.paths()) == Some(route.current()) => {
                route.record_answer(cx.liveness)
            }
            _ => {}
        }
        match (self, request.purpose) {
            (this, Purpose::Mtu(len, number)) => {
                let rtt = cx.outbox.round_trips().get(this.route().current());
                this.route_mut().mtu_mut().probe_answered(cx.host.now, rtt, len, number)
            }
            (Self::Direct(direct), _) => direct.handle_ack(cx, request),
            (Self::Ice(ice, _), purpose) => ice.handle_ack(cx, purpose),
        }
    }

    /// For each UPDATE that is given up, whoever sent it.
    pub(crate) fn handle_loss(&mut self, purpose: Purpose) {
        match (self, purpose) {
            (this, Purpose::Mtu(_, number)) => this.route_mut().mtu_mut().probe_given_up(number),
            (Self::Direct(direct), _) => direct.handle_loss(purpose),
            (Self::Ice(ice, _), _) => ice.handle_loss(purpose),
        }
    }

    pub(crate) fn retransmit(
        &mut self,
        cx: &mut Context<'_>,
        peer: &PeerConfig,
        request: &Request<Purpose>,
        is_suspect: bool,
    ) {
        let (paths, delivery) = (self.route().paths(), request.delivery);
        cx.retransmit(paths, request);
        match self {
            Self::Direct(direct) => direct.copy_to_servers(cx, peer, request),
            Self::Ice(ice, _) => ice.transmit_signalling(cx.host, delivery, &request.packet),
        }
        if let (Self::Ice(ice, _), Purpose::Probe) = (&*self, request.purpose) {
            ice.check_relays(cx.host, delivery.schedule);
        }
        if is_suspect && delivery.is_vital_on(paths) {
            self.route_mut().suspect(cx.host.now);
        }
    }

    /// The peer is unresponsive: drops what is under way, and goes back to the verified path.
    pub(crate) fn reset(&mut self, host: &Host, outbox: &mut Outbox) {
        match self {
            Self::Direct(direct) => direct.reset(outbox),
            Self::Ice(ice, _) => ice.end_round(outbox),
        }
        self.route_mut().revert(host);
    }
}
