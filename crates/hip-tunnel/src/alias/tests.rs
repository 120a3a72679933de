//! The translation, judged by packets that etherparse builds for each IP version.

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};
use hip_testkit::for_all;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::Queues;
use crate::offload::{Frame, VIRTIO_HEADER_LEN};

const HITS: [[u8; 16]; 2] = [
    [0x20, 1, 0, 0x22, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1],
    [0x20, 1, 0, 0x22, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 9],
];
const ALIASES: [[u8; 4]; 2] = [[198, 19, 0, 1], [198, 19, 0, 7]];

fn aliases() -> Aliases {
    let peers = [(Hit::from_octets(HITS[1]), ALIASES[1].into())].into();
    Aliases::new(Hit::from_octets(HITS[0]).into(), AliasTable { own: ALIASES[0].into(), peers })
}

/// A frame of TCP, UDP or an echo, from host 0 or 1 to the other.
fn frame(is_ipv4: bool, kind: u8, from: usize, data: &[u8]) -> Vec<u8> {
    let ip: PacketBuilderStep<IpHeaders> = match is_ipv4 {
        true => PacketBuilder::ipv4(ALIASES[from], ALIASES[1 - from], 64),
        false => PacketBuilder::ipv6(HITS[from], HITS[1 - from], 64),
    };
    let (mut frame, [source, destination]) =
        (vec![0; VIRTIO_HEADER_LEN], [from, 1 - from].map(|host| 700 + host as u16));
    match (kind, is_ipv4, from) {
        (0, ..) => ip.tcp(source, destination, 1, 2).ack(3).write(&mut frame, data),
        (1, ..) => ip.udp(source, destination).write(&mut frame, data),
        (_, true, 0) => ip.icmpv4_echo_request(4, 5).write(&mut frame, data),
        (_, true, _) => ip.icmpv4_echo_reply(4, 5).write(&mut frame, data),
        (_, false, 0) => ip.icmpv6_echo_request(4, 5).write(&mut frame, data),
        (_, false, _) => ip.icmpv6_echo_reply(4, 5).write(&mut frame, data),
    }
    .unwrap();
    frame
}

fn deliver(aliases: &mut Aliases, frame: &[u8]) -> Vec<u8> {
    let mut out = Queues::default();
    assert!(aliases.deliver(
        Instant::ZERO,
        &[&frame[..10], &frame[10..50], &frame[50..]],
        &mut out
    ));
    out.packets.iter().flat_map(|packet| Frame::plain(packet).to_vec()).collect()
}

fn translate(aliases: &mut Aliases, frame: &[u8]) -> Option<Result<Vec<Vec<u8>>, Untranslatable>> {
    aliases.translate_sent(Instant::ZERO, Frame::parse(frame)?)
}

#[test]
fn an_answer_comes_in_the_version_that_was_last_sent() {
    let inputs = (0u8..3, vec(any::<u8>(), 0..1400));
    for_all(inputs, |(kind, data)| {
        let (mut aliases, answer) = (aliases(), frame(false, kind, 1, &data));
        assert_eq!(&deliver(&mut aliases, &answer), &answer);
        let (ipv4, ipv6) = (frame(true, kind, 0, &data), frame(false, kind, 0, &data));
        assert_eq!(translate(&mut aliases, &ipv4), Some(Ok(vec![ipv6.clone()])));
        assert_eq!(deliver(&mut aliases, &answer), frame(true, kind, 1, &data));
        assert_eq!(translate(&mut aliases, &ipv6), None);
        assert_eq!(deliver(&mut aliases, &answer), answer);
    });
}

#[test]
fn no_damage_makes_a_packet_come_from_another_host() {
    let inputs = (
        0u8..3,
        prop_oneof![Just(6u8), Just(17), Just(44), Just(58)],
        0u8..3,
        0usize..70,
        (0usize..70, any::<u8>()),
    );
    for_all(inputs, |(kind, next_header, icmp_type, cut, (at, byte))| {
        let (mut aliases, mut sent) = (aliases(), frame(true, kind, 0, &[0; 40]));
        let quote = translate(&mut aliases, &sent).unwrap().unwrap().concat();
        sent[at] = byte;
        let frames = translate(&mut aliases, &sent[..sent.len() - cut / 60]).and_then(Result::ok);
        assert!(
            frames.unwrap_or_default().iter().all(|frame| frame[18..50] == *HITS.as_flattened())
        );

        let mut received = [
            &frame(false, 1, 1, &[])[..50],
            &[icmp_type, 4, 0, 0, 0, 0, 5, 0],
            &quote[10..10 + cut],
        ]
        .concat();
        received[16] = next_header;
        let written = deliver(&mut aliases, &received);
        assert!(
            written.is_empty()
                || written[10] >> 4 == 6
                || written[22..30] == [ALIASES[1], ALIASES[0]].concat()
        );
    });
}
