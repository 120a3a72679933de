//! Port mapping, against miniupnpd.

use hip_testkit::lab::hub::{HUB_ADDRESS, HubTopology, Site};
use hip_testkit::lab::port_mapper::mappings;
use hip_testkit::lab::{Host, wait_for};
use serde_json::Value;

use crate::rootless::start_rootless;

const SITES: [Site; 2] = [Site::MappingNat, Site::RandomisingNat];
const REQUESTS: &str = "iifname lan ip saddr 192.168.1.2 udp dport { 1900, 5351 }";
/// The first byte of a request is its version.
const PCP: &str = "udp dport 5351 @th,64,8 2";
const NAT_PMP: &str = "udp dport 5351 @th,64,8 0";
const UPNP: &str = "udp dport 1900";

fn mapping(host: &Host) -> Value {
    host.json("status")["port_mapping"].clone()
}

#[track_caller]
fn wait_for_state(host: &Host, state: &str) {
    wait_for(state, || mapping(host)["state"] == state);
}

/// Without a mapping, these two sites have no direct path.
fn outlasts_a_restart_and_ends_at_the_exit(protocol: &str, blocked: [&str; 2]) {
    let mut topology = HubTopology::new(SITES);
    let [first, second] = blocked;
    topology.gateways[0].host.nft(&format!(
        "table ip only {{ chain input {{ type filter hook input priority 0; {first} drop; {second} drop; }}; }}"
    ));
    topology.start("relay", "", "");
    wait_for_state(&topology.a, "mapped");
    for is_restarted in [false, true] {
        if is_restarted {
            topology.gateways[0].restart("");
        }
        let HubTopology { a, b, gateways, .. } = &topology;
        wait_for("the mapping", || a.reaches(b) && mappings(&gateways[0].host).len() == 1);
        wait_for("the path to the mapped port", || {
            a.reaches(b) && b.status_of(a)["remote"] == mapping(a)["external"]
        });
        assert_eq!([&mapping(a)["protocol"], &a.status_of(b)["path"]], [protocol, "direct"]);
    }
    topology.a.stop();
    assert_eq!(mappings(&topology.gateways[0].host), [""; 0]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn pcp_gives_a_direct_path_through_two_randomising_nats() {
    outlasts_a_restart_and_ends_at_the_exit("PCP", [NAT_PMP, UPNP]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn nat_pmp_gives_a_direct_path_through_two_randomising_nats() {
    outlasts_a_restart_and_ends_at_the_exit("NAT-PMP", [PCP, UPNP]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn upnp_gives_a_direct_path_through_two_randomising_nats() {
    outlasts_a_restart_and_ends_at_the_exit("UPnP", [PCP, NAT_PMP]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_rootless_host_without_a_relay_maps_its_own_port_and_renews_it_until_a_reload() {
    let mut topology = HubTopology::new(SITES);
    let HubTopology { a, b, gateways, .. } = &mut topology;
    start_rootless(a, &format!("port_mapping = 'on'\n{}", b.as_peer(&[])));
    wait_for_state(a, "mapped");
    b.start(&a.as_peer(&[&gateways[0].public_address]));
    b.ping(a);

    // Only the router's announcement tells of this.
    gateways[0].restart("min_lifetime=2\nmax_lifetime=8");
    let router = &gateways[0].host;
    wait_for("the new mapping", || mappings(router).len() == 1);
    let requests = router.count_arrivals(PCP);
    wait_for("a renewal", || {
        assert_eq!(mappings(router).len(), 1);
        requests() > 0
    });
    a.sh("sed -i \"s/'on'/'off'/\" hipd.toml");
    a.ctl("reload").success();
    wait_for("the removal", || mappings(router).is_empty());
    assert_eq!(mapping(a)["state"], "off");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn only_a_default_gateway_that_is_a_nat_and_outside_the_tunnels_is_asked() {
    let mut topology = HubTopology::new([Site::MappingNat, Site::Open]);
    topology.start_hub(&format!("{}{}", topology.a.as_peer(&[]), topology.b.as_peer(&[])));
    let HubTopology { a, b, hub, gateways, .. } = &mut topology;
    let relay = format!("{}register = 'relay'\n", hub.as_peer(&[HUB_ADDRESS]));
    let settles_as = |host: &mut Host, config: &str, state: &str| {
        host.start(config);
        wait_for("the path", || host.status_of(hub)["remote"].is_string());
        wait_for("the relay", || host.status_of(hub)["registration"]["reflexive"].is_string());
        assert_eq!(mapping(host)["state"], state);
        host.stop();
    };
    settles_as(b, &relay, "unused");

    let requests = gateways[0].host.count_arrivals(REQUESTS);
    settles_as(a, &format!("port_mapping = 'off'\n{relay}"), "off");
    let routed = format!("{}routes = ['192.168.1.1/32']\nlease = false\n", b.as_peer(&[]));
    settles_as(a, &format!("{relay}{routed}"), "unused");
    a.sh(&format!("ip route add {HUB_ADDRESS} via 192.168.1.1"));
    settles_as(a, &relay, "unused");
    assert_eq!(requests(), 0);

    a.sh(&format!("ip route del {HUB_ADDRESS}"));
    // A default route leaves the host's own network outside the tunnel.
    a.start(&format!("{relay}{}", routed.replace("192.168.1.1/32", "0.0.0.0/0")));
    wait_for_state(a, "mapped");
    assert!(requests() > 0);
    a.sh("sed -i \"1i port_mapping = 'on'\" hipd.toml");
    a.ctl("reload").success();
    wait_for("our own port", || mapping(a)["external"] == "198.51.101.2:10500");
    assert_eq!(mappings(&gateways[0].host).len(), 1);
}
