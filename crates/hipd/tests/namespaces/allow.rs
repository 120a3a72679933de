//! What a peer may open towards us, as the kernel and real applications see it.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv6Addr, TcpListener, TcpStream, UdpSocket};

use hip_testkit::lab::hotspot::{EVERYTHING, GATEWAY, Hotspot, POOL, WEB, ip};
use hip_testkit::lab::{Host, TIMEOUT, Transfer, two_hosts, two_peers, wait_for};

/// Whether TCP gets through to a listener. A refusal must be told, so a timeout fails the test.
fn opens(from: &Host, to: &Host, address: IpAddr, port: u16) -> bool {
    let _listener = to.enter(|| TcpListener::bind((address, port)).unwrap());
    let outcome = from.enter(|| TcpStream::connect_timeout(&(address, port).into(), TIMEOUT));
    assert!(outcome.as_ref().err().is_none_or(|error| error.kind() != ErrorKind::TimedOut));
    outcome.is_ok()
}

fn hit(host: &Host) -> IpAddr {
    Ipv6Addr::from(host.hit).into()
}

fn udp(host: &Host, port: u16) -> UdpSocket {
    let socket = host.enter(|| UdpSocket::bind(("::", port)).unwrap());
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket
}

/// Sends UDP to port 5000 and then to 5001 with each kind of extension header, in one piece and in many.
const WRAPPED: &str = "
import socket, sys
for option, header in [(54, '0000010400000000'), (59, '0000010400000000'), (None, None)]:
    for size in [10, 4000][:1 if option == 59 else 2]:
        for port in [5000, 5001]:
            s = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
            if option: s.setsockopt(socket.IPPROTO_IPV6, option, bytes.fromhex(header))
            s.sendto(bytes(size), (sys.argv[1], port))
";

/// Tells the first address that its TCP from port 443 has not reached the second.
const UNREACHABLE: &str = "
import socket, struct, sys
source, destination = map(socket.inet_aton, sys.argv[1:])
quote = bytes.fromhex('450000280000000040060000') + source + destination + struct.pack('!HHI', 443, 40000, 1)
socket.socket(socket.AF_INET, socket.SOCK_RAW, 1).sendto(bytes([3, 1, 0, 0, 0, 0, 0, 0]) + quote, (sys.argv[1], 0))
";

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_peer_opens_only_what_is_allowed_and_answers_whatever_we_open() {
    let (a, b) = two_peers("");
    let older = Transfer::start(&b, &a);
    b.ctl("peer set a --allow tcp/22,udp/5001").success();
    assert_eq!(b.json("peer list")["peers"][0]["allow"], serde_json::json!(["tcp/22", "udp/5001"]));
    older.advance();
    older.finish();
    assert_eq!([22, 23].map(|port| opens(&a, &b, hit(&b), port)), [true, false]);
    a.try_sh(&format!("ping -n -c1 -W30 {} | grep 'Administratively prohibited'", b.hit)).success();
    assert!(opens(&b, &a, hit(&a), 23));
    b.sh(&format!("ping -n -c1 -W30 -s 5000 {}", a.hit));
    let (asker, answerer) = (udp(&b, 700), udp(&a, 54));
    asker.send_to(b"?", a.at_hit(54)).unwrap();
    answerer.recv(&mut [0; 1]).unwrap();
    answerer.send_to(&[1; 5000], b.at_hit(700)).unwrap();
    assert_eq!(asker.recv(&mut [0; 6000]).unwrap(), 5000);

    let (closed, open) = (udp(&b, 5000), udp(&b, 5001));
    std::fs::write(a.path("wrapped.py"), WRAPPED).unwrap();
    a.sh(&format!("/usr/bin/python3 wrapped.py {}", b.hit));
    assert_eq!([(); 5].map(|()| open.recv(&mut [0; 6000]).unwrap()), [10, 4000, 10, 10, 4000]);
    closed.set_nonblocking(true).unwrap();
    assert_eq!(closed.recv(&mut [0; 1]).unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(b.metric("reason=\"not_allowed") >= 7);

    b.ctl("peer set a --allow nothing").success();
    assert!(!opens(&a, &b, hit(&b), 22));
    b.ctl("peer set a --allow everything").success();
    assert!(opens(&a, &b, hit(&b), 23));
    assert_eq!(b.metric("established"), 1);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn guests_have_the_rules_at_the_top_and_peers_their_own() {
    let (mut a, mut b) = two_hosts();
    a.start(&b.as_peer(&["192.0.2.2"]));
    b.start("accept = 'any'\nthreads = 2\nallow = ['tcp/80-81', 'icmp']");
    a.ping(&b);
    assert_eq!([81, 22].map(|port| opens(&a, &b, hit(&b), port)), [true, false]);
    b.ctl(&format!("peer add a {}", a.hit)).success();
    assert!(opens(&a, &b, hit(&b), 22));
    b.configure("accept = 'any'");
    assert!(b.ctl("check").success().contains("every port"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn tunnelled_packets_are_held_to_the_rules_at_both_ends() {
    let mut hotspot = Hotspot::new(1);
    let mut client = hotspot.client("client", 10);
    hotspot.gateway.start(&format!("{POOL}{}allow = ['tcp/443', 'icmp']", client.as_peer(&[])));
    client.start(&format!("{}{EVERYTHING}allow = []", hotspot.gateway.as_peer(&GATEWAY)));
    wait_for("the lease", || client.status_of(&hotspot.gateway)["leased_from"][1].is_string());
    for version in [0, 1] {
        let web = ip(WEB[version]);
        assert_eq!([443, 22].map(|port| opens(&client, &hotspot.web, web, port)), [true, false]);
        wait_for("a long ping", || {
            client.try_sh(&format!("ping -n -c1 -W1 -M dont -s 3000 {web}")).code == Some(0)
        });
        let lease =
            ip(client.status_of(&hotspot.gateway)["leased_from"][version].as_str().unwrap());
        assert!(!opens(&hotspot.gateway, &client, lease, 443));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_tunnelled_error_passes_only_if_it_is_about_the_peers_own_address() {
    let mut hotspot = Hotspot::new(1);
    let mut client = hotspot.client("client", 10);
    hotspot.gateway.start(&format!("{POOL}{}allow = ['tcp/443', 'icmp']", client.as_peer(&[])));
    client.start(&format!("{}{EVERYTHING}", hotspot.gateway.as_peer(&GATEWAY)));
    let lease = || client.status_of(&hotspot.gateway)["leased_from"][0].as_str().map(String::from);
    let is_answered = || client.try_sh(&format!("ping -n -c1 -W1 {}", WEB[0])).code == Some(0);
    wait_for("the tunnel", || lease().is_some() && is_answered());
    std::fs::write(client.path("unreachable.py"), UNREACHABLE).unwrap();
    for (about, refused) in [(lease().unwrap(), 0), ("10.139.255.254".into(), 1)] {
        client.sh(&format!("/usr/bin/python3 unreachable.py {} {about}", WEB[0]));
        wait_for("a ping behind the error", is_answered);
        assert_eq!(hotspot.gateway.metric("reason=\"not_allowed"), refused, "about {about}");
    }
}
