//! RFC 9028 packet by packet: modes, candidates, connectivity checks and the nomination.

use std::net::SocketAddr;

use hip_testkit::sim::Site::{Open, RandomisingNat};
use hip_testkit::sim::{A, B, Datagram, Forger, HUB, Nat, Sim, Site, config, millis, secs};
use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::codec::param::*;
use hip_wire::*;

use crate::mobility::altered_r1;

/// Only [`B`] has a relay, and [`A`] knows it by that alone. [`B`] keeps to the RFC, so that its peers
/// must too. The log starts empty.
fn behind_relay(sites: [Site; 2]) -> Sim {
    let mut sim = Sim::with_hub(1);
    sim.reconfigure(B, |config| config.relay_first = false);
    [A, B].into_iter().for_each(|host| sim.move_to_site(host, sites[host]));
    sim.register(B, HUB, Service::Relay);
    sim.introduce_via(A, B, &[HUB]);
    sim.introduce_via(B, A, &[]);
    sim.run_for(secs(1));
    sim.network.log.clear();
    sim
}

fn connected() -> Sim {
    let mut sim = behind_relay([Open; 2]);
    sim.establish(A, B);
    sim
}

fn has(packet: &Packet<'_>, kinds: &[ParamType]) -> bool {
    kinds.iter().all(|&kind| packet.tlvs().any(|tlv| tlv.kind() == kind))
}

/// The checks and nominations of `host`, without the relay's copies.
fn checks(sim: &Sim, host: usize) -> Vec<&Datagram> {
    let is_check = |packet: Packet<'_>| {
        packet.sender() == sim[host].hit && has(&packet, &[ParamType::CANDIDATE_PRIORITY])
    };
    let own = sim.network.log.iter().filter(|it| it.source.ip() != sim[HUB].socket().ip());
    own.filter(|datagram| datagram.packet().is_some_and(is_check)).collect()
}

fn forged_check(forger: &Forger, id: u32, source: SocketAddr) -> Datagram {
    let check = forger.packet(PacketType::UPDATE, |check| {
        check.push(&Seq(id)).push(&EchoRequestSigned(&[1; 8])).push(&CandidatePriority(1));
    });
    Datagram { source, ..check }
}

#[test]
fn the_exchange_passes_the_relay_with_its_stamps_and_agrees_on_the_mode() {
    let sim = connected();
    let (hub, a) = (sim[HUB].socket(), sim[A].socket());
    let sent = |kind| <[Datagram; 2]>::try_from(sim.network.sent(kind)).unwrap();
    for [_, forwarded] in [PacketType::I1, PacketType::I2].map(sent) {
        let packet = forwarded.packet().unwrap();
        assert_eq!((forwarded.source, packet.require()), (hub, Ok(RelayFrom(a))));
        assert!(has(&packet, &[ParamType::RELAY_HMAC]));
    }
    for [answer, forwarded] in [PacketType::R1, PacketType::R2].map(sent) {
        assert_eq!((answer.destination, answer.packet().unwrap().require()), (hub, Ok(RelayTo(a))));
        assert_eq!((forwarded.destination, forwarded.payload), (a, answer.payload));
    }
    let modes = |kind| sent(kind)[0].packet().unwrap().require::<NatTraversalMode>().unwrap().0;
    assert_eq!(modes(PacketType::R1), [NatMode::ICE_HIP_UDP, NatMode::UDP_ENCAPSULATION]);
    assert_eq!(modes(PacketType::I2), [NatMode::ICE_HIP_UDP]);
}

#[test]
fn without_a_relay_all_goes_over_udp_with_no_checksum_and_no_checks() {
    let mut sim = Sim::connected(1);
    sim.set_addresses(A, &["203.0.113.7"]);
    sim.run_for(secs(1));
    assert!(sim.traffic_flows(A, B, millis(10)));
    assert!(sim.network.log.iter().all(|datagram| datagram.transport == Transport::Udp));
    for packet in sim.network.log.iter().filter_map(Datagram::packet) {
        assert!(packet.checksum() == 0 && !has(&packet, &[ParamType::CANDIDATE_PRIORITY]));
    }
    let mut summed = sim.network.log[0].clone();
    summed.payload[8..10].fill(1);
    assert_eq!(sim.deliver(summed), Err(DropReason::BadChecksum));
}

#[test]
fn only_the_first_six_modes_and_the_first_good_r1_count() {
    for (unknown, verdict) in [(5, Ok(())), (6, Err(DropReason::NoCommonNatMode))] {
        let mut sim = Sim::pair(1);
        let modes = [vec![NatMode(9); unknown], vec![NatMode::UDP_ENCAPSULATION; 2]].concat();
        let modes = NatTraversalMode(modes);
        let r1 = altered_r1(&mut sim, &[ParamType::NAT_TRAVERSAL_MODE], |r1| _ = r1.push(&modes));
        assert_eq!(sim.deliver(r1), verdict);
        let genuine = sim.network.sent(PacketType::R1).remove(0);
        assert_eq!(sim.deliver(genuine).is_ok(), verdict.is_err());
    }
}

