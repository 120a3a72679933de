//! The hybrid exchange of docs/internals/post-quantum.md.

mod convergence;
mod negotiation;
mod shares;
mod vector;

use std::time::Duration;

use hip_esp::Opener;
use hip_testkit::sim::{A, B, Datagram, Forger, HUB, Sim, Site, config, millis, secs};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::{EspInfo, KemShare, ParamType};
use hip_wire::{EspSuite, Event, PostQuantum, Service};

fn pair(seed: u64, settings: [PostQuantum; 2]) -> Sim {
    let mut sim = Sim::pair(seed);
    for host in [A, B] {
        sim.reconfigure(host, |config| config.post_quantum = settings[host]);
    }
    sim
}

/// The round, the offset and the data of the piece that a datagram carries.
fn piece(datagram: &Datagram) -> Option<(u32, u16, Vec<u8>)> {
    let KemShare { round, offset, data } = datagram.packet()?.get().ok()??;
    Some((round, offset, data.to_vec()))
}

/// The packet with other contents for one parameter, or without it. Its MAC and signature stay.
fn with_parameter(datagram: &Datagram, kind: ParamType, contents: Option<&[u8]>) -> Datagram {
    let packet = datagram.packet().unwrap();
    let mut copy = Builder::new(packet.kind(), packet.sender(), packet.receiver());
    for tlv in packet.tlvs().filter(|tlv| tlv.kind() != kind) {
        copy.push_raw(tlv.kind(), tlv.contents());
    }
    contents.into_iter().for_each(|contents| _ = copy.push_raw(kind, contents));
    datagram.with_packet(&copy.finish().unwrap())
}

/// What both hosts report, which must be the same.
#[track_caller]
fn is_hybrid(sim: &Sim) -> bool {
    let [at_a, at_b] = [(A, B), (B, A)].map(|(host, peer)| sim.status(host, peer).unwrap());
    assert_eq!(at_a.post_quantum, at_b.post_quantum);
    at_a.post_quantum
}

fn secrets(sim: &Sim, host: usize) -> Vec<Vec<u8>> {
    let kij = |event: &Event| match event {
        Event::SharedSecret { kij, .. } => Some(kij.expose().to_vec()),
        _ => None,
    };
    sim[host].events.iter().filter_map(kij).collect()
}

/// How many ESP packets there were, and how many of them the base exchange's secret opens.
fn classical_esp(sim: &Sim) -> (usize, usize) {
    let keymat = Forger::new(sim, A, B).keymat;
    let i2 = sim.network.sent(PacketType::I2).remove(0);
    let EspInfo { keymat_index, .. } = i2.packet().unwrap().require().unwrap();
    let opens = |esp: &&&Datagram| {
        [A, B].into_iter().any(|sender| {
            let spi = hip_esp::spi(&esp.payload).unwrap();
            let keys = keymat.draw_esp(keymat_index, EspSuite::AES128_GCM, sim[sender].hit, spi);
            Opener::new(keys.unwrap()).unwrap().open(&mut esp.payload.clone()).is_ok()
        })
    };
    let all: Vec<_> = sim.network.log.iter().filter(|datagram| !datagram.is_control).collect();
    (all.len(), all.iter().filter(opens).count())
}

#[test]
fn by_default_the_classical_secret_opens_no_data() {
    for (setting, is_safe) in [(config().post_quantum, true), (PostQuantum::Off, false)] {
        let mut sim = pair(1, [setting; 2]);
        sim.send(A, B);
        sim.run_for(millis(16));
        // The Responder has just sent R2.
        assert!(sim.traffic_flows(A, B, secs(1)));
        let (all, opened) = classical_esp(&sim);
        assert!(all >= 3 && opened == if is_safe { 0 } else { all });
        assert_eq!(is_hybrid(&sim), is_safe);
        assert_eq!(secrets(&sim, A), secrets(&sim, B));
    }
}

#[test]
fn until_the_kem_ends_there_are_no_keys_and_data_waits() {
    let mut sim = Sim::pair(2).with_full_data_path();
    sim.network.lose_all(|datagram| piece(datagram).is_some_and(|(_, offset, _)| offset == 0));
    sim.send(A, B);
    sim.run_for(millis(100));
    sim.send(B, A);
    sim.run_for(secs(3));
    assert_eq!(classical_esp(&sim), (0, 0));
    for (host, peer) in [(A, B), (B, A)] {
        assert!(sim[host].inbound_sas() == 0 && sim.status(host, peer).is_none());
        assert_eq!(sim[host].count(|event| matches!(event, Event::Established { .. })), 0);
    }
    sim.network.filter = None;
    assert!(sim.run_until(secs(2), |sim| [A, B].map(|host| sim[host].delivered.len()) == [1, 1]));
}

#[test]
fn the_kem_takes_five_updates_of_which_the_responder_signs_two() {
    let mut sim = Sim::connected(3);
    sim.run_for(secs(1));
    let updates = sim.network.sent(PacketType::UPDATE);
    let is_from_b: Vec<bool> = updates.iter().map(|it| it.source == sim[B].socket()).collect();
    assert_eq!(is_from_b, [false, false, true, true, false]);
}

