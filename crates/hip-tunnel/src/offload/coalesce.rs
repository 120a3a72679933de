//! Coalesces opened packets of one flow into a single write to the TUN device.
//!
//! The kernel does not check the checksums of coalesced packets. It need not: ESP has just
//! authenticated every byte, and those of a packet from further away have been checked.

use alloc::vec::Vec;
use core::ops::Range;

use hip_esp::beet::{self, HEADER_LEN};
use hip_wire::Hit;

use super::inner_header::{self, InnerHeader};
use super::{VIRTIO_HEADER_LEN, VirtioHeader, checksum_offset, tcp_sequence, transport_header_len};
use crate::Drops;
use crate::ip::{ACK, ECE, IPV4_HEADER_LEN, PSH, Sum, TCP, TCP_FLAGS, UDP, set_length};

const MAX_PACKETS: usize = 64;
/// The most parts in one call of [`Output::deliver`](crate::Output::deliver).
pub const MAX_PARTS: usize = 3 + MAX_PACKETS;
const MAX_PAYLOAD_LEN: usize = 65_535 - HEADER_LEN;
const MAX_TRANSPORT_HEADER_LEN: usize = 60;

/// Which kinds of coalesced packets an IP stack takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coalescing {
    /// Segments of one TCP connection.
    pub tcp: bool,
    /// Datagrams of one UDP flow.
    pub udp: bool,
}

impl Coalescing {
    /// Each packet is delivered alone.
    pub const NONE: Self = Self { tcp: false, udp: false };
}

/// An opened packet whose payload lies in the receive buffer.
#[derive(Clone)]
pub struct Decrypted {
    pub source: Hit,
    pub destination: Hit,
    pub next_header: u8,
    pub traffic_class: u8,
    pub payload: Range<usize>,
    /// In tunnel mode, the IP header lies just before the payload. This is zero in BEET mode.
    pub inner_header_len: usize,
}

pub struct Coalescer {
    coalescing: Coalescing,
    packets: Vec<Decrypted>,
    header_len: usize,
    /// Of the first packet's data, which all but the last must match.
    segment_len: usize,
    data_len: usize,
}

impl Coalescer {
    pub fn new(coalescing: Coalescing) -> Self {
        Self { coalescing, packets: Vec::new(), header_len: 0, segment_len: 0, data_len: 0 }
    }

    pub fn coalescing(&self) -> Coalescing {
        self.coalescing
    }

    /// The buffer must stay as it is until the next flush. `write` takes a virtio header, an IP header
    /// and the parts of the payload, and returns whether the device took them.
    #[inline]
    pub fn push(
        &mut self,
        packet: Decrypted,
        buffer: &[u8],
        write: &mut impl FnMut(&[&[u8]]) -> bool,
        drops: &mut Drops,
    ) {
        let payload = &buffer[packet.payload.clone()];
        let header_len = coalescible_header_len(packet.next_header, payload, self.coalescing);
        if header_len != Some(self.header_len) || !self.continues_with(&packet, buffer) {
            self.flush(buffer, write, drops);
        }
        let Some(header_len) = header_len else {
            write_alone(&packet, buffer, write, drops);
            return;
        };
        if self.packets.is_empty() {
            (self.header_len, self.segment_len, self.data_len) =
                (header_len, payload.len() - header_len, 0);
        }
        self.data_len += payload.len() - header_len;
        self.packets.push(packet);
    }

    pub fn flush(
        &mut self,
        buffer: &[u8],
        write: &mut impl FnMut(&[&[u8]]) -> bool,
        drops: &mut Drops,
    ) {
        match &self.packets[..] {
            _ if !cfg!(feature = "offload") => {}
            [] => {}
            [packet] => _ = write_alone(packet, buffer, write, drops),
            [first, .., last] => {
                if !self.write_coalesced(first, last, buffer, write) {
                    let written = self
                        .packets
                        .iter()
                        .filter(|packet| write_alone(packet, buffer, write, drops));
                    // If single packets fail too, the device is down and the offload not to blame.
                    if written.count() > 0 {
                        self.coalescing = Coalescing::NONE;
                    }
                }
            }
        }
        self.packets.clear();
    }