#[test]
fn the_higher_ta_paces_checks_and_the_nomination() {
    for (offered, agreed) in [(Some(1), 20), (None, 50), (Some(400), 400)] {
        let mut sim = behind_relay([Open; 2]);
        sim.set_addresses(A, &["203.0.113.11", "203.0.113.12"]);
        sim.introduce(A, B, |_| {});
        let r1 = altered_r1(&mut sim, &[ParamType::TRANSACTION_PACING], |r1| {
            offered.into_iter().for_each(|ta| _ = r1.push(&TransactionPacing(ta)))
        });
        sim.deliver(r1).unwrap();
        sim.network.lose_all(|datagram| datagram.destination.ip().to_string() == "203.0.113.12");
        assert!(sim.run_until(secs(5), |sim| sim.agree(A, B)));
        let i2 = sim.network.sent(PacketType::I2).remove(0);
        assert_eq!(i2.packet().unwrap().require(), Ok(TransactionPacing(agreed)));
        let checks = checks(&sim, A);
        let gaps = checks.windows(2).map(|pair| pair[1].sent_at - pair[0].sent_at);
        assert_eq!(gaps.min(), Some(millis(agreed.into())));
    }
}

#[test]
fn an_unanswered_check_is_repeated_after_a_second_or_ta_for_each_open_pair() {
    for (ta, timeout) in [(20, 1000), (600, 1200)] {
        let mut sim = behind_relay([Open; 2]);
        sim.introduce(A, B, |_| {});
        let r1 = altered_r1(&mut sim, &[ParamType::TRANSACTION_PACING], |r1| {
            r1.push(&TransactionPacing(ta));
        });
        sim.deliver(r1).unwrap();
        sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::UPDATE));
        sim.run_for(secs(2));
        let checks = checks(&sim, A);
        let repeat = checks[1..].iter().find(|check| check.payload == checks[0].payload).unwrap();
        assert_eq!(repeat.sent_at - checks[0].sent_at, millis(timeout));
    }
}

#[test]
fn a_check_has_the_priority_of_its_own_source_and_never_goes_to_a_control_relay() {
    let mut sim = behind_relay([Open, RandomisingNat]);
    let own = ["203.0.113.11", "203.0.113.12"];
    sim.set_addresses(A, &own);
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::UPDATE));
    sim.connect(A, B);
    sim.run_for(millis(500));
    let checks = checks(&sim, A);
    assert_eq!(checks.len(), 6);
    for check in checks {
        let rank = own.iter().position(|&own| own == check.source.ip().to_string()).unwrap();
        let priority = 110 << 24 | (65535 - rank as u32) << 8 | 255;
        assert_eq!(check.packet().unwrap().require(), Ok(CandidatePriority(priority)));
        assert_ne!(check.destination, sim[HUB].socket());
    }
}

#[test]
fn the_initiator_nominates_in_three_updates_also_after_the_responder_has_moved() {
    use ParamType as P;
    let mut sim = connected();
    for _ in 0..2 {
        sim.run_for(secs(1));
        let from = |host: usize, kinds: &[ParamType]| {
            let mut packets = sim.network.log.iter().filter_map(Datagram::packet);
            packets.find(|packet| packet.sender() == sim[host].hit && has(packet, kinds))
        };
        let asks = [P::SEQ, P::ECHO_REQUEST_SIGNED, P::NOMINATE, P::HIP_MAC, P::HIP_SIGNATURE];
        let (nomination, reply) = (from(A, &asks).unwrap(), from(B, &asks).unwrap());
        assert!(has(&nomination, &[P::CANDIDATE_PRIORITY]) && !has(&nomination, &[P::ACK]));
        for request in [nomination, reply] {
            let EchoRequestSigned(nonce) = request.require().unwrap();
            let mut packets = sim.network.log.iter().filter_map(Datagram::packet);
            let answer = packets.find(|it| it.require() == Ok(EchoResponseSigned(nonce))).unwrap();
            assert_eq!(answer.require(), Ok(Ack(vec![request.require::<Seq>().unwrap().0])));
            assert_eq!(has(&answer, &asks), request.sender() == sim[A].hit);
        }
        sim.network.log.clear();
        sim.move_to_site(B, Open);
    }
}

#[test]
fn a_late_check_is_answered_the_way_it_came_and_moves_nothing() {
    let mut sim = connected();
    let source = "203.0.113.66:7".parse().unwrap();
    sim.deliver(forged_check(&Forger::new(&sim, A, B), 50, source)).unwrap();
    let reply = sim.network.log.last().unwrap();
    assert_eq!((reply.source, reply.destination), (sim[B].socket(), source));
    let reply = reply.packet().unwrap();
    assert_eq!(
        (reply.require(), reply.require(), reply.require()),
        (Ok(Ack(vec![50])), Ok(EchoResponseSigned(&[1; 8])), Ok(MappedAddress(source)))
    );
    assert!(sim.traffic_flows(A, B, millis(30)));
}

