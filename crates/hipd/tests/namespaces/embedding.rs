//! A program that embeds the libraries, `examples/udp_ping.rs`, talks to the real daemon.

use hip_testkit::lab::{Host, Outcome, program, two_hosts};

/// Runs as nobody, from a copy, since the build's folder may be closed to that user.
fn udp_ping(host: &Host, peer: &Host, address: &str) -> Outcome {
    host.try_sh(&format!(
        "cp {} udp_ping; chmod 755 .; chown 65534 identity.pem
        exec setpriv --reuid 65534 --regid 65534 --clear-groups ./udp_ping identity.pem {} {address}",
        program("examples/udp_ping").display(),
        peer.hit
    ))
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_program_with_a_udp_socket_and_no_root_pings_hipd() {
    for address in ["192.0.2.2:10500", "'[2001:db8::2]:10500'"] {
        let (a, mut b) = two_hosts();
        b.start(&a.as_peer(&[]));
        let echoes =
            b.count_arrivals(&format!("iifname hip0 ip6 saddr {} icmpv6 type echo-request", a.hit));
        let shown = udp_ping(&a, &b, address).success();
        assert_eq!(shown, format!("connected to {0}\nreply from {0}\nclosed\n", b.hit));
        assert!(echoes() > 0);
        assert_ne!(b.status_of(&a)["state"], "established");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn it_says_why_hipd_refuses_it() {
    let (a, mut b) = two_hosts();
    b.start("");
    udp_ping(&a, &b, "192.0.2.2:10500").fails_with("BLOCKED_BY_POLICY");
}
