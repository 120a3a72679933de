//! What RFC 7401 and RFC 7402 demand towards a peer that is not like us.

use hip_crypto::{DefaultProvider, Identity};
use hip_testkit::SeededRandom;
use hip_testkit::sim::{A, B, Datagram, Forger, Sim, config, millis, secs};
use hip_wire::codec::packet;
use hip_wire::codec::packet::{Builder, Packet, PacketType, ParseError};
use hip_wire::codec::param::*;
use hip_wire::crypto::{Provider, Signer};
use hip_wire::*;

/// Contents in place of those that a packet has for a type. Empty ones remove the parameter.
type Change<'a> = (ParamType, &'a [u8]);

/// A pair whose exchange stands still at the packet that is returned.
fn held_at(kind: PacketType) -> (Sim, Datagram) {
    let mut sim = Sim::pair(1);
    sim.network.lose_all(move |datagram| datagram.kind() == Some(kind));
    sim.connect(A, B);
    sim.run_for(millis(50));
    let held = sim.network.sent(kind).remove(0);
    (sim, held)
}

fn copy_changed(original: &Datagram, changes: &[Change<'_>], copy: &mut Builder) {
    for tlv in original.packet().unwrap().tlvs().filter(|tlv| tlv.kind() < ParamType::HIP_MAC) {
        if changes.iter().all(|&(kind, _)| kind != tlv.kind()) {
            copy.push_raw(tlv.kind(), tlv.contents());
        }
    }
    for &(kind, contents) in changes.iter().filter(|(_, contents)| !contents.is_empty()) {
        copy.push_raw(kind, contents);
    }
}

/// Its puzzle has the Opaque `op`.
fn changed_r1(genuine: &Datagram, signer: &Identity, changes: &[Change<'_>]) -> Datagram {
    let packet = genuine.packet().unwrap();
    let puzzle: Puzzle<'_> = packet.require().unwrap();
    let build = |receiver, puzzle: Puzzle<'_>, changes: &[Change<'_>]| {
        let mut r1 = Builder::new(PacketType::R1, packet.sender(), receiver);
        copy_changed(genuine, &[changes, &[(ParamType::PUZZLE, &[])]].concat(), r1.push(&puzzle));
        r1
    };
    let signed = &changes[..changes.partition_point(|&(kind, _)| kind < ParamType::HIP_MAC)];
    let blank = build(Hit::NULL, Puzzle { opaque: [0; 2], i: &[0; 48], ..puzzle }, signed);
    let signature = signer.sign(&blank.finish().unwrap(), &mut SeededRandom::new(1)).unwrap();
    let mut r1 = build(packet.receiver(), Puzzle { opaque: *b"op", ..puzzle }, changes);
    r1.push(&Signature2 { algorithm: HiAlgorithm::ECDSA, signature: &signature });
    genuine.with_packet(&r1.finish().unwrap())
}

fn changed_i2(sim: &Sim, genuine: &Datagram, changes: &[Change<'_>]) -> Datagram {
    Forger::new(sim, A, B).packet(PacketType::I2, |i2| copy_changed(genuine, changes, i2))
}

/// The verdict on a packet, and the HIP packets that it brings about at once.
fn outcome(sim: &mut Sim, datagram: Datagram) -> (Result<(), DropReason>, Vec<Datagram>) {
    let before = sim.network.log.len();
    let verdict = sim.deliver(datagram);
    (verdict, sim.network.log[before..].iter().filter(|sent| sent.is_control).cloned().collect())
}

#[track_caller]
fn assert_refused(sim: &mut Sim, datagram: Datagram, why: DropReason, notice: Option<NotifyType>) {
    let (verdict, answers) = outcome(sim, datagram);
    let kind = |sent: &Datagram| sent.packet().unwrap().require::<Notification<'_>>().unwrap().kind;
    assert_eq!((verdict, answers.iter().map(kind).collect()), (Err(why), Vec::from_iter(notice)));
}

fn only(answers: &[Datagram]) -> Packet<'_> {
    assert_eq!(answers.len(), 1);
    answers[0].packet().unwrap()
}

fn contents<'a>(parameter: &impl Parameter<'a>) -> Vec<u8> {
    let mut contents = Vec::new();
    parameter.write(&mut contents);
    contents
}

