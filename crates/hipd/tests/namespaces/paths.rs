//! Narrow paths, marks on packets, and routes that lead the wrong way.

use std::net::UdpSocket;

use hip_testkit::lab::roaming::{HOME, HOME_V6, Roaming, SERVER_V4};
use hip_testkit::lab::{Capture, TIMEOUT, Transfer, two_hosts, two_peers, wait_for};
use hip_testkit::pcap;

const FRAGMENTS: [&str; 2] = ["ip frag-off & 0x3fff != 0", "exthdr frag exists"];

fn path_mtus(lab: &Roaming) -> [u64; 2] {
    [lab.client.status_of(&lab.server), lab.server.status_of(&lab.client)]
        .map(|peer| peer["path_mtu"].as_u64().unwrap())
}

fn transfer_both_ways(lab: &Roaming) {
    for transfer in
        [Transfer::start(&lab.client, &lab.server), Transfer::start(&lab.server, &lab.client)]
    {
        transfer.advance_by(2 << 20);
        transfer.finish();
    }
}

/// So that the router sees each packet at its own length.
fn unbatch(lab: &Roaming) {
    Capture::unbatch(&lab.client, "eth0");
    Capture::unbatch(&lab.server, "eth0");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_path_that_passes_1124_bytes_and_no_icmp_still_carries_1280() {
    let lab = Roaming::connected(&[HOME], "", "");
    unbatch(&lab);
    lab.drop_silently(&["meta length > 1124"]);
    transfer_both_ways(&lab);
    assert_eq!(path_mtus(&lab), [1120; 2]);
    lab.client
        .sh(&format!("ping -c1 -W30 -M do -s 1232 {0}; ping -c1 -W30 -s 5000 {0}", lab.server.hit));
    let too_long = lab.client.try_sh(&format!("ping -c1 -W30 -M do -s 1233 {}", lab.server.hit));
    assert!(
        (too_long.stdout + &too_long.stderr)
            .replace([':', '='], " ")
            .replace("  ", " ")
            .contains("mtu 1280")
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn icmp_from_a_narrow_link_reaches_the_application() {
    for (attachment, keys) in [(HOME, ""), (HOME_V6, ""), (HOME, "transport = 'raw'")] {
        let lab = Roaming::connected(&[attachment], "", keys);
        unbatch(&lab);
        lab.router.sh("ip link set wan mtu 1399");
        let transfer = Transfer::start(&lab.client, &lab.server);
        transfer.advance_by(2 << 20);
        transfer.finish();
        // Probes find only multiples of four.
        assert_eq!(path_mtus(&lab)[0], 1399);
        assert!(lab.client.sh(&format!("ip -6 route get {}", lab.server.hit)).contains(" mtu 13"));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_default_exchange_needs_no_fragments_and_check_warns_of_one_that_does() {
    let mut lab = Roaming::new(&[HOME_V6]);
    lab.drop_silently(&[FRAGMENTS[0], FRAGMENTS[1], "meta length > 1280"]);
    lab.server.start(&lab.client.as_peer(&[]));
    lab.client.start(&format!(
        "[crypto]\ndh_groups = ['modp3072']\nencrypt_identity = true\n{}",
        lab.server.as_peer(&["2001:db8:f::2"])
    ));
    lab.client.ping(&lab.server);
    assert!(
        lab.server.json("check")["warnings"][0].is_null()
            && lab.client.json("check")["warnings"][0].is_null()
    );

    lab.client.set_identity(&hip_testkit::key("rsa4096.pem"));
    assert!(lab.client.ctl("check").success().contains("drop IP fragments"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn dscp_and_ecn_cross_in_both_headers_and_a_congestion_mark_arrives() {
    for (attachment, family, keys) in
        [(HOME, "ip", ""), (HOME_V6, "ip6", ""), (HOME, "ip", "transport = 'raw'")]
    {
        let lab = Roaming::connected(&[attachment], "", keys);
        let sender = lab.client.enter(|| UdpSocket::bind("[::]:0").unwrap());
        let receiver = lab.server.enter(|| UdpSocket::bind(lab.server.at_hit(7)).unwrap());
        receiver.set_read_timeout(Some(TIMEOUT)).unwrap();
        hip_syscalls::set_option(&receiver, libc::IPPROTO_IPV6, libc::IPV6_RECVTCLASS, 1).unwrap();
        hip_syscalls::set_option(&sender, libc::IPPROTO_IPV6, libc::IPV6_TCLASS, 0xb8 | 2).unwrap();
        let arrives_as = || {
            let mut found = Vec::new();
            sender
                .send_to(b"x", lab.server.at_hit(7))
                .and_then(|_| receiver.peek(&mut [0]))
                .unwrap();
            hip_syscalls::receive_batch(&receiver, &mut [0; 8], 8, &mut found).unwrap();
            found[0].traffic_class
        };
        assert_eq!(arrives_as(), 0xb8 | 2);
        let mark = if family == "ip" { "ip ecn set ce" } else { "@nh,0,32 set 0x6bb00000" };
        lab.router
            .nft(&format!("add rule inet t faults {family} dscp ef {family} ecn ect0 {mark}"));
        assert_eq!(arrives_as(), 0xb8 | 3);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_address_that_is_routed_through_hip0_is_neither_used_nor_announced() {
    let (a, b) = two_peers("");
    a.sh("ip address add 198.51.100.7/32 dev hip0");
    a.ping(&b);
    wait_for("the spare", || b.status_of(&a)["locators"][1]["state"] == "active");
    assert!(!b.status_of(&a)["locators"].to_string().contains("198.51.100.7"));

    b.sh("ip address add 203.0.113.2/32 dev eth0");
    a.sh("ip route add 203.0.113.0/24 dev hip0");
    a.ctl("close b").success();
    a.ctl(&format!("peer set b --addresses {SERVER_V4}")).success();
    let capture = Capture::start(&b, "eth0");
    a.ctl("connect b").success();
    assert!(!a.status_of(&b)["remote"].as_str().unwrap().starts_with(SERVER_V4));
    assert_eq!(a.metric("routing_loop"), 0);
    assert!(
        pcap::read(&capture.file())
            .iter()
            .all(|packet| packet.path.local.unwrap().to_string() != SERVER_V4)
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn own_packets_that_a_route_leads_into_hip0_are_dropped_and_counted() {
    let (mut a, mut b) = two_hosts();
    a.start(&b.as_peer(&["192.0.2.2"]));
    b.start(&a.as_peer(&[]));
    // Our lookups do not name the far port, so this rule is out of their sight.
    a.sh("ip route add default dev hip0 table 7; ip rule add ipproto udp dport 10500 table 7");
    a.try_sh(&format!("ping -c1 -W0.1 {}", b.hit));
    wait_for("the count", || a.metric("routing_loop") > 0);
}
