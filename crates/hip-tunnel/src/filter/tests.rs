use core::time::Duration;

use super::Denial::{Closed, Stray};
use super::*;
use crate::AllowRule;
use crate::ip::UDP;

const OWN: Hit = Hit::from_octets([1; 16]);
const PEER: Hit = Hit::from_octets([2; 16]);
const OTHER: Hit = Hit::from_octets([3; 16]);
const OURS: [u8; 4] = [10, 0, 0, 1];
const THEIRS: [u8; 4] = [10, 0, 0, 2];

/// Next Header and payload.
type Packet = (u8, Vec<u8>);

fn rule_set(rules: &[&str]) -> RuleSet {
    let list: Vec<AllowRule> = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    RuleSet { list }
}

fn usual() -> RuleSet {
    rule_set(&["tcp/22", "udp/5000-5010"])
}

fn tcp(source: u16, destination: u16, flags: u8) -> Packet {
    let ports = [source.to_be_bytes(), destination.to_be_bytes()];
    (TCP, [ports.as_flattened(), &[0; 8], &[0x50, flags], &[0; 26]].concat())
}

fn udp(source: u16, destination: u16) -> Packet {
    (UDP, tcp(source, destination, 0).1)
}

fn icmp(protocol: u8, kind: u8, id: u8, data: &[u8]) -> Packet {
    (protocol, [&[kind, 0, 0, 0, 0, id, 0, 0], data].concat())
}

fn behind(kind: u8, (next, payload): Packet) -> Packet {
    (kind, [&[next, 0, 1, 4, 0, 0, 0, 0], &payload[..]].concat())
}

fn fragment(id: u8, offset: u8, (next, payload): Packet) -> Packet {
    (44, [&[next, 0, 0, offset | 1, 0, 0, 0, id], &payload[..]].concat())
}

fn ipv4(source: [u8; 4], destination: [u8; 4], fragment: u16, (next, payload): Packet) -> Packet {
    let [high, low] = fragment.to_be_bytes();
    let start = [0x45, 0, 0, 20 + payload.len() as u8, 0, 9, high, low, 64, next, 0, 0];
    (4, [&start[..], &source, &destination, &payload].concat())
}

fn ipv6(source: Hit, destination: Hit, (next, payload): Packet) -> Packet {
    let header = hip_esp::beet::header(source, destination, next, payload.len() as u16, 0);
    (41, [&header, &payload[..]].concat())
}

/// A filter with a clock.
#[derive(Default)]
struct Host {
    filter: Filter,
    now: Instant,
}

impl Host {
    fn note_sent(&mut self, peer: Hit, rules: Option<&RuleSet>, next: u8, payload: &[u8]) {
        self.filter.note_sent(self.now, peer, rules, next, payload);
    }

    fn admit(
        &mut self,
        peer: Hit,
        rules: Option<&RuleSet>,
        next: u8,
        payload: &[u8],
    ) -> Result<(), Denial> {
        self.filter.admit(self.now, peer, rules, next, payload)
    }

    fn send(&mut self, (next, payload): Packet) {
        self.note_sent(PEER, Some(&usual()), next, &payload);
    }

    fn take(&mut self, (next, payload): Packet) -> Result<(), Denial> {
        self.admit(PEER, Some(&usual()), next, &payload)
    }
}

#[test]
fn only_what_a_rule_names_may_be_opened_however_it_is_wrapped() {
    let wrappers: [fn(Packet) -> Packet; 7] = [
        |packet| packet,
        |packet| behind(0, behind(60, packet)),
        |packet| fragment(1, 0, packet),
        |packet| behind(60, fragment(1, 0, packet)),
        |packet| ipv4(THEIRS, OURS, 0, packet),
        |packet| ipv4(THEIRS, OURS, 0x2000, packet),
        |packet| ipv6(OTHER, OTHER, behind(60, packet)),
    ];
    for wrap in wrappers {
        for (packet, verdict) in [
            (tcp(1, 22, SYN), Ok(())),
            (udp(1, 5000), Ok(())),
            (udp(1, 5010), Ok(())),
            (tcp(22, 23, SYN), Err(Closed)),
            (tcp(1, 5000, ACK), Err(Closed)),
            (udp(5000, 22), Err(Closed)),
            (udp(1, 5011), Err(Closed)),
            (icmp(ICMPV6, 128, 1, &[]), Err(Closed)),
            (icmp(ICMPV6, 129, 1, &[]), Err(Stray)),
            ((132, tcp(1, 22, SYN).1), Err(Closed)),
            ((47, tcp(1, 22, SYN).1), Err(Closed)),
        ] {
            assert_eq!(Host::default().take(wrap(packet.clone())), verdict, "{packet:?}");
        }
    }
}

