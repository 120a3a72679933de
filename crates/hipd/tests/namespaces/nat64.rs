//! Hosts with IPv6 alone, behind tayga. The hub has IPv4 alone.

use std::fs;

use hip_testkit::lab::hub::{HUB_ADDRESS, HUB_WEBSOCKET, HubTopology, Site};
use hip_testkit::lab::{Host, Transfer, wait_for};
use serde_json::json;

use crate::names::start_with_dns;

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn ipv4_hosts_are_reached_directly_or_by_the_relay_and_can_call_back() {
    for (site, path) in [(Site::PreservingNat, "direct"), (Site::RandomisingNat, "relayed")] {
        let topology = HubTopology::running([Site::Nat64, site]);
        let HubTopology { a, b, .. } = &topology;
        assert_eq!(
            a.json("status")["nat64"],
            json!({"prefix": "2001:db8:100::/96", "source": "router"})
        );
        for (initiator, responder) in [(a, b), (b, a)] {
            initiator.ping(responder);
            topology.wait_for_path(path);
            let transfer = Transfer::start(initiator, responder);
            transfer.advance_by(1 << 20);
            transfer.finish();
            // The IPv6 header takes 20 bytes of the link's 1500.
            assert!(a.status_of(b)["path_mtu"].as_u64().unwrap() <= 1480);
            responder.ctl(&format!("close {}", initiator.name)).success();
        }
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_prefix_follows_moves_and_is_not_sought_where_there_is_ipv4() {
    let mut topology = HubTopology::new([Site::PreservingNat; 2]);
    let [second, third] = [(); 2].map(|()| topology.add_site(Site::Nat64));
    topology
        .a
        .sh("ip address add 2001:db8:9::2/64 dev eth0; ip route add default via 2001:db8:9::1");
    // The kernel's own solicitations carry an option, and ours do not.
    topology.a.nft(
        "table inet asks { chain out { type filter hook output priority 0
             icmpv6 type nd-router-solicit ip6 length 8 counter; }; }",
    );
    topology.start("relay", "", "");
    let HubTopology { a, b, gateways, .. } = &topology;
    let has_asked = || !a.sh("nft list table inet asks").contains("packets 0 ");
    let transfer = Transfer::start(a, b);
    transfer.advance();
    assert!(!has_asked());
    for site in [second, third, 0] {
        topology.attach(a, site, 2);
        let prefix = gateways[site].nat64.as_ref().map(|nat64| &nat64.prefix);
        wait_for("the prefix", || a.json("status")["nat64"]["prefix"] == json!(prefix));
        transfer.advance();
        topology.wait_for_path("direct");
    }
    transfer.finish();
    assert!(has_asked());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn dns64_lets_a_rootless_host_use_a_token_with_an_ipv4_address() {
    let mut topology = HubTopology::new([Site::Open, Site::Nat64]);
    let HubTopology { a, b, hub, gateways, .. } = &mut topology;
    let (router, nat64) = (&gateways[1], gateways[1].nat64.as_ref().unwrap());
    let _named = nat64.serve_dns64(&router.host);
    hub.start("");
    hub.ctl(&format!("network create lab {HUB_ADDRESS} --name hub")).success();
    a.start("");
    b.configure("");
    fs::write(b.path("resolv.conf"), format!("nameserver {}\n", router.address())).unwrap();
    b.launch(
        "exec unshare -m sh -ec 'mount --bind resolv.conf /etc/resolv.conf
         exec setpriv --bounding-set -all --inh-caps -all hipd --rootless --config hipd.toml'",
    );
    for host in [&*a, &*b] {
        let token = hub.ctl(&format!("invite --name {}", host.name)).success();
        host.ctl(&format!("join {}", token.trim())).success();
    }
    assert_eq!(b.json("status")["nat64"], json!({"prefix": "2001:db8:200::/40", "source": "dns"}));
    wait_for("the member", || a.reaches(b));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_websocket_to_an_ipv4_address_passes_the_translator() {
    let mut topology = HubTopology::empty();
    let site = topology.add_site(Site::Nat64);
    topology.attach(&topology.a, site, 2);
    let HubTopology { a, hub, .. } = &mut topology;
    hub.start(&format!("serve = 'relay'\nwebsocket = '0.0.0.0:443'\n{}", a.as_peer(&[])));
    a.start(&format!("{}register = 'relay'", hub.as_peer(&[HUB_WEBSOCKET])));
    a.wait_for_state(hub, "established");
    assert_eq!(a.status_of(hub)["transport"], "websocket");
}

/// A DNS64 server gives such an address for a name that has only an A record.
#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_relay_at_a_synthesized_address_still_works_once_the_prefix_is_known() {
    let mut topology = HubTopology::new([Site::Nat64, Site::RandomisingNat]);
    topology.start_hub(&format!("{}{}", topology.a.as_peer(&[]), topology.b.as_peer(&[])));
    let HubTopology { a, b, hub, gateways, .. } = &mut topology;
    let (router, nat64) = (&gateways[0], gateways[0].nat64.as_ref().unwrap());
    nat64.stop_advertising();
    let config = |address: &str, peer: &Host| {
        format!("{}register = 'relay'\n{}via = 'hub'", hub.as_peer(&[address]), peer.as_peer(&[]))
    };
    b.start(&config(HUB_ADDRESS, a));
    start_with_dns(a, router.address(), &config(&format!("2001:db8:100::{HUB_ADDRESS}"), b));
    wait_for("the registration", || a.metric("hipd_registered") == 1);
    assert!(a.json("status")["nat64"].is_null());

    let _named = nat64.serve_dns64(&router.host);
    wait_for("the prefix", || a.json("status")["nat64"]["source"] == "dns");
    for (initiator, responder) in [(&*a, &*b), (b, a)] {
        initiator.ping(responder);
        responder.ctl(&format!("close {}", initiator.name)).success();
    }
}
