//! The whole data path between two simulated hosts.

use std::collections::BTreeMap;
use std::sync::Arc;

use etherparse::icmpv6::DestUnreachableCode;
use etherparse::{Icmpv6Type, PacketBuilder, SlicedPacket, TransportSlice};
use hip_esp::{Deferred, Error};
use hip_testkit::sim::{A, B, Sim, config, millis, secs};
use hip_tunnel::{Egress, Notice, Output, Policy, Queues, RouteChange, RuleSet};
use hip_wire::{Event, Hit, Path, Transmit, Transport};

const MIB: u64 = 1 << 20;

fn connected() -> Sim {
    let mut sim = Sim::pair(1).with_full_data_path();
    sim.establish(A, B);
    sim
}

/// A UDP packet of `len` bytes in all, from one host to the other.
fn udp(sim: &Sim, from: usize, [source, destination]: [u16; 2], len: usize) -> Vec<u8> {
    let mut packet = Vec::new();
    let ip = PacketBuilder::ipv6(sim[from].hit.octets(), sim[1 - from].hit.octets(), 64);
    ip.udp(source, destination).write(&mut packet, &vec![7; len - 48]).unwrap();
    packet
}

/// Sends a packet. Returns what the other host gets, and the ICMPv6 errors that the sender gets.
fn send(sim: &mut Sim, from: usize, packet: &[u8]) -> (Vec<Vec<u8>>, Vec<Icmpv6Type>) {
    sim.send_packet(from, packet);
    sim.run_for(millis(50));
    let kind = |error: Vec<u8>| match SlicedPacket::from_ip(&error).unwrap().transport {
        Some(TransportSlice::Icmpv6(icmp)) => icmp.icmp_type(),
        other => panic!("{other:?} is no error"),
    };
    let errors = sim[from].packets.drain(..).map(kind).collect();
    (std::mem::take(&mut sim[1 - from].packets), errors)
}

fn passes(sim: &mut Sim, from: usize, ports: [u16; 2]) -> bool {
    let packet = udp(sim, from, ports, 100);
    let (arrived, errors) = send(sim, from, &packet);
    if errors.is_empty() {
        assert_eq!(arrived, [packet]);
        return true;
    }
    let prohibited = Icmpv6Type::DestinationUnreachable(DestUnreachableCode::Prohibited);
    assert_eq!((arrived, errors), (vec![], vec![prohibited]));
    false
}

fn allow(sim: &mut Sim, host: usize, rules: &[&str]) {
    let list = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    let guests = Some(Arc::new(RuleSet { list }));
    sim[host].tunnel.set_policy(Arc::new(Policy { guests, ..Policy::default() }));
}

fn rekeys(sim: &Sim) -> usize {
    sim[A].count(|event| matches!(event, Event::Rekeyed { .. }))
}

#[test]
fn packets_wait_for_the_exchange_that_the_first_starts_and_up_to_a_bound() {
    let mut sim = Sim::pair(1).with_full_data_path();
    let sent: Vec<_> = (0..70).map(|_| sim.send(A, B)).collect();
    sim.run_for(secs(1));
    assert_eq!(sim[B].delivered, sent[..64]);
    let now = sim.now;
    let drops = sim[A].tunnel.counters(now).outbound_drops;
    assert_eq!(drops.iter().collect::<Vec<_>>(), [("queue_full", 6)]);
}

#[test]
fn an_application_hears_of_a_stranger_at_once_and_of_a_silent_peer_in_the_end() {
    let mut sim = Sim::pair(1);
    let stranger = sim.add_host(config());
    let mut sim = sim.with_full_data_path();
    sim[B].up = false;
    let (to_peer, to_stranger) = (sim.send(A, B), sim.send(A, stranger));
    assert_eq!(sim[A].unreachable, [to_stranger]);
    sim.run_for(secs(120));
    assert_eq!(sim[A].unreachable, [to_stranger, to_peer]);
}

#[test]
fn a_peer_opens_only_the_allowed_ports_and_may_answer_from_any() {
    let mut sim = Sim::pair(1).with_full_data_path();
    allow(&mut sim, B, &["udp/53"]);
    sim.establish(A, B);
    assert!(passes(&mut sim, A, [9000, 53]));
    assert!(!passes(&mut sim, A, [9000, 54]));
    assert!(passes(&mut sim, B, [54, 9000]));
    assert!(passes(&mut sim, A, [9000, 54]), "it is now an answer");
    assert!(!passes(&mut sim, A, [9001, 54]));
}

