//! The lower class of service for clients without HIP. A slow machine sends less, so it can break
//! neither an upper bound on what passes nor a lower bound on what is dropped.

use std::net::UdpSocket;
use std::time::Instant;

use hip_testkit::lab::hotspot::{GATEWAY, Hotspot, WEB, bridge, ip, plug};
use hip_testkit::lab::{Host, Transfer, wait_for};

use crate::hotspot::{is_admitted, running};

/// Beside a second's worth of the rate.
const BURST: f64 = 65_536.0;
const DATAGRAM_LEN: usize = 1200;
const OVER_RATE: &str = "reason=\"legacy_rate\"";

/// Returns once the router has applied it.
fn set_legacy(router: &Host, table: &str) {
    router.sh(&format!("sed -i '/^legacy/d' hipd.toml; echo \"legacy = {table}\" >> hipd.toml"));
    router.ctl("reload").success();
}

/// Sends 1.2 MB along each of the routes, and checks that all together keep to 10 kB a second.
#[track_caller]
fn assert_share_80_kbit(router: &Host, routes: &[(&Host, &Host, &str)]) {
    let counters: Vec<_> = routes
        .iter()
        .zip(9000..)
        .map(|((_, to, _), port)| to.count_arrivals(&format!("udp dport {port}")))
        .collect();
    let (dropped, start) = (router.metric(OVER_RATE), Instant::now());
    for (&(from, _, address), port) in routes.iter().zip(9000..) {
        let any = if ip(address).is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
        let socket = from.enter(|| UdpSocket::bind(any).unwrap());
        (0..1000).for_each(|_| _ = socket.send_to(&[0; DATAGRAM_LEN], (address, port)).unwrap());
    }
    let passed: u64 = counters.iter().map(|count| count()).sum();
    let allowed = BURST + 10_000.0 * (1.0 + start.elapsed().as_secs_f64());
    assert!(passed > 0 && passed as f64 <= allowed / DATAGRAM_LEN as f64, "{passed} have passed");
    assert!(router.metric(OVER_RATE) > dropped);
}

/// At 10 kB a second, 4 MiB would take seven minutes.
fn assert_subscriber_is_not_slowed(router: &Host, alice: &mut Host, hotspot: &Hotspot) {
    for (address, transport) in [(GATEWAY[0], "udp"), (GATEWAY[1], "raw")] {
        alice.start(&format!("{}transport = '{transport}'", hotspot.gateway.as_peer(&[address])));
        alice.ping(&hotspot.gateway);
        for (from, to) in [(&*alice, &hotspot.gateway), (&hotspot.gateway, alice)] {
            let transfer = Transfer::start(from, to);
            transfer.advance_by(4 << 20);
            transfer.finish();
        }
        assert!(is_admitted(router, alice));
        alice.stop();
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn routed_legacy_clients_share_one_rate_and_subscribers_on_the_same_uplink_do_not() {
    let (mut hotspot, mut alice) = running(1, "legacy = { dmz = 'eth0' }");
    let (first, second) = (hotspot.client("first", 50), hotspot.client("second", 51));
    hotspot.gateway.start(&alice.as_peer(&[]));
    let (router, web) = (&hotspot.routers[0], &hotspot.web);
    for (client, address) in [(&first, WEB[0]), (&second, WEB[1])] {
        wait_for("the web host", || client.reaches_address(address));
    }
    assert!(router.json("status")["legacy"]["bits_per_second"].is_null());
    // Without a rate, hipfw does not see this association begin.
    alice.start(&hotspot.gateway.as_peer(&GATEWAY[..1]));
    let early = Transfer::start(&alice, &hotspot.gateway);
    early.advance_by(1 << 20);
    assert_eq!((is_admitted(router, &alice), router.metric(OVER_RATE)), (false, 0));

    set_legacy(router, "{ dmz = 'eth0', rate = '80 kbit/s' }");
    wait_for("the probe", || is_admitted(router, &alice));
    early.advance();
    early.finish();
    assert_share_80_kbit(router, &[(&first, web, WEB[0]), (&second, web, WEB[1])]);
    let inward = [(web, &first, "192.168.1.50"), (web, &second, "2001:db8:1::51")];
    assert_share_80_kbit(router, &inward);
    assert_subscriber_is_not_slowed(router, &mut alice, &hotspot);

    let legacy = &router.json("status")["legacy"];
    assert_eq!(legacy["bits_per_second"], 80_000);
    assert!(legacy["tx_bytes"].as_u64() > Some(1 << 20), "a reload keeps the counts");
    assert!(legacy["dropped_packets"].as_u64() > Some(2000), "{legacy}");
    assert!(router.metric("legacy_bytes_total{direction=\"rx\"") > 60_000);
    assert!(router.ctl("status").success().contains("eth0 only, at 80 kbit/s each way"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_access_point_that_only_bridges_limits_legacy_clients_alone() {
    let mut hotspot = Hotspot::new(0);
    let [mut point, mut alice, legacy] = ["point", "alice", "legacy"].map(Host::new);
    bridge(&point, "br0");
    plug(&point, "eth0", &[], &hotspot.web, "eth0");
    point.sh("ip link set eth0 master br0");
    plug(&alice, "wlan0", &["203.0.113.10/24", "2001:db8:f::10/64"], &point, "br0");
    plug(&legacy, "wlan0", &["203.0.113.11/24", "2001:db8:f::11/64"], &point, "br0");
    hotspot.subscribe(&alice);
    hotspot.gateway.start(&alice.as_peer(&[]));
    point.start_firewall(&format!(
        "clients = ['alice', 'legacy']\nlegacy = {{ dmz = 'eth0', rate = '10 kB/s' }}\n{}",
        hotspot.list_in_file()
    ));
    let web = &hotspot.web;
    WEB.iter().for_each(|address| wait_for("the web host", || legacy.reaches_address(address)));

    assert_share_80_kbit(&point, &WEB.map(|address| (&legacy, web, address)));
    let inward = ["203.0.113.11", "2001:db8:f::11"].map(|address| (web, &legacy, address));
    assert_share_80_kbit(&point, &inward);
    assert_subscriber_is_not_slowed(&point, &mut alice, &hotspot);
}

/// The kernel sends TCP in packets of up to 64 KiB, which is more than a second's worth here.
#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn tcp_keeps_flowing_under_a_low_rate() {
    const LEN: usize = 250_000;
    let (hotspot, legacy) = running(1, "legacy = { dmz = 'eth0', rate = '400 kbit/s' }");
    hotspot.web.sh(&format!("head -c {LEN} /dev/urandom > www/file"));
    let (_nginx, start) = (hotspot.serve_web(""), Instant::now());
    legacy.sh(&format!("curl -sS --noproxy '*' --max-time 45 -o file http://{}/file", WEB[0]));
    assert!(LEN as f64 <= BURST + 50_000.0 * (1.0 + start.elapsed().as_secs_f64()));
    assert_eq!(legacy.sh("sha256sum < file"), hotspot.web.sh("sha256sum < www/file"));
}
