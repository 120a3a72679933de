//! The parameters of the hybrid key exchange, which is an extension of ours.

use alloc::vec::Vec;

use super::reader::Reader;
use super::{ParamType, Parameter, number_parameter};
use crate::KemId;

/// KEM_LIST: the key encapsulation mechanisms that the sender can use, the preferred one first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KemList(pub Vec<KemId>);

impl Parameter<'_> for KemList {
    const TYPE: ParamType = ParamType::KEM_LIST;

    fn read(contents: &[u8]) -> Option<Self> {
        let (ids, rest) = contents.as_chunks();
        rest.is_empty().then(|| Self(ids.iter().map(|&id| KemId(u16::from_be_bytes(id))).collect()))
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0.iter().flat_map(|id| id.0.to_be_bytes()));
    }
}

/// KEM_SHARE: a piece of the Initiator's encapsulation key, or of the Responder's ciphertext.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KemShare<'a> {
    /// Counts the uses of the KEM in one association, from 0.
    pub round: u32,
    /// Where `data` begins in the key or the ciphertext, in bytes.
    pub offset: u16,
    /// With none, the Responder asks for the round to begin.
    pub data: &'a [u8],
}

impl<'a> Parameter<'a> for KemShare<'a> {
    const TYPE: ParamType = ParamType::KEM_SHARE;

    fn read(contents: &'a [u8]) -> Option<Self> {
        let mut r = Reader(contents);
        let (round, _reserved, offset) = (r.u32()?, r.u16()?, r.u16()?);
        Some(Self { round, offset, data: r.rest() })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.round.to_be_bytes());
        out.extend([0; 2]);
        out.extend(self.offset.to_be_bytes());
        out.extend_from_slice(self.data);
    }
}

number_parameter! {
    /// KEM_ROUND: in the Initiator's half of a rekey, the round whose secret goes into the new keys.
    KemRound = KEM_ROUND
}
