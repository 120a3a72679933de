//! From applications: IPv4 between aliases becomes IPv6 between HITs.

use alloc::vec;
use alloc::vec::Vec;

use etherparse::Ipv4Slice;
use etherparse::icmpv4::DestUnreachableHeader;
use hip_esp::beet::{self, HEADER_LEN};
use hip_wire::{Hit, Instant};

use super::common::{ECHO_REPLY, ECHO_REQUEST, readdress, sum_icmp};
use super::flows::{Flow, Flows};
use super::map::AliasMap;
use crate::ip::{ICMP, ICMPV6, MIN_IPV6_MTU, Reassembly, Sum, TCP, UDP, fragment};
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

pub(super) struct FromIpv4 {
    /// Only a whole packet shows its flow and has a checksum to translate.
    fragments: Reassembly<Hit>,
    packet_id: u32,
}

impl FromIpv4 {
    pub(super) fn new() -> Self {
        // The ids begin far from those that the tunnel gives its own fragments.
        Self { fragments: Reassembly::default(), packet_id: 1 << 31 }
    }

    pub(super) fn without_fragments(self) -> Self {
        Self { fragments: Reassembly::default(), ..self }
    }

    pub(super) fn translate(
        &mut self,
        now: Instant,
        map: &AliasMap,
        flows: &mut Flows,
        Frame { virtio, packet }: Frame<'_>,
    ) -> Option<Result<Vec<Vec<u8>>, Untranslatable>> {
        if packet.first()? >> 4 == 4 {
            return Some(self.translate_ipv4(now, map, flows, *virtio, packet));
        }
        let sent = beet::strip(packet, map.own_hits().source_for(packet)).ok()?;
        if sent.next_header != ICMPV6 || sent.payload.first() == Some(&ECHO_REQUEST.v6) {
            flows.note(now, Flow::new(sent.peer, sent.next_header, sent.payload)?, false);
        }
        None
    }

    fn translate_ipv4(
        &mut self,
        now: Instant,
        map: &AliasMap,
        flows: &mut Flows,
        virtio: [u8; VIRTIO_HEADER_LEN],
        packet: &[u8],
    ) -> Result<Vec<Vec<u8>>, Untranslatable> {
        let ip = Ipv4Slice::from_slice(packet).map_err(|_| MALFORMED)?;
        let (header, payload) = (ip.header(), ip.payload().payload);
        let refuse = |label, code| Untranslatable { label, answer: ipv4_unreachable(code, packet) };
        let peer = map
            .hit_of(header.destination_addr())
            .ok_or_else(|| refuse("unknown_peer", DestUnreachableHeader::Host))?;
        if header.source_addr() != map.own_alias() {
            return Err(refuse("foreign_source", DestUnreachableHeader::FilterProhibited));
        }
        let whole = if header.is_fragmenting_payload() {
            let key = (peer, header.protocol(), header.identification().into());
            let (offset, has_more) = (header.fragments_offset(), header.more_fragments());
            let Some(whole) = self.fragments.add(now, key, offset, has_more, payload) else {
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
            map.own_hits().facing(peer),
            peer,
            protocol,
            payload.len() as u16,
            traffic_class,
        );
        let mut frame = [&virtio[..], &ipv6, payload].concat();
        let payload = &mut frame[VIRTIO_HEADER_LEN + HEADER_LEN..];
        fix_checksum(protocol, payload, is_partial, &header.slice()[12..20], &ipv6[8..])
            .ok_or(MALFORMED)?;
        flows.note(now, Flow::new(peer, protocol, payload).ok_or(MALFORMED)?, true);
        if whole.is_some() {
            return Ok(self.fragment(map, peer, protocol, traffic_class, payload));
        }
        Ok(vec![frame])
    }

    fn fragment(
        &mut self,
        map: &AliasMap,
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
                map.own_hits().facing(peer),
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
