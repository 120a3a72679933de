//! Peers with a profile. These show behaviour; hipctl's tests judge the format by others' captures.

use hip_crypto::{DefaultProvider, v1};
use hip_testkit::sim::{A, B, Datagram, Sim, config, millis, secs};
use hip_testkit::{SeededRandom, flood, key, key_text};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::{Ack, LocatorSet, ParamType, Seq, Solution};
use hip_wire::crypto::{Provider, ends_in_zero_bits};
use hip_wire::*;

/// Hosts that go by their version 1 HITs.
fn v1_hosts(seed: u64, keys: [&'static str; 2], config: Config) -> Sim {
    let mut sim = Sim::new(seed);
    for (name, usual) in keys.into_iter().zip(["p256.pem", "p384.pem"]) {
        let identity = move || v1::Identity::from_pem(&key_text(name)).unwrap();
        let host = sim.add_host_with(config.clone(), move |config, seed| {
            let random = SeededRandom::new(seed);
            let mut endpoint = Endpoint::new(config, DefaultProvider, key(usual), random).unwrap();
            assert_eq!(endpoint.set_identity_v1(identity()), Ok(identity().hit()));
            endpoint
        });
        sim[host].set_hit(identity().hit());
    }
    sim
}

fn introduce(mut sim: Sim, compat: Compat, transport: Transport) -> Sim {
    for (host, peer) in [(A, B), (B, A)] {
        sim.introduce(host, peer, |peer| (peer.compat, peer.transport) = (Some(compat), transport));
    }
    sim
}

fn easy() -> Config {
    let mut config = config();
    (config.puzzle_difficulty, config.export_secrets) = (Difficulty::Fixed(4), true);
    config
}

fn v1_pair(seed: u64) -> Sim {
    introduce(v1_hosts(seed, ["rsa1024.pem", "dsa1024.pem"], easy()), Compat::Hipv1, Transport::Udp)
}

fn cutehip_pair(seed: u64, config: Config) -> Sim {
    introduce(Sim::pair_with(seed, config.clone(), config), Compat::Cutehip, Transport::Raw)
}

fn types(datagram: &Datagram) -> Vec<u16> {
    datagram.packet().unwrap().tlvs().map(|tlv| tlv.kind().0).collect()
}

fn secrets(sim: &Sim, host: usize) -> impl Iterator<Item = &[u8]> {
    sim[host].events.iter().filter_map(|event| match event {
        Event::SharedSecret { kij, .. } => Some(kij.expose()),
        _ => None,
    })
}

#[test]
fn version_1_connects_rekeys_moves_and_closes_with_rsa_and_dsa() {
    for (keys, transport, hides) in [
        (["rsa1024.pem", "dsa1024.pem"], Transport::Udp, false),
        (["dsa1024.pem", "rsa2048.pem"], Transport::Raw, true),
    ] {
        let mut config = easy();
        config.encrypt_identity = hides;
        let mut sim = introduce(v1_hosts(1, keys, config), Compat::Hipv1, transport);
        sim.establish(A, B);
        assert_eq!(sim.status(A, B).unwrap().esp_suite, EspSuite::AES128_CBC_SHA1);
        for (host, peer, new_dh) in [(A, B, false), (B, A, true), (B, A, false), (A, B, true)] {
            sim.rekey(host, peer, new_dh);
            sim.run_for(secs(1));
            assert!(sim.traffic_flows(A, B, millis(100)));
        }
        sim.set_addresses(A, &["198.51.100.7", "198.51.100.8"]);
        sim.run_for(secs(1));
        assert!(sim.traffic_flows(A, B, millis(100)));
        assert_eq!(sim[B].count(|event| matches!(event, Event::Rekeyed { .. })), 5);
        assert_eq!(sim.status(B, A).unwrap().path.remote.ip(), sim[A].socket().ip());

        sim.command(A, B, Endpoint::remove_peer);
        sim.run_for(millis(100));
        let is_acknowledged =
            |event: &Event| matches!(event, Event::CloseFinished { acknowledged: true, .. });
        assert_eq!(sim[A].count(is_acknowledged), 1);
        assert_eq!(sim.network.sent(PacketType::I1).len(), 1);
        assert!(
            sim.network.log.iter().filter_map(Datagram::packet).all(|packet| packet.version() == 1)
        );
    }
}

#[test]
fn version_1_sends_the_parameters_of_rfc_5201_and_one_esp_info_for_a_move() {
    let mut sim = v1_pair(2);
    sim.establish(A, B);
    sim.set_addresses(A, &["198.51.100.7"]);
    sim.run_for(secs(1));
    let sent: Vec<_> =
        sim.network.log.iter().filter(|datagram| datagram.is_control).map(types).collect();
    let expected: [&[u16]; 7] = [
        &[],
        &[128, 257, 513, 577, 705, 4095, 61633],
        &[65, 128, 321, 513, 577, 705, 4095, 61505, 61697],
        &[65, 61569, 61697],
        &[65, 193, 385, 61505, 61697],
        &[65, 385, 449, 897, 61505, 61697],
        &[449, 961, 61505, 61697],
    ];
    assert_eq!(sent, expected);

    // OpenHIP reads the lifetime as a signed number.
    let update = sim.network.sent(PacketType::UPDATE).remove(0);
    let LocatorSet(locators) = update.packet().unwrap().require().unwrap();
    assert_eq!(locators.iter().map(|one| one.lifetime as i32).collect::<Vec<_>>(), [i32::MAX]);
}

#[test]
fn a_solution_suits_both_readings_unless_that_is_past_the_limit() {
    for (most, suits_both) in [(14, true), (13, false)] {
        let mut config = easy();
        (config.puzzle_difficulty, config.max_puzzle_difficulty) = (Difficulty::Fixed(7), most);
        let mut sim = introduce(
            v1_hosts(3, ["rsa1024.pem", "dsa1024.pem"], config),
            Compat::Hipv1,
            Transport::Udp,
        );
        sim.establish(A, B);
        let i2 = sim.network.sent(PacketType::I2).remove(0);
        let Solution { i, j, .. } = i2.packet().unwrap().require().unwrap();
        let sha1 = DefaultProvider.v1().unwrap().hash(HitSuite(0)).unwrap();
        let digest = sha1.digest(&[i, &sim[A].hit.octets(), &sim[B].hit.octets(), j]);
        assert!(ends_in_zero_bits(&digest, 7));
        assert_eq!(digest[12] & 0x7f == 0, suits_both);
    }
}

#[test]
fn a_secret_with_a_leading_zero_has_each_peers_form() {
    let forms = |compat| {
        let (first, second) = Profile::of(compat).kij_forms(Secret::new(&[0, 0, 7, 0, 8]));
        (first.expose().to_vec(), second.map(|form| form.expose().to_vec()))
    };
    assert_eq!(forms(None), (vec![0, 0, 7, 0, 8], None));
    assert_eq!(forms(Some(Compat::Hipv1)), (vec![0, 0, 7, 0, 8], Some(vec![7, 0, 8, 0, 0])));

    let mut config = easy();
    config.dh_groups = vec![DhGroup::P521];
    let mut lengths = Vec::new();
    for seed in 0..6 {
        let mut sim = cutehip_pair(seed, config.clone());
        sim.establish(A, B);
        assert!(secrets(&sim, A).eq(secrets(&sim, B)) && secrets(&sim, A).all(|kij| kij[0] != 0));
        lengths.extend(secrets(&sim, A).map(<[u8]>::len));
    }
    assert!(lengths.contains(&65) && lengths.contains(&66), "{lengths:?}");
}

#[test]
fn cutehip_gets_only_the_parameters_that_it_expects() {
    let mut config = easy();
    (config.encrypt_identity, config.chacha20) = (true, Chacha20::Prefer);
    let mut sim = cutehip_pair(4, config);
    sim.establish(A, B);
    sim.network.lose_all(|datagram| !datagram.is_control);
    sim.send_sized(A, B, 1300);
    sim.run_for(secs(6));
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(1));
    let sent: Vec<_> =
        sim.network.log.iter().filter(|datagram| datagram.is_control).map(types).collect();
    let expected: [&[u16]; 8] = [
        &[511],
        &[257, 511, 513, 579, 705, 715, 2049, 4095, 61633],
        &[65, 321, 513, 579, 705, 2049, 4095, 61505, 61697],
        &[65, 61569, 61633],
        &[385, 61505, 61697],
        &[449, 61505, 61697],
        &[897, 61505, 61697],
        &[961, 61505, 61697],
    ];
    assert_eq!(sent, expected);
}

