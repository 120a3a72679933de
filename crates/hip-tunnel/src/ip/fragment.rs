//! Fragments packets for a narrow path (RFC 791 §3.2, RFC 8200 §4.5).

use alloc::vec::Vec;

use super::{
    DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, IPV4_HEADER_LEN, IPV6_HEADER_LEN, ROUTING,
    set_length,
};

const MORE_FRAGMENTS: u16 = 0x2000;
const OFFSET_MASK: u16 = 0x1fff;
const FRAGMENT_HEADER_LEN: usize = 8;

/// Fragments a whole packet of either version, whatever its Don't Fragment flag. IPv4 keeps its id.
///
/// `None` if it is malformed, has IPv4 options, or leaves no room.
pub fn split_packet(packet: &[u8], mtu: usize, id: u32) -> Option<Vec<Vec<u8>>> {
    let mut fragments = Vec::new();
    if packet.first()? >> 4 == 6 {
        let (header, payload) = packet.split_first_chunk::<IPV6_HEADER_LEN>()?;
        split(header[6], payload, mtu.checked_sub(IPV6_HEADER_LEN)?, id, |next_header, parts| {
            let mut fragment = [&[&header[..]], &parts[..]].concat().concat();
            let len = fragment.len();
            fragment[6] = next_header;
            set_length(&mut fragment, len);
            fragments.push(fragment);
        })?;
        return Some(fragments);
    }
    let (header, data) =
        packet.split_first_chunk::<IPV4_HEADER_LEN>().filter(|_| packet[0] == 0x45)?;
    let step = Some(mtu.checked_sub(IPV4_HEADER_LEN)? & !7).filter(|&step| step > 0)?;
    let place = u16::from_be_bytes([header[6], header[7]]) & (MORE_FRAGMENTS | OFFSET_MASK);
    u16::try_from(usize::from(place & OFFSET_MASK) * 8 + packet.len()).ok()?;
    for (offset, piece) in (0..).step_by(step).zip(data.chunks(step)) {
        let more = if offset + piece.len() < data.len() { MORE_FRAGMENTS } else { 0 };
        let mut fragment = [header, piece].concat();
        fragment[6..8].copy_from_slice(&((place + (offset / 8) as u16) | more).to_be_bytes());
        set_length(&mut fragment, IPV4_HEADER_LEN + piece.len());
        fragments.push(fragment);
    }
    Some(fragments)
}

