use hip_testkit::sim::{A, B, Faults, Forger, Sim, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::{Ack, DiffieHellman, EspInfo, Seq};
use hip_wire::crypto::Provider;
use hip_wire::*;
use num_bigint::BigUint;

fn rekeys(sim: &Sim, host: usize) -> Vec<bool> {
    let with_dh = |event: &Event| {
        if let Event::Rekeyed { new_dh, .. } = event { Some(*new_dh) } else { None }
    };
    sim[host].events.iter().filter_map(with_dh).collect()
}

/// Sends both ways every 10 ms, and checks that all of it arrives.
fn stream(sim: &mut Sim, rounds: usize) {
    let before = sim[A].delivered.len() + sim[B].delivered.len();
    for _ in 0..rounds {
        sim.send(A, B);
        sim.send(B, A);
        sim.run_for(millis(10));
    }
    sim.run_for(millis(200));
    assert_eq!(sim[A].delivered.len() + sim[B].delivered.len() - before, 2 * rounds);
}

#[test]
fn a_rekey_takes_three_updates_and_retires_the_old_keys() {
    for new_dh in [false, true] {
        let mut sim = Sim::connected_classically(1);
        let old = sim.status(A, B).unwrap();
        sim.rekey(A, B, new_dh);
        stream(&mut sim, 10);
        assert_eq!(sim.network.sent(PacketType::UPDATE).len(), 3);
        assert_eq!([rekeys(&sim, A), rekeys(&sim, B)], [[new_dh], [new_dh]]);
        let new = sim.status(A, B).unwrap();
        assert!(
            sim.agree(A, B)
                && new.inbound_spi != old.inbound_spi
                && new.outbound_spi != old.outbound_spi
        );
        assert_eq!(sim[A].inbound_sas(), 2);
        sim.run_for(secs(3));
        assert_eq!([sim[A].inbound_sas(), sim[B].inbound_sas()], [1, 1]);
    }
}

#[test]
fn both_ends_rekey_at_once_with_loss_and_reordering_and_no_data_is_lost() {
    for (seed, is_hybrid) in (0..48).flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut sim =
            if is_hybrid { Sim::connected(seed) } else { Sim::connected_classically(seed) };
        sim.network.faults = Faults { jitter: millis(40), duplication: 0.2, ..Faults::default() };
        sim.network.lose_nth(seed as usize / 4 % 6, |datagram| datagram.is_control);
        sim.rekey(A, B, seed & 1 == 0);
        sim.rekey(B, A, seed & 2 == 0);
        stream(&mut sim, 150);
        assert!(sim.agree(A, B), "seed {seed}");
        // A rekey without Diffie-Hellman may end during the KEM of one with it.
        let is_apart = is_hybrid && matches!(seed & 3, 1 | 2) && rekeys(&sim, A).len() == 2;
        let expected = if is_apart { vec![false, true] } else { vec![seed & 3 != 3] };
        assert_eq!([rekeys(&sim, A), rekeys(&sim, B)], [expected.clone(), expected]);
        assert_eq!([sim[A].unreadable, sim[B].unreadable], [0, 0]);
    }
}

#[test]
fn a_second_rekey_completes_a_first_whose_last_ack_was_lost() {
    let mut sim = Sim::connected(2);
    sim.network.lose_all(|datagram| {
        datagram.packet().is_none_or(|packet| packet.get::<Seq>() == Ok(None))
    });
    sim.rekey(A, B, true);
    sim.run_for(millis(20));
    assert_eq!((rekeys(&sim, A).len(), rekeys(&sim, B).len()), (1, 0));
    sim.network.filter = None;
    sim.rekey(A, B, false);
    sim.run_for(millis(20));
    assert!(sim.agree(A, B));
    assert_eq!(rekeys(&sim, B), [true, false]);
}

#[test]
fn keys_are_replaced_by_age_and_by_volume() {
    let mut sim = Sim::connected(3);
    sim.reconfigure(A, |config| config.rekey_interval = secs(60));
    sim.run_for(secs(185));
    assert_eq!(rekeys(&sim, B), [true; 3]);

    sim.reconfigure(B, |config| config.rekey_bytes = 800);
    stream(&mut sim, 350);
    assert_eq!(rekeys(&sim, A).len(), 6);
}

#[test]
fn a_used_up_keymat_brings_diffie_hellman() {
    let mut sim = Sim::pair(4);
    sim.reconfigure(B, |config| config.esp_suites = vec![EspSuite::AES256_CBC_SHA256]);
    sim.establish(A, B);
    for _ in 0..100 {
        sim.rekey(A, B, false);
        stream(&mut sim, 1);
    }
    // 255 digests of 48 bytes, less the HIP keys, hold 94 pairs of 128 bytes.
    assert_eq!(rekeys(&sim, B).iter().position(|&new_dh| new_dh), Some(93));
    assert!(sim[A].inbound_sas() <= 5);
}

