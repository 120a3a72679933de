//! Assembles packets.

use alloc::vec::Vec;

use super::{HEADER_LEN, PacketType, TooLarge};
use crate::Hit;
use crate::codec::format::Syntax;
use crate::codec::param::{self, ParamType, Parameter};

const NO_NEXT_HEADER: u8 = 59;

/// Assembles a packet (RFC 7401 §5.1).
///
/// Push the parameters in any order, since the builder sorts them by type (§5.2.1). Then add the MAC,
/// then the signature, and call [`Builder::finish`].
#[derive(Clone, Debug)]
pub struct Builder {
    pub(crate) syntax: Syntax,
    pub(crate) kind: PacketType,
    sender: Hit,
    receiver: Hit,
    tlvs: Vec<(ParamType, Vec<u8>)>,
}

impl Builder {
    /// Starts a packet of version 2, with no parameters and no control bits.
    pub fn new(kind: PacketType, sender: Hit, receiver: Hit) -> Self {
        Self::speaking(Syntax::default(), kind, sender, receiver)
    }

    /// Starts a packet for a peer of this profile, which may change or leave out what is pushed.
    #[doc(hidden)]
    pub fn speaking(
        profile: impl Into<Syntax>,
        kind: PacketType,
        sender: Hit,
        receiver: Hit,
    ) -> Self {
        Self { syntax: profile.into(), kind, sender, receiver, tlvs: Vec::new() }
    }

    /// Adds a parameter, after any others of its type.
    pub fn push<'a, P: Parameter<'a>>(&mut self, parameter: &P) -> &mut Self {
        self.insert(P::TYPE, param::encode(parameter))
    }

    /// Adds a parameter of any type. The builder puts the type, length and padding around `contents`.
    pub fn push_raw(&mut self, kind: ParamType, contents: &[u8]) -> &mut Self {
        self.insert(kind, param::encode_with(kind, |out| out.extend_from_slice(contents)))
    }

    /// Returns the packet with a zero checksum, as UDP carries it (RFC 9028 §5.1). For raw IP, fill
    /// in the [`checksum`](super::checksum).
    pub fn finish(&self) -> Result<Vec<u8>, TooLarge> {
        self.before(None)
    }

    pub(crate) fn has(&self, kind: ParamType) -> bool {
        self.tlvs.iter().any(|(other, _)| *other == kind)
    }

    /// Where the parameters of a type begin in the finished packet.
    pub(crate) fn offset_of(&self, kind: ParamType) -> usize {
        let earlier = self.tlvs.iter().take_while(|(other, _)| *other < kind);
        HEADER_LEN + earlier.map(|(_, tlv)| tlv.len()).sum::<usize>()
    }

    /// The packet as it would be if it ended before the parameters of type `end`.
    pub(super) fn before(&self, end: Option<ParamType>) -> Result<Vec<u8>, TooLarge> {
        let tlvs = self.tlvs.iter().take_while(|(kind, _)| end.is_none_or(|end| *kind < end));
        let len = HEADER_LEN + tlvs.clone().map(|(_, tlv)| tlv.len()).sum::<usize>();
        let words = u8::try_from(len / 8 - 1).map_err(|_| TooLarge)?;
        let mut bytes = Vec::with_capacity(len);
        bytes.extend([
            NO_NEXT_HEADER,
            words,
            self.kind.0 & 0x7f,
            self.syntax.version() << 4 | 1,
            0,
            0,
            0,
            0,
        ]);
        bytes.extend(self.sender.octets());
        bytes.extend(self.receiver.octets());
        tlvs.for_each(|(_, tlv)| bytes.extend_from_slice(tlv));
        Ok(bytes)
    }

    fn insert(&mut self, kind: ParamType, tlv: Vec<u8>) -> &mut Self {
        let Some(tlv) = self.syntax.outgoing(self.kind, kind, tlv) else { return self };
        let kind = ParamType(u16::from_be_bytes([tlv[0], tlv[1]]));
        let position = self.tlvs.partition_point(|(other, _)| *other <= kind);
        self.tlvs.insert(position, (kind, tlv));
        self
    }
}
