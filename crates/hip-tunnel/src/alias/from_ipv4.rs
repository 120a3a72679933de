//! From applications: IPv4 between aliases becomes IPv6 between HITs.

use alloc::vec;
use alloc::vec::Vec;

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::{Ipv4HeaderSlice, Ipv4Slice};
use hip_esp::beet::{self, HEADER_LEN};
use hip_wire::{Hit, Instant};

use super::flows::Flow;
use super::{Aliases, ECHO_REPLY, ECHO_REQUEST, readdress, sum_icmp};
use crate::ip::{ICMP, ICMPV6, MIN_IPV6_MTU, Sum, TCP, UDP, fragment};
use crate::offload::{self, Frame, VIRTIO_HEADER_LEN};
use crate::rejection::ipv4_unreachable;

/// What every path takes after the IPv6 header.
const FRAGMENT_LEN: usize = MIN_IPV6_MTU - HEADER_LEN;

#[derive(Debug, PartialEq)]
pub struct Untranslatable {
    pub label: &'static str,
    /// An ICMP error for the application.
    pub answer: Option<Vec<u8>>,
}

const MALFORMED: Untranslatable = Untranslatable { label: "malformed", answer: None };

impl Aliases {
    /// The peer for which an IPv4 packet is.
    pub fn destination(&self, packet: &[u8]) -> Option<Hit> {
        let header = Ipv4HeaderSlice::from_slice(packet).ok()?;
        self.hits.get(&header.destination_addr()).copied()
    }

    /// The IPv6 frames that stand for an IPv4 one. `None` for any other, which goes as it is.
    pub fn translate_sent(
        &mut self,
        now: Instant,
        Frame { virtio, packet }: Frame<'_>,
    ) -> Option<Result<Vec<Vec<u8>>, Untranslatable>> {
        if packet.first()? >> 4 == 4 {
            return Some(self.translate_ipv4(now, *virtio, packet));
        }
        let sent = beet::strip(packet, self.own.source_for(packet)).ok()?;
        if sent.next_header != ICMPV6 || sent.payload.first() == Some(&ECHO_REQUEST.v6) {
            self.flows.note(now, Flow::new(sent.peer, sent.next_header, sent.payload)?, false);
        }
        None
    }

    fn translate_ipv4(
        &mut self,
        now: Instant,
        virtio: [u8; VIRTIO_HEADER_LEN],
        packet: &[u8],
    ) -> Result<Vec<Vec<u8>>, Untranslatable> {
        let ip = Ipv4Slice::from_slice(packet).map_err(|_| MALFORMED)?;
        let (header, payload) = (ip.header(), ip.payload().payload);
        let refuse = |label, code| Untranslatable { label, answer: ipv4_unreachable(code, packet) };
        let &peer = (self.hits.get(&header.destination_addr()))
            .ok_or_else(|| refuse("unknown_peer", DestUnreachableHeader::Host))?;
        if header.source_addr() != self.table.own {
            return Err(refuse("foreign_source", DestUnreachableHeader::FilterProhibited));
        }
        let whole = if header.is_fragmenting_payload() {
            let key = (peer, header.protocol(), header.identification().into());
            let (offset, has_more) = (header.fragments_offset(), header.more_fragments());
            let Some(whole) = self.outbound_fragments.add(now, key, offset, has_more, payload)
            else {
                return Ok(Vec::new());
            };
            Some(whole)
        } else {
            None
        };
        let payload = whole.as_deref().unwrap_or(payload);
        let protocol = match (header.protocol().0, payload) {
            (protocol @ (TCP | UDP), _) => protocol,
            (ICMP, [kind, _, _, _, _, _, _, _, ..])
                if [ECHO_REQUEST.v4, ECHO_REPLY.v4].contains(kind) =>
            {
                ICMPV6
            }
            _ => return Err(refuse("untranslatable", DestUnreachableHeader::Protocol)),
        };

        let (virtio, is_partial) =
            offload::change_version(virtio, HEADER_LEN as i16 - header.slice().len() as i16);
        let traffic_class = header.slice()[1];
        let ipv6 = beet::header(
            self.own.facing(peer),
            peer,
            protocol,
            payload.len() as u16,
            traffic_class,
        );
        let mut frame = [&virtio[..], &ipv6, payload].concat();
        let payload = &mut frame[VIRTIO_HEADER_LEN + HEADER_LEN..];
        fix_checksum(protocol, payload, is_partial, &header.slice()[12..20], &ipv6[8..])
            .ok_or(MALFORMED)?;
        self.flows.note(now, Flow::new(peer, protocol, payload).ok_or(MALFORMED)?, true);
        if whole.is_some() {
            return Ok(self.fragments(peer, protocol, traffic_class, payload));
        }
        Ok(vec![frame])
    }

    fn fragments(
        &mut self,
        peer: Hit,
        protocol: u8,
        traffic_class: u8,
        payload: &[u8],
    ) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        self.packet_id = self.packet_id.wrapping_add(1);
        fragment::split(protocol, payload, FRAGMENT_LEN, self.packet_id, |next_header, parts| {
            let piece = parts.concat();
            let ipv6 = beet::header(
                self.own.facing(peer),
                peer,
                next_header,
                piece.len() as u16,
                traffic_class,
            );
            frames.push([&[0; VIRTIO_HEADER_LEN][..], &ipv6, &piece].concat());
        });
        frames
    }
}

/// Updates the checksum, and the type of an echo, for the new addresses.
fn fix_checksum(
    protocol: u8,
    payload: &mut [u8],
    is_partial: bool,
    old: &[u8],
    new: &[u8],
) -> Option<()> {
    let pseudo_header = Sum::pseudo_header(new, protocol, payload.len());
    if protocol == ICMPV6 {
        payload[0] = if payload[0] == ECHO_REQUEST.v4 { ECHO_REQUEST.v6 } else { ECHO_REPLY.v6 };
        sum_icmp(payload, pseudo_header);
        return Some(());
    }
    let offset = offload::checksum_offset(protocol);
    let mut checksum = *payload.get(offset..)?.first_chunk()?;
    if (protocol, checksum, is_partial) == (UDP, [0, 0], false) {
        // IPv6 has no UDP without a checksum (RFC 7915 §4.5).
        checksum = pseudo_header.add(payload).finish();
    } else {
        readdress(&mut checksum, is_partial, old, new);
    }
    payload[offset..offset + 2].copy_from_slice(&checksum);
    Some(())
}
