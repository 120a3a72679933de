use crate::crypto::CryptoError;
use crate::ids::{MAX_LEN, NotifyType, ParamType};

/// What is wrong with a packet's structure (RFC 7401 §5.1 and §5.2.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// The four zero bytes that mark HIP in UDP are missing.
    #[error("the four zero bytes that mark HIP in UDP are missing")]
    NoMarker,
    /// The packet is shorter than its header says, or than a header.
    #[error("shorter than its header says, or than a header")]
    Truncated,
    /// This parameter runs past the end.
    #[error("parameter {0} runs past the end")]
    Overrun(ParamType),
    /// This parameter is out of order.
    #[error("parameter {0} is out of order")]
    OutOfOrder(ParamType),
    /// This parameter has invalid contents.
    #[error("parameter {0} has invalid contents")]
    Invalid(ParamType),
    /// This parameter is missing.
    #[error("parameter {0} is missing")]
    Missing(ParamType),
    /// This parameter appears twice.
    #[error("parameter {0} appears twice")]
    Repeated(ParamType),
}

/// The parameters do not fit in [`MAX_LEN`](crate::codec::packet::MAX_LEN) bytes (RFC 7401 §5.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the packet would be longer than {MAX_LEN} bytes")]
#[non_exhaustive]
pub struct TooLarge;

