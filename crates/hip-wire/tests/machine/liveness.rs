use std::time::Duration;

use hip_testkit::sim::{A, B, HUB, Sim, Site, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::{EchoRequestSigned, EspInfo, HostId, Seq};
use hip_wire::*;

/// Sends once a second until a message arrives.
fn time_to_deliver(sim: &mut Sim, from: usize, to: usize) -> Duration {
    let (start, before) = (sim.now, sim[to].delivered.len());
    while sim[to].delivered.len() == before {
        assert!(sim.now - start < secs(60));
        sim.send(from, to);
        sim.run_until(secs(1), |sim| sim[to].delivered.len() > before);
    }
    sim.now - start
}

#[test]
fn a_rebooted_peer_is_reached_within_15_seconds_in_either_role() {
    for (survivor, rebooted) in [(A, B), (B, A)] {
        let mut sim = Sim::pair(1);
        sim.introduce(B, A, |peer| peer.addresses.clear());
        sim.establish(A, B);
        assert!(sim.traffic_flows(A, B, secs(1)));
        sim.reboot(rebooted);
        assert!(time_to_deliver(&mut sim, survivor, rebooted) <= secs(15));
        assert_eq!(sim[survivor].inbound_sas(), 1);
    }
}

/// The peer is sought after 11 s of unanswered data, and counts as silent after 29 s.
#[test]
fn a_silent_peer_is_sought_on_every_path_long_before_it_is_given_up() {
    let mut sim = Sim::pair(1);
    let elsewhere = "203.0.113.9:10500".parse().unwrap();
    sim.introduce(A, B, |peer| peer.addresses.push(elsewhere));
    sim.establish(A, B);
    sim.set_addresses(B, &[]);
    sim.reboot(B);
    sim.set_addresses(B, &["203.0.113.9"]);
    assert!(time_to_deliver(&mut sim, A, B) <= secs(9));

    // An uplink that comes up meanwhile is tried at once, even if it is no better.
    let mut sim = Sim::connected(1);
    let dead = sim[A].socket().ip();
    sim.network.lose_all(move |datagram| datagram.source.ip() == dead);
    sim.send(A, B);
    sim.run_for(secs(15));
    sim.set_sources(A, &[(&dead.to_string(), 0), ("203.0.113.9", -1)]);
    assert!(time_to_deliver(&mut sim, A, B) < secs(2));

    let mut sim = Sim::connected(1);
    sim[B].up = false;
    sim.send(A, B);
    assert!(!sim.run_until(secs(28), |sim| sim.status(A, B).is_none()));
    assert!(sim.run_until(secs(2), |sim| sim.status(A, B).is_none()));
}

#[test]
fn a_rebooted_peer_that_speaks_first_replaces_the_association_at_once() {
    let mut sim = Sim::connected_classically(2);
    sim.rekey(A, B, false);
    sim.run_for(secs(1));
    sim.reboot(B);
    assert!(time_to_deliver(&mut sim, B, A) < millis(50));
    sim.rekey(A, B, false);
    let update = sim.network.log.pop().unwrap();
    assert_eq!(update.packet().unwrap().require(), Ok(Seq(0)));
}

#[test]
fn retries_go_on_for_ever_and_their_back_off_is_capped() {
    for downtime in [40, 100, 1000, 5003] {
        let mut sim = Sim::connected(downtime);
        sim[B].up = false;
        for _ in 0..downtime {
            sim.send(A, B);
            sim.run_for(secs(1));
        }
        assert!(sim.network.sent(PacketType::I1).len() < 10 + downtime as usize / 2);
        assert!(!sim[A].unreachable.is_empty());
        sim.reboot(B);
        assert!(time_to_deliver(&mut sim, A, B) <= secs(15));
    }
}

#[test]
fn a_one_way_stream_is_acknowledged_with_dummies() {
    let mut sim = Sim::connected(3);
    sim.network.log.clear();
    assert!(sim.longest_gap(A, B, secs(60), |_| {}) <= millis(20));
    let (from_b, log) = (sim[B].socket(), &sim.network.log);
    assert!((45..=50).contains(&log.iter().filter(|it| it.source == from_b).count()));
    assert!(log.iter().all(|datagram| !datagram.is_control));
}

#[test]
fn a_one_way_stream_is_probed_and_is_no_failure() {
    let mut sim = Sim::connected_classically(3);
    // As from a stack that acknowledges no data.
    let from_b = sim[B].socket();
    sim.network.lose_all(move |datagram| !datagram.is_control && datagram.source == from_b);
    for _ in 0..60 {
        sim.send(A, B);
        sim.run_for(secs(1));
    }
    assert_eq!((sim[B].delivered.len(), sim.network.sent(PacketType::I1).len()), (60, 1));
    let probe = sim.network.sent(PacketType::UPDATE).remove(0);
    let probe = probe.packet().unwrap();
    let EspInfo { old_spi, new_spi, .. } = probe.require().unwrap();
    assert!(
        old_spi == new_spi
            && probe.require::<EchoRequestSigned<'_>>().is_ok()
            && probe.require::<HostId<'_>>().is_ok()
    );
}

#[test]
fn a_hidden_identity_stays_out_of_probes() {
    let mut sim = Sim::pair(4);
    sim.reconfigure(A, |config| config.encrypt_identity = true);
    sim.network.lose_all(|datagram| !datagram.is_control);
    sim.send(A, B);
    sim.run_for(secs(10));
    sim.send(B, A);
    sim.run_for(secs(10));
    let from_a: Vec<_> = sim
        .network
        .log
        .iter()
        .filter_map(|d| d.packet())
        .filter(|p| p.sender() == sim[A].hit)
        .collect();
    assert!(from_a.len() >= 4);
    assert!(from_a.iter().all(|packet| packet.get::<HostId<'_>>() == Ok(None)));
}

#[test]
fn a_peer_that_was_only_out_of_reach_keeps_its_keys() {
    let mut sim = Sim::pair(5).classical();
    sim.introduce(B, A, |peer| peer.addresses.clear());
    sim.establish(A, B);
    sim.network.lose_all(|_| true);
    sim.send(B, A);
    sim.run_for(secs(300));
    assert!(sim.status(B, A).is_none());
    sim.network.filter = None;
    assert!(time_to_deliver(&mut sim, A, B) < millis(10));
    assert!(sim.traffic_flows(A, B, millis(10)));
    assert_eq!(sim.network.sent(PacketType::I2).len(), 1);
}

#[test]
fn word_of_lost_state_speeds_recovery_and_false_word_does_no_harm() {
    let mut sim = Sim::connected_classically(6);
    for _ in 0..100 {
        sim.command(A, B, |endpoint, now, hit| endpoint.handle_hint(now, hit, Hint::StateLost));
        sim.run_for(millis(100));
    }
    assert!(sim.agree(A, B) && sim.network.sent(PacketType::UPDATE).len() <= 10);
    sim.reboot(B);
    sim.command(A, B, |endpoint, now, hit| endpoint.handle_hint(now, hit, Hint::StateLost));
    assert!(sim.run_until(secs(3), |sim| sim.agree(A, B)));
}

#[test]
fn a_persistent_peer_is_dialled_at_start_and_for_ever() {
    let mut sim = Sim::pair(7);
    sim.introduce(B, A, |peer| peer.addresses.clear());
    sim[B].up = false;
    sim.introduce(A, B, |peer| peer.persistent = true);
    sim.run_for(secs(3600));
    sim[B].up = true;
    assert!(sim.run_until(secs(15), |sim| sim.agree(A, B)));

    sim.run_for(secs(3 * 3600));
    assert_eq!(sim.network.sent(PacketType::I2).len(), 1);
    sim.command(B, A, Endpoint::close).unwrap();
    assert!(sim.run_until(secs(2), |sim| sim.agree(A, B)));
    sim.reboot(B);
    assert!(sim.run_until(secs(440), |sim| sim.agree(A, B)));
}

#[test]
fn keepalives_go_from_the_initiator_over_udp_from_a_private_address_or_where_asked_for() {
    let every_25 =
        |private: bool, transport: Transport, keepalive: Keepalive| {
            let mut sim = Sim::pair(8);
            if private {
                sim.set_addresses(A, &["192.168.1.2"]);
            }
            sim.introduce(A, B, |peer| (peer.transport, peer.keepalive) = (transport, keepalive));
            sim.establish(A, B);
            sim.network.log.clear();
            sim.run_for(secs(260));
            assert!(sim.network.log.iter().all(
                |datagram| !datagram.is_control && datagram.source.ip() == sim[A].socket().ip()
            ));
            sim.network.log.len()
        };
    assert_eq!(every_25(false, Transport::Udp, Keepalive::Auto), 10);
    assert_eq!(every_25(false, Transport::Raw, Keepalive::Auto), 0);
    assert_eq!(every_25(true, Transport::Raw, Keepalive::Auto), 10);
    assert_eq!(every_25(true, Transport::Udp, Keepalive::Off), 0);
    assert_eq!(every_25(false, Transport::Udp, Keepalive::Every(secs(50))), 5);
}

#[test]
fn a_public_address_behind_a_stateful_firewall_stays_reachable() {
    let mut initiator = Sim::pair(8);
    initiator.move_to_site(A, Site::Firewall);
    initiator.establish(A, B);
    let mut mover = Sim::connected(8);
    mover.move_to_site(B, Site::Firewall);
    for (mut sim, inside, outside) in [(initiator, A, B), (mover, B, A)] {
        sim.run_for(secs(600));
        assert!(time_to_deliver(&mut sim, outside, inside) < millis(10));
    }
}

#[test]
fn an_idle_endpoint_has_no_timer() {
    let sim = Sim::pair(9);
    assert_eq!(sim[A].endpoint.poll_timeout(), None);
}

fn persistent(seed: u64) -> Sim {
    let mut sim = Sim::pair(seed).with_full_data_path();
    sim.introduce(B, A, |peer| peer.addresses.clear());
    sim.introduce(A, B, |peer| peer.persistent = true);
    assert!(sim.run_until(secs(1), |sim| sim.agree(A, B)));
    sim
}

#[test]
fn an_idle_persistent_client_is_back_within_a_minute_of_its_hubs_crash() {
    for (idle, latency) in (0..110).flat_map(|idle| [(idle, 1), (idle, 60)]) {
        let mut sim = persistent(idle);
        sim.network.latency = millis(latency);
        if idle % 2 == 1 {
            sim.send(B, A);
        }
        sim.run_for(secs(idle));
        sim.reboot(B);
        assert!(sim.run_until(secs(60), |sim| sim.agree(A, B)), "after {idle} s");
    }
}

#[test]
fn an_idle_persistent_association_costs_under_six_bytes_a_second() {
    let mut sim = persistent(1);
    sim.network.log.clear();
    sim.run_for(secs(3000));
    let bytes: usize = sim.network.log.iter().map(|datagram| datagram.ip_len()).sum();
    assert!(bytes < 6 * 3000, "{bytes}");
}

#[test]
fn a_hub_gives_up_on_a_silent_client_in_about_two_minutes_and_keeps_when_it_heard_it() {
    for (service, idle) in [None, Some(Service::Relay), Some(Service::Rendezvous)]
        .into_iter()
        .flat_map(|service| [30, 77, 96, 500].map(|idle| (service, idle)))
    {
        let mut sim = Sim::with_hub(idle);
        sim.introduce(HUB, A, |peer| peer.addresses.clear());
        sim.introduce(A, HUB, |peer| (peer.persistent, peer.register) = (true, service));
        sim.run_for(secs(idle));
        let cut_at = sim.now;
        sim[A].up = false;
        assert!(sim.run_until(secs(125), |sim| sim.status(HUB, A).is_none()), "{service:?} {idle}");
        sim.run_for(secs(3000));
        let last_heard = sim[HUB].endpoint.last_heard(sim[A].hit).unwrap();
        assert!(last_heard <= cut_at && cut_at - last_heard <= secs(97));
        assert_eq!(sim.state(HUB, A), State::Unassociated);
    }
}

#[test]
fn a_late_answer_revives_a_peer_and_teaches_the_round_trip_but_its_replay_does_neither() {
    let mut sim = Sim::connected(1);
    sim.network.latency = secs(4);
    sim.network.lose_all(|datagram| datagram.kind() != Some(PacketType::UPDATE));
    sim.command(A, B, |endpoint, now, hit| endpoint.handle_hint(now, hit, Hint::StateLost));
    assert!(sim.run_until(secs(3), |sim| sim.status(A, B).is_none()));
    sim.run_for(secs(10));
    assert!(sim.status(A, B).unwrap().round_trip >= secs(6));

    let ack = sim.network.sent(PacketType::UPDATE).pop().unwrap();
    let heard = sim[A].endpoint.last_heard(sim[B].hit);
    assert_eq!(sim.deliver(ack), Err(DropReason::Replayed));
    assert_eq!(sim[A].endpoint.last_heard(sim[B].hit), heard);
}

#[test]
fn a_close_counts_as_the_last_that_was_heard() {
    let mut sim = Sim::connected(1);
    sim.run_for(secs(10));
    sim.command(A, B, Endpoint::close).unwrap();
    assert!(sim.run_until(secs(1), |sim| sim.state(B, A) == State::Closed));
    assert_eq!(sim[B].endpoint.last_heard(sim[A].hit), Some(sim.now));
}

#[test]
fn a_dummy_that_ends_an_idle_probe_starts_no_chain_of_probes() {
    let mut sim = persistent(2);
    sim.network.latency = millis(900);
    sim.introduce(B, A, |peer| peer.keepalive = Keepalive::Every(secs(1)));
    sim.run_for(secs(600));
    assert!(sim.network.sent(PacketType::UPDATE).len() < 30);
}

#[test]
fn an_exchange_beside_an_association_ends_with_it() {
    let mut sim = Sim::pair(3);
    sim.network.latency = millis(100);
    sim.establish(A, B);
    let from_a = sim[A].socket();
    sim.network.lose_all(move |datagram| datagram.source == from_a);
    sim.send(A, B);
    sim.run_for(secs(15));
    assert!(sim.status(A, B).is_some() && sim.network.sent(PacketType::I1).len() > 1);
    sim.command(B, A, Endpoint::close).unwrap();
    sim.run_for(secs(200));
    assert_eq!(sim[A].endpoint.poll_timeout(), None);
}

#[test]
fn a_replayed_ack_does_not_raise_the_round_trip() {
    let mut sim = Sim::connected(4);
    sim.network.lose_nth(0, |datagram| datagram.is_control);
    sim.command(A, B, |endpoint, now, hit| endpoint.handle_hint(now, hit, Hint::StateLost));
    sim.run_for(secs(50));
    let ack = sim.network.sent(PacketType::UPDATE).pop().unwrap();
    assert_eq!(sim.deliver(ack), Err(DropReason::Replayed));
    assert_eq!(sim.status(A, B).unwrap().round_trip, millis(10));
}
