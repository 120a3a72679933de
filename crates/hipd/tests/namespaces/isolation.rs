//! A HIT on a packet means something, and nothing for a HIT leaves in clear.

use std::io::ErrorKind;
use std::net::{Ipv6Addr, TcpStream, UdpSocket};

use hip_testkit::lab::{Capture, Host, TIMEOUT, cable, two_hosts, two_peers, wait_for};
use hip_testkit::pcap;

/// Whether any IPv6 header on the link has a HIT in it. A last ping shows that all is captured.
fn has_leaked(capture: &Capture<'_>, host: &Host) -> bool {
    host.sh("ping -c1 -W30 -p feedfacecafebeef 192.0.2.2");
    wait_for("the marker", || {
        capture.file().windows(4).any(|bytes| bytes == [0xfe, 0xed, 0xfa, 0xce])
    });
    let is_hit =
        |address: &[u8]| address[..3] == [0x20, 1, 0] && [1, 2].contains(&(address[3] >> 4));
    pcap::frames(&capture.file()).any(|frame| {
        frame[12..14] == [0x86, 0xdd] && (is_hit(&frame[22..]) || is_hit(&frame[38..]))
    })
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_plain_packet_that_claims_a_peers_hit_is_never_delivered() {
    let (mut a, b) = two_hosts();
    a.start(&b.as_peer(&[]));
    assert_eq!(a.json("status")["guard"], true);
    b.sh(&format!("ip address add {} dev eth0; ip route add {} via 2001:db8::1", b.hit, a.hit));
    let service = a.enter(|| UdpSocket::bind("[::]:7").unwrap());
    service.set_read_timeout(Some(TIMEOUT)).unwrap();
    let [forger, honest] = [b.at_hit(0), "[2001:db8::2]:0".parse().unwrap()]
        .map(|own| b.enter(|| UdpSocket::bind(own).unwrap()));
    let (hit, address) = (a.at_hit(7), "[2001:db8::1]:7".parse().unwrap());
    let first_to_arrive = || {
        for destination in [address, hit] {
            forger.send_to(b"forged", destination).unwrap();
        }
        honest.send_to(b"honest", address).unwrap();
        let mut datagram = [0; 6];
        service.recv(&mut datagram).unwrap();
        datagram
    };
    b.sh("ping -c1 -W30 2001:db8::1");
    assert_eq!(&first_to_arrive(), b"honest");
    a.kill();
    assert_eq!(&first_to_arrive(), b"honest");
    a.sh("nft delete table ip6 hipd");
    assert_eq!(&first_to_arrive(), b"forged");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn nothing_leaves_in_clear_while_the_daemon_is_up_or_down() {
    let (mut a, b) = two_peers("");
    a.sh("ip -6 route add default via 2001:db8::2");
    let capture = Capture::start(&b, "eth0");
    let send = |a: &Host| {
        a.enter(|| {
            UdpSocket::bind("[::]:0")
                .unwrap()
                .send_to(b"secret", b.at_hit(7))
                .map_err(|error| error.kind())
        })
    };
    a.ping(&b);
    a.try_sh(&format!("ping -c1 -W0.1 -I eth0 {}; ping -c1 -W0.1 2001:10::1", b.hit));
    a.stop();
    wait_for("the end of the time for a restart", || send(&a).is_err());
    a.sh("nft delete table ip6 hipd");
    assert_eq!(send(&a), Ok(6));
    a.sh("ip link del hip0");
    assert_eq!(send(&a), Err(ErrorKind::HostUnreachable));
    assert!(!has_leaked(&capture, &a));

    a.ctl("cleanup").success();
    assert_eq!(send(&a), Ok(6));
    wait_for("the leak that the route prevents", || has_leaked(&capture, &a));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn ordinary_ipv6_fails_at_once_on_an_uplink_with_only_a_link_local_address() {
    let (mut a, b) = (Host::new("a"), Host::new("b"));
    cable((&a, "eth0", &["192.0.2.1/24"]), (&b, "eth0", &["192.0.2.2/24", "fe80::2/64"]));
    a.sh("ip -6 route add default via fe80::2 dev eth0");
    a.start(&b.as_peer(&["2001:db8::2"]));
    let capture = Capture::start(&b, "eth0");
    let refusal = a.enter(|| {
        TcpStream::connect_timeout(&"[2001:db8::2]:80".parse().unwrap(), TIMEOUT).unwrap_err()
    });
    assert_eq!(refusal.kind(), ErrorKind::NetworkUnreachable);

    a.stop();
    a.sh("ip address show hip0 | grep deprecated");
    assert!(!has_leaked(&capture, &a));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn only_packets_from_our_hit_go_out() {
    let (a, b) = two_peers("");
    a.ping(&b);
    let received = b.metric("data_packets_total{direction=\"rx\"");
    assert_ne!(a.try_sh(&format!("ping -c1 -W30 -I 2001:db8::1 {}", b.hit)).code, Some(0));
    assert_eq!(
        (a.metric("foreign_source"), b.metric("data_packets_total{direction=\"rx\"")),
        (1, received)
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn replayed_packets_are_counted_and_change_nothing() {
    // With one address each and no KEM, there is no UPDATE.
    let (a, b) = two_peers("listen = '0.0.0.0'\ncrypto.post_quantum = 'off'");
    Capture::unbatch(&a, "eth0");
    let capture = Capture::start(&a, "eth0");
    a.ping(&b);
    let from_a = || {
        let mut packets = capture.packets();
        packets.retain(|packet| packet.path.remote.ip().to_string() == "192.0.2.1");
        // On a busy machine, the I1 is followed by its copy.
        packets.dedup_by(|a, b| a.payload == b.payload);
        packets.into_iter()
    };
    wait_for("I1, I2, the ping and a dummy", || from_a().count() == 4);
    let before = b.status_of(&a);
    let socket = a.enter(|| UdpSocket::bind("192.0.2.1:0").unwrap());
    for packet in from_a().collect::<Vec<_>>() {
        socket.send_to(&packet.payload, "192.0.2.2:10500").unwrap();
    }
    wait_for("the counts", || b.metric("replayed") == 3);
    let after = b.status_of(&a);
    assert!(
        ["inbound_spi", "remote", "rx_bytes"].iter().all(|field| after[field] == before[field])
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn only_root_and_the_daemons_group_can_change_anything() {
    let (a, b) = two_peers("");
    a.sh("chmod 755 .; cp \"$(command -v hipctl)\" .");
    let as_user = |groups: &str, verb: &str| {
        a.try_sh(&format!(
            "setpriv --reuid 65534 --regid 65534 {groups} ./hipctl --config hipd.toml {verb}"
        ))
    };
    assert_eq!(
        as_user("--clear-groups", "id").success().trim().parse::<Ipv6Addr>().unwrap(),
        Ipv6Addr::from(a.hit)
    );
    for verb in ["status", "metrics", "peer list", "check"] {
        as_user("--clear-groups", verb).success();
    }
    for verb in ["connect b", "close b", "rekey b", "reload", "peer remove b"] {
        as_user("--clear-groups", verb).fails_with("sudo");
    }
    assert_eq!(a.status_of(&b)["state"], "unassociated");
    as_user(&format!("--groups {}", a.daemon().privileges().0), "connect b").success();
}
