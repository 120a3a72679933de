//! Spare paths are verified, taken when the one in use dies, and left when it is back.

use std::net::IpAddr;

use hip_testkit::sim::{A, B, Sim, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::*;

use crate::mobility::{assert_survived, locators, moves};

fn multihomed(seed: u64, a: &[&str], b: &[&str]) -> Sim {
    let mut sim = Sim::pair(seed);
    sim.set_addresses(A, a);
    sim.set_addresses(B, b);
    sim.establish(A, B);
    sim.run_for(secs(1));
    sim
}

fn cut(sim: &mut Sim, address: &str) {
    let address: IpAddr = address.parse().unwrap();
    sim.network.lose_all(move |datagram| {
        [datagram.source.ip(), datagram.destination.ip()].contains(&address)
    });
}

fn chat(sim: &mut Sim, seconds: u64) {
    for _ in 0..seconds * 5 {
        sim.traffic_flows(A, B, millis(100));
        sim.run_for(millis(195));
    }
}

fn local(sim: &Sim, host: usize) -> String {
    let path = sim.status(host, 1 - host).unwrap().path;
    assert_eq!(path.local, Some(sim.status(1 - host, host).unwrap().path.remote.ip()));
    path.local.unwrap().to_string()
}

#[test]
fn spare_addresses_are_announced_and_verified_and_then_all_is_silent() {
    let mut sim = multihomed(
        1,
        &["198.18.0.1", "203.0.113.1"],
        &["198.18.0.2", "203.0.113.2", "2001:db8::2"],
    );
    assert_eq!(
        locators(&sim, A, B),
        ["198.18.0.2 active", "203.0.113.2 active", "2001:db8::2 unverified"]
    );
    assert_eq!(locators(&sim, B, A), ["198.18.0.1 active", "203.0.113.1 active"]);
    sim.network.log.clear();
    sim.run_for(secs(800));
    // What remains is the Initiator's keepalive, on the path in use.
    let in_use = (sim[A].socket(), sim[B].socket());
    assert!(
        sim.network.log.iter().all(|it| !it.is_control && (it.source, it.destination) == in_use)
    );
    assert!(moves(&sim, A).is_empty() && moves(&sim, B).is_empty());
}

#[test]
fn a_silent_failure_costs_under_three_seconds_and_the_first_path_is_taken_again() {
    let (two_a, two_b) = (["198.18.0.1", "203.0.113.1"], ["198.18.0.2", "203.0.113.2"]);
    let (dual_a, dual_b) = (["198.18.0.1", "2001:db8::1"], ["198.18.0.2", "2001:db8::2"]);
    let layouts = [
        (&two_a[..], &two_b[..1], two_a[0]),
        (&two_a[..1], &two_b, two_b[0]),
        (&two_a, &two_b, two_a[0]),
        (&dual_a, &dual_b, two_b[0]),
    ];
    for (seed, (a, b, dead)) in (0..).zip(layouts.repeat(4)) {
        let (from, to) = if seed / 4 % 2 == 0 { (A, B) } else { (B, A) };
        let mut sim = multihomed(seed, a, b);
        let gap = sim.longest_gap(from, to, secs(10), |sim| cut(sim, dead));
        assert!(gap < secs(3), "seed {seed}: {gap:?}");
        assert!(![local(&sim, A), local(&sim, B)].contains(&dead.into()));

        sim.network.filter = None;
        chat(&mut sim, 10);
        assert_eq!([local(&sim, A), local(&sim, B)], [a[0], b[0]], "seed {seed}");
        assert_survived(&mut sim);
    }
}

#[test]
fn a_path_that_dies_in_one_direction_is_left_too() {
    for (from, to) in [(A, B), (B, A)] {
        let mut sim = multihomed(2, &["198.18.0.1", "203.0.113.1"], &["198.18.0.2"]);
        let (source, destination) = (sim[from].socket(), sim[to].socket());
        sim.network.lose_all(move |datagram| {
            (datagram.source, datagram.destination) == (source, destination)
        });
        // The way back still works, but an association that hears only probes is not fooled.
        assert!(sim.longest_gap(from, to, secs(10), |_| {}) < secs(3));
        assert_survived(&mut sim);
    }
}

#[test]
fn either_host_moves_to_the_address_that_it_prefers() {
    for host in [A, B] {
        let mut sim = Sim::connected(3);
        let first = sim[host].socket().ip().to_string();
        sim.set_sources(host, &[(&first, 0), ("203.0.113.7", 10)]);
        chat(&mut sim, 60);
        assert_eq!(local(&sim, host), "203.0.113.7");
        assert!(moves(&sim, host).len() <= 3, "{:?}", moves(&sim, host));

        cut(&mut sim, "203.0.113.7");
        chat(&mut sim, 30);
        assert_eq!(local(&sim, host), first);
        sim.network.filter = None;
        chat(&mut sim, 15);
        assert_eq!(local(&sim, host), "203.0.113.7");
    }
}

#[test]
fn hosts_that_prefer_different_paths_do_not_fight() {
    let mut sim = Sim::pair(4);
    sim.set_sources(A, &[("198.18.0.1", 10), ("2001:db8::1", 0)]);
    sim.set_sources(B, &[("198.18.0.2", 0), ("2001:db8::2", 10)]);
    sim.establish(A, B);
    chat(&mut sim, 240);
    assert!(moves(&sim, A).len() <= 6, "{:?}", moves(&sim, A));
    assert_survived(&mut sim);
}

#[test]
fn an_exchange_begins_from_the_spare_uplink_when_the_first_is_dead() {
    let mut sim = Sim::pair(5);
    sim.set_addresses(A, &["198.18.0.1", "203.0.113.1"]);
    cut(&mut sim, "198.18.0.1");
    sim.establish(A, B);
    // The first I1, its copy, and the one that is answered.
    assert_eq!(sim.network.sent(PacketType::I1).len(), 3);
}

#[test]
fn an_exchange_waits_for_a_route_and_begins_when_it_comes() {
    let mut sim = Sim::pair(6);
    sim.set_addresses(A, &[]);
    sim.introduce(A, B, |peer| peer.persistent = true);
    sim.run_for(secs(100));
    assert!(
        sim[A].count(|event| matches!(
            event,
            Event::Failed { failure: Failure::Unreachable(Hint::NoRoute), .. }
        )) > 0
    );
    sim.set_addresses(A, &["203.0.113.1"]);
    assert!(sim.run_until(millis(40), |sim| sim.agree(A, B)));
}

#[test]
fn a_preferred_uplink_with_many_paths_leaves_room_for_the_spare() {
    let mut sim = Sim::pair(7);
    let many: Vec<_> = (1..8).map(|host| format!("203.0.113.{host}")).collect();
    sim.set_sources(
        A,
        &[("198.18.0.1", 5), ("198.18.0.11", 5), ("198.18.0.21", 5), ("192.0.2.1", 0)],
    );
    sim.set_addresses(
        B,
        &["198.18.0.2"].into_iter().chain(many.iter().map(String::as_str)).collect::<Vec<_>>(),
    );
    sim.establish(A, B);
    let spare: IpAddr = "192.0.2.1".parse().unwrap();
    let lose_the_rest = |sim: &mut Sim| {
        sim.network.lose_all(move |d| ![d.source.ip(), d.destination.ip()].contains(&spare))
    };
    assert!(sim.longest_gap(A, B, secs(8), lose_the_rest) < secs(3));
    sim.network.filter = None;
    chat(&mut sim, 10);
    assert_ne!(local(&sim, A), "192.0.2.1");
}

#[test]
fn an_announcement_that_is_lost_comes_again() {
    let mut sim = Sim::connected(8);
    sim.network.lose_all(|_| true);
    sim.set_addresses(A, &["198.18.0.1", "203.0.113.1"]);
    sim.run_for(secs(8));
    sim.network.filter = None;
    sim.run_for(secs(3));
    assert_eq!(locators(&sim, B, A), ["198.18.0.1 active", "203.0.113.1 active"]);
}

#[test]
fn a_better_address_that_never_answers_gets_under_twenty_checks() {
    let mut sim = Sim::pair(9);
    sim.set_sources(A, &[("198.18.0.1", 0), ("2001:db8::1", 5)]);
    sim.set_addresses(B, &["198.18.0.2", "2001:db8::2"]);
    cut(&mut sim, "2001:db8::2");
    sim.establish(A, B);
    chat(&mut sim, 120);
    let checks = sim
        .network
        .log
        .iter()
        .filter(|datagram| datagram.destination.ip().to_string() == "2001:db8::2");
    assert!((1..20).contains(&checks.count()));
}
