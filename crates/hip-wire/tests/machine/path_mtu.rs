use hip_testkit::sim::{A, B, Datagram, Forger, HUB, Sim, Site, config, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::{Ack, EchoResponseSigned};
use hip_wire::*;

fn narrow(sim: &mut Sim, mtu: usize) {
    sim.network.lose_all(move |datagram| datagram.ip_len() > mtu);
}

/// Sends the longest packets that the path is thought to carry, and returns its MTU after that.
fn fill(sim: &mut Sim, seconds: u64) -> usize {
    let mtu = |sim: &Sim| usize::from(sim.status(A, B).unwrap().path_mtu);
    for _ in 0..seconds * 4 {
        sim.send_sized(A, B, mtu(sim) - 86);
        sim.send(B, A);
        sim.run_for(millis(250));
    }
    mtu(sim)
}

#[test]
fn probes_find_a_black_hole_to_within_eight_bytes() {
    for (seed, mtu) in (0..).zip([1124, 1500, 1495, 1492, 1280, 700, 600]) {
        let mut sim = Sim::pair(seed);
        sim.introduce(A, B, |peer| {
            peer.transport = if seed % 2 == 0 { Transport::Udp } else { Transport::Raw }
        });
        narrow(&mut sim, mtu);
        sim.establish(A, B);
        let found = fill(&mut sim, 5);
        assert!((mtu - 7..=mtu).contains(&found), "{found} for {mtu}");
        assert_eq!(sim.network.sent(PacketType::R2).len(), 1);
    }
}

#[test]
fn probes_have_their_length_with_any_signature() {
    let mut sim = Sim::new(1);
    for key in ["rsa2048.pem", "p256.pem"] {
        sim.add_host_as(&hip_testkit::key(key), config());
    }
    sim.introduce(A, B, |_| {});
    sim.introduce(B, A, |_| {});
    narrow(&mut sim, 1124);
    sim.establish(A, B);
    assert_eq!(fill(&mut sim, 5), 1120);
}

#[test]
fn the_mtu_follows_a_path_that_narrows_and_widens_under_traffic() {
    let mut sim = Sim::connected(2);
    assert_eq!(fill(&mut sim, 2), 1500);
    narrow(&mut sim, 1300);
    assert_eq!(fill(&mut sim, 20), 1296);
    assert_eq!(fill(&mut sim, 300), 1296);
    narrow(&mut sim, 1400);
    assert_eq!(fill(&mut sim, 150), 1400);
    sim.network.filter = None;
    assert_eq!(fill(&mut sim, 150), 1500);
}

#[test]
fn small_packets_cause_no_probe_and_an_outage_is_no_narrow_path() {
    let mut sim = Sim::connected_classically(3);
    assert!(sim.traffic_flows(A, B, secs(1)));
    assert!(sim.network.sent(PacketType::UPDATE).is_empty());
    narrow(&mut sim, 400);
    assert_eq!(fill(&mut sim, 10), 1500);
}

#[test]
fn icmp_lowers_the_mtu_within_bounds_and_a_move_starts_afresh() {
    let mut sim = Sim::connected(4);
    for (reported, expected) in [(9000, 1500), (1400, 1400), (1450, 1400), (68, 576)] {
        sim.command(A, B, |endpoint, now, hit| {
            endpoint.handle_hint(now, hit, Hint::TooBig(reported))
        });
        assert_eq!(sim.status(A, B).unwrap().path_mtu, expected);
    }
    sim.set_addresses(A, &["203.0.113.7"]);
    sim.run_for(secs(1));
    assert_eq!(sim.status(A, B).unwrap().path_mtu, 1500);
}

#[test]
fn a_brief_outage_in_the_search_lowers_nothing() {
    for outage in [450, 650, 850, 1050] {
        let mut sim = Sim::connected(5);
        sim.rekey(A, B, false);
        sim.run_for(secs(1));
        sim.network.lose_all(|_| true);
        sim.send_sized(A, B, 1000);
        sim.run_for(millis(outage));
        sim.network.filter = None;
        sim.run_for(secs(3));
        assert_eq!(sim.status(A, B).unwrap().path_mtu, 1500, "{outage}");
    }
}

#[test]
fn even_the_lowest_mtu_is_raised_again() {
    let mut sim = Sim::connected(6);
    sim.command(A, B, |endpoint, now, hit| endpoint.handle_hint(now, hit, Hint::TooBig(68)));
    for _ in 0..130 {
        sim.send_sized(A, B, 514);
        sim.run_for(secs(1));
    }
    assert_eq!(sim.status(A, B).unwrap().path_mtu, 1500);
}

#[test]
fn no_answer_to_a_probe_needs_fragments_through_a_relay_or_with_a_longer_signature() {
    let relayed = [(A, B), (B, A)].map(|(initiator, responder)| {
        let mut sim = Sim::via_hub(1, Service::Relay, [Site::RandomisingNat; 2]);
        sim.establish(initiator, responder);
        sim
    });
    let mut direct = Sim::new(1);
    for key in ["p256.pem", "rsa2048.pem"] {
        direct.add_host_as(&hip_testkit::key(key), config());
    }
    direct.introduce(A, B, |_| {});
    direct.introduce(B, A, |_| {});
    direct.establish(A, B);
    for mut sim in relayed.into_iter().chain([direct]) {
        narrow(&mut sim, 1500);
        assert!(fill(&mut sim, 5) >= 1400);
        let is_answer = |it: &&Datagram| it.packet().is_some_and(|it| it.require::<Ack>().is_ok());
        let longest = sim.network.log.iter().filter(is_answer).map(Datagram::ip_len).max();
        assert!(longest.unwrap() <= 1280);
    }
}

#[test]
fn a_relay_does_not_fragment_the_answer_to_a_probe_that_was_all_echo() {
    let mut sim = Sim::via_hub(1, Service::Relay, [Site::Open; 2]);
    let (forger, client) = (Forger::new(&sim, A, HUB), sim[B].hit);
    for (len, may_fragment) in [(16, true), (1200, false)] {
        let mut answer = forger.packet(PacketType::UPDATE, |update| {
            update.push(&Ack(vec![0])).push(&EchoResponseSigned(&vec![0; len]));
        });
        // The receiver's HIT, which the relay goes by.
        answer.payload[28..44].copy_from_slice(&client.octets());
        let forwarded = sim.command(HUB, HUB, |relay, now, _| {
            relay.handle_datagram(now, Path::udp(answer.source), &answer.payload).unwrap();
            relay.poll_event()
        });
        assert!(matches!(forwarded, Some(Event::Transmit(it)) if it.may_fragment == may_fragment));
    }
}
