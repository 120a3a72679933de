use crate::NotifyType;
use crate::crypto::CryptoError;
use crate::packet::{ParseError, TooLarge};
use crate::param::ParamType;

/// Why a received packet was dropped. One value feeds the log, the counter and NOTIFY.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum DropReason {
    #[error("malformed packet: {0}")]
    Malformed(#[from] ParseError),
    #[error("wrong checksum")]
    BadChecksum,
    #[error("an outer address is a HIT, multicast or missing")]
    BadAddress,
    #[error("HIP version {0} is not supported")]
    UnsupportedVersion(u8),
    #[error("unknown packet type")]
    UnknownPacketType,
    #[error("unknown critical parameter {0}")]
    UnknownCritical(ParamType),
    #[error("it asks for a HIT that is not this host's")]
    WrongHit,
    #[error("it comes from this host's own HIT")]
    OwnHit,
    #[error("no association with the sender")]
    NoAssociation,
    #[error("not expected in this state")]
    Unexpected,
    #[error("both hosts began an exchange, and this host's goes on")]
    Crossing,
    #[error("seen before")]
    Replayed,
    #[error("the puzzle is not a current one of this host's")]
    StalePuzzle,
    #[error("the puzzle's solution is wrong")]
    BadSolution,
    #[error("the puzzle's difficulty, {0}, is above this host's limit")]
    PuzzleTooHard(u8),
    #[error("not a known peer")]
    NotAllowed,
    #[error("the two hosts do not support each other's kind of identity")]
    UnsupportedHitSuite,
    #[error("the public key does not hash to the sender's HIT")]
    HitMismatch,
    #[error("wrong MAC")]
    BadMac,
    #[error("wrong signature")]
    BadSignature,
    #[error("invalid Diffie-Hellman value")]
    BadDhValue,
    #[error("the ENCRYPTED parameter does not decrypt")]
    BadEncryption,
    #[error("invalid SPI or KEYMAT index")]
    BadEspInfo,
    #[error("the echo differs from the request")]
    BadEcho,
    #[error("a locator is multicast, broadcast, loopback, link-local or a HIT")]
    BadLocator,
    #[error("the preferred locator is of an unsupported type")]
    UnsupportedLocator,
    #[error("two hosts seem to share this identity, and the other is connected")]
    Cloned,
    #[error("no Diffie-Hellman group in common")]
    NoCommonDhGroup,
    #[error("no HIP cipher in common")]
    NoCommonCipher,
    #[error("no ESP suite in common")]
    NoCommonEspSuite,
    #[error("no NAT traversal mode in common")]
    NoCommonNatMode,
    #[error("the Diffie-Hellman group is not the best common one, so I1 may have been altered")]
    Downgrade,
    #[error("it is for or from a host that is not registered here")]
    NotRegistered,
    #[error("no server of this host's vouches for its FROM or RELAY_FROM")]
    ForgedOrigin,
    #[error("the relay may not forward between these addresses")]
    NoPermission,
    #[error("the client has spent its quota at this relay")]
    QuotaSpent,
    #[error("a table or queue is full")]
    Busy,
    #[error("too many packets of this kind")]
    RateLimited,
    #[error("cannot answer: {0}")]
    Local(#[from] Error),
}

impl DropReason {
    /// A stable name for counters.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Malformed(_) => "malformed",
            Self::BadChecksum => "bad_checksum",
            Self::BadAddress => "bad_address",
            Self::UnsupportedVersion(_) => "unsupported_version",
            Self::UnknownPacketType => "unknown_packet_type",
            Self::UnknownCritical(_) => "unknown_critical",
            Self::WrongHit => "wrong_hit",
            Self::OwnHit => "own_hit",
            Self::NoAssociation => "no_association",
            Self::Unexpected => "unexpected",
            Self::Crossing => "crossing",
            Self::Replayed => "replayed",
            Self::StalePuzzle => "stale_puzzle",
            Self::BadSolution => "bad_solution",
            Self::PuzzleTooHard(_) => "puzzle_too_hard",
            Self::NotAllowed => "not_allowed",
            Self::UnsupportedHitSuite => "unsupported_hit_suite",
            Self::HitMismatch => "hit_mismatch",
            Self::BadMac => "bad_mac",
            Self::BadSignature => "bad_signature",
            Self::BadDhValue => "bad_dh_value",
            Self::BadEncryption => "bad_encryption",
            Self::BadEspInfo => "bad_esp_info",
            Self::BadEcho => "bad_echo",
            Self::BadLocator => "bad_locator",
            Self::UnsupportedLocator => "unsupported_locator",
            Self::Cloned => "cloned",
            Self::NoCommonDhGroup => "no_common_dh_group",
            Self::NoCommonCipher => "no_common_cipher",
            Self::NoCommonEspSuite => "no_common_esp_suite",
            Self::NoCommonNatMode => "no_common_nat_mode",
            Self::Downgrade => "downgrade",
            Self::NotRegistered => "not_registered",
            Self::ForgedOrigin => "forged_origin",
            Self::NoPermission => "no_permission",
            Self::QuotaSpent => "quota_spent",
            Self::Busy => "busy",
            Self::RateLimited => "rate_limited",
            Self::Local(_) => "local_error",
        }
    }
}

impl From<CryptoError> for DropReason {
    fn from(error: CryptoError) -> Self {
        Self::Local(error.into())
    }
}

/// Why an endpoint refused a configuration or a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum Error {
    #[error("invalid configuration: {0}")]
    InvalidConfig(&'static str),
    #[error("not a known peer")]
    UnknownPeer,
    #[error("no association with this peer")]
    NotConnected,
    #[error("the last exchange failed, and the next is not yet due")]
    BackingOff,
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error(transparent)]
    Crypto(#[from] CryptoError),
}

/// Unauthenticated news about a peer, such as an ICMP error.
///
/// A hint explains a failure, brings a check forward or lowers the path MTU. It ends nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum Hint {
    #[error("nothing listens for HIP at that address")]
    PortClosed,
    #[error("a firewall rejects the packets")]
    Prohibited,
    #[error("that address cannot be reached")]
    NoRoute,
    #[error("the host at that address has another HIT")]
    WrongHit,
    #[error("the peer does not know the association")]
    StateLost,
    #[error("the peer's name does not resolve")]
    Unresolved,
    #[error("the path carries packets of {0} bytes at most")]
    TooBig(u16),
}

/// Why a base exchange failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// There is nowhere to send I1.
    #[error("no address is known for the peer")]
    NoAddress,
    /// Every transmission went unanswered.
    #[error("no answer")]
    Timeout,
    /// The association was closed, or the peer removed, meanwhile.
    #[error("the exchange was cancelled")]
    Cancelled,
    /// The puzzle outlived its lifetime.
    #[error("the puzzle was not solved in time")]
    PuzzleTimeout,
    /// The exchange went through a relay, but every connectivity check failed.
    #[error("no direct path works, and no data relay could be used")]
    NoPath,
    /// No answer came, and this may be why.
    #[error("{0}")]
    Unreachable(Hint),
    /// The peer's signed answer was not acceptable to us.
    #[error("{0}")]
    Rejected(DropReason),
    /// The peer sent a signed refusal.
    #[error("the peer refused with {0}")]
    Refused(NotifyType),
}
