//! Set-ups that work and set-ups that are broken, each with the verdict that `doctor` must give.

use std::fs;

use hip_testkit::lab::Host;
use hip_testkit::lab::internet::{GATEWAY, Internet, WEB};
use serde_json::Value;

/// `a` is the client, `b` the gateway and `hub` the web host. In all text, `$A`, `$B` and `$HUB` are their HITs.
#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    /// Each one's config, in parts. A host with none runs no daemon.
    a: &'static [&'static str],
    b: &'static [&'static str],
    hub: &'static [&'static str],
    /// What runs on `a` and on `b` once the daemons have started.
    scripts: [&'static str; 2],
    /// What `a` has in /etc/hosts.
    hosts: &'static str,
    /// The host that asks, and the arguments.
    doctor: (&'static str, &'static str),
    /// The worst verdict, and a part of a finding that has it.
    expected: (&'static str, &'static str),
}

const PEER_A: &str = "[[peer]]\nname = 'a'\nhit = '$A'";
const PEER_B: &str = "[[peer]]\nname = 'b'\nhit = '$B'";
const PEER_HUB: &str = "[[peer]]\nname = 'hub'\nhit = '$HUB'\naddresses = '$WEB'";
const AT_B: &str = "addresses = '$GATEWAY'";
const REGISTER: &str = "register = 'relay'";
const VIA: &str = "via = 'hub'";
const POOL: &str = "gateway.pool = '10.139.0.0/16'";
const EXIT: &str = "routes = '0.0.0.0/0'";
const TO_SITE: &str = "routes = '10.20.0.0/24'\nlease = false";
const FROM_SITE: &str = "routes = '10.30.0.0/24'\nlease = false";
const ALIASES: &str = "aliases = '198.19.0.0/24'";

