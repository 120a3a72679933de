//! What `hipctl doctor` says of the network at each kind of site.

use hip_testkit::lab::hub::{HubTopology, Site};
use hip_testkit::lab::{Host, wait_for};
use serde_json::{Value, json};

fn network(host: &Host) -> Value {
    host.json("doctor")["network"].clone()
}

/// Each host has a site, the kind of NAT that shows once they have connected, and parts of its report.
fn reports(expected: [(Site, &str, &[&str]); 2]) {
    let topology = HubTopology::running(expected.map(|it| it.0));
    let hosts = [&topology.a, &topology.b].into_iter().zip(expected);
    for (host, (site, ..)) in hosts.clone() {
        wait_for("the path", || host.status_of(&topology.hub)["remote"].is_string());
        wait_for("the router", || network(host)["port_mapping"]["state"] != "asking");
        let network = network(host);
        assert_eq!(network["nat"], if site == Site::Open { "none" } else { "present" });
        assert_eq!([&network["udp"], &network["ipv6"]], [true, site == Site::Nat64]);
        assert_eq!(network["relays"][0]["name"], json!("hub"));
        assert!(network["relays"][0]["round_trip_ms"].as_f64() > Some(0.0));
    }
    topology.wait_for_path("direct");
    for (host, (_, nat, parts)) in hosts {
        wait_for(nat, || network(host)["nat"] == nat);
        let text = host.ctl("doctor").success();
        let always = ["it passes: hub has answered from 203.0.113.2:10500", "the round trip is"];
        always.iter().chain(parts).for_each(|part| assert!(text.contains(part), "{part}\n{text}"));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_peers_check_beside_one_relay_shows_the_kind_of_nat() {
    reports([
        (Site::RandomisingNat, "endpoint_dependent", &["warning  nat", "no public IPv6 address"]),
        (Site::Open, "none", &["not asked for; no relay shows a NAT"]),
    ]);
    reports([
        (
            Site::DoubleNat,
            "endpoint_independent",
            &["192.168.1.1 forwards no port (PCP: no answer;"],
        ),
        (
            Site::Nat64,
            "endpoint_independent",
            &["the NAT64 at 2001:db8:200::/40, which the router"],
        ),
    ]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_check_that_takes_the_mapped_port_says_nothing_of_the_others() {
    reports([
        (
            Site::MappingNat,
            "present",
            &["it changes the port", "forwards 198.51.101.2:", "by PCP\n"],
        ),
        (Site::RandomisingNat, "endpoint_dependent", &[]),
    ]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn without_udp_nothing_is_claimed_about_the_nat() {
    let HubTopology { a, hub, .. } = &HubTopology::running([Site::ProxyOnly, Site::Open]);
    wait_for("the path", || a.status_of(hub)["remote"].is_string());
    let (network, text) = (network(a), a.ctl("doctor").success());
    assert_eq!(
        [&network["udp"], &network["nat"], &network["relays"][0]["transport"]],
        [&json!(false), &json!("unknown"), &json!("websocket")]
    );
    assert!(text.contains("warning  udp") && text.contains("through the proxy"), "{text}");
}