/// Why a received packet was dropped. One value feeds the log, the counter and NOTIFY.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DropReason {
    /// Its structure is wrong.
    #[error("malformed packet: {0}")]
    Malformed(#[from] ParseError),
    /// Wrong checksum.
    #[error("wrong checksum")]
    BadChecksum,
    /// An outer address is a HIT, multicast or missing.
    #[error("an outer address is a HIT, multicast or missing")]
    BadAddress,
    /// It is of this other version of HIP.
    #[error("HIP version {0} is not supported")]
    UnsupportedVersion(u8),
    /// Unknown packet type.
    #[error("unknown packet type")]
    UnknownPacketType,
    /// It has this critical parameter, which we do not know.
    #[error("unknown critical parameter {0}")]
    UnknownCritical(ParamType),
    /// It asks for a HIT that is not this host's.
    #[error("it asks for a HIT that is not this host's")]
    WrongHit,
    /// It comes from this host's own HIT.
    #[error("it comes from this host's own HIT")]
    OwnHit,
    /// No association with the sender.
    #[error("no association with the sender")]
    NoAssociation,
    /// It is not expected in this state.
    #[error("not expected in this state")]
    Unexpected,
    /// Both hosts began an exchange, and this host's goes on.
    #[error("both hosts began an exchange, and this host's goes on")]
    Crossing,
    /// It has been seen before.
    #[error("seen before")]
    Replayed,
    /// The puzzle is not a current one of this host's.
    #[error("the puzzle is not a current one of this host's")]
    StalePuzzle,
    /// The puzzle's solution is wrong.
    #[error("the puzzle's solution is wrong")]
    BadSolution,
    /// The puzzle's difficulty is above [`Config::max_puzzle_difficulty`](crate::Config::max_puzzle_difficulty).
    #[error("the puzzle's difficulty, {0}, is above this host's limit")]
    PuzzleTooHard(u8),
    /// The sender is not admitted.
    #[error("not a known peer")]
    NotAllowed,
    /// The two hosts do not support each other's kind of identity.
    #[error("the two hosts do not support each other's kind of identity")]
    UnsupportedHitSuite,
    /// The public key does not hash to the sender's HIT.
    #[error("the public key does not hash to the sender's HIT")]
    HitMismatch,
    /// Wrong MAC.
    #[error("wrong MAC")]
    BadMac,
    /// Wrong signature.
    #[error("wrong signature")]
    BadSignature,
    /// Invalid Diffie-Hellman value.
    #[error("invalid Diffie-Hellman value")]
    BadDhValue,
    /// A KEM's key or ciphertext is invalid, or is missing where it is due.
    #[error("invalid or missing KEM share")]
    BadKemShare,
    /// The ENCRYPTED parameter does not decrypt.
    #[error("the ENCRYPTED parameter does not decrypt")]
    BadEncryption,
    /// Invalid SPI or KEYMAT index.
    #[error("invalid SPI or KEYMAT index")]
    BadEspInfo,
    /// The echo differs from the request.
    #[error("the echo differs from the request")]
    BadEcho,
    /// A locator is multicast, broadcast, loopback, link-local or a HIT.
    #[error("a locator is multicast, broadcast, loopback, link-local or a HIT")]
    BadLocator,
    /// The preferred locator is of an unsupported type.
    #[error("the preferred locator is of an unsupported type")]
    UnsupportedLocator,
    /// Two hosts seem to share this identity, and the other is connected.
    #[error("two hosts seem to share this identity, and the other is connected")]
    Cloned,
    /// No Diffie-Hellman group in common.
    #[error("no Diffie-Hellman group in common")]
    NoCommonDhGroup,
    /// No HIP cipher in common.
    #[error("no HIP cipher in common")]
    NoCommonCipher,
    /// No ESP suite in common.
    #[error("no ESP suite in common")]
    NoCommonEspSuite,
    /// [`PostQuantum::Require`](crate::PostQuantum::Require) holds for the peer, and it has no KEM of ours.
    #[error("post-quantum keys are required, and the peer offers none")]
    NoCommonKem,
    /// The peer is [pinned](crate::Endpoint::set_pinned), and has no KEM of ours.
    #[error("the peer is pinned to post-quantum keys, and now offers none")]
    KemWithdrawn,
    /// No NAT traversal mode in common.
    #[error("no NAT traversal mode in common")]
    NoCommonNatMode,
    /// The Diffie-Hellman group is not the best common one, so I1 may have been altered.
    #[error("the Diffie-Hellman group is not the best common one, so I1 may have been altered")]
    Downgrade,
    /// It is for or from a host that is not registered here.
    #[error("it is for or from a host that is not registered here")]
    NotRegistered,
    /// None of this host's servers has authenticated its FROM or RELAY_FROM.
    #[error("no server of this host's vouches for its FROM or RELAY_FROM")]
    ForgedOrigin,
    /// The relay may not forward between these addresses.
    #[error("the relay may not forward between these addresses")]
    NoPermission,
    /// The client has spent its quota at this relay.
    #[error("the client has spent its quota at this relay")]
    QuotaSpent,
    /// A table or queue is full.
    #[error("a table or queue is full")]
    Busy,
    /// Too many packets of this kind.
    #[error("too many packets of this kind")]
    RateLimited,
    /// The fault is ours: we could not answer.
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
            Self::BadKemShare => "bad_kem_share",
            Self::BadEncryption => "bad_encryption",
            Self::BadEspInfo => "bad_esp_info",
            Self::BadEcho => "bad_echo",
            Self::BadLocator => "bad_locator",
            Self::UnsupportedLocator => "unsupported_locator",
            Self::Cloned => "cloned",
            Self::NoCommonDhGroup => "no_common_dh_group",
            Self::NoCommonCipher => "no_common_cipher",
            Self::NoCommonEspSuite => "no_common_esp_suite",
            Self::NoCommonKem => "no_common_kem",
            Self::KemWithdrawn => "kem_withdrawn",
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
pub enum Error {
    /// The settings break this rule.
    #[error("invalid configuration: {0}")]
    InvalidConfig(&'static str),
    /// The host is not a known peer.
    #[error("not a known peer")]
    UnknownPeer,
    /// No association with this peer.
    #[error("no association with this peer")]
    NotConnected,
    /// The last exchange failed, and the next is not yet due.
    #[error("the last exchange failed, and the next is not yet due")]
    BackingOff,
    /// The peer's [`Compat`](crate::Compat) has no such thing.
    #[error("this peer's profile has no such thing; close the association, and connect again")]
    NotInProfile,
    /// A packet would be longer than its header can state.
    #[error("{}", TooLarge)]
    TooLarge,
    /// The provider or the signer refused.
    #[error(transparent)]
    Crypto(#[from] CryptoError),
}

impl From<TooLarge> for Error {
    fn from(_: TooLarge) -> Self {
        Self::TooLarge
    }
}

/// Unauthenticated information about a peer, such as an ICMP error.
///
/// A hint explains a failure, brings a check forward or lowers the path MTU. It ends nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Hint {
    /// Nothing listens for HIP at that address.
    #[error("nothing listens for HIP at that address")]
    PortClosed,
    /// A firewall rejects the packets.
    #[error("a firewall rejects the packets")]
    Prohibited,
    /// That address cannot be reached.
    #[error("that address cannot be reached")]
    NoRoute,
    /// The host at that address has another HIT.
    #[error("the host at that address has another HIT")]
    WrongHit,
    /// The peer does not know the association.
    #[error("the peer does not know the association")]
    StateLost,
    /// The peer's name does not resolve.
    #[error("the peer's name does not resolve")]
    Unresolved,
    /// The path carries packets of this many bytes at most.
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
    /// The base exchange ended, but the KEM that follows it did not.
    #[error("the post-quantum exchange stalled")]
    KemStalled,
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
