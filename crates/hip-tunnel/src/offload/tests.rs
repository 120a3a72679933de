//! Coalescing and then segmenting must give back packets that etherparse built and checksummed.

use etherparse::{IpHeaders, Ipv4Header, PacketBuilder};
use hip_testkit::for_all;
use hip_wire::Hit;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::Drops;

struct Recorder {
    coalescing: Coalescing,
    refuses_coalesced: bool,
    frames: Vec<Vec<u8>>,
}

impl Recorder {
    fn write(&mut self, parts: &[&[u8]]) -> bool {
        let is_taken = !self.refuses_coalesced || parts[0][1] == 0;
        self.frames.extend(is_taken.then(|| parts.concat()));
        is_taken
    }
}

const BOTH: Coalescing = Coalescing { tcp: true, udp: true };

fn hits() -> [Hit; 2] {
    ["2001:22::1", "2001:21::2"].map(|hit| hit.parse().unwrap())
}

/// `(is TCP, port, data length, push, gap in the sequence)` for each packet.
fn packets(plan: &[(bool, u16, usize, bool, bool)]) -> Vec<Vec<u8>> {
    let mut sequence = u32::MAX - 5000;
    let build = |&(is_tcp, port, len, push, gap): &(bool, u16, usize, bool, bool)| {
        let (mut packet, data) =
            (Vec::new(), (0..len).map(|at| (at as u32 ^ sequence) as u8).collect::<Vec<_>>());
        let ip = PacketBuilder::ipv6(hits()[0].octets(), hits()[1].octets(), 64);
        if is_tcp {
            let tcp = ip.tcp(port, 22, sequence, 1000).ack(7);
            if push { tcp.psh() } else { tcp }.write(&mut packet, &data).unwrap();
        } else {
            ip.udp(port, 53).write(&mut packet, &data).unwrap();
        }
        sequence = sequence.wrapping_add(len as u32 + u32::from(gap));
        packet
    };
    plan.iter().map(build).collect()
}

fn coalesce(packets: &[Vec<u8>], refuses_coalesced: bool) -> Recorder {
    let mut device = Recorder { coalescing: BOTH, refuses_coalesced, frames: Vec::new() };
    let (buffer, mut coalescer, mut drops, mut start) =
        (packets.concat(), Coalescer::new(BOTH), Drops::default(), 0);
    for packet in packets {
        let [source, destination] = hits();
        let inner = Decrypted {
            source,
            destination,
            next_header: packet[6],
            traffic_class: 0,
            payload: start + 40..start + packet.len(),
            inner_header_len: 0,
        };
        coalescer.push(inner, &buffer, &mut |parts| device.write(parts), &mut drops);
        start += packet.len();
    }
    coalescer.flush(&buffer, &mut |parts| device.write(parts), &mut drops);
    Recorder { coalescing: coalescer.coalescing(), ..device }
}

fn segment(frame: &[u8]) -> Option<Vec<Vec<u8>>> {
    Some(Segments::beet(Frame::parse(frame)?)?.iter().map(|segment| segment.to_vec()).collect())
}

fn assert_same_payloads(device: &Recorder, packets: &[Vec<u8>]) {
    let segmented: Vec<_> =
        device.frames.iter().flat_map(|frame| segment(frame).unwrap()).collect();
    assert_eq!(segmented, packets.iter().map(|packet| &packet[40..]).collect::<Vec<_>>());
}

#[test]
fn a_steady_flow_takes_few_writes() {
    for is_tcp in [true, false] {
        let packets = packets(&[(is_tcp, 1, 1400, false, false); 90]);
        let device = coalesce(&packets, false);
        assert_eq!(device.frames.len(), 2);
        assert_same_payloads(&device, &packets);
    }
}

#[test]
fn a_device_that_refuses_joined_packets_gets_them_singly_from_then_on() {
    let packets = packets(&[(true, 1, 1400, false, false); 90]);
    let device = coalesce(&packets, true);
    assert_eq!(
        (device.frames.len(), device.coalescing),
        (90, Coalescing { tcp: false, udp: false })
    );
    assert_same_payloads(&device, &packets);
}

#[test]
fn a_partial_checksum_is_finished() {
    let packet = packets(&[(false, 1, 33, false, false)]).remove(0);
    let mut partial = packet.clone();
    partial[46..48]
        .copy_from_slice(&crate::ip::Sum::pseudo_header(&packet[8..40], UDP, 41).partial());
    let virtio = VirtioHeader {
        needs_checksum: true,
        checksum_start: 40,
        checksum_offset: 6,
        ..VirtioHeader::default()
    };
    assert_eq!(
        segment(&[&virtio.to_bytes(false)[..], &partial].concat()).unwrap(),
        [&packet[40..]]
    );
}