#[test]
fn what_could_hide_another_header_is_refused() {
    let allowed = || tcp(1, 22, SYN);
    let mut with_options = ipv4(THEIRS, OURS, 0, (TCP, [&[1; 4], &allowed().1[..]].concat()));
    with_options.1[0] += 1;
    for packet in [
        behind(43, allowed()),
        behind(51, allowed()),
        fragment(1, 0, behind(60, allowed())),
        fragment(1, 0, fragment(2, 0, allowed())),
        fragment(1, 0, (TCP, allowed().1[..8].to_vec())),
        fragment(1, 0, ipv6(PEER, OWN, allowed())),
        behind(60, ipv4(THEIRS, OURS, 0, allowed())),
        ipv4(THEIRS, OURS, 0, ipv4(THEIRS, OURS, 0, allowed())),
        ipv4(THEIRS, OURS, 0, behind(60, allowed())),
        (60, vec![TCP, 200, 0, 0, 0, 22, 0, 0]),
        with_options,
    ] {
        assert!(Host::default().take(packet.clone()).is_err(), "{packet:?}");
    }
}

#[test]
fn a_later_fragment_follows_its_first_and_cannot_overwrite_its_header() {
    let mut filter = Host::default();
    assert_eq!(filter.take(fragment(1, 40, udp(0, 0))), Err(Stray));
    assert_eq!(filter.take(fragment(1, 0, udp(1, 53))), Err(Closed));
    assert_eq!(filter.take(fragment(1, 40, udp(0, 5000))), Err(Stray));
    assert_eq!(filter.take(fragment(1, 0, tcp(1, 22, SYN))), Ok(()));
    let verdicts = [8, 16, 24].map(|offset| filter.take(fragment(1, offset, tcp(0, 0, 0))));
    assert_eq!(verdicts, [Err(Stray), Err(Stray), Ok(())]);
    let (next, payload) = fragment(1, 40, tcp(0, 0, 0));
    assert_eq!(filter.admit(OTHER, Some(&usual()), next, &payload), Err(Stray));

    assert_eq!(filter.take(ipv4(THEIRS, OURS, 0x2000, udp(1, 5000))), Ok(()));
    let verdicts = [1, 5].map(|offset| filter.take(ipv4(THEIRS, OURS, offset, udp(0, 0))));
    assert_eq!(verdicts, [Err(Stray), Ok(())]);
}

#[test]
fn replies_pass_from_that_peer_to_that_port_alone() {
    let mut filter = Host::default();
    for packet in [tcp(700, 80, SYN), udp(701, 53), icmp(ICMPV6, 128, 7, &[]), (47, vec![])] {
        filter.send(packet);
    }
    filter.send(ipv4(OURS, THEIRS, 0, udp(702, 53)));
    for (packet, verdict) in [
        (tcp(80, 700, SYN | ACK), Ok(())),
        (tcp(80, 700, SYN), Err(Closed)),
        (tcp(81, 700, ACK), Err(Closed)),
        (udp(80, 700), Err(Closed)),
        (udp(53, 701), Ok(())),
        (icmp(ICMPV6, 129, 7, &[]), Ok(())),
        (icmp(ICMPV6, 129, 8, &[]), Err(Stray)),
        (icmp(ICMPV6, 128, 7, &[]), Err(Closed)),
        ((47, vec![]), Ok(())),
        (ipv4(THEIRS, OURS, 0, udp(53, 702)), Ok(())),
        (ipv4(THEIRS, [10, 0, 0, 3], 0, udp(53, 702)), Err(Closed)),
        (udp(53, 702), Err(Closed)),
    ] {
        assert_eq!(filter.take(packet.clone()), verdict, "{packet:?}");
    }
    assert_eq!(filter.admit(OTHER, Some(&usual()), UDP, &udp(53, 701).1), Err(Closed));
}

