//! Every parameter and packet reads back as it was written, and no input panics.

use hip_wire::codec::packet::{self, Builder, Packet, PacketType, ParseError};
use hip_wire::codec::param::*;
use hip_wire::*;
use proptest::collection::vec;
use proptest::prelude::*;

fn builder() -> Builder {
    Builder::new(PacketType::I1, "2001:20::1".parse().unwrap(), "2001:20::2".parse().unwrap())
}

macro_rules! assert_round_trip {
    ($($value:expr),* $(,)?) => {$(
        let value = $value;
        let bytes = builder().push(&value).finish().unwrap();
        prop_assert_eq!(Packet::parse(&bytes).unwrap().require(), Ok(value));
    )*};
}

/// Whatever reads must write back to something of the same length that reads the same.
macro_rules! assert_stable {
    ($contents:expr; $($kind:ty),*) => {$(
        if let Some(value) = <$kind>::read($contents) {
            let mut written = Vec::new();
            value.write(&mut written);
            prop_assert_eq!(written.len(), $contents.len());
            prop_assert_eq!(<$kind>::read(&written), Some(value));
        }
    )*};
}

proptest! {
    #![proptest_config(hip_testkit::proptest_config())]

    #[test]
    fn parameters_round_trip(
        a in vec(any::<u8>(), 0..600), b in vec(any::<u8>(), 0..300), ids in vec(any::<u16>(), 0..8),
        (x, y, short, word, long) in any::<(u8, u8, u16, u32, u64)>(),
    ) {
        let algorithm = HiAlgorithm(short);
        let reversed: Vec<u8> = b.iter().rev().copied().collect();
        assert_round_trip! {
            R1Counter(long),
            Puzzle { difficulty: x, lifetime: y, opaque: [y, x], i: &b },
            Solution { difficulty: x, opaque: [y, x], i: &b, j: &reversed },
            DiffieHellman { group: DhGroup(x), public_value: &a },
            Encrypted(&a),
            HostId { algorithm, key: &a, domain_type: x & 15, domain: &b },
            Cert { group: x, count: y, id: !x, format: !y, certificate: &a },
            Mac(&b), Mac2(&b),
            Signature { algorithm, signature: &a },
            Signature2 { algorithm, signature: &a },
            DhGroupList(b.iter().copied().map(DhGroup).collect()),
            HitSuiteList(b.iter().copied().map(HitSuite).collect()),
            HipCipherList(ids.iter().copied().map(HipCipher).collect()),
            TransportFormatList(ids.iter().copied().map(ParamType).collect()),
            EspTransform(ids.iter().copied().map(EspSuite).collect()),
            NatTraversalMode(ids.iter().copied().map(NatMode).collect()),
            EspInfo { keymat_index: short, old_spi: word, new_spi: long as u32 },
            Seq(word),
            LocatorSet(vec![
                Locator { traffic_type: x, preferred: true, lifetime: word, value: LocatorValue::Esp(word, word.to_be_bytes().into()) },
                Locator { traffic_type: y, preferred: false, lifetime: 1, value: LocatorValue::Address([short | 1; 8].into()) },
                Locator { traffic_type: 0, preferred: false, lifetime: 2, value: LocatorValue::Other(x | 2, &b[..b.len() / 4 * 4]) },
            ]),
            Ack(vec![word, long as u32]),
            Notification { kind: NotifyType(short), data: &a },
            EchoRequestSigned(&a), EchoRequestUnsigned(&a), EchoResponseSigned(&a), EchoResponseUnsigned(&a),
        }
    }

    #[test]
    fn any_contents_are_refused_or_stable(contents in vec(prop_oneof![Just(0u8), 0u8..8, any::<u8>()], 0..20)) {
        assert_stable!(&contents; R1Counter, Puzzle, Solution, DiffieHellman, Encrypted, HostId, Cert, Signature,
            DhGroupList, HitSuiteList, HipCipherList, TransportFormatList, EspTransform, NatTraversalMode, EspInfo,
            Seq, Ack, Notification, LocatorSet, RegInfo, RegRequest, RegResponse, RegFailed, RvsFrom, ViaRvs, RegFrom,
            TransactionPacing, CandidatePriority, Nominate, PeerPermission);
    }

    #[test]
    fn packets_keep_their_parameters_sorted_and_padded(mut tlvs in vec((any::<u16>(), vec(any::<u8>(), 0..400)), 0..10)) {
        let mut packet = builder();
        for (kind, contents) in &tlvs {
            packet.push_raw(ParamType(*kind), contents);
        }
        let len = 40 + tlvs.iter().map(|(_, contents)| 11 + contents.len() - (contents.len() + 3) % 8).sum::<usize>();
        let Ok(bytes) = packet.finish() else {
            prop_assert!(len > packet::MAX_LEN);
            return Ok(());
        };
        prop_assert_eq!(bytes.len(), len);
        tlvs.sort_by_key(|(kind, _)| *kind);
        let read: Vec<_> = Packet::parse(&bytes).unwrap().tlvs().map(|tlv| (tlv.kind().0, tlv.contents().to_vec())).collect();
        prop_assert_eq!(read, tlvs);
        prop_assert_eq!(Packet::parse(&bytes[..len - 1]).err(), Some(ParseError::Truncated));
    }

    #[test]
    fn a_parsed_packet_is_exactly_its_parameters(words in 0u8..12, body in vec(prop_oneof![3 => Just(0u8), 1 => 0u8..20], 0..100)) {
        let bytes = [&[59, words][..], &body].concat();
        if let Ok(packet) = Packet::parse(&bytes) {
            let parameters: Vec<u8> = packet.tlvs().flat_map(|tlv| tlv.bytes().to_vec()).collect();
            prop_assert_eq!(&packet.bytes()[40..], parameters);
        }
    }

    #[test]
    fn zero_bits_are_counted_from_the_end(number in any::<u128>(), shift in 0u32..128, difficulty in any::<u8>()) {
        let number = number << shift;
        prop_assert_eq!(crypto::ends_in_zero_bits(&number.to_be_bytes(), difficulty), number.trailing_zeros() >= difficulty.into());
    }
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
    macro_rules! assert_layout {
        ($($value:expr => $kind:literal, $contents:expr;)*) => {$(
            let (value, contents) = ($value, hex::decode($contents.replace(' ', "")).unwrap());
            let bytes = builder().push_raw(ParamType($kind), &contents).finish().unwrap();
            assert_eq!(builder().push(&value).finish().unwrap(), bytes, "{value:?}");
            assert_eq!(Packet::parse(&bytes).unwrap().require(), Ok(value));
        )*};
    }
    let (near, far) = ("192.0.2.1:10501".parse().unwrap(), "[2001:db8::2]:7".parse().unwrap());
    let (v4, v6) = ("00000000000000000000ffffc0000201", "20010db8000000000000000000000002");
    let types = || vec![RegType::RENDEZVOUS, RegType::RELAY_UDP_HIP, RegType::RELAY_UDP_ESP];
    let (min_lifetime, max_lifetime) = (RegLifetime(0x40), RegLifetime(0x78));
    let permission = Permission { relayed: near, peer: far, outbound_spi: 10, inbound_spi: 11 };
    let kind = CandidateKind::SERVER_REFLEXIVE;
    let value = LocatorValue::Transport(10, Candidate { address: near, kind, priority: 11 });
    assert_layout! {
        RegInfo { min_lifetime, max_lifetime, types: types() } => 930, "40 78 010203";
        RegRequest(max_lifetime, types()) => 932, "78 010203";
        RegResponse(max_lifetime, types()) => 934, "78 010203";
        RegFailed(RegFailure::INSUFFICIENT_RESOURCES, types()) => 936, "02 010203";
        RvsFrom(near.ip()) => 65498, v4;
        ViaRvs(vec![near.ip(), far.ip()]) => 65502, format!("{v4} {v6}");
        RegFrom(near) => 950, format!("2905 11 00 {v4}");
        RelayFrom(far) => 63998, format!("0007 11 00 {v6}");
        RelayTo(far) => 64002, format!("0007 11 00 {v6}");
        RelayedAddress(near) => 4650, format!("2905 11 00 {v4}");
        MappedAddress(near) => 4660, format!("2905 11 00 {v4}");
        PeerPermission(vec![permission]) => 4680, format!("2905 0007 11000000 {v4} {v6} 0000000a 0000000b");
        TransactionPacing(20) => 610, "00000014";
        CandidatePriority(11) => 4700, "0000000b";
        Nominate => 4710, "00000000";
        LocatorSet(vec![Locator { traffic_type: 0, preferred: false, lifetime: 9, value }])
            => 193, format!("00020700 00000009 2905 11 01 0000000b 0000000a {v4}");
    }
    assert_eq!([min_lifetime, max_lifetime].map(|each| each.duration().as_secs()), [1, 128]);
}
