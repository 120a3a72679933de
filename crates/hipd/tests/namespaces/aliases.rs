//! Programs that know only IPv4 reach peers, and are reached by them.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream, UdpSocket};

use hip_testkit::lab::{Host, TIMEOUT, two_hosts, two_peers, wait_for};

const ALIASES: &str = "aliases = '198.19.0.0/24'";

fn alias(host: &Host, peer: &Host) -> Ipv4Addr {
    host.status_of(peer)["alias"].as_str().unwrap().parse().unwrap()
}

fn payload(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(5338).fill(&mut bytes);
    bytes
}

/// Sends TCP and UDP from a client to `target`, and back from a server that listens on `listen`.
fn converse(client: &Host, target: IpAddr, server: &Host, listen: &str, origin: IpAddr) {
    let listener = server.enter(|| TcpListener::bind((listen, 0)).unwrap());
    let address = (target, listener.local_addr().unwrap().port()).into();
    let near = client.enter(|| TcpStream::connect_timeout(&address, TIMEOUT).unwrap());
    let (far, source) = listener.accept().unwrap();
    assert_eq!(source.ip(), origin);
    for (mut sender, mut receiver) in [(&near, &far), (&far, &near)] {
        let (sent, mut received) = (payload(4 << 20), vec![0; 4 << 20]);
        receiver.set_read_timeout(Some(TIMEOUT)).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| sender.write_all(&sent).unwrap());
            receiver.read_exact(&mut received).unwrap();
        });
        assert!(received == sent);
    }

    let far = server.enter(|| UdpSocket::bind((listen, 0)).unwrap());
    let near = client
        .enter(|| UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).unwrap());
    [&near, &far].into_iter().for_each(|socket| socket.set_read_timeout(Some(TIMEOUT)).unwrap());
    let mut buffer = vec![0; 65_536];
    for sent in [0, 1, 1398, 1399, 30_001].map(payload) {
        near.send_to(&sent, (target, far.local_addr().unwrap().port())).unwrap();
        let (len, source) = far.recv_from(&mut buffer).unwrap();
        assert_eq!(source.ip(), origin);
        far.send_to(&buffer[..len], source).unwrap();
        let len = near.recv(&mut buffer).unwrap();
        assert!(buffer[..len] == sent);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn tcp_udp_and_ping_pass_between_any_two_ip_versions() {
    for offload in [true, false] {
        let (a, b) = two_peers(&format!("{ALIASES}\noffload.tun = {offload}"));
        let [a_alias, b_alias] = [alias(&b, &a), alias(&a, &b)].map(IpAddr::V4);
        let [a_hit, b_hit] = [&a, &b].map(|host| host.at_hit(0).ip());
        for size in [56, 4000] {
            assert!(
                a.sh(&format!("ping -n -c1 -W30 -s{size} {b_alias}"))
                    .contains(&format!("bytes from {b_alias}"))
            );
            a.sh(&format!("ping -c1 -W30 -s{size} {b_hit}"));
        }
        for target in [b_alias, b_hit] {
            converse(&a, target, &b, "0.0.0.0", a_alias);
            converse(&a, target, &b, "::", a_hit);
        }
        assert_eq!([&a, &b].map(|host| host.metric("too_big")), [0; 2]);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn errors_reach_an_ipv4_program_and_the_peer_needs_no_aliases() {
    let (mut a, mut b) = two_hosts();
    a.start(&format!("{ALIASES}\n{}", b.as_peer(&["192.0.2.2"])));
    b.start(&a.as_peer(&[]));
    let target = alias(&a, &b);
    let knock = |address: Ipv4Addr| {
        let socket = a.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
            .connect((address, 9))
            .and_then(|()| socket.send(b"x"))
            .and_then(|_| socket.recv(&mut [0]))
            .unwrap_err()
            .kind()
    };
    assert_eq!(knock(target), ErrorKind::ConnectionRefused);
    let vacant = Ipv4Addr::from(target.to_bits() ^ 1);
    assert!(
        a.try_sh(&format!("ping -n -c1 -W30 {vacant}"))
            .stdout
            .contains("Destination Host Unreachable")
    );

    a.sh("ip route replace 192.0.2.0/24 dev eth0 mtu 1400");
    wait_for("the narrow path", || a.status_of(&b)["path_mtu"] == 1400);
    assert!(
        a.try_sh(&format!("ping -n -c1 -W30 -Mdo -s1380 {target}")).stdout.contains("mtu = 1358")
    );
    converse(&a, target.into(), &b, "::", a.at_hit(0).ip());
    b.stop();
    wait_for("an error", || {
        a.try_sh(&format!("ping -n -c1 -W10 {target}")).stdout.contains("Unreachable")
    });
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn aliases_stay_across_restarts_and_changes_of_peers() {
    let mut host = Host::new("a");
    let peer =
        |number: u8| format!("[[peer]]\nname = 'p{number}'\nhit = '2001:22::{number}:0:0'\n");
    let config = |numbers: &[u8]| {
        format!(
            "aliases = '198.19.0.0/29'\n{}",
            numbers.iter().copied().map(peer).collect::<String>()
        )
    };
    host.start(&config(&[5, 6]));
    let before = host.ctl("hosts").success();
    assert_eq!(before.matches("198.19.0.").count(), 2);
    host.stop();
    assert_eq!(host.ctl("hosts").success(), before);
    // Each of these would take the first place, were it free.
    host.start(&config(&[1, 2, 3, 4, 5, 6]));
    assert!(host.ctl("hosts").success().ends_with(&before));
    assert!(host.ctl("status").success().contains("peers without an alias: 1"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_plain_packet_cannot_pose_as_an_alias() {
    let (mut a, mut b) = two_hosts();
    a.start(&format!("{ALIASES}\n{}", b.as_peer(&[])));
    b.start("");
    let posed = alias(&a, &b);
    b.sh(&format!("ip address add {posed}/32 dev lo"));
    for scope in ["all", "eth0"] {
        a.sysctl(&format!("ipv4/conf/{scope}/rp_filter"), "0");
    }
    let victim = a.enter(|| UdpSocket::bind("0.0.0.0:7000").unwrap());
    victim.set_read_timeout(Some(TIMEOUT)).unwrap();
    let first_to_arrive = || {
        for source in [posed, [192, 0, 2, 2].into()] {
            b.enter(|| {
                UdpSocket::bind((source, 0)).unwrap().send_to(b"x", "192.0.2.1:7000").unwrap()
            });
        }
        victim.recv_from(&mut [0]).unwrap().1.ip()
    };
    assert_ne!(first_to_arrive(), posed);
    a.daemon().signal(nix::sys::signal::Signal::SIGSTOP);
    a.nft("flush ruleset");
    assert_eq!(first_to_arrive(), posed);
}