#[test]
fn reserved_bits_padding_and_trailing_data_are_ignored() {
    let (mut sim, i1) = held_at(PacketType::I1);
    let mut odd = i1.packet().unwrap().bytes().to_vec();
    (odd[0], odd[2], odd[3], odd[6], odd[7]) = (17, 0x81, 0x2e, 0xff, 0xff);
    *odd.last_mut().unwrap() = 0xff;
    odd.extend(b"a UDP datagram");
    let (verdict, answers) = outcome(&mut sim, i1.with_packet(&odd));
    let r1 = only(&answers).bytes();
    assert_eq!((verdict, r1[0], &r1[2..8]), (Ok(()), 59, &[2, 0x21, 0, 0, 0, 0][..]));
}

#[test]
fn a_packet_of_unknown_type_or_for_another_hit_gets_no_answer() {
    let (mut sim, i1) = held_at(PacketType::I1);
    let (own, critical) = (sim[B].hit, ParamType(40001));
    for (kind, receiver, changes, why) in [
        (PacketType(5), own, &[][..], DropReason::UnknownPacketType),
        (PacketType::I1, "2001:22::1".parse().unwrap(), &[], DropReason::WrongHit),
        (PacketType::I1, Hit::NULL, &[], DropReason::WrongHit),
        (PacketType::I1, own, &[(critical, &b"x"[..])], DropReason::UnknownCritical(critical)),
    ] {
        let mut packet = Builder::new(kind, sim[A].hit, receiver);
        copy_changed(&i1, changes, &mut packet);
        assert_refused(&mut sim, i1.with_packet(&packet.finish().unwrap()), why, None);
    }
}

#[test]
fn offers_hold_the_mandatory_algorithms_six_at_most_and_none_without_encryption() {
    let default = Config::default();
    assert!(default.hip_ciphers.contains(&HipCipher(2)));
    assert!([8, 9].iter().all(|&suite| default.esp_suites.contains(&EspSuite(suite))));
    let changes: [fn(&mut Config); 4] = [
        |config| config.hip_ciphers = vec![HipCipher(2); 7],
        |config| config.esp_suites = vec![EspSuite(8); 7],
        |config| config.hip_ciphers = vec![HipCipher(1)],
        |config| config.esp_suites = vec![EspSuite(7)],
    ];
    for change in changes {
        let mut config = config();
        change(&mut config);
        let key = hip_testkit::key("p256.pem");
        let endpoint = Endpoint::new(config, DefaultProvider, key, SeededRandom::new(1));
        assert!(matches!(endpoint, Err(Error::InvalidConfig(_))));
    }
}

#[test]
fn no_parameter_of_our_own_is_critical() {
    let ours = (32768..=49151).map(ParamType).filter(|kind| kind.name().is_some());
    for kind in ours.chain([ParamType::CHALLENGE_REQUEST, ParamType::CHALLENGE_RESPONSE]) {
        assert!(!kind.is_critical(), "{kind}");
    }
}

#[test]
fn after_a_timeout_i1_goes_to_one_address_at_a_time() {
    let mut sim = Sim::pair(2);
    sim.introduce(A, B, |peer| {
        peer.addresses = (1..6).map(|host| ([203, 0, 113, host], UDP_PORT).into()).collect();
    });
    sim.connect(A, B);
    assert!(sim.run_until(secs(10), |sim| sim.state(A, B) == State::Failed));
    let i1s = sim.network.sent(PacketType::I1);
    assert!(i1s.len() > 5 && i1s[2..].is_sorted_by(|one, next| one.sent_at < next.sent_at));
}

