//! What an endpoint tells its caller.

use alloc::vec::Vec;
use core::fmt;
use core::net::SocketAddr;
use core::time::Duration;

use super::Service;
use crate::codec::param::InnerAddresses;
use crate::{
    DhGroup, DropReason, EspSuite, Failure, Hit, Instant, NotifyType, Path, RegFailure, RelayRules,
    SaKeys, Secret, Transmit,
};

/// An action for the caller to take, or a report.
///
/// Act on events in their order: keys are installed before the packet that invites their use.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Event {
    /// Send this HIP packet.
    Transmit(Transmit),
    /// Open ESP from `peer` with these keys too, beside any others.
    #[non_exhaustive]
    InstallInbound { peer: Hit, keys: SaKeys },
    /// Forget the inbound keys of this SPI.
    #[non_exhaustive]
    RemoveInbound { peer: Hit, spi: u32 },
    /// Seal ESP for `peer` with these keys, in place of any others.
    #[non_exhaustive]
    InstallOutbound { peer: Hit, keys: SaKeys },
    /// Send ESP for `peer` on this path, in IP packets of at most `mtu` bytes. `None`: keep the
    /// keys, but treat it as not connected. A path that is not verified carries only as much as
    /// [`Event::Credit`] allows, and a verified one voids what is left of that.
    ///
    /// With `is_watched` there is a spare uplink. Report what arrives from `peer` within 25 ms, and a
    /// failure of the path is noticed in a few round trips. Otherwise that takes a second.
    #[non_exhaustive]
    PathChanged { peer: Hit, path: Option<Path>, is_verified: bool, mtu: u16, is_watched: bool },
    /// This many more bytes of IP packets may go to the unverified path (RFC 8046 §5.6).
    #[non_exhaustive]
    Credit { peer: Hit, bytes: u64 },
    /// A move has ended with both hosts on the new path.
    #[non_exhaustive]
    Moved { peer: Hit, from: Path, to: Path, cause: MoveCause, duration: Duration },
    /// Send `peer` an ESP dummy packet (RFC 4303 §2.6).
    #[non_exhaustive]
    SendDummy { peer: Hit },
    /// An exchange that we began has reached this stage.
    #[non_exhaustive]
    Progress { peer: Hit, stage: Stage },
    /// Data can flow, with keys from a new exchange or because the peer answers again.
    #[non_exhaustive]
    Established { peer: Hit, role: Role },
    /// An exchange that we began has failed, having got as far as `stage`.
    #[non_exhaustive]
    Failed { peer: Hit, stage: Stage, failure: Failure },
    /// New ESP keys are in use.
    #[non_exhaustive]
    Rekeyed { peer: Hit, new_dh: bool },
    /// The peer does not answer UPDATEs, or we have had no route to it for as long. A new exchange
    /// begins.
    #[non_exhaustive]
    Unresponsive { peer: Hit, has_route: bool },
    /// The association has ended: forget the outbound keys.
    #[non_exhaustive]
    Closed { peer: Hit, reason: CloseReason },
    /// Our CLOSE was answered, or we gave up sending it.
    #[non_exhaustive]
    CloseFinished { peer: Hit, acknowledged: bool },
    /// We turned down a host that claimed the HIT `peer`. The claim is not proven.
    #[non_exhaustive]
    Refused { peer: Hit, path: Path, reason: DropReason },
    /// The peer sent a signed NOTIFY, which anyone may have replayed.
    #[non_exhaustive]
    Notified { peer: Hit, kind: NotifyType },
    /// Our registration with `server` has begun, ended or been refused:
    /// see [`Endpoint::registration`](crate::Endpoint::registration).
    #[non_exhaustive]
    RegistrationChanged { server: Hit },
    /// `peer` has registered with us, or is no longer registered.
    #[non_exhaustive]
    ClientChanged { peer: Hit, is_registered: bool },
    /// `peer` takes us for its gateway, and would like these addresses, if any. Answer with
    /// [`Endpoint::grant_inner_addresses`](crate::Endpoint::grant_inner_addresses).
    #[non_exhaustive]
    InnerAddressesRequested { peer: Hit, wish: InnerAddresses },
    /// `peer` gives us these addresses, in place of any earlier ones. We may not have asked.
    #[non_exhaustive]
    InnerAddressesGranted { peer: Hit, addresses: InnerAddresses },
    /// Give this to the [`DataRelay`](crate::DataRelay).
    Relay(RelayRules),
    /// A new Kij, for a key log. With hybrid keys, the base exchange gives two: one for the HIP keys, and
    /// then one for ESP. The roles are those of the base exchange.
    #[non_exhaustive]
    SharedSecret { initiator: Hit, responder: Hit, kij: Secret },
}