#[test]
fn new_rules_hold_for_a_running_association_and_across_a_rekey() {
    let mut sim = connected();
    assert!(passes(&mut sim, A, [9000, 54]));
    allow(&mut sim, B, &["udp/53"]);
    for _ in 0..2 {
        assert_eq!([53, 54].map(|port| passes(&mut sim, A, [9000, port])), [true, false]);
        sim.rekey(A, B, false);
        sim.run_for(secs(1));
    }
    assert_eq!(rekeys(&sim), 2);
}

#[test]
fn a_routed_packet_comes_in_only_from_the_peer_that_has_its_source() {
    let mut sim = connected();
    let route = |network: &str, peer: Hit| RouteChange::Set(network.parse().unwrap(), peer);
    let (to_b, to_a) = (route("10.2.0.0/16", sim[B].hit), route("10.1.0.0/24", sim[A].hit));
    sim[A].tunnel.route(to_b);
    sim[B].tunnel.route(to_a);
    for (source, arrivals) in [([10, 1, 0, 1], 1), ([10, 1, 1, 1], 0)] {
        let mut packet = Vec::new();
        PacketBuilder::ipv4(source, [10, 2, 0, 1], 64).udp(1, 2).write(&mut packet, &[]).unwrap();
        assert_eq!(send(&mut sim, A, &packet), (vec![packet; arrivals], vec![]));
    }
}

#[test]
fn a_packet_that_is_too_long_is_answered_with_the_length_that_fits() {
    let mut sim = connected();
    let long = udp(&sim, A, [1, 2], 1500);
    let (arrived, errors) = send(&mut sim, A, &long);
    let ([], &[Icmpv6Type::PacketTooBig { mtu }]) = (&arrived[..], &errors[..]) else {
        panic!("{errors:?}");
    };
    let [fits, too_long] = [mtu, mtu + 1].map(|len| udp(&sim, A, [1, 2], len as usize));
    assert_eq!(send(&mut sim, A, &too_long), (vec![], errors));
    assert_eq!(send(&mut sim, A, &fits), (vec![fits], vec![]));
    let longest = sim.network.log.iter().map(|datagram| datagram.ip_len()).max();
    assert_eq!(longest, Some(1500));
}

#[test]
fn a_path_narrower_than_the_minimum_mtu_carries_fragments_inside_esp() {
    let mut sim = connected();
    sim.network.lose_all(|datagram| datagram.ip_len() > 1000);
    let packet = udp(&sim, A, [1, 2], 1280);
    let mut fragments = Vec::new();
    for _ in 0..400 {
        sim.send(B, A);
        fragments = send(&mut sim, A, &packet).0;
    }
    // Each has an IPv6 header and a Fragment header.
    let payloads: Vec<_> = fragments.iter().map(|fragment| &fragment[48..]).collect();
    assert_eq!((payloads.len(), &payloads.concat()[..]), (2, &packet[40..]));
}

#[test]
fn a_stream_that_outruns_its_rekeys_arrives_whole_and_no_key_passes_its_limit() {
    let mut limited = config();
    limited.rekey_bytes = MIB;
    let mut sim = Sim::pair_with(1, limited, config()).with_full_data_path();
    sim.establish(A, B);
    // A rekey takes 100 ms, in which the application sends 1.4 MB.
    sim.network.latency = millis(50);
    let mut sent = Vec::new();
    for _ in 0..600 {
        sent.extend((0..10).map(|_| sim.send_sized(A, B, 1400)));
        sim.run_for(millis(1));
    }
    sim.run_for(secs(2));
    assert!(sim[B].delivered == sent, "{} of {} arrived", sim[B].delivered.len(), sent.len());
    assert_eq!(sim[B].unreadable, 0);

    let mut bytes_by_spi = BTreeMap::<_, u64>::new();
    for esp in sim.network.log.iter().filter(|it| !it.is_control && it.payload.len() > 1400) {
        *bytes_by_spi.entry(&esp.payload[..4]).or_default() += 1400;
    }
    let most = bytes_by_spi.into_values().max().unwrap();
    assert!((2 * MIB - 100_000..=2 * MIB).contains(&most), "{most}");
    assert!(rekeys(&sim) >= 3);
}

#[test]
fn a_probe_passes_the_rules_and_opens_nothing() {
    let mut sim = connected();
    allow(&mut sim, B, &[]);
    let (now, a, b) = (sim.now, sim[A].hit, sim[B].hit);
    let (mut sent, mut received) = (Queues::default(), Queues::default());
    (0..150).for_each(|_| sim[A].tunnel.send_probe(now, b, &[7; 20], &mut sent));
    for (path, mut packet) in sent.datagrams.drain(..) {
        sim[B].tunnel.receive(now, path, &mut packet, &mut received).unwrap();
    }
    let notices = std::iter::from_fn(|| sim[B].tunnel.poll_notice(now));
    let probes =
        notices.filter(|notice| matches!(notice, Notice::Probe(peer, [7, .., 7]) if *peer == a));
    assert_eq!(probes.count(), 100, "the rate is bounded");
    assert!(received.packets.is_empty() && received.datagrams.is_empty());
}

