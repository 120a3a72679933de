//! Every parameter and packet reads back as it was written, and no input panics.

use std::fmt::Debug;

use hip_testkit::for_all;
use hip_wire::codec::packet::{self, Builder, Packet, PacketType, ParseError};
use hip_wire::codec::param::*;
use hip_wire::*;
use proptest::collection::vec;
use proptest::prelude::*;

fn builder() -> Builder {
    Builder::new(PacketType::I1, "2001:20::1".parse().unwrap(), "2001:20::2".parse().unwrap())
}

#[track_caller]
fn assert_round_trip<'a, P: Parameter<'a> + Debug + PartialEq>(value: P) {
    // The value that is read borrows for as long as the one that was written.
    let bytes = builder().push(&value).finish().unwrap().leak();
    assert_eq!(Packet::parse(bytes).unwrap().require(), Ok(value));
}

/// Whatever reads must write back to something of the same length that reads the same.
fn assert_stable<'a, P: Parameter<'a> + Debug + PartialEq>(contents: &'a [u8]) {
    if let Some(value) = P::read(contents) {
        let mut written = Vec::new();
        value.write(&mut written);
        assert_eq!(written.len(), contents.len());
        assert_eq!(P::read(written.leak()), Some(value));
    }
}

#[test]
fn parameters_round_trip() {
    let inputs = (
        vec(any::<u8>(), 0..600),
        vec(any::<u8>(), 0..300),
        vec(any::<u16>(), 0..8),
        any::<(u8, u8, u16, u32, u64)>(),
    );
    for_all(inputs, |(a, b, ids, (x, y, short, word, long))| {
        let algorithm = HiAlgorithm(short);
        let reversed: Vec<u8> = b.iter().rev().copied().collect();
        assert_round_trip(R1Counter(long));
        assert_round_trip(Puzzle { difficulty: x, lifetime: y, opaque: [y, x], i: &b });
        assert_round_trip(Solution { difficulty: x, opaque: [y, x], i: &b, j: &reversed });
        assert_round_trip(DiffieHellman { group: DhGroup(x), public_value: &a });
        assert_round_trip(Encrypted(&a));
        assert_round_trip(HostId { algorithm, key: &a, domain_type: x & 15, domain: &b });
        assert_round_trip(Cert { group: x, count: y, id: !x, format: !y, certificate: &a });
        assert_round_trip(Mac(&b));
        assert_round_trip(Mac2(&b));
        assert_round_trip(Signature { algorithm, signature: &a });
        assert_round_trip(Signature2 { algorithm, signature: &a });
        assert_round_trip(DhGroupList(b.iter().copied().map(DhGroup).collect()));
        assert_round_trip(HitSuiteList(b.iter().copied().map(HitSuite).collect()));
        assert_round_trip(HipCipherList(ids.iter().copied().map(HipCipher).collect()));
        assert_round_trip(TransportFormatList(ids.iter().copied().map(ParamType).collect()));
        assert_round_trip(EspTransform(ids.iter().copied().map(EspSuite).collect()));
        assert_round_trip(NatTraversalMode(ids.iter().copied().map(NatMode).collect()));
        assert_round_trip(EspInfo { keymat_index: short, old_spi: word, new_spi: long as u32 });
        assert_round_trip(Seq(word));
        assert_round_trip(LocatorSet(vec![
            Locator {
                traffic_type: x,
                preferred: true,
                lifetime: word,
                value: LocatorValue::Esp(word, word.to_be_bytes().into()),
            },
            Locator {
                traffic_type: y,
                preferred: false,
                lifetime: 1,
                value: LocatorValue::Address([short | 1; 8].into()),
            },
            Locator {
                traffic_type: 0,
                preferred: false,
                lifetime: 2,
                value: LocatorValue::Other(x | 2, &b[..b.len() / 4 * 4]),
            },
        ]));
        assert_round_trip(Ack(vec![word, long as u32]));
        assert_round_trip(Notification { kind: NotifyType(short), data: &a });
        assert_round_trip(EchoRequestSigned(&a));
        assert_round_trip(EchoRequestUnsigned(&a));
        assert_round_trip(EchoResponseSigned(&a));
        assert_round_trip(EchoResponseUnsigned(&a));
    });
}

