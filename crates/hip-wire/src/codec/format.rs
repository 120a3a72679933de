//! The points at which another stack's packets may differ from RFC 7401's, as the codec asks about them.

use alloc::vec::Vec;
use core::fmt;
use core::ops::Deref;

use crate::crypto::{CryptoError, Provider};
use crate::ids::{PacketType, ParamType};
use crate::{Hit, HostIdentity};

/// A peer that does not speak RFC 7401, and is weaker for it. Needs the feature `compat`.
///
/// `Display` gives it in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compat {
    /// HIP version 1 (RFC 5201, 5202 and 5206), as OpenHIP 0.9 speaks it. The peer has a version 1
    /// HIT, and we need one too, from `Endpoint::set_identity_v1`.
    Hipv1,
    /// Version 2 as cutehip speaks it.
    Cutehip,
}

impl fmt::Display for Compat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hipv1 => "hipv1",
            Self::Cutehip => "cutehip",
        })
    }
}

/// The default of each method is RFC 7401.
pub trait Format: Sync + core::panic::RefUnwindSafe {
    /// The number in the header.
    fn version(&self) -> u8 {
        2
    }

    /// Where the hashes and signature checks come from.
    fn provider<'a>(&self, provider: &'a dyn Provider) -> Option<&'a dyn Provider> {
        Some(provider)
    }

    /// The HIT of a key.
    fn hit(&self, provider: &dyn Provider, identity: &HostIdentity) -> Result<Hit, CryptoError> {
        identity.hit(provider)
    }

    /// What is sent for a whole parameter in RFC 7401's form, if anything.
    fn outgoing(&self, _: PacketType, _: ParamType, tlv: Vec<u8>) -> Option<Vec<u8>> {
        Some(tlv)
    }

    /// The parameter that holds a packet's signature.
    fn signature_type(&self, packet: PacketType) -> ParamType {
        if packet == PacketType::R1 { ParamType::HIP_SIGNATURE_2 } else { ParamType::HIP_SIGNATURE }
    }
}

pub(crate) struct Rfc7401;

impl Format for Rfc7401 {}

/// The format of one packet. Without the feature `compat` there is only one, and this is empty.
#[derive(Clone, Copy, Default)]
pub struct Syntax(#[cfg(feature = "compat")] Option<(Compat, &'static dyn Format)>);

impl Syntax {
    #[cfg(feature = "compat")]
    pub(crate) fn new(compat: Compat, format: &'static dyn Format) -> Self {
        Self(Some((compat, format)))
    }

    fn foreign(self) -> Option<(Compat, &'static dyn Format)> {
        #[cfg(feature = "compat")]
        return self.0;
        #[cfg(not(feature = "compat"))]
        None
    }

    /// `None` is RFC 7401.
    pub(crate) fn compat(self) -> Option<Compat> {
        self.foreign().map(|(compat, _)| compat)
    }
}

impl Deref for Syntax {
    type Target = dyn Format;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        self.foreign().map_or(&Rfc7401, |(_, format)| format)
    }
}

impl fmt::Debug for Syntax {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.compat().fmt(f)
    }
}
