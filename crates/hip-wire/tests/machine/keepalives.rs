//! Keepalives become more frequent behind a NAT that forgets early, and nowhere else.

use std::time::Duration;

use hip_testkit::sim::Site::{Firewall, Open, PreservingNat, RandomisingNat};
use hip_testkit::sim::{A, B, Datagram, Faults, HUB, Sim, Site, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::ParamType;
use hip_wire::{Endpoint, Keepalive, Service};

/// Both hosts are registered, and the NAT of [`A`] has this timeout.
fn registered(sites: [Site; 2], timeout: Duration) -> Sim {
    let mut sim = Sim::via_hub(1, Service::Relay, sites);
    sim.network.nats[0].timeout = timeout;
    sim
}

/// [`A`] is behind a NAT with this timeout and has connected to [`B`]. There is no relay.
fn without_relay(timeout: Duration) -> Sim {
    let mut sim = Sim::pair(1);
    sim.move_to_site(A, RandomisingNat);
    sim.network.nats[0].timeout = timeout;
    sim.establish(A, B);
    sim
}

/// The interval of the NOTIFYs that [`A`] sends in the next five minutes, in milliseconds, and how many
/// dummies it sends to its peer.
fn keepalives(sim: &mut Sim) -> (u128, usize) {
    sim.network.log.clear();
    sim.run_for(secs(300));
    let (a, hub) = (sim[A].socket(), sim[HUB].socket());
    let own = sim.network.log.iter().filter(|it| it.source == a);
    let notifies = own.clone().filter(|it| it.kind() == Some(PacketType::NOTIFY));
    let times: Vec<_> = notifies.map(|it| it.sent_at).collect();
    let interval = times.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap();
    (interval.as_millis(), own.filter(|it| !it.is_control && it.destination != hub).count())
}

/// How many dummies [`A`] has asked its relay for.
fn tests(sim: &Sim) -> usize {
    let asks = |it: &&Datagram| it.packet().is_some_and(|it| it.has(ParamType::DUMMY_AFTER));
    sim.network.log.iter().filter(asks).filter(|it| it.source == sim[A].socket()).count()
}

fn mapped_address(sim: &Sim) -> std::net::SocketAddr {
    sim[HUB].endpoint.client_registration(sim[A].hit).unwrap().reflexive.unwrap()
}

#[test]
fn the_interval_to_a_relay_is_halved_until_the_mapping_lasts_and_has_a_floor() {
    for (timeout, expected) in [(30, 15_000), (16, 15_000), (10, 7500), (5, 4000), (2, 4000)] {
        let mut sim = registered([RandomisingNat, Open], secs(timeout));
        sim.run_for(secs(61));
        let address = mapped_address(&sim);
        assert_eq!(keepalives(&mut sim), (expected, 0), "{timeout}");
        assert_eq!(mapped_address(&sim) == address, timeout > 4, "{timeout}");
    }
}

#[test]
fn a_host_behind_a_nat_that_forgets_after_ten_seconds_is_reached_at_once_at_any_time() {
    for idle in 60..75 {
        let mut sim = registered([RandomisingNat; 2], secs(10));
        sim.run_for(secs(idle));
        let message = sim.send(B, A);
        assert!(sim.run_until(millis(80), |sim| sim[A].delivered.contains(&message)), "{idle}");
    }
}

#[test]
fn the_timeout_is_learned_despite_loss() {
    for seed in 0..crate::seeds(10) {
        let mut sim = Sim::via_hub(seed, Service::Relay, [RandomisingNat, Open]);
        sim.network.nats[0].timeout = secs(10);
        sim.network.faults = Faults { loss: 0.1, duplication: 0.1, jitter: millis(50) };
        sim.run_for(secs(200));
        sim.network.faults = Faults::default();
        assert!(keepalives(&mut sim).0 <= 7500, "seed {seed}");
    }
}

#[test]
fn a_nat_that_restarts_now_and_then_shortens_nothing() {
    let mut sim = registered([RandomisingNat, Open], secs(30));
    sim.introduce(A, B, |peer| peer.persistent = true);
    sim.run_for(secs(10));
    for _ in 0..5 {
        sim.network.nats[0].rebind();
        let (interval, dummies) = keepalives(&mut sim);
        assert!(interval == 15_000 && dummies <= 13, "{interval} {dummies}");
    }
}

#[test]
fn a_move_or_an_hour_brings_the_default_back_unless_the_nat_still_forgets() {
    let changes: [fn(&mut Sim); 2] = [
        |sim| sim.run_for(secs(3600)),
        |sim| {
            let timeout = sim.network.nats[0].timeout;
            sim.move_to_site(A, RandomisingNat);
            sim.network.nats[1].timeout = timeout;
        },
    ];
    for change in changes {
        for (timeout, expected) in [(30, 15_000), (10, 7500)] {
            let mut sim = registered([RandomisingNat, Open], secs(10));
            sim.run_for(secs(61));
            sim.network.nats[0].timeout = secs(timeout);
            change(&mut sim);
            sim.run_for(secs(25));
            assert_eq!(keepalives(&mut sim).0, expected, "{timeout}");
        }
    }
}

#[test]
fn a_direct_path_starts_with_what_the_way_to_the_relay_has_shown() {
    let mut sim = registered([RandomisingNat, Open], secs(10));
    sim.run_for(secs(61));
    sim.establish(A, B);
    sim.run_for(secs(1));
    let path = sim.status(B, A).unwrap().path;
    assert_eq!((keepalives(&mut sim), sim.status(B, A).unwrap().path), ((7500, 40), path));
}

#[test]
fn a_direct_path_learns_a_timeout_that_is_long_enough_for_the_relay() {
    let mut sim = registered([RandomisingNat, Open], secs(20));
    sim.establish(A, B);
    sim.run_for(secs(70));
    let path = sim.status(B, A).unwrap().path;
    assert_eq!((keepalives(&mut sim), sim.status(B, A).unwrap().path), ((15_000, 24), path));
}

#[test]
fn so_does_a_host_without_any_relay() {
    for (timeout, expected) in [(30, 12), (20, 24), (10, 48)] {
        let mut sim = without_relay(secs(timeout));
        sim.run_for(secs(70));
        sim.network.log.clear();
        sim.run_for(secs(300));
        let a = sim[A].socket();
        assert_eq!(sim.network.log.iter().filter(|it| it.source == a).count(), expected);
        let message = sim.send(B, A);
        assert!(sim.run_until(millis(10), |sim| sim[A].delivered.contains(&message)));
    }
}

#[test]
fn so_does_a_host_whose_data_passes_the_relay_of_its_peer() {
    let mut sim = registered([RandomisingNat; 2], secs(10));
    sim.command(A, HUB, Endpoint::remove_peer);
    sim.establish(A, B);
    sim.run_for(secs(120));
    for _ in 0..10 {
        sim.run_for(secs(29));
        let message = sim.send(B, A);
        assert!(sim.run_until(millis(20), |sim| sim[A].delivered.contains(&message)));
    }
}

#[test]
fn a_configured_interval_stays() {
    let mut sim = without_relay(secs(10));
    sim.introduce(A, B, |peer| peer.keepalive = Keepalive::Every(secs(20)));
    sim.run_for(secs(70));
    sim.network.log.clear();
    sim.run_for(secs(300));
    let a = sim[A].socket();
    assert_eq!(sim.network.log.iter().filter(|it| it.source == a && !it.is_control).count(), 15);
}

#[test]
fn a_test_finds_the_timeout_of_a_firewall_or_of_a_nat_that_keeps_the_port() {
    for site in [PreservingNat, Firewall] {
        for (timeout, expected) in [(30, 15_000), (16, 15_000), (10, 7500), (5, 4000)] {
            let mut sim = registered([site, Open], secs(timeout));
            sim.run_for(secs(140));
            // The default is tried again within the hour, and given up at once.
            for pause in [3500, 0] {
                assert_eq!(keepalives(&mut sim).0, expected, "{site:?} {timeout}");
                sim.run_for(secs(pause));
            }
            let message = sim.send(B, A);
            assert!(sim.run_until(millis(100), |sim| sim[A].delivered.contains(&message)));
        }
    }
}

#[test]
fn one_lost_test_or_a_relay_that_answers_none_shortens_nothing() {
    let mut sim = registered([PreservingNat, Open], secs(30));
    sim.run_for(secs(100));
    let outside = sim.network.nats[0].outside;
    sim.network.lose_nth(0, move |it| !it.is_control && it.destination.ip() == outside);
    assert_eq!(keepalives(&mut sim).0, 15_000);
    assert_eq!(tests(&sim), 1);

    sim.reconfigure(HUB, |config| config.relay_first = false);
    sim.run_for(secs(100));
    assert_eq!((keepalives(&mut sim).0, keepalives(&mut sim).0, tests(&sim)), (15_000, 15_000, 0));
}

#[test]
fn the_tests_cost_less_than_the_keepalives_that_renewals_replace() {
    let mut sim = registered([PreservingNat, Open], secs(30));
    sim.run_for(secs(1));
    sim.network.log.clear();
    sim.run_for(secs(3600));
    let a = sim[A].socket();
    let notifies = sim.network.sent(PacketType::NOTIFY).iter().filter(|it| it.source == a).count();
    // Each test draws one dummy.
    assert!(tests(&sim) >= 9 && notifies + tests(&sim) < 3600 / 15, "{notifies}");
}