#[test]
fn an_error_must_quote_a_flow_with_that_peer() {
    let mut filter = Host::default();
    filter.send(udp(701, 53));
    filter.send(ipv4(OURS, THEIRS, 0, udp(702, 53)));
    let about = |to, packet| icmp(ICMPV6, 2, 0, &ipv6(OWN, to, packet).1[..48]);
    let from_router =
        |to, packet| ipv4([9; 4], to, 0, icmp(ICMP, 11, 0, &ipv4(OURS, THEIRS, 0, packet).1[..28]));
    for (packet, verdict) in [
        (about(PEER, udp(701, 53)), Ok(())),
        (about(PEER, tcp(22, 9, ACK)), Ok(())),
        (about(PEER, udp(701, 54)), Err(Stray)),
        (about(OTHER, tcp(22, 9, ACK)), Err(Stray)),
        (from_router(OURS, udp(702, 53)), Ok(())),
        (from_router(OURS, udp(701, 53)), Err(Stray)),
        (from_router([10, 0, 0, 3], udp(702, 53)), Err(Stray)),
    ] {
        assert_eq!(filter.take(packet.clone()), verdict, "{packet:?}");
    }
    let (next, payload) = from_router(OURS, tcp(22, 9, ACK));
    assert_eq!(quoted_destination(next, &payload), Some(THEIRS.into()));
    let redirect = ipv4(THEIRS, OURS, 0, icmp(ICMP, 5, 0, &[0; 28]));
    assert_eq!(filter.admit(PEER, Some(&rule_set(&["icmp"])), redirect.0, &redirect.1), Err(Stray));
}

#[test]
fn a_connection_of_ours_is_picked_up_midway_and_a_servers_is_not() {
    let mut filter = Host::default();
    for (port, flags, verdict) in [
        (40_000, ACK, Ok(())),
        (80, ACK, Err(Closed)),
        (40_001, RST, Err(Closed)),
        (40_002, SYN | ACK, Err(Closed)),
    ] {
        filter.send(tcp(port, 9, flags));
        assert_eq!(filter.take(tcp(9, port, ACK)), verdict, "{port}");
    }
}

#[test]
fn flows_expire_unless_used_or_connected() {
    let mut filter = Host::default();
    for (port, flags) in [(1, SYN), (2, SYN), (2, ACK), (3, SYN), (3, FIN | ACK), (3, ACK)] {
        filter.send(tcp(port, 9, flags));
    }
    [4, 5].into_iter().for_each(|port| filter.send(udp(port, 9)));
    for _ in 0..2 {
        filter.now = filter.now + Duration::from_secs(200);
        assert_eq!(filter.take(udp(9, 4)), Ok(()));
    }
    let replies = [tcp(9, 1, ACK), tcp(9, 2, ACK), tcp(9, 3, ACK), udp(9, 5)];
    assert_eq!(replies.map(|packet| filter.take(packet).is_ok()), [false, true, false, false]);
}

#[test]
fn a_full_table_gives_up_the_flows_that_were_used_least_lately() {
    let (mut filter, ports) = (Host::default(), 10_000..=60_000);
    [udp(1, 9), tcp(2, 9, SYN), tcp(2, 9, ACK)].into_iter().for_each(|packet| filter.send(packet));
    for port in ports.clone() {
        filter.now = filter.now + Duration::from_micros(1);
        filter.send(udp(port, 9));
        assert_eq!(filter.take(udp(9, 1)), Ok(()));
    }
    assert_eq!(filter.take(tcp(9, 2, ACK)), Ok(()), "an idle connection outlasts them");
    let open: Vec<u16> = ports.filter(|&port| filter.take(udp(9, port)).is_ok()).collect();
    assert!((flows::MAX_FLOWS * 7 / 8..flows::MAX_FLOWS).contains(&open.len()));
    assert_eq!(usize::from(60_001 - open[0]), open.len());
}

#[test]
fn a_flow_that_the_peer_opened_ends_with_its_rule_however_long_we_go_on_sending() {
    for earlier in [None, Some(rule_set(&["udp", "tcp", "ip/132"]))] {
        let mut filter = Host::default();
        let theirs = [udp(9, 7000), tcp(9, 40_000, SYN), (132, vec![])];
        for (next, payload) in &theirs {
            assert_eq!(filter.admit(PEER, earlier.as_ref(), *next, payload), Ok(()));
        }
        filter.note_sent(PEER, earlier.as_ref(), UDP, &udp(7001, 9).1);
        assert_eq!(filter.admit(PEER, earlier.as_ref(), UDP, &udp(9, 7001).1), Ok(()));

        for _ in 0..5 {
            filter.now = filter.now + Duration::from_secs(200);
            for packet in [udp(7000, 9), tcp(40_000, 9, ACK), (132, vec![]), udp(7001, 9)] {
                filter.send(packet);
            }
            let answers = [udp(9, 7000), tcp(9, 40_000, ACK), (132, vec![]), udp(9, 7001)];
            assert_eq!(
                answers.map(|packet| filter.take(packet).is_ok()),
                [false, false, false, true]
            );
        }
        filter.now = filter.now + Duration::from_secs(400);
        filter.send(udp(7000, 9));
        assert_eq!(filter.take(udp(9, 7000)), Ok(()), "after a silence, the flow is ours to open");
    }
}
