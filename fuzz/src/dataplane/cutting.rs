//! The TUN device's offload: frames are cut, and a peer's packets are joined.

use std::io::{self, IoSlice};

use hip_tunnel::ip::{Sum, set_length};
use hip_wire::Hit;

use super::offload::{
    Carried, Coalescer, Device, Inner, Merging, Segments, TCP, UDP, checksum_offset,
};
use super::{Drops, OWN, PEER};
use crate::input::Input;

struct Recorder(Merging, Vec<Vec<u8>>);

impl Device for Recorder {
    fn merging(&mut self) -> &mut Merging {
        &mut self.0
    }

    fn write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<()> {
        self.1.push(concat(parts));
        Ok(())
    }
}

pub(super) fn concat(parts: &[IoSlice<'_>]) -> Vec<u8> {
    parts.iter().map(|part| &**part).collect::<Vec<_>>().concat()
}

/// What travels of each segment of a frame.
pub(super) fn segments(frame: &[u8], is_carried: bool) -> Option<Vec<Vec<u8>>> {
    let (virtio, packet) = frame.split_first_chunk()?;
    let segments = match is_carried {
        true => Segments::of_carried(virtio, packet, &Carried::parse(packet)?)?,
        false => Segments::new(virtio, packet)?,
    };
    let written = segments.iter().map(|segment| {
        assert!(segment.len() <= segments.longest());
        let mut bytes = vec![0; segment.len()];
        segment.write(&mut bytes);
        bytes
    });
    Some(written.collect())
}

pub(super) fn cut(input: &mut Input<'_>) {
    let outer_class = input.byte();
    segments(input.0, false);
    for mut packet in segments(input.0, true).unwrap_or_default() {
        let Some(carried) = Carried::parse(&packet) else { continue };
        assert_eq!(carried.len, packet.len());
        carried.take_ecn(&mut packet, outer_class);
        assert_eq!(Carried::parse(&packet).unwrap().traffic_class >> 2, carried.traffic_class >> 2);
    }
}

/// Joining and then cutting gives the same packets. Each is the one before with a change, so that runs
/// form, and has right checksums, since cutting makes them anew.
pub(super) fn join(input: &mut Input<'_>) {
    let (is_carried, mut packet) = (input.flag(), input.chunk().to_vec());
    let (mut device, mut drops) =
        (Recorder(Merging { tcp: true, udp: true }, Vec::new()), Drops::default());
    let (mut buffer, mut inners, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    while !input.is_empty() && expected.len() < 150 {
        let (at, bits, cut) = (input.byte(), input.byte(), input.pick(&[0, 0, 0, 1]));
        packet.get_mut(usize::from(at)).into_iter().for_each(|byte| *byte ^= bits);
        packet.truncate(packet.len().saturating_sub(cut));
        let Some((protocol, start)) = mend(&mut packet) else { break };
        // Between HITs, the checksum covers those.
        if !is_carried && packet.get(8..start) != Some([PEER, OWN].map(Hit::octets).as_flattened())
        {
            break;
        }
        let (offset, skipped) = (buffer.len(), if is_carried { 0 } else { start });
        inners.push(match is_carried {
            true => Inner::carried([PEER, OWN], &Carried::parse(&packet).unwrap(), &packet, offset),
            false => Inner {
                source: PEER,
                destination: OWN,
                next_header: protocol,
                traffic_class: 0,
                payload: offset + start..offset + packet.len(),
                carried_len: 0,
            },
        });
        buffer.extend(&packet);
        expected.push(packet[skipped..].to_vec());
    }
    let mut coalescer = Coalescer::default();
    inners.into_iter().for_each(|inner| coalescer.push(inner, &buffer, &mut device, &mut drops));
    coalescer.flush(&buffer, &mut device, &mut drops);
    let cut = device.1.iter().flat_map(|frame| segments(frame, is_carried).unwrap());
    let comparable = |packet| without_id(packet, is_carried);
    assert_eq!(
        cut.map(comparable).collect::<Vec<_>>(),
        expected.into_iter().map(comparable).collect::<Vec<_>>()
    );
}

/// Makes it the next packet of its flow. Gives its protocol, and where that begins.
fn mend(packet: &mut [u8]) -> Option<(u8, usize)> {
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

/// Joining forgets the ids of IPv4 packets that may not be fragmented (RFC 6864 §4.1).
fn without_id(mut packet: Vec<u8>, is_carried: bool) -> Vec<u8> {
    if is_carried && packet[0] == 0x45 && packet[6] & 0x40 != 0 {
        [4..6, 10..12].into_iter().for_each(|field| packet[field].fill(0));
    }
    packet
}
