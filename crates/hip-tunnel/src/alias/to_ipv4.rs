//! To applications: IPv6 between HITs becomes IPv4 between aliases, where the application needs it.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{IpNumber, Ipv4Header, Ipv6FragmentHeader, Ipv6HeaderSlice};
use hip_esp::beet;
use hip_wire::{Hit, Instant};

use super::common::{ECHO_REPLY, ECHO_REQUEST, readdress, sum_icmp};
use super::flows::{Flow, Flows};
use super::map::AliasMap;
use crate::ip::{ACK, FRAGMENT, ICMP, ICMPV6, Reassembly, SYN, Sum, TCP, TCP_FLAGS, UDP};
use crate::{Output, offload};

const HEADER_SHRINKAGE: u16 = 20;
const ICMP_HEADER_LEN: usize = 8;
const MAX_QUOTED_PAYLOAD: usize = 576 - 48;

#[derive(Default)]
pub(super) struct ToIpv4 {
    fragments: Reassembly<Hit>,
}

impl ToIpv4 {
    pub(super) fn deliver(
        &mut self,
        now: Instant,
        map: &AliasMap,
        flows: &mut Flows,
        parts: &[&[u8]],
        out: &mut impl Output,
    ) -> bool {
        if !Ipv6HeaderSlice::from_slice(parts[1])
            .is_ok_and(|ip| Hit::is_hit(ip.source_addr().into()))
        {
            return out.deliver(parts);
        }
        let fragment = || {
            let [_, ip, payload] = parts else { return None };
            let ip =
                Ipv6HeaderSlice::from_slice(ip).ok().filter(|ip| ip.next_header().0 == FRAGMENT)?;
            let peer =
                Some(Hit::from_octets(ip.source())).filter(|&peer| map.alias_of(peer).is_some())?;
            Some((peer, ip.traffic_class(), Ipv6FragmentHeader::from_slice(payload).ok()?))
        };
        let Some((peer, traffic_class, (header, data))) = fragment() else {
            return deliver_whole(now, map, flows, parts, out);
        };
        let key = (peer, header.next_header, header.identification);
        let Some(whole) =
            self.fragments.add(now, key, header.fragment_offset, header.more_fragments, data)
        else {
            return true;
        };
        let ip = beet::header(
            peer,
            map.own_hits().facing(peer),
            header.next_header.0,
            whole.len() as u16,
            traffic_class,
        );
        deliver_whole(now, map, flows, &[parts[0], &ip, &whole], out)
    }
}

fn deliver_whole(
    now: Instant,
    map: &AliasMap,
    flows: &mut Flows,
    parts: &[&[u8]],
    out: &mut impl Output,
) -> bool {
    let Some((head, kept)) = translate_received(now, map, flows, parts, out) else {
        return out.deliver(parts);
    };
    let (virtio, head) = head.split_at(offload::VIRTIO_HEADER_LEN);
    out.deliver(&[&[virtio, head, &parts[2][kept..]], &parts[3..]].concat())
}

