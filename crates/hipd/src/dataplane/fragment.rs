//! Cuts an inner packet for a path that cannot carry IPv6's minimum MTU (RFC 8200 §4.5).
//!
//! The fragments travel inside ESP and the peer's kernel joins them, so no NAT or firewall on the
//! way ever sees a fragment.

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;
const FRAGMENT_HEADER_LEN: usize = 8;

/// Gives `emit` the Next Header and the parts of each fragment, which has at most `limit` bytes.
///
/// `None`, with nothing emitted, if the extension headers are malformed or leave no room.
pub(super) fn split(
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
    use etherparse::Ipv6FragmentHeader;
    use proptest::prelude::*;

    use super::*;

    fn fragments(next_header: u8, payload: &[u8], limit: usize) -> Option<Vec<(u8, Vec<u8>)>> {
        let mut all = Vec::new();
        split(next_header, payload, limit, 7, |next_header, parts| {
            all.push((next_header, parts.concat()))
        })?;
        Some(all)
    }

    proptest! {
        #![proptest_config(hip_testkit::proptest_config())]

        #[test]
        fn fragments_of_fragments_join_to_the_packet(len in 1usize..1240, first in 600usize..1240, second in 100usize..600, has_options: bool) {
            let data: Vec<u8> = (0..len).map(|at| at as u8).collect();
            let options = &[17, 0, 1, 4, 0, 0, 0, 0][..if has_options { 8 } else { 0 }];
            let once = fragments(if has_options { HOP_BY_HOP } else { 17 }, &[options, &data].concat(), first).unwrap();
            let twice = once.iter().flat_map(|(next_header, payload)| fragments(*next_header, payload, second).unwrap());
            let (mut joined, mut has_more) = (Vec::new(), true);
            for (next_header, payload) in twice {
                prop_assert!(has_more && payload.len() <= second);
                prop_assert_eq!(if has_options { payload[0] } else { next_header }, FRAGMENT);
                let (header, piece) = Ipv6FragmentHeader::from_slice(&payload[options.len()..]).unwrap();
                prop_assert_eq!((header.next_header.0, header.identification), (17, 7));
                prop_assert_eq!(usize::from(header.fragment_offset.value()) * 8, joined.len());
                joined.extend_from_slice(piece);
                has_more = header.more_fragments;
            }
            prop_assert_eq!((joined, has_more), (data, false));
        }

        #[test]
        fn any_headers_are_refused_or_fit(next_header in prop_oneof![Just(0u8), Just(44), Just(60)], payload: Vec<u8>, limit in 0usize..64) {
            prop_assert!(fragments(next_header, &payload, limit).unwrap_or_default().iter().all(|(_, piece)| piece.len() <= limit));
        }
    }
}
