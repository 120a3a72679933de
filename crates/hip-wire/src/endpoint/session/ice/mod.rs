//! ICE-HIP-UDP (RFC 9028 §4.6, §4.9), which takes the place of RFC 8046's mobility in its sessions.
//!
//! The Initiator is the controlling host. Until its first nomination the session is stranded.

mod candidates;
mod checklist;
mod checks;
mod handover;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

pub(in crate::endpoint) use self::candidates::Candidates;
use self::checklist::Checklist;
use self::checks::Round;
use self::handover::Handover;

use super::Session;
use super::outbox::Purpose;
use crate::codec::packet::{Builder, Packet};
use crate::codec::param::{
    CandidatePriority, EspInfo, MappedAddress, ParamType, TransactionPacing,
};
use crate::endpoint::host::Host;
use crate::endpoint::{LocatorState, LocatorStatus, PathReason, gate};
use crate::network::is_private;
use crate::time::earliest;
use crate::{CandidateKind, DropReason, Error, Hit, Instant, Path};

/// The Ta that we offer, in milliseconds.
pub(in crate::endpoint) const PACING: TransactionPacing = TransactionPacing(20);
/// What a peer that names none is taken to offer (§4.4).
const DEFAULT_PACING: u32 = 50;
/// A round of checks that ends in no nomination is given up after this long.
const ROUND_LIMIT: Duration = Duration::from_secs(8);

pub(in crate::endpoint) struct Ice {
    pacing: Duration,
    /// Where the base exchange came from.
    pub(super) origin: SocketAddr,
    /// The way on which the peer last got through with its candidates, a probe or a nonce.
    pub(super) signalling: Path,
    /// Our way to the peer's relay, if R1 came through that.
    exchange_relay: Option<Path>,
    /// The peer, and the SPI that it receives on. Zero stands for one that we have yet to learn.
    receiver: (Hit, u32),
    own: Candidates,
    peer: Candidates,
    checklist: Checklist,
    round: Option<Round>,
    /// When Ta will have passed since our latest check.
    next_check: Instant,
    /// While our relay lacks a permission: until when checks wait for it. The gate would hold them
    /// back as well, but then let them out with no pacing.
    permission_deadline: Option<Instant>,
    /// The nominee is chosen, and the peer has yet to be told.
    owes_nomination: bool,
    /// The path that is being nominated, and the id of the peer's latest nomination.
    nominee: Option<Path>,
    latest_nomination: Option<u32>,
    /// `None` until the first nomination.
    pub(super) reason: Option<PathReason>,
    handover: Handover,
}

/// The parts that an UPDATE can play.
pub(super) enum Traversal {
    Check { priority: u32, nominates: bool },
    Handover(Candidates),
}

impl Ice {
    /// From the peer's R1 or I2, which came on `path`.
    pub(in crate::endpoint) fn new(
        host: &Host,
        packet: &Packet<'_>,
        path: Path,
    ) -> Result<Box<Self>, DropReason> {
        let offered = packet.get()?.map_or(DEFAULT_PACING, |TransactionPacing(millis)| millis);
        Ok(Box::new(Self {
            pacing: Duration::from_millis(offered.max(PACING.0).into()),
            origin: path.origin(),
            signalling: path,
            exchange_relay: (packet.has(ParamType::RELAY_TO) && path.beyond.is_none())
                .then_some(path),
            receiver: (packet.sender(), packet.get()?.map_or(0, |info: EspInfo| info.new_spi)),
            own: Candidates::default(),
            peer: Candidates::default(),
            checklist: Checklist::default(),
            round: None,
            next_check: host.now,
            permission_deadline: None,
            owes_nomination: false,
            nominee: None,
            latest_nomination: None,
            reason: None,
            handover: Handover::new(host),
        }))
    }

    pub(in crate::endpoint) fn pacing(&self) -> TransactionPacing {
        TransactionPacing(u32::try_from(self.pacing.as_millis()).unwrap_or(u32::MAX))
    }

    /// Our LOCATOR_SET, to be encrypted.
    pub(in crate::endpoint) fn offer(&mut self, host: &Host, spi: u32) -> Vec<u8> {
        self.own = Candidates::gather(host, self.receiver, self.signalling);
        self.handover.note_offer(host);
        self.own.encode(spi)
    }

    /// Takes the peer's candidates, from a packet that came on `arrival`.
    pub(in crate::endpoint) fn learn(
        &mut self,
        host: &Host,
        mut peer: Candidates,
        packet: &Packet<'_>,
        arrival: Path,
    ) {
        // A host without a relay does not know its address outside its NAT, but we have just seen it.
        if !packet.has(ParamType::RELAY_TO) {
            peer.add(arrival.origin(), CandidateKind::PEER_REFLEXIVE);
        }
        let own_relays = host.servers.relay_leases().map(|lease| lease.path.remote);
        peer.add_relay_aliases(self.exchange_relay.map(|path| path.remote), own_relays);
        (self.peer, self.signalling) = (peer, arrival);
    }

