//! TUN offload. The kernel hands over up to 64 KiB of one flow at a time, and takes as much.
//!
//! Segmentation happens on the way into the output's buffer and coalescing by vectored writes, so neither costs
//! a copy of its own.

mod coalesce;
mod inner_header;
mod segment;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;

pub use self::coalesce::{Coalescer, Coalescing, Decrypted, MAX_PARTS};
pub use self::inner_header::InnerHeader;
pub use self::segment::{Segment, Segments};
use crate::ip::{IPV6_HEADER_LEN, TCP, UDP};

/// The length of Linux's `virtio_net_hdr`.
pub const VIRTIO_HEADER_LEN: usize = 10;
/// The length of a virtio header, an IPv6 header and the longest payload.
pub const MAX_FRAME_LEN: usize = VIRTIO_HEADER_LEN + IPV6_HEADER_LEN + 65_535;

const TCP_HEADER_LEN: usize = 20;
const UDP_HEADER_LEN: usize = 8;

/// An IP packet with its virtio header.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub virtio: &'a [u8; VIRTIO_HEADER_LEN],
    pub packet: &'a [u8],
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        bytes.split_first_chunk().map(|(virtio, packet)| Self { virtio, packet })
    }

    /// For a packet that uses no offload.
    pub fn plain(packet: &'a [u8]) -> Self {
        Self { virtio: &[0; VIRTIO_HEADER_LEN], packet }
    }

    pub fn size(self) -> usize {
        VIRTIO_HEADER_LEN + self.packet.len()
    }

    pub fn to_vec(self) -> Vec<u8> {
        [self.virtio, self.packet].concat()
    }
}

/// The kernel's `virtio_net_hdr`, in host byte order.
#[derive(Clone, Copy, Default)]
struct VirtioHeader {
    needs_checksum: bool,
    /// `TCP` or `UDP` for a packet that stands for several.
    segmented: Option<u8>,
    headers_len: u16,
    segment_len: u16,
    checksum_start: u16,
    checksum_offset: u16,
}

impl VirtioHeader {
    const GSO_TCPV4: u8 = 1;
    const GSO_TCPV6: u8 = 4;
    const GSO_UDP_L4: u8 = 5;
    const GSO_ECN: u8 = 0x80;

    fn parse(bytes: &[u8; VIRTIO_HEADER_LEN]) -> Option<Self> {
        let word = |at: usize| u16::from_ne_bytes([bytes[at], bytes[at + 1]]);
        let segmented = match bytes[1] & !Self::GSO_ECN {
            0 => None,
            Self::GSO_TCPV4 | Self::GSO_TCPV6 => Some(TCP),
            Self::GSO_UDP_L4 => Some(UDP),
            _ => return None,
        };
        Some(Self {
            needs_checksum: bytes[0] & 1 == 1,
            segmented,
            headers_len: word(2),
            segment_len: word(4),
            checksum_start: word(6),
            checksum_offset: word(8),
        })
    }

    fn to_bytes(self, is_ipv4: bool) -> [u8; VIRTIO_HEADER_LEN] {
        let kind = match self.segmented {
            None => 0,
            Some(TCP) if is_ipv4 => Self::GSO_TCPV4,
            Some(TCP) => Self::GSO_TCPV6,
            Some(_) => Self::GSO_UDP_L4,
        };
        let mut bytes = [self.needs_checksum.into(), kind, 0, 0, 0, 0, 0, 0, 0, 0];
        let words = [self.headers_len, self.segment_len, self.checksum_start, self.checksum_offset];
        bytes[2..].copy_from_slice(words.map(u16::to_ne_bytes).as_flattened());
        bytes
    }
}

/// The virtio header for a packet that goes to the other IP version, and so has its IP header grow.
///
/// Also says whether the checksum is still partial.
pub(crate) fn change_version(
    mut header: [u8; VIRTIO_HEADER_LEN],
    growth: i16,
) -> ([u8; VIRTIO_HEADER_LEN], bool) {
    if [VirtioHeader::GSO_TCPV4, VirtioHeader::GSO_TCPV6]
        .contains(&(header[1] & !VirtioHeader::GSO_ECN))
    {
        header[1] ^= VirtioHeader::GSO_TCPV4 ^ VirtioHeader::GSO_TCPV6;
    }
    let [_, headers_len, _, checksum_start, _] = header.as_chunks_mut().0 else {
        return (header, false);
    };
    for offset in [headers_len, checksum_start].into_iter().filter(|offset| **offset != [0, 0]) {
        *offset = u16::from_ne_bytes(*offset).wrapping_add_signed(growth).to_ne_bytes();
    }
    (header, header[0] & 1 == 1)
}

/// The length of the TCP or UDP header that `transport` begins with, if it is all there.
fn transport_header_len(protocol: u8, transport: &[u8]) -> Option<usize> {
    let len = match protocol {
        TCP => {
            Some(usize::from(transport.get(12)? >> 4) * 4).filter(|&len| len >= TCP_HEADER_LEN)?
        }
        UDP => UDP_HEADER_LEN,
        _ => return None,
    };
    (len <= transport.len()).then_some(len)
}

pub fn checksum_offset(protocol: u8) -> usize {
    if protocol == TCP { 16 } else { 6 }
}

fn tcp_sequence(header: &[u8]) -> u32 {
    u32::from_be_bytes([header[4], header[5], header[6], header[7]])
}
