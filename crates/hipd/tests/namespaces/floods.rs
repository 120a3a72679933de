//! A real daemon under each kind of flood. The benchmarks give the times and the memory.

use std::net::UdpSocket;
use std::time::Instant;

use hip_testkit::flood::hit;
use hip_testkit::lab::flood::{Flood, Kind};
use hip_testkit::lab::{Transfer, host_many_addresses, two_hosts, wait_for};
use hip_wire::codec::packet::{Builder, PacketType};

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn under_each_flood_a_peer_connects_and_its_transfer_goes_on() {
    let (mut a, mut b) = two_hosts();
    host_many_addresses(&a, &b, "192.0.2.1");
    a.start(&b.as_peer(&["192.0.2.2"]));
    b.start("accept = 'any'");
    let transfer = Transfer::start(&a, &b);
    let spi = b.status_of(&a)["inbound_spi"].as_u64().unwrap() as u32;
    for (kind, sign) in [
        (Kind::Esp(spi), "bad_icv"),
        (Kind::I1sFromOneSource, "rate_limited"),
        (Kind::I1s, "rate_limited"),
        (Kind::UnsolvedI2s, "stale_puzzle"),
        (Kind::SolvedI2s, "bad_mac"),
    ] {
        let before = b.metric(sign);
        let _flood = Flood::start(&a, &b, "192.0.2.2".parse().unwrap(), kind, 5000);
        wait_for(sign, || b.metric(sign) > before + 100);
        a.ctl("close b").success();
        a.ctl("connect b").success();
        transfer.advance_by(1 << 20);
    }
    transfer.finish();
    assert!(b.daemon().output().lines().count() < 1000);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn packets_for_another_hit_draw_few_icmp_errors_and_some_kinds_none() {
    let (a, mut b) = two_hosts();
    b.start("threads = 1");
    let errors = a.count_arrivals("icmp type parameter-problem");
    let socket = a.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    let send = |kinds: &[PacketType]| {
        let before = b.metric("wrong_hit");
        for &kind in kinds {
            let packet = Builder::new(kind, hit(1), hit(2)).finish().unwrap();
            socket.send_to(&[&[0; 4], &packet[..]].concat(), "192.0.2.2:10500").unwrap();
        }
        wait_for("the drops", || b.metric("wrong_hit") == before + kinds.len() as u64);
        errors()
    };
    assert_eq!(send(&[PacketType::R1, PacketType::I2, PacketType::R2, PacketType::NOTIFY]), 0);
    let start = Instant::now();
    let drawn = send(&[PacketType::I1; 500]);
    // A slow run only raises the bound.
    assert!((20..=20 * (start.elapsed().as_secs() + 1)).contains(&drawn), "{drawn}");
}
