//! The TUN device's offload: frames are segmented, and a peer's packets are coalesced.

use hip_tunnel::ip::{Sum, TCP, UDP, set_length};
use hip_tunnel::offload::{Coalescer, Decrypted, Frame, InnerHeader, Segments, checksum_offset};
use hip_tunnel::{Coalescing, Drops};
use hip_wire::Hit;

use super::{OWN, PEER};
use crate::input::Input;

/// What travels of each segment of a frame.
pub(super) fn segments(frame: &[u8], is_tunnel_mode: bool) -> Option<Vec<Vec<u8>>> {
    let frame = Frame::parse(frame)?;
    let segments = match is_tunnel_mode {
        true => Segments::tunnel_mode(frame, &InnerHeader::parse(frame.packet)?)?,
        false => Segments::beet(frame)?,
    };
    let written = segments.iter().map(|segment| {
        assert!(segment.len() <= segments.longest());
        segment.to_vec()
    });
    Some(written.collect())
}

pub(super) fn segment(input: &mut Input<'_>) {
    let outer_class = input.byte();
    segments(input.0, false);
    for mut packet in segments(input.0, true).unwrap_or_default() {
        let Some(header) = InnerHeader::parse(&packet) else { continue };
        assert_eq!(header.len, packet.len());
        header.take_ecn(&mut packet, outer_class);
        assert_eq!(
            InnerHeader::parse(&packet).unwrap().traffic_class >> 2,
            header.traffic_class >> 2
        );
    }
}

/// Coalescing and then segmenting gives the same packets. Each is the one before with a change, so that runs
/// form, and has right checksums, since segmenting makes them anew.
pub(super) fn coalesce(input: &mut Input<'_>) {
    let (is_tunnel_mode, mut packet) = (input.flag(), input.chunk().to_vec());
    let (mut buffer, mut inners, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    while !input.is_empty() && expected.len() < 150 {
        let (at, bits, cut) = (input.byte(), input.byte(), input.pick(&[0, 0, 0, 1]));
        packet.get_mut(usize::from(at)).into_iter().for_each(|byte| *byte ^= bits);
        packet.truncate(packet.len().saturating_sub(cut));
        let Some((protocol, start)) = advance(&mut packet) else { break };
        // Between HITs, the checksum covers those.
        if !is_tunnel_mode
            && packet.get(8..start) != Some([PEER, OWN].map(Hit::octets).as_flattened())
        {
            break;
        }
        let (offset, skipped) = (buffer.len(), if is_tunnel_mode { 0 } else { start });
        inners.push(match is_tunnel_mode {
            true => Decrypted::tunnel_mode(
                [PEER, OWN],
                &InnerHeader::parse(&packet).unwrap(),
                &packet,
                offset,
            ),
            false => Decrypted {
                source: PEER,
                destination: OWN,
                next_header: protocol,
                traffic_class: 0,
                payload: offset + start..offset + packet.len(),
                inner_header_len: 0,
            },
        });
        buffer.extend(&packet);
        expected.push(packet[skipped..].to_vec());
    }
    let (mut frames, drops) = (Vec::new(), &mut Drops::default());
    let write = &mut |parts: &[&[u8]]| {
        frames.push(parts.concat());
        true
    };
    let mut coalescer = Coalescer::new(Coalescing { tcp: true, udp: true });
    inners.into_iter().for_each(|inner| coalescer.push(inner, &buffer, write, drops));
    coalescer.flush(&buffer, write, drops);
    let segmented = frames.iter().flat_map(|frame| segments(frame, is_tunnel_mode).unwrap());
    let comparable = |packet| without_id(packet, is_tunnel_mode);
    assert_eq!(
        segmented.map(comparable).collect::<Vec<_>>(),
        expected.into_iter().map(comparable).collect::<Vec<_>>()
    );
}

/// Makes it the next packet of its flow. Gives its protocol, and where that begins.
fn advance(packet: &mut [u8]) -> Option<(u8, usize)> {
    let (protocol, addresses) = match packet.first()? {
        0x45 => (*packet.get(9)?, 12..20),
        0x60 => (*packet.get(6)?, 8..40),
        _ => return None,
    };
    let len = packet.len();
    let (header, rest) = packet.split_at_mut_checked(addresses.end)?;
    set_length(header, len);
    let len = rest.len();
    match (protocol, len) {
        (TCP, 20..) => {
            let data_len = len.saturating_sub(usize::from(rest[12] >> 4) * 4);
            let sequence =
                u32::from_be_bytes(*rest[4..].first_chunk()?).wrapping_add(data_len as u32);
            rest[4..8].copy_from_slice(&sequence.to_be_bytes());
        }
        (UDP, 8..) => rest[4..6].copy_from_slice(&(len as u16).to_be_bytes()),
        _ => return Some((protocol, header.len())),
    }
    let field = checksum_offset(protocol);
    rest[field..field + 2].fill(0);
    let checksum = Sum::pseudo_header(&header[addresses], protocol, len).add(rest).finish();
    rest[field..field + 2].copy_from_slice(&checksum);
    Some((protocol, header.len()))
}

/// Coalescing forgets the ids of IPv4 packets that may not be fragmented (RFC 6864 §4.1).
fn without_id(mut packet: Vec<u8>, is_tunnel_mode: bool) -> Vec<u8> {
    if is_tunnel_mode && packet[0] == 0x45 && packet[6] & 0x40 != 0 {
        [4..6, 10..12].into_iter().for_each(|field| packet[field].fill(0));
    }
    packet
}
