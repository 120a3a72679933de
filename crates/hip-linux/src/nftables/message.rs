//! Netfilter's netlink messages, whose numbers are big-endian. The constants are those of
//! linux/netfilter/nf_tables.h.

use std::io;

use netlink_packet_core::{
    DefaultNla, Emitable, NLA_F_NESTED, NetlinkDeserializable, NetlinkHeader, NetlinkSerializable,
    NlasIterator,
};

const HEADER_LEN: usize = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(Vec<u8>);

impl From<&[u8]> for Attributes {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl Attributes {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        let (attribute, start) = (DefaultNla::new(kind, value.to_vec()), self.0.len());
        self.0.resize(start + attribute.buffer_len(), 0);
        attribute.emit(&mut self.0[start..]);
        self
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn nested(self, kind: u16, value: Self) -> Self {
        self.bytes(kind | NLA_F_NESTED, &value.0)
    }

    /// The values of one kind.
    pub fn all(&self, kind: u16) -> impl Iterator<Item = Self> {
        let attributes = NlasIterator::new(&self.0).map_while(Result::ok);
        attributes.filter(move |one| one.kind() == kind).map(|one| Self(one.value().to_vec()))
    }

    pub fn get(&self, kind: u16) -> Option<Self> {
        self.all(kind).next()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.0).trim_end_matches('\0').into()
    }

    pub fn to_number(&self) -> u64 {
        self.0.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// The subsystem in the high byte.
    pub kind: u16,
    pub family: u8,
    pub resource: u16,
    pub attributes: Attributes,
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        HEADER_LEN + self.attributes.0.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        let [high, low] = self.resource.to_be_bytes();
        buffer[..HEADER_LEN].copy_from_slice(&[self.family, 0, high, low]);
        buffer[HEADER_LEN..self.buffer_len()].copy_from_slice(&self.attributes.0);
    }
}

impl NetlinkDeserializable for Message {
    type Error = io::Error;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> io::Result<Self> {
        let (&[family, _, high, low], rest) =
            payload.split_first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let (kind, resource) = (header.message_type, u16::from_be_bytes([high, low]));
        Ok(Self { kind, family, resource, attributes: Attributes(rest.to_vec()) })
    }
}