/// A host's part in the base exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It sent I1 and I2.
    Initiator,
    /// It sent R1 and R2.
    Responder,
}

/// How far an Initiator has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Waiting for R1.
    I1Sent,
    /// R1 is verified, and its puzzle is being solved.
    Solving,
    /// Waiting for R2.
    I2Sent,
    /// The keys are agreed, and connectivity checks look for a path (RFC 9028 §4.6).
    Checking,
}

/// Why an association changed its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MoveCause {
    /// Our addresses or routes changed.
    Network,
    /// The path stopped answering.
    Silence,
    /// A better path works.
    Preference,
    /// The peer announced it.
    Peer,
    /// The peer's packets came from a new address, as when a NAT changes its mapping.
    Rebinding,
    /// A relay of either host has registered it anew, or relays from another port.
    Relay,
}

/// The states of an address of the peer (RFC 8046 §5.1). `Display` gives them in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LocatorState {
    /// It has not answered yet.
    Unverified,
    /// It has answered.
    Active,
    /// The peer has withdrawn it, or its lifetime has ended.
    Deprecated,
}

impl fmt::Display for LocatorState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unverified => "unverified",
            Self::Active => "active",
            Self::Deprecated => "deprecated",
        })
    }
}

/// One address of the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocatorStatus {
    /// The address. On raw IP the port is zero.
    pub address: SocketAddr,
    /// Its state.
    pub state: LocatorState,
}

/// Why an association ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloseReason {
    /// Our caller asked.
    Requested,
    /// The peer sent CLOSE.
    ByPeer,
    /// Nobody used it.
    Idle,
    /// The host is no longer admitted.
    Removed,
    /// The peer stayed unresponsive.
    Lost,
    /// Connectivity checks found no path for data.
    NoPath,
    /// The peer's profile has no rekey or move, so a new exchange takes its place.
    Renewed,
    /// Its ESP keys reached their limit and could not be replaced. A new exchange begins.
    KeysExpired,
    /// The peer's new settings need a new association.
    Reconfigured,
    /// The peer acknowledged a rekey and left it unfinished. A new exchange begins.
    RekeyStalled,
    /// The KEM that follows the base exchange was not finished, so there never were ESP keys.
    KemStalled,
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Requested => "on request",
            Self::ByPeer => "by the peer",
            Self::Idle => "idle",
            Self::Removed => "no longer admitted",
            Self::Lost => "the peer stayed silent",
            Self::NoPath => "no path for data",
            Self::Renewed => "a new exchange takes its place",
            Self::KeysExpired => "its keys reached their limit before they could be replaced",
            Self::Reconfigured => "its new settings need a new exchange",
            Self::RekeyStalled => "the peer left a rekey unfinished",
            Self::KemStalled => "the post-quantum exchange stalled",
        })
    }
}

/// The states of RFC 7401 §4.4.2. `Display` gives their names in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// There is no association.
    #[default]
    Unassociated,
    /// We wait for R1, or solve its puzzle.
    I1Sent,
    /// We wait for R2, or for a first path or the KEM.
    I2Sent,
    /// We have sent R2, and wait for a sign that it arrived.
    R2Sent,
    /// Data can flow.
    Established,
    /// We wait for CLOSE_ACK.
    Closing,
    /// The peer has closed, and may repeat its CLOSE.
    Closed,
    /// The exchange failed, or the peer has fallen silent.
    Failed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unassociated => "unassociated",
            Self::I1Sent => "i1-sent",
            Self::I2Sent => "i2-sent",
            Self::R2Sent => "r2-sent",
            Self::Established => "established",
            Self::Closing => "closing",
            Self::Closed => "closed",
            Self::Failed => "e-failed",
        })
    }
}

/// Why an association uses the path that it does. `Display` says it in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PathReason {
    /// There were no connectivity checks.
    Unassisted,
    /// A check of one of the peer's own addresses was answered.
    OwnAddress,
    /// A check of the address that the peer's NAT gives it was answered.
    MappedAddress,
    /// A relay carries the data, because no direct path has answered.
    #[non_exhaustive]
    Relayed {
        /// How many direct paths were checked.
        tried: usize,
        /// What is known of the reason.
        cause: RelayCause,
    },
}

