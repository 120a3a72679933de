//! The whole system of the thesis's chapter 8.

use std::net::UdpSocket;

use hip_testkit::lab::hotspot::{EVERYTHING, GATEWAY, Hotspot, POOL, WEB, ip};
use hip_testkit::lab::{Capture, Host, Transfer, cable, wait_for};
use hip_wire::codec::packet::{Packet, PacketType};
use serde_json::Value;

const DMZ: &str = "192.168.99.2";

/// Every router runs hipfw with `settings`, and the gateway admits from the same list.
pub(crate) fn running(routers: usize, settings: &str) -> (Hotspot, Host) {
    let mut hotspot = Hotspot::new(routers);
    let subscriber = hotspot.client("alice", 10);
    hotspot.subscribe(&subscriber);
    let list = hotspot.list_in_file();
    for router in &mut hotspot.routers {
        router.start_firewall(&format!("clients = ['wlan0']\n{list}{settings}"));
    }
    hotspot.gateway.start(&format!("{POOL}[policy]\n{list}"));
    (hotspot, subscriber)
}

pub(crate) fn entry(router: &Host, subscriber: &Host) -> Value {
    let status = router.json("status");
    let mut all = status["subscribers"].as_array().unwrap().iter();
    all.find(|one| one["hit"] == subscriber.hit.to_string()).cloned().unwrap_or_default()
}

pub(crate) fn is_admitted(router: &Host, subscriber: &Host) -> bool {
    entry(router, subscriber)["paths"][0].is_object()
}

pub(crate) fn wait_for_refusal(router: &Host, reason: &str) {
    wait_for(reason, || router.ctl("status").success().contains(reason));
}

