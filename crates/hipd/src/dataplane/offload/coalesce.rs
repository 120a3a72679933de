//! Joins opened packets of one flow into a single write to the TUN device.
//!
//! The kernel does not check the checksums of joined packets. It need not: ESP has just
//! authenticated every byte, and those of a packet from further away have been checked.

use std::io::{self, IoSlice};
use std::ops::Range;

use hip_esp::beet::{self, HEADER_LEN};
use hip_wire::Hit;

use super::carried::{self, Carried};
use super::{
    ACK, ECE, PSH, TCP, TCP_FLAGS, UDP, VIRTIO_HEADER_LEN, VirtioHeader, checksum_offset,
    tcp_sequence, transport_header_len,
};
use crate::dataplane::Drops;
use hip_tunnel::ip::{IPV4_HEADER_LEN, Sum, set_length};

const MAX_PACKETS: usize = 64;
const MAX_PAYLOAD_LEN: usize = 65_535 - HEADER_LEN;
const MAX_TRANSPORT_HEADER_LEN: usize = 60;

/// Which kinds of joined packets a device takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::dataplane) struct Merging {
    pub(in crate::dataplane) tcp: bool,
    pub(in crate::dataplane) udp: bool,
}

pub(in crate::dataplane) trait Device {
    fn merging(&mut self) -> &mut Merging;

    /// The first part is a virtio header, the second an IP header, and the others its payload.
    fn write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<()>;
}

/// An opened packet whose payload lies in the receive buffer.
#[derive(Clone)]
pub(in crate::dataplane) struct Inner {
    pub(in crate::dataplane) source: Hit,
    pub(in crate::dataplane) destination: Hit,
    pub(in crate::dataplane) next_header: u8,
    pub(in crate::dataplane) traffic_class: u8,
    pub(in crate::dataplane) payload: Range<usize>,
    /// Of its own IP header, just before the payload. Zero between HITs, where none travels.
    pub(in crate::dataplane) carried_len: usize,
}

#[derive(Default)]
pub(in crate::dataplane) struct Coalescer {
    packets: Vec<Inner>,
    header_len: usize,
    /// Of the first packet's data, which all but the last must match.
    segment_len: usize,
    data_len: usize,
}

impl Coalescer {
    /// The buffer must stay as it is until the next flush.
    #[inline]
    pub(in crate::dataplane) fn push(
        &mut self,
        packet: Inner,
        buffer: &[u8],
        device: &mut impl Device,
        drops: &mut Drops,
    ) {
        let payload = &buffer[packet.payload.clone()];
        let header_len = mergeable_header_len(packet.next_header, payload, *device.merging());
        if header_len != Some(self.header_len) || !self.continues_with(&packet, buffer) {
            self.flush(buffer, device, drops);
        }
        let Some(header_len) = header_len else {
            write_alone(&packet, buffer, device, drops);
            return;
        };
        if self.packets.is_empty() {
            (self.header_len, self.segment_len, self.data_len) =
                (header_len, payload.len() - header_len, 0);
        }
        self.data_len += payload.len() - header_len;
        self.packets.push(packet);
    }

    pub(in crate::dataplane) fn flush(
        &mut self,
        buffer: &[u8],
        device: &mut impl Device,
        drops: &mut Drops,
    ) {
        match &self.packets[..] {
            [] => {}
            [packet] => _ = write_alone(packet, buffer, device, drops),
            [first, .., last] => {
                if let Err(error) = self.write_joined(first, last, buffer, device) {
                    let written = self
                        .packets
                        .iter()
                        .filter(|packet| write_alone(packet, buffer, device, drops))
                        .count();
                    // If single packets fail too, the device is down and the offload not to blame.
                    if written > 0 {
                        tracing::warn!(
                            "the TUN device refused joined packets ({error}), so joining is now off; `[offload] tun = false` avoids it"
                        );
                        *device.merging() = Merging { tcp: false, udp: false };
                    }
                }
            }
        }
        self.packets.clear();
    }

