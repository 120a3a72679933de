//! Every point at which a peer may depart from RFC 7401. The state machine asks, and holds no
//! knowledge of any departure: those are all in `compat`.

use alloc::vec::Vec;
use core::time::Duration;

use crate::codec::format::{Format, Rfc7401};
use crate::codec::packet::{Packet, PacketType};
use crate::codec::param::ParamType;
use crate::crypto::{CryptoError, Hash, ends_in_zero_bits};
use crate::{DhGroup, DropReason, EspSuite, HipCipher, Hit, Secret};

impl Dialect for Rfc7401 {}

/// What a peer takes in UPDATE, beyond a bare SEQ or ACK.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Updates {
    /// Several locators, moves without a rekey, and padded probes of the path MTU.
    All,
    /// Rekeys, and moves that carry one. Each ESP_INFO begins a rekey, so none may be repeated.
    Rekeys,
    /// Nothing, and ids of one byte. New keys or a new address take a new base exchange.
    Bare,
}

/// The default of each method is RFC 7401.
pub trait Dialect: Format {
    /// A received packet in RFC 7401's form, for its parameters to be read. `None`: it has that form.
    fn translate(&self, _: &Packet<'_>) -> Result<Option<Vec<u8>>, DropReason> {
        Ok(None)
    }

    /// Likewise one parameter's contents. `None` if they are invalid.
    fn incoming(&self, _: ParamType, contents: &[u8]) -> Option<Vec<u8>> {
        Some(contents.to_vec())
    }

    /// Whether a packet's MAC is made with its receiver's key.
    fn swaps_mac_keys(&self, _: PacketType) -> bool {
        false
    }

    /// The groups that may be used, best first.
    fn dh_groups<'a>(&self, configured: &'a [DhGroup]) -> &'a [DhGroup] {
        configured
    }

    /// The DH_GROUP_LIST of an R1 that has a value of `chosen`.
    fn groups_in_r1(&self, configured: &[DhGroup], _chosen: DhGroup) -> Vec<DhGroup> {
        configured.to_vec()
    }

    /// The ciphers that may be used, best first.
    fn hip_ciphers<'a>(&self, configured: &'a [HipCipher]) -> &'a [HipCipher] {
        configured
    }

    /// The suites that may be used, best first.
    fn esp_suites<'a>(&self, configured: &'a [EspSuite]) -> &'a [EspSuite] {
        configured
    }

    /// Whether I2 may carry HOST_ID inside ENCRYPTED.
    fn can_hide_identity(&self) -> bool {
        true
    }

    /// Whether I2 must echo R1_COUNTER.
    fn echoes_r1_counter(&self) -> bool {
        true
    }

    /// The long, fixed retransmission timeout for a peer that restarts at each I1 or I2.
    fn slow_timeout(&self) -> Option<Duration> {
        None
    }

    /// The length of I and of J.
    fn puzzle_len(&self, rhash: &dyn Hash) -> usize {
        rhash.output_len()
    }

    /// Our I, from a digest that begins with eight bytes of serial number and four of nonce.
    fn shorten_i(&self, whole: Vec<u8>) -> Vec<u8> {
        whole
    }

    /// The serial number in an I of ours, which is not above `latest`.
    fn serial_in(&self, i: &[u8], _latest: u64) -> Option<u64> {
        i.first_chunk().copied().map(u64::from_be_bytes)
    }

    /// What is hashed before J.
    fn puzzle_prefix(&self, i: &[u8], initiator: Hit, responder: Hit) -> Vec<u8> {
        [i, &initiator.octets(), &responder.octets()].concat()
    }

    /// Whether a Responder takes this hash of a solution.
    fn is_solved(&self, digest: &[u8], difficulty: u8) -> bool {
        ends_in_zero_bits(digest, difficulty)
    }

    /// Whether an Initiator that has RFC 7401's solution can stop. Its work may reach 2^`most` hashes.
    fn is_sure_solution(&self, _digest: &[u8], _difficulty: u8, _most: u8) -> bool {
        true
    }

    /// The bytes of a full-width Kij that KEYMAT is made from, and others if peers differ on that.
    fn kij_forms(&self, kij: Secret) -> (Secret, Option<Secret>) {
        (kij, None)
    }

    /// Fills `stream` with the start of KEYMAT. `hits` are sorted, and `salt` is I and J.
    fn expand(
        &self,
        rhash: &dyn Hash,
        (kij, salt, hits): (&[u8], &[u8], &[u8]),
        stream: &mut [u8],
    ) -> Result<(), CryptoError> {
        rhash.hkdf(salt, kij, hits, stream)
    }

    /// The highest KEYMAT index that the peer takes in a rekey.
    fn last_keymat_index(&self) -> u16 {
        u16::MAX
    }

    /// Whether the ACK of a probe must return its nonce.
    fn echoes_probes(&self) -> bool {
        true
    }

    /// Whether a NOTIFY without a NOTIFICATION is the peer's keepalive.
    fn sends_empty_notify(&self) -> bool {
        false
    }

    /// What the peer understands after the base exchange.
    fn updates(&self) -> Updates {
        Updates::All
    }
}