    fn earliest_check(&self) -> Instant {
        self.next_check.max(self.permission_deadline.unwrap_or(Instant::ZERO))
    }

    pub(super) fn has_peer_relay(&self) -> bool {
        !self.peer.control_relays.is_empty()
    }

    /// The address that has worked from where we are, or else one that should work from anywhere.
    pub(super) fn peer_relay(&self, host: &Host) -> Option<SocketAddr> {
        let proven = self.exchange_relay.filter(|&path| host.network.first_hop_mtu(path).is_some());
        let rank = |relay: &SocketAddr| {
            (proven.is_none_or(|path| path.remote != *relay), is_private(relay.ip()))
        };
        self.peer.control_relays.iter().copied().min_by_key(rank)
    }

    pub(super) fn locators(&self, path: Path) -> Vec<LocatorStatus> {
        let others = self.peer.for_data.iter().map(|candidate| candidate.address);
        let others = others.filter(|&address| address != path.origin());
        let in_use = LocatorStatus { address: path.origin(), state: LocatorState::Active };
        let others =
            others.map(|address| LocatorStatus { address, state: LocatorState::Unverified });
        [in_use].into_iter().chain(others).collect()
    }
}

impl Session {
    /// Whether the first round of checks has yet to end.
    pub(in crate::endpoint) fn seeks_first_path(&self) -> bool {
        self.ice.as_ref().is_some_and(|ice| ice.reason.is_none())
    }

    pub(super) fn first_path_deadline(&self) -> Option<Instant> {
        self.seeks_first_path().then(|| self.established_at + ROUND_LIMIT)
    }

    pub(super) fn ice_deadline(&self, host: &Host) -> Option<Instant> {
        earliest([
            self.first_path_deadline(),
            self.round_deadline(),
            self.check_deadline(host),
            self.handover_deadline(),
        ])
    }

    pub(super) fn pursue_ice(&mut self, host: &mut Host) -> Result<(), Error> {
        self.pursue_handover(host)?;
        self.expire_round(host.now);
        self.choose_nominee(host.now);
        self.request_permission(host);
        self.send_due_check(host)
    }

    /// Asks our relay for what the nominee, or else the path in use, needs of it.
    pub(super) fn request_permission(&mut self, host: &mut Host) {
        let Some(ice) = &mut self.ice else { return };
        let in_use = ice.reason.map(|_| self.route.path);
        let path = [ice.nominee, in_use].into_iter().flatten().find(|path| path.beyond.is_some());
        let (inbound, outbound) = self.esp.newest_agreed_spis();
        host.servers.permit(self.channel.peer, path.map(|path| (path, inbound, outbound)));
        let deadline = ice.permission_deadline.unwrap_or(host.now + gate::MAX_WAIT);
        ice.permission_deadline =
            host.servers.awaits_permission(self.channel.peer).then_some(deadline);
    }

    pub(super) fn read_traversal(
        &self,
        update: &Packet<'_>,
        arrival: Path,
    ) -> Result<Option<Traversal>, DropReason> {
        if !self.uses_ice() {
            return if arrival.beyond.is_some() { Err(DropReason::Unexpected) } else { Ok(None) };
        }
        if update.has(ParamType::ENCRYPTED) {
            return Ok(Some(Traversal::Handover(Candidates::decrypt(
                &self.channel.keys,
                update,
                arrival,
            )?)));
        }
        let nominates = update.has(ParamType::NOMINATE);
        Ok(update
            .get()?
            .map(|CandidatePriority(priority)| Traversal::Check { priority, nominates }))
    }

    /// Fills in the reply to the UPDATE `id`. With a purpose, the reply is a request of ours as well.
    pub(super) fn answer_traversal(
        &mut self,
        host: &mut Host,
        (id, update, arrival): (u32, &Packet<'_>, Path),
        traversal: Traversal,
        reply: &mut Builder,
    ) -> Option<Purpose> {
        match traversal {
            Traversal::Handover(candidates) => {
                self.take_handover(host, (id, update, arrival), candidates)
            }
            Traversal::Check { priority, nominates } => {
                reply.push(&MappedAddress(arrival.origin()));
                self.take_check(host, update, arrival, priority)?;
                nominates.then(|| self.take_nomination(host, id, arrival, reply))?
            }
        }
    }
}

/// Records `id` unless a later UPDATE has overtaken it, and returns whether it did.
fn is_latest(latest: &mut Option<u32>, id: u32) -> bool {
    let is_latest = latest.is_none_or(|latest| latest.wrapping_sub(id) >= 1 << 31);
    if is_latest {
        *latest = Some(id);
    }
    is_latest
}
