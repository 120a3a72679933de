//! The keyed ciphers of each suite.

#[cfg(feature = "compat")]
mod compat;

use alloc::boxed::Box;

use aes::{Aes128, Aes256};
use hip_wire::{EspSuite, SaKeys};

use crate::aead::Aead;
use crate::cbc_hmac::CbcHmac;
use crate::{Error, Layout};

#[cfg(feature = "deferred")]
type AeadKey = alloc::sync::Arc<Aead>;
#[cfg(not(feature = "deferred"))]
type AeadKey = Box<Aead>;

/// Boxed, so that moving an association leaves no copy of its keys behind.
pub(crate) enum Transform {
    Aead(AeadKey),
    Cbc128(Box<CbcHmac<Aes128>>),
    Cbc256(Box<CbcHmac<Aes256>>),
    #[cfg(feature = "compat")]
    CbcSha1(Box<CbcHmac<Aes128, sha1::Sha1>>),
}

impl Transform {
    pub(crate) fn new(keys: &SaKeys) -> Result<(Self, Layout), Error> {
        let (encryption, authentication) = (keys.encryption.expose(), keys.authentication.expose());
        if keys.suite.key_lengths() != Some((encryption.len(), authentication.len())) {
            return Err(Error::BadKeys);
        }
        match keys.compat {
            #[cfg(feature = "compat")]
            Some(compat) => return compat::transform(compat, keys),
            #[cfg(not(feature = "compat"))]
            Some(_) => return Err(Error::BadKeys),
            None => {}
        }
        let transform = match keys.suite {
            EspSuite::AES128_GCM | EspSuite::CHACHA20_POLY1305 => {
                Self::Aead(Aead::new(keys.suite, encryption)?.into())
            }
            EspSuite::AES128_CBC_SHA256 => {
                Self::Cbc128(CbcHmac::new(encryption, authentication)?.into())
            }
            EspSuite::AES256_CBC_SHA256 => {
                Self::Cbc256(CbcHmac::new(encryption, authentication)?.into())
            }
            _ => return Err(Error::BadKeys),
        };
        Ok((transform, Layout::of(keys.suite).ok_or(Error::BadKeys)?))
    }
}
