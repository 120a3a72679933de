//! Netlink's messages about links. netlink-packet-route's decode every kind of link, which is
//! three times the code of its addresses, routes and rules together. They also refuse a whole link for
//! one attribute that they cannot decode, which would hide that link from the firewall.

use std::io;

use netlink_packet_core::{NetlinkDeserializable, NetlinkHeader, NetlinkSerializable};

use super::{Attributes, Netlink};

/// Of `ifinfomsg`.
const HEADER_LEN: usize = 16;

#[derive(Clone, Default)]
pub struct LinkMessage {
    /// An `RTM_` constant.
    pub kind: u16,
    pub index: u32,
    /// In a request, those to turn on.
    pub flags: u32,
    pub attributes: Attributes,
}

impl LinkMessage {
    pub fn read_all(netlink: &mut Netlink) -> io::Result<Vec<Self>> {
        // Only a request with a mask makes the kernel size its buffer for the longest link.
        let mask = (libc::RTEXT_FILTER_SKIP_STATS as u32).to_ne_bytes();
        let attributes = Attributes::default().bytes(libc::IFLA_EXT_MASK, &mask);
        netlink.dump(Self { kind: libc::RTM_GETLINK, attributes, ..Self::default() }, Vec::push)
    }

    pub fn name(&self) -> String {
        self.attributes.get(libc::IFLA_IFNAME).unwrap_or_default().to_text()
    }

    pub fn alias(&self) -> String {
        self.attributes.get(libc::IFLA_IFALIAS).unwrap_or_default().to_text()
    }

    /// Unlike the flag `IFF_LOWER_UP`, this also holds for a link that is set down.
    pub fn has_carrier(&self) -> bool {
        self.attributes.get(libc::IFLA_CARRIER).is_some_and(|value| value.as_bytes() == [1])
    }

    /// Such as `bridge`. Empty for hardware.
    pub fn link_kind(&self) -> String {
        let info = self.attributes.get(libc::IFLA_LINKINFO).unwrap_or_default();
        info.get(libc::IFLA_INFO_KIND).unwrap_or_default().to_text()
    }

    pub fn number(&self, kind: u16) -> Option<u32> {
        self.attributes.get(kind)?.into_bytes().first_chunk().copied().map(u32::from_ne_bytes)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let header = [0, self.index, self.flags, self.flags].map(u32::to_ne_bytes);
        [header.as_flattened(), self.attributes.as_bytes()].concat()
    }
}

impl NetlinkSerializable for LinkMessage {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        self.to_bytes().len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer[..self.buffer_len()].copy_from_slice(&self.to_bytes());
    }
}

impl NetlinkDeserializable for LinkMessage {
    type Error = io::Error;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> io::Result<Self> {
        let (fixed, rest) =
            payload.split_first_chunk::<HEADER_LEN>().ok_or(io::ErrorKind::UnexpectedEof)?;
        let [index, flags] = [1, 2].map(|word| u32::from_ne_bytes(fixed.as_chunks().0[word]));
        Ok(Self { kind: header.message_type, index, flags, attributes: rest.into() })
    }
}
