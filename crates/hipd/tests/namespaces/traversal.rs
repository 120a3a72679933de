//! Hosts behind real NATs and firewalls find each other through a server.

use hip_testkit::lab::hub::{HUB_ADDRESS, HubTopology, Site};
use hip_testkit::lab::{Capture, Host, Transfer, wait_for};

const RANDOMISING: [Site; 2] = [Site::RandomisingNat; 2];

/// The very first ping must be answered, and the relay must carry the data only where it has to.
fn reach_each_site_from(own: Site) {
    for other in [Site::Open, Site::Firewall, Site::PreservingNat, Site::RandomisingNat] {
        let topology = HubTopology::running([own, other]);
        let HubTopology { a, b, hub, .. } = &topology;
        a.ping(b);
        let is_direct = own.has_direct_path(other);
        topology.wait_for_path(if is_direct { "direct" } else { "relayed" });
        let before = hub.metric("hipd_relayed_bytes_total");
        let transfer = Transfer::start(b, a);
        transfer.advance_by(1 << 20);
        transfer.finish();
        assert_eq!(
            hub.metric("hipd_relayed_bytes_total") - before < 1 << 20,
            is_direct,
            "{own:?} to {other:?}"
        );
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_open_host_reaches_each_kind_of_site() {
    reach_each_site_from(Site::Open);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_host_behind_a_firewall_reaches_each_kind_of_site() {
    reach_each_site_from(Site::Firewall);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_host_behind_a_port_preserving_nat_reaches_each_kind_of_site() {
    reach_each_site_from(Site::PreservingNat);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_host_behind_a_port_randomising_nat_reaches_each_kind_of_site() {
    reach_each_site_from(Site::RandomisingNat);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn two_hosts_behind_one_nat_without_hairpinning_meet_on_the_lan() {
    for site in [Site::PreservingNat, Site::RandomisingNat] {
        let mut topology = HubTopology::empty();
        let home = topology.add_site(site);
        topology.attach(&topology.a, home, 2);
        topology.attach(&topology.b, home, 3);
        topology.start("relay", "", "");
        topology.wait_for_path("direct");
        assert_eq!(topology.a.status_of(&topology.b)["remote"], "192.168.1.3:10500");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_relay_behind_a_port_forward_joins_the_client_beside_it_to_one_outside() {
    let mut topology = HubTopology::new(RANDOMISING);
    let addresses = topology.move_hub_behind(0);
    topology.start_hub(&format!("{}{}", topology.a.as_peer(&[]), topology.b.as_peer(&[])));
    let [inside, outside] =
        addresses.map(|at| format!("{}register = 'relay'\n", topology.hub.as_peer(&[&at])));
    topology.a.start(&format!("{inside}{}via = 'hub'", topology.b.as_peer(&[])));
    topology.b.start(&format!("{outside}{}via = 'hub'", topology.a.as_peer(&[])));
    topology.wait_until_registered();
    let HubTopology { a, b, .. } = &topology;
    for (initiator, responder) in [(a, b), (b, a)] {
        initiator.ping(responder);
        topology.wait_for_path("relayed");
        for transfer in [Transfer::start(a, b), Transfer::start(b, a)] {
            transfer.advance_by(1 << 20);
            transfer.finish();
        }
        responder.ctl(&format!("close {}", initiator.name)).success();
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_relayed_pair_says_so_and_why_and_tshark_reads_all_that_the_relay_sees() {
    let mut topology = HubTopology::new(RANDOMISING);
    Capture::unbatch(&topology.hub, "eth0");
    let internet = std::mem::replace(&mut topology.internet, Host::new("spare"));
    let capture = Capture::start(&internet, "hub");
    topology.start("relay", "", "");
    let HubTopology { a, b, .. } = &topology;
    assert!(a.ctl("connect b").success().contains("through the relay at 203.0.113.2:"));
    let findings = a.ctl("doctor b").success();
    assert!(findings.contains("a relay carries the data: no direct path answered"), "{findings}");
    for host in [a, b] {
        wait_for("the checks to end", || {
            host.ctl("status").success().contains("tried), and both NATs change ports")
        });
    }
    a.ctl("rekey b").success();
    a.sh(&format!("ping -c1 -W30 -p 736563726574 {}", b.hit));
    wait_for("a search, which ends in a nomination", || {
        a.reaches(b) && capture.file().windows(4).any(|bytes| bytes == [0x12, 0x66, 0, 4])
    });
    a.ctl("close b").success();

    let seen = capture.dissect(10500..=10999);
    let wanted = [608, 610, 930, 932, 934, 950, 4650, 4660, 4680, 4700, 4710, 63998, 64002, 65520];
    assert!(wanted.iter().all(|kind| seen.contains(kind)), "{seen:?}");
    assert!(!capture.file().windows(6).any(|bytes| bytes == b"secret"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_transfer_outlives_a_restart_of_its_relay() {
    let mut topology = HubTopology::running(RANDOMISING);
    let transfer = Transfer::start(&topology.a, &topology.b);
    transfer.advance();
    topology.reboot_hub();
    topology.wait_until_registered();
    transfer.advance();
    transfer.finish();

    let HubTopology { a, b, hub, .. } = &topology;
    for host in [a, b] {
        let log = host.daemon().output();
        assert!(log.lines().all(|line| !line.contains("moved:") || line.contains("a relay has")));
    }
    let relayed = |client| hub.status_of(client)["relayed_bytes"].as_u64().unwrap();
    assert!(relayed(a) + relayed(b) > 1000);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_transfer_follows_moves_between_direct_and_relayed_paths() {
    let mut topology = HubTopology::running([Site::PreservingNat; 2]);
    let transfer = Transfer::start(&topology.a, &topology.b);
    for (site, path) in
        [(Site::RandomisingNat, "relayed"), (Site::Open, "direct"), (Site::PreservingNat, "direct")]
    {
        let site = topology.add_site(site);
        topology.attach(&topology.b, site, 4);
        topology.wait_for_path(path);
        transfer.advance();
    }
    transfer.finish();
    assert_eq!(topology.a.metric("result=\"established\""), 2);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_transfer_between_nats_leaves_an_uplink_that_fails_silently_and_returns() {
    for (site, path) in [(Site::PreservingNat, "direct"), (Site::RandomisingNat, "relayed")] {
        let mut topology = HubTopology::new([site; 2]);
        let spare = topology.add_site(site);
        topology.attach_spare(&topology.b, spare, 4);
        topology.start("relay", "", "");
        topology.wait_for_path(path);
        let transfer = Transfer::start(&topology.a, &topology.b);
        let local = || topology.b.status_of(&topology.a)["local"].clone();
        let first = local();
        topology.cut(1);
        wait_for("the spare", || local() == "192.168.1.4");
        topology.wait_for_path(path);
        topology.restore(1);
        wait_for("the first uplink", || local() == first);
        topology.wait_for_path(path);
        transfer.finish();
        assert_eq!(topology.a.metric("result=\"established\""), 2);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_relayed_pair_takes_a_direct_path_once_there_is_one() {
    let mut topology = HubTopology::new([Site::PreservingNat; 2]);
    topology.internet.nft(
        "add table ip t; add chain ip t c { type filter hook forward priority 0; }
         add rule ip t c iifname != hub oifname != hub drop",
    );
    topology.start("relay", "", "");
    topology.wait_for_path("relayed");
    topology.internet.nft("flush ruleset");
    topology.wait_for_path("direct");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn two_hosts_that_move_at_once_find_each_other_by_rendezvous() {
    let mut topology = HubTopology::new([Site::Open; 2]);
    let internet = std::mem::replace(&mut topology.internet, Host::new("spare"));
    let capture = Capture::start(&internet, "hub");
    topology.start("rendezvous", "", "");
    let transfer = Transfer::start(&topology.a, &topology.b);
    let HubTopology { a, b, .. } = &topology;
    for host in [a, b] {
        host.sh("ip link del eth0");
    }
    topology.attach(a, 1, 5);
    topology.attach(b, 0, 6);
    wait_for("the new address", || a.status_of(b)["remote"] == "192.0.2.6:10500");
    transfer.advance();
    transfer.finish();
    let seen = capture.dissect(10500..=10500);
    assert!(seen.contains(&65498) && seen.contains(&65500), "{seen:?}");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_spent_quota_stops_the_data_and_is_counted_until_a_reload_raises_it() {
    let mut topology = HubTopology::new(RANDOMISING);
    topology.start("relay", "relay_quota = '20kB'", "");
    let HubTopology { a, b, hub, .. } = &topology;
    a.ping(b);
    wait_for("the quota to run out", || {
        a.try_sh(&format!("ping -c5 -i0.01 -W0.1 -s1000 {}", b.hit));
        hub.metric("quota_spent") > 0
    });
    assert!(hub.metric("hipd_relayed_bytes_total") < 21_000);
    assert!(hub.ctl("status").success().contains("of its relay quota is left"));
    hub.sh("sed -i s/20kB/off/ hipd.toml");
    hub.ctl("reload").success();
    Transfer::start(a, b).advance();
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn closed_relay_ports_do_no_harm_and_an_absent_peer_is_explained() {
    let mut topology = HubTopology::running(RANDOMISING);
    topology.hub.nft("add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c udp dport > 10500 drop");
    topology.a.ping(&topology.b);
    topology.a.ctl("close b").success();
    topology.b.stop();
    wait_for("b to leave", || topology.hub.metric("hipd_clients") == 1);
    topology.a.ctl("connect b").fails_with(&format!("no answer to I1 through {HUB_ADDRESS}"));
    assert!(topology.hub.metric("not_registered") > 0);
}
