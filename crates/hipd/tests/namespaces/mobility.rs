//! Connections outlive changes of address, family, NAT and interface.

use hip_testkit::lab::roaming::{CAFE, CELL, CELL_V6, HOME, HOME_V6, NAT_ADDRESS, Roaming};
use hip_testkit::lab::{Capture, Transfer, wait_for};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

#[track_caller]
fn assert_one_exchange(lab: &Roaming) {
    assert_eq!(lab.server.daemon().output().matches("unresponsive").count(), 0);
    assert_eq!(lab.server.metric("result=\"established\""), 1);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_transfer_stays_whole_through_100_moves() {
    let lab = Roaming::connected(&[HOME], "[crypto]\nrekey_bytes = '50MB'", "");
    let transfers =
        [Transfer::start(&lab.client, &lab.server), Transfer::start(&lab.server, &lab.client)];
    let (mut random, mut here) = (fastrand::Rng::with_seed(3), HOME);
    for _ in 0..100 {
        let others = [HOME, HOME_V6, CELL, CELL_V6, CAFE]
            .into_iter()
            .filter(|other| other.address != here.address);
        let next = random.choice(others.collect::<Vec<_>>()).unwrap();
        if random.bool() {
            lab.move_client(here, next);
        } else {
            lab.change(&[next.add_address(), next.add_route(200), here.remove()].concat());
            lab.change(&format!(
                "{}{}",
                next.remove().lines().next().unwrap().to_owned() + "\n",
                next.add_route(100)
            ));
        }
        lab.wait_until_seen_at(if next.link == CAFE.link { NAT_ADDRESS } else { next.address });
        transfers.iter().for_each(|transfer| transfer.advance_by(1 << 20));
        here = next;
    }
    transfers.into_iter().for_each(Transfer::finish);
    assert_one_exchange(&lab);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_oracle_accepts_moves_spares_and_probes() {
    for (transport, attachments) in [("udp", &[CAFE, HOME_V6, CELL][..]), ("raw", &[CELL_V6, CELL])]
    {
        let mut lab = Roaming::new(&[HOME]);
        for link in [HOME.link, CELL.link, CAFE.link] {
            Capture::unbatch(&lab.client, link);
        }
        Capture::unbatch(&lab.server, "eth0");
        let server = lab.server.as_peer(&["203.0.113.2"]);
        lab.server.start(&lab.client.as_peer(&[]));
        lab.client.start(&format!("keylog = 'keys.jsonl'\n{server}transport = '{transport}'"));
        let capture = Capture::start(&lab.server, "eth0");
        lab.client.ping(&lab.server);
        wait_for("the spare", || lab.client.status_of(&lab.server)["locators"][1].is_object());
        let mut here = HOME;
        for &next in attachments {
            lab.move_client(here, next);
            lab.wait_until_seen_at(if next.link == CAFE.link { NAT_ADDRESS } else { next.address });
            lab.client.sh(&format!("ping -c1 -W30 -s 1300 {}", lab.server.hit));
            lab.client.ctl("rekey server").success();
            here = next;
        }
        lab.client.ctl("close server").success();
        let report = capture.verify(lab.client.path("keys.jsonl").to_str().unwrap());
        assert!(
            ["locator type 0", "locator type 1", "echo response"]
                .iter()
                .all(|part| report.contains(part)),
            "{report}"
        );
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_address_before_its_route_waits_and_status_and_events_tell() {
    let lab = Roaming::connected(&[HOME], "", "");
    let events = lab.client.spawn("exec hipctl --config hipd.toml events --json");
    wait_for("the subscription", || {
        lab.client.ctl("reload").code == Some(0) && events.output().contains("reloaded")
    });
    lab.change(&(HOME.remove() + &CELL.add_address()));
    wait_for("the outage to be noticed", || {
        lab.client.status_of(&lab.server)["last_error"].is_string()
    });
    let spi = lab.server.status_of(&lab.client)["inbound_spi"].clone();
    lab.change(&CELL.add_route(100));
    events.wait_for_output("\"moved\"");
    lab.client.ping(&lab.server);

    let moved: Value = serde_json::from_str(
        events.output().lines().find(|line| line.contains("\"moved\"")).unwrap(),
    )
    .unwrap();
    assert!(
        moved["local"] == CELL.address
            && moved["cause"] == "network"
            && moved["duration_ms"].is_f64(),
        "{moved}"
    );
    let expected = json!([
        { "address": "192.0.2.2:10500", "state": "deprecated", "in_use": false },
        { "address": "198.51.100.2:10500", "state": "active", "in_use": true },
    ]);
    wait_for("the verification", || lab.server.status_of(&lab.client)["locators"] == expected);
    assert_eq!(lab.server.status_of(&lab.client)["inbound_spi"], spi);
    assert!(lab.server.ctl("status").success().contains("192.0.2.2:10500     deprecated"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn no_data_leaves_by_a_better_route_with_the_old_address() {
    let transports = [("udp", "udp dport 10500 @th,64,32 != 0"), ("raw", "meta l4proto 50")];
    for (family, [home, cell]) in [("ip", [HOME, CELL]), ("ip6", [HOME_V6, CELL_V6])] {
        for (transport, esp) in transports {
            let lab = Roaming::connected(&[home], "", &format!("transport = '{transport}'"));
            let strays = [(home, cell), (cell, home)].map(|(own, other)| {
                let (link, address) = (other.link, own.address);
                lab.router.count_arrivals(&format!("iifname {link} {family} saddr {address} {esp}"))
            });
            let transfer = Transfer::start(&lab.client, &lab.server);
            for (next, address, metric) in [(cell, cell.add_address(), 50), (home, "".into(), 40)] {
                transfer.advance();
                lab.change(&(address + &next.add_route(metric)));
                lab.wait_until_seen_at(next.address);
            }
            transfer.finish();
            assert_eq!(strays.map(|count| count()), [0, 0], "{family}, {transport}");
        }
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_rule_for_a_protocol_a_port_or_a_dscp_still_chooses_the_link() {
    for (transport, rule, esp) in [
        ("raw", "ipproto 50", "meta l4proto 50"),
        ("udp", "dport 10500", "udp length > 1000"),
        ("udp", "tos 0x10", "udp length > 1000"),
        ("raw", "tos 0x10", "meta l4proto 50"),
    ] {
        let lab = Roaming::connected(&[HOME, CELL], "", &format!("transport = '{transport}'"));
        let by_rule = lab.router.count_arrivals(&format!("iifname wwan0 ip saddr 192.0.2.2 {esp}"));
        lab.change(&format!(
            "route add default via 198.51.100.1 table 7\nrule add {rule} lookup 7\n"
        ));
        wait_for(rule, || {
            lab.client.try_sh(&format!("ping -c 1 -W 0.1 -s 1000 -Q 0x10 {}", lab.server.hit));
            by_rule() > 0
        });
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_rule_for_an_ipv6_source_still_chooses_its_gateway() {
    let lab = Roaming::connected(&[HOME_V6], "", "");
    lab.client.sh("ip -6 rule add from 2001:db8:1::2 lookup 7");
    lab.change("route add default via 2001:db8:1::1 table 7\nroute replace default via 2001:db8:1::99 metric 100\n");
    lab.client.ctl("close server");
    wait_for("the rule's gateway", || lab.client.reaches(&lab.server));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_kernel_still_avoids_a_dead_gateway_beside_a_live_one() {
    let lab = Roaming::connected(&[HOME], "", "");
    lab.change("route prepend default via 192.0.2.99 dev eth0 metric 100\n");
    lab.client.ctl("close server");
    wait_for("the live gateway", || lab.client.reaches(&lab.server));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn traffic_follows_an_address_to_another_link() {
    let lab = Roaming::connected(&[HOME], "", "");
    let mut bridged = HOME;
    bridged.link = "br0";
    let bridge = "link add br0 up type bridge\nlink set eth0 master br0\n";
    lab.change(&[bridge, &bridged.add_address(), &bridged.add_route(50), &HOME.remove()].concat());
    wait_for("the bridge to carry ESP", || lab.client.reaches(&lab.server));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn packets_that_wait_for_a_route_do_not_block_the_next_association() {
    let lab = Roaming::connected(&[HOME], "", "");
    lab.change(&HOME.remove());
    assert!(!lab.client.reaches(&lab.server));
    let closing = lab.client.spawn("exec hipctl --config hipd.toml close server");
    lab.client.daemon().wait_for_output("closed: on request");
    lab.change(&(HOME.add_address() + &HOME.add_route(100)));
    wait_for("a new association", || lab.client.reaches(&lab.server));
    drop(closing);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_nat_changes_its_port_and_then_its_address_during_a_download() {
    let lab = Roaming::connected(&[CAFE], "", "");
    let transfer = Transfer::start(&lab.server, &lab.client);
    for address in [NAT_ADDRESS, "203.0.113.3"] {
        let before = lab.client_seen_at();
        lab.rebind_nat(address);
        wait_for("the new mapping", || {
            ![before.as_str(), ""].contains(&lab.client_seen_at().as_str())
        });
        transfer.advance();
        lab.server.ctl("rekey client").success();
    }
    transfer.finish();
    assert!(lab.client_seen_at().starts_with("203.0.113.3:"));
    assert_one_exchange(&lab);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_stateful_firewall_that_forgets_passes_again_from_inside_and_with_keepalives_from_outside() {
    for (attachment, keepalive) in [(HOME, "off"), (CAFE, "off"), (HOME, "1s"), (CAFE, "1s")] {
        let lab = Roaming::connected(&[attachment], "", &format!("keepalive = '{keepalive}'"));
        lab.drop_silently(&["iifname wan ct state new"]);
        for timeout in ["udp_timeout", "udp_timeout_stream"] {
            lab.router.sysctl(&format!("netfilter/nf_conntrack_{timeout}"), "2");
        }
        lab.client.ping(&lab.server);
        if keepalive == "off" {
            wait_for("the flow to be forgotten", || {
                lab.router.sh("conntrack -L -p udp").is_empty()
            });
            lab.client.ping(&lab.server);
        } else {
            let capture = Capture::start(&lab.router, "wan");
            wait_for("twice the timeout", || {
                capture.packets().iter().filter(|packet| packet.payload.len() == 36).count() >= 4
            });
            lab.server.ping(&lab.client);
        }
        assert_one_exchange(&lab);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_raw_association_that_enters_a_nat_goes_over_to_udp() {
    let lab = Roaming::connected(&[HOME], "", "transport = 'raw'");
    let transfer = Transfer::start(&lab.client, &lab.server);
    lab.move_client(HOME, CAFE);
    transfer.advance();
    transfer.finish();
    assert_eq!(lab.client.status_of(&lab.server)["transport"], "udp");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn after_a_sleep_past_the_associations_life_the_host_is_reachable_again() {
    let mut lab = Roaming::connected(&[CAFE], "", "persistent = true\nkeepalive = 'off'");
    lab.client.daemon().signal(Signal::SIGSTOP);
    lab.server.reboot();
    lab.rebind_nat("203.0.113.3");
    lab.client.daemon().signal(Signal::SIGCONT);
    lab.wait_until_seen_at("203.0.113.3");
    lab.server.ping(&lab.client);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_silent_failure_moves_to_the_spare_uplink_and_back() {
    for (first, spare) in [(HOME, CELL), (HOME_V6, CELL_V6), (HOME, CAFE)] {
        let lab = Roaming::connected(&[first, spare], "", "");
        let transfer = Transfer::start(&lab.server, &lab.client);
        lab.cut(first);
        lab.wait_until_seen_at(if spare.link == CAFE.link { NAT_ADDRESS } else { spare.address });
        transfer.advance();
        lab.drop_silently(&[]);
        lab.wait_until_seen_at(first.address);
        transfer.advance();
        transfer.finish();
        assert_one_exchange(&lab);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_move_to_a_better_uplink_loses_no_packet() {
    let lab = Roaming::connected(&[HOME], "uplinks.wwan0 = 5", "");
    let ping =
        lab.client.spawn(&format!("exec stdbuf -oL ping -n -i 0.002 -w 60 {}", lab.server.hit));
    let answered = || -> Vec<usize> {
        let number =
            |line: &str| line.split_once("icmp_seq=")?.1.split_once(" ttl")?.0.parse().ok();
        ping.output().lines().filter_map(number).collect()
    };
    wait_for("replies", || answered().len() >= 50);
    lab.change(&(CELL.add_address() + &CELL.add_route(200)));
    lab.wait_until_seen_at(CELL.address);
    let last = answered().len() + 50;
    wait_for("more replies", || answered().len() >= last + 50);
    let answered = answered();
    let lost: Vec<_> = (1..=last).filter(|number| !answered.contains(number)).collect();
    assert_eq!(lost, [0; 0]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_lost_carrier_and_the_uplinks_table_choose_the_interface() {
    let lab = Roaming::connected(&[HOME, CELL], "", "");
    let locators = || lab.server.status_of(&lab.client)["locators"].clone();
    wait_for("the spare to be verified", || locators()[1]["state"] == "active");
    for (state, address) in [("down", CELL.address), ("up", HOME.address)] {
        lab.router.sh(&format!("ip link set eth0 {state}"));
        wait_for(address, || {
            lab.client.reaches(&lab.server) && lab.client_seen_at().starts_with(address)
        });
    }
    for (table, address) in [("'ww*' = 5", CELL.address), ("wwan0 = false", HOME.address)] {
        lab.client
            .configure(&format!("[uplinks]\n{table}\n{}", lab.server.as_peer(&["203.0.113.2"])));
        lab.client.ctl("reload").success();
        lab.wait_until_seen_at(address);
    }
    wait_for("the withdrawal", || locators()[1]["state"] == "deprecated");
    assert_one_exchange(&lab);
}
