//! One real daemon with a thousand peers, which are endpoints behind a single socket.

use std::net::UdpSocket;

use hip_testkit::lab::peer_pool::PeerPool;
use hip_testkit::lab::{two_hosts, wait_for};
use hip_wire::Event;

const PEERS: u64 = 1000;

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_host_with_a_thousand_associations_moves_and_starves_none() {
    let (mut mobile, host) = two_hosts();
    mobile.sh("ip -6 address flush dev eth0");
    let mut crowd =
        PeerPool::new(host.enter(|| UdpSocket::bind("192.0.2.2:10500").unwrap()), 0..PEERS);
    let peer = |(number, hit)| {
        format!(
            "[[peer]]\nname = 'p{number}'\nhit = '{hit}'\naddresses = '192.0.2.2'\npersistent = true\n"
        )
    };
    mobile.start(&crowd.hits().enumerate().map(peer).collect::<String>());
    crowd.serve_until(|event| matches!(event, Event::Established { .. }));
    wait_for("every association", || mobile.metric("hipd_associations") == PEERS);

    mobile.sh("ip address del 192.0.2.1/24 dev eth0; ip address add 192.0.2.3/24 dev eth0");
    crowd.serve_until(|event| matches!(event, Event::Moved { .. }));
    assert_eq!([mobile.metric("moves_total"), mobile.metric("result=\"established\"")], [PEERS; 2]);
}
