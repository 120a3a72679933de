use hip_config::policy::Denial;
use hip_wire::codec::packet::ParseError;
use hip_wire::{DropReason, Hit};

/// Why a HIP packet does not pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// With the host on the clients' side that the list does not admit.
    #[error("{1}")]
    Denied(Hit, Denial),
    #[error(
        "its HOST_ID is encrypted, so its signature cannot be checked; set encrypt_identity = false on that host"
    )]
    EncryptedIdentity,
    #[error("it has no HOST_ID, and its sender's key is not known here")]
    UnknownKey,
    #[error("an I1 of this length carries something else")]
    LongI1,
    #[error(transparent)]
    Invalid(#[from] DropReason),
}

impl Refusal {
    /// A stable name for counters.
    pub fn label(self) -> &'static str {
        match self {
            Self::Denied(_, Denial::NotSubscribed) => "not_subscribed",
            Self::Denied(_, Denial::Expired) => "expired",
            Self::Denied(_, Denial::ListExpired) => "list_expired",
            Self::Denied(_, Denial::Destination) => "wrong_destination",
            Self::EncryptedIdentity => "encrypted_identity",
            Self::UnknownKey => "unknown_key",
            Self::LongI1 => "long_i1",
            Self::Invalid(reason) => reason.label(),
        }
    }
}

impl From<ParseError> for Refusal {
    fn from(error: ParseError) -> Self {
        Self::Invalid(error.into())
    }
}