#[test]
fn an_answer_from_another_port_verifies_no_pair() {
    let mut sim = behind_relay([Open; 2]);
    sim.network.filter = Some(Box::new(|datagram| {
        if datagram.packet().is_some_and(|packet| has(&packet, &[ParamType::MAPPED_ADDRESS])) {
            datagram.source.set_port(7);
        }
        true
    }));
    sim.send(A, B);
    sim.run_for(secs(9));
    assert_eq!(sim[A].count(|it| matches!(it, Event::Failed { failure: Failure::NoPath, .. })), 1);
    assert!(sim.network.log.iter().all(|datagram| datagram.is_control));
}

#[test]
fn checks_from_ever_new_addresses_trigger_a_hundred_at_most() {
    let mut sim = behind_relay([Open; 2]);
    sim.connect(A, B);
    assert!(sim.run_until(secs(1), |sim| sim.state(B, A) == State::R2Sent));
    sim[A].up = false;
    let forger = Forger::new(&sim, A, B);
    for port in 1..300 {
        sim.deliver(forged_check(&forger, port.into(), ([192, 0, 2, 9], port).into())).unwrap();
        sim.run_for(millis(20));
    }
    let targets = checks(&sim, B).into_iter().map(|check| check.destination);
    assert_eq!(targets.collect::<std::collections::BTreeSet<_>>().len(), 100);
}

#[test]
fn a_peer_whose_spi_is_taken_at_the_relay_is_offered_no_relayed_address() {
    let mut sim = behind_relay([RandomisingNat; 2]);
    let twin = sim.add_host(config());
    sim.introduce_via(twin, B, &[HUB]);
    sim.introduce_via(B, twin, &[]);
    // The same seed gives the same SPI.
    for host in [A, twin] {
        sim.random.seed(7);
        sim.reboot(host);
        sim.establish(host, B);
    }
    let [first, second] = [A, twin].map(|host| sim.status(host, B).unwrap());
    assert_eq!(first.inbound_spi, second.inbound_spi);
    let relayed = first.path.remote;
    assert_eq!(relayed.ip(), sim[HUB].socket().ip());
    for _ in 0..2 {
        assert!(sim.status(twin, B).unwrap().locators.iter().all(|it| it.address != relayed));
        sim.move_to_site(B, RandomisingNat);
        sim.run_for(secs(2));
    }
}

#[test]
fn the_checks_of_all_associations_and_their_repeats_are_five_milliseconds_apart() {
    let mut sim = behind_relay([Open, RandomisingNat]);
    let peers: Vec<usize> = (0..40).map(|_| sim.add_host(config())).collect();
    for &peer in &peers {
        sim.move_to_site(peer, RandomisingNat);
        sim.register(peer, HUB, Service::Relay);
        sim.introduce_via(peer, B, &[HUB]);
        sim.introduce_via(B, peer, &[HUB]);
    }
    peers.iter().for_each(|&peer| sim.connect(B, peer));
    for _ in 0..2 {
        sim.run_for(secs(4));
        let checks = checks(&sim, B);
        let gaps = checks.windows(2).map(|pair| pair[1].sent_at - pair[0].sent_at);
        assert_eq!(gaps.min(), Some(millis(5)));
        assert!(peers.iter().all(|&peer| sim.traffic_flows(B, peer, millis(30))));

        // A move begins all the rounds at once, and their first checks are lost.
        let repeats_from = sim.now + millis(1000);
        sim.network.lose_all(move |datagram| {
            let is_check = |packet: Packet<'_>| has(&packet, &[ParamType::CANDIDATE_PRIORITY]);
            datagram.sent_at < repeats_from && datagram.packet().is_some_and(is_check)
        });
        sim.move_to_site(B, RandomisingNat);
    }
}

#[test]
fn candidates_and_locators_keep_the_hosts_order_when_its_list_is_cut() {
    let own: Vec<String> = (1..=12).rev().map(|host| format!("203.0.113.{}", 100 + host)).collect();
    let own: Vec<&str> = own.iter().map(String::as_str).collect();
    for (mut sim, kept) in [(behind_relay([Open; 2]), 4), (Sim::pair(1), 8)] {
        sim.set_addresses(A, &own);
        sim.establish(A, B);
        sim.run_for(secs(1));
        let locators = sim.status(B, A).unwrap().locators;
        let known: Vec<String> = locators.iter().map(|it| it.address.ip().to_string()).collect();
        assert_eq!(known, own[..kept]);
    }
}

#[test]
fn the_address_that_reaches_the_relay_is_a_candidate_however_late_the_host_lists_it() {
    let mut sim = behind_relay([Open; 2]);
    let bridges = ["172.17.0.1", "172.18.0.1", "172.19.0.1", "172.20.0.1"].map(|it| (it, 0));
    sim.set_sources(B, &[&bridges[..], &[("192.168.9.2", 1)]].concat());
    sim.network.nats.push(Nat::new("192.168.9.2", "203.0.113.99"));
    sim.network.lose_all(|datagram| datagram.source.to_string().starts_with("172."));
    sim.run_for(secs(2));
    sim.establish(A, B);
    let offered = sim.status(A, B).unwrap().locators;
    assert!(offered.iter().any(|it| it.address.to_string() == "192.168.9.2:10500"));
}