/// From the first message until its reply is back, with 100 ms between the two hosts and back.
fn first_reply(setting: PostQuantum, is_relayed: bool) -> Duration {
    let mut sim = match is_relayed {
        true => Sim::via_hub(4, Service::Relay, [Site::RandomisingNat; 2]),
        false => Sim::pair(4),
    };
    for host in [A, B] {
        sim.reconfigure(host, |config| config.post_quantum = setting);
    }
    sim.run_for(secs(1));
    sim.network.latency = millis(if is_relayed { 25 } else { 50 });
    let start = sim.now;
    for (from, to) in [(A, B), (B, A)] {
        let number = sim.send(from, to);
        assert!(sim.run_until(secs(5), |sim| sim[to].delivered.contains(&number)));
    }
    assert_eq!(is_hybrid(&sim), setting != PostQuantum::Off);
    sim.now - start
}

#[test]
fn the_first_data_takes_at_most_one_and_a_half_round_trips_more() {
    for is_relayed in [false, true] {
        let [classical, hybrid] =
            [PostQuantum::Off, PostQuantum::Prefer].map(|setting| first_reply(setting, is_relayed));
        println!("relayed: {is_relayed}; classical {classical:?}, hybrid {hybrid:?}");
        assert!(hybrid <= classical + millis(150), "{is_relayed}: {classical:?}, {hybrid:?}");
    }
}

#[test]
fn no_piece_needs_ip_fragments_even_with_the_longest_key_and_through_a_relay() {
    for key in ["p384.pem", "rsa2048.pem", "rsa3072.pem", "rsa4096.pem"] {
        let mut sim = Sim::with_hub(5);
        let host = sim.add_host_as(&hip_testkit::key(key), config());
        for (host, peer) in [(A, host), (host, A)] {
            sim.move_to_site(host, Site::RandomisingNat);
            sim.register(host, HUB, Service::Relay);
            sim.introduce_via(host, peer, &[HUB]);
        }
        sim.establish(A, host);
        sim.rekey(host, A, true);
        assert!(sim.run_until(secs(5), |sim| secrets(sim, A).len() == 5));
        let pieces = sim.network.log.iter().filter(|datagram| piece(datagram).is_some());
        // With the headers of IPv6 and UDP.
        let longest = pieces.map(|datagram| 48 + datagram.payload.len()).max().unwrap();
        assert!(longest <= 1280, "{key}: {longest}");
    }
}

#[test]
fn with_the_default_keys_no_packet_of_a_relayed_exchange_needs_ip_fragments() {
    let mut sim = Sim::via_hub(5, Service::Relay, [Site::RandomisingNat; 2]);
    sim.establish(A, B);
    assert!(is_hybrid(&sim));
    assert!(sim.network.log.iter().all(|datagram| 48 + datagram.payload.len() <= 1280));
}

#[test]
fn each_rekey_with_diffie_hellman_has_a_new_round_whoever_wants_it() {
    let mut sim = Sim::connected(6);
    for (host, new_dh, rounds) in [(A, true, 2), (B, false, 2), (B, true, 3), (A, false, 3)] {
        sim.rekey(host, 1 - host, new_dh);
        sim.run_for(secs(1));
        assert!(sim.agree(A, B) && is_hybrid(&sim) && sim.traffic_flows(A, B, secs(1)));
        let pieces = sim.network.log.iter().filter_map(piece);
        let mut starts: Vec<_> =
            pieces.filter(|(_, at, data)| *at == 0 && !data.is_empty()).collect();
        starts.sort_by(|a, b| a.2.cmp(&b.2));
        starts.dedup_by(|a, b| a.2 == b.2);
        assert_eq!((starts.len(), secrets(&sim, A).len()), (2 * rounds, 1 + rounds));
        assert_eq!(secrets(&sim, A), secrets(&sim, B));
    }
}

#[test]
fn a_rekey_by_age_has_a_round_only_if_the_keys_carried_data_and_is_chained_either_way() {
    for host in [A, B] {
        let mut sim = Sim::connected(7);
        sim.reconfigure(host, |config| config.rekey_interval = secs(60));
        for (has_data, last_round) in [(false, 0), (true, 1), (false, 1)] {
            assert!(!has_data || sim.traffic_flows(A, B, secs(1)));
            let before = secrets(&sim, A).len();
            sim.run_for(secs(61));
            let rounds = sim.network.log.iter().filter_map(piece).map(|(round, ..)| round);
            assert_eq!((rounds.max(), secrets(&sim, A).len()), (Some(last_round), before + 1));
            // HKDF-Extract with SHA-384 has made it, and it is not P-256's own 32 bytes.
            assert_eq!(secrets(&sim, A)[before].len(), 48);
        }
        assert!(secrets(&sim, A) == secrets(&sim, B) && sim.traffic_flows(A, B, secs(1)));
    }
}