#[test]
fn for_cutehip_a_new_exchange_stands_in_for_a_rekey_and_a_move() {
    let mut sim = cutehip_pair(5, easy());
    sim.reconfigure(A, |config| config.rekey_interval = secs(60));
    sim.establish(A, B);
    assert_eq!(
        sim.command(A, B, |endpoint, now, peer| endpoint.rekey(now, peer, true)),
        Err(Error::NotInProfile)
    );
    sim.run_for(secs(61));
    sim.set_addresses(A, &["198.51.100.7"]);
    sim.run_for(millis(100));
    assert!(sim.traffic_flows(A, B, millis(100)));
    assert_eq!(
        sim[A].count(|event| matches!(event, Event::Closed { reason: CloseReason::Renewed, .. })),
        2
    );
    assert_eq!(sim.network.sent(PacketType::R2).len(), 3);
}

#[test]
fn cutehip_gets_one_i1_at_a_time_and_no_update_id_above_a_byte() {
    let mut sim = cutehip_pair(11, easy());
    let spare = "198.51.100.7:0".parse().unwrap();
    sim.introduce(A, B, |peer| {
        (peer.compat, peer.transport) = (Some(Compat::Cutehip), Transport::Raw);
        peer.addresses.insert(0, spare);
    });
    sim.connect(A, B);
    sim.run_for(secs(5));
    let times: Vec<_> =
        sim.network.sent(PacketType::I1).iter().map(|i1| i1.sent_at - Instant::ZERO).collect();
    assert_eq!(times, [secs(0), secs(4)]);
    sim.introduce(A, B, |peer| {
        (peer.compat, peer.transport) = (Some(Compat::Cutehip), Transport::Raw)
    });
    // As cutehip, which acknowledges no data.
    let from_b = sim[B].socket().ip();
    sim.network.lose_all(move |datagram| !datagram.is_control && datagram.source.ip() == from_b);
    for _ in 0..260 {
        sim.send(A, B);
        sim.run_for(secs(6));
    }
    let id = |update: &Datagram| update.packet().unwrap().get::<Seq>().unwrap().map(|seq| seq.0);
    assert_eq!(sim.network.sent(PacketType::UPDATE).iter().filter_map(id).max(), Some(255));
}

