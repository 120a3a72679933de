//! Traffic between two clients, and routers whose radio is a bridge port.

use hip_testkit::lab::hotspot::{GATEWAY, Hotspot, WEB, bridge, plug};
use hip_testkit::lab::{Host, Transfer, cable, wait_for};

use crate::hotspot::{expect_drops, is_admitted, wait_for_refusal};

/// Both subscribe in the end; until then, and for anything but HIP, nothing passes between them.
fn only_subscribers_talk(
    hotspot: &Hotspot,
    alice: &mut Host,
    bob: &mut Host,
    addresses: [&str; 2],
) {
    let router = &hotspot.routers[0];
    bob.start(&alice.as_peer(&[]));
    alice.start(&(bob.as_peer(&addresses[..1]) + "persistent = true"));
    wait_for_refusal(router, "not a subscriber");
    hotspot.subscribe(bob);
    router.ctl("reload").success();
    for (address, transport) in
        addresses.into_iter().flat_map(|address| [(address, "udp"), (address, "raw")])
    {
        alice.start(&format!("{}transport = '{transport}'", bob.as_peer(&[address])));
        let transfer = Transfer::start(alice, bob);
        transfer.advance_by(1 << 20);
        transfer.finish();
        assert!(is_admitted(router, alice) && is_admitted(router, bob));
        expect_drops(router, 1, || assert!(!alice.reaches_address(address)));
        alice.stop();
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn routed_traffic_between_clients_is_judged() {
    let mut hotspot = Hotspot::new(1);
    let (mut alice, mut bob) = (hotspot.client("alice", 10), Host::new("bob"));
    cable(
        (&hotspot.routers[0], "wlan1", &["192.168.5.1/24", "2001:db8:5::1/64"]),
        (&bob, "wlan0", &["192.168.5.2/24", "2001:db8:5::2/64"]),
    );
    bob.sh("ip route add default via 192.168.5.1; ip route add default via 2001:db8:5::1");
    hotspot.subscribe(&alice);
    let list = hotspot.list_in_file();
    hotspot.routers[0].start_firewall(&format!("clients = ['wlan0', 'wlan1']\n{list}"));
    only_subscribers_talk(&hotspot, &mut alice, &mut bob, ["192.168.5.2", "2001:db8:5::2"]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_bridge_of_clients_is_judged_within_and_where_it_is_routed_by_either_name() {
    for (clients, calls_ip_hooks) in
        [("'br0'", "1"), ("['alice', 'bob']", "1"), ("['alice', 'bob']", "0")]
    {
        let mut hotspot = Hotspot::new(1);
        let (mut alice, mut bob) = (Host::new("alice"), Host::new("bob"));
        hotspot.subscribe(&alice);
        let list = hotspot.list_in_file();
        // The bridge comes after hipfw, as an access point's may.
        hotspot.routers[0].start_firewall(&format!("clients = {clients}\n{list}"));
        let router = &hotspot.routers[0];
        assert!(router.ctl("status").success().contains("there is no interface"));
        bridge(router, "br0");
        router.sh(&format!(
            "ip link del wlan0; ip address add 192.168.1.1/24 dev br0
             for switch in /proc/sys/net/bridge/bridge-nf-call-ip*; do [ ! -e $switch ] || echo {calls_ip_hooks} > $switch; done"
        ));
        plug(&alice, "wlan0", &["192.168.1.10/24", "2001:db8:1::10/64"], router, "br0");
        plug(&bob, "wlan0", &["192.168.1.11/24", "2001:db8:1::11/64"], router, "br0");
        alice.sh("ip route add default via 192.168.1.1");
        wait_for("the rules", || {
            router.sh("nft list table bridge hipfw").contains("bob")
                && router.sh("nft list table inet hipfw").contains("br0")
        });
        only_subscribers_talk(&hotspot, &mut alice, &mut bob, ["192.168.1.11", "2001:db8:1::11"]);

        hotspot.gateway.start(&alice.as_peer(&[]));
        alice.start(&hotspot.gateway.as_peer(&GATEWAY[..1]));
        alice.ping(&hotspot.gateway);
        router.nft("table inet other { chain wipe { type filter hook prerouting priority 0; meta mark set 0; }; }");
        alice.ping(&hotspot.gateway);
        for (host, address) in
            [(&alice, WEB[0]), (&alice, "192.168.1.1"), (&hotspot.web, "192.168.1.10")]
        {
            expect_drops(router, 1, || assert!(!host.reaches_address(address)));
        }
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_access_point_that_only_bridges_passes_dhcp_and_hip_and_leaves_its_other_ports_alone() {
    let mut hotspot = Hotspot::new(0);
    let (mut point, mut alice, printer) =
        (Host::new("point"), Host::new("alice"), Host::new("printer"));
    bridge(&point, "br0");
    plug(&point, "eth0", &[], &hotspot.web, "eth0");
    point.sh("ip link set eth0 master br0; ip address add 203.0.113.2/24 dev br0");
    plug(&alice, "wlan0", &["203.0.113.10/24", "2001:db8:f::10/64"], &point, "br0");
    plug(&printer, "eth0", &["203.0.113.11/24"], &point, "br0");
    hotspot.subscribe(&alice);
    point.start_firewall(&format!("clients = 'alice'\n{}", hotspot.list_in_file()));

    let _dhcp = hotspot.web.spawn("exec dnsmasq -d -C /dev/null --port=0 --no-ping --dhcp-leasefile=leases --dhcp-range=203.0.113.10,203.0.113.10");
    let lease = alice.try_sh("busybox udhcpc -i wlan0 -f -q -n -t 20 -T 1 -s /bin/true");
    assert!(lease.stderr.contains("lease of 203.0.113.10 obtained"), "{lease:?}");
    hotspot.gateway.start(&alice.as_peer(&[]));
    for address in GATEWAY {
        alice.start(&hotspot.gateway.as_peer(&[address]));
        alice.ping(&hotspot.gateway);
        alice.stop();
    }
    for address in [WEB[0], WEB[1], "203.0.113.2", "203.0.113.11"] {
        expect_drops(&point, 1, || assert!(!alice.reaches_address(address)));
    }
    wait_for("the other ports", || {
        printer.reaches_address(WEB[0]) && point.reaches_address(WEB[0])
    });
}
