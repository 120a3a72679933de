//! HIP packets: a checked view of received bytes, and a builder (RFC 7401 §5.1).

mod amend;
mod builder;
mod protect;

use core::net::IpAddr;
use core::ops::Range;

pub use builder::Builder;

use crate::codec::format::Syntax;
use crate::codec::param::{self, ParamType, Parameter, Tlv, Tlvs};
pub use crate::error::{ParseError, TooLarge};
pub use crate::ids::{MAX_LEN, PacketType};
use crate::{HIP_PROTOCOL, Hit};

/// The length of the fixed header, in bytes (RFC 7401 §5.1).
pub const HEADER_LEN: usize = 40;

pub(crate) const CHECKSUM_FIELD: Range<usize> = 4..6;
const SENDER_FIELD: Range<usize> = 8..24;
pub(crate) const RECEIVER_FIELD: Range<usize> = 24..40;

/// A packet whose lengths and parameter order have been checked (RFC 7401 §5.1).
///
/// It borrows the received bytes, because MACs and signatures cover those. Nothing in it is
/// authenticated until you have called its `verify_` methods.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    /// In RFC 7401's form.
    bytes: &'a [u8],
    /// The same, unless the profile has translated them.
    wire: &'a [u8],
    pub(crate) syntax: Syntax,
}

impl<'a> Packet<'a> {
    /// Checks the lengths and the order of the parameters. Bytes past the stated length are ignored
    /// (RFC 7401 §5.1). The version, the checksum and the parameters' contents are not checked.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let words = bytes.get(1).ok_or(ParseError::Truncated)?;
        let bytes = bytes.get(..(usize::from(*words) + 1) * 8).ok_or(ParseError::Truncated)?;
        let mut previous = ParamType(0);
        for tlv in Tlvs::new(bytes.get(HEADER_LEN..).ok_or(ParseError::Truncated)?) {
            let kind = tlv?.kind();
            if kind < previous {
                return Err(ParseError::OutOfOrder(kind));
            }
            previous = kind;
        }
        Ok(Self { bytes, wire: bytes, syntax: Syntax::default() })
    }

    /// The packet as a peer of this profile means it. `translation` is what the profile made of it.
    #[doc(hidden)]
    pub fn speaking(
        self,
        profile: impl Into<Syntax>,
        translation: Option<&'a [u8]>,
    ) -> Result<Self, ParseError> {
        let bytes = translation.map_or(Ok(self), Self::parse)?.bytes;
        Ok(Self { bytes, syntax: profile.into(), ..self })
    }

    /// The packet with its parameters as they were received.
    #[doc(hidden)]
    pub fn untranslated(&self) -> Self {
        Self { bytes: self.wire, ..*self }
    }

    /// The whole packet, from the header to the end of its last parameter.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The Packet Type field (RFC 7401 §5.3).
    pub fn kind(&self) -> PacketType {
        PacketType(self.bytes[2] & 0x7f)
    }

    /// The Version field, which is 2 in RFC 7401 (§5.1).
    pub fn version(&self) -> u8 {
        self.bytes[3] >> 4
    }

    /// The Checksum field. On raw IP, compare it with [`checksum`] (RFC 7401 §5.1.1).
    pub fn checksum(&self) -> u16 {
        u16::from_be_bytes([self.bytes[4], self.bytes[5]])
    }

    /// Whether the sender marks its identity as anonymous (RFC 7401 §5.1.2).
    pub fn is_anonymous(&self) -> bool {
        self.bytes[7] & 1 == 1
    }

    /// The sender's HIT (RFC 7401 §5.1). Anyone can write any HIT here; see [`Packet::verify_sender`].
    pub fn sender(&self) -> Hit {
        self.hit_at(SENDER_FIELD)
    }

    /// The receiver's HIT, which is [`Hit::NULL`] in an opportunistic I1 (RFC 7401 §4.1.8).
    pub fn receiver(&self) -> Hit {
        self.hit_at(RECEIVER_FIELD)
    }

    /// Iterates over all parameters, known or not, in the packet's order (RFC 7401 §5.2.1).
    pub fn tlvs(&self) -> impl Iterator<Item = Tlv<'a>> + use<'a> {
        Tlvs::new(&self.bytes[HEADER_LEN..]).map_while(Result::ok)
    }

    /// Reads an optional parameter. Fails if it is repeated or invalid.
    pub fn get<P: Parameter<'a>>(&self) -> Result<Option<P>, ParseError> {
        self.locate(P::TYPE)?.map(|(_, tlv)| tlv.parse()).transpose()
    }

    /// Reads a mandatory parameter. Fails if it is missing, repeated or invalid.
    pub fn require<P: Parameter<'a>>(&self) -> Result<P, ParseError> {
        self.get()?.ok_or(ParseError::Missing(P::TYPE))
    }

    /// Reads each instance of a parameter that may be repeated.
    pub fn all<P: Parameter<'a>>(
        &self,
    ) -> impl Iterator<Item = Result<P, ParseError>> + use<'a, P> {
        self.tlvs().filter(|tlv| tlv.kind() == P::TYPE).map(|tlv| tlv.parse())
    }

    pub(crate) fn unknown_critical(&self) -> Option<ParamType> {
        param::unknown_critical(&self.bytes[HEADER_LEN..])
    }

    /// The only parameter of a type, and its offset in the packet.
    pub(crate) fn locate(&self, kind: ParamType) -> Result<Option<(usize, Tlv<'a>)>, ParseError> {
        let mut offset = HEADER_LEN;
        let mut found = None;
        for tlv in self.tlvs() {
            if tlv.kind() == kind && found.replace((offset, tlv)).is_some() {
                return Err(ParseError::Repeated(kind));
            }
            offset += tlv.bytes().len();
        }
        Ok(found)
    }

    /// Whether the packet has a parameter of this type, valid or not.
    pub fn has(&self, kind: ParamType) -> bool {
        self.tlvs().any(|tlv| tlv.kind() == kind)
    }

    pub(crate) fn require_tlv(&self, kind: ParamType) -> Result<(usize, Tlv<'a>), ParseError> {
        self.locate(kind)?.ok_or(ParseError::Missing(kind))
    }

    fn hit_at(&self, field: Range<usize>) -> Hit {
        let mut octets = [0; 16];
        octets.copy_from_slice(&self.bytes[field]);
        Hit::from_octets(octets)
    }
}

/// Computes the checksum of a packet on raw IP (RFC 7401 §5.1.1). It belongs in bytes 4 and 5, in
/// network byte order. What those bytes hold now is ignored.
pub fn checksum(source: IpAddr, destination: IpAddr, packet: &[u8]) -> u16 {
    fn sum(bytes: &[u8]) -> u64 {
        let weighted = bytes.iter().zip([8, 0].into_iter().cycle());
        weighted.map(|(&byte, shift)| u64::from(byte) << shift).sum()
    }
    fn sum_address(address: IpAddr) -> u64 {
        match address {
            IpAddr::V4(v4) => sum(&v4.octets()),
            IpAddr::V6(v6) => sum(&v6.octets()),
        }
    }
    let pseudo_header = sum_address(source)
        + sum_address(destination)
        + u64::from(HIP_PROTOCOL)
        + packet.len() as u64;
    let mut total = pseudo_header + sum(packet) - packet.get(CHECKSUM_FIELD).map_or(0, sum);
    while total > 0xffff {
        total = (total & 0xffff) + (total >> 16);
    }
    !(total as u16)
}
