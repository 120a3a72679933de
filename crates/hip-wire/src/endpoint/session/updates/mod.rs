//! Reliable delivery of UPDATE packets (RFC 7401 §6.11, §6.12).

mod context;
mod delivery;
mod inbox;
mod outbox;
mod round_trips;
mod schedule;
mod sequencing;

pub(super) use self::context::Context;
pub(super) use self::delivery::{Answer, Delivery, Destination, Paths, Schedule};
pub(super) use self::inbox::{Inbox, LatestId};
pub(super) use self::outbox::{Request, Timeout};
pub(super) use self::sequencing::Sequencing;
use crate::Path;
use crate::endpoint::MoveCause;
use crate::endpoint::session::keys::PieceId;

pub(super) type Outbox = outbox::Outbox<Purpose>;

/// The label by which a sender recognises its UPDATE. It has no effect on delivery, except that a
/// new UPDATE replaces one with an equal label.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Follows lost data or a hint.
    Probe,
    IdleProbe,
    Rekey,
    /// Carries a piece of a KEM's key or ciphertext.
    Piece(PieceId),
    /// Carries LOCATOR_SET.
    Announce {
        is_move: bool,
    },
    /// Verifies a path. With a cause, we then move there.
    Check(Path, Option<MoveCause>),
    /// Is padded to this length as an IP packet. The number tells probes of one length apart.
    Mtu(u16, u8),
    /// To our server: a request, a cancellation, and permissions.
    Register,
    Unregister,
    Permit,
    /// Says which services we now offer.
    Offer,
    /// A connectivity check.
    Pair(Path),
    /// A nomination, or the controlled host's reply to one.
    Nominate(Path),
    /// Verifies the path on which a keepalive came through our relay.
    Signalling(Path),
    /// Carries our candidates.
    Handover,
    /// Asks for a nonce back from a peer that has sent its candidates.
    HandoverEcho,
    /// Answers a middlebox's challenge when nothing else is due.
    ChallengeResponse(Path),
    /// Asks a gateway for inner addresses, or gives them.
    InnerRequest,
    InnerGrant,
}
