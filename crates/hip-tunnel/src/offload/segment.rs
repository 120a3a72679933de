//! Segments a packet from the TUN device into those that the application's peer would have seen.

use alloc::vec;
use alloc::vec::Vec;

use hip_esp::beet::HEADER_LEN;

use super::inner_header::{self, InnerHeader};
use super::{
    Frame, VIRTIO_HEADER_LEN, VirtioHeader, checksum_offset, tcp_sequence, transport_header_len,
};
use crate::ip::{CWR, FIN, PSH, Sum, TCP, TCP_FLAGS, set_length};

pub struct Segments<'a> {
    addresses: &'a [u8],
    /// Whether the IP header travels too.
    is_tunnel_mode: bool,
    /// The headers that each segment repeats. Empty for a lone packet.
    headers: &'a [u8],
    data: &'a [u8],
    segment_len: usize,
    work: Work,
}

/// Offsets count from the first byte that travels.
#[derive(Clone, Copy)]
enum Work {
    Nothing,
    /// The field holds the pseudo-header's sum.
    FinishChecksum {
        start: usize,
        field: usize,
    },
    Segment {
        protocol: u8,
        start: usize,
    },
}

pub struct Segment<'a> {
    whole: &'a Segments<'a>,
    offset: usize,
    data: &'a [u8],
}

impl<'a> Segments<'a> {
    /// `None` if the virtio header does not fit the packet.
    pub fn beet(Frame { virtio, packet }: Frame<'a>) -> Option<Self> {
        let (header, rest) = packet.split_first_chunk::<HEADER_LEN>()?;
        let payload = rest.get(..u16::from_be_bytes([header[4], header[5]]).into())?;
        Self::plan(virtio, header, payload, false)
    }

    /// Likewise, for a packet of either version that keeps its IP header.
    pub fn tunnel_mode(Frame { virtio, packet }: Frame<'a>, inner: &InnerHeader) -> Option<Self> {
        Self::plan(virtio, packet.get(..inner.header_len)?, packet.get(..inner.len)?, true)
    }

    #[inline]
    fn plan(
        virtio_header: &[u8; VIRTIO_HEADER_LEN],
        header: &'a [u8],
        payload: &'a [u8],
        is_tunnel_mode: bool,
    ) -> Option<Self> {
        let virtio = VirtioHeader::parse(virtio_header)?;
        let lone = Self {
            addresses: &header[inner_header::addresses(header)],
            is_tunnel_mode,
            headers: &[],
            data: payload,
            segment_len: payload.len().max(1),
            work: Work::Nothing,
        };
        if !cfg!(feature = "offload") || !virtio.needs_checksum {
            return virtio.segmented.is_none().then_some(lone);
        }
        let start = usize::from(virtio.checksum_start).checked_sub(header.len())?;
        let start = if is_tunnel_mode { header.len() + start } else { start };
        let Some(protocol) = virtio.segmented else {
            let field = start + usize::from(virtio.checksum_offset);
            return (field + 2 <= payload.len())
                .then_some(Self { work: Work::FinishChecksum { start, field }, ..lone });
        };
        let (headers, data) =
            payload.split_at(start + transport_header_len(protocol, payload.get(start..)?)?);
        let segment_len = usize::from(virtio.segment_len);
        (segment_len > 0).then_some(Self {
            headers,
            data,
            segment_len,
            work: Work::Segment { protocol, start },
            ..lone
        })
    }

    /// The length of the first segment, which no other exceeds.
    #[inline]
    pub fn longest(&self) -> usize {
        self.headers.len() + self.data.len().min(self.segment_len)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Segment<'_>> {
        (0..self.data.len().max(1)).step_by(self.segment_len).map(|offset| {
            let end = self.data.len().min(offset + self.segment_len);
            Segment { whole: self, offset, data: &self.data[offset..end] }
        })
    }
}

impl Segment<'_> {
    /// The length of what travels.
    #[allow(clippy::len_without_is_empty, reason = "an empty payload is no special case")]
    #[inline]
    pub fn len(&self) -> usize {
        self.whole.headers.len() + self.data.len()
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len()];
        self.write(&mut bytes);
        bytes
    }

    /// `out` must have [`Segment::len`] bytes.
    #[inline]
    pub fn write(&self, out: &mut [u8]) {
        let (headers, data) = out.split_at_mut(self.whole.headers.len());
        headers.copy_from_slice(self.whole.headers);
        data.copy_from_slice(self.data);
        let (start, field, sum) = match self.whole.work {
            _ if !cfg!(feature = "offload") => return,
            Work::Nothing => return,
            Work::FinishChecksum { start, field } => (start, field, Sum::default()),
            Work::Segment { protocol, start } => {
                self.adjust(protocol, &mut out[start..]);
                if self.whole.is_tunnel_mode {
                    self.adjust_ip_header(out);
                }
                (
                    start,
                    start + checksum_offset(protocol),
                    Sum::pseudo_header(self.whole.addresses, protocol, out.len() - start),
                )
            }
        };
        let checksum = sum.add(&out[start..]).finish();
        out[field..field + 2].copy_from_slice(&checksum);
    }

    fn adjust_ip_header(&self, packet: &mut [u8]) {
        if packet[0] >> 4 == 4 {
            let id = u16::from_be_bytes([packet[4], packet[5]]);
            let id = id.wrapping_add((self.offset / self.whole.segment_len) as u16);
            packet[4..6].copy_from_slice(&id.to_be_bytes());
        }
        set_length(packet, self.len());
    }

    #[inline]
    fn adjust(&self, protocol: u8, transport: &mut [u8]) {
        transport[checksum_offset(protocol)..][..2].fill(0);
        if protocol != TCP {
            let len = transport.len() as u16;
            return transport[4..6].copy_from_slice(&len.to_be_bytes());
        }
        let sequence = tcp_sequence(transport).wrapping_add(self.offset as u32);
        transport[4..8].copy_from_slice(&sequence.to_be_bytes());
        if self.offset > 0 {
            transport[TCP_FLAGS] &= !CWR;
        }
        if self.offset + self.data.len() < self.whole.data.len() {
            transport[TCP_FLAGS] &= !(FIN | PSH);
        }
    }
}