    #[inline]
    fn continues_with(&self, next: &Decrypted, buffer: &[u8]) -> bool {
        let (Some(first), Some(last)) = (self.packets.first(), self.packets.last()) else {
            return false;
        };
        let data_len = next.payload.len() - self.header_len;
        let fits = self.data_len == self.packets.len() * self.segment_len
            && data_len <= self.segment_len
            && self.packets.len() < MAX_PACKETS
            && self.header_len + self.data_len + data_len <= MAX_PAYLOAD_LEN;
        let same_flow =
            (first.source, first.next_header, first.traffic_class, first.inner_header_len)
                == (next.source, next.next_header, next.traffic_class, next.inner_header_len)
                && (next.inner_header_len == 0
                    || inner_header::are_alike(
                        first.inner_header(buffer),
                        next.inner_header(buffer),
                    ));
        let [a, b] = [last, next].map(|packet| &buffer[packet.payload.start..][..self.header_len]);
        if !fits || !same_flow || a[..4] != b[..4] {
            return false;
        }
        // A push ends a run, and all but the sequence number and the checksum must be alike.
        next.next_header == UDP
            || (tcp_sequence(b) == tcp_sequence(a).wrapping_add(self.segment_len as u32)
                && a[TCP_FLAGS] == b[TCP_FLAGS] & !PSH
                && (&a[8..TCP_FLAGS], &a[14..16], &a[18..])
                    == (&b[8..TCP_FLAGS], &b[14..16], &b[18..]))
    }

    fn write_coalesced(
        &self,
        first: &Decrypted,
        last: &Decrypted,
        buffer: &[u8],
        write: &mut impl FnMut(&[&[u8]]) -> bool,
    ) -> bool {
        let (protocol, len) = (first.next_header, self.header_len + self.data_len);
        let mut ip = first.beet_header(len);
        let ip = if first.inner_header_len == 0 {
            &ip[..]
        } else {
            let own = &mut ip[..first.inner_header_len];
            own.copy_from_slice(first.inner_header(buffer));
            set_length(own, first.inner_header_len + len);
            own
        };
        let mut transport = [0; MAX_TRANSPORT_HEADER_LEN];
        let transport = &mut transport[..self.header_len];
        transport.copy_from_slice(&buffer[first.payload.start..][..self.header_len]);
        if protocol == TCP {
            transport[TCP_FLAGS] = buffer[last.payload.start + TCP_FLAGS];
        } else {
            transport[4..6].copy_from_slice(&(len as u16).to_be_bytes());
        }
        transport[checksum_offset(protocol)..][..2].copy_from_slice(
            &Sum::pseudo_header(&ip[inner_header::addresses(ip)], protocol, len).partial(),
        );
        let virtio = VirtioHeader {
            needs_checksum: true,
            segmented: Some(protocol),
            headers_len: (ip.len() + self.header_len) as u16,
            segment_len: self.segment_len as u16,
            checksum_start: ip.len() as u16,
            checksum_offset: checksum_offset(protocol) as u16,
        }
        .to_bytes(ip.len() == IPV4_HEADER_LEN);

        let mut parts: [&[u8]; MAX_PARTS] = [&[]; MAX_PARTS];
        parts[..3].copy_from_slice(&[&virtio, ip, transport]);
        for (part, packet) in parts[3..].iter_mut().zip(&self.packets) {
            *part = &buffer[packet.payload.start + self.header_len..packet.payload.end];
        }
        write(&parts[..3 + self.packets.len()])
    }
}

impl Decrypted {
    /// For a packet that lies at `offset` in the buffer, and has come between these two hosts.
    #[inline]
    pub fn tunnel_mode(
        [source, destination]: [Hit; 2],
        inner: &InnerHeader,
        packet: &[u8],
        offset: usize,
    ) -> Self {
        let inner_header_len = inner.fixed_header_len();
        Self {
            source,
            destination,
            next_header: inner.coalescing_protocol(packet),
            traffic_class: 0,
            payload: offset + inner_header_len..offset + inner.len,
            inner_header_len,
        }
    }

    fn inner_header<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[self.payload.start - self.inner_header_len..self.payload.start]
    }

    fn beet_header(&self, payload_len: usize) -> [u8; HEADER_LEN] {
        beet::header(
            self.source,
            self.destination,
            self.next_header,
            payload_len as u16,
            self.traffic_class,
        )
    }
}

/// Only plain data packets are coalesced.
#[inline]
fn coalescible_header_len(protocol: u8, payload: &[u8], coalescing: Coalescing) -> Option<usize> {
    let header_len = transport_header_len(protocol, payload).filter(|&len| len < payload.len())?;
    let is_plain = if !cfg!(feature = "offload") {
        false
    } else if protocol == TCP {
        coalescing.tcp && payload[TCP_FLAGS] & !(PSH | ECE) == ACK
    } else {
        coalescing.udp && payload[4..6] == (payload.len() as u16).to_be_bytes()
    };
    is_plain.then_some(header_len)
}

fn write_alone(
    packet: &Decrypted,
    buffer: &[u8],
    write: &mut impl FnMut(&[&[u8]]) -> bool,
    drops: &mut Drops,
) -> bool {
    let (ip, payload) = (packet.beet_header(packet.payload.len()), &buffer[packet.payload.clone()]);
    let ip = if packet.inner_header_len == 0 { &ip } else { packet.inner_header(buffer) };
    let is_written = write(&[&[0; VIRTIO_HEADER_LEN], ip, payload]);
    if !is_written {
        drops.count("tun_write_failed");
    }
    is_written
}