#[test]
fn an_urgent_report_comes_before_the_probe_whose_answer_may_need_it() {
    let mut sim = connected();
    let (now, b, mut sent) = (sim.now, sim[B].hit, Queues::default());
    sim[A].tunnel.send_probe(now, b, &[7; 20], &mut sent);
    // A packet from a new address is as urgent as the first under new keys.
    let (mut packet, path) = (sent.datagrams.remove(0).1, Path::udp(([198, 18, 0, 9], 9).into()));
    sim[B].tunnel.receive(now, path, &mut packet, &mut sent).unwrap();
    let notices: Vec<_> = std::iter::from_fn(|| sim[B].tunnel.poll_notice(now)).take(2).collect();
    assert!(matches!(notices[..], [Notice::Traffic(_), Notice::Probe(..)]), "{notices:?}");
}

#[test]
fn tcps_last_retransmission_is_repeated_when_a_dead_path_has_been_replaced() {
    let mut sim = Sim::pair(1).with_full_data_path();
    sim.set_sources(A, &[("198.18.0.1", 1), ("203.0.113.1", 0)]);
    sim.set_addresses(B, &["198.18.0.2"]);
    sim.establish(A, B);
    sim.run_for(secs(1));
    let dead = std::net::IpAddr::from([198, 18, 0, 1]);
    sim.network.lose_all(move |it| [it.source.ip(), it.destination.ip()].contains(&dead));

    let mut last = Vec::new();
    for (sequence, pause) in [(1, 200), (2, 400), (3, 3000)] {
        last.clear();
        let ip = PacketBuilder::ipv6(sim[A].hit.octets(), sim[B].hit.octets(), 64);
        ip.tcp(9000, 22, sequence, 1000).write(&mut last, b"data").unwrap();
        sim.send_packet(A, &last);
        sim.run_for(millis(pause));
    }
    assert_eq!(sim[B].packets, [last]);
}

/// Takes packets for applications, and fails if anything is sent or passed on.
#[derive(Default)]
struct OnlyDelivery(Vec<Vec<u8>>);

impl Output for OnlyDelivery {
    fn send_control(&mut self, _: Transmit, _: u32) {
        panic!("a HIP packet was sent");
    }

    fn send_esp(
        &mut self,
        _: Egress,
        _: u8,
        _: usize,
        _: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        panic!("ESP was sent");
    }

    fn send_icmp(&mut self, _: Path, _: &[u8]) {
        panic!("the packet was quoted");
    }

    fn deliver(&mut self, parts: &[&[u8]]) -> bool {
        self.0.push(parts[1..].concat());
        true
    }
}

/// Defers a packet's decryption, and receives it after `meanwhile`, which may change how it arrives.
fn deliver_deferred(meanwhile: impl FnOnce(&mut Sim, &mut Path)) -> Result<(), &'static str> {
    let mut sim = connected();
    let (packet, now) = (udp(&sim, A, [1, 2], 100), sim.now);
    let (mut sent, mut out) = (Queues::default(), OnlyDelivery::default());
    sim[A].tunnel.send(now, &packet, &mut sent);
    let mut path = Path::new(Transport::Udp, Some(sim[B].socket().ip()), sim[A].socket());
    let (mut esp, mut deferred) = (sent.datagrams.remove(0).1, Deferred::default());
    let range = 0..esp.len();
    sim[B].tunnel.defer(&path, &mut esp, range.clone(), &mut deferred);
    assert_eq!(deferred.bytes_left(), esp.len());
    meanwhile(&mut sim, &mut path);

    let mut batch = sim[B].tunnel.batch(now, &mut esp, &mut out);
    let outcome = batch.receive_deferred(&path.into(), range, &mut deferred);
    drop(batch);
    assert_eq!(out.0, Vec::from_iter(outcome.map(|()| packet)));
    outcome
}

#[test]
fn a_decrypted_packet_is_never_offered_to_the_relay() {
    // A relay would refuse it for want of a permission.
    assert_eq!(deliver_deferred(|_, path| path.relay_port = Some(10501)), Ok(()));
}

#[test]
fn a_decrypted_packet_whose_keys_have_gone_is_not_quoted() {
    let rekey = |sim: &mut Sim, _: &mut Path| {
        sim.rekey(A, B, false);
        for _ in 0..10 {
            sim.send(A, B);
            sim.run_for(secs(1));
        }
    };
    assert_eq!(deliver_deferred(rekey), Err("unknown_spi"));
}
