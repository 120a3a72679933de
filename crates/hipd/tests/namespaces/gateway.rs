//! Ordinary IP inside associations.

use std::fs;
use std::net::UdpSocket;
use std::thread;

use hip_testkit::lab::hotspot::{EVERYTHING, GATEWAY, Hotspot, POOL, WEB, ip};
use hip_testkit::lab::{Capture, Host, TIMEOUT, Transfer, wait_for};

fn lease(client: &Host, gateway: &Host) -> [String; 2] {
    wait_for("the lease", || client.status_of(gateway)["leased_from"][1].is_string());
    serde_json::from_value(client.status_of(gateway)["leased_from"].clone()).unwrap()
}

/// A client that sends everything through the gateway. Both have `settings`.
fn connected(routers: usize, settings: &str) -> (Hotspot, Host) {
    let mut hotspot = Hotspot::new(routers);
    let mut client = hotspot.client("client", 10);
    hotspot.gateway.start(&format!("{settings}\n{POOL}{}", client.as_peer(&[])));
    client.start(&format!("{settings}\n{}{EVERYTHING}", hotspot.gateway.as_peer(&GATEWAY)));
    lease(&client, &hotspot.gateway);
    (hotspot, client)
}

/// With both versions, as the web server sees it come from `origins`.
fn exchange_data(client: &Host, web: &Host, origins: [&str; 2]) {
    for (address, origin) in WEB.into_iter().zip(origins) {
        let transfer = Transfer::between(client, web, ip(address), ip(origin));
        transfer.advance_by(2 << 20);
        transfer.finish();
        // The first may only discover the MTU.
        wait_for("a long ping", || {
            client.try_sh(&format!("ping -n -c1 -W1 -M dont -s 3000 {address}")).code == Some(0)
        });
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn everything_goes_through_the_gateway_through_moves_and_never_in_clear() {
    let (hotspot, client) = connected(2, "aliases = '198.19.0.0/24'");
    client.sysctl("ipv4/conf/all/rp_filter", "1");
    let is_clear = format!("ip daddr {}", WEB[0]);
    let in_clear = [
        hotspot.routers[0].count_arrivals(&is_clear),
        hotspot.routers[1].count_arrivals(&is_clear),
    ];
    exchange_data(&client, &hotspot.web, GATEWAY);
    let transfers = [0, 1].map(|version| {
        Transfer::between(&client, &hotspot.web, ip(WEB[version]), ip(GATEWAY[version]))
    });
    for (router, number) in [(2, 20), (1, 30)] {
        hotspot.roam(&client, router, number);
        transfers.iter().for_each(Transfer::advance);
    }
    transfers.into_iter().for_each(Transfer::finish);
    assert_eq!(
        (in_clear[0](), in_clear[1](), client.metric("routing_loop"), client.metric("established")),
        (0, 0, 0, 1)
    );
    assert!(!hotspot.gateway.status_of(&client)["locators"].to_string().contains("10.139"));

    // The local network, HITs and aliases are as they were.
    assert!(client.sh("ip route get 192.168.1.1").contains("wlan0"));
    client.ping(&hotspot.gateway);
    client.sh(&format!("ping -n -c1 -W30 {}", client.status_of(&hotspot.gateway)["alias"]));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn without_masquerading_the_lease_is_reached_and_outlasts_both_hosts_restarts() {
    let (mut hotspot, mut client) = connected(1, "offload.tun = false");
    let leased = lease(&client, &hotspot.gateway);
    hotspot.web.sh(&format!(
        "ip route add 10.139.0.0/16 via {}; ip route add fd39::/64 via {}",
        GATEWAY[0], GATEWAY[1]
    ));
    hotspot.gateway.start(&format!("{POOL}masquerade = false\n{}", client.as_peer(&[])));
    wait_for("the new association", || client.reaches_address(WEB[0]));
    exchange_data(&client, &hotspot.web, [&leased[0], &leased[1]]);
    client.ctl("peer set gateway --allow tcp").success();
    let rules = client.sh("ip rule; ip -6 rule");
    client.reboot();
    assert_eq!(lease(&client, &hotspot.gateway), leased);
    assert_eq!(client.sh("ip rule; ip -6 rule"), rules);
    for (address, origin) in leased.iter().zip(WEB) {
        let download = Transfer::between(&hotspot.web, &client, ip(address), ip(origin));
        download.advance();
        download.finish();
    }

    hotspot.gateway.configure(&format!("gateway.pool = '10.7.0.0/30'\n{}", client.as_peer(&[])));
    hotspot.gateway.ctl("reload").success();
    wait_for("the new lease", || {
        client.status_of(&hotspot.gateway)["leased_from"] == serde_json::json!(["10.7.0.2"])
    });
    assert!(client.reaches_address(WEB[0]) && !client.reaches_address(WEB[1]));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_narrow_path_carries_long_packets() {
    let (hotspot, client) = connected(1, "");
    hotspot.routers[0].sh("ip link set eth0 mtu 1280");
    hotspot.web.sh("ip link set router1 mtu 1280; ip link set eth0 mtu 1500");
    hotspot.gateway.sh("ip route change 192.168.1.0/24 via 203.0.113.1 mtu 1280; ip route change 2001:db8:1::/64 via 2001:db8:f::1 mtu 1280");
    exchange_data(&client, &hotspot.web, GATEWAY);
    assert_eq!(client.status_of(&hotspot.gateway)["path_mtu"], 1280);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn nothing_is_forwarded_from_another_source_or_for_a_peer_without_a_grant() {
    let (mut hotspot, client) = connected(1, "");
    let arrivals =
        hotspot.web.count_arrivals(&format!("ip daddr {} icmp type echo-request", WEB[0]));
    // Without NAT, the client sends each source as it is.
    client.nft("table inet lab { chain untracked { type filter hook output priority -400; meta l4proto { icmp, icmpv6 } notrack; }; }");
    client.sh("ip address add 10.139.9.9/32 dev lo; ip address add 10.9.9.9/32 dev lo");
    for (count, source) in (1..).zip(["10.139.9.9", "10.9.9.9"]) {
        client.try_sh(&format!("ping -n -c1 -W0.1 -I {source} {}", WEB[0]));
        wait_for("the drop", || hotspot.gateway.metric("foreign_source") == count);
    }
    client.try_sh(&format!("ping -n -c1 -W1 -I {} {}", client.hit, WEB[1]));
    assert!(client.metric("foreign_source") > 0);
    assert_eq!(arrivals(), 0);
    drop(arrivals);
    client.nft("delete table inet lab");

    for admission in [client.as_peer(&[]) + "lease = false", String::new()] {
        hotspot.gateway.start(&format!("accept = 'any'\n{POOL}{admission}"));
        wait_for("the refusal", || {
            client.reaches(&hotspot.gateway)
                && !client.reaches_address(WEB[0])
                && hotspot.gateway.metric("foreign_source") > 0
        });
        wait_for("the lease to go", || {
            client.status_of(&hotspot.gateway)["leased_from"][0].is_null()
        });
        assert!(hotspot.gateway.status_of(&client)["leased_to"][0].is_null());
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_network_around_can_neither_draw_traffic_out_of_the_tunnel_nor_pose_as_it() {
    let (hotspot, client) = connected(1, "");
    let (router, gateway, [leased, _]) =
        (&hotspot.routers[0], &hotspot.gateway, lease(&client, &hotspot.gateway));
    gateway.sysctl("ipv4/ip_forward", "1");
    let in_clear = router.count_arrivals("icmp type echo-request");
    client.sh("ip route add 128.0.0.0/1 via 192.168.1.1; nft flush ruleset");
    wait_for("the table", || client.sh("nft list tables").contains("inet hipd"));
    assert!(client.reaches_address(WEB[0]));
    client.sh("ip link set hip0 down");
    assert!(!client.reaches_address(WEB[0]));
    client.sh("ip link set hip0 up");
    wait_for("the routes", || client.reaches_address(WEB[0]));
    assert_eq!(in_clear(), 0);

    client.ctl("peer set gateway --allow udp").success();
    let socket = client.enter(|| UdpSocket::bind("0.0.0.0:7").unwrap());
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    router.sh(&format!("ip route add {leased} via 192.168.1.10"));
    hotspot.web.sh(&format!("ip route add {leased} via {}; ip address add 10.139.7.7/32 dev lo; ip address add 192.168.1.99/32 dev lo", GATEWAY[0]));
    let arrivals = client.count_arrivals("udp dport 7");
    let send = |host: &Host, source: &str| {
        host.enter(|| {
            UdpSocket::bind((source, 0))
                .unwrap()
                .send_to(source.as_bytes(), (&leased[..], 7))
                .unwrap()
        })
    };
    for (host, source) in [
        (router, "192.168.1.1"),
        (&hotspot.web, "10.139.7.7"),
        (&hotspot.web, "192.168.1.99"),
        (&hotspot.web, WEB[0]),
    ] {
        send(host, source);
    }
    wait_for("the packets", || arrivals() == 2 && client.metric("foreign_source") == 1);
    assert_eq!(socket.recv_from(&mut [0; 64]).unwrap().1.ip(), ip(WEB[0]));

    // A client cannot take the gateway's own port.
    let server = hotspot.web.enter(|| UdpSocket::bind((WEB[0], 7)).unwrap());
    server.set_read_timeout(Some(TIMEOUT)).unwrap();
    gateway.nft("table ip lab { chain renumber { type filter hook prerouting priority -400; udp sport 7 udp sport set 10500; }; }");
    socket.send_to(b"", (WEB[0], 7)).unwrap();
    assert!(server.recv_from(&mut []).unwrap().1.port() > 10500);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_full_pool_serves_the_next_client_when_one_leaves_and_forgets_its_connections() {
    let mut hotspot = Hotspot::new(1);
    let (mut first, mut second) = (hotspot.client("first", 10), hotspot.client("second", 11));
    hotspot.gateway.start(&format!(
        "gateway.pool = '10.7.0.0/30'\n{}{}",
        first.as_peer(&[]),
        second.as_peer(&[])
    ));
    let (gateway, config) = (&hotspot.gateway, hotspot.gateway.as_peer(&GATEWAY[..1]) + EVERYTHING);
    first.start(&config);
    wait_for("the first", || first.reaches_address(WEB[0]));
    second.start(&config);
    gateway.daemon().wait_for_output("the pool is full");
    assert!(gateway.sh("conntrack -L").contains("10.7.0.2"));
    first.stop();
    wait_for("the lease", || second.status_of(gateway)["leased_from"][0] == "10.7.0.2");
    assert!(!gateway.sh("conntrack -L").contains("10.7.0.2"));
    assert!(second.reaches_address(WEB[0]));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_router_carries_a_lan_that_knows_nothing_of_hip_and_keeps_the_internet_out_of_it() {
    let mut hotspot = Hotspot::new(1);
    let legacy = hotspot.client("legacy", 10);
    // Its own network would otherwise lead straight to the web server.
    let to_gateway = hotspot.gateway.as_peer(&GATEWAY[..1])
        + &format!("routes = ['0.0.0.0/0', '::/0', '{}', '{}']\n", WEB[0], WEB[1]);
    let to_router = hotspot.routers[0].as_peer(&[]);
    hotspot.gateway.start(&format!("{POOL}{to_router}"));
    hotspot.routers[0].start(&to_gateway);
    let (router, gateway) = (&hotspot.routers[0], &hotspot.gateway);
    lease(router, gateway);
    exchange_data(&legacy, &hotspot.web, GATEWAY);

    gateway.ctl("peer set router1 --routes 192.168.1.0/24").success();
    let arrivals = legacy.count_arrivals("icmp type echo-request");
    router.ctl("peer set gateway --allow everything").success();
    let received = router.metric("data_packets_total{direction=\"rx\"");
    wait_for("the ping to reach the router", || {
        !gateway.reaches_address("192.168.1.10")
            && router.metric("data_packets_total{direction=\"rx\"") > received
    });
    assert_eq!(arrivals(), 0);
    router.ctl("peer set gateway --forward").success();
    wait_for("the LAN", || gateway.reaches_address("192.168.1.10"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_oracle_and_tshark_read_leases_and_tunnelled_packets() {
    let mut hotspot = Hotspot::new(1);
    let mut client = hotspot.client("client", 10);
    hotspot.gateway.start(&format!("{POOL}{}", client.as_peer(&[])));
    Capture::unbatch(&client, "wlan0");
    client.start(&format!(
        "keylog = 'keys.jsonl'\n{}{EVERYTHING}persistent = false",
        hotspot.gateway.as_peer(&GATEWAY[..1])
    ));
    let capture = Capture::start(&client, "wlan0");
    WEB.into_iter()
        .for_each(|address| wait_for("the web server", || client.reaches_address(address)));
    client.ctl("close gateway").success();
    wait_for("both parameters", || {
        capture.dissect(10500..=10500).is_superset(&[32774, 32776].into())
    });
    // The oracle knows BEET alone, so it names tunnel mode as a departure.
    let report = capture.try_verify("keys.jsonl").stdout;
    let faults: Vec<&str> = report
        .lines()
        .filter(|line| ["DEV", "FAIL", "SKIP"].iter().any(|word| line.starts_with(word)))
        .collect();
    assert!(faults.len() == 1 && faults[0].contains("tunnel mode: inner IP header"), "{report}");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn tinyproxy_on_the_gateways_hit_serves_its_peers_alone() {
    let mut hotspot = Hotspot::new(1);
    let mut client = hotspot.client("client", 10);
    hotspot.gateway.start(&client.as_peer(&[]));
    client.start(&hotspot.gateway.as_peer(&GATEWAY[..1]));
    hotspot.web.sh("mkdir www; echo hello > www/page");
    let (_nginx, hit) = (hotspot.serve_web(""), hotspot.gateway.hit);
    let recipe = include_str!("../../../../docs/how-to/use-an-exit-gateway.md")
        .split("```tinyproxy\n")
        .nth(1)
        .unwrap();
    let recipe = recipe.split("```").next().unwrap().replace("GATEWAY_HIT", &hit.to_string());
    // Debian's package tinyproxy makes this user and this folder, and tinyproxy-bin does not.
    let recipe =
        recipe.replace("User tinyproxy", "User nobody").replace("Group tinyproxy", "Group nogroup");
    fs::write(hotspot.gateway.path("tinyproxy.conf"), recipe).unwrap();
    let proxy = hotspot.gateway.spawn("exec unshare -m sh -ec 'mount -t tmpfs tmpfs /run; mkdir -m 777 /run/tinyproxy; exec tinyproxy -d -c tinyproxy.conf'");
    let fetch = |proxy: &str| {
        client.try_sh(&format!(
            "curl -sS --noproxy '' --proxy 'http://[{proxy}]:8888' http://{}/page",
            WEB[0]
        ))
    };
    wait_for("the page", || fetch(&hit.to_string()).stdout == "hello\n");
    assert!(hotspot.web.sh("cat access.log").starts_with(GATEWAY[0]));
    assert!(
        fs::read_to_string(format!("/proc/{}/status", proxy.id())).unwrap().contains("Uid:\t65534")
    );
    assert_eq!(fetch(GATEWAY[1]).code, Some(7));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_connection_that_began_before_the_lease_goes_through_once_it_has_come() {
    let mut hotspot = Hotspot::new(1);
    let mut client = hotspot.client("client", 10);
    hotspot.gateway.start(&format!("{POOL}{}lease = false\n", client.as_peer(&[])));
    client.start(&format!("{}{EVERYTHING}", hotspot.gateway.as_peer(&GATEWAY)));
    client.ping(&hotspot.gateway);
    thread::scope(|scope| {
        let (client, web) = (&client, &hotspot.web);
        let transfer = scope.spawn(|| Transfer::between(client, web, ip(WEB[0]), ip(GATEWAY[0])));
        wait_for("the first SYN", || hotspot.gateway.metric("foreign_source") > 0);
        hotspot.gateway.configure(&format!("{POOL}{}", client.as_peer(&[])));
        hotspot.gateway.ctl("reload").success();
        let transfer = transfer.join().unwrap();
        transfer.advance_by(1);
        transfer.finish();
    });
}
