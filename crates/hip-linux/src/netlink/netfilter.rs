//! The messages of netfilter's subsystems: nftables, connection tracking and logging.

use std::io;

use netlink_packet_core::{NetlinkDeserializable, NetlinkHeader, NetlinkSerializable};

use super::Attributes;

const HEADER_LEN: usize = 4;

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
        HEADER_LEN + self.attributes.as_bytes().len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        let [high, low] = self.resource.to_be_bytes();
        buffer[..HEADER_LEN].copy_from_slice(&[self.family, 0, high, low]);
        buffer[HEADER_LEN..self.buffer_len()].copy_from_slice(self.attributes.as_bytes());
    }
}

impl NetlinkDeserializable for Message {
    type Error = io::Error;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> io::Result<Self> {
        let (&[family, _, high, low], rest) =
            payload.split_first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let (kind, resource) = (header.message_type, u16::from_be_bytes([high, low]));
        Ok(Self { kind, family, resource, attributes: rest.into() })
    }
}
