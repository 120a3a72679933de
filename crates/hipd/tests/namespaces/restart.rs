//! What applications keep when hipd stops, or is killed, and starts again.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use hip_testkit::lab::hotspot::{EVERYTHING, GATEWAY, Hotspot, POOL, WEB, ip};
use hip_testkit::lab::hub::{HubTopology, Site};
use hip_testkit::lab::internet::{self, CLIENT, Internet, send_datagram, try_connect};
use hip_testkit::lab::{Host, TIMEOUT, Transfer, two_hosts, two_peers, wait_for};

const ENDS: [fn(&mut Host); 2] = [Host::stop, Host::kill];
const INTERFACE: &str = "ip -o link show hip0 | cut -d: -f1; ip -o address show hip0; \
    for v in 4 6; do ip -$v route show table 10500 dev hip0 | sed 's/ linkdown//' | xargs -L1; done";

#[track_caller]
fn wait_until_noted(host: &Host, kind: &str, count: usize) {
    wait_for(kind, || {
        let text = std::fs::read_to_string(host.path("run/hipd.restart")).unwrap_or_default();
        text.lines().filter(|line| line.starts_with(kind)).count() == count
    });
}

fn connection(from: &Host, to: &Host) -> [TcpStream; 2] {
    let listener = to.enter(|| TcpListener::bind(to.at_hit(0)).unwrap());
    let opener = from.enter(|| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let ends = [opener, listener.accept().unwrap().0];
    ends.iter().for_each(|end| end.set_read_timeout(Some(TIMEOUT)).unwrap());
    ends
}

fn pass_a_byte(mut from: &TcpStream, mut to: &TcpStream) {
    from.write_all(b"x").unwrap();
    to.read_exact(&mut [0]).unwrap();
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_interface_its_lease_and_its_routes_stay_and_a_sender_meets_no_error() {
    let mut hotspot = Hotspot::new(1);
    let mut client = hotspot.client("client", 10);
    hotspot.gateway.start(&format!("{POOL}{}", client.as_peer(&[])));
    let gateway = hotspot.gateway.as_peer(&GATEWAY);
    client.start(&format!("aliases = '198.19.0.0/24'\n{gateway}{EVERYTHING}allow = []"));
    wait_until_noted(&client, "lease", 1);
    let transfer = Transfer::between(&client, &hotspot.web, ip(WEB[0]), ip(GATEWAY[0]));
    let (before, sender) =
        (client.sh(INTERFACE), client.enter(|| UdpSocket::bind("[::]:0").unwrap()));
    assert!(before.contains("10.139."));
    for end in ENDS {
        end(&mut client);
        client.sh("hipd block --config hipd.toml");
        sender.send_to(b"", hotspot.gateway.at_hit(9)).unwrap();
        sender.send_to(b"", (ip(WEB[1]), 9)).unwrap();
        assert_eq!(client.sh(INTERFACE), before);
        // Without its gateway, the new process cannot have asked for the lease again.
        hotspot.gateway.kill();
        client.reboot();
        assert_eq!(client.sh(INTERFACE), before);
        hotspot.gateway.reboot();
        transfer.advance();
    }
    transfer.finish();

    client.start("");
    assert!(!client.sh(INTERFACE).contains(" inet "));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_lease_that_stays_is_guarded_and_goes_with_its_setting_or_for_an_outer_address() {
    let mut net = Internet::default();
    net.connect("", EVERYTHING);
    let [lease, _] = net.lease();
    net.router.sh(&format!("ip route add {lease} via {}", CLIENT[0]));
    let hook = "type filter hook input priority 0";
    net.client.nft(&format!("table ip t {{ chain c {{ {hook}; udp dport 7 counter; }}; }}"));
    net.client.stop();
    for script in ["", "hipd block --config hipd.toml"] {
        net.client.sh(script);
        [&lease, CLIENT[0]].into_iter().for_each(|to| send_datagram(&net.router, None, to));
        wait_for("a ping behind them", || net.router.reaches_address(CLIENT[0]));
    }
    assert!(net.client.sh("nft list table ip t").contains("packets 2 "));
    assert!(try_connect(&net.client, &net.web, internet::WEB[0]).is_none());

    net.client.sh(&format!("cp hipd.toml routes.toml; ip address show hip0 | grep {lease}"));
    net.client.configure("");
    net.client.sh(&format!("hipd block --config hipd.toml; ! ip address | grep {lease}"));

    net.client.sh(&format!("cp routes.toml hipd.toml; ip address add {lease} dev eth0"));
    net.client.reboot();
    assert!(!net.client.sh("ip address show hip0").contains(&lease));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_restarted_server_calls_a_stranger_that_had_called_it_unless_that_is_shut_out() {
    let (mut a, mut b) = two_hosts();
    a.start(&b.as_peer(&["192.0.2.2"]));
    b.start("accept = 'any'");
    let [opener, server] = connection(&a, &b);
    for end in ENDS {
        wait_until_noted(&b, "peer", 1);
        end(&mut b);
        b.reboot();
        b.wait_for_state(&a, "established");
        pass_a_byte(&server, &opener);
    }
    b.start("");
    assert_eq!(b.metric("hipd_control_packets_total{direction=\"tx"), 0);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn what_we_have_opened_goes_on_receiving_under_allow_rules_and_nothing_else_does() {
    let (mut a, mut b) = two_hosts();
    a.start(&format!("threads = 2\n{}allow = []", b.as_peer(&["192.0.2.2"])));
    b.start(&a.as_peer(&[]));
    let [opener, server] = connection(&a, &b);
    let udp = |host: &Host, port| host.enter(|| UdpSocket::bind(host.at_hit(port)).unwrap());
    let (asker, closed, answerer) = (udp(&a, 700), udp(&a, 701), udp(&b, 54));
    asker.set_read_timeout(Some(TIMEOUT)).unwrap();
    closed.set_nonblocking(true).unwrap();
    asker.send_to(b"?", b.at_hit(54)).unwrap();
    for end in ENDS {
        wait_until_noted(&a, "flow", 2);
        end(&mut a);
        a.reboot();
        pass_a_byte(&server, &opener);
        [701, 700].iter().for_each(|&port| _ = answerer.send_to(b"!", a.at_hit(port)).unwrap());
        asker.recv(&mut [0]).unwrap();
        assert_eq!(closed.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_restarted_relay_calls_its_idle_clients() {
    let mut topology = HubTopology::running([Site::RandomisingNat; 2]);
    wait_until_noted(&topology.hub, "client", 2);
    // Only the relay can begin an exchange now.
    topology.hub.nft(
        "add table ip t; add chain ip t c { type filter hook input priority 0; }
         add rule ip t c udp dport 10500 @th,64,32 0 @th,112,8 1 drop",
    );
    topology.reboot_hub();
    topology.wait_until_registered();
    topology.hub.nft("flush ruleset");
    topology.a.ping(&topology.b);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn while_hipd_stays_away_new_connections_are_refused_and_old_ones_wait() {
    let (mut a, b) = two_peers("");
    let [opener, server] = connection(&a, &b);
    a.stop();
    let refusal = a.enter(|| TcpStream::connect_timeout(&b.at_hit(22), TIMEOUT).unwrap_err());
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
    (&opener).write_all(b"x").unwrap();
    a.reboot();
    (&server).read_exact(&mut [0]).unwrap();
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_interface_follows_new_settings_and_is_closed_to_other_users() {
    const ATTACH: &str = "import fcntl, os, struct; tun = os.open('/dev/net/tun', os.O_RDWR); \
        os.setuid(54321); fcntl.ioctl(tun, 0x400454ca, struct.pack('16sH22x', b'hip0', 0x1101))";
    let (mut a, b) = two_peers("threads = 2");
    let peer = b.as_peer(&["192.0.2.2"]);
    let attach = |a: &Host| a.try_sh(&format!("/usr/bin/python3 -c \"{ATTACH}\""));
    attach(&a).fails_with("PermissionError");
    a.kill();
    attach(&a).fails_with("PermissionError");

    let no_offload = "threads = 2\noffload.tun = false";
    for (settings, threads) in [(no_offload, 2), ("threads = 1", 1), ("threads = 4", 4)] {
        a.start(&format!("{settings}\n{peer}"));
        assert_eq!(a.json("status")["threads"], threads);
        let transfer = Transfer::start(&a, &b);
        transfer.advance_by(1 << 20);
        transfer.finish();
    }
    a.start(&format!("interface = 'other'\n{peer}"));
    a.ping(&b);
    assert!(!a.sh("ip link").contains("hip0"));
}