    #[inline]
    fn continues_with(&self, next: &Inner, buffer: &[u8]) -> bool {
        let (Some(first), Some(last)) = (self.packets.first(), self.packets.last()) else {
            return false;
        };
        let data_len = next.payload.len() - self.header_len;
        let fits = self.data_len == self.packets.len() * self.segment_len
            && data_len <= self.segment_len
            && self.packets.len() < MAX_PACKETS
            && self.header_len + self.data_len + data_len <= MAX_PAYLOAD_LEN;
        let same_flow = (first.source, first.next_header, first.traffic_class, first.carried_len)
            == (next.source, next.next_header, next.traffic_class, next.carried_len)
            && (next.carried_len == 0
                || carried::are_alike(first.own_header(buffer), next.own_header(buffer)));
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

    fn write_joined(
        &self,
        first: &Inner,
        last: &Inner,
        buffer: &[u8],
        device: &mut impl Device,
    ) -> io::Result<()> {
        let (protocol, len) = (first.next_header, self.header_len + self.data_len);
        let mut ip = first.header_between_hits(len);
        let ip = if first.carried_len == 0 {
            &ip[..]
        } else {
            let own = &mut ip[..first.carried_len];
            own.copy_from_slice(first.own_header(buffer));
            set_length(own, first.carried_len + len);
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
            &Sum::pseudo_header(&ip[carried::addresses(ip)], protocol, len).partial(),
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

        let mut parts = [IoSlice::new(&[]); 3 + MAX_PACKETS];
        parts[..3].copy_from_slice(&[
            IoSlice::new(&virtio),
            IoSlice::new(ip),
            IoSlice::new(transport),
        ]);
        for (part, packet) in parts[3..].iter_mut().zip(&self.packets) {
            *part =
                IoSlice::new(&buffer[packet.payload.start + self.header_len..packet.payload.end]);
        }
        device.write(&parts[..3 + self.packets.len()])
    }
}

impl Inner {
    /// For a packet that lies at `offset` in the buffer, and has come between these two hosts.
    #[inline]
    pub(in crate::dataplane) fn carried(
        [source, destination]: [Hit; 2],
        carried: &Carried,
        packet: &[u8],
        offset: usize,
    ) -> Self {
        let carried_len = carried.fixed_header_len();
        Self {
            source,
            destination,
            next_header: carried.joinable_protocol(packet),
            traffic_class: 0,
            payload: offset + carried_len..offset + carried.len,
            carried_len,
        }
    }

    fn own_header<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[self.payload.start - self.carried_len..self.payload.start]
    }

    fn header_between_hits(&self, payload_len: usize) -> [u8; HEADER_LEN] {
        beet::header(
            self.source,
            self.destination,
            self.next_header,
            payload_len as u16,
            self.traffic_class,
        )
    }
}

/// Only plain data packets are joined.
#[inline]
fn mergeable_header_len(protocol: u8, payload: &[u8], merging: Merging) -> Option<usize> {
    let header_len = transport_header_len(protocol, payload).filter(|&len| len < payload.len())?;
    let is_plain = if protocol == TCP {
        merging.tcp && payload[TCP_FLAGS] & !(PSH | ECE) == ACK
    } else {
        merging.udp && payload[4..6] == (payload.len() as u16).to_be_bytes()
    };
    is_plain.then_some(header_len)
}

fn write_alone(packet: &Inner, buffer: &[u8], device: &mut impl Device, drops: &mut Drops) -> bool {
    let (ip, payload) =
        (packet.header_between_hits(packet.payload.len()), &buffer[packet.payload.clone()]);
    let written = device.write(&[
        IoSlice::new(&[0; VIRTIO_HEADER_LEN]),
        IoSlice::new(if packet.carried_len == 0 { &ip } else { packet.own_header(buffer) }),
        IoSlice::new(payload),
    ]);
    written.inspect_err(|_| drops.count("tun_write_failed")).is_ok()
}
