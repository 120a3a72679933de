//! HIP packets: a checked view of received bytes, and a builder (RFC 7401 §5.1).

mod amend;
mod builder;
mod protect;

use core::net::IpAddr;
use core::ops::Range;

pub use builder::{Builder, TooLarge};

use crate::codec::param::{self, ParamType, Parameter, Tlv, Tlvs};
use crate::ids::registry;
use crate::{HIP_PROTOCOL, Hit, Profile};

/// The length of the fixed header.
pub const HEADER_LEN: usize = 40;
/// The greatest length that the header can state.
pub const MAX_LEN: usize = 2048;

pub(crate) const CHECKSUM_FIELD: Range<usize> = 4..6;
const SENDER_FIELD: Range<usize> = 8..24;
pub(crate) const RECEIVER_FIELD: Range<usize> = 24..40;

registry! {
    /// The kind of a packet (RFC 7401 §5.3).
    PacketType(u8) {
        I1 = 1, "I1";
        R1 = 2, "R1";
        I2 = 3, "I2";
        R2 = 4, "R2";
        UPDATE = 16, "UPDATE";
        NOTIFY = 17, "NOTIFY";
        CLOSE = 18, "CLOSE";
        CLOSE_ACK = 19, "CLOSE_ACK";
    }
}

/// What is wrong with a packet's structure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// The four zero bytes that mark HIP in UDP are missing.
    #[error("the four zero bytes that mark HIP in UDP are missing")]
    NoMarker,
    /// The packet is shorter than its header says, or than a header.
    #[error("shorter than its header says, or than a header")]
    Truncated,
    /// This parameter runs past the end.
    #[error("parameter {0} runs past the end")]
    Overrun(ParamType),
    /// This parameter is out of order.
    #[error("parameter {0} is out of order")]
    OutOfOrder(ParamType),
    /// This parameter has invalid contents.
    #[error("parameter {0} has invalid contents")]
    Invalid(ParamType),
    /// This parameter is missing.
    #[error("parameter {0} is missing")]
    Missing(ParamType),
    /// This parameter appears twice.
    #[error("parameter {0} appears twice")]
    Repeated(ParamType),
}

/// A packet whose lengths and parameter order have been checked.
///
/// It borrows the bytes as they arrived, because MACs and signatures cover those.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    /// In RFC 7401's form.
    bytes: &'a [u8],
    /// The same, unless the profile has translated them.
    wire: &'a [u8],
    profile: Profile,
}

impl<'a> Packet<'a> {
    /// Checks the structure. Bytes past the stated length are ignored (RFC 7401 §5.1).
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
        Ok(Self { bytes, wire: bytes, profile: Profile::default() })
    }

    /// The packet as a peer of this profile means it. `translation` is what the profile made of it.
    pub fn speaking(
        self,
        profile: Profile,
        translation: Option<&'a [u8]>,
    ) -> Result<Self, ParseError> {
        let bytes = translation.map_or(Ok(self), Self::parse)?.bytes;
        Ok(Self { bytes, profile, ..self })
    }

    /// The profile by which it is read.
    pub fn profile(&self) -> Profile {
        self.profile
    }

    /// The packet with its parameters as they came.
    pub fn untranslated(&self) -> Self {
        Self { bytes: self.wire, ..*self }
    }

    /// The whole packet.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The kind of packet.
    pub fn kind(&self) -> PacketType {
        PacketType(self.bytes[2] & 0x7f)
    }

    /// The protocol version.
    pub fn version(&self) -> u8 {
        self.bytes[3] >> 4
    }

    /// The checksum field.
    pub fn checksum(&self) -> u16 {
        u16::from_be_bytes([self.bytes[4], self.bytes[5]])
    }

    /// Whether the sender marks its identity as anonymous (RFC 7401 §5.1.2).
    pub fn is_anonymous(&self) -> bool {
        self.bytes[7] & 1 == 1
    }

    /// The sender's HIT, as claimed.
    pub fn sender(&self) -> Hit {
        self.hit_at(SENDER_FIELD)
    }

    /// The receiver's HIT.
    pub fn receiver(&self) -> Hit {
        self.hit_at(RECEIVER_FIELD)
    }

    /// Every parameter, known or not, in order.
    pub fn tlvs(&self) -> impl Iterator<Item = Tlv<'a>> + use<'a> {
        Tlvs::new(&self.bytes[HEADER_LEN..]).map_while(Result::ok)
    }

    /// A parameter that may be absent, but not repeated.
    pub fn get<P: Parameter<'a>>(&self) -> Result<Option<P>, ParseError> {
        self.locate(P::TYPE)?.map(|(_, tlv)| tlv.parse()).transpose()
    }

    /// A parameter that must appear once.
    pub fn require<P: Parameter<'a>>(&self) -> Result<P, ParseError> {
        self.get()?.ok_or(ParseError::Missing(P::TYPE))
    }

    /// Each instance of a parameter that may be repeated.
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

    pub(crate) fn has(&self, kind: ParamType) -> bool {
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

/// The checksum of a packet on raw IP, whatever its checksum field holds (RFC 7401 §5.1.1).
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