#[test]
fn version_1_takes_a_new_secret_before_openhips_keymat_ends() {
    let mut sim = v1_pair(12);
    sim.establish(A, B);
    for _ in 0..9 {
        assert_eq!(secrets(&sim, A).count(), 1);
        sim.rekey(A, B, false);
        sim.run_for(secs(1));
    }
    assert_eq!(secrets(&sim, A).count(), 2);
}

#[test]
fn no_packet_turns_version_1_on() {
    let mut config = easy();
    config.accept = Accept::Any;
    let mut sim = v1_hosts(6, ["rsa1024.pem", "dsa1024.pem"], config);
    sim.introduce(A, B, |peer| peer.compat = Some(Compat::Hipv1));
    sim.connect(A, B);
    sim.run_for(secs(10));
    assert!(sim[B].drops.iter().all(|&why| why == DropReason::UnsupportedVersion(1)));
    assert_eq!(sim.network.sent(PacketType::I1).len(), sim.network.log.len());

    let mut sim = Sim::connected(7);
    let i1 = sim.network.sent(PacketType::I1).remove(0);
    let lowered =
        Builder::speaking(Profile::of(Some(Compat::Hipv1)), PacketType::I1, sim[A].hit, sim[B].hit);
    assert_eq!(
        sim.deliver(i1.with_packet(&lowered.finish().unwrap())),
        Err(DropReason::UnsupportedVersion(1))
    );
}

#[test]
fn cutehips_departures_are_refused_from_any_other_peer() {
    for (initiator, responder) in [(A, B), (B, A)] {
        let mut sim = Sim::pair_with(8, easy(), easy());
        sim.introduce(A, B, |peer| peer.compat = Some(Compat::Cutehip));
        sim.connect(initiator, responder);
        sim.run_for(secs(20));
        assert!(
            sim.network.sent(PacketType::R2).is_empty()
                && !sim.network.sent(PacketType::I2).is_empty()
        );
    }
}

