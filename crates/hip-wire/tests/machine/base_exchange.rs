use hip_testkit::sim::{A, B, Sim, config, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param;
use hip_wire::codec::param::{DiffieHellman, HostId, ParamType, R1Counter};
use hip_wire::*;

#[test]
fn the_first_message_waits_for_four_packets_and_arrives() {
    let mut sim = Sim::pair(1).classical();
    let message = sim.send(A, B);
    assert!(sim.run_until(millis(25), |sim| sim[B].delivered == [message]));
    let kinds: Vec<_> = sim.network.log.iter().filter_map(|datagram| datagram.kind()).collect();
    assert_eq!(kinds, [PacketType::I1, PacketType::R1, PacketType::I2, PacketType::R2]);
    assert!(sim.agree(A, B));
    assert!(sim.network.log.iter().all(|datagram| datagram.ip_len() + 20 <= 1280));
}

#[test]
fn a_group_that_the_provider_lacks_is_not_offered() {
    let (mut config, lacking) = (config(), DhGroup(10));
    config.dh_groups = vec![lacking, DhGroup::P384];
    let mut sim = Sim::pair_with(1, config.clone(), config.clone());
    sim.connect(A, B);
    assert!(sim.run_until(secs(1), |sim| sim.agree(A, B)));
    for kind in [PacketType::I1, PacketType::R1] {
        let offer = sim.network.sent(kind)[0].packet().unwrap().require::<param::DhGroupList>();
        assert_eq!(offer.unwrap().0, [DhGroup::P384]);
    }
    config.dh_groups = vec![lacking];
    assert_eq!(
        sim[A].endpoint.set_config(Instant::ZERO, config),
        Err(Error::InvalidConfig("the provider has none of dh_groups"))
    );
}

#[test]
fn every_identity_group_cipher_suite_and_transport_connects() {
    let keys =
        ["p256.pem", "rsa2048.pem", "p384.pem", "rsa4096.pem", "rsa2048-e3.pem", "rsa3072.pem"];
    for (round, group) in [3, 4, 7, 8, 9, 11].into_iter().enumerate() {
        let mut config = config();
        config.dh_groups = vec![DhGroup(group)];
        config.esp_suites.rotate_left(round % 3);
        config.hip_ciphers.rotate_left(round / 2 % 2);
        config.encrypt_identity = round % 2 == 1;
        let mut sim = Sim::new(2);
        sim.add_host_as(&hip_testkit::key(keys[round]), config.clone());
        sim.add_host_as(&hip_testkit::key(keys[(round + 1) % 6]), config.clone());
        sim.introduce(A, B, |peer| {
            peer.transport = if round < 3 { Transport::Udp } else { Transport::Raw }
        });
        sim.introduce(B, A, |peer| peer.addresses.clear());
        sim.establish(A, B);
        sim.rekey(B, A, true);
        sim.run_for(secs(1));
        assert!(sim.traffic_flows(A, B, secs(1)));
        let status = sim.status(A, B).unwrap();
        assert_eq!((status.dh_group, status.esp_suite), (DhGroup(group), config.esp_suites[0]));
        let i2 = sim.network.sent(PacketType::I2).remove(0);
        assert_eq!(
            i2.packet().unwrap().get::<HostId<'_>>().unwrap().is_none(),
            config.encrypt_identity
        );
    }
}

#[test]
fn the_responders_order_decides() {
    let mut responder = config();
    responder.dh_groups = vec![DhGroup::MODP1536, DhGroup::P384, DhGroup::P256];
    responder.esp_suites.reverse();
    let mut sim = Sim::pair_with(3, config(), responder);
    sim.establish(A, B);
    let status = sim.status(A, B).unwrap();
    assert_eq!((status.dh_group, status.esp_suite), (DhGroup::P384, EspSuite::AES256_CBC_SHA256));
}

#[test]
fn any_one_lost_packet_is_made_good_without_new_keys() {
    for lost in 0..4 {
        let mut sim = Sim::pair(4);
        sim.network.lose_nth(lost, |datagram| datagram.is_control);
        let message = sim.send(A, B);
        assert!(sim.run_until(secs(1), |sim| sim[B].delivered == [message]), "packet {lost}");
        assert_eq!(sim[B].count(|event| matches!(event, Event::Established { .. })), 1);
        let r2s = sim.network.sent(PacketType::R2);
        assert!(r2s.iter().all(|r2| r2.payload == r2s[0].payload));
    }
}

#[test]
fn in_crossing_exchanges_the_greater_hit_responds() {
    for seed in 0..6 {
        let mut sim = Sim::pair(seed);
        assert!(sim.traffic_flows(A, B, millis(100)));
        let greater = if sim[A].hit > sim[B].hit { A } else { B };
        assert_eq!(sim.status(greater, 1 - greater).unwrap().role, Role::Responder);
        assert_eq!(sim[1 - greater].drops, [DropReason::Crossing]);
    }
}

#[test]
fn crossing_i2s_leave_one_association_and_the_loser_stays_dead() {
    for seed in 0..6 {
        let mut sim = Sim::pair(seed);
        let (lesser, greater) = if sim[A].hit < sim[B].hit { (A, B) } else { (B, A) };
        sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I2));
        sim.connect(greater, lesser);
        sim.run_for(millis(50));
        sim.connect(lesser, greater);
        sim.run_for(millis(50));
        assert_eq!([sim.state(A, B), sim.state(B, A)], [State::I2Sent; 2]);
        sim.network.filter = None;
        assert!(sim.run_until(secs(2), |sim| sim.agree(A, B)));
        assert_eq!(sim.status(greater, lesser).unwrap().role, Role::Responder);

        let loser = sim.network.sent(PacketType::I2).remove(0);
        assert_eq!(sim.deliver(loser), Err(DropReason::Replayed));
        assert!(sim.traffic_flows(A, B, secs(1)));
        assert_eq!([sim[A].inbound_sas(), sim[B].inbound_sas()], [1, 1]);
    }
}