#[test]
fn i2_copies_what_r1_asks_for_and_picks_one_of_each_offer() {
    let (mut sim, genuine) = held_at(PacketType::R1);
    let changes: [Change<'_>; 6] = [
        (ParamType::R1_COUNTER, b"rsvd-counter"),
        (ParamType::HIP_CIPHER, &[0, 1, 0, 90, 0, 91, 0, 92, 0, 93, 0, 4, 0, 2]),
        (ParamType::ECHO_REQUEST_SIGNED, b"one"),
        (ParamType::ESP_TRANSFORM, &[9, 9, 0, 7, 0, 14, 0, 15, 0, 1, 0, 10, 0, 11, 0, 9, 0, 8]),
        (ParamType::ECHO_REQUEST_UNSIGNED, b"two"),
        (ParamType::ECHO_REQUEST_UNSIGNED, b"three"),
    ];
    sim.deliver(changed_r1(&genuine, &sim[B].identity(), &changes)).unwrap();
    assert!(sim.run_until(secs(1), |sim| sim.state(A, B) == State::I2Sent));

    let i2 = sim.network.sent(PacketType::I2).remove(0);
    let i2 = i2.packet().unwrap();
    let all = |kind| i2.tlvs().filter(move |tlv| tlv.kind() == kind).map(|tlv| tlv.contents());
    assert!(all(ParamType::R1_COUNTER).eq([b"rsvd-counter"]));
    assert!(all(ParamType::HIP_CIPHER).eq([[0, 4]]));
    assert!(all(ParamType::ECHO_RESPONSE_SIGNED).eq([b"one"]));
    assert!(all(ParamType::TRANSPORT_FORMAT_LIST).eq([4095u16.to_be_bytes()]));
    assert!(all(ParamType::ESP_TRANSFORM).eq([[0, 0, 0, 9]]));
    assert!(all(ParamType::ECHO_RESPONSE_UNSIGNED).eq([&b"two"[..], b"three"]));
    assert_eq!(i2.require::<Solution<'_>>().unwrap().opaque, *b"op");
}

#[test]
fn an_unusable_r1_is_refused_and_a_malformed_or_forged_one_in_silence() {
    let cases: [(Change<'_>, DropReason, Option<NotifyType>); 5] = [
        (
            (ParamType::HIP_CIPHER, &[0, 1, 0, 90, 0, 91, 0, 92, 0, 93, 0, 94, 0, 2]),
            DropReason::NoCommonCipher,
            Some(NotifyType::NO_HIP_PROPOSAL_CHOSEN),
        ),
        (
            (ParamType::HIT_SUITE_LIST, &[0x10]),
            DropReason::UnsupportedHitSuite,
            Some(NotifyType::UNSUPPORTED_HIT_SUITE),
        ),
        (
            (ParamType::ESP_TRANSFORM, &[0, 0, 0, 7, 0, 14, 0, 15]),
            DropReason::NoCommonEspSuite,
            Some(NotifyType::NO_ESP_PROPOSAL_CHOSEN),
        ),
        (
            (ParamType::ESP_TRANSFORM, &[]),
            ParseError::Missing(ParamType::ESP_TRANSFORM).into(),
            None,
        ),
        ((ParamType::HIP_CIPHER, &[2]), ParseError::Invalid(ParamType::HIP_CIPHER).into(), None),
    ];
    let impostor = hip_testkit::key("p256.pem");
    for (change, why, notice) in cases {
        let (mut sim, genuine) = held_at(PacketType::R1);
        let forged = changed_r1(&genuine, &impostor, &[change]);
        assert_refused(&mut sim, forged, DropReason::BadSignature, None);
        let changed = changed_r1(&genuine, &sim[B].identity(), &[change]);
        assert_refused(&mut sim, changed, why, notice);
        assert_eq!(sim.state(A, B), State::I1Sent);
    }

    let (mut sim, genuine) = held_at(PacketType::R1);
    let key = contents(&HostId::from(impostor.identity()));
    let forged = changed_r1(&genuine, &impostor, &[(ParamType::HOST_ID, &key)]);
    assert_refused(&mut sim, forged, DropReason::HitMismatch, None);
}

#[test]
fn an_i2_must_pick_one_of_each_offer_and_a_bad_public_value_gets_no_answer() {
    let cipher = (DropReason::NoCommonCipher, Some(NotifyType::INVALID_HIP_CIPHER_CHOSEN));
    let suite = (DropReason::NoCommonEspSuite, Some(NotifyType::INVALID_ESP_TRANSFORM_CHOSEN));
    let info = (DropReason::BadEspInfo, Some(NotifyType::INVALID_SYNTAX));
    // The HIP keys take 2 × (16 + 48) bytes.
    let good = EspInfo { keymat_index: 128, old_spi: 0, new_spi: 0x1234 };
    let off_the_curve = DiffieHellman { group: DhGroup::P256, public_value: &[1; 64] };
    for (kind, contents, (why, notice)) in [
        (ParamType::HIP_CIPHER, vec![0, 2, 0, 4], cipher),
        (ParamType::HIP_CIPHER, vec![0, 1], cipher),
        (ParamType::TRANSPORT_FORMAT_LIST, vec![8, 2], suite),
        (ParamType::ESP_TRANSFORM, vec![0, 0, 0, 8, 0, 9], suite),
        (ParamType::ESP_TRANSFORM, vec![0, 0, 0, 7], suite),
        (ParamType::ESP_INFO, contents(&EspInfo { old_spi: 0x1234, ..good }), info),
        (ParamType::ESP_INFO, contents(&EspInfo { keymat_index: 127, ..good }), info),
        (ParamType::ESP_INFO, contents(&EspInfo { new_spi: 255, ..good }), info),
        (ParamType::DIFFIE_HELLMAN, contents(&off_the_curve), (DropReason::BadDhValue, None)),
    ] {
        let (mut sim, genuine) = held_at(PacketType::I2);
        let changed = changed_i2(&sim, &genuine, &[(kind, &contents)]);
        assert_refused(&mut sim, changed, why, notice);
        assert_eq!(sim.state(B, A), State::Unassociated);
    }
}

#[test]
fn a_critical_parameter_cannot_hide_in_encrypted() {
    let (mut sim, genuine) = held_at(PacketType::I2);
    let (forger, identity) = (Forger::new(&sim, A, B), sim[A].identity());
    let key = forger.keymat.draw(0, (16, 48), sim[A].hit).unwrap().0;
    let hide = |kind| {
        let mut inner = Builder::new(PacketType::I2, Hit::NULL, Hit::NULL);
        inner.push(&HostId::from(identity.identity())).push_raw(ParamType(kind), b"x");
        let mut blocks = inner.finish().unwrap().split_off(packet::HEADER_LEN);
        let padding = 16 - blocks.len() % 16;
        blocks.extend(vec![padding as u8; padding]);
        let cipher = DefaultProvider.cipher(HipCipher::AES128_CBC).unwrap();
        cipher.encrypt(key.expose(), &[0; 16], &mut blocks).unwrap();
        [&[0; 4 + 16][..], &blocks].concat()
    };
    let i2 = |sim: &Sim, kind| {
        changed_i2(sim, &genuine, &[(ParamType::ENCRYPTED, &hide(kind)), (ParamType::HOST_ID, &[])])
    };
    let update = |kind| {
        forger.packet(PacketType::UPDATE, |update| {
            update.push(&Seq(0)).push_raw(ParamType::ENCRYPTED, &hide(kind));
        })
    };
    let why = DropReason::UnknownCritical(ParamType(40001));
    let notice = Some(NotifyType::UNSUPPORTED_CRITICAL_PARAMETER_TYPE);
    let beside_clear_key = changed_i2(&sim, &genuine, &[(ParamType::ENCRYPTED, &hide(40001))]);
    assert_refused(&mut sim, beside_clear_key, why, notice);
    for (critical, harmless) in [(i2(&sim, 40001), i2(&sim, 40000)), (update(40001), update(40000))]
    {
        assert_refused(&mut sim, critical, why, notice);
        assert_eq!(sim.deliver(harmless), Ok(()));
    }
}

#[test]
fn r2_answers_the_echo_in_i2_and_comes_again_whatever_a_middlebox_has_added() {
    let (mut sim, genuine) = held_at(PacketType::I2);
    let i2 = changed_i2(&sim, &genuine, &[(ParamType::ECHO_REQUEST_SIGNED, b"x")]);
    let (verdict, answers) = outcome(&mut sim, i2.clone());
    assert_eq!((verdict, only(&answers).require()), (Ok(()), Ok(EchoResponseSigned(b"x"))));
    let mut amended = Builder::new(PacketType::I2, sim[A].hit, sim[B].hit);
    i2.packet().unwrap().tlvs().for_each(|tlv| _ = amended.push_raw(tlv.kind(), tlv.contents()));
    let amended = amended.push(&EchoRequestUnsigned(b"y")).finish().unwrap();
    let (_, repeated) = outcome(&mut sim, i2.with_packet(&amended));
    assert_eq!(only(&repeated).bytes(), only(&answers).bytes());
}

#[test]
fn an_i2_that_asks_for_chacha20_still_names_an_offered_suite() {
    let mut settings = config();
    settings.chacha20 = Chacha20::Prefer;
    let mut sim = Sim::pair_with(1, settings.clone(), settings);
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I2));
    sim.connect(A, B);
    sim.run_for(millis(50));
    let genuine = sim.network.sent(PacketType::I2).remove(0);
    let changed = changed_i2(&sim, &genuine, &[(ParamType::ESP_TRANSFORM, &[0, 0, 0, 7])]);
    assert_eq!(sim.deliver(changed), Err(DropReason::NoCommonEspSuite));
}