#[test]
fn a_peer_may_acknowledge_apart_from_its_half_and_send_no_new_value() {
    let mut sim = Sim::connected_classically(5);
    let old_spi = sim.status(B, A).unwrap().inbound_spi;
    let forger = Forger::new(&sim, B, A);
    sim[B].up = false;
    sim.rekey(A, B, true);
    sim.deliver(forger.packet(PacketType::UPDATE, |update| _ = update.push(&Ack(vec![0]))))
        .unwrap();
    assert!(rekeys(&sim, A).is_empty());
    let half = EspInfo { keymat_index: 0, old_spi, new_spi: 0x1234 };
    sim.deliver(forger.packet(PacketType::UPDATE, |update| _ = update.push(&Seq(0)).push(&half)))
        .unwrap();
    assert_eq!((rekeys(&sim, A), sim.status(A, B).unwrap().outbound_spi), (vec![true], 0x1234));
}

#[test]
fn a_rekey_that_is_acknowledged_and_never_finished_does_not_hang() {
    let mut sim = Sim::connected_classically(6);
    sim.network.lose_nth(0, |datagram| datagram.is_control);
    sim.rekey(A, B, true);
    sim.deliver(
        Forger::new(&sim, B, A).packet(PacketType::UPDATE, |update| _ = update.push(&Ack(vec![0]))),
    )
    .unwrap();
    for _ in 0..250 {
        sim.send(B, A);
        sim.run_for(millis(100));
    }
    assert!(sim.network.sent(PacketType::I1).len() == 2 && sim.agree(A, B));
    let reason = hip_wire::CloseReason::RekeyStalled;
    assert_eq!(sim[A].count(|it| matches!(*it, Event::Closed { reason: r, .. } if r == reason)), 1);
}

#[test]
fn a_value_that_gives_the_old_secret_again_is_refused() {
    let mut sim = Sim::connected_classically(8);
    let old_spi = sim.status(B, A).unwrap().inbound_spi;
    let r1 = sim.network.sent(PacketType::R1).remove(0);
    let old: DiffieHellman<'_> = r1.packet().unwrap().require().unwrap();
    // The point (x, p - y) is another, but shares the x of every multiple.
    let prime = BigUint::parse_bytes(
        b"ffffffff00000001000000000000000000000000ffffffffffffffffffffffff",
        16,
    )
    .unwrap();
    let y = (prime - BigUint::from_bytes_be(&old.public_value[32..])).to_bytes_be();
    let mirrored = [&old.public_value[..32], &vec![0; 32 - y.len()], &y].concat();
    sim[B].up = false;
    sim.rekey(A, B, false);
    let answer = Forger::new(&sim, B, A).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(0)).push(&Ack(vec![0])).push(&EspInfo {
            keymat_index: 0,
            old_spi,
            new_spi: 0x1234,
        });
        update.push(&DiffieHellman { public_value: &mirrored, ..old });
    });
    assert_eq!(sim.deliver(answer), Err(DropReason::BadDhValue));
}

#[test]
fn an_invalid_offer_changes_nothing() {
    let mut sim = Sim::connected_classically(7);
    let old_spi = sim.status(A, B).unwrap().inbound_spi;
    let forger = Forger::new(&sim, A, B);
    let i2 = sim.network.sent(PacketType::I2).remove(0);
    let stale: DiffieHellman<'_> = i2.packet().unwrap().require().unwrap();
    let key = hip_crypto::DefaultProvider
        .group(DhGroup::P256)
        .unwrap()
        .generate(&mut hip_testkit::SeededRandom::new(1))
        .unwrap();
    let fresh = DiffieHellman { public_value: key.public_value(), ..stale };
    let good = EspInfo { keymat_index: 0, old_spi, new_spi: 0x1234 };
    let cases = [
        (EspInfo { old_spi: 999, ..good }, fresh, DropReason::BadEspInfo),
        (EspInfo { new_spi: 5, ..good }, fresh, DropReason::BadEspInfo),
        (EspInfo { keymat_index: 200, ..good }, fresh, DropReason::BadEspInfo),
        (good, stale, DropReason::BadDhValue),
        (good, DiffieHellman { group: DhGroup::P384, ..fresh }, DropReason::BadDhValue),
        (good, DiffieHellman { public_value: &[1; 64], ..fresh }, DropReason::BadDhValue),
    ];
    for (info, dh, reason) in cases {
        let offer = forger
            .packet(PacketType::UPDATE, |update| _ = update.push(&Seq(0)).push(&info).push(&dh));
        assert_eq!(sim.deliver(offer), Err(reason));
        assert!(sim.agree(A, B) && sim[B].inbound_sas() == 1);
    }
}
