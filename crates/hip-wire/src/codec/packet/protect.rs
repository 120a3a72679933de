//! MACs and signatures, and the bytes that each covers (RFC 7401 §6.4).

use alloc::vec::Vec;

use subtle::ConstantTimeEq;

use super::{Builder, CHECKSUM_FIELD, Packet, PacketType, ParseError, RECEIVER_FIELD};
use crate::codec::param::{ParamType, Parameter, Signature, Signature2};
use crate::crypto::{CryptoError, Hash, Provider, Random, Signer};
use crate::{DropReason, Error, HostIdentity};

impl Packet<'_> {
    /// Checks HIP_MAC with the Responder's hash and the sender's integrity key (RFC 7401 §6.4.1).
    pub fn verify_mac(&self, hash: &dyn Hash, key: &[u8]) -> Result<(), DropReason> {
        self.verify_mac_of_type(ParamType::HIP_MAC, hash, key, &[])
    }

    /// Checks R2's HIP_MAC_2 (RFC 7401 §6.4.1). `host_id` is the whole HOST_ID parameter of R1, as
    /// [`Tlv::bytes`](crate::codec::param::Tlv::bytes) gives it.
    pub fn verify_mac_2(
        &self,
        hash: &dyn Hash,
        key: &[u8],
        host_id: &[u8],
    ) -> Result<(), DropReason> {
        self.verify_mac_of_type(ParamType::HIP_MAC_2, hash, key, host_id)
    }

    /// Checks HIP_SIGNATURE, or HIP_SIGNATURE_2 in an R1 (RFC 7401 §6.4.2).
    ///
    /// This does not check that `signer` is the sender's key. Call [`Packet::verify_sender`] for that.
    pub fn verify_signature(
        &self,
        provider: &dyn Provider,
        signer: &HostIdentity,
    ) -> Result<(), DropReason> {
        let (wire, kind) = (self.untranslated(), self.syntax.signature_type(self.kind()));
        let (offset, _) = wire.require_tlv(kind)?;
        let Signature { algorithm, signature } =
            Signature::read(self.require_tlv(kind)?.1.contents())
                .ok_or(ParseError::Invalid(kind))?;
        let mut covered = covered(&wire.bytes[..offset], &[]);
        if self.kind() == PacketType::R1 {
            blank_unsigned_r1_fields(&mut covered)?;
        }
        let provider = self.syntax.provider(provider).ok_or(DropReason::UnsupportedHitSuite)?;
        if algorithm != signer.algorithm {
            return Err(DropReason::BadSignature);
        }
        provider.verify(signer, &covered, signature).map_err(|error| match error {
            CryptoError::Unsupported => DropReason::UnsupportedHitSuite,
            _ => DropReason::BadSignature,
        })
    }

    /// Checks that `identity` hashes to the sender's HIT (RFC 7401 §3.2).
    pub fn verify_sender(
        &self,
        provider: &dyn Provider,
        identity: &HostIdentity,
    ) -> Result<(), DropReason> {
        match self.syntax.hit(provider, identity) {
            Ok(hit) if hit == self.sender() => Ok(()),
            Ok(_) => Err(DropReason::HitMismatch),
            Err(_) => Err(DropReason::UnsupportedHitSuite),
        }
    }

    pub(crate) fn verify_mac_of_type(
        &self,
        kind: ParamType,
        hash: &dyn Hash,
        key: &[u8],
        suffix: &[u8],
    ) -> Result<(), DropReason> {
        let (offset, tlv) = self.untranslated().require_tlv(kind)?;
        let expected = hash.hmac(key, &[&covered(&self.wire[..offset], suffix)]);
        if expected.ct_eq(tlv.contents()).into() { Ok(()) } else { Err(DropReason::BadMac) }
    }
}

impl Builder {
    /// Adds HIP_MAC (RFC 7401 §6.4.1). Push all parameters of lower types first.
    pub fn mac(&mut self, hash: &dyn Hash, key: &[u8]) -> Result<&mut Self, Error> {
        self.mac_of_type(ParamType::HIP_MAC, hash, key, &[])
    }

    /// Adds R2's HIP_MAC_2 (RFC 7401 §6.4.1). `host_id` is the whole HOST_ID parameter of R1, as
    /// [`encode`](crate::codec::param::encode) gives it.
    pub fn mac_2(
        &mut self,
        hash: &dyn Hash,
        key: &[u8],
        host_id: &[u8],
    ) -> Result<&mut Self, Error> {
        self.mac_of_type(ParamType::HIP_MAC_2, hash, key, host_id)
    }

    /// Adds HIP_SIGNATURE (RFC 7401 §6.4.2). Add all parameters of lower types first, the MAC among
    /// them. An R1 takes [`Builder::presign`] instead.
    pub fn sign(
        &mut self,
        signer: &dyn Signer,
        random: &mut dyn Random,
    ) -> Result<&mut Self, Error> {
        let signature = signer.sign(&self.before(Some(ParamType::HIP_SIGNATURE))?, random)?;
        Ok(self.push(&Signature { algorithm: signer.identity().algorithm, signature: &signature }))
    }

    /// Adds R1's HIP_SIGNATURE_2 (RFC 7401 §5.2.15). It does not cover the receiver's HIT or the
    /// puzzle's Opaque and I, so that one signature serves many Initiators.
    #[doc(alias = "HIP_SIGNATURE_2")]
    pub fn presign(
        &mut self,
        signer: &dyn Signer,
        random: &mut dyn Random,
    ) -> Result<&mut Self, Error> {
        let mut covered = self.before(Some(ParamType::HIP_SIGNATURE_2))?;
        // A packet without a valid PUZZLE is signed too, since it may be meant to test a peer.
        blank_unsigned_r1_fields(&mut covered).ok();
        let signature = signer.sign(&covered, random)?;
        Ok(self.push(&Signature2 { algorithm: signer.identity().algorithm, signature: &signature }))
    }

    fn mac_of_type(
        &mut self,
        kind: ParamType,
        hash: &dyn Hash,
        key: &[u8],
        suffix: &[u8],
    ) -> Result<&mut Self, Error> {
        let tag = hash.hmac(key, &[&covered(&self.before(Some(kind))?, suffix)]);
        Ok(self.push_raw(kind, &tag))
    }
}

/// Zeroes the receiver's HIT and the puzzle's Opaque and I (RFC 7401 §5.2.15).
fn blank_unsigned_r1_fields(r1: &mut [u8]) -> Result<(), ParseError> {
    r1[RECEIVER_FIELD].fill(0);
    let (offset, puzzle) = Packet::parse(r1)?.require_tlv(ParamType::PUZZLE)?;
    let opaque_and_i = offset + 6..offset + 4 + puzzle.contents().len();
    r1.get_mut(opaque_and_i).ok_or(ParseError::Invalid(ParamType::PUZZLE))?.fill(0);
    Ok(())
}

/// Joins the start of a packet and `suffix`, with the length adjusted and a zero checksum (§6.4.1).
pub(super) fn covered(start: &[u8], suffix: &[u8]) -> Vec<u8> {
    let mut bytes = [start, suffix].concat();
    // Only a pseudo-packet beyond 2048 bytes wraps, and then it does so for both hosts.
    bytes[1] = (bytes.len() / 8 - 1) as u8;
    bytes[CHECKSUM_FIELD].fill(0);
    bytes
}
