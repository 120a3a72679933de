//! Version 1 (RFC 5201, 5202, 5206), in a way that suits the RFCs, OpenHIP 0.9 and HIPL.
//!
//! - We avoid a Kij with leading zeros as Initiator, and try both of its forms as Responder.
//! - A move has one locator, with a lifetime of 2^31 - 1 s. We answer a move without ESP_INFO in kind,
//!   and refuse further SAs.
//! - OpenHIP echoes at most 255 bytes, so it cannot answer a probe of the path MTU.

use alloc::vec::Vec;

use zeroize::Zeroizing;

use super::hipv1_format::GROUPS;
use super::{hipv1_format, without_leading_zeros};
use crate::codec::format::Format;
use crate::codec::packet::{Packet, PacketType};
use crate::codec::param::ParamType;
use crate::crypto::identity::ORCHID_CONTEXT;
use crate::crypto::{CryptoError, Hash, Provider, ends_in_zero_bits};
use crate::dialect::{Dialect, Updates};
use crate::{DhGroup, DropReason, EspSuite, HipCipher, Hit, HostIdentity, Secret};

/// Of our I's eight bytes. The rest are its MAC. No puzzle lives through so many R1s.
const SERIAL_BITS: u32 = 24;

pub(super) struct Hipv1;

impl Format for Hipv1 {
    fn version(&self) -> u8 {
        1
    }

    fn provider<'a>(&self, provider: &'a dyn Provider) -> Option<&'a dyn Provider> {
        provider.v1()
    }

    /// The middle 100 bits of SHA-1 (RFC 4843 §2).
    fn hit(&self, provider: &dyn Provider, identity: &HostIdentity) -> Result<Hit, CryptoError> {
        let sha1 = provider.v1().and_then(|v1| v1.hash(Hit::NULL.suite()));
        let digest =
            sha1.ok_or(CryptoError::Unsupported)?.digest(&[&ORCHID_CONTEXT, &identity.key]);
        let bits_16_to_144 = digest.get(2..).and_then(<[u8]>::first_chunk);
        let middle =
            u128::from_be_bytes(*bits_16_to_144.ok_or(CryptoError::Unsupported)?) << 14 >> 28;
        Ok(Hit::from_octets((Hit::PREFIX_V1.to_bits() | middle).to_be_bytes()))
    }

    fn outgoing(&self, packet: PacketType, kind: ParamType, tlv: Vec<u8>) -> Option<Vec<u8>> {
        hipv1_format::outgoing(packet, kind, tlv)
    }
}

impl Dialect for Hipv1 {
    fn translate(&self, packet: &Packet<'_>) -> Result<Option<Vec<u8>>, DropReason> {
        hipv1_format::translate(packet).map(Some)
    }

    fn incoming(&self, kind: ParamType, contents: &[u8]) -> Option<Vec<u8>> {
        hipv1_format::incoming(kind, contents)
    }

    fn dh_groups<'a>(&self, _: &'a [DhGroup]) -> &'a [DhGroup] {
        &GROUPS
    }

    fn hip_ciphers<'a>(&self, _: &'a [HipCipher]) -> &'a [HipCipher] {
        &[HipCipher::AES128_CBC]
    }

    fn esp_suites<'a>(&self, _: &'a [EspSuite]) -> &'a [EspSuite] {
        &[EspSuite::AES128_CBC_SHA1]
    }

    fn echoes_r1_counter(&self) -> bool {
        false
    }

    fn puzzle_len(&self, _: &dyn Hash) -> usize {
        8
    }

    fn shorten_i(&self, whole: Vec<u8>) -> Vec<u8> {
        [&whole[5..8], &whole[12..17]].concat()
    }

    fn serial_in(&self, i: &[u8], latest: u64) -> Option<u64> {
        let low = u64::from_be_bytes(*i.first_chunk()?) >> (64 - SERIAL_BITS);
        latest.checked_sub(latest.wrapping_sub(low) % (1 << SERIAL_BITS))
    }

    fn is_solved(&self, digest: &[u8], difficulty: u8) -> bool {
        ends_in_zero_bits(digest, difficulty) || suits_openhip(digest, difficulty)
    }

    /// The two readings share no bit, so to meet both doubles K.
    fn is_sure_solution(&self, digest: &[u8], difficulty: u8, most: u8) -> bool {
        difficulty > most / 2 || suits_openhip(digest, difficulty)
    }

    /// OpenHIP moves the leading zeros to the end.
    fn kij_forms(&self, kij: Secret) -> (Secret, Option<Secret>) {
        let zeros = kij.expose().len() - without_leading_zeros(kij.expose()).len();
        let mut moved = Zeroizing::new(kij.expose().to_vec());
        moved.rotate_left(zeros);
        (kij, (zeros > 0).then(|| Secret::new(&moved)))
    }

    /// RFC 5201 §6.5.
    fn expand(
        &self,
        rhash: &dyn Hash,
        (kij, salt, hits): (&[u8], &[u8], &[u8]),
        stream: &mut [u8],
    ) -> Result<(), CryptoError> {
        let mut previous = Zeroizing::new([hits, salt].concat());
        for (block, number) in stream.chunks_mut(rhash.output_len()).zip(1usize..) {
            previous = Zeroizing::new(rhash.digest(&[kij, &previous, &[number as u8]]));
            block.copy_from_slice(&previous[..block.len()]);
        }
        Ok(())
    }

    /// Beyond it OpenHIP brings a Diffie-Hellman value of its own, and so a Kij that we have not chosen.
    fn last_keymat_index(&self) -> u16 {
        672
    }

    /// HIPL sends a bare ACK.
    fn echoes_probes(&self) -> bool {
        false
    }

    /// HIPL holds a NAT open with these.
    fn sends_empty_notify(&self) -> bool {
        true
    }

    fn updates(&self) -> Updates {
        Updates::Rekeys
    }
}

/// It takes the lowest bits of the last eight bytes, read little-endian.
fn suits_openhip(digest: &[u8], difficulty: u8) -> bool {
    let last = digest.last_chunk().copied().map(u64::from_le_bytes);
    last.is_some_and(|last| last.trailing_zeros() >= difficulty.into())
}
