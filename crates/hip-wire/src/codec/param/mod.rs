//! The parameters of HIP packets (RFC 7401 §5.2, RFC 7402 §5.1, RFC 8003 §4, RFC 8004 §4,
//! RFC 8046 §4, RFC 9028 §5).

mod access;
mod exchange;
mod identity;
mod kem;
mod lists;
mod locator;
mod reader;
mod service;
mod traversal;
mod update;

use alloc::vec::Vec;
use core::net::IpAddr;

pub use access::*;
pub use exchange::*;
pub use identity::*;
pub use kem::*;
pub use lists::*;
pub use locator::*;
pub use service::*;
pub use traversal::*;
pub use update::*;

use crate::error::ParseError;
pub use crate::ids::ParamType;

const UDP: u8 = 17;

/// IPv4 is written as `::ffff:a.b.c.d`.
pub(crate) fn as_ipv6(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}

/// A parameter that can be read from a packet and written to one (RFC 7401 §5.2.1).
///
/// [The front page](crate::codec#add-a-parameter-of-your-own) shows how to implement it.
pub trait Parameter<'a>: Sized {
    /// Its type on the wire.
    const TYPE: ParamType;

    /// Reads the contents, which have no type, length or padding. Returns `None` if they are invalid.
    fn read(contents: &'a [u8]) -> Option<Self>;

    /// Appends the contents, without type, length or padding. Leave the bytes already in `out` alone.
    fn write(&self, out: &mut Vec<u8>);
}

/// One parameter of any type, as the bytes of a packet (RFC 7401 §5.2.1).
#[derive(Clone, Copy, Debug)]
pub struct Tlv<'a> {
    kind: ParamType,
    contents: &'a [u8],
    bytes: &'a [u8],
}

impl<'a> Tlv<'a> {
    /// The Type field.
    pub fn kind(&self) -> ParamType {
        self.kind
    }

    /// The Contents field, without type, length or padding.
    pub fn contents(&self) -> &'a [u8] {
        self.contents
    }

    /// The whole parameter, with type, length and padding.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Reads it as `P`. Fails if it has another type or invalid contents.
    pub fn parse<P: Parameter<'a>>(&self) -> Result<P, ParseError> {
        P::read(self.contents)
            .filter(|_| self.kind == P::TYPE)
            .ok_or(ParseError::Invalid(self.kind))
    }
}

/// Splits bytes into parameters, and stops after the first error (RFC 7401 §5.2.1).
///
/// Use it for parameters outside a [`Packet`](super::packet::Packet), such as the plaintext of
/// [`Encrypted`].
#[derive(Clone, Debug)]
pub struct Tlvs<'a> {
    rest: &'a [u8],
}

impl<'a> Tlvs<'a> {
    /// `bytes` begins with the Type field of the first parameter.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }
}

impl<'a> Iterator for Tlvs<'a> {
    type Item = Result<Tlv<'a>, ParseError>;

    fn next(&mut self) -> Option<Self::Item> {
        let all = core::mem::take(&mut self.rest);
        let (kind, len) = match *all {
            [] => return None,
            [a, b, c, d, ..] => (ParamType(u16::from_be_bytes([a, b])), u16::from_be_bytes([c, d])),
            _ => return Some(Err(ParseError::Truncated)),
        };
        let end = 4 + usize::from(len);
        let Some((bytes, rest)) = all.split_at_checked(end.next_multiple_of(8)) else {
            return Some(Err(ParseError::Overrun(kind)));
        };
        self.rest = rest;
        Some(Ok(Tlv { kind, contents: &bytes[4..end], bytes }))
    }
}

/// A parameter among decrypted ones. Some senders leave aligned plaintext unpadded, so the
/// parameters themselves say where they end.
pub(crate) fn find<'a, P: Parameter<'a>>(plaintext: &'a [u8]) -> Result<Option<P>, ParseError> {
    locate(plaintext, P::TYPE).map(|tlv| tlv.parse()).transpose()
}

pub(crate) fn locate(plaintext: &[u8], kind: ParamType) -> Option<Tlv<'_>> {
    Tlvs::new(plaintext).map_while(Result::ok).find(|tlv| tlv.kind() == kind)
}

/// The first critical parameter that this crate does not know (RFC 7401 §5.2.1).
pub(crate) fn unknown_critical(parameters: &[u8]) -> Option<ParamType> {
    let mut kinds = Tlvs::new(parameters).map_while(Result::ok).map(|tlv| tlv.kind());
    kinds.find(|kind| kind.is_critical() && kind.name().is_none())
}

/// Encodes a whole parameter: type, length, contents and padding (RFC 7401 §5.2.1). The result is
/// valid only if the contents are shorter than 64 KiB.
pub fn encode<'a, P: Parameter<'a>>(parameter: &P) -> Vec<u8> {
    encode_with(P::TYPE, |out| parameter.write(out))
}

pub(crate) fn encode_with(kind: ParamType, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::with_capacity(64);
    out.extend(kind.0.to_be_bytes());
    out.extend([0, 0]);
    write(&mut out);
    let len = length_field(&out[4..]);
    out[2..4].copy_from_slice(&len);
    out.resize(out.len().next_multiple_of(8), 0);
    out
}

/// A field too long for 16 bits also overflows its packet, which the builder reports.
fn length_field(field: &[u8]) -> [u8; 2] {
    u16::try_from(field.len()).unwrap_or(u16::MAX).to_be_bytes()
}

/// Defines a parameter whose contents have no structure.
macro_rules! opaque_parameter {
    ($(#[$doc:meta])* $name:ident = $kind:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name<'a>(pub &'a [u8]);

        impl<'a> Parameter<'a> for $name<'a> {
            const TYPE: ParamType = ParamType::$kind;

            fn read(contents: &'a [u8]) -> Option<Self> {
                Some(Self(contents))
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(self.0);
            }
        }
    };
}
use opaque_parameter;

/// Defines a parameter whose contents are one 32-bit number.
macro_rules! number_parameter {
    ($(#[$doc:meta])* $name:ident = $kind:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(pub u32);

        impl Parameter<'_> for $name {
            const TYPE: ParamType = ParamType::$kind;

            fn read(contents: &[u8]) -> Option<Self> {
                Some(Self(u32::from_be_bytes(contents.try_into().ok()?)))
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.0.to_be_bytes());
            }
        }
    };
}
use number_parameter;