#[test]
fn any_contents_are_refused_or_stable() {
    let inputs = vec(prop_oneof![Just(0u8), 0u8..8, any::<u8>()], 0..20);
    for_all(inputs, |contents| {
        assert_stable::<R1Counter>(&contents);
        assert_stable::<Puzzle>(&contents);
        assert_stable::<Solution>(&contents);
        assert_stable::<DiffieHellman>(&contents);
        assert_stable::<Encrypted>(&contents);
        assert_stable::<HostId>(&contents);
        assert_stable::<Cert>(&contents);
        assert_stable::<Signature>(&contents);
        assert_stable::<DhGroupList>(&contents);
        assert_stable::<HitSuiteList>(&contents);
        assert_stable::<HipCipherList>(&contents);
        assert_stable::<TransportFormatList>(&contents);
        assert_stable::<EspTransform>(&contents);
        assert_stable::<NatTraversalMode>(&contents);
        assert_stable::<EspInfo>(&contents);
        assert_stable::<Seq>(&contents);
        assert_stable::<Ack>(&contents);
        assert_stable::<Notification>(&contents);
        assert_stable::<LocatorSet>(&contents);
        assert_stable::<RegInfo>(&contents);
        assert_stable::<RegRequest>(&contents);
        assert_stable::<RegResponse>(&contents);
        assert_stable::<RegFailed>(&contents);
        assert_stable::<RvsFrom>(&contents);
        assert_stable::<ViaRvs>(&contents);
        assert_stable::<RegFrom>(&contents);
        assert_stable::<TransactionPacing>(&contents);
        assert_stable::<CandidatePriority>(&contents);
        assert_stable::<Nominate>(&contents);
        assert_stable::<PeerPermission>(&contents);
    });
}

#[test]
fn packets_keep_their_parameters_sorted_and_padded() {
    let inputs = vec((any::<u16>(), vec(any::<u8>(), 0..400)), 0..10);
    for_all(inputs, |mut tlvs| {
        let mut packet = builder();
        for (kind, contents) in &tlvs {
            packet.push_raw(ParamType(*kind), contents);
        }
        let len = 40
            + tlvs
                .iter()
                .map(|(_, contents)| 11 + contents.len() - (contents.len() + 3) % 8)
                .sum::<usize>();
        let Ok(bytes) = packet.finish() else {
            assert!(len > packet::MAX_LEN);
            return;
        };
        assert_eq!(bytes.len(), len);
        tlvs.sort_by_key(|(kind, _)| *kind);
        let read: Vec<_> = Packet::parse(&bytes)
            .unwrap()
            .tlvs()
            .map(|tlv| (tlv.kind().0, tlv.contents().to_vec()))
            .collect();
        assert_eq!(read, tlvs);
        assert_eq!(Packet::parse(&bytes[..len - 1]).err(), Some(ParseError::Truncated));
    });
}

#[test]
fn a_parsed_packet_is_exactly_its_parameters() {
    let inputs = (0u8..12, vec(prop_oneof![3 => Just(0u8), 1 => 0u8..20], 0..100));
    for_all(inputs, |(words, body)| {
        let bytes = [&[59, words][..], &body].concat();
        if let Ok(packet) = Packet::parse(&bytes) {
            let parameters: Vec<u8> = packet.tlvs().flat_map(|tlv| tlv.bytes().to_vec()).collect();
            assert_eq!(&packet.bytes()[40..], parameters);
        }
    });
}

#[test]
fn zero_bits_are_counted_from_the_end() {
    let inputs = (any::<u128>(), 0u32..128, any::<u8>());
    for_all(inputs, |(number, shift, difficulty)| {
        let number = number << shift;
        assert_eq!(
            crypto::ends_in_zero_bits(&number.to_be_bytes(), difficulty),
            number.trailing_zeros() >= difficulty.into()
        );
    });
}

#[test]
fn checksums_match_rfc_7401_appendix_c() {
    let i1 =
        builder().push(&DhGroupList(vec![DhGroup(3), DhGroup(4), DhGroup(8)])).finish().unwrap();
    assert_eq!(i1[..8], [0x3b, 5, 1, 0x21, 0, 0, 0, 0]);
    let sum = |source: &str, destination: &str| {
        packet::checksum(source.parse().unwrap(), destination.parse().unwrap(), &i1)
    };
    assert_eq!(sum("2001:db8::1", "2001:db8::2"), 0x1a5e);
    assert_eq!(sum("192.0.2.1", "192.0.2.2"), 0xf1ce);
}

