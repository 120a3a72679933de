//! What the packets of RFC 7401 hold, and which of them are answered.

use hip_crypto::DefaultProvider;
use hip_testkit::sim::{A, B, Datagram, Forger, Sim, config, millis, secs};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::*;
use hip_wire::crypto::Provider;
use hip_wire::*;

use super::{copy, hold, outcome, r1_with};

#[test]
fn a_solution_hashes_i_the_initiators_hit_the_responders_and_j() {
    let mut sim = Sim::pair(1);
    sim.reconfigure(B, |config| config.puzzle_difficulty = Difficulty::Fixed(16));
    let i2 = hold(&mut sim, PacketType::I2);
    let Solution { i, j, .. } = i2.packet().unwrap().require().unwrap();
    let hash = DefaultProvider.hash(HitSuite::ECDSA_SHA384).unwrap();
    let digest = hash.digest(&[i, &sim[A].hit.octets(), &sim[B].hit.octets(), j]);
    assert_eq!(digest[46..], [0, 0]);
}

#[test]
fn a_restart_brings_a_new_puzzle_secret_and_a_new_diffie_hellman_key() {
    let mut sim = Sim::pair(2);
    let i2 = hold(&mut sim, PacketType::I2);
    sim.reboot(B);
    assert_eq!(sim.deliver(i2), Err(DropReason::StalePuzzle));
    sim.reboot(A);
    hold(&mut sim, PacketType::R1);
    let r1s = sim.network.sent(PacketType::R1);
    let [old, new] = [&r1s[0], &r1s[1]].map(|r1| r1.packet().unwrap());
    assert_eq!(old.require::<R1Counter>(), new.require());
    assert_ne!(old.require::<DiffieHellman<'_>>(), new.require());
}

#[test]
fn a_peers_r1_counter_may_fall_when_it_restarts() {
    let mut sim = Sim::pair(3);
    sim.reconfigure(B, |config| config.dh_groups.reverse());
    sim.establish(A, B);
    [A, B].into_iter().for_each(|host| sim.reboot(host));
    sim.establish(A, B);
    let r1s = sim.network.sent(PacketType::R1);
    let counters: Vec<_> = r1s.iter().map(|r1| r1.packet().unwrap().require()).collect();
    assert_eq!(counters, [Ok(R1Counter(2)), Ok(R1Counter(1))]);
}

#[test]
fn a_certificate_is_ignored() {
    let mut sim = Sim::pair(4);
    let genuine = hold(&mut sim, PacketType::I2);
    let i2 = Forger::new(&sim, A, B).packet(PacketType::I2, |i2| {
        i2.push(&Cert { group: 1, count: 1, id: 1, format: 1, certificate: b"not DER" });
        copy(&genuine.packet().unwrap(), &[], i2);
    });
    sim.deliver(i2).unwrap();
    assert!(sim.run_until(millis(20), |sim| sim.agree(A, B)));
}

#[test]
fn no_packet_has_a_control_bit() {
    let mut sim = Sim::connected_classically(5);
    sim.rekey(A, B, true);
    sim.run_for(secs(1));
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(1));
    let packets = sim.network.log.iter().filter_map(Datagram::packet);
    assert_eq!(packets.map(|packet| &packet.bytes()[6..8]).collect::<Vec<_>>(), [[0, 0]; 9]);
}

#[test]
fn each_group_has_its_number_and_group_3_must_be_asked_for() {
    assert!(!Config::default().dh_groups.contains(&DhGroup(3)));
    for (group, len) in [(3, 192), (4, 384), (7, 64), (8, 96), (9, 132), (11, 256)] {
        let mut settings = config();
        settings.dh_groups = vec![DhGroup(group)];
        let mut sim = Sim::pair_with(6, settings.clone(), settings);
        sim.establish(A, B);
        for kind in [PacketType::R1, PacketType::I2] {
            let sent = sim.network.sent(kind).remove(0);
            let value: DiffieHellman<'_> = sent.packet().unwrap().require().unwrap();
            assert_eq!((value.group.0, value.public_value.len()), (group, len));
        }
    }
}

#[test]
fn an_r1_must_list_esp_among_its_transport_formats() {
    for (formats, verdict) in
        [(&[8, 2][..], Err(DropReason::NoCommonEspSuite)), (&[8, 2, 15, 255], Ok(()))]
    {
        let mut sim = Sim::pair(7);
        let genuine = hold(&mut sim, PacketType::R1);
        let r1 = r1_with(&genuine, &sim[B].identity(), ParamType::TRANSPORT_FORMAT_LIST, formats);
        assert_eq!(sim.deliver(r1), verdict);
    }
}

#[test]
fn r2_and_close_ack_answer_both_kinds_of_echo() {
    let ask = |packet: &mut Builder| {
        packet.push(&EchoRequestSigned(b"one")).push(&EchoRequestUnsigned(b"two"));
    };
    let mut sim = Sim::pair(8);
    let genuine = hold(&mut sim, PacketType::I2);
    let forger = Forger::new(&sim, A, B);
    let i2 = forger.packet(PacketType::I2, |i2| {
        copy(&genuine.packet().unwrap(), &[], i2);
        ask(i2);
    });
    for request in [i2, forger.packet(PacketType::CLOSE, ask)] {
        let (_, answers) = outcome(&mut sim, request);
        let reply = answers[0].packet().unwrap();
        assert_eq!(
            (reply.require(), reply.require()),
            (Ok(EchoResponseSigned(b"one")), Ok(EchoResponseUnsigned(b"two")))
        );
    }
}

#[test]
fn an_icmp_error_ends_an_exchange_once_two_transmissions_have_gone_unanswered() {
    for kind in [PacketType::I1, PacketType::I2] {
        let mut sim = Sim::pair(9);
        hold(&mut sim, kind);
        sim.command(A, B, |endpoint, now, hit| endpoint.handle_hint(now, hit, Hint::PortClosed));
        assert!(sim.run_until(secs(10), |sim| sim.state(A, B) == State::Failed));
        let mut sent = sim.network.sent(kind);
        // The copy that follows each I1 is no further try.
        sent.dedup_by(|a, b| kind == PacketType::I1 && a.payload == b.payload);
        assert_eq!(sent.len(), 2, "{kind}");
    }
}

#[test]
fn an_update_may_come_up_to_64_ids_late_also_across_the_wrap() {
    let mut sim = Sim::connected(10);
    let forger = Forger::new(&sim, A, B);
    let mut deliver =
        |id| sim.deliver(forger.packet(PacketType::UPDATE, |update| _ = update.push(&Seq(id))));
    for newest in [100, 1 << 31, u32::MAX - 100, 10] {
        let verdicts = [0, 63, 64].map(|lateness| deliver(newest.wrapping_sub(lateness)));
        assert_eq!(verdicts, [Ok(()), Ok(()), Err(DropReason::Replayed)], "{newest}");
    }
}

#[test]
fn repeats_of_an_update_get_eight_acks_at_once_and_then_ten_a_second() {
    let mut sim = Sim::connected_classically(11);
    sim[A].up = false;
    let update =
        Forger::new(&sim, A, B).packet(PacketType::UPDATE, |update| _ = update.push(&Seq(0)));
    sim.deliver(update.clone()).unwrap();
    let burst =
        |sim: &mut Sim| (0..20).map(|_| outcome(sim, update.clone()).1.len()).sum::<usize>();
    assert_eq!(burst(&mut sim), 8);
    for _ in 0..10 {
        sim.run_for(millis(100));
        assert_eq!(burst(&mut sim), 1);
    }
}
