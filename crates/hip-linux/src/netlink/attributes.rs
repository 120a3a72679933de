//! Lists of netlink attributes. Numbers are big-endian, as netfilter has them.

use netlink_packet_core::{DefaultNla, Emitable, NLA_F_NESTED, NlasIterator};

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

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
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