#[test]
fn a_change_of_profile_ends_the_association_and_a_wrong_one_is_refused() {
    let mut sim = Sim::connected(9);
    sim.introduce(A, B, |peer| peer.compat = Some(Compat::Cutehip));
    sim.run_for(millis(100));
    assert_eq!((sim.state(A, B), sim.state(B, A)), (State::Unassociated, State::Closed));

    let (v1_hit, v2_hit) = ("2001:10::1".parse().unwrap(), sim[B].hit);
    for (hit, compat) in
        [(v1_hit, None), (v2_hit, Some(Compat::Hipv1)), (v1_hit, Some(Compat::Hipv1))]
    {
        let mut peer = PeerConfig::default();
        peer.compat = compat;
        let outcome = sim.command(A, A, |endpoint, now, _| endpoint.set_peer(now, hit, peer));
        assert!(matches!(outcome, Err(Error::InvalidConfig(_))));
    }
}

#[test]
fn an_i1_for_anyone_is_answered_only_in_opportunistic_mode() {
    let mut sim = Sim::connected(10);
    let mut i1 = sim.network.sent(PacketType::I1).remove(0);
    i1.payload = flood::i1(flood::hit(1), Hit::NULL);
    assert_eq!(sim.deliver(i1.clone()), Err(DropReason::WrongHit));
    sim.reconfigure(B, |config| config.opportunistic = true);
    sim.deliver(i1).unwrap();
    let r1 = sim.network.log.last().unwrap().packet().unwrap();
    assert_eq!(
        (r1.kind(), r1.sender(), r1.receiver()),
        (PacketType::R1, sim[B].hit, flood::hit(1))
    );
    assert!(r1.tlvs().any(|tlv| tlv.kind() == ParamType::HOST_ID));
}

#[test]
fn version_1_takes_a_bare_ack_for_the_answer_to_a_probe() {
    let mut sim = v1_pair(13);
    sim.establish(A, B);
    sim[B].up = false;
    sim.send(A, B);
    assert!(sim.run_until(secs(6), |sim| !sim.network.sent(PacketType::UPDATE).is_empty()));

    let (profile, hits) = (Profile::of(Some(Compat::Hipv1)), [sim[A].hit, sim[B].hit]);
    let (i2, r2) = (sim.network.sent(PacketType::I2), sim.network.sent(PacketType::R2));
    let Solution { i, j, .. } = i2[0].packet().unwrap().require().unwrap();
    let sha1 = profile.hash(&DefaultProvider, sim[B].hit).unwrap();
    let kij = Secret::new(secrets(&sim, B).next().unwrap());
    let keymat = Keymat::new(sha1, kij, i, j, hits).speaking(profile);
    let (_, mac_key) = keymat.draw(0, (16, 20), sim[B].hit).unwrap();
    let identity = v1::Identity::from_pem(&key_text("dsa1024.pem")).unwrap();
    let mut ack = Builder::speaking(profile, PacketType::UPDATE, sim[B].hit, sim[A].hit);
    ack.push(&Ack(vec![0])).mac(sha1, mac_key.expose()).unwrap();
    ack.sign(&identity, &mut SeededRandom::new(0)).unwrap();

    assert_eq!(sim.deliver(r2[0].with_packet(&ack.finish().unwrap())), Ok(()));
    sim.run_for(secs(10));
    assert_eq!(sim.state(A, B), State::Established);
    assert_eq!(sim.network.sent(PacketType::UPDATE).len(), 1);
}

#[test]
fn an_empty_notify_is_a_keepalive_in_version_1_alone() {
    for (mut sim, compat) in [(v1_pair(14), Some(Compat::Hipv1)), (Sim::pair(14), None)] {
        sim.establish(A, B);
        let r2 = sim.network.sent(PacketType::R2).remove(0);
        let notify =
            Builder::speaking(Profile::of(compat), PacketType::NOTIFY, sim[B].hit, sim[A].hit);
        let before = (sim.network.log.len(), sim[A].events.len());
        let outcome = sim.deliver(r2.with_packet(&notify.finish().unwrap()));
        assert_eq!(outcome.is_ok(), compat.is_some());
        assert_eq!((sim.network.log.len(), sim[A].events.len()), before);
    }
}
