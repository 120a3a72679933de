//! Hosts that also run containers, firewalls and other VPNs.

use hip_testkit::lab::hotspot::EVERYTHING;
use hip_testkit::lab::internet::{CLIENT, GATEWAY, Internet, WEB, attach, seen_as, send_datagram};
use hip_testkit::lab::{Host, cable, two_hosts, wait_for};

const ALIASES: &str = "aliases = '198.19.0.0/24'";

/// A container behind `host`, which masquerades whatever it forwards.
fn container(host: &Host) -> Host {
    host.sysctl("ipv4/ip_forward", "1");
    host.sysctl("ipv6/conf/all/forwarding", "1");
    host.nft("table inet docker { chain out { type nat hook postrouting priority 100; oifname != docker0 meta iif != 0 masquerade; }; }");
    attach(host, "docker0", ["172.17.0.2", "fd00:c::2"])
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_container_reaches_hits_aliases_and_routed_networks_and_a_stranger_does_not() {
    let mut net = Internet::default();
    let container = container(&net.client);
    net.connect(ALIASES, EVERYTHING);
    net.gateway.ctl("peer set client --allow any").success();
    let (hit, own) = (net.gateway.hit.to_string(), net.client.hit.to_string());
    let alias = net.client.status_of(&net.gateway)["alias"].as_str().unwrap().to_owned();
    for address in [&hit, &alias] {
        assert_eq!(seen_as(&container, &net.gateway, address).as_ref(), Some(&own), "{address}");
    }
    for (web, exit) in WEB.into_iter().zip(GATEWAY) {
        assert_eq!(seen_as(&container, &net.web, web).unwrap(), exit);
    }
    assert_eq!(seen_as(&net.client, &container, "172.17.0.2").unwrap(), "172.17.0.1");

    let arrivals = [&net.gateway, &net.client].map(|host| host.count_arrivals("udp dport 7"));
    net.router
        .sh(&format!("ip route add {hit} via 2001:db8:c::2; ip route add {alias} via 192.168.1.2"));
    [&hit, &alias].into_iter().for_each(|address| send_datagram(&net.router, None, address));
    wait_for("the stranger's packets", || arrivals[1]() == 2);
    net.client.ping(&net.gateway);
    assert_eq!(arrivals[0](), 0);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn real_addresses_are_announced_before_those_of_container_bridges() {
    let (mut a, b) = (Host::new("a"), Host::new("b"));
    a.sh("for n in $(seq 17 31); do ip link add br$n up type bridge; ip address add 172.$n.0.1/16 dev br$n
          ip link add v$n up master br$n type veth peer name i$n; ip link set i$n up; done");
    cable((&a, "eth0", &["192.168.1.2/24"]), (&b, "eth0", &[]));
    a.start("");
    wait_for("the bridges", || a.json("status")["addresses"][15].is_string());
    assert_eq!(a.json("status")["addresses"][0], "192.168.1.2");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn another_vpn_keeps_its_traffic_and_we_keep_ours() {
    let mut net = Internet::default();
    let vpn = attach(&net.client, "vpn0", ["100.64.0.2", "fd7a::2"]);
    vpn.sh(&format!("ip address add {} dev lo; ip address add 100.100.1.1 dev lo", WEB[0]));
    net.client.sh("ip route add 100.100.0.0/16 via 100.64.0.2 table 52
         for v in 4 6; do
             ip -$v rule add priority 5210 fwmark 0x80000/0xff0000 lookup main
             ip -$v rule add priority 5270 lookup 52
         done");
    net.connect(ALIASES, EVERYTHING);
    assert_eq!(seen_as(&net.client, &vpn, "100.100.1.1").unwrap(), "100.64.0.1");
    assert_eq!(seen_as(&net.client, &net.web, WEB[0]).unwrap(), GATEWAY[0]);
    let in_clear = net.router.count_arrivals("ip saddr 192.168.1.2 icmp type echo-request");
    net.client.sh(&format!("ping -c1 -W30 -m {} {}", 0x80000, WEB[0]));
    assert_eq!(in_clear(), 1, "its own outer packets");

    // Now it takes everything, but for a way to the gateway.
    net.client.sh(&format!(
        "ip route add throw {} table 52; ip route add default via 100.64.0.2 table 52
         ip route add default via fd7a::2 dev vpn0 table 52",
        GATEWAY[0]
    ));
    net.client.ctl("peer set gateway --routes 0.0.0.0/0,2001:db8:b::/48").success();
    assert_eq!(seen_as(&net.client, &vpn, WEB[0]).unwrap(), "100.64.0.1");
    assert_eq!(seen_as(&net.client, &net.web, WEB[1]).unwrap(), GATEWAY[1]);
    net.client.ping(&net.gateway);
    net.client.sh(&format!("ping -c1 -W30 {}", net.client.status_of(&net.gateway)["alias"]));

    net.client.sh("ip -6 rule add priority 10 lookup 52");
    wait_for("the problem", || {
        net.client.ctl("doctor").stderr.contains("another program's routing rule takes")
    });
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn wg_quick_takes_no_named_network_and_its_own_packets_stay_outside_our_tunnel() {
    const MARK: u32 = 51820;
    let mut net = Internet::default();
    let vpn = attach(&net.client, "wg0", ["10.66.0.2", "fd66::2"]);
    vpn.sh(&format!("ip address add {} dev lo", WEB[0]));
    let wg_quick = |client: &Host, verb: &str| {
        client.sh(&format!(
            "ip route {verb} default via 10.66.0.2 table {MARK}; ip route {verb} throw {} table {MARK}
             ip rule {verb} not fwmark {MARK} table {MARK}; ip rule {verb} table main suppress_prefixlength 0",
            GATEWAY[0]
        ))
    };
    let own_packet_leaves =
        |client: &Host| client.sh(&format!("ip route get {} mark {MARK}", WEB[0])).contains("eth0");

    // Its rules have no priority, so they come just before the first that is there.
    net.client.sh("ip -6 rule add priority 30 to fd99::1 lookup main protocol kernel");
    net.connect("", "routes = '203.0.113.0/24'");
    assert!(net.client.sh("ip -6 rule").contains("fd99::1"), "another program's rule stays");
    let rules = net.client.sh("ip rule");
    wg_quick(&net.client, "add");
    net.client.ctl("reload").success();
    assert_eq!(seen_as(&net.client, &net.web, WEB[0]).unwrap(), GATEWAY[0]);
    net.client.ctl("peer set gateway --routes 0.0.0.0/0").success();
    assert_eq!(seen_as(&net.client, &vpn, WEB[0]).unwrap(), "10.66.0.1");
    assert!(own_packet_leaves(&net.client));
    net.client.sh(&format!("ping -n -c1 -W30 -m {MARK} {}", WEB[0]));
    wg_quick(&net.client, "del");
    net.client.ctl("peer set gateway --routes 203.0.113.0/24").success();
    assert_eq!(net.client.sh("ip rule"), rules);

    // While we have none, they come just before the main table's, and so after our default route.
    net.client.ctl("peer set gateway --routes").success();
    wg_quick(&net.client, "add");
    net.client.ctl("peer set gateway --routes 0.0.0.0/0").success();
    assert!(own_packet_leaves(&net.client));
    wait_for("the tunnel", || {
        seen_as(&net.client, &net.web, WEB[0]).as_deref() == Some(GATEWAY[0])
    });
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn neighbour_discovery_passes_the_reverse_path_check_of_firewalld() {
    let mut net = Internet::default();
    net.client.nft(
        "table inet firewalld { chain check { type filter hook prerouting priority 10
             icmpv6 type { nd-router-advert, nd-neighbor-solicit } accept
             meta nfproto ipv6 fib saddr . mark . iif oif missing drop; }; }",
    );
    // A network that hands out its addresses is not exempt from the default route.
    net.client.sh(&format!(
        "ip address change {}/64 dev eth0 valid_lft 999 preferred_lft 999",
        CLIENT[1]
    ));
    net.connect("", EVERYTHING);
    net.client.sh("ip neighbour flush all");
    assert_eq!(seen_as(&net.web, &net.client, CLIENT[1]).unwrap(), WEB[1]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_pod_with_one_address_and_read_only_sysctls_can_be_a_client_and_a_gateway() {
    let in_pod = |command: &str| {
        format!(
            "exec unshare -m sh -ec 'mount --bind -o ro /proc/sys /proc/sys
             exec setpriv --bounding-set -all,+net_admin --inh-caps -all {command} --config hipd.toml'"
        )
    };
    let mut net = Internet::default();
    for (pod, own, router) in
        [(&net.client, CLIENT[0], "192.168.1.1"), (&net.gateway, GATEWAY[0], "198.51.100.1")]
    {
        pod.sh(&format!(
            "ip -4 address flush dev eth0; ip address add {own}/32 dev eth0
             ip route add default via {router} dev eth0 onlink"
        ));
        pod.sysctl("ipv4/conf/all/rp_filter", "1");
    }
    net.gateway.configure(&format!("gateway.pool = '10.139.0.0/16'\n{}", net.client.as_peer(&[])));
    net.client.configure(&(net.gateway.as_peer(&GATEWAY[..1]) + "routes = '0.0.0.0/0'"));
    [&mut net.gateway, &mut net.client].into_iter().for_each(|pod| pod.launch(&in_pod("hipd")));
    wait_for("the web host", || net.client.reaches_address(WEB[0]));
    // The router must get an answer to ARP, and the node's health checks one to TCP.
    net.router.sh("ip neighbour flush all");
    assert_eq!(seen_as(&net.web, &net.client, CLIENT[0]).unwrap(), WEB[0]);
    for pod in [&net.gateway, &net.client] {
        pod.sh(&in_pod("hipctl doctor"));
    }

    net.client.stop();
    net.client.sysctl("ipv6/conf/default/disable_ipv6", "1");
    let report = net.client.try_sh(&in_pod("hipctl doctor")).stdout;
    assert!(report.contains("PROBLEM  ipv6"), "{report}");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_administrators_rule_keeps_a_network_out_of_the_tunnel() {
    let mut net = Internet::default();
    net.connect("", EVERYTHING);
    net.client.sh("ip rule add to 203.0.113.0/24 lookup main");
    net.client.ctl("reload").success();
    assert_eq!(seen_as(&net.client, &net.web, WEB[0]).unwrap(), "192.168.1.2");
    assert_eq!(seen_as(&net.client, &net.web, WEB[1]).unwrap(), GATEWAY[1]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_hit_is_never_the_source_of_ordinary_ipv6() {
    let (mut a, mut b) = (Host::new("a"), Host::new("b"));
    cable((&a, "eth0", &["192.0.2.1/24"]), (&b, "eth0", &["192.0.2.2/24"]));
    a.sh("ip -6 route add default via fe80::2 dev eth0");
    let pristine = a.sh("cat /proc/sys/net/ipv6/conf/eth0/use_oif_addrs_only");
    a.start(&b.as_peer(&["192.0.2.2"]));
    b.start(&a.as_peer(&[]));
    for (change, source) in [
        ("true", "fe80::"),
        ("ip address add 2001:db8::1/64 dev eth0 preferred_lft 0", "2001:db8::1"),
        ("ip address add fd00::1/128 dev lo", "fd00::1"),
        ("ip address add 2001:db8::5/64 dev eth0", "2001:db8::5"),
        ("ip -6 address flush dev eth0 scope global; ip address del fd00::1/128 dev lo", "fe80::"),
    ] {
        a.sh(change);
        wait_for(source, || a.sh("ip route get 2001:db8:9::9").contains(&format!("src {source}")));
        assert_eq!(seen_as(&a, &b, &b.hit.to_string()), Some(a.hit.to_string()));
    }
    a.stop();
    assert_eq!(a.sh("cat /proc/sys/net/ipv6/conf/eth0/use_oif_addrs_only"), pristine);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn doctor_names_the_chain_of_a_firewall_that_is_in_the_way() {
    let mut net = Internet::default();
    net.connect("", EVERYTHING);
    let gateway = &net.gateway;
    assert!(gateway.ctl("doctor").success().contains("no chain drops our traffic"));
    for closing in [
        "iptables -P FORWARD DROP",
        "iptables-legacy -P FORWARD DROP",
        "nft 'table inet own { chain on { type filter hook forward priority 0; policy drop; }; }'",
    ] {
        gateway.sh(closing);
        assert!(!net.client.reaches_address(WEB[0]));
        let report = gateway.ctl("doctor");
        report.fails_with("nothing is forwarded for peers");
        let remedies = report.stderr.split_once("; run ").unwrap().1.split('`').skip(1).step_by(2);
        remedies.for_each(|remedy| _ = gateway.sh(remedy));
        wait_for("the web host", || net.client.reaches_address(WEB[0]));
        gateway.ctl("doctor").success();
    }

    // firewalld accepts by policy, and rejects with its last rule.
    gateway.nft("table inet wall { chain in { type filter hook input priority 10; ct state established accept; reject; }; }");
    gateway.ctl("doctor").fails_with("the chain in of the table `inet wall` drops what no rule allows, and no rule names UDP port 10500");
    gateway.nft("insert rule inet wall in udp dport 10500 accept");
    assert!(gateway.ctl("doctor").success().contains("no rule names hip0"));
    gateway.nft(
        "table inet firewalld { chain on { type filter hook forward priority 10; reject; }; }",
    );
    gateway
        .ctl("doctor")
        .fails_with("run `firewall-cmd --permanent --zone=trusted --add-interface=hip0`");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn doctor_finds_no_problem_on_a_lan_with_only_link_local_addresses() {
    let (mut a, mut b) = (Host::new("a"), Host::new("b"));
    cable(
        (&a, "eth0", &["169.254.0.1/16 scope link"]),
        (&b, "eth0", &["169.254.0.2/16 scope link"]),
    );
    a.start(&b.as_peer(&["169.254.0.2"]));
    b.start(&a.as_peer(&[]));
    assert!(a.ctl("doctor b").success().contains("only link-local addresses, on eth0"));
    a.sh("ip link set eth0 down");
    a.ctl("doctor").fails_with("no link has a usable address");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_link_with_many_long_names_hides_no_other() {
    let (mut a, mut b) = two_hosts();
    a.sh(
        "for n in $(seq 10 70); do ip link property add dev lo altname $n$(printf %0120d 0); done",
    );
    a.start(&b.as_peer(&["192.0.2.2"]));
    b.start(&a.as_peer(&[]));
    assert_eq!(a.json("status")["addresses"][0], "192.0.2.1");
    a.ping(&b);
}
