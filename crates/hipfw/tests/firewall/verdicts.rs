//! What honest hosts get from the inspector.

use hip_config::Verification;
use hip_config::policy::{Denial, Subscription};
use hip_testkit::sim::{A, B, Faults, HUB, Sim, config, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::{Endpoint, Service, State};
use hipfw::Refusal;

use crate::wall::{Wall, list};

pub(crate) fn admitted(seed: u64) -> (Sim, Wall) {
    let mut sim = Sim::pair(seed);
    let wall = Wall::erect(&mut sim);
    assert!(sim.traffic_flows(A, B, secs(1)));
    sim.run_for(millis(100));
    (sim, wall)
}

fn exchanges(sim: &Sim) -> usize {
    sim.network.sent(PacketType::R2).len()
}

#[test]
fn an_exchange_in_either_role_opens_two_flows_with_no_extra_packet_and_close_ends_them() {
    for (initiator, responder) in [(A, B), (B, A)] {
        let mut sim = Sim::pair(1);
        let wall = Wall::erect(&mut sim);
        sim.establish(initiator, responder);
        assert!(sim.traffic_flows(A, B, millis(20)));
        // The base exchange has four, and the KEM five.
        assert_eq!(sim.network.log.iter().filter(|datagram| datagram.is_control).count(), 9);
        let status = sim.status(A, B).unwrap();
        let (a, b) = (sim[A].socket().ip(), sim[B].socket().ip());
        assert_eq!(
            wall.state().open,
            [(a, b, status.outbound_spi), (b, a, status.inbound_spi)].into()
        );

        sim.command(initiator, responder, Endpoint::close).unwrap();
        sim.run_for(secs(1));
        assert!(wall.state().open.is_empty());
    }
}

#[test]
fn rekeys_lose_no_packet_and_the_old_spis_close() {
    let (mut sim, wall) = admitted(2);
    for (host, peer, new_dh) in [(A, B, true), (B, A, false), (A, B, false), (B, A, true)] {
        assert!(sim.longest_gap(A, B, secs(2), |sim| sim.rekey(host, peer, new_dh)) <= millis(20));
    }
    assert_eq!(wall.state().dropped_esp, 0);
    wall.state().sweep(sim.now + secs(30), 0, secs(600));
    assert_eq!(wall.state().open.len(), 2);
    assert!(sim.traffic_flows(A, B, millis(20)));
}

#[test]
fn another_router_admits_a_client_on_its_three_updates_also_during_a_rekey() {
    for rekeyed_for in [None, Some(0), Some(6), Some(11)] {
        let (mut sim, _) = admitted(3);
        if let Some(head_start) = rekeyed_for {
            sim.rekey(A, B, true);
            sim.run_for(millis(head_start));
        }
        let wall = Wall::erect(&mut sim);
        sim.set_addresses(A, &["192.168.2.7"]);
        sim.run_for(secs(if rekeyed_for.is_some() { 2 } else { 0 }) + millis(16));
        assert!(sim.traffic_flows(A, B, millis(20)), "{rekeyed_for:?}");
        assert_eq!(exchanges(&sim), 1);
        assert!(rekeyed_for.is_some() || wall.state().seen.len() == 3);
    }
}

#[test]
fn after_a_restart_a_probe_or_a_rekey_of_either_host_admits_both() {
    for (host, peer, by_rekey) in [(A, B, false), (B, A, false), (A, B, true), (B, A, true)] {
        let (mut sim, _) = admitted(4);
        let wall = Wall::erect(&mut sim);
        if by_rekey {
            sim.rekey(host, peer, true)
        } else {
            _ = sim.send(host, peer)
        }
        assert!(sim.run_until(secs(6), |_| !wall.state().open.is_empty()));
        sim.run_for(millis(50));
        assert!(sim.traffic_flows(A, B, millis(20)));
        assert_eq!(exchanges(&sim), 1);
    }
}

#[test]
fn two_firewalls_in_a_row_each_get_their_answer() {
    let mut sim = Sim::pair(5);
    let [near, far] = [(); 2].map(|()| Wall::erect(&mut sim));
    sim.network.filter = Some(Box::new(move |datagram| {
        near.state().filter(datagram) && far.state().filter(datagram)
    }));
    assert!(sim.traffic_flows(A, B, secs(1)));
}

#[test]
fn a_client_of_a_relay_is_reached_through_the_firewall() {
    let mut sim = Sim::with_hub(6);
    let _wall = Wall::erect(&mut sim);
    for (host, peer) in [(A, B), (B, A)] {
        sim.register(host, HUB, Service::Relay);
        sim.introduce_via(host, peer, &[HUB]);
    }
    // The base exchange alone opens the way through the relay, and the checks open the direct one.
    let first = sim.send(B, A);
    assert!(sim.run_until(millis(70), |sim| sim[A].delivered.contains(&first)));
    for _ in 0..100 {
        assert!(sim.traffic_flows(A, B, millis(10)));
    }
    assert_eq!(sim.status(B, A).unwrap().path.remote, sim[A].socket());
}

#[test]
fn loss_and_reordering_only_delay_admission() {
    for seed in 0..24 {
        let mut sim = Sim::pair(seed);
        let _wall = Wall::erect(&mut sim);
        sim.network.faults = Faults { loss: 0.2, duplication: 0.2, jitter: millis(30) };
        for step in 0..40 {
            match sim.random.u8(..8) {
                0 => sim.set_addresses(A, &[&format!("192.168.{step}.7")]),
                1 => _ = Wall::erect(&mut sim),
                2 => _ = sim.command(B, A, |endpoint, now, hit| endpoint.rekey(now, hit, false)),
                _ => _ = sim.send(A, B),
            }
            sim.run_for(millis(150));
        }
        sim.network.faults = Faults::default();
        assert!((0..30).any(|_| sim.traffic_flows(A, B, secs(1))), "seed {seed}");
    }
}

#[test]
fn the_list_decides_who_connects_and_cuts_off_who_is_connected() {
    let (mut sim, wall) = admitted(7);
    let (a, b) = (sim[A].hit, sim[B].hit);
    let only = |hit| Subscription { expires: None, destinations: [hit].into() };
    let until = |date| Subscription { expires: Some(date), ..Subscription::default() };
    wall.state()
        .inspector
        .set_list(list(vec![(a, Subscription { expires: Some(1001), ..only(b) })]).into());
    wall.state().sweep(sim.now, 0, secs(600));
    assert!(sim.traffic_flows(A, B, millis(20)));

    for (entries, denial) in [
        (vec![(b, Subscription::default())], Denial::NotSubscribed),
        (vec![(a, only(a))], Denial::Destination),
        // The clock is unset, but the list was signed at 1000.
        (vec![(a, until(1000))], Denial::Expired),
    ] {
        wall.state().inspector.set_list(list(entries).into());
        wall.state().sweep(sim.now, 0, secs(600));
        assert!(wall.state().open.is_empty());
        sim.reboot(A);
        assert!(!sim.traffic_flows(A, B, secs(2)));
        assert_eq!(wall.state().refusals.last(), Some(&Refusal::Denied(a, denial)));
    }
}

#[test]
fn between_two_clients_both_must_subscribe() {
    for (subscribers, passes) in [(&[A][..], false), (&[B], false), (&[A, B], true)] {
        let mut sim = Sim::pair(8);
        sim.set_addresses(B, &["192.168.1.8"]);
        sim.introduce(A, B, |_| {});
        let _wall = Wall::with(&mut sim, Verification::Challenge, subscribers);
        assert_eq!(sim.traffic_flows(A, B, secs(1)), passes);
    }
}

#[test]
fn an_encrypted_identity_is_refused_unless_signatures_go_unchecked() {
    for verification in [Verification::Challenge, Verification::Signatures, Verification::Hits] {
        let mut hiding = config();
        hiding.encrypt_identity = true;
        let mut sim = Sim::pair_with(9, hiding, config());
        let wall = Wall::with(&mut sim, verification, &[A]);
        sim.connect(A, B);
        sim.run_for(secs(1));
        let is_lenient = verification == Verification::Hits;
        assert_eq!(sim.state(B, A) == State::Established, is_lenient);
        assert_eq!(wall.state().refusals.contains(&Refusal::EncryptedIdentity), !is_lenient);
    }
}
