//! What is wrong with a host is mended where it is hipd's own, and otherwise named with its remedy.

use std::net::UdpSocket;

use hip_testkit::lab::{Host, cable, two_hosts, two_peers, wait_for};

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn ipv6_is_enabled_on_our_own_interface_alone() {
    let (mut a, mut b) = two_hosts();
    for scope in ["all", "default"] {
        a.sysctl(&format!("ipv6/conf/{scope}/disable_ipv6"), "1");
    }
    a.start(&b.as_peer(&["192.0.2.2"]));
    b.start(&a.as_peer(&[]));
    a.ping(&b);
    a.sysctl("ipv6/conf/all/disable_ipv6", "1");
    wait_for("the HIT to be put back", || a.reaches(&b));
    assert_eq!(a.sh("cat /proc/sys/net/ipv6/conf/eth0/disable_ipv6"), "1\n");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_missing_device_or_capability_and_a_taken_port_are_named_by_hipd_and_doctor() {
    let host = Host::new("a");
    host.configure("");
    let both = |prefix: &str, cause: &str| {
        host.try_sh(&format!("{prefix} hipd --config hipd.toml")).fails_with(cause);
        let doctor = host.try_sh(&format!("{prefix} hipctl --config hipd.toml doctor"));
        assert!(doctor.code == Some(1) && doctor.stdout.contains(cause), "{doctor:?}");
    };
    both("unshare -m sh -c 'mount -t tmpfs -o ro tmpfs /dev/net; exec \"$@\"' -", "modprobe tun");
    both("setpriv --bounding-set -net_admin --inh-caps -net_admin", "CAP_NET_ADMIN");
    let _squatter = host.enter(|| UdpSocket::bind("0.0.0.0:10500").unwrap());
    both("", "set `port`");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_second_daemon_is_refused_and_leaves_the_first_working() {
    let (a, b) = two_peers("");
    a.sh("printf 'identity=\"other.pem\"\\nsocket=\"other.sock\"\\nport=7\\n' > other.toml");
    for interface in ["hip0", "hip1"] {
        let second = format!(
            "(cat other.toml; echo 'interface=\"{interface}\"') > second.toml; hipd --config second.toml"
        );
        a.try_sh(&second).fails_with("does another hipd run here?");
    }
    a.ping(&b);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn doctor_passes_a_healthy_pair_and_finds_each_fault() {
    let (a, mut b) = two_peers("");
    assert_eq!(a.json("doctor b")["healthy"], true);
    a.ctl("doctor nobody").fails_with("there is no peer");

    b.stop();
    a.ctl("doctor b").fails_with("failed at i1-sent");
    a.sh("ip -6 rule add priority 9 to 2001:20::/28 unreachable");
    a.ctl("doctor").fails_with("HITs are not routed to hip0");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_name_that_fails_at_boot_then_points_elsewhere_then_fails_again_is_followed() {
    let (mut a, mut b) = two_hosts();
    b.start(&a.as_peer(&[]));
    a.configure(&format!("{}persistent = true", b.as_peer(&["b.example"])));
    a.sh("touch hosts; echo 'hosts: files' > nsswitch.conf");
    a.launch("exec unshare -m sh -ec 'mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf; exec hipd --config hipd.toml'");
    wait_for("the failure", || {
        a.status_of(&b)["last_error"]
            .as_str()
            .is_some_and(|error| error.contains("cannot resolve b.example"))
    });
    a.sh("echo 192.0.2.2 b.example > hosts");
    a.wait_for_state(&b, "established");

    b.stop();
    b.sh("ip address flush dev eth0; ip address add 192.0.2.3/24 dev eth0");
    a.sh("echo 192.0.2.3 b.example > hosts");
    b.reboot();
    wait_for("the new address", || a.status_of(&b)["remote"] == "192.0.2.3:10500");

    a.sh(": > hosts");
    for _ in 0..2 {
        b.ctl("close a").success();
        b.wait_for_state(&a, "established");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn two_boards_with_one_identity_are_told_so_and_one_stays_connected() {
    let (mut server, mut boards) = (Host::new("server"), [Host::new("board"), Host::new("board")]);
    server.configure(&boards[0].as_peer(&[]));
    for (board, net) in boards.iter_mut().zip(["192.0.2", "198.51.100"]) {
        cable(
            (board, "eth0", &[&format!("{net}.2/24")]),
            (&server, &format!("to{}", &net[..3]), &[&format!("{net}.1/24")]),
        );
        board.start(&server.as_peer(&[&format!("{net}.1")]));
    }
    server.reboot();
    let told = |board: &Host| {
        board.status_of(&server)["last_error"]
            .as_str()
            .is_some_and(|error| error.contains("cloned image"))
    };
    wait_for("one board to be told", || {
        boards.iter().filter(|board| !board.reaches(&server) && told(board)).count() == 1
    });
    assert!(server.ctl("status").success().contains("two hosts seem to share this identity"));
    boards.iter().find(|board| !told(board)).unwrap().ping(&server);
}
