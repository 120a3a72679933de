//! RFC 9028: every pair of sites connects, and directly where that can be done.

use std::time::Duration;

use hip_testkit::sim::Site::{Firewall, Open, PreservingNat, RandomisingNat};
use hip_testkit::sim::{A, B, Datagram, Faults, HUB, Link, Shape, Sim, Site, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::{CandidatePriority, LocatorSet, ParamType};
use hip_wire::{Endpoint, Event, Failure, MoveCause, PathReason, Service, State};

use crate::mobility::moves;

fn pairs() -> impl Iterator<Item = [Site; 2]> {
    Site::ALL.into_iter().flat_map(|a| Site::ALL.map(|b| [a, b]))
}

fn via_hub(seed: u64, sites: [Site; 2]) -> Sim {
    Sim::via_hub(seed, Service::Relay, sites)
}

fn connected(sites: [Site; 2]) -> Sim {
    let mut sim = via_hub(1, sites);
    sim.establish(A, B);
    sim.run_for(secs(3));
    sim
}

/// [`A`] lacks our extension, so data waits for each nomination.
fn by_the_rfc(sites: [Site; 2]) -> Sim {
    let mut sim = via_hub(1, sites);
    sim.reconfigure(A, |config| config.relay_first = false);
    sim
}

/// `None` unless both hosts say the same.
fn is_relayed(sim: &Sim) -> Option<bool> {
    let says = |host, peer| {
        Some(matches!(sim.status(host, peer)?.path_reason, PathReason::Relayed { .. }))
    };
    says(A, B).filter(|&relayed| says(B, A) == Some(relayed))
}

fn first_message_arrives(sim: &mut Sim, limit: Duration) -> bool {
    let message = sim.send(A, B);
    sim.run_until(limit, |sim| sim[B].delivered.contains(&message))
}

fn chat(sim: &mut Sim, seconds: u64) {
    for _ in 0..seconds * 2 {
        sim.send(A, B);
        sim.send(B, A);
        sim.run_for(millis(500));
    }
}

/// Those between [`A`] and [`B`].
fn exchanges(sim: &Sim) -> usize {
    let b = sim[B].hit;
    sim[A].count(|event| match *event {
        // The KEM's secret is longer.
        Event::SharedSecret { initiator, responder, ref kij, .. } => {
            [initiator, responder].contains(&b) && kij.expose().len() == 32
        }
        _ => false,
    })
}

#[test]
fn by_the_rfc_every_pair_of_sites_delivers_the_first_message_on_the_best_path() {
    for sites @ [a, b] in pairs() {
        let (mut sim, is_direct) = (by_the_rfc(sites), a.has_direct_path(b));
        assert!(
            first_message_arrives(&mut sim, millis(if is_direct { 250 } else { 850 })),
            "{sites:?}"
        );
        assert!(sim.traffic_flows(A, B, millis(30)), "{sites:?}");
        assert_eq!(is_relayed(&sim), Some(!is_direct), "{sites:?}");
        let hub = sim[HUB].socket().ip();
        sim.network.log.clear();
        sim.traffic_flows(A, B, millis(30));
        let passes_hub = |esp: &Datagram| !esp.is_control && esp.source.ip() == hub;
        assert_eq!(sim.network.log.iter().any(passes_hub), !is_direct, "{sites:?}");
    }
}

#[test]
fn every_pair_of_sites_ends_on_the_best_path_despite_loss() {
    for (sites @ [a, b], seed) in pairs().flat_map(|sites| (0..10).map(move |seed| (sites, seed))) {
        let mut sim = via_hub(seed, sites);
        sim.reconfigure(A, |config| config.relay_first = seed % 3 != 0);
        sim.network.faults = Faults { loss: 0.15, duplication: 0.05, jitter: millis(30) };
        let is_done = (0..120).any(|_| {
            chat(&mut sim, 1);
            is_relayed(&sim) == Some(!a.has_direct_path(b)) && !sim[A].delivered.is_empty()
        });
        assert!(is_done, "{sites:?} {seed}");
    }
}

#[test]
fn an_initiator_without_a_relay_of_its_own_does_as_well() {
    for sites @ [a, b] in pairs() {
        let mut sim = via_hub(1, sites);
        sim.command(A, HUB, Endpoint::remove_peer);
        sim.run_for(secs(1));
        assert!(first_message_arrives(&mut sim, secs(1)), "{sites:?}");
        sim.run_for(secs(300));
        assert_eq!(is_relayed(&sim), Some(!a.has_direct_path(b)), "{sites:?}");

        sim.move_to_site(B, RandomisingNat);
        sim.run_for(secs(2));
        assert!(sim.traffic_flows(A, B, millis(30)) && exchanges(&sim) == 1, "{sites:?}");
    }
}

#[test]
fn two_hosts_behind_one_nat_without_hairpinning_meet_on_the_lan() {
    let mut sim = via_hub(1, [PreservingNat, Open]);
    sim.network.nats[0].inside.push("192.168.1.3".parse().unwrap());
    sim.set_addresses(B, &["192.168.1.3"]);
    sim.run_for(secs(1));
    sim.establish(A, B);
    sim.run_for(secs(1));
    let status = sim.status(A, B).unwrap();
    assert_eq!((status.path_reason, status.path.remote), (PathReason::OwnAddress, sim[B].socket()));
}

#[test]
fn both_hosts_may_begin_at_once() {
    for sites in pairs() {
        assert!(via_hub(1, sites).traffic_flows(A, B, secs(1)), "{sites:?}");
    }
}

#[test]
fn candidates_are_encrypted_and_checks_are_paced() {
    let sim = connected([RandomisingNat; 2]);
    let packets =
        || sim.network.log.iter().filter_map(|datagram| Some((datagram, datagram.packet()?)));
    assert!(packets().all(|(_, packet)| packet.get::<LocatorSet<'_>>() == Ok(None)));
    let checks = packets().filter(|(datagram, packet)| {
        datagram.source == sim[B].socket() && packet.require::<CandidatePriority>().is_ok()
    });
    let times: Vec<_> = checks.map(|(datagram, _)| datagram.sent_at).collect();
    assert!(times.len() >= 3 && times.windows(2).all(|pair| pair[1] - pair[0] >= millis(20)));
}

#[test]
fn a_check_that_overtakes_r2_is_not_lost() {
    let mut sim = by_the_rfc([Open, RandomisingNat]);
    let b = sim[B].hit;
    sim.network.lose_nth(1, move |datagram| {
        datagram
            .packet()
            .is_some_and(|packet| (packet.kind(), packet.sender()) == (PacketType::R2, b))
    });
    assert!(first_message_arrives(&mut sim, millis(600)));
    assert_eq!(is_relayed(&sim), Some(false));
}

#[test]
fn an_idle_pair_stays_reachable_through_its_nats() {
    for sites in [[PreservingNat; 2], [Firewall; 2], [RandomisingNat; 2]] {
        let mut sim = connected(sites);
        sim.run_for(secs(800));
        assert!(sim.traffic_flows(A, B, millis(30)), "{sites:?}");
        assert_eq!(sim[HUB].drops, []);
    }
}

#[test]
fn either_host_moves_between_any_sites_with_the_same_keys() {
    for (sites @ [_, staying], target) in
        pairs().flat_map(|sites| Site::ALL.map(|target| (sites, target)))
    {
        for mover in [A, B] {
            let mut sim = connected(if mover == A { sites } else { [sites[1], sites[0]] });
            let gap = sim.longest_gap(A, B, secs(3), |sim| sim.move_to_site(mover, target));
            let case = format!("{sites:?} to {target:?}, host {mover}: {gap:?}");
            assert!(gap < millis(500), "{case}");
            assert_eq!(
                (is_relayed(&sim), exchanges(&sim)),
                (Some(!target.has_direct_path(staying)), 1),
                "{case}"
            );
        }
    }
}

#[test]
fn both_hosts_move_at_once() {
    for [a, b] in pairs() {
        let mut sim = connected([PreservingNat; 2]);
        let gap = sim.longest_gap(B, A, secs(4), |sim| {
            [(A, a), (B, b)].into_iter().for_each(|(host, site)| sim.move_to_site(host, site))
        });
        assert!(gap < secs(1), "{a:?} {b:?} {gap:?}");
        assert_eq!((is_relayed(&sim), exchanges(&sim)), (Some(!a.has_direct_path(b)), 1));
    }
}

#[test]
fn a_silent_direct_path_gives_way_to_the_relay_until_it_works_again() {
    let mut sim = connected([Open; 2]);
    let hub = sim[HUB].socket().ip();
    let gap = sim.longest_gap(A, B, secs(6), |sim| {
        sim.network.lose_all(move |datagram| {
            ![datagram.source.ip(), datagram.destination.ip()].contains(&hub)
        })
    });
    assert!(gap < secs(2), "{gap:?}");
    chat(&mut sim, 200);
    assert_eq!(is_relayed(&sim), Some(true));

    sim.network.filter = None;
    assert!(sim.longest_gap(A, B, secs(65), |_| {}) <= millis(40));
    assert_eq!((is_relayed(&sim), exchanges(&sim)), (Some(false), 1));
}

#[test]
fn a_new_mapping_on_either_side_is_mended() {
    for (sites, nat) in
        [([RandomisingNat; 2], 0), ([RandomisingNat; 2], 1), ([Open, RandomisingNat], 0)]
    {
        for (from, to) in [(A, B), (B, A)] {
            let mut sim = connected(sites);
            let gap = sim.longest_gap(from, to, secs(8), |sim| sim.network.nats[nat].rebind());
            assert!(gap < secs(3), "{sites:?} {nat} {from}: {gap:?}");
            assert!(sim.traffic_flows(A, B, millis(30)) && exchanges(&sim) == 1);
        }
    }
}

#[test]
fn a_relayed_pair_rekeys_and_outlasts_its_permissions_without_losing_a_message() {
    let mut sim = connected([RandomisingNat; 2]);
    for (host, peer) in [(A, B), (B, A)] {
        for (from, to) in [(A, B), (B, A)] {
            sim.longest_gap(from, to, secs(2), |sim| sim.rekey(host, peer, true));
        }
    }
    chat(&mut sim, 700);
    assert_eq!([sim[A].delivered.len(), sim[B].delivered.len()], [1600; 2]);
    assert_eq!(sim[A].count(|event| matches!(event, Event::Rekeyed { .. })), 4);
}

#[test]
fn a_relayed_pair_goes_on_after_the_relay_has_crashed() {
    let mut sim = connected([RandomisingNat; 2]);
    let gap = sim.longest_gap(A, B, secs(30), |sim| sim.reboot(HUB));
    assert!(gap < secs(13), "{gap:?}");
    assert!(sim.traffic_flows(A, B, millis(30)));
}

#[test]
fn a_direct_pair_does_not_notice_that_the_relay_is_gone() {
    let mut sim = connected([PreservingNat; 2]);
    assert!(sim.longest_gap(A, B, secs(200), |sim| sim[HUB].up = false) <= millis(40));
}

#[test]
fn without_a_data_relay_a_hopeless_pair_fails_with_that_reason_and_sends_no_esp() {
    let mut sim = Sim::with_hub(1);
    sim.reconfigure(HUB, |config| config.relay_ports.clear());
    for host in [A, B] {
        sim.move_to_site(host, RandomisingNat);
        sim.register(host, HUB, Service::Relay);
    }
    sim.introduce_via(A, B, &[HUB]);
    sim.introduce_via(B, A, &[HUB]);
    sim.network.log.clear();
    let message = sim.send(A, B);
    sim.run_for(secs(9));
    assert_eq!(sim[A].unreachable, [message]);
    assert_eq!(
        sim[A].count(|event| matches!(event, Event::Failed { failure: Failure::NoPath, .. })),
        1
    );
    assert!(sim.network.log.iter().all(|datagram| datagram.is_control));
}

#[test]
fn close_takes_the_relay_when_the_direct_path_is_dead() {
    let mut sim = connected([Open; 2]);
    let b = sim[B].socket();
    let a = sim[A].socket();
    sim.network.lose_all(move |datagram| (datagram.source, datagram.destination) == (a, b));
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(1));
    assert_eq!(sim.state(B, A), State::Closed);
    assert_eq!(
        sim[A].count(|event| matches!(event, Event::CloseFinished { acknowledged: true, .. })),
        1
    );
}

#[test]
fn random_moves_rekeys_and_crashes_end_on_the_best_path() {
    for seed in 0..crate::seeds(150) {
        let mut sim = via_hub(seed, [RandomisingNat; 2]);
        sim.reconfigure(A, |config| config.relay_first = seed % 3 != 0);
        let mut sites = [RandomisingNat; 2];
        let loss = sim.random.f64() * 0.3;
        sim.network.faults =
            Faults { loss, duplication: 0.1, jitter: millis(sim.random.u64(0..200)) };
        for _ in 0..20 {
            let host = sim.random.usize(0..2);
            match sim.random.u8(0..20) {
                0 => sim.reboot(host),
                1 => sim.reboot(HUB),
                2 => _ = sim.command(host, 1 - host, Endpoint::close),
                3..6 => {
                    _ = sim.command(host, 1 - host, |endpoint, now, hit| {
                        endpoint.rekey(now, hit, true)
                    })
                }
                6..11 => {
                    sites[host] = sim.random.choice(Site::ALL).unwrap();
                    sim.move_to_site(host, sites[host]);
                }
                11 => sim.network.nats.iter_mut().for_each(|nat| nat.rebind()),
                _ => _ = sim.send(host, 1 - host),
            }
            let longest = [10, 500, 8000][sim.random.usize(0..3)];
            let pause = sim.random.u64(0..longest);
            sim.run_for(millis(pause));
        }
        sim.network.faults = Faults::default();
        chat(&mut sim, 100);
        assert!(sim.traffic_flows(A, B, millis(30)) && sim.agree(A, B), "seed {seed}");
        assert_eq!(is_relayed(&sim), Some(!sites[A].has_direct_path(sites[B])), "seed {seed}");
    }
}

#[test]
fn an_idle_relayed_pair_goes_on_after_the_relay_has_crashed() {
    for sites in
        [[PreservingNat, RandomisingNat], [RandomisingNat, PreservingNat], [RandomisingNat; 2]]
    {
        let mut sim = connected(sites);
        sim.reboot(HUB);
        sim.run_for(secs(40));
        assert!(sim.traffic_flows(A, B, millis(100)), "{sites:?}");
    }
}

#[test]
fn data_for_a_replaced_association_waits_for_its_new_path() {
    let mut sim = connected([Open; 2]);
    let old = sim[A].socket();
    sim[A].up = false;
    sim.move_to_site(A, RandomisingNat);
    sim.reboot(A);
    sim.run_for(secs(1));
    sim.network.log.clear();
    sim.connect(A, B);
    assert!(sim.run_until(secs(1), |sim| sim.state(B, A) == State::R2Sent));
    let message = sim.send(B, A);
    assert!(sim.run_until(secs(1), |sim| sim[A].delivered.contains(&message)));
    assert!(sim.network.log.iter().all(|it| it.is_control || it.destination != old));
}

/// [`A`] has no relay, so its keepalives keep open the way from that of [`B`].
fn idle_with_one_relay() -> Sim {
    let mut sim = by_the_rfc([RandomisingNat, PreservingNat]);
    sim.command(A, HUB, Endpoint::remove_peer);
    sim.run_for(secs(1));
    sim.establish(A, B);
    sim.run_for(secs(20));
    sim
}

fn last_keepalive(sim: &Sim) -> Datagram {
    let is_from_a = |notify: &Datagram| notify.source == sim[A].socket();
    sim.network.sent(PacketType::NOTIFY).into_iter().rfind(is_from_a).unwrap()
}

#[test]
fn a_replayed_keepalive_redirects_no_signalling_and_draws_few_packets() {
    let mut sim = idle_with_one_relay();
    let replay = Datagram { source: "192.0.2.66:7".parse().unwrap(), ..last_keepalive(&sim) };
    for _ in 0..50 {
        sim.deliver(replay.clone()).unwrap();
        sim.run_for(millis(100));
    }
    sim.run_for(secs(2));
    let drawn =
        |sim: &Sim| sim.network.log.iter().filter(|it| it.destination == replay.source).count();
    let before = drawn(&sim);
    assert!(before <= 18, "{before}");
    sim.move_to_site(B, RandomisingNat);
    sim.run_for(secs(1));
    assert_eq!(drawn(&sim), before);
    assert!(sim.traffic_flows(A, B, millis(30)));
}

#[test]
fn a_keepalive_through_a_new_mapping_is_checked_once_and_then_leads_the_signalling() {
    let mut sim = idle_with_one_relay();
    // The data path keeps quiet, so that only the keepalive can tell of the new mapping.
    sim.network.lose_all(|datagram| !datagram.is_control);
    sim.network.nats[0].rebind();
    sim.network.log.clear();
    sim.run_for(secs(50));
    let b = sim[B].hit;
    let updates = sim.network.sent(PacketType::UPDATE).into_iter();
    let for_b =
        updates.filter(|it| it.source == sim[A].socket() && it.packet().unwrap().receiver() == b);
    assert_eq!(for_b.count(), 1);

    sim.network.filter = None;
    sim.move_to_site(B, RandomisingNat);
    sim.run_for(secs(1));
    assert!(sim.traffic_flows(A, B, millis(30)) && exchanges(&sim) == 1);
}

#[test]
fn each_host_gives_the_true_cause_of_a_move() {
    use MoveCause::{Network, Peer, Preference, Relay};
    let causes = |sim: &Sim| [A, B].map(|host| moves(sim, host));
    let connected = |sites| {
        let mut sim = by_the_rfc(sites);
        sim.establish(A, B);
        sim
    };

    let mut sim = connected([RandomisingNat; 2]);
    sim.reconfigure(HUB, |config| config.relay_ports = (10601..10610).collect());
    sim.reboot(HUB);
    chat(&mut sim, 60);
    assert_eq!(causes(&sim), [[Relay], [Relay]]);

    let mut sim = connected([PreservingNat; 2]);
    sim.move_to_site(A, PreservingNat);
    chat(&mut sim, 10);
    assert_eq!(moves(&sim, B), [Peer]);
    assert_eq!(moves(&sim, A), [Network; 2], "one move each with the hub and with the peer");

    let mut sim = connected([RandomisingNat; 2]);
    sim.move_to_site(A, Open);
    chat(&mut sim, 10);
    assert_eq!(causes(&sim), [vec![Network; 2], vec![Preference]]);
}

#[test]
fn a_host_that_restarts_under_its_relayed_peers_traffic_is_soon_back() {
    let stream = |sim: &mut Sim, span, hosts: &[usize]| {
        let end = sim.now + span;
        while sim.now < end {
            hosts.iter().for_each(|&from| _ = sim.send(from, 1 - from));
            sim.run_for(millis(5));
        }
    };
    let mut stalls = Vec::new();
    for seed in 0..crate::seeds(20) {
        let mut sim = via_hub(seed, [RandomisingNat; 2]).with_full_data_path();
        sim.establish(A, B);
        for restart in 0..8 {
            let host = sim.random.usize(0..2);
            let [exit, downtime, start] =
                [50, 500, 300].map(|most| millis(sim.random.u64(0..most)));
            // While it exits, it may answer the I1 that its CLOSE has caused.
            sim.command(host, 1 - host, Endpoint::close).unwrap();
            stream(&mut sim, exit, &[1 - host]);
            sim[host].up = false;
            stream(&mut sim, downtime, &[1 - host]);
            sim.reboot(host);
            stream(&mut sim, start, &[1 - host]);
            stream(&mut sim, secs(3), &[A, B]);
            if !sim.agree(A, B) {
                stalls.push((seed, restart));
                break;
            }
        }
    }
    assert_eq!(stalls, []);
}

#[test]
fn a_valid_pair_is_kept_open_for_a_nomination_that_outlasts_a_nat_mapping() {
    let mut sim = by_the_rfc([RandomisingNat; 2]);
    let shape = Shape { round_trip: secs(10), ..Shape::default() };
    sim.network.links.push(Link::new(sim.network.nats[0].outside, shape));
    sim.connect(A, B);
    let nominates = |it: &Datagram| it.packet().is_some_and(|it| it.has(ParamType::NOMINATE));
    sim.network.lose_all(nominates);
    assert!(sim.run_until(secs(60), |sim| sim.network.log.iter().any(nominates)));
    sim.run_for(secs(31));
    sim.network.filter = None;
    assert!(sim.run_until(secs(30), |sim| sim.agree(A, B)));
    assert_eq!(exchanges(&sim), 1);
}

#[test]
fn a_lost_check_does_not_cost_a_relayed_pair_its_place() {
    let mut sim = by_the_rfc([RandomisingNat; 2]);
    sim.establish(A, B);
    chat(&mut sim, 1);
    let path = sim.status(A, B).unwrap().path;
    assert!(path.beyond.is_some());
    let (a, until) = (sim[A].hit, sim.now + millis(900));
    sim.network.lose_all(move |it| {
        let is_check = it.packet().is_some_and(|packet| {
            packet.sender() == a && packet.has(ParamType::CANDIDATE_PRIORITY)
        });
        is_check && it.destination == path.remote && it.sent_at < until
    });
    let address = sim[B].socket().ip().to_string();
    sim.set_addresses(B, &[&address, "2001:db8::9"]);
    chat(&mut sim, 5);
    assert_eq!([A, B].map(|host| moves(&sim, host)), [[], []]);
}
