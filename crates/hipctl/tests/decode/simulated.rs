//! Our own stack's traffic, with its own secrets.

use hip_testkit::sim::{A, B, Datagram, Faults, HUB, Sim, Site, config, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::ChallengeRequest;
use hip_wire::{Chacha20, Endpoint, EspSuite, Service, Transport};

use crate::{Sample, text};

fn chat(sim: &mut Sim) {
    sim.run_for(secs(1));
    assert!(sim.traffic_flows(A, B, secs(5)));
}

/// With rekeys of both kinds from both sides, and a move to IPv6.
pub(crate) fn life(suite: EspSuite, transport: Transport) -> Sim {
    let mut config = config();
    config.encrypt_identity = true;
    match suite {
        EspSuite::CHACHA20_POLY1305 => config.chacha20 = Chacha20::Prefer,
        _ => (config.chacha20, config.esp_suites) = (Chacha20::Off, vec![suite]),
    }
    let mut sim = Sim::pair_with(1, config.clone(), config);
    sim.introduce(A, B, |peer| peer.transport = transport);
    sim.set_addresses(B, &["198.18.0.2", "2001:db8::2"]);
    chat(&mut sim);
    for (host, peer, new_dh) in [(A, B, false), (B, A, true), (B, A, false), (A, B, true)] {
        sim.rekey(host, peer, new_dh);
        chat(&mut sim);
    }
    sim.set_addresses(A, &["2001:db8::1"]);
    chat(&mut sim);
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(1));
    sim
}

#[test]
fn every_suite_on_both_transports_from_the_first_packet_to_the_last() {
    use EspSuite as Suite;

    for suite in [
        Suite::AES128_GCM,
        Suite::AES128_CBC_SHA256,
        Suite::AES256_CBC_SHA256,
        Suite::CHACHA20_POLY1305,
    ] {
        for transport in [Transport::Udp, Transport::Raw] {
            let sim = life(suite, transport);
            let report = Sample::simulated(&sim, &[B]).decode();
            report.assert_all_passed();
            assert_eq!(report.packets.len(), sim.network.log.len());
            assert_eq!(report.packets.last().unwrap()["name"], "CLOSE_ACK");
            let messages =
                report.packets.iter().filter(|packet| !text(&packet["payload"]).is_empty());
            let suites: Vec<_> = messages.map(|packet| text(&packet["esp_suite"])).collect();
            assert_eq!(
                suites,
                vec![suite.to_string(); sim[A].delivered.len() + sim[B].delivered.len()]
            );
        }
    }
}

#[test]
fn crossing_exchanges_and_rekeys_on_a_faulty_network_and_a_reboot() {
    let mut repeats = 0;
    for seed in 0..12 {
        let mut sim = Sim::pair(seed);
        sim.network.faults = Faults { loss: 0.2, duplication: 0.2, jitter: millis(40) };
        for round in 0..8 {
            if round == 4 {
                sim.reboot(B);
            }
            for (host, peer) in [(A, B), (B, A)] {
                let new_dh = sim.random.bool();
                sim.command(host, peer, |endpoint, now, hit| endpoint.rekey(now, hit, new_dh)).ok();
            }
            for _ in 0..10 {
                sim.send(A, B);
                sim.send(B, A);
                sim.run_for(millis(500));
            }
        }
        let report = Sample::simulated(&sim, &[A, B]).decode();
        report.assert_none_failed();
        // An I2 that lost a crossing has no logged secret.
        let unchecked = report.packets.iter().filter(|packet| packet["result"] != "passed");
        assert_eq!(
            unchecked.filter(|packet| packet["name"] != "I2").count(),
            0,
            "{:?}",
            report.checks("unchecked")
        );
        repeats += report.packets.iter().filter(|packet| !packet["repeat_of"].is_null()).count();
    }
    assert!(repeats > 0);
}

#[test]
fn a_relayed_association_with_its_locators_and_the_relays_macs() {
    let mut sim = Sim::via_hub(1, Service::Relay, [Site::RandomisingNat; 2]);
    chat(&mut sim);
    sim.rekey(A, B, true);
    chat(&mut sim);
    let report = Sample::simulated(&sim, &[A, B]).decode();
    report.assert_all_passed();
    assert_eq!(report.packets.len(), sim.network.log.len());
    assert!(report.checks("passed").iter().any(|check| check.contains("server_mac")));
    assert_eq!(report.parameters("RELAY_FIRST")[0]["description"], "data may take this path");
    let locators = report.parameters("LOCATOR_SET");
    assert!(
        locators
            .iter()
            .any(|set| set["encrypted"] == true && text(&set["description"]).contains("relayed"))
    );
    let hub = sim[HUB].socket().ip().to_string();
    let forwarded = report
        .packets
        .iter()
        .filter(|packet| packet["source"] == hub && !text(&packet["payload"]).is_empty());
    assert!(forwarded.map(|packet| packet["repeat_of"].is_u64()).reduce(|a, b| a && b).unwrap());

    // The relay's own secrets open nothing of what it carries.
    let at_hub = Sample::simulated(&sim, &[HUB]).decode();
    at_hub.assert_none_failed();
    assert!(at_hub.payloads().iter().all(|payload| payload.is_empty()));
}

#[test]
fn a_rendezvous_servers_mac_allows_for_a_challenge_and_for_no_other_change() {
    let mut sim = Sim::via_hub(1, Service::Rendezvous, [Site::Open; 2]);
    chat(&mut sim);
    let hub = sim[HUB].socket();
    let at = sim
        .network
        .log
        .iter()
        .position(|sent| sent.source == hub && sent.kind() == Some(PacketType::I1))
        .unwrap();
    let i1 = &mut sim.network.log[at];
    let challenge = ChallengeRequest { difficulty: 0, lifetime: 37, opaque: &[1; 8] };
    *i1 = i1.with_packet(&i1.packet().unwrap().with_challenge(&challenge).unwrap());
    Sample::simulated(&sim, &[A, B]).decode().assert_all_passed();

    sim.network.log[at].payload[48] ^= 1;
    let failed = Sample::simulated(&sim, &[A, B]).decode().checks("failed");
    assert_eq!(failed, [format!("{} server_mac: wrong MAC", at + 1)]);
}

#[test]
fn a_run_that_offload_left_in_one_datagram_is_split() {
    let mut sim = Sim::connected(1);
    let start = sim.network.log.len();
    for (from, to, len) in [(A, B, 1000), (A, B, 1000), (B, A, 1000), (A, B, 24)] {
        sim.send_sized(from, to, len);
    }
    let is_data = |sent: &Datagram| !sent.is_control;
    let data: Vec<_> = sim.network.log.drain(start..).filter(is_data).collect();
    sim.network.log.extend(data);
    let apart = Sample::simulated(&sim, &[A]).decode();
    let rest = sim.network.log.split_off(start + 1);
    sim.network.log[start].payload.extend(rest.into_iter().flat_map(|sent| sent.payload));
    let joined = Sample::simulated(&sim, &[A]).decode();
    joined.assert_all_passed();
    assert_eq!(joined.payloads(), apart.payloads());
    assert_eq!(joined.packets.iter().filter(|packet| packet["frame"] == start + 1).count(), 4);
}