/// A new beginning for the frame, and from where on the payload's first part stays as it is.
fn translate_received(
    now: Instant,
    map: &AliasMap,
    flows: &mut Flows,
    parts: &[&[u8]],
    out: &mut impl Output,
) -> Option<(Vec<u8>, usize)> {
    let [virtio, ip, payload, ..] = parts else { return None };
    let ip = Ipv6HeaderSlice::from_slice(ip).ok()?;
    let (virtio, is_partial) =
        offload::change_version(*virtio.first_chunk()?, -(HEADER_SHRINKAGE as i16));
    let (peer, protocol) = (Hit::from_octets(ip.source()), ip.next_header().0);
    if protocol == ICMPV6 {
        let (alias, mut message) = translate_icmp(now, map, flows, peer, payload)?;
        sum_icmp(&mut message, Sum::default());
        let header =
            ipv4_header([alias, map.own_alias()], ICMP, message.len(), ip.traffic_class())?;
        return Some(([&virtio[..], &header, &message].concat(), payload.len()));
    }

    let (alias, flow) = (map.alias_of(peer)?, Flow::new(peer, protocol, payload)?.reversed());
    let is_new = protocol == TCP && payload.get(TCP_FLAGS)? & (SYN | ACK) == SYN;
    let is_ipv4 = flows.is_ipv4(now, flow).filter(|_| !is_new).unwrap_or_else(|| {
        let hits = [map.own_hits().facing(peer), peer].map(|hit| Ipv6Addr::from(hit).into());
        flows.ask_stack(now, flow, hits, [map.own_alias(), alias].map(IpAddr::V4), out)
    });
    let offset = is_ipv4.then_some(offload::checksum_offset(protocol))?;
    let mut checksum = *payload.get(offset..)?.first_chunk()?;
    let header = ipv4_header(
        [alias, map.own_alias()],
        protocol,
        ip.payload_length().into(),
        ip.traffic_class(),
    )?;
    readdress(&mut checksum, is_partial, &ip.slice()[8..], &header[12..]);
    Some(([&virtio[..], &header, &payload[..offset], &checksum].concat(), offset + 2))
}

/// The source and the message, for an echo reply or an error that belongs to an IPv4 flow.
fn translate_icmp(
    now: Instant,
    map: &AliasMap,
    flows: &mut Flows,
    sender: Hit,
    message: &[u8],
) -> Option<(Ipv4Addr, Vec<u8>)> {
    let (&[kind, code, _, _, _, _, high, low], quote) =
        message.split_first_chunk::<ICMP_HEADER_LEN>()?;
    if kind == ECHO_REPLY.v6 {
        flows.is_ipv4(now, Flow::new(sender, ICMPV6, message)?).filter(|&is_ipv4| is_ipv4)?;
        return Some((map.alias_of(sender)?, [&[ECHO_REPLY.v4], &message[1..]].concat()));
    }
    // RFC 7915 §5.2.
    let (code, mtu) = match (kind, code) {
        (1, 4) => (3, 0),
        (1, 1 | 5 | 6) => (10, 0),
        (1, _) => (1, 0),
        (2, _) => (4, u16::from_be_bytes([high, low]).saturating_sub(HEADER_SHRINKAGE)),
        _ => return None,
    };
    let sent = Ipv6HeaderSlice::from_slice(quote).ok()?;
    let (peer, protocol) = (Hit::from_octets(sent.destination()), sent.next_header().0);
    let mut payload: Vec<u8> =
        quote[beet::HEADER_LEN..].iter().take(MAX_QUOTED_PAYLOAD).copied().collect();
    // A peer speaks only of its own flows.
    let may_say = [peer, map.own_hits().facing(peer)].contains(&sender);
    flows
        .is_ipv4(now, Flow::new(peer, protocol, &payload)?)
        .filter(|&is_ipv4| is_ipv4 && may_say)?;
    let protocol = if matches!(protocol, TCP | UDP) {
        protocol
    } else {
        payload[0] = ECHO_REQUEST.v4;
        ICMP
    };
    let alias = map.alias_of(peer)?;
    let header = ipv4_header(
        [map.own_alias(), alias],
        protocol,
        sent.payload_length().into(),
        sent.traffic_class(),
    )?;
    Some((alias, [&[3, code, 0, 0, 0, 0][..], &mtu.to_be_bytes(), &header, &payload].concat()))
}

fn ipv4_header(
    [source, destination]: [Ipv4Addr; 2],
    protocol: u8,
    len: usize,
    traffic_class: u8,
) -> Option<[u8; 20]> {
    let mut header = Ipv4Header::new(
        len.try_into().ok()?,
        64,
        IpNumber(protocol),
        source.octets(),
        destination.octets(),
    )
    .ok()?;
    (header.dscp, header.ecn) =
        ((traffic_class >> 2).try_into().ok()?, (traffic_class & 3).try_into().ok()?);
    header.header_checksum = header.calc_header_checksum();
    header.to_bytes().first_chunk().copied()
}
