//! The parameters that agree on keys.

use alloc::vec::Vec;

use super::reader::Reader;
use super::{ParamType, Parameter, length_field};
use crate::DhGroup;

/// R1_COUNTER: the generation of the Responder's puzzles (RFC 7401 §5.2.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct R1Counter(pub u64);

impl Parameter<'_> for R1Counter {
    const TYPE: ParamType = ParamType::R1_COUNTER;

    fn read(contents: &[u8]) -> Option<Self> {
        Some(Self(u64::from_be_bytes(contents.get(4..)?.try_into().ok()?)))
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([0; 4]);
        out.extend(self.0.to_be_bytes());
    }
}

/// PUZZLE: the work that a Responder asks for (RFC 7401 §5.2.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Puzzle<'a> {
    /// K: the number of bits of the hash that must be zero.
    pub difficulty: u8,
    /// The puzzle is valid for 2^(`lifetime` - 32) seconds.
    pub lifetime: u8,
    /// Data of the Responder's choice, which the solution repeats.
    pub opaque: [u8; 2],
    /// I: the random challenge, as long as a digest of the Responder's hash.
    pub i: &'a [u8],
}

impl<'a> Parameter<'a> for Puzzle<'a> {
    const TYPE: ParamType = ParamType::PUZZLE;

    fn read(contents: &'a [u8]) -> Option<Self> {
        let mut r = Reader(contents);
        Some(Self { difficulty: r.u8()?, lifetime: r.u8()?, opaque: r.array()?, i: r.rest() })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.difficulty, self.lifetime]);
        out.extend(self.opaque);
        out.extend_from_slice(self.i);
    }
}

/// SOLUTION: a solved puzzle (RFC 7401 §5.2.5).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Solution<'a> {
    /// The puzzle's K.
    pub difficulty: u8,
    /// The puzzle's Opaque.
    pub opaque: [u8; 2],
    /// The puzzle's I.
    pub i: &'a [u8],
    /// J: the solution, as long as `i`.
    pub j: &'a [u8],
}

impl<'a> Parameter<'a> for Solution<'a> {
    const TYPE: ParamType = ParamType::SOLUTION;

    fn read(contents: &'a [u8]) -> Option<Self> {
        let mut r = Reader(contents);
        let [difficulty, _reserved] = r.array()?;
        let opaque = r.array()?;
        let half = r.0.len() / 2;
        let solution = Self { difficulty, opaque, i: r.take(half)?, j: r.take(half)? };
        r.finish(solution)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.difficulty, 0]);
        out.extend(self.opaque);
        out.extend_from_slice(self.i);
        out.extend_from_slice(self.j);
    }
}

/// DIFFIE_HELLMAN: one public Diffie-Hellman value (RFC 7401 §5.2.7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiffieHellman<'a> {
    /// The group of the value.
    pub group: DhGroup,
    /// A big-endian number for a MODP group, or x followed by y for a curve.
    pub public_value: &'a [u8],
}

impl<'a> Parameter<'a> for DiffieHellman<'a> {
    const TYPE: ParamType = ParamType::DIFFIE_HELLMAN;

    fn read(contents: &'a [u8]) -> Option<Self> {
        let mut r = Reader(contents);
        let group = DhGroup(r.u8()?);
        let len = r.u16()?;
        let public_value = r.take(len.into())?;
        r.finish(Self { group, public_value })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push(self.group.0);
        out.extend(length_field(self.public_value));
        out.extend_from_slice(self.public_value);
    }
}

/// ENCRYPTED: an IV followed by encrypted parameters (RFC 7401 §5.2.18). The IV's length depends on
/// the cipher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encrypted<'a>(pub &'a [u8]);

impl<'a> Parameter<'a> for Encrypted<'a> {
    const TYPE: ParamType = ParamType::ENCRYPTED;

    fn read(contents: &'a [u8]) -> Option<Self> {
        contents.get(4..).map(Self)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([0; 4]);
        out.extend_from_slice(self.0);
    }
}

/// A private extension: random bytes in I1, which the Responder repeats in its puzzle's I.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct I1Nonce(pub(crate) [u8; 4]);

impl I1Nonce {
    const PLACE_IN_I: usize = 8;

    pub(crate) fn repeated_in(i: &[u8]) -> Option<Self> {
        i.get(Self::PLACE_IN_I..)?.first_chunk().copied().map(Self)
    }
}

impl Parameter<'_> for I1Nonce {
    const TYPE: ParamType = ParamType::I1_NONCE;

    fn read(contents: &[u8]) -> Option<Self> {
        contents.try_into().ok().map(Self)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0);
    }
}
