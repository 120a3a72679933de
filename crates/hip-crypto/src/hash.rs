use alloc::vec::Vec;
use core::marker::PhantomData;

use hip_wire::crypto::{CryptoError, Hash, ends_in_zero_bits};
use hkdf::Hkdf;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use sha2::{Digest, Sha384};

#[cfg(feature = "fast")]
use crate::puzzle;

/// Counts `j` up past at most `limit` values that are no solution, and returns how many.
pub(crate) type Shortcut = fn(prefix: &[u8], j: &mut [u8], difficulty: u8, limit: u32) -> u32;

/// A board has little flash and no vector instructions, so it tries every value.
#[cfg(not(feature = "fast"))]
mod puzzle {
    #[cfg(feature = "rsa")]
    pub(super) use self::skip_sha384 as skip_sha256;

    pub(super) fn skip_sha384(_: &[u8], _: &mut [u8], _: u8, _: u32) -> u32 {
        0
    }
}

#[cfg(feature = "rsa")]
pub(crate) static SHA256: Suite<sha2::Sha256> = Suite(puzzle::skip_sha256, PhantomData);
pub(crate) static SHA384: Suite<Sha384> = Suite(puzzle::skip_sha384, PhantomData);
#[cfg(feature = "compat")]
pub(crate) static SHA1: Suite<sha1::Sha1> = Suite(|_, _, _, _| 0, PhantomData);

pub(crate) struct Suite<D>(Shortcut, PhantomData<fn() -> D>);

impl<D: EagerHash + Digest + Clone> Hash for Suite<D> {
    fn output_len(&self) -> usize {
        <D as Digest>::output_size()
    }

    fn digest(&self, parts: &[&[u8]]) -> Vec<u8> {
        parts.iter().fold(D::new(), Digest::chain_update).finalize().to_vec()
    }

    fn hmac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let mac = Hmac::<D>::new_from_slice(key).expect("HMAC takes a key of any length");
        parts.iter().fold(mac, Mac::chain_update).finalize().into_bytes().to_vec()
    }

    fn hkdf(
        &self,
        salt: &[u8],
        secret: &[u8],
        info: &[u8],
        output: &mut [u8],
    ) -> Result<(), CryptoError> {
        Hkdf::<D>::new(Some(salt), secret)
            .expand(info, output)
            .map_err(|_| CryptoError::InvalidLength)
    }

    fn solve_puzzle(&self, prefix: &[u8], j: &mut [u8], difficulty: u8, tries: u32) -> bool {
        let midstate = D::new_with_prefix(prefix);
        let mut left = tries;
        while left > 0 {
            left -= self.0(prefix, j, difficulty, left - 1) + 1;
            if ends_in_zero_bits(&midstate.clone().chain_update(&*j).finalize(), difficulty) {
                return true;
            }
            increment(j);
        }
        false
    }
}

fn increment(number: &mut [u8]) {
    for byte in number.iter_mut().rev() {
        *byte = byte.wrapping_add(1);
        if *byte != 0 {
            return;
        }
    }
}
