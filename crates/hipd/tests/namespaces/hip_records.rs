//! Several HIP records at one name (RFC 8005 §4.2, §5.6).

use hip_testkit::lab::{two_hosts, wait_for};

use crate::name_server::{A, NameServer};
use crate::names::start_with_dns;

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_servers_are_those_of_every_record_with_the_peers_key_and_of_no_other() {
    let (mut a, mut b) = two_hosts();
    a.configure("");
    b.start(&format!("resolver = false\n{}", a.as_peer(&[])));
    let server = NameServer::start(&b, "192.0.2.2");
    for (host, name) in [(&a, "foreign"), (&b, "first"), (&b, "second")] {
        server.add_host("b.example.org", 60, host, &format!("--servers {name}.example.org"));
    }
    // Only the last record's server has an address, and the peer itself answers there.
    server.add_address("second.example.org", 60, "192.0.2.2");
    start_with_dns(&mut a, "192.0.2.2", &format!("{}dns = 'b.example.org'", b.as_peer(&[])));
    wait_for("the association", || a.ctl("connect b").code == Some(0));
    let was_asked = |name| !server.askers(&format!("{name}.example.org"), A).is_empty();
    assert_eq!(["foreign", "first"].map(was_asked), [false, true]);
}
