//! Which dialect a peer speaks.

use core::ops::Deref;

use crate::codec::format::{Compat, Rfc7401, Syntax};
use crate::codec::packet::{Builder, Packet};
use crate::crypto::{Hash, Provider};
use crate::{Dialect, Hit};

/// The dialect of one peer. Without the feature `compat` there is only one, and this is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Profile(#[cfg(feature = "compat")] Option<Compat>);

#[cfg(feature = "compat")]
impl Profile {
    /// `None` is RFC 7401.
    pub fn of(compat: Option<Compat>) -> Self {
        Self(compat)
    }

    /// The setting that it was made from.
    pub fn compat(self) -> Option<Compat> {
        self.0
    }
}

#[cfg(not(feature = "compat"))]
impl Profile {
    /// Always RFC 7401.
    pub fn of(_: Option<Compat>) -> Self {
        Self()
    }

    /// Always `None`.
    pub fn compat(self) -> Option<Compat> {
        None
    }
}

impl Deref for Profile {
    type Target = dyn Dialect;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        #[cfg(feature = "compat")]
        if let Some(compat) = self.0 {
            return crate::compat::dialect(compat);
        }
        &Rfc7401
    }
}

impl Profile {
    /// RHASH, or in general the hash that goes with a HIT.
    pub fn hash(self, provider: &dyn Provider, hit: Hit) -> Option<&'static dyn Hash> {
        self.provider(provider)?.hash(hit.suite())
    }
}

impl From<Profile> for Syntax {
    fn from(profile: Profile) -> Self {
        match profile.compat() {
            #[cfg(feature = "compat")]
            Some(compat) => Self::new(compat, crate::compat::dialect(compat)),
            _ => Self::default(),
        }
    }
}

impl Packet<'_> {
    /// The profile by which it is read.
    #[doc(hidden)]
    pub fn profile(&self) -> Profile {
        Profile::of(self.syntax.compat())
    }
}

impl Builder {
    pub(crate) fn profile(&self) -> Profile {
        Profile::of(self.syntax.compat())
    }
}