#[test]
fn only_a_known_error_shortens_an_unanswered_exchange() {
    let busy = NotifyType::RESPONDER_BUSY_PLEASE_RETRY;
    for (kind, expected) in [(busy, Failure::Refused(busy)), (NotifyType(9999), Failure::Timeout)] {
        let (mut sim, _) = held_at(PacketType::I2);
        let mut notify = Builder::new(PacketType::NOTIFY, sim[B].hit, sim[A].hit);
        notify.push(&Notification { kind, data: &[] });
        notify.sign(&sim[B].identity(), &mut SeededRandom::new(1)).unwrap();
        let r1 = sim.network.sent(PacketType::R1).remove(0);
        sim.deliver(r1.with_packet(&notify.finish().unwrap())).unwrap();
        assert_eq!(sim.state(A, B), State::I2Sent);
        assert!(sim.run_until(secs(30), |sim| sim.state(A, B) == State::Failed));
        let last = sim[A].events.last();
        assert!(matches!(last, Some(&Event::Failed { failure, .. }) if failure == expected));
    }
}

#[test]
fn a_faulty_update_gets_invalid_syntax_only_if_it_is_authentic() {
    let mut sim = Sim::connected_classically(3);
    let forger = Forger::new(&sim, A, B);
    let old_spi = sim.status(A, B).unwrap().inbound_spi;
    let rekey = contents(&EspInfo { keymat_index: 0, old_spi, new_spi: 0x1234 });
    let stray = contents(&EspInfo { keymat_index: 0, old_spi: 999, new_spi: 0x1234 });
    let seq: Change<'_> = (ParamType::SEQ, &[0; 4]);
    let cases: [(&[Change<'_>], DropReason); 4] = [
        (&[], ParseError::Missing(ParamType::SEQ).into()),
        (&[seq, (ParamType::ESP_INFO, b"x")], ParseError::Invalid(ParamType::ESP_INFO).into()),
        (&[seq, (ParamType::ESP_INFO, &stray)], DropReason::BadEspInfo),
        (
            &[seq, (ParamType::ESP_INFO, &rekey), (ParamType::DIFFIE_HELLMAN, &[7, 0, 1, 1])],
            DropReason::BadDhValue,
        ),
    ];
    for (parameters, why) in cases {
        let faulty = forger.packet(PacketType::UPDATE, |update| {
            parameters.iter().for_each(|&(kind, contents)| _ = update.push_raw(kind, contents));
        });
        let mut unsigned = faulty.clone();
        unsigned.payload[faulty.payload.len() - 16] ^= 1;
        assert_refused(&mut sim, unsigned, DropReason::BadSignature, None);
        assert_refused(&mut sim, faulty, why, Some(NotifyType::INVALID_SYNTAX));
    }
}

#[test]
fn one_ack_may_name_several_updates_and_is_not_acknowledged() {
    let mut sim = Sim::connected_classically(4);
    sim[B].up = false;
    sim.command(A, B, |endpoint, now, hit| {
        endpoint.request_inner_addresses(now, hit, InnerAddresses::default()).unwrap();
        endpoint.rekey(now, hit, false).unwrap();
    });
    let ack = Forger::new(&sim, B, A)
        .packet(PacketType::UPDATE, |update| _ = update.push(&Ack(vec![7, 1, 0])));
    sim.deliver(ack.clone()).unwrap();
    assert_refused(&mut sim, ack, DropReason::Replayed, None);
    sim.run_for(secs(5));
    let updates = sim.network.sent(PacketType::UPDATE);
    let ids: Vec<_> = updates.iter().map(|sent| sent.packet().unwrap().require()).collect();
    assert_eq!(ids, [Ok(Seq(0)), Ok(Seq(1))]);
}

#[test]
fn a_repeated_update_is_acknowledged_again_and_not_processed() {
    let mut sim = Sim::connected_classically(5);
    sim[A].up = false;
    let forger = Forger::new(&sim, A, B);
    let old_spi = sim.status(A, B).unwrap().inbound_spi;
    let update = |more: &dyn Fn(&mut Builder)| {
        forger.packet(PacketType::UPDATE, |update| more(update.push(&Seq(0))))
    };
    sim.deliver(update(&|_| {})).unwrap();

    let rekey = update(&|u| _ = u.push(&EspInfo { keymat_index: 500, old_spi, new_spi: 0x1234 }));
    let (verdict, answers) = outcome(&mut sim, rekey.clone());
    assert_eq!((verdict, only(&answers).require()), (Err(DropReason::Replayed), Ok(Ack(vec![0]))));
    assert_eq!(sim[B].inbound_sas(), 1);

    let mut altered = rekey;
    altered.payload[4 + packet::HEADER_LEN + 4] ^= 1;
    assert_refused(&mut sim, altered, DropReason::BadMac, None);
    let critical = update(&|u| _ = u.push_raw(ParamType(40001), b"x"));
    assert_refused(&mut sim, critical, DropReason::UnknownCritical(ParamType(40001)), None);

    // A peer may add a new ACK to an UPDATE that it sends again.
    sim.rekey(B, A, false);
    let (verdict, answers) = outcome(&mut sim, update(&|u| _ = u.push(&Ack(vec![0]))));
    assert_eq!((verdict, only(&answers).require()), (Ok(()), Ok(Ack(vec![0]))));
}

#[test]
fn a_rekey_is_answered_in_kind_and_never_with_used_keymat() {
    let group = DefaultProvider.group(DhGroup::P256).unwrap();
    let key = group.generate(&mut SeededRandom::new(1)).unwrap();
    let fresh = DiffieHellman { group: DhGroup::P256, public_value: key.public_value() };
    // The HIP keys take 128 bytes, and the first GCM keys 40.
    for (asked, dh, expected) in [(0, Some(fresh), 0), (128, None, 168), (500, None, 500)] {
        let mut sim = Sim::connected_classically(6);
        let (own, peer) = (sim.status(B, A).unwrap(), sim.status(A, B).unwrap());
        let info = EspInfo { keymat_index: asked, old_spi: peer.inbound_spi, new_spi: 0x1234 };
        let request = Forger::new(&sim, A, B).packet(PacketType::UPDATE, |update| {
            update.push(&Seq(0)).push(&info);
            dh.iter().for_each(|dh| _ = update.push(dh));
        });
        let (_, answers) = outcome(&mut sim, request);
        let reply = only(&answers);
        let EspInfo { keymat_index, old_spi, new_spi } = reply.require().unwrap();
        assert_eq!((keymat_index, old_spi), (expected, own.inbound_spi));
        assert_ne!(new_spi, old_spi);
        let answered = reply.get::<DiffieHellman<'_>>().unwrap();
        assert_eq!(answered.map(|dh| dh.group), dh.map(|dh| dh.group));
        assert_eq!(sim.status(B, A).unwrap().outbound_spi, own.outbound_spi);
    }
}

#[test]
fn each_close_gets_its_own_nonce_back() {
    let mut sim = Sim::connected(7);
    let forger = Forger::new(&sim, A, B);
    for (nonce, expected) in
        [(b"one", Ok(())), (b"two", Ok(())), (b"two", Err(DropReason::Replayed))]
    {
        let close =
            forger.packet(PacketType::CLOSE, |close| _ = close.push(&EchoRequestSigned(nonce)));
        let (verdict, answers) = outcome(&mut sim, close);
        assert_eq!((verdict, only(&answers).require()), (expected, Ok(EchoResponseSigned(nonce))));
    }
}
