//! Turning on a feature opens only what that feature needs.

use std::net::UdpSocket;

use hip_testkit::lab::hotspot::{EVERYTHING, POOL};
use hip_testkit::lab::internet::{
    GATEWAY, Internet, WEB, attach, seen_as, send_datagram, try_connect,
};
use hip_testkit::lab::{Host, TIMEOUT, two_hosts, two_peers, wait_for};
use nix::sys::signal::Signal;

const PRINTER: [&str; 2] = ["192.168.7.2", "2001:db8:7::2"];

/// With a printer on the gateway's LAN, to which the router has routes.
fn with_printer() -> (Internet, Host) {
    let net = Internet::default();
    let printer = attach(&net.gateway, "printer", PRINTER);
    net.router.sh(&format!(
        "ip route add 192.168.7.0/24 via {}; ip route add 2001:db8:7::/64 via {}",
        GATEWAY[0], GATEWAY[1]
    ));
    (net, printer)
}

/// How many datagrams of four the gateway forwards between the router and the printer.
fn forwarded(net: &Internet, printer: &Host) -> u64 {
    let counts = [printer, &net.web].map(|host| host.count_arrivals("udp dport 7"));
    PRINTER.into_iter().for_each(|address| send_datagram(&net.router, None, address));
    WEB.into_iter().for_each(|address| send_datagram(printer, None, address));
    for (host, addresses) in
        [(&net.router, GATEWAY), (printer, GATEWAY), (&net.gateway, PRINTER), (&net.gateway, WEB)]
    {
        addresses
            .into_iter()
            .for_each(|to| wait_for("a ping behind them", || host.reaches_address(to)));
    }
    counts.iter().map(|count| count()).sum()
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_gateway_forwards_for_its_clients_alone() {
    // Linux before 6.17 has no such switch, and IPv6 forwarding is then turned on for the whole host.
    let switch = "/proc/sys/net/ipv6/conf/all/force_forwarding";
    let hidden = format!("touch empty; if [ -e {switch} ]; then mount --bind empty {switch}; fi;");
    for prelude in ["", &hidden] {
        let (mut net, printer) = with_printer();
        let in_view = |command: &str| format!("exec unshare -m sh -ec '{prelude} exec {command}'");
        let switches = "cd /proc/sys/net; cat ipv?/conf/all/forwarding ipv?/conf/eth0/*forwarding";
        let pristine = net.gateway.sh(switches);
        net.gateway.configure(&format!("{POOL}{}", net.client.as_peer(&[])));
        net.client.start(&(net.gateway.as_peer(&GATEWAY[..1]) + EVERYTHING));
        for _ in 0..2 {
            net.gateway.launch(&in_view("hipd --config hipd.toml"));
            WEB.into_iter()
                .for_each(|web| wait_for("the web host", || net.client.reaches_address(web)));
            assert_eq!(forwarded(&net, &printer), 0);
            net.gateway.kill();
            net.gateway.nft("flush ruleset");
            assert_eq!(forwarded(&net, &printer), 0, "after a crash, and without nftables");
        }
        net.gateway.sh(&in_view("hipctl --config hipd.toml cleanup"));
        assert_eq!(net.gateway.sh(switches), pristine);
        net.gateway.launch(&in_view("hipd --config hipd.toml"));
        net.gateway.stop();
        assert_eq!((forwarded(&net, &printer), net.gateway.sh(switches)), (0, pristine));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_host_that_is_or_becomes_a_router_stays_one() {
    let (mut net, printer) = with_printer();
    net.gateway.sysctl("ipv6/conf/all/forwarding", "1");
    net.connect("", EVERYTHING);
    assert_eq!(forwarded(&net, &printer), 2);
    // As Docker does when it starts.
    net.gateway.sysctl("ipv4/ip_forward", "1");
    wait_for("forwarding", || forwarded(&net, &printer) == 4);
    net.gateway.stop();
    assert_eq!(forwarded(&net, &printer), 4);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_client_reaches_the_internet_and_whatever_a_rule_names() {
    let (mut net, printer) = with_printer();
    let mut other = attach(&net.router, "other", ["192.168.2.2", "2001:db8:d::2"]);
    net.connect("", EVERYTHING);
    let hit = net.gateway.hit.to_string();
    net.gateway.ctl(&format!("peer add other {}", other.hit)).success();
    other.start(&net.gateway.as_peer(&GATEWAY[..1]));
    assert!(try_connect(&other, &net.gateway, &hit).is_some(), "it is no client");
    other.start(&format!(
        "{}{EVERYTHING}allow = ['everything']",
        net.gateway.as_peer(&GATEWAY[..1])
    ));
    wait_for("the lease", || other.status_of(&net.gateway)["leased_from"][1].is_string());
    let lease = other.status_of(&net.gateway)["leased_from"][0].as_str().unwrap().to_owned();
    let targets = [
        ("web", &net.web, WEB[0]),
        ("web6", &net.web, WEB[1]),
        ("hit", &net.gateway, &hit),
        ("inner", &net.gateway, "10.139.0.1"),
        ("outer", &net.gateway, GATEWAY[1]),
        ("printer", &printer, PRINTER[0]),
        ("printer6", &printer, PRINTER[1]),
        ("other", &other, &lease),
    ];
    let reached = || {
        let open = targets
            .iter()
            .filter(|(_, host, address)| try_connect(&net.client, host, address).is_some());
        open.map(|(name, ..)| *name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(reached(), "web web6");
    for (rules, expected) in [
        ("tcp", "web web6 hit inner outer"),
        ("'tcp to internet'", "web web6"),
        ("'tcp to lan'", "printer printer6"),
        ("'udp to lan,any to 192.168.7.0/24'", "printer"),
        ("everything", "web web6 hit inner outer printer printer6 other"),
    ] {
        net.gateway.ctl(&format!("peer set client --allow {rules}")).success();
        assert_eq!(reached(), expected, "{rules}");
    }

    // It is a client as long as it holds the lease, whether or not it asks for it again.
    other.stop();
    net.gateway.reboot();
    other.start(&net.gateway.as_peer(&GATEWAY[..1]));
    assert!(try_connect(&other, &net.gateway, &hit).is_none());
    net.gateway.ctl("peer set other --lease false").success();
    assert!(try_connect(&other, &net.gateway, &hit).is_some());

    // A host without a name on the gateway has no business with its HIT either.
    net.gateway.configure(&format!("accept = 'any'\n{POOL}"));
    net.gateway.ctl("reload").success();
    wait_for("a new association", || net.client.reaches(&net.gateway));
    assert!(try_connect(&net.client, &net.gateway, &hit).is_none());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_server_and_an_exit_open_nothing_on_their_client_unless_allowed() {
    for keys in ["register = 'relay'", "register = 'rendezvous'", EVERYTHING] {
        let (mut client, mut server) = two_hosts();
        server.start(&format!("serve = ['relay', 'rendezvous']\n{}", client.as_peer(&[])));
        client.start(&(server.as_peer(&["192.0.2.2"]) + keys));
        let [client_hit, server_hit] = [&client, &server].map(|host| host.hit.to_string());
        assert_eq!(seen_as(&client, &server, &server_hit), Some(client_hit.clone()));
        assert!(try_connect(&server, &client, &client_hit).is_none(), "{keys}");
        client.ctl("peer set b --allow everything").success();
        assert!(try_connect(&server, &client, &client_hit).is_some(), "{keys}");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_udp_flow_ends_with_the_rule_that_let_it_in() {
    let (a, b) = two_peers("");
    let [caller, service] = [(&a, 0), (&b, 7000)].map(|(host, port)| {
        let socket = host.enter(|| UdpSocket::bind(("::", port)).unwrap());
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    });
    caller.send_to(b"x", b.at_hit(7000)).unwrap();
    let (_, source) = service.recv_from(&mut [0]).unwrap();
    b.ctl("peer set a --allow tcp/22").success();
    service.send_to(b"x", source).unwrap();
    caller.recv(&mut [0]).unwrap();
    caller.send_to(b"x", b.at_hit(7000)).unwrap();
    wait_for("the refusal", || b.metric("reason=\"not_allowed") == 1);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_lease_is_kept_for_its_holder_across_a_restart_of_the_gateway() {
    for restart in [Host::stop, Host::kill] {
        let mut net = Internet::default();
        let mut second = attach(&net.router, "second", ["192.168.2.2", "2001:db8:d::2"]);
        let config = |pool: &str| {
            format!("gateway.pool = '{pool}'\n{}{}", net.client.as_peer(&[]), second.as_peer(&[]))
        };
        let (narrow, wide) = (config("10.7.0.0/30"), config("10.7.0.0/29"));
        let to_gateway = net.gateway.as_peer(&GATEWAY[..1]) + EVERYTHING;
        // The second has had the only address before, and will ask for it again.
        net.gateway.start(&narrow);
        second.start(&to_gateway);
        wait_for("its lease", || second.reaches_address(WEB[0]));
        second.daemon().signal(Signal::SIGSTOP);
        net.gateway.ctl("close second");
        net.client.start(&to_gateway);
        wait_for("the lease", || net.client.reaches_address(WEB[0]));
        net.client.daemon().signal(Signal::SIGSTOP);

        restart(&mut net.gateway);
        net.gateway.start(&wide);
        second.daemon().signal(Signal::SIGCONT);
        let leased_to = |host: &Host| net.gateway.status_of(host)["leased_to"][0].clone();
        wait_for("another lease", || {
            second.reaches_address(WEB[0]) && leased_to(&second).is_string()
        });
        assert_eq!(leased_to(&net.client), "10.7.0.2");
        assert_ne!(leased_to(&second), "10.7.0.2");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_stable_address_is_not_announced_beside_a_temporary_one() {
    let (mut a, _b) = two_hosts();
    a.sysctl("ipv6/conf/eth0/use_tempaddr", "2");
    a.sh("ip address add 2001:db8:5::1/64 dev eth0 mngtmpaddr");
    wait_for("the temporary address", || {
        a.sh("ip address show -tentative temporary").contains("2001:db8:5:")
    });
    a.start("");
    let announced = a.json("status")["addresses"].to_string();
    assert!(
        announced.contains("2001:db8:5:0:") && announced.contains("2001:db8::1"),
        "{announced}"
    );
    assert!(!announced.contains("2001:db8:5::1"), "{announced}");
}
