//! ESP keys end at a hard limit in time or bytes, whatever becomes of their rekey.

use std::collections::BTreeMap;
use std::time::Duration;

use hip_testkit::sim::{A, B, Datagram, Sim, config, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::{CloseReason, Config, Event, Instant};

const MIB: u64 = 1 << 20;
const LEN: usize = 50_000;

/// Only [`A`] has the limits.
fn connected(limit: impl Fn(&mut Config)) -> Sim {
    let mut limited = config();
    limit(&mut limited);
    let mut sim = Sim::pair_with(1, limited, config());
    sim.establish(A, B);
    sim
}

fn chat(sim: &mut Sim, span: Duration) {
    let end = sim.now + span;
    while sim.now < end {
        sim.send(A, B);
        sim.send(B, A);
        sim.run_for(millis(100));
    }
}

fn esp_from(sim: &Sim, host: usize) -> impl Iterator<Item = &Datagram> {
    sim.network.log.iter().filter(move |it| !it.is_control && it.source == sim[host].socket())
}

fn closures(sim: &Sim) -> Vec<CloseReason> {
    let reason = |event: &Event| match *event {
        Event::Closed { reason, .. } => Some(reason),
        _ => None,
    };
    sim[A].events.iter().filter_map(reason).collect()
}

#[test]
fn keys_that_cannot_be_replaced_end_on_time_though_esp_keeps_arriving() {
    for (interval, limit) in [(5, 13), (60, 120), (400, 700)] {
        let mut sim = connected(|config| config.rekey_interval = secs(interval));
        sim.network.lose_all(|datagram| datagram.is_control);
        chat(&mut sim, secs(limit - 1));
        assert_eq!(closures(&sim), []);
        chat(&mut sim, millis(1100));
        assert_eq!((closures(&sim), sim[A].inbound_sas()), (vec![CloseReason::KeysExpired], 0));

        let delivered = sim[A].delivered.len();
        chat(&mut sim, secs(20));
        let last_use = esp_from(&sim, A).last().unwrap().sent_at - Instant::ZERO;
        assert!(last_use < secs(limit) + millis(100) && sim[A].delivered.len() == delivered);

        sim.network.filter = None;
        chat(&mut sim, secs(15));
        assert!(sim.traffic_flows(A, B, millis(30)));
    }
}

#[test]
fn a_new_exchange_takes_over_from_a_rekey_that_is_lost() {
    let by_age = connected(|config| config.rekey_interval = secs(5));
    let by_volume = connected(|config| config.rekey_bytes = 400);
    for mut sim in [by_age, by_volume] {
        // ESP arrives more often than an exchange takes, and the new one needs no UPDATE.
        sim.network.latency = millis(200);
        sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::UPDATE));
        sim = sim.classical();
        chat(&mut sim, secs(21));
        assert_eq!((sim.agree(A, B), sim.network.sent(PacketType::R2).len()), (true, 2));
    }
}

#[test]
fn keys_that_cannot_be_replaced_carry_twice_their_bytes_in_either_direction() {
    for (from, to) in [(A, B), (B, A)] {
        let mut sim = connected(|config| config.rekey_bytes = MIB);
        sim.network.lose_all(|datagram| datagram.is_control);
        for _ in 0..520 {
            sim.send_sized(from, to, LEN);
            sim.send(to, from);
            sim.run_for(millis(50));
        }
        assert_eq!(sim[to].delivered.len(), 2 * MIB as usize / LEN);
        assert_eq!(closures(&sim), [CloseReason::KeysExpired]);
    }
}

#[test]
fn a_sender_that_outruns_its_rekeys_waits_for_them_and_loses_nothing() {
    let mut sim = connected(|config| config.rekey_bytes = MIB);
    sim.network.latency = millis(50);
    for _ in 0..400 {
        sim.send_sized(A, B, LEN);
        sim.run_for(millis(1));
    }
    sim.run_for(secs(1));
    assert_eq!((sim[B].delivered.len(), closures(&sim)), (400, vec![]));
    let mut packets_by_spi = BTreeMap::<_, usize>::new();
    for esp in esp_from(&sim, A).filter(|esp| esp.payload.len() > LEN) {
        *packets_by_spi.entry(&esp.payload[..4]).or_default() += 1;
    }
    assert_eq!(packets_by_spi.into_values().max(), Some(2 * MIB as usize / LEN));
}

#[test]
fn the_shortest_interval_loses_nothing_on_a_slow_link() {
    let mut sim = connected(|config| config.rekey_interval = secs(1));
    sim.network.latency = secs(1);
    chat(&mut sim, secs(60));
    sim.run_for(secs(1));
    assert_eq!([sim[A].delivered.len(), sim[B].delivered.len()], [600; 2]);
    assert_eq!(closures(&sim), []);
}

#[test]
fn a_change_of_the_limits_interrupts_nothing_and_a_shorter_interval_holds_at_once() {
    let mut sim = connected(|_| {});
    sim.run_for(secs(600));
    for interval in [5, 3600] {
        sim.reconfigure(A, |config| config.rekey_interval = secs(interval));
        chat(&mut sim, secs(30));
    }
    assert_eq!((sim[A].delivered.len(), closures(&sim)), (600, vec![]));

    sim.network.lose_all(|datagram| datagram.is_control);
    sim.reconfigure(A, |config| config.rekey_interval = secs(5));
    chat(&mut sim, secs(9));
    assert_eq!(closures(&sim), [CloseReason::KeysExpired]);
}

#[test]
fn replaced_inbound_keys_end_on_time_though_the_new_ones_carry_nothing() {
    let mut sim = connected(|config| config.rekey_interval = secs(60));
    sim.network.lose_all(|datagram| !datagram.is_control);
    sim.run_for(secs(122));
    // Those of the base exchange have gone, and those of two rekeys remain.
    assert_eq!(sim[A].count(|event| matches!(event, Event::Rekeyed { .. })), 2);
    assert_eq!(sim[A].inbound_sas(), 2);
}

#[test]
fn the_keys_of_an_unanswered_i2_end_in_a_suspend() {
    let mut sim = Sim::pair(1);
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I2));
    sim.connect(A, B);
    sim.run_for(millis(50));
    assert_eq!(sim.network.sent(PacketType::I2).len(), 1);
    sim.now = sim.now + secs(7200);
    sim.network.filter = None;
    sim.run_for(millis(1));
    assert_eq!((sim.network.sent(PacketType::I2).len(), sim[A].inbound_sas()), (1, 0));
    sim.establish(A, B);
}
