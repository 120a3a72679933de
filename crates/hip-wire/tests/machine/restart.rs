//! A host that restarts calls its former peers, so that their traffic goes on at once.

use std::time::Duration;

use hip_testkit::sim::Site::{Open, PreservingNat, RandomisingNat};
use hip_testkit::sim::{A, B, HUB, Sim, Site, config, millis, secs};
use hip_wire::{Accept, Endpoint, Error, Path, Service};

/// The time from the old process's end until the new one runs.
const DOWNTIME: Duration = Duration::from_millis(100);

/// Ends `host`, with or without CLOSE. Meanwhile the others go on sending to it.
fn restart(sim: &mut Sim, host: usize, others: &[usize], is_orderly: bool) {
    let former: Vec<(usize, Path)> =
        others.iter().map(|&peer| (peer, sim.status(host, peer).unwrap().path)).collect();
    if is_orderly {
        others.iter().for_each(|&peer| sim.command(host, peer, Endpoint::close).unwrap());
    }
    sim[host].up = false;
    for _ in 0..5 {
        sim.run_for(DOWNTIME / 5);
        others
            .iter()
            .filter(|&&peer| peer != HUB)
            .for_each(|&peer| _ = sim.send(peer, A + B - peer));
    }
    sim[host].up = true;
    sim.reboot(host);
    for (peer, path) in former {
        sim.command(host, peer, |it, now, hit| it.reconnect(now, hit, Some(path))).unwrap();
    }
}

fn with_round_trip_of_20_ms(mut sim: Sim) -> Sim {
    sim.network.latency = millis(10);
    sim
}

#[test]
fn either_host_is_back_after_one_exchange_even_if_only_the_other_has_an_address() {
    // The seeds give both orders of the HITs.
    for (seed, host, is_orderly) in (0..16).map(|n| (n / 4, n as usize % 2, n & 2 != 0)) {
        for (from, to) in [(A, B), (B, A)] {
            let mut sim = with_round_trip_of_20_ms(Sim::new(seed));
            let mut server = config();
            server.accept = Accept::Any;
            [config(), server].into_iter().for_each(|config| _ = sim.add_host(config));
            sim.move_to_site(A, RandomisingNat);
            sim.introduce(A, B, |_| {});
            sim.establish(A, B);
            let gap = sim.longest_gap(from, to, secs(3), |sim| {
                restart(sim, host, &[A + B - host], is_orderly)
            });
            assert!(gap <= DOWNTIME + millis(120), "{seed} {host} {is_orderly} {from}: {gap:?}");
        }
    }
}

fn via_relay(seed: u64, sites: [Site; 2]) -> Sim {
    let mut sim = with_round_trip_of_20_ms(Sim::via_hub(seed, Service::Relay, sites));
    sim.establish(A, B);
    assert!(sim.longest_gap(A, B, secs(5), |_| {}) < millis(100));
    sim
}

#[test]
fn a_relayed_stream_goes_on_within_half_a_second_of_the_relays_return() {
    for (seed, is_orderly) in (0..8).map(|n| (n / 2, n % 2 == 0)) {
        for (from, to) in [(A, B), (B, A)] {
            let mut sim = via_relay(seed, [RandomisingNat; 2]);
            let gap =
                sim.longest_gap(from, to, secs(15), |sim| restart(sim, HUB, &[A, B], is_orderly));
            assert!(gap < DOWNTIME + millis(500), "{seed} {is_orderly} {from}: {gap:?}");
            assert!(sim.is_registered(A, HUB) && sim.is_registered(B, HUB));
        }
    }
}

#[test]
fn a_relays_client_is_back_within_half_a_second_on_a_direct_or_a_relayed_path() {
    for sites in [[PreservingNat; 2], [RandomisingNat; 2], [RandomisingNat, Open]] {
        for (seed, host, is_orderly) in (0..8).map(|n| (n / 4, n as usize % 2, n & 2 != 0)) {
            let (mut sim, peer) = (via_relay(seed, sites), A + B - host);
            let gap = sim.longest_gap(peer, host, secs(15), |sim| {
                restart(sim, host, &[peer, HUB], is_orderly)
            });
            assert!(gap < millis(500), "{sites:?} {seed} {host} {is_orderly}: {gap:?}");
        }
    }
}

#[test]
fn a_host_that_is_no_longer_admitted_is_not_called() {
    let mut sim = Sim::new(1);
    [config(), config()].into_iter().for_each(|config| _ = sim.add_host(config));
    let path = Path::new(hip_wire::Transport::Udp, None, sim[B].socket());
    let outcome = sim.command(A, B, |it, now, hit| it.reconnect(now, hit, Some(path)));
    assert_eq!(outcome, Err(Error::UnknownPeer));
}
