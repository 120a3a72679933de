//! MACs and signatures, and the bytes that each covers (RFC 7401 §6.4).

use alloc::vec::Vec;

use subtle::ConstantTimeEq;

use super::{Builder, CHECKSUM_FIELD, Packet, PacketType, ParseError, RECEIVER_FIELD};
use crate::codec::param::{ParamType, Parameter, Signature, Signature2};
use crate::crypto::{CryptoError, Hash, Provider, Random, Signer};
use crate::{DropReason, Error, HostIdentity};

impl Packet<'_> {
    /// Checks HIP_MAC with the sender's integrity key.
    pub fn verify_mac(&self, hash: &dyn Hash, key: &[u8]) -> Result<(), DropReason> {
        self.verify_mac_of_type(ParamType::HIP_MAC, hash, key, &[])
    }

    /// Checks R2's HIP_MAC_2. `host_id` is the whole HOST_ID parameter as it came in R1.
    pub fn verify_mac_2(
        &self,
        hash: &dyn Hash,
        key: &[u8],
        host_id: &[u8],
    ) -> Result<(), DropReason> {
        self.verify_mac_of_type(ParamType::HIP_MAC_2, hash, key, host_id)
    }

    /// Checks HIP_SIGNATURE, or HIP_SIGNATURE_2 in an R1.
    ///
    /// Whether `signer` belongs to the sender's HIT is for [`Packet::verify_sender`] to say.
    pub fn verify_signature(
        &self,
        provider: &dyn Provider,
        signer: &HostIdentity,
    ) -> Result<(), DropReason> {
        let (wire, kind) = (self.untranslated(), self.profile.signature_type(self.kind()));
        let (offset, _) = wire.require_tlv(kind)?;
        let Signature { algorithm, signature } =
            Signature::read(self.require_tlv(kind)?.1.contents())
                .ok_or(ParseError::Invalid(kind))?;
        let covered = match self.kind() {
            PacketType::R1 => wire.covered_in_r1(offset)?,
            _ => covered(&wire.bytes[..offset], &[]),
        };
        let provider = self.profile.provider(provider).ok_or(DropReason::UnsupportedHitSuite)?;
        if algorithm != signer.algorithm {
            return Err(DropReason::BadSignature);
        }
        provider.verify(signer, &covered, signature).map_err(|error| match error {
            CryptoError::Unsupported => DropReason::UnsupportedHitSuite,
            _ => DropReason::BadSignature,
        })
    }

    /// Checks that `identity` hashes to the sender's HIT.
    pub fn verify_sender(
        &self,
        provider: &dyn Provider,
        identity: &HostIdentity,
    ) -> Result<(), DropReason> {
        match self.profile.hit(provider, identity) {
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

    /// The receiver, Opaque and I are left out, so that R1 can be signed ahead (§5.2.15).
    fn covered_in_r1(&self, end: usize) -> Result<Vec<u8>, ParseError> {
        let (offset, puzzle) = self.require_tlv(ParamType::PUZZLE)?;
        let mut bytes = covered(&self.bytes[..end], &[]);
        bytes[RECEIVER_FIELD].fill(0);
        let opaque_and_i = bytes.get_mut(offset + 6..offset + 4 + puzzle.contents().len());
        opaque_and_i.ok_or(ParseError::Invalid(ParamType::PUZZLE))?.fill(0);
        Ok(bytes)
    }
}

impl Builder {
    /// Adds HIP_MAC. Every parameter that it covers must have been pushed.
    pub fn mac(&mut self, hash: &dyn Hash, key: &[u8]) -> Result<&mut Self, Error> {
        self.mac_of_type(ParamType::HIP_MAC, hash, key, &[])
    }

    /// Adds R2's HIP_MAC_2. `host_id` is the whole HOST_ID parameter as it went out in R1.
    pub fn mac_2(
        &mut self,
        hash: &dyn Hash,
        key: &[u8],
        host_id: &[u8],
    ) -> Result<&mut Self, Error> {
        self.mac_of_type(ParamType::HIP_MAC_2, hash, key, host_id)
    }

    /// Adds HIP_SIGNATURE. Any MAC must have been added.
    pub fn sign(
        &mut self,
        signer: &dyn Signer,
        random: &mut dyn Random,
    ) -> Result<&mut Self, Error> {
        let signature = signer.sign(&self.before(Some(ParamType::HIP_SIGNATURE))?, random)?;
        Ok(self.push(&Signature { algorithm: signer.identity().algorithm, signature: &signature }))
    }

    /// Adds HIP_SIGNATURE_2 to an R1 whose receiver, Opaque and I are still zero.
    pub(crate) fn presign(
        &mut self,
        signer: &dyn Signer,
        random: &mut dyn Random,
    ) -> Result<&mut Self, Error> {
        let signature = signer.sign(&self.before(Some(ParamType::HIP_SIGNATURE_2))?, random)?;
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

/// The start of a packet, at least a header, made to look like a whole one with no checksum.
pub(super) fn covered(start: &[u8], suffix: &[u8]) -> Vec<u8> {
    let mut bytes = [start, suffix].concat();
    // Only a pseudo-packet beyond 2048 bytes wraps, and then it does so for both hosts.
    bytes[1] = (bytes.len() / 8 - 1) as u8;
    bytes[CHECKSUM_FIELD].fill(0);
    bytes
}
