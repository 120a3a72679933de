//! What is routed to a peer never leaves in clear, and nothing in clear passes for it.

use std::net::{TcpListener, UdpSocket};

use hip_testkit::lab::hotspot::EVERYTHING;
use hip_testkit::lab::internet::{
    CLIENT, GATEWAY, Internet, WEB, attach, connect_to, converse, seen_as, send_datagram,
    try_connect,
};
use hip_testkit::lab::{Host, TIMEOUT, two_peers, wait_for};
use nix::sys::signal::Signal;

const ALIASES: &str = "aliases = '198.19.0.0/24'";
const WEB_NETWORKS: &str = "routes = ['203.0.113.0/24', '2001:db8:b::/48']\n";
const STATE: &str = "ip rule; ip -6 rule; ip route show table all; ip -6 route show table all; \
                     nft list ruleset; ip -br link";
const DELETE_RULES: &str = "for v in 4 6; do for p in 50 51 52 32000 32001 32002; do \
                            while ip -$v rule del priority $p 2>/dev/null; do :; done; done; done";

/// How many of the client's datagrams for these addresses reach the router in clear.
fn leaks(net: &Internet, addresses: &[&str]) -> u64 {
    let count = net.router.count_arrivals("iifname client udp dport 7");
    addresses.iter().for_each(|address| send_datagram(&net.client, None, address));
    for first_hop in ["192.168.1.1", "2001:db8:c::1"] {
        wait_for("a ping behind them", || net.client.reaches_address(first_hop));
    }
    count()
}