#[test]
fn structural_faults_are_named() {
    let mut bytes = builder().push(&Seq(1)).push(&Seq(2)).finish().unwrap();
    assert_eq!(
        Packet::parse(&bytes).unwrap().get::<Seq>(),
        Err(ParseError::Repeated(ParamType::SEQ))
    );
    assert_eq!(
        Packet::parse(&bytes).unwrap().require::<Ack>(),
        Err(ParseError::Missing(ParamType::ACK))
    );
    bytes[41] += 2;
    assert_eq!(Packet::parse(&bytes).err(), Some(ParseError::OutOfOrder(ParamType::SEQ)));
    bytes[43] = 13;
    assert_eq!(Packet::parse(&bytes).err(), Some(ParseError::Overrun(ParamType(387))));
}

#[test]
fn a_hit_reads_in_any_spelling_and_only_within_its_prefix() {
    let hit: Hit = "2001:22::a:102:304".parse().unwrap();
    assert_eq!("2001:0022:0:0:0:000A:1.2.3.4".parse(), Ok(hit));
    assert_eq!("2001:db8::1".parse::<Hit>(), Err(HitError::OutsidePrefix));
    assert_eq!("gateway".parse::<Hit>(), Err(HitError::NotIpv6));
}

/// The bytes follow the figures of RFC 8003 §4, RFC 8004 §4.2 and RFC 9028 §5.
#[test]
fn server_parameters_have_the_types_and_layouts_of_their_rfcs() {
    #[track_caller]
    fn assert_layout<P: Parameter<'static> + Debug + PartialEq>(value: P, kind: u16, hex: &str) {
        let contents = hex::decode(hex.replace(' ', "")).unwrap();
        let bytes = builder().push_raw(ParamType(kind), &contents).finish().unwrap();
        assert_eq!(builder().push(&value).finish().unwrap(), bytes, "{value:?}");
        assert_round_trip(value);
    }
    let (near, far) = ("192.0.2.1:10501".parse().unwrap(), "[2001:db8::2]:7".parse().unwrap());
    let (v4, v6) = ("00000000000000000000ffffc0000201", "20010db8000000000000000000000002");
    let types = || vec![RegType::RENDEZVOUS, RegType::RELAY_UDP_HIP, RegType::RELAY_UDP_ESP];
    let (min_lifetime, max_lifetime) = (RegLifetime(0x40), RegLifetime(0x78));
    let permission = Permission { relayed: near, peer: far, outbound_spi: 10, inbound_spi: 11 };
    let kind = CandidateKind::SERVER_REFLEXIVE;
    let value = LocatorValue::Transport(10, Candidate { address: near, kind, priority: 11 });
    assert_layout(RegInfo { min_lifetime, max_lifetime, types: types() }, 930, "40 78 010203");
    assert_layout(RegRequest(max_lifetime, types()), 932, "78 010203");
    assert_layout(RegResponse(max_lifetime, types()), 934, "78 010203");
    assert_layout(RegFailed(RegFailure::INSUFFICIENT_RESOURCES, types()), 936, "02 010203");
    assert_layout(RvsFrom(near.ip()), 65498, v4);
    assert_layout(ViaRvs(vec![near.ip(), far.ip()]), 65502, &format!("{v4} {v6}"));
    assert_layout(RegFrom(near), 950, &format!("2905 11 00 {v4}"));
    assert_layout(RelayFrom(far), 63998, &format!("0007 11 00 {v6}"));
    assert_layout(RelayTo(far), 64002, &format!("0007 11 00 {v6}"));
    assert_layout(RelayedAddress(near), 4650, &format!("2905 11 00 {v4}"));
    assert_layout(MappedAddress(near), 4660, &format!("2905 11 00 {v4}"));
    assert_layout(
        PeerPermission(vec![permission]),
        4680,
        &format!("2905 0007 11000000 {v4} {v6} 0000000a 0000000b"),
    );
    assert_layout(TransactionPacing(20), 610, "00000014");
    assert_layout(CandidatePriority(11), 4700, "0000000b");
    assert_layout(Nominate, 4710, "00000000");
    assert_layout(
        LocatorSet(vec![Locator { traffic_type: 0, preferred: false, lifetime: 9, value }]),
        193,
        &format!("00020700 00000009 2905 11 01 0000000b 0000000a {v4}"),
    );
    assert_eq!([min_lifetime, max_lifetime].map(|each| each.duration().as_secs()), [1, 128]);
}