/// Returns once the router's kernel has dropped what `send` sends.
pub(crate) fn expect_drops(router: &Host, count: u64, send: impl FnOnce()) {
    let before = router.metric("not_admitted");
    send();
    wait_for("the drops", || router.metric("not_admitted") >= before + count);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_subscriber_downloads_while_roaming_and_is_cut_off_when_revoked() {
    let mut hotspot = Hotspot::new(2);
    let mut alice = hotspot.client("alice", 10);
    hotspot.subscribe(&alice);
    hotspot.web.sh("head -c 24M /dev/urandom > www/file");
    let _nginx = hotspot.serve_web("limit_rate 4m;");
    hotspot.routers[1].nft("table ip nat { chain out { type nat hook postrouting priority 100; oifname eth0 masquerade random; }; }");
    let list = hotspot.list_at(&format!("http://{}/policy.signed", WEB[0])) + "refresh = '1s'\n";
    hotspot
        .routers
        .iter_mut()
        .for_each(|router| router.start_firewall(&format!("clients = 'wlan0'\n{list}")));
    hotspot.gateway.start(&format!("{POOL}[policy]\n{}", hotspot.list_in_file()));
    wait_for("the lists", || {
        hotspot.routers.iter().all(|router| router.metric("policy_subscribers") == 1)
    });
    alice.start(&(hotspot.gateway.as_peer(&GATEWAY[..1]) + EVERYTHING));
    wait_for("the web server", || alice.reaches_address(WEB[0]));

    let mut download =
        alice.spawn(&format!("exec curl -sS --noproxy '*' -o file http://{}/file", WEB[0]));
    let size = || alice.path("file").metadata().map_or(0, |file| file.len());
    for (router, number) in [(2, 20), (1, 30), (2, 40)] {
        let start = size();
        wait_for("the download to advance", || size() > start + (1 << 20));
        hotspot.roam(&alice, router, number);
    }
    assert!(download.wait().success());
    assert_eq!(alice.sh("sha256sum < file"), hotspot.web.sh("sha256sum < www/file"));
    assert_eq!(hotspot.gateway.metric("established"), 1);
    assert!(hotspot.web.sh("grep file access.log").starts_with(GATEWAY[0]));
    let received =
        hotspot.routers.iter().map(|router| entry(router, &alice)["rx_bytes"].as_u64().unwrap());
    assert!(received.clone().all(|bytes| bytes > 0) && received.sum::<u64>() > 24 << 20);

    // The gateway keeps its list, so this is the router's doing.
    hotspot.gateway.daemon().signal(nix::sys::signal::Signal::SIGSTOP);
    hotspot.policy("remove alice");
    wait_for("the revocation", || !is_admitted(&hotspot.routers[1], &alice));
    let arrivals = hotspot.gateway.count_arrivals("udp dport 10500");
    expect_drops(&hotspot.routers[1], 1, || _ = alice.reaches_address(WEB[0]));
    assert_eq!(arrivals(), 0);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_stranger_gets_nothing_through_with_any_hit_a_recording_or_an_spi() {
    let (mut hotspot, mut alice) = running(1, "");
    let (mut mallory, router) = (hotspot.client("mallory", 66), &hotspot.routers[0]);
    let capture = [Capture::start(router, "wlan0"), Capture::start(&hotspot.gateway, "eth0")];
    alice.start(&hotspot.gateway.as_peer(&GATEWAY[..1]));
    alice.ping(&hotspot.gateway);
    let recorded = |kind| {
        let find = || {
            let mut packets = capture.iter().flat_map(Capture::packets);
            packets.find(|packet| {
                packet.is_control && Packet::parse(packet.hip()).unwrap().kind() == kind
            })
        };
        wait_for("the capture", || find().is_some());
        find().unwrap().payload
    };
    let [i1, r1, i2, r2] =
        [PacketType::I1, PacketType::R1, PacketType::I2, PacketType::R2].map(recorded);
    drop(capture);
    let spi = alice.status_of(&hotspot.gateway)["outbound_spi"].as_u64().unwrap() as u32;
    let send_esp = |socket: &UdpSocket, spi: u32| {
        expect_drops(&hotspot.routers[0], 1, || {
            _ = socket.send_to(&[spi.to_be_bytes(); 16].concat(), (GATEWAY[0], 10500)).unwrap()
        });
    };

    let arrivals = hotspot.web.count_arrivals("ip saddr 192.168.1.66 udp dport 10500");
    mallory.start(&(hotspot.gateway.as_peer(&WEB[..1]) + "persistent = true"));
    wait_for_refusal(router, "not a subscriber");
    mallory.kill();
    assert_eq!(arrivals(), 0);

    let socket = mallory.enter(|| UdpSocket::bind("0.0.0.0:10500").unwrap());
    let mut forged = i2.clone();
    forged[4 + 52] ^= 1;
    socket.send_to(&forged, (GATEWAY[0], 10500)).unwrap();
    wait_for_refusal(router, "wrong signature");
    [spi, spi ^ 1, 256].into_iter().for_each(|spi| send_esp(&socket, spi));

    // Now with the subscriber's very address, and an accomplice at the gateway's.
    alice.stop();
    alice.sh("ip link set wlan0 down");
    hotspot.gateway.stop();
    let router = &hotspot.routers[0];
    assert!(!is_admitted(router, &alice));
    hotspot.roam(&mallory, 1, 10);
    router.sh("ip neighbour flush all");
    let accomplice = hotspot.gateway.enter(|| UdpSocket::bind("0.0.0.0:10500").unwrap());
    let passed = router.metric("control_packets");
    for (count, packet) in (1..).zip([&i1, &r1, &i2, &r2]) {
        let (from, to) =
            if count % 2 == 1 { (&socket, GATEWAY[0]) } else { (&accomplice, "192.168.1.10") };
        from.send_to(packet, (to, 10500)).unwrap();
        wait_for("the recording to pass", || router.metric("control_packets") == passed + count);
    }
    assert!(!is_admitted(router, &alice));
    expect_drops(router, 1, || {
        _ = socket.send_to(&[spi.to_be_bytes(); 16].concat(), (GATEWAY[0], 10500)).unwrap()
    });
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_legacy_client_gets_an_address_and_reaches_only_the_dmz() {
    let (mut hotspot, _) = running(1, "legacy = { dmz = 'eth2' }");
    let (legacy, dmz) = (hotspot.client("legacy", 50), Host::new("dmz"));
    let router = &hotspot.routers[0];
    cable((router, "eth2", &["192.168.99.1/24"]), (&dmz, "eth0", &[&format!("{DMZ}/24")]));
    dmz.sh("ip route add default via 192.168.99.1");
    let _dhcp = router.spawn("exec dnsmasq -d -C /dev/null --port=0 --no-ping --dhcp-leasefile=leases --dhcp-range=192.168.1.100,192.168.1.100");
    let lease = legacy.try_sh("busybox udhcpc -i wlan0 -f -q -n -t 20 -T 1 -s /bin/true");
    assert!(lease.stderr.contains("lease of 192.168.1.100 obtained"), "{lease:?}");

    let transfer = Transfer::between(&legacy, &dmz, ip(DMZ), ip("192.168.1.50"));
    transfer.advance();
    transfer.finish();
    for address in [WEB[0], WEB[1], "192.168.1.1", "2001:db8:1::1"] {
        expect_drops(router, 1, || assert!(!legacy.reaches_address(address)));
    }
    expect_drops(router, 1, || assert!(!hotspot.web.reaches_address("192.168.1.50")));
    assert!(legacy.sh("ip neighbour show 2001:db8:1::1").contains("lladdr"));

    // The guide's rules switch every destination to the DMZ.
    router.sh(&format!(
        "ip route add default via {DMZ} table 99
         for selector in 'ipproto udp dport 10500' 'ipproto udp sport 10500' 'ipproto 50' 'ipproto 139'; do
             ip rule add priority 98 iif wlan0 $selector goto 32766
         done
         ip rule add priority 99 iif wlan0 lookup 99"
    ));
    dmz.sh("ip address add 198.51.100.7/32 dev lo");
    wait_for("the DMZ", || legacy.reaches_address("198.51.100.7"));

    let list = hotspot.list_in_file();
    hotspot.routers[0].start_firewall(&format!("clients = 'wlan0'\nallow = ['icmp']\n{list}"));
    assert!(legacy.reaches_address("192.168.1.1") && legacy.reaches_address("2001:db8:1::1"));
    expect_drops(&hotspot.routers[0], 1, || assert!(!legacy.reaches_address(DMZ)));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn every_transport_passes_with_its_rekeys_and_the_oracle_accepts_the_answers() {
    let (hotspot, mut alice) = running(1, "");
    let (router, gateway) = (&hotspot.routers[0], &hotspot.gateway);
    Capture::unbatch(&alice, "wlan0");
    for (address, transport) in
        GATEWAY.into_iter().flat_map(|address| [(address, "udp"), (address, "raw")])
    {
        alice.sh("rm -f keys.jsonl");
        let listen = if ip(address).is_ipv4() { "0.0.0.0" } else { "::" };
        alice.start(&format!(
            "keylog = 'keys.jsonl'\nlisten = '{listen}'\n{}transport = '{transport}'",
            gateway.as_peer(&[address])
        ));
        let capture = Capture::start(&alice, "wlan0");
        alice.ping(gateway);
        alice.ctl("rekey gateway").success();
        alice.ping(gateway);
        assert_eq!(entry(router, &alice)["paths"][0]["peer_address"], address);
        alice.ctl("close gateway").success();
        assert!(!is_admitted(router, &alice));
        capture.verify("keys.jsonl");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn long_packets_pass_in_fragments() {
    let (mut hotspot, mut alice) = running(1, "");
    alice.set_identity(&hip_testkit::key("rsa4096.pem"));
    hotspot.policy(&format!("add rsa {}", alice.hit));
    hotspot.gateway.set_identity(&hip_testkit::key("rsa3072.pem"));
    hotspot.gateway.start("accept = 'any'\ncrypto.dh_groups = 'modp3072'");
    hotspot.routers[0].ctl("reload").success();
    for tracks_connections in [false, true] {
        if tracks_connections {
            hotspot.routers[0].nft("table inet state { chain every { type filter hook forward priority 0; ct state invalid counter; }; }");
        }
        for (address, transport) in
            GATEWAY.into_iter().flat_map(|address| [(address, "udp"), (address, "raw")])
        {
            let fragments = hotspot.gateway.count_arrivals(if ip(address).is_ipv4() {
                "ip frag-off & 0x1fff != 0"
            } else {
                "frag frag-off != 0"
            });
            alice.start(&format!(
                "{}transport = '{transport}'",
                hotspot.gateway.as_peer(&[address])
            ));
            alice.ping(&hotspot.gateway);
            assert!(fragments() > 0, "{address} {transport}");
            alice.stop();
        }
    }
}
