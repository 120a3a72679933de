//! When a connection fails, the operator learns why and the application does not hang.

use std::io::ErrorKind;
use std::net::TcpStream;

use hip_testkit::lab::{Host, TIMEOUT, Transfer, two_hosts, two_peers, wait_for};

#[track_caller]
fn assert_explained(a: &Host, b: &Host, explanation: &str) {
    let refusal = a.enter(|| TcpStream::connect_timeout(&b.at_hit(22), TIMEOUT).unwrap_err());
    assert_eq!(refusal.kind(), ErrorKind::HostUnreachable);
    assert!(
        a.status_of(b)["last_error"].as_str().unwrap().contains(explanation),
        "{}",
        a.status_of(b)
    );
    a.ctl("connect b").fails_with(explanation);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_wrong_hit_is_named_on_both_hosts() {
    for (address, transport) in [("192.0.2.2", "udp"), ("2001:db8::2", "raw")] {
        let (mut a, mut b) = two_hosts();
        a.start(&format!("{}transport = '{transport}'", b.as_peer(&[address])));
        b.set_identity(&hip_testkit::key("p256.pem"));
        b.start(&a.as_peer(&[]));
        a.ctl("connect b").fails_with("failed at i1-sent: wrong HIT");
        assert!(b.ctl("status").success().contains("asks for a HIT that is not this host's"));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_stopped_daemon_a_refusal_and_a_missing_suite_are_named() {
    let (mut a, mut b) = two_hosts();
    let config = format!("[crypto]\nesp_suites = ['aes128-gcm']\n{}", b.as_peer(&["192.0.2.2"]));
    // Linux limits how often it says that a port is closed.
    b.sysctl("ipv4/icmp_ratelimit", "0");
    a.start(&config);
    assert_explained(&a, &b, "failed at i1-sent: nothing listens");
    b.start("");
    a.start(&config);
    assert_explained(&a, &b, "failed at i2-sent: not allowed");
    b.start(&format!("[crypto]\nesp_suites = ['aes128-cbc-sha256']\n{}", a.as_peer(&[])));
    a.start(&config);
    assert_explained(&a, &b, "failed at i1-sent: no ESP suite in common");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_missing_address_and_a_filtered_port_are_named() {
    let (mut a, mut b) = two_hosts();
    a.start(&b.as_peer(&[]));
    b.start(&a.as_peer(&[]));
    assert_explained(&a, &b, "no address is known");
    a.ctl("peer set b --addresses 192.0.2.2").success();
    b.sh("nft 'add table inet t; add chain inet t c { type filter hook input priority 0; }; add rule inet t c udp dport 10500 drop'");
    assert_explained(&a, &b, "failed at i1-sent: no answer to I1");
    b.sh("nft flush chain inet t c");
    a.ctl("connect b").success();
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_hit_that_is_no_peers_is_refused_at_once() {
    let (mut a, b) = two_hosts();
    a.start("");
    assert_eq!(
        a.enter(|| TcpStream::connect_timeout(&b.at_hit(22), TIMEOUT).unwrap_err()).kind(),
        ErrorKind::PermissionDenied
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_transfer_outlives_a_restart_of_either_daemon() {
    let (mut a, mut b) = two_peers("");
    let transfer = Transfer::start(&a, &b);
    b.reboot();
    transfer.advance();
    a.reboot();
    transfer.advance();
    transfer.finish();
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_restarted_initiator_is_found_at_its_last_address_over_raw_ip() {
    let (mut a, mut b) = two_hosts();
    a.start(&format!("{}transport = 'raw'", b.as_peer(&["192.0.2.2"])));
    b.start(&a.as_peer(&[]));
    a.ping(&b);
    a.reboot();
    wait_for("a new association", || b.reaches(&a));
}