const PAIR: Case = Case {
    name: "two hosts",
    a: &[PEER_B, AT_B],
    b: &[PEER_A],
    hub: &[],
    scripts: ["", ""],
    hosts: "",
    doctor: ("a", "b"),
    expected: ("ok", "a packet through the tunnel was answered"),
};

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_tunnel_is_judged_whatever_rules_and_firewalls_filter_inside_it() {
    let probed = ("ok", "hipd on b answers through the tunnel, though its system does not");
    let stale = ("problem", "which is not that peer's");
    run(&[
        PAIR,
        Case {
            name: "a name that does not resolve, of a peer that has dialled us",
            a: &[PEER_B, "addresses = 'b.invalid'"],
            b: &[PEER_A, "addresses = '192.168.1.2'"],
            scripts: ["", "hipctl --config hipd.toml connect a"],
            expected: ("warning", "cannot resolve b.invalid"),
            ..PAIR
        },
        Case { name: "only ssh", b: &[PEER_A, "allow = 'tcp/22'"], ..PAIR },
        Case {
            name: "nothing allowed",
            a: &[PEER_B, AT_B, "allow = []"],
            b: &[PEER_A, "allow = []"],
            ..PAIR
        },
        Case {
            name: "the peer drops all",
            scripts: ["", "wall input 'iifname hip0 drop'"],
            expected: probed,
            ..PAIR
        },
        Case {
            name: "we drop ICMP",
            scripts: ["wall input 'iifname hip0 meta l4proto icmpv6 drop'", ""],
            expected: probed,
            ..PAIR
        },
        Case {
            name: "we send only TCP",
            scripts: ["wall output 'oifname hip0 meta l4proto != tcp drop'", ""],
            expected: probed,
            ..PAIR
        },
        Case {
            name: "the peer has no interface",
            b: &["interface = false", PEER_A],
            expected: probed,
            ..PAIR
        },
        Case {
            name: "a fresh hosts file",
            hosts: "$B b.hip b # $A b\n198.51.100.2 b\n$A a.hip",
            ..PAIR
        },
        Case {
            name: "an old HIT",
            hosts: "$HUB other B.hip",
            doctor: ("a", ""),
            expected: stale,
            ..PAIR
        },
        Case { name: "an old HIT for the bare name", hosts: "$HUB b", expected: stale, ..PAIR },
        Case {
            name: "an old alias",
            a: &[ALIASES, PEER_B, AT_B],
            hosts: "198.19.0.1 b.hip",
            expected: stale,
            ..PAIR
        },
        Case {
            name: "a removed peer",
            hosts: "$HUB hub.hip",
            expected: ("warning", "there is no such peer"),
            ..PAIR
        },
    ]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn esp_that_is_lost_in_either_direction_is_a_problem() {
    // In UDP, only a HIP packet begins with four zeros.
    const DROP_ESP: &str = "wall input 'udp dport 10500 @th,64,32 != 0 drop'";
    let expected = ("problem", "a firewall on the way may drop ESP");
    std::thread::scope(|scope| {
        for (name, scripts) in [("towards us", [DROP_ESP, ""]), ("from us", ["", DROP_ESP])] {
            scope.spawn(move || run(&[Case { name, scripts, expected, ..PAIR }]));
        }
    });
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_route_is_judged_by_what_the_peer_does_with_it() {
    const FORWARD: &str = "echo 1 > /proc/sys/net/ipv4/ip_forward";
    let works = ("ok", "b takes our packets to");
    let exit = Case {
        name: "an exit",
        a: &[PEER_B, AT_B, EXIT],
        b: &[POOL, PEER_A],
        expected: works,
        ..PAIR
    };
    let lan = Case { a: &[PEER_B, AT_B, "routes = '10.20.0.0/24'"], ..exit };
    let sites = Case { a: &[PEER_B, AT_B, TO_SITE], b: &[PEER_A, FROM_SITE], ..exit };
    let no_address = ("problem", "it has no IPv4 address for us");
    run(&[
        exit,
        Case { name: "no gateway", b: &[PEER_A], expected: no_address, ..exit },
        Case {
            name: "no gateway, and no peer named",
            b: &[PEER_A],
            doctor: ("a", ""),
            expected: no_address,
            ..exit
        },
        Case {
            name: "no lease",
            b: &[POOL, PEER_A, "lease = false"],
            expected: no_address,
            ..exit
        },
        Case {
            name: "no IPv6 pool",
            a: &[PEER_B, AT_B, "routes = ['0.0.0.0/0', '::/0']"],
            expected: ("warning", "no IPv6 address"),
            ..exit
        },
        Case {
            name: "a LAN without a rule",
            expected: ("problem", "\"any to 10.20.0.0/24\""),
            ..lan
        },
        Case {
            name: "one port in a LAN",
            b: &[POOL, PEER_A, "allow = 'tcp/80 to 10.20.0.9'"],
            ..lan
        },
        Case { name: "two sites", scripts: ["", FORWARD], ..sites },
        Case {
            name: "a site that is no router",
            expected: ("problem", "IPv4 forwarding is off there"),
            ..sites
        },
        Case {
            name: "its own address needs no forwarding",
            a: &[PEER_B, AT_B, "routes = '$GATEWAY'\nlease = false"],
            ..sites
        },
        Case {
            name: "a site that does not forward for us",
            b: &[PEER_A, FROM_SITE, "forward = false"],
            scripts: ["", FORWARD],
            expected: ("problem", "`forward` off"),
            ..sites
        },
        Case {
            name: "a forward policy of drop at the peer",
            scripts: ["", "wall forward 'policy drop'"],
            expected: ("problem", "its firewall drops them"),
            ..exit
        },
    ]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_closed_chain_is_a_problem_unless_it_leads_to_a_rule_for_our_traffic() {
    let gateway = Case { a: &[], b: &[POOL, PEER_A], doctor: ("b", ""), ..PAIR };
    let open = ("ok", "no chain drops our traffic");
    let (closed, no_port) =
        (("problem", "nothing is forwarded for peers"), ("problem", "no rule names UDP port"));
    let scripts = [
        ("wall forward 'policy drop'", closed),
        ("wall forward 'policy drop'; wall input 'iifname hip0 accept'", closed),
        ("wall forward 'policy drop; oifname hip0 accept; iifname != hip0 accept'", closed),
        ("wall forward 'iifname hip0 drop; drop; iifname hip0 accept'", closed),
        (
            "wall forward 'policy drop; iifname { lo, eth0 } accept; ip saddr 10.9.0.0/20 accept'",
            closed,
        ),
        ("wall forward 'policy drop; iifname { lo, hip0 } accept'", open),
        ("wall forward 'policy drop; iifname \"hip*\" accept'", open),
        ("wall forward 'policy drop; ip saddr 10.128.0.0/12 accept'", open),
        ("wall forward 'policy drop; accept'", open),
        (
            "nft 'table inet wall { chain ours { iifname hip0 accept; }; }'; wall forward 'policy drop; ct state vmap { new : jump ours }'",
            open,
        ),
        (
            "wall input 'policy drop; iifname hip0 accept; udp dport { 53, 10501-10999 } accept'",
            no_port,
        ),
        (
            "wall input 'policy drop; iifname hip0 accept; udp dport { 53, 10000-10999 } accept'",
            open,
        ),
        ("wall input 'policy drop; iifname hip0 accept; udp dport 10000-10999 accept'", open),
        ("iptables-nft -P FORWARD DROP; iptables-nft -A INPUT -i hip0 -j ACCEPT", closed),
        (
            "iptables-nft -P INPUT DROP; iptables-nft -A INPUT -p udp -m multiport --dports 10500:10999 -j ACCEPT",
            open,
        ),
        (
            "iptables-legacy -A FORWARD -j REJECT; iptables-legacy -A INPUT -i hip0 -j ACCEPT",
            closed,
        ),
        (
            "iptables-legacy -N ours; iptables-legacy -I FORWARD -j ours; iptables-legacy -A ours -i hip+ -j ACCEPT",
            open,
        ),
    ];
    run(&scripts.map(|(name, expected)| Case { name, scripts: ["", name], expected, ..gateway }));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_closed_chain_must_name_the_tcp_port_for_websockets() {
    let mut hub = Host::new("hub");
    hub.start("interface = false\nwebsocket = '0.0.0.0:443'");
    for closing in [
        "nft 'table inet wall { chain in { type filter hook input priority 0; policy drop; udp dport { 443, 10500 } accept; }; }'",
        "iptables-nft -P INPUT DROP; iptables-nft -A INPUT -p udp -m multiport --dports 443,10500 -j ACCEPT",
        "iptables-legacy -P INPUT DROP; iptables-legacy -A INPUT -p udp -m multiport --dports 443,10500 -j ACCEPT",
    ] {
        hub.sh(closing);
        let report = hub.ctl("doctor").stdout;
        let (_, finding) = report.split_once("no rule names TCP port 443").expect(&report);
        hub.sh(finding.split('`').nth(1).unwrap());
        let report = hub.ctl("doctor").stdout;
        assert!(report.contains("no chain drops our traffic"), "{report}");
    }
}

const THROUGH_HUB: Case = Case {
    name: "both registered",
    a: &[PEER_HUB, REGISTER, PEER_B, VIA],
    b: &[PEER_HUB, REGISTER, PEER_A, VIA],
    hub: &["interface = false\nserve = 'relay'", PEER_A, PEER_B],
    ..PAIR
};

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn via_needs_a_registration_at_that_server() {
    let (ours, theirs) = ("`hipctl peer set hub --register relay`", "b is not registered with hub");
    let unregistered =
        Case { b: &[PEER_HUB, PEER_A, VIA], expected: ("problem", theirs), ..THROUGH_HUB };
    run(&[
        THROUGH_HUB,
        Case {
            name: "the hub itself",
            doctor: ("a", "hub"),
            expected: ("ok", "hipd on hub answers"),
            ..THROUGH_HUB
        },
        Case {
            name: "we do not register",
            a: &[PEER_HUB, PEER_B, VIA],
            expected: ("problem", ours),
            ..THROUGH_HUB
        },
        Case {
            name: "nor does a public host",
            doctor: ("b", ""),
            expected: ("warning", ours),
            ..unregistered
        },
        Case {
            name: "the peer does not, and has dialled us",
            scripts: ["", "hipctl --config hipd.toml connect a"],
            ..unregistered
        },
        Case { name: "the peer does not", ..unregistered },
        Case {
            name: "via is forgotten",
            a: &[PEER_HUB, REGISTER, PEER_B],
            expected: ("problem", "`hipctl peer set b --via hub`"),
            ..THROUGH_HUB
        },
    ]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_wrong_hit_for_a_hub_is_told_from_a_closed_port_and_the_hub_shows_it() {
    let wrong = Case {
        name: "a wrong HIT",
        a: &["[[peer]]\nname = 'hub'\nhit = '$B'\naddresses = '$WEB'", REGISTER],
        b: &[],
        doctor: ("a", ""),
        expected: ("problem", "run `hipctl id` on hub"),
        ..THROUGH_HUB
    };
    let net = run(&[
        Case {
            name: "no hub",
            hub: &[],
            doctor: ("a", "hub"),
            expected: ("problem", "nothing listens for HIP"),
            ..wrong
        },
        wrong,
    ]);
    let refused = &net.web.json("status")["refused"][0];
    assert_eq!(refused["hit"], net.client.hit.to_string());
    assert_eq!(refused["reason"], "it asks for a HIT that is neither ours nor registered here");
}

/// `wall HOOK RULES` adds a chain.
const WALL: &str =
    "wall() { nft \"table inet wall { chain $1_ { type filter hook $1 priority 0; $2; }; }\"; }";

/// Runs the cases one after the other in one network, which it returns with the last one's daemons.
fn run(cases: &[Case]) -> Internet {
    let mut net = Internet::default();
    let [a, b, hub] = [&net.client, &net.gateway, &net.web].map(|host| host.hit.to_string());
    let values =
        [("$A", &*a), ("$B", &b), ("$HUB", &hub), ("$GATEWAY", GATEWAY[0]), ("$WEB", WEB[0])];
    let fill =
        |text: &str| values.iter().fold(text.to_owned(), |text, (key, to)| text.replace(key, to));
    for case in cases {
        let mut hosts =
            [(&mut net.web, case.hub), (&mut net.gateway, case.b), (&mut net.client, case.a)];
        for (host, _) in &mut hosts {
            host.kill();
            host.sh("nft flush ruleset; rm -f *.leases run/*.restart; echo 0 > /proc/sys/net/ipv4/ip_forward");
        }
        for (host, config) in hosts.into_iter().filter(|(_, config)| !config.is_empty()) {
            // Without privileges, as a hub is meant to run, it cannot send ICMP.
            let is_hub = config[0].contains("serve");
            let prefix = if is_hub { "setpriv --bounding-set -all --inh-caps -all" } else { "" };
            host.configure(&fill(&config.join("\n")));
            host.launch(&format!("exec unshare -m sh -ec 'mount --bind /dev/null /etc/resolv.conf; exec {prefix} hipd --config hipd.toml'"));
            settle(host, config);
        }
        for (host, script) in [&net.client, &net.gateway].into_iter().zip(case.scripts) {
            host.sh(&format!("{WALL}\n{script}"));
        }

        let host = if case.doctor.0 == "a" { &net.client } else { &net.gateway };
        fs::write(host.path("hosts"), fill(case.hosts)).unwrap();
        let doctor = format!("exec hipctl --config hipd.toml --json doctor {}", case.doctor.1);
        let outcome =
            host.try_sh(&format!("unshare -m sh -ec 'mount --bind hosts /etc/hosts; mount --bind /dev/null /etc/resolv.conf; {doctor}'"));
        let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
        let with = |verdict| {
            report["findings"].as_array().unwrap().iter().filter(move |it| it["verdict"] == verdict)
        };
        let worst =
            ["problem", "warning", "ok"].into_iter().find(|&it| with(it).next().is_some()).unwrap();
        let has_cause =
            with(worst).any(|it| it["message"].as_str().unwrap().contains(&fill(case.expected.1)));
        assert!(worst == case.expected.0 && has_cause, "{}: {report:#}", case.name);
        assert_eq!(outcome.code, Some((worst == "problem").into()), "{}", case.name);
    }
    net
}

/// Waits for the registration or the lease that a daemon asks for at its start.
fn settle(host: &Host, config: &[&str]) {
    if config.contains(&PEER_HUB) && config.contains(&REGISTER) {
        host.daemon().wait_for_output("registered: ");
    }
    if config.iter().any(|part| part.starts_with("routes") && !part.contains("lease = false")) {
        host.daemon().wait_for_output("leased: ");
    }
}