fn alias_of_gateway(net: &Internet) -> String {
    net.client.status_of(&net.gateway)["alias"].as_str().unwrap().into()
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn routes_and_aliases_stay_blocked_without_hipd_until_cleanup() {
    for routes in [EVERYTHING, WEB_NETWORKS] {
        let mut net = Internet::default();
        let pristine = net.client.sh(STATE);
        net.connect(ALIASES, routes);
        let alias = alias_of_gateway(&net);
        let targets = [WEB[0], WEB[1], &alias];
        net.client.ctl("cleanup").fails_with("hipd is running");

        net.client.sh("ip link set hip0 down");
        assert_eq!(leaks(&net, &targets), 0, "with hip0 down");
        net.client.ctl("doctor").fails_with("ip link set hip0 up");
        net.client.kill();
        assert_eq!(leaks(&net, &targets), 0, "after a crash");
        net.client.reboot();
        let log = net.client.daemon().log();
        net.client.stop();
        let log = std::fs::read_to_string(log).unwrap();
        assert_eq!(log.matches("stays blocked until hipd runs again; `hipctl cleanup`").count(), 1);
        assert_eq!(leaks(&net, &targets), 0, "after SIGTERM");
        assert!(WEB.iter().all(|web| try_connect(&net.client, &net.web, web).is_none()));

        assert_eq!(net.client.json("cleanup")["removed"], true);
        assert_eq!(net.client.sh(STATE), pristine);
        assert_eq!(leaks(&net, &targets), 3);
        assert_eq!(net.client.json("cleanup")["removed"], false);

        net.client.sh("hipd block --config hipd.toml");
        assert_eq!(leaks(&net, &targets), 0, "at boot");
        net.client.ctl("cleanup").success();
        net.client.configure("aliases = ['198.19");
        net.client.try_sh("hipd block --config hipd.toml").fails_with("hipd.toml:3");
        assert_eq!(leaks(&net, &targets), 0, "at boot, with an error in the config");
        net.client.start("");
        assert_eq!(leaks(&net, &targets), 3, "with the settings removed");
        assert!(!net.client.sh("ip link").contains("hipd-block"));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_block_holds_without_its_rules_its_routes_its_device_or_its_tables() {
    let mut net = Internet::default();
    net.connect(ALIASES, EVERYTHING);
    let (alias, hit) = (alias_of_gateway(&net), net.gateway.hit.to_string());
    let targets = [WEB[0], WEB[1], &alias, &hit];
    let routes = "for v in 4 6; do ip -$v route flush table 10500; ip -$v route flush type unreachable; done";
    for removal in [DELETE_RULES, routes, "ip link del hipd-block", "nft flush ruleset"] {
        // A stopped daemon cannot put anything back.
        net.client.daemon().signal(Signal::SIGSTOP);
        net.client.sh(removal);
        assert_eq!(leaks(&net, &targets), 0, "{removal}");
        net.client.kill();
        assert_eq!(leaks(&net, &targets), 0, "{removal}, without hipd");
        net.client.reboot();
        net.lease();
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn what_others_remove_is_put_back() {
    let mut net = Internet::default();
    net.connect(ALIASES, EVERYTHING);
    let state = || {
        let text = net.client.sh("ip rule; ip -6 rule; ip route show table all; ip -6 route show table all; nft list ruleset");
        let mut lines: Vec<String> = text.lines().map(String::from).collect();
        lines.sort();
        lines
    };
    let whole = state();
    for removal in [
        DELETE_RULES,
        "ip route flush table 10500; ip -6 route flush table 10500",
        "ip -6 route flush type unreachable; ip route flush type unreachable",
        "ip -6 route flush root 2001:20::/28 dev hip0",
        "ip address flush dev hip0",
        "ip link del hipd-block",
        "ip link set hipd-block down",
        "ip link set hip0 mtu 1300",
        "nft flush ruleset",
        "nft flush chain inet hipd outbound",
        "nft flush set inet hipd routed4",
        "nft insert rule ip6 hipd inbound accept",
    ] {
        net.client.sh(removal);
        wait_for(removal, || state() == whole);
    }
    assert!(
        WEB.iter()
            .zip(GATEWAY)
            .all(|(web, exit)| seen_as(&net.client, &net.web, web).unwrap() == exit)
    );
    assert_eq!(net.client.json("doctor")["healthy"], true);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn nothing_that_the_local_network_hands_out_takes_traffic_from_the_tunnel() {
    for routes in [EVERYTHING, WEB_NETWORKS] {
        let mut net = Internet::default();
        net.connect(ALIASES, routes);
        let alias = alias_of_gateway(&net);
        for pushed in [
            "route add 203.0.113.0/25 via 192.168.1.1 proto dhcp".to_owned(),
            "route add 203.0.113.2/32 dev eth0".into(),
            "route add 2001:db8:b::2/128 via 2001:db8:c::1 proto ra".into(),
            "address add 203.0.113.77/24 dev eth0 valid_lft 999 preferred_lft 999".into(),
            "address add 2001:db8:b::77/64 dev eth0 valid_lft 999 preferred_lft 999".into(),
            format!("route add {alias}/32 via 192.168.1.1 proto dhcp"),
            format!("route add {}/128 via 2001:db8:c::1 proto ra", net.gateway.hit),
        ] {
            net.client.sh(&format!("ip {pushed}"));
            net.client.ctl("reload").success();
            for (web, exit) in WEB.into_iter().zip(GATEWAY) {
                assert_eq!(seen_as(&net.client, &net.web, web).unwrap(), exit, "{pushed}");
            }
            net.client.sh(&format!("ping -n -c1 -W30 {alias}"));
            net.client.ping(&net.gateway);
        }
        // Nor can a program choose the plain link.
        let in_clear = net.router.count_arrivals("icmp type echo-request");
        net.client
            .try_sh(&format!("ping -c1 -W0.1 -I eth0 {}; ping -c1 -W0.1 -I eth0 {alias}", WEB[0]));
        net.client.try_sh(&format!("ping -c1 -W0.1 -I eth0 {alias}"));
        assert_eq!(in_clear(), 0);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_real_network_in_the_alias_range_keeps_all_but_the_peers_aliases() {
    let (a, b) = two_peers("aliases = '198.19.0.0/24'");
    let alias = a.status_of(&b)["alias"].as_str().unwrap().to_owned();
    let neighbour = if alias == "198.19.0.9" { "198.19.0.10" } else { "198.19.0.9" };
    b.ctl("peer remove a").success();
    b.configure("");
    b.ctl("reload").success();
    b.sh(&format!("ip address add {neighbour}/16 dev eth0; ip address add {alias}/16 dev eth0"));
    a.sh("ip address add 198.19.7.7/16 dev eth0");
    wait_for("the warning", || {
        a.ctl("doctor").stdout.contains("198.19.0.0/24 overlaps the real network 198.19.0.0/16")
    });
    assert!(a.status_of(&b)["alias"].is_null());
    let in_clear = b.count_arrivals("udp dport 7");
    send_datagram(&a, None, &alias);
    wait_for("the neighbour", || a.reaches_address(neighbour));
    assert_eq!(in_clear(), 0);
    a.sh("ip address del 198.19.7.7/16 dev eth0");
    wait_for("the aliases", || a.status_of(&b)["alias"] == alias);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_plain_packet_cannot_pose_as_a_host_behind_a_peer() {
    let mut net = Internet::default();
    net.connect("", WEB_NETWORKS);
    let service = net.client.enter(|| UdpSocket::bind("[::]:7").unwrap());
    service.set_read_timeout(Some(TIMEOUT)).unwrap();
    let first_to_arrive = |version: usize| {
        send_datagram(&net.web, None, CLIENT[version]);
        wait_for("the router to have passed it on", || net.web.reaches_address(GATEWAY[version]));
        send_datagram(&net.gateway, None, CLIENT[version]);
        service.recv_from(&mut [0]).unwrap().1.ip().to_canonical().to_string()
    };
    assert_eq!([0, 1].map(first_to_arrive), GATEWAY);
    net.client.daemon().signal(Signal::SIGSTOP);
    net.client.nft("flush ruleset");
    assert_eq!(first_to_arrive(0), WEB[0]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn connections_that_arrive_in_clear_are_answered_the_way_they_came() {
    for (routes, is_open) in [(EVERYTHING, true), (WEB_NETWORKS, false)] {
        let mut net = Internet::default();
        net.client.sysctl("ipv4/conf/all/rp_filter", "1");
        let sshd = net.client.enter(|| TcpListener::bind("[::]:22").unwrap());
        let older = CLIENT.map(|address| connect_to(&net.web, &sshd, address).unwrap());
        net.connect("", routes);
        let check = |net: &Internet| {
            older.iter().for_each(|[web, client]| converse([client, web]));
            for address in CLIENT.into_iter().filter(|_| is_open) {
                converse(connect_to(&net.web, &sshd, address).unwrap().each_ref());
            }
        };
        check(&net);
        assert_eq!(seen_as(&net.client, &net.web, WEB[0]).unwrap(), GATEWAY[0]);
        net.client.stop();
        check(&net);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_route_that_covers_the_hosts_own_lan_gets_new_connections_and_is_reported() {
    for route in ["192.168.1.0/24", "192.168.0.0/16"] {
        let mut net = Internet::default();
        let remote: Host = attach(&net.gateway, "remote", ["10.9.9.2", "fd09::2"]);
        remote.sh("ip address add 192.168.1.1/32 dev lo");
        net.gateway.sh("ip route add 192.168.1.1/32 via 10.9.9.2");
        // Under a default route, the LAN is outside the tunnel.
        net.connect("", if route.ends_with("/24") { EVERYTHING } else { "routes = '10.9.9.0/24'" });
        let sshd = net.client.enter(|| TcpListener::bind("[::]:22").unwrap());
        let older = connect_to(&net.router, &sshd, CLIENT[0]).unwrap();
        net.gateway.ctl("peer set client --allow 'any to lan'").success();
        let said = net.client.ctl(&format!("peer set gateway --routes {route}")).success();
        let warning = format!(
            "the route {route} overlaps this host's own network 192.168.1.0/24 on eth0: new connections"
        );
        for text in [said, net.client.ctl("status").success(), net.client.ctl("doctor").success()] {
            assert!(text.contains(&warning), "{text}");
        }
        assert_eq!(seen_as(&net.client, &remote, "192.168.1.1").unwrap(), "10.9.9.1");
        converse([&older[1], &older[0]]);
        net.router.sysctl("ipv4/icmp_ratemask", "0");
        let expired = net.client.try_sh(&format!("ping -n -c1 -W30 -t1 {}", WEB[0])).stdout;
        assert!(expired.contains("From 192.168.1.1"), "the router's errors: {expired}");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_uplink_with_the_addresses_of_a_peers_network_cannot_pose_as_it() {
    let mut net = Internet::default();
    const INSIDE: [&str; 2] = ["10.20.0.2", "fd20::2"];
    const CONTAINER: [&str; 2] = ["172.17.0.2", "fd00:c::2"];
    let inside = attach(&net.client, "inside", INSIDE);
    let container = attach(&net.client, "container", CONTAINER);
    for family in ["ipv4", "ipv6"] {
        net.client.sysctl(&format!("{family}/conf/all/forwarding"), "1");
    }
    net.connect("", "routes = ['192.168.0.0/16', '2001:db8:c::/64', '10.20.0.0/24', 'fd20::/64']");
    net.router.sh(&format!(
        "ip route add 172.17.0.0/24 via {0}; ip route add 10.139.0.0/16 via {0}
         ip route add fd00:c::/64 via {1}",
        CLIENT[0], CLIENT[1]
    ));
    for (host, addresses) in [(&net.client, CLIENT), (&container, CONTAINER)] {
        let service = host.enter(|| UdpSocket::bind("[::]:7").unwrap());
        service.set_read_timeout(Some(TIMEOUT)).unwrap();
        for (address, honest) in addresses.into_iter().zip(INSIDE) {
            let arrivals = net.client.count_arrivals("iifname eth0 udp dport 7");
            send_datagram(&net.router, None, address);
            wait_for("the router's datagram", || arrivals() == 1);
            // The administrator has chosen the addresses of a link that is no uplink.
            send_datagram(&inside, None, address);
            let first = service.recv_from(&mut [0]).unwrap().1.ip().to_canonical();
            assert_eq!(first.to_string(), honest, "at {address}");
        }
    }

    // DHCP is answered, and a host that is the LAN's way to the peer remains so.
    let dhcp = net.client.enter(|| UdpSocket::bind("0.0.0.0:68").unwrap());
    dhcp.set_read_timeout(Some(TIMEOUT)).unwrap();
    net.router.enter(|| UdpSocket::bind("0.0.0.0:67")?.send_to(b"x", (CLIENT[0], 68))).unwrap();
    dhcp.recv(&mut [0]).unwrap();
    net.client.ctl("peer set gateway --routes 192.168.0.0/16,10.139.0.1").success();
    net.router.sh("ping -n -c1 -W30 10.139.0.1");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn hipd_does_not_start_without_nftables() {
    let host = Host::new("a");
    host.configure("");
    // A table that another program owns makes the kernel refuse ours, as one without nftables does.
    let owner =
        host.spawn("(echo 'add table ip6 hipd { flags owner; }'; exec sleep 100) | exec nft -i");
    wait_for("the table", || host.sh("nft list tables").contains("hipd"));
    host.try_sh("hipd --config hipd.toml").fails_with("cannot set up nftables");
    assert!(!host.sh("ip link").contains("hip0"));
    drop(owner);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_reload_that_fails_changes_nothing() {
    let mut net = Internet::default();
    net.connect("", WEB_NETWORKS);
    let snapshot =
        || (net.client.sh(STATE), net.client.ctl("status").success().contains("stranger"));
    let before = snapshot();
    let stranger = "[[peer]]\nname = 'stranger'\nhit = '2001:22::1'\nroutes = ['10.1.0.0/16']\n";
    for (settings, cause) in [
        ("gateway.pool = '192.168.0.0/16'", "overlaps this host's network 192.168.1.0/24 on eth0"),
        ("crypto.puzzle = 30\nmetrics = '192.0.2.77:9'", "metrics"),
    ] {
        net.client.configure(&format!("{settings}\n{stranger}"));
        net.client.ctl("reload").fails_with(cause);
        assert_eq!(snapshot(), before);
    }
    assert_eq!(seen_as(&net.client, &net.web, WEB[0]).unwrap(), GATEWAY[0]);
}
