//! Data takes the relay as soon as there are keys, and whenever the direct path is gone.

use std::time::Duration;

use hip_testkit::sim::Site::{Firewall, Open, PreservingNat, RandomisingNat};
use hip_testkit::sim::{A, B, Datagram, Faults, HUB, Link, Shape, Sim, Site, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::ParamType;
use hip_wire::{Endpoint, Event, MoveCause, PathReason, RelayCause, Service};

use crate::mobility::moves;

/// Between two hosts by way of a relay.
const ROUND_TRIP: Duration = millis(80);

fn pairs() -> impl Iterator<Item = [Site; 2]> {
    Site::ALL.into_iter().flat_map(|a| Site::ALL.map(|b| [a, b]))
}

fn registered(seed: u64, sites: [Site; 2]) -> Sim {
    let mut sim = Sim::via_hub(seed, Service::Relay, sites);
    sim.network.latency = ROUND_TRIP / 4;
    sim.run_for(secs(1));
    sim.network.log.clear();
    sim
}

fn settled(sites: [Site; 2]) -> Sim {
    let mut sim = registered(1, sites);
    sim.establish(A, B);
    sim.run_for(secs(5));
    sim
}

/// These hosts, which have no NAT, reach the relay's control port and nothing else.
fn confine(sim: &mut Sim, hosts: &[usize]) {
    let confined: Vec<_> = hosts.iter().map(|&host| sim[host].socket()).collect();
    let hub = sim[HUB].socket();
    sim.network.lose_all(move |it| {
        let ends = [it.source, it.destination];
        ends.iter().any(|end| confined.contains(end)) && !ends.contains(&hub)
    });
}

/// The time until a message has arrived, and then the answer to it.
#[track_caller]
fn ping(sim: &mut Sim, host: usize, peer: usize) -> Duration {
    let start = sim.now;
    for (from, to) in [(host, peer), (peer, host)] {
        let message = sim.send(from, to);
        assert!(sim.run_until(secs(5), |sim| sim[to].delivered.contains(&message)));
    }
    sim.now - start
}

/// For each host: why its data is relayed, or `None` if it is not.
fn causes(sim: &Sim) -> [Option<RelayCause>; 2] {
    [(A, B), (B, A)].map(|(host, peer)| match sim.status(host, peer).unwrap().path_reason {
        PathReason::Relayed { cause, .. } => Some(cause),
        _ => None,
    })
}

fn are_relayed(sim: &Sim) -> [bool; 2] {
    causes(sim).map(|cause| cause.is_some())
}

fn has(datagram: &Datagram, kind: ParamType) -> bool {
    datagram.packet().is_some_and(|packet| packet.has(kind))
}

/// Sends both ways at this interval, and returns how many messages each host has sent.
fn stream(sim: &mut Sim, span: Duration, interval: Duration) -> usize {
    let count = span.div_duration_f64(interval) as usize;
    for _ in 0..count {
        sim.send(A, B);
        sim.send(B, A);
        sim.run_for(interval);
    }
    count
}

#[test]
fn the_first_ping_takes_three_round_trips_between_any_sites_and_at_most_four_with_the_kem() {
    for (sites @ [a, b], is_hybrid) in pairs().flat_map(|sites| [(sites, false), (sites, true)]) {
        for is_initiator_registered in [true, false] {
            let mut sim = registered(1, sites);
            if !is_hybrid {
                sim = sim.classical();
            }
            if !is_initiator_registered {
                sim.command(A, HUB, Endpoint::remove_peer);
            }
            let (time, most) = (ping(&mut sim, A, B), ROUND_TRIP * (3 + u32::from(is_hybrid)));
            assert!((ROUND_TRIP * 3..=most).contains(&time), "{sites:?}: {time:?}");
            sim.run_for(secs(1));
            assert_eq!(are_relayed(&sim), [!a.has_direct_path(b); 2], "{sites:?}");
        }
    }
}

#[test]
fn so_it_does_for_hosts_that_reach_only_the_relay() {
    for (sites, confined) in
        [([Open; 2], &[A, B][..]), ([Open, RandomisingNat], &[A]), ([RandomisingNat, Open], &[B])]
    {
        let mut sim = registered(1, sites);
        confine(&mut sim, confined);
        assert_eq!(ping(&mut sim, A, B), ROUND_TRIP * 4, "{confined:?}");
        // Longer than a permission lasts.
        let sent = stream(&mut sim, secs(400), secs(2));
        assert_eq!([A, B].map(|host| sim[host].delivered.len()), [1 + sent; 2]);
        assert_eq!(sim[A].count(|it| matches!(it, Event::Moved { .. })), 0);
    }
}

#[test]
fn so_it_does_between_the_clients_of_two_relays() {
    let mut sim = Sim::with_hub(1);
    sim.network.latency = ROUND_TRIP / 4;
    let second = sim.add_host(sim[HUB].config());
    for (host, relay) in [(A, HUB), (B, second)] {
        sim.move_to_site(host, RandomisingNat);
        sim.register(host, relay, Service::Relay);
        sim.introduce_via(1 - host, host, &[relay]);
    }
    assert_eq!(ping(&mut sim, A, B), ROUND_TRIP * 4);

    // The Initiator's relay can take over.
    let gap = sim.longest_gap(A, B, secs(8), |sim| sim[second].up = false);
    assert!(gap < secs(3), "{gap:?}");
    assert_eq!(sim.status(A, B).unwrap().path.remote, sim[HUB].socket());
}

#[test]
fn data_waits_for_no_checks_where_the_exchange_was_direct_or_the_peer_is_the_relay() {
    let direct_round_trip = ROUND_TRIP / 2;
    let mut sim = registered(1, [RandomisingNat, Open]);
    sim.introduce(A, B, |_| {});
    assert_eq!(ping(&mut sim, A, B), direct_round_trip * 4);
    assert_eq!(sim.status(A, B).unwrap().path_reason, PathReason::OwnAddress);
    assert_eq!(ping(&mut sim, A, HUB), direct_round_trip);
    sim.run_for(secs(10));
    assert_eq!([A, B].map(|host| moves(&sim, host)), [[], []]);
}

#[test]
fn a_rekey_straight_after_r2_passes_the_relay_and_its_keys_carry_data() {
    let mut sim = registered(1, [Open; 2]).classical();
    confine(&mut sim, &[A, B]);
    let start = sim.now;
    sim.connect(A, B);
    assert!(sim.run_until(secs(1), |sim| sim.status(A, B).is_some()));
    sim.rekey(A, B, true);
    assert!(
        sim.run_until(secs(1), |sim| sim[A].count(|it| matches!(it, Event::Rekeyed { .. })) > 0)
    );
    ping(&mut sim, A, B);
    // The relay must also acknowledge the new SPIs, which takes half a round trip.
    assert_eq!(sim.now - start, ROUND_TRIP * 9 / 2);
}

#[test]
fn if_either_host_or_the_relay_lacks_the_extension_no_esp_goes_before_the_nomination() {
    for lacking in [A, B, HUB] {
        for sites @ [a, b] in [[PreservingNat; 2], [RandomisingNat; 2]] {
            let mut sim = registered(1, sites);
            sim.reconfigure(lacking, |config| config.relay_first = false);
            [A, B].into_iter().for_each(|host| sim.reboot(host));
            sim.run_for(secs(1));
            sim.network.log.clear();
            ping(&mut sim, A, B);
            assert_eq!(are_relayed(&sim), [!a.has_direct_path(b); 2]);

            let log = &sim.network.log;
            let nomination = log.iter().position(|it| has(it, ParamType::NOMINATE)).unwrap();
            assert!(log[..nomination].iter().all(|it| it.is_control));
            let marked = log.iter().filter(|it| has(it, ParamType::RELAY_FIRST));
            let kinds: Vec<_> = marked.filter_map(Datagram::kind).collect();
            assert_eq!(kinds, vec![PacketType::I2; if lacking == A { 0 } else { 2 }]);
        }
    }
}

#[test]
fn a_lost_permission_delays_r2_and_loses_no_data() {
    let mut sim = registered(1, [RandomisingNat; 2]);
    sim.network.lose_nth(0, |it| has(it, ParamType::PEER_PERMISSION));
    assert!((ROUND_TRIP * 5..ROUND_TRIP * 7).contains(&ping(&mut sim, A, B)));
    assert_eq!(sim[HUB].drops, []);
}

#[test]
fn no_message_is_lost_on_the_way_to_the_direct_path_despite_reordering_and_lost_signalling() {
    for seed in 0..crate::seeds(20) {
        let mut sim = registered(seed, [PreservingNat, Firewall]);
        sim.network.faults = Faults { loss: 0.0, duplication: 0.05, jitter: millis(30) };
        let mut random = sim.random.fork();
        sim.network.filter =
            Some(Box::new(move |it| it.kind() != Some(PacketType::UPDATE) || random.f64() > 0.15));
        sim.establish(A, B);
        let mut sent = 0;
        while are_relayed(&sim) != [false; 2] {
            sent += stream(&mut sim, millis(500), millis(10));
            assert!(sent < 6000, "seed {seed}");
        }
        sim.run_for(secs(1));
        assert_eq!([A, B].map(|host| sim[host].delivered.len()), [sent; 2], "seed {seed}");
    }
}

#[test]
fn thousands_of_packets_that_the_direct_path_overtakes_still_arrive() {
    let mut sim = registered(1, [Open; 2]).classical();
    let far = Shape { round_trip: millis(300), ..Shape::default() };
    sim.network.links.push(Link::new(sim[HUB].socket().ip(), far));
    sim.connect(A, B);
    assert!(sim.run_until(secs(5), |sim| sim.status(A, B).is_some()));
    let start = sim.now;
    while sim.now - start < millis(600) {
        (0..10).for_each(|_| _ = sim.send(A, B));
        sim.run_for(millis(1));
    }
    sim.run_for(secs(1));
    let mut newest = 0;
    let lags = sim[B].delivered.iter().map(|&number| {
        newest = newest.max(number);
        newest - number
    });
    assert!(lags.max() > Some(3000));
    assert_eq!(sim[B].delivered.len(), 6000);
}

#[test]
fn after_a_move_data_takes_the_relay_until_a_direct_path_works() {
    for mover in [A, B] {
        for target in [PreservingNat, RandomisingNat] {
            let mut sim = settled([PreservingNat; 2]);
            sim[1 - mover].events.clear();
            let gap = sim.longest_gap(A, B, secs(3), |sim| sim.move_to_site(mover, target));
            let causes = [MoveCause::Peer, MoveCause::Preference];
            let count = if target == RandomisingNat { 1 } else { 2 };
            assert_eq!(moves(&sim, 1 - mover), causes[..count], "{mover} to {target:?}");
            assert!(gap <= ROUND_TRIP * 6, "{mover} to {target:?}: {gap:?}");
            assert_eq!(are_relayed(&sim), [target == RandomisingNat; 2]);
        }
    }
}

#[test]
fn a_stream_outlasts_the_loss_of_all_but_the_relay_and_returns_to_the_direct_path() {
    for confined in [&[A][..], &[B], &[A, B]] {
        for (from, to) in [(A, B), (B, A)] {
            let mut sim = Sim::via_hub(1, Service::Relay, [Open; 2]);
            sim.network.latency = ROUND_TRIP / 4;
            sim.establish(A, B);
            sim.run_for(secs(5));
            let gap = sim.longest_gap(from, to, secs(6), |sim| confine(sim, confined));
            assert!(gap < secs(2), "{confined:?}, from {from}: {gap:?}");
            assert_eq!(are_relayed(&sim), [true; 2]);

            let (sent, before) = (500, sim[to].delivered.len());
            sim.longest_gap(from, to, secs(10), |sim| sim.network.filter = None);
            assert_eq!(are_relayed(&sim), [false; 2]);
            assert!(sim[to].delivered.len() >= before + sent);
        }
    }
}

#[test]
fn a_new_mapping_at_the_relay_is_mended_at_any_point_of_a_search() {
    for (nat, offset) in (0..2).flat_map(|nat| (0..8).map(move |step| (nat, millis(step * 700)))) {
        for (from, to) in [(A, B), (B, A)] {
            let mut sim = registered(1, [RandomisingNat; 2]);
            ping(&mut sim, A, B);
            stream(&mut sim, offset, millis(100));
            let gap = sim.longest_gap(from, to, secs(5), |sim| sim.network.nats[nat].rebind());
            assert!(gap < secs(3), "NAT {nat} after {offset:?}, from {from}: {gap:?}");
        }
    }
}

#[test]
fn a_silence_stays_the_cause_of_a_move_when_it_reveals_a_new_mapping() {
    let mut sim = settled([RandomisingNat, Open]);
    sim[A].events.clear();
    sim.longest_gap(A, B, secs(5), |sim| {
        sim.network.nats[0].rebind();
        confine(sim, &[B]);
    });
    assert_eq!(moves(&sim, A), [MoveCause::Silence]);
}

#[test]
fn each_host_says_why_its_data_is_relayed() {
    use RelayCause::{BothNats, Checking, NoAnswer, OwnNat, PeerNat};
    for (sites, expected) in [
        ([RandomisingNat; 2], [BothNats; 2]),
        ([RandomisingNat, PreservingNat], [OwnNat, PeerNat]),
        ([Firewall, RandomisingNat], [PeerNat, OwnNat]),
        ([Open; 2], [NoAnswer; 2]),
    ] {
        let mut sim = registered(1, sites);
        if sites == [Open; 2] {
            confine(&mut sim, &[A]);
        }
        ping(&mut sim, A, B);
        assert_eq!(causes(&sim), [Some(Checking); 2]);
        sim.run_for(secs(4));
        // The searches that follow do not hide the reason.
        for _ in 0..40 {
            assert_eq!(causes(&sim), expected.map(Some), "{sites:?}");
            stream(&mut sim, millis(500), millis(500));
        }
    }
}

#[test]
fn the_reason_is_put_in_words() {
    let words = |sim: &Sim| sim.status(A, B).unwrap().path_reason.to_string();
    let mut sim = registered(1, [RandomisingNat, PreservingNat]);
    ping(&mut sim, A, B);
    assert_eq!(words(&sim), "the checks for a direct path are still running");
    sim.run_for(secs(4));
    assert_eq!(
        words(&sim),
        "no direct path answered (2 tried), and our NAT changes ports; the search goes on under traffic"
    );
}

#[test]
fn hosts_that_share_no_ip_version_are_relayed_and_say_so() {
    let mut sim = Sim::with_hub(1);
    sim.set_addresses(HUB, &["198.18.0.3", "2001:db8::3"]);
    sim.set_addresses(A, &["2001:db8::1"]);
    let at_ipv6 = vec!["[2001:db8::3]:10500".parse().unwrap()];
    sim.introduce(A, HUB, |hub| {
        (hub.addresses, hub.register) = (at_ipv6.clone(), Some(Service::Relay))
    });
    sim.introduce(A, B, |peer| (peer.addresses, peer.servers) = (vec![], at_ipv6));
    sim.register(B, HUB, Service::Relay);
    sim.introduce_via(B, A, &[HUB]);
    sim.run_for(secs(1));
    assert_eq!(ping(&mut sim, A, B), sim.network.latency * 4 * 4);
    sim.run_for(secs(4));
    assert_eq!(causes(&sim), [Some(RelayCause::NoRoute); 2]);
}