#[test]
fn a_host_whose_own_i1_never_arrives_still_answers() {
    for seed in 0..4 {
        let mut sim = Sim::pair(seed);
        sim.introduce(B, A, |peer| peer.addresses = vec!["203.0.113.9:10500".parse().unwrap()]);
        sim.connect(B, A);
        sim.connect(A, B);
        assert!(sim.run_until(secs(2), |sim| sim.agree(A, B)));
    }
}

#[test]
fn r2_sent_ends_by_itself() {
    let mut sim = Sim::pair(5).classical();
    sim.network.lose_all(|datagram| !datagram.is_control);
    sim.connect(A, B);
    sim.run_for(secs(1));
    assert_eq!(sim.state(B, A), State::R2Sent);
    assert!(sim.run_until(secs(10), |sim| sim.agree(A, B)));
}

#[test]
fn i1_leaves_no_state_and_r1_is_signed_once_for_each_generation() {
    let mut sim = Sim::pair(6);
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::R1));
    sim.connect(A, B);
    sim.run_for(secs(200));
    sim.connect(A, B);
    sim.run_for(millis(100));
    assert_eq!(sim[B].endpoint.associated().count(), 0);

    let r1s = sim.network.sent(PacketType::R1);
    let parts = |index: usize| {
        let r1 = r1s[index].packet().unwrap();
        let signature =
            r1.tlvs().find(|tlv| tlv.kind() == ParamType::HIP_SIGNATURE_2).unwrap().contents();
        (
            r1.require::<R1Counter>().unwrap().0,
            r1.require::<DiffieHellman<'_>>().unwrap().public_value,
            signature,
        )
    };
    let (first, last) = (parts(0), parts(r1s.len() - 1));
    assert_eq!(first, parts(1));
    assert_ne!(r1s[0].payload, r1s[1].payload);
    assert!(last.0 > first.0 && last.1 != first.1);
}

#[test]
fn an_i2_outlives_one_rotation_and_not_two() {
    for (delay, verdict) in [(130, Ok(())), (170, Err(DropReason::StalePuzzle))] {
        let mut sim = Sim::pair(7);
        sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I2));
        sim.connect(A, B);
        sim.run_for(secs(delay));
        assert_eq!(sim.deliver(sim.network.sent(PacketType::I2).remove(0)), verdict);
    }
}

#[test]
fn puzzles_of_any_difficulty_are_solved_in_slices() {
    for difficulty in [0, 1, 8, 9, 17] {
        let mut responder = config();
        responder.puzzle_difficulty = Difficulty::Fixed(difficulty);
        let mut sim = Sim::pair_with(8, config(), responder);
        sim.connect(A, B);
        assert!(sim.run_until(secs(1), |sim| {
            sim[A].count(|event| matches!(event, Event::Progress { stage: Stage::Solving, .. }))
                == 1
        }));
        sim.command(A, B, |endpoint, now, _| endpoint.handle_timeout(now));
        assert_eq!(sim.state(A, B), if difficulty == 17 { State::I1Sent } else { State::I2Sent });
        assert!(sim.run_until(secs(1), |sim| sim.agree(A, B)));
    }
}

#[test]
fn every_address_is_tried_and_three_at_most_at_once() {
    let mut sim = Sim::pair(9);
    sim.introduce(A, B, |peer| {
        let dead = (1..12).map(|host| format!("203.0.113.{host}:10500").parse().unwrap());
        peer.addresses.splice(0..0, dead);
    });
    sim.connect(A, B);
    assert_eq!(sim.network.log.len(), 3);
    assert!(sim.run_until(secs(6), |sim| sim.agree(A, B)));
}

#[test]
fn an_exchange_can_wait_for_a_name_to_resolve() {
    let mut sim = Sim::pair(10);
    sim.introduce(A, B, |peer| (peer.addresses, peer.await_addresses) = (vec![], true));
    let message = sim.send(A, B);
    sim.run_for(secs(2));
    sim.introduce(A, B, |_| {});
    assert!(sim.run_until(millis(40), |sim| sim[B].delivered == [message]));
}