/// Fragments the payload of an IPv6 packet. Gives `emit` the Next Header and the parts of each
/// fragment, which has at most `limit` bytes.
///
/// `None`, with nothing emitted, if the extension headers are malformed or leave no room.
pub fn split(
    next_header: u8,
    payload: &[u8],
    limit: usize,
    id: u32,
    mut emit: impl FnMut(u8, [&[u8]; 3]),
) -> Option<()> {
    // These headers stay in front of the Fragment header, in each fragment.
    let (mut inner, mut prefix_len, mut last_start) = (next_header, 0, None);
    while [HOP_BY_HOP, ROUTING, DESTINATION_OPTIONS].contains(&inner) {
        let &[following, words] = payload.get(prefix_len..)?.first_chunk()?;
        (inner, last_start) = (following, Some(prefix_len));
        prefix_len += (usize::from(words) + 1) * 8;
    }
    let (prefix, mut data) = payload.split_at_checked(prefix_len)?;
    let mut prefix = prefix.to_vec();
    if let Some(start) = last_start {
        prefix[start] = FRAGMENT;
    }

    // A packet that is a fragment already keeps its id and its place.
    let [a, b, c, d] = id.to_be_bytes();
    let mut header = [inner, 0, 0, 0, a, b, c, d];
    if inner == FRAGMENT {
        let (own, rest) = data.split_first_chunk()?;
        (header, data) = (*own, rest);
    }
    let place = u16::from_be_bytes([header[2], header[3]]);
    let step =
        Some(limit.checked_sub(prefix_len + FRAGMENT_HEADER_LEN)? & !7).filter(|&step| step > 0)?;
    u16::try_from(usize::from(place & !7) + data.len()).ok()?;

    for (offset, piece) in (0..).step_by(step).zip(data.chunks(step)) {
        let has_more = offset + piece.len() < data.len();
        header[2..4]
            .copy_from_slice(&((place + offset as u16) | u16::from(has_more)).to_be_bytes());
        emit(if prefix.is_empty() { FRAGMENT } else { next_header }, [&prefix, &header, piece]);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use etherparse::defrag::IpDefragPool;
    use etherparse::{Ipv6FragmentHeader, PacketBuilder, SlicedPacket};
    use hip_testkit::for_all;
    use proptest::prelude::*;

    use super::*;

    fn fragments(next_header: u8, payload: &[u8], limit: usize) -> Option<Vec<(u8, Vec<u8>)>> {
        let mut all = Vec::new();
        split(next_header, payload, limit, 7, |next_header, parts| {
            all.push((next_header, parts.concat()))
        })?;
        Some(all)
    }

    #[test]
    fn fragments_of_fragments_join_to_the_packet() {
        let inputs = (1usize..1240, 600usize..1240, 100usize..600, any::<bool>());
        for_all(inputs, |(len, first, second, has_options)| {
            let data: Vec<u8> = (0..len).map(|at| at as u8).collect();
            let options = &[17, 0, 1, 4, 0, 0, 0, 0][..if has_options { 8 } else { 0 }];
            let once = fragments(
                if has_options { HOP_BY_HOP } else { 17 },
                &[options, &data].concat(),
                first,
            )
            .unwrap();
            let twice = once.iter().flat_map(|(next_header, payload)| {
                fragments(*next_header, payload, second).unwrap()
            });
            let (mut joined, mut has_more) = (Vec::new(), true);
            for (next_header, payload) in twice {
                assert!(has_more && payload.len() <= second);
                assert_eq!(if has_options { payload[0] } else { next_header }, FRAGMENT);
                let (header, piece) =
                    Ipv6FragmentHeader::from_slice(&payload[options.len()..]).unwrap();
                assert_eq!((header.next_header.0, header.identification), (17, 7));
                assert_eq!(usize::from(header.fragment_offset.value()) * 8, joined.len());
                joined.extend_from_slice(piece);
                has_more = header.more_fragments;
            }
            assert_eq!((joined, has_more), (data, false));
        });
    }

    #[test]
    fn etherparse_joins_the_fragments_of_either_version() {
        let inputs = (1300usize..3000, 100usize..1300, any::<bool>());
        for_all(inputs, |(len, mtu, is_ipv4)| {
            let ip = if is_ipv4 {
                PacketBuilder::ipv4([1; 4], [2; 4], 9)
            } else {
                PacketBuilder::ipv6([1; 16], [2; 16], 9)
            };
            let mut packet = Vec::new();
            ip.udp(1, 2)
                .write(&mut packet, &(0..len).map(|at| at as u8).collect::<Vec<_>>())
                .unwrap();
            let (mut pool, mut whole) = (IpDefragPool::<(), ()>::new(), None);
            for fragment in split_packet(&packet, mtu, 7).unwrap() {
                assert!(fragment.len() <= mtu && whole.is_none());
                let sliced = SlicedPacket::from_ip(&fragment).unwrap();
                if let Some(v4) = sliced.net.as_ref().unwrap().ipv4_ref() {
                    assert_eq!(
                        v4.header().header_checksum(),
                        v4.header().to_header().calc_header_checksum()
                    );
                }
                whole = pool.process_sliced_packet(&sliced, (), ()).unwrap();
            }
            assert_eq!(&whole.unwrap().payload[..], &packet[packet.len() - len - 8..]);
        });
    }

    #[test]
    fn any_headers_are_refused_or_fit() {
        let inputs = (prop_oneof![Just(0u8), Just(44), Just(60)], any::<Vec<u8>>(), 0usize..64);
        for_all(inputs, |(next_header, payload, limit)| {
            assert!(
                fragments(next_header, &payload, limit)
                    .unwrap_or_default()
                    .iter()
                    .all(|(_, piece)| piece.len() <= limit)
            );
        });
    }
}
