//! The relay carries data from the start, and stays within reach behind a NAT that forgets early.

use hip_testkit::lab::hub::{HubTopology, Site};
use hip_testkit::lab::{Capture, Host, wait_for};

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn data_begins_at_the_control_port_and_goes_direct_and_the_oracle_accepts_it_all() {
    let mut topology = HubTopology::new([Site::PreservingNat; 2]);
    let internet = std::mem::replace(&mut topology.internet, Host::new("spare"));
    internet.nft(
        "add table ip t; add chain ip t c { type filter hook forward priority 0; }
         add rule ip t c iifname != hub oifname != hub drop
         add rule ip t c udp dport > 10500 drop",
    );
    for host in [&topology.a, &topology.b, &topology.hub] {
        Capture::unbatch(host, "eth0");
    }
    let capture = Capture::start(&internet, "site0");
    topology.start("relay", "", "keylog = 'keys.jsonl'");
    let HubTopology { a, b, hub, .. } = &topology;
    a.ping(b);
    assert!(hub.metric("hipd_relayed_bytes_total") > 0);
    let reason = "no direct path answered (1 tried); the search goes on under traffic";
    wait_for("the checks to end", || a.status_of(b)["path_reason"] == reason);
    assert!(a.ctl("status").success().contains(&format!("b: relayed: {reason}")));

    internet.nft("flush ruleset");
    topology.wait_for_path("direct");
    a.ping(b);
    a.ctl("close b").success();
    let report = capture.try_verify(&a.path("keys.jsonl").display().to_string()).stdout;
    assert!(report.contains("BEET") && report.contains(" 0 FAIL, 0 SKIP"), "{report}");
    // The peer's first check is dropped before it reaches this link.
    let mut deviations = report.lines().filter(|line| line.starts_with("DEV"));
    assert!(deviations.all(|line| line.contains("first Update ID")), "{report}");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn keepalives_come_to_hold_a_mapping_that_lasts_ten_seconds() {
    let mut topology = HubTopology::new([Site::RandomisingNat; 2]);
    for key in ["udp_timeout", "udp_timeout_stream"] {
        topology.gateways[0].host.sysctl(&format!("netfilter/nf_conntrack_{key}"), "10");
    }
    topology.start("relay", "", "");
    let HubTopology { a, b, hub, gateways, .. } = &topology;
    // A NOTIFY is a keepalive, and the gateway's flow is established only if it has not been forgotten.
    let gateway = &gateways[0].host;
    gateway.nft(
        "add chain ip t count { type filter hook forward priority 10; }
         add rule ip t count iifname lan ct state established @th,112,8 17 counter",
    );
    let mapping = || hub.status_of(a)["remote"].clone();
    let first = mapping();
    wait_for("a keepalive in time", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        !gateway.sh("nft list chain ip t count").contains("packets 0 ")
    });
    assert_ne!(mapping(), first);
    b.ping(a);
}