#[test]
fn any_mix_of_flows_survives() {
    let inputs = vec(
        (
            prop::bool::weighted(0.8),
            prop_oneof![9 => Just(1u16), 1 => Just(2)],
            prop_oneof![8 => Just(101usize), 1 => 0usize..200],
            prop::bool::weighted(0.1),
            prop::bool::weighted(0.1),
        ),
        0..60,
    );
    for_all(inputs, |plan| {
        let packets = packets(&plan);
        assert_same_payloads(&coalesce(&packets, false), &packets);
    });
}

#[test]
fn any_virtio_header_is_refused_or_yields_all_the_data() {
    let inputs = (0u8..6, [0u16..120, 0..120, 0..120, 0..120]);
    for_all(inputs, |(kind, words)| {
        let packet = packets(&[(true, 1, 60, false, false)]).remove(0);
        let frame = [&[1, kind], words.map(u16::to_ne_bytes).as_flattened(), &packet].concat();
        if let Some(payloads) = segment(&frame) {
            assert!(payloads.concat().len() >= packet.len() - 40);
        }
    });
}

fn tunnel_mode_flow(is_ipv4: bool) -> Vec<Vec<u8>> {
    let build = |number: u16| {
        let (mut packet, mut v4) =
            (Vec::new(), Ipv4Header::new(0, 9, TCP.into(), [1; 4], [2; 4]).unwrap());
        v4.identification = number.wrapping_sub(3);
        let v4 = PacketBuilder::ip(IpHeaders::Ipv4(v4, Default::default()));
        let ip = if is_ipv4 { v4 } else { PacketBuilder::ipv6([1; 16], [2; 16], 9) };
        let data = vec![number as u8; if number == 9 { 77 } else { 1000 }];
        ip.tcp(1, 2, u32::from(number) * 1000, 1000).ack(7).write(&mut packet, &data).unwrap();
        packet
    };
    (0..10).map(build).collect()
}

/// The number of writes, and the packets that they stand for.
fn round_trip_in_tunnel_mode(packets: &[Vec<u8>]) -> (usize, Vec<Vec<u8>>) {
    let (mut device, buffer) = (coalesce(&[], false), packets.concat());
    let (mut coalescer, mut drops, mut start) = (Coalescer::new(BOTH), Drops::default(), 0);
    for packet in packets {
        let inner =
            Decrypted::tunnel_mode(hits(), &InnerHeader::parse(packet).unwrap(), packet, start);
        coalescer.push(inner, &buffer, &mut |parts| device.write(parts), &mut drops);
        start += packet.len();
    }
    coalescer.flush(&buffer, &mut |parts| device.write(parts), &mut drops);
    let mut segmented = Vec::new();
    for frame in device.frames.iter().map(|frame| Frame::parse(frame).unwrap()) {
        let segments = Segments::tunnel_mode(frame, &InnerHeader::parse(frame.packet).unwrap());
        segmented.extend(segments.unwrap().iter().map(|segment| segment.to_vec()));
    }
    (device.frames.len(), segmented)
}

#[test]
fn carried_packets_are_joined_and_a_damaged_one_stays_damaged() {
    for is_ipv4 in [true, false] {
        let mut packets = tunnel_mode_flow(is_ipv4);
        assert_eq!(round_trip_in_tunnel_mode(&packets), (1, packets.clone()));
        packets[4][100] ^= 1;
        assert_eq!(round_trip_in_tunnel_mode(&packets), (3, packets));
    }
}

#[test]
fn congestion_marks_reach_a_carried_packet_as_rfc_6040_has_it() {
    // By the inner codepoint, and then by the outer one.
    let figure_4 = [[0, 0, 0, 9], [1, 1, 1, 3], [2, 1, 2, 3], [3, 3, 3, 3]];
    for (is_ipv4, inner, outer) in (0..32u8).map(|all| (all >= 16, all >> 2 & 3, all & 3)) {
        let mut packet = tunnel_mode_flow(is_ipv4).remove(0);
        packet[1] |= if is_ipv4 { inner } else { inner << 4 };
        let len = packet.len();
        crate::ip::set_length(&mut packet, len);
        let kept = InnerHeader::parse(&packet).unwrap().take_ecn(&mut packet, outer);
        let after = InnerHeader::parse(&packet).unwrap();
        assert_eq!(
            kept.map_or(9, |()| after.traffic_class),
            figure_4[inner as usize][outer as usize]
        );
        assert_eq!(after.coalescing_protocol(&packet), TCP);
    }
}