/// Why no direct path has answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RelayCause {
    /// The first checks since the relay took over are still running.
    Checking,
    /// We reach the relay by a WebSocket, and a direct path needs UDP.
    NoUdp,
    /// The peer does.
    PeerNoUdp,
    /// We have no route to any of the peer's addresses, as when the hosts share no IP version.
    NoRoute,
    /// Our NAT changes ports, so the peer cannot know where our packets will come from.
    OwnNat,
    /// The peer's NAT does.
    PeerNat,
    /// Both do.
    BothNats,
    /// Neither NAT is known to be in the way.
    NoAnswer,
}

impl fmt::Display for PathReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unassisted => f.write_str("the peer was reached without a relay"),
            Self::OwnAddress => f.write_str("the peer answers at its own address"),
            Self::MappedAddress => f.write_str("the peer answers through its NAT"),
            Self::Relayed { cause: RelayCause::Checking, .. } => {
                f.write_str("the checks for a direct path are still running")
            }
            Self::Relayed { cause: RelayCause::NoUdp, .. } => {
                f.write_str("a direct path needs UDP, and we reach the relay only by WebSocket")
            }
            Self::Relayed { cause: RelayCause::PeerNoUdp, .. } => f.write_str(
                "a direct path needs UDP, and the peer reaches the relay only by WebSocket",
            ),
            Self::Relayed { cause: RelayCause::NoRoute, .. } => {
                f.write_str("there is no route to any of the peer's addresses")
            }
            Self::Relayed { tried, cause } => {
                let why = match cause {
                    RelayCause::OwnNat => ", and our NAT changes ports",
                    RelayCause::PeerNat => ", and the peer's NAT changes ports",
                    RelayCause::BothNats => ", and both NATs change ports",
                    _ => "",
                };
                write!(
                    f,
                    "no direct path answered ({tried} tried){why}; the search goes on under traffic"
                )
            }
        }
    }
}

/// The state of a registration with one server, in the words of its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registration {
    /// What we ask it for.
    pub service: Service,
    /// When the registration ends unless renewed. `None` while we are not registered.
    pub expires: Option<Instant>,
    /// Why it last refused.
    pub refusal: Option<RegFailure>,
    /// Our address as a relay sees it.
    pub reflexive: Option<SocketAddr>,
    /// Where a relay receives data for us.
    pub relayed: Option<SocketAddr>,
}

/// The current state of a working association.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AssociationStatus {
    /// Our part in its base exchange.
    pub role: Role,
    /// Where its packets go.
    pub path: Path,
    /// How that path was found, and whether a relay lies on it.
    pub path_reason: PathReason,
    /// The longest IP packet that the path carries, as far as we know.
    pub path_mtu: u16,
    /// The smoothed round trip of the path. It includes the time that the peer takes to sign.
    pub round_trip: Duration,
    /// The peer's addresses.
    pub locators: Vec<LocatorStatus>,
    /// Its ESP transform.
    pub esp_suite: EspSuite,
    /// Its Diffie-Hellman group.
    pub dh_group: DhGroup,
    /// Whether its ESP keys also depend on ML-KEM.
    pub post_quantum: bool,
    /// The SPI on which we receive.
    pub inbound_spi: u32,
    /// The SPI on which we send.
    pub outbound_spi: u32,
    /// When its base exchange ended.
    pub established_at: Instant,
    /// When its ESP keys are due to be replaced, at the latest.
    pub rekey_at: Instant,
}

/// Authenticated ESP that arrived on one SPI since the last report.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Received {
    /// The SPI.
    pub spi: u32,
    /// The bytes of user data. Zero stands for dummy packets alone.
    pub bytes: u64,
    /// The path on which the latest of them came.
    pub path: Path,
}

impl Received {
    /// Makes a report.
    pub fn new(spi: u32, bytes: u64, path: Path) -> Self {
        Self { spi, bytes, path }
    }
}

/// User data that went to one peer in ESP since the last report.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sent {
    /// The peer.
    pub peer: Hit,
    /// The bytes of user data.
    pub bytes: u64,
    /// The length of the longest outer IP packet.
    pub longest: u16,
}

impl Sent {
    /// Makes a report.
    pub fn new(peer: Hit, bytes: u64, longest: u16) -> Self {
        Self { peer, bytes, longest }
    }
}
