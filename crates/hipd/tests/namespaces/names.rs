//! HIP records from a real BIND and from a faulty server, and `NAME.hip` through a real systemd-resolved.

use std::cell::OnceCell;
use std::fs;
use std::net::UdpSocket;
use std::time::Duration;

use hip_testkit::lab::hotspot::{EVERYTHING, GATEWAY, Hotspot, POOL, WEB, ip};
use hip_testkit::lab::hub::{HUB_ADDRESS, HubTopology, Site};
use hip_testkit::lab::internet::{self, Internet};
use hip_testkit::lab::{Host, Process, two_hosts, two_peers, wait_for};

use crate::name_server::{A, Fault, HIP, NameServer};

const PTR: u16 = 12;
const FAR_SERVER: &str = "198.51.100.53";

/// Serves example.org with these records, and talks to nobody else.
fn serve_zone(host: &Host, records: &str) -> Process {
    let zone = format!("$TTL 1\n@ SOA ns admin 1 60 60 60 1\n@ NS ns\nns A 192.0.2.2\n{records}\n");
    fs::write(host.path("zone"), zone).unwrap();
    let options = "options { pid-file none; session-keyfile none; recursion no; dnssec-validation no; notify no; };
        controls {}; zone example.org { type primary; file \"zone\"; };";
    fs::write(host.path("named.conf"), options).unwrap();
    let server = host.spawn("exec named -g -n1 -c named.conf");
    server.wait_for_output("running\n");
    assert!(server.output().contains("zone example.org/IN: loaded"));
    server
}

/// More lines of resolv.conf may follow `server`.
pub(crate) fn start_with_dns(host: &mut Host, server: &str, config: &str) {
    host.configure(config);
    fs::write(host.path("resolv.conf"), format!("nameserver {server}\n")).unwrap();
    host.launch("exec unshare -m sh -ec 'mount --bind resolv.conf /etc/resolv.conf; exec hipd --config hipd.toml'");
}

const BY_DNS: &str = "[[peer]]\nname = 'b'\ndns = 'b.example.org'\n";

/// `b` runs, and serves its own HIP record and address. `a` has yet to start.
fn b_in_dns(ttl: u32) -> (Host, Host, NameServer) {
    let (a, mut b) = two_hosts();
    b.start(&format!("resolver = false\n{}", a.as_peer(&[])));
    let server = NameServer::start(&b, "::");
    server.add_host("b.example.org", ttl, &b, "");
    server.add_address("b.example.org", ttl, "192.0.2.2");
    (a, b, server)
}

fn finds_b_despite(faults: &[Fault], resolv_conf: &str) {
    for &fault in faults {
        let (mut a, b, server) = b_in_dns(60);
        server.set_fault(fault);
        start_with_dns(&mut a, resolv_conf, BY_DNS);
        wait_for(&format!("the pin despite {fault:?}"), || a.status_of(&b).is_object());
        wait_for(&format!("the address despite {fault:?}"), || a.ctl("connect b").code == Some(0));
    }
}

/// A client that is to send everything to a gateway which it finds by `naming`, and a name server
/// beyond its router. `start` gets the client's config.
fn finds_its_gateway(naming: &str, fault: Fault, start: impl Fn(&mut Host, &str)) {
    let mut hotspot = Hotspot::new(1);
    let (mut client, other) = (hotspot.client("client", 10), Host::new("other"));
    client.sysctl("ipv4/conf/all/rp_filter", "1");
    hotspot.gateway.start(&format!("{POOL}{}", client.as_peer(&[])));
    // The gateway lets its clients reach only the Internet, which its own link is not.
    hotspot.web.sh(&format!("ip address add {FAR_SERVER}/32 dev lo"));
    for host in [&hotspot.routers[0], &hotspot.gateway] {
        host.sh(&format!("ip route add default via {}", WEB[0]));
    }
    let server = NameServer::start(&hotspot.web, FAR_SERVER);
    server.set_fault(fault);
    server.add_host("gateway.example.org", 60, &hotspot.gateway, "--servers rvs.example.org");
    server.add_address("rvs.example.org", 60, GATEWAY[0]);
    server.add_address("other.example.org", 60, "198.51.100.9");
    let gateway =
        format!("[[peer]]\nname = 'gateway'\nhit = '{}'\n{naming}\n", hotspot.gateway.hit);
    let other = other.as_peer(&["other.example.org"]);
    start(&mut client, &format!("{gateway}{EVERYTHING}{other}persistent = true"));

    wait_for("the tunnel", || client.reaches_address(FAR_SERVER));
    wait_for("the other peer's lookup", || !server.askers("other.example.org", A).is_empty());
    assert!(server.askers("other.example.org", A).iter().all(|&source| source == ip(GATEWAY[0])));
    assert_eq!(server.askers("rvs.example.org", A)[0], ip("192.168.1.10"));
}

/// A system bus and systemd-resolved, in a mount namespace of their own that `then` runs in too.
/// A line written to the pipe `restart` replaces systemd-resolved with one that remembers nothing.
fn with_resolved(host: &Host, upstream: &str, then: &str) -> String {
    let resolved =
        std::env::var("SYSTEMD_RESOLVED").unwrap_or("/lib/systemd/systemd-resolved".into());
    let bus = "<busconfig><listen>unix:path=/run/dbus/system_bus_socket</listen><policy context='default'>
        <allow user='*'/><allow own='*'/><allow send_destination='*'/><allow receive_sender='*'/></policy></busconfig>";
    fs::write(host.path("bus.xml"), bus).unwrap();
    let script = format!(
        "(cat /etc/passwd; echo systemd-resolve:x:991:991::/:/bin/false) > passwd
         echo nameserver 127.0.0.53 > resolv.conf
         mount --bind passwd /etc/passwd; mount --bind resolv.conf /etc/resolv.conf
         mount -t tmpfs tmpfs /run; mkdir /run/dbus /run/systemd
         dbus-daemon --config-file bus.xml --fork
         mkdir /run/systemd/resolved.conf.d; mkfifo restart
         printf '[Resolve]\\nDNS={upstream}\\nLLMNR=no\\nDNSSEC=no\\n' > /run/systemd/resolved.conf.d/test.conf
         {resolved} & first=$!
         (read _ < restart; kill -9 $first; while dbus-send --system --print-reply --dest=org.freedesktop.resolve1 / org.freedesktop.DBus.Peer.Ping; do :; done
          rm -rf /run/systemd/resolve/netif; touch restarted; exec {resolved}) &
         until dbus-send --system --print-reply --dest=org.freedesktop.resolve1 / org.freedesktop.DBus.Peer.Ping
         do kill -0 $first; sleep 0.02; done >/dev/null 2>&1
         {then}"
    );
    fs::write(host.path("boot.sh"), script).unwrap();
    "exec unshare --pid --fork --kill-child --mount-proc sh -e boot.sh".into()
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_name_alone_leads_through_its_server_to_a_host_behind_a_nat() {
    let mut topology = HubTopology::new([Site::PreservingNat; 2]);
    topology.start_hub("accept = 'any'");
    let HubTopology { a, b, hub, .. } = &mut topology;
    let early = serve_zone(hub, &format!("hub A {HUB_ADDRESS}"));
    start_with_dns(
        b,
        HUB_ADDRESS,
        &format!("accept = 'any'\n{}register = 'relay'", hub.as_peer(&["hub.example.org"])),
    );
    start_with_dns(a, HUB_ADDRESS, "");
    a.ctl("peer add b --dns b.example.org").success();
    a.ctl("connect b").fails_with("b.example.org has no HIP record");

    drop(early);
    let record = b.ctl("dns-record b.example.org").success();
    let _zone = serve_zone(hub, &format!("hub A {HUB_ADDRESS}\n{record}"));
    wait_for("the pin", || a.status_of(b).is_object());
    wait_for("the registration", || hub.metric("hipd_clients") == 1);
    a.ping(b);
    assert_eq!(a.json("peer list")["peers"][0]["hit"], b.hit.to_string());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn bind_reads_both_forms_of_each_kind_of_record_as_the_same() {
    let host = Host::new("dns");
    let record = |key: &str, form: &str| {
        let file = hip_testkit::testdata("keys").join(format!("{key}.pem"));
        host.ctl(&format!(
            "dns-record {key}.example.org {form} --key {} --servers a.example,b.example",
            file.display()
        ))
        .success()
    };
    let keys = ["p256", "p384", "rsa2048", "rsa4096"];
    let _zone =
        serve_zone(&host, &keys.map(|key| record(key, "") + &record(key, "--generic")).concat());
    for key in keys {
        let served = host.sh(&format!("dig @127.0.0.1 +short +nosplit HIP {key}.example.org"));
        assert_eq!(format!("{key}.example.org. IN HIP {served}"), record(key, ""));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_first_answer_is_pinned_and_a_hit_in_the_config_wins() {
    let (mut a, mut b) = two_hosts();
    b.start(&a.as_peer(&[]));
    let publish = |b: &Host| {
        serve_zone(b, &format!("b A 192.0.2.2\n{}", b.ctl("dns-record b.example.org").success()))
    };
    let zone = publish(&b);
    start_with_dns(&mut a, "192.0.2.2", BY_DNS);
    a.ctl("connect b").success();

    let pinned = b.hit;
    b.stop();
    b.set_identity(&hip_testkit::key("p384.pem"));
    b.reboot();
    drop(zone);
    let _zone = publish(&b);
    start_with_dns(&mut a, "192.0.2.2", BY_DNS);
    a.ctl("connect b").fails_with(&format!(
        "the HIP record of b.example.org has the HIT {}, not {pinned}",
        b.hit
    ));
    a.ctl(&format!("peer set b --hit {}", b.hit)).success();
    a.ping(&b);
    assert!(!a.sh("cat identity.pem.state").contains(&pinned.to_string()));
    a.ctl(&format!("peer set b --hit {pinned}")).success();
    a.ctl("connect b").fails_with("and is ignored");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_bad_record_is_named_and_pins_nothing() {
    let (mut a, b) = two_hosts();
    b.configure("");
    a.configure("");
    let [own, other] = [&a, &b]
        .map(|host| host.ctl("dns-record x.example.org").success().replace("x.example.org.", ""));
    let digits = |host: &Host| hex::encode_upper(host.hit.octets());
    let faults = [
        ("forged", other.replace(&digits(&b), &digits(&a)), "but its key has the HIT"),
        ("short", format!(" IN HIP 3 {} AAAA\n", digits(&b)), "is not valid: its key is not RSA"),
        ("two", format!("{own}{other}"), "has HIP records of several hosts"),
        ("own", own, "has this host's own HIT"),
        ("plain", " A 192.0.2.2\n".into(), "has no HIP record"),
    ];
    let _zone = serve_zone(
        &b,
        &faults.iter().map(|(name, records, _)| format!("{name}{records}")).collect::<String>(),
    );
    start_with_dns(&mut a, "192.0.2.2", "");
    for (name, _, cause) in faults {
        a.ctl(&format!("peer add {name} --dns {name}.example.org")).success();
        let outcome = a.ctl(&format!("connect {name}"));
        outcome.fails_with(cause);
        outcome.fails_with(&format!("{name}.example.org"));
    }
    assert!(!a.path("identity.pem.state").exists());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_slow_name_server_gets_the_time_that_resolv_conf_gives_it() {
    finds_b_despite(
        &[Fault::AnswersAfter(Duration::from_secs(6))],
        "192.0.2.2\noptions timeout:20",
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_name_server_without_edns_is_asked_again_without_it() {
    finds_b_despite(
        &[Fault::RejectsEdns, Fault::RejectsEdnsWithBareHeader],
        "192.0.2.2\noptions timeout:30",
    );
    finds_b_despite(&[Fault::IgnoresEdns], "192.0.2.2\noptions timeout:1 edns0");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_truncated_reply_leads_to_tcp_wherever_it_is_cut() {
    finds_b_despite(
        &[Fault::CutsAfterQuestion, Fault::CutsInsideRecord, Fault::CutsAfterHeader],
        "192.0.2.2",
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_next_name_server_is_asked_after_a_silent_one_and_may_be_link_local() {
    let (mut a, b, _server) = b_in_dns(60);
    b.sh("ip address flush dev eth0 to fe80::/64; ip address add fe80::53/64 dev eth0");
    start_with_dns(
        &mut a,
        "192.0.2.3\nnameserver 127.0.0.1\nnameserver fe80::53%eth0\noptions timeout:1",
        BY_DNS,
    );
    wait_for("the pin", || a.status_of(&b).is_object());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn addresses_do_not_wait_for_a_hip_record_and_follow_the_search_list_and_the_hosts_file() {
    let (mut a, b, server) = b_in_dns(60);
    server.set_fault(Fault::IgnoresHipQueries);
    let resolv_conf = "192.0.2.2\nsearch example.net example.org\noptions timeout:30";
    for config in [format!("{}dns = 'b.example.org'", b.as_peer(&[])), b.as_peer(&["b"])] {
        start_with_dns(&mut a, resolv_conf, &config);
        a.ctl("connect b").success();
        a.stop();
    }
    server.add_address("listed.example.org", 60, "192.0.2.3");
    a.configure(&b.as_peer(&["listed.example.org"]));
    a.sh("echo 192.0.2.2 other Listed.example.org > hosts");
    a.launch("exec unshare -m sh -ec 'for f in hosts resolv.conf; do mount --bind $f /etc/$f; done; exec hipd --config hipd.toml'");
    a.ctl("connect b").success();
    assert!(server.askers("listed.example.org", A).is_empty());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_answer_is_used_until_its_ttl_ends_and_no_longer() {
    std::thread::scope(|scope| {
        for (record_ttl, address_ttl) in [(1, 3600), (3600, 1), (3600, 3600)] {
            scope.spawn(move || {
                // No hipd runs at the address of the record's server, so each exchange fails.
                let (mut a, b) = two_hosts();
                b.configure("");
                let (server, i1s) =
                    (NameServer::start(&b, "192.0.2.2"), b.count_arrivals("udp dport 10500"));
                server.add_host("b.example.org", record_ttl, &b, "--servers rvs.example.org");
                server.add_address("rvs.example.org", address_ttl, "192.0.2.2");
                start_with_dns(&mut a, "192.0.2.2", BY_DNS);
                a.ctl("connect b").fails_with("nothing listens");
                a.wait_for_state(&b, "unassociated");
                server.set_fault(Fault::Fails);
                // The short TTL passes.
                std::thread::sleep(Duration::from_secs(3));
                let before = i1s();
                a.ctl("connect b").fails_with("Server Failure");
                assert_eq!(
                    i1s() > before,
                    record_ttl == address_ttl,
                    "TTLs {record_ttl} and {address_ttl}"
                );
            });
        }
    });
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_association_renews_its_answers_and_a_ttl_of_zero_serves_one_exchange() {
    let (mut a, b, server) = b_in_dns(0);
    start_with_dns(&mut a, "192.0.2.2", BY_DNS);
    a.ctl("connect b").success();
    let asked = || [HIP, A].map(|kind| server.askers("b.example.org", kind).len());
    let before = asked();
    wait_for("new queries", || asked().iter().zip(before).all(|(&now, before)| now > before + 1));
    a.ping(&b);
    assert_eq!(a.metric("established"), 1);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn systemd_resolved_keeps_reverse_lookups_of_hits_and_aliases_on_this_host() {
    let (mut a, b) = two_hosts();
    let upstream = NameServer::start(&b, "192.0.2.2");
    // This bus has no polkit, so only root may change the zones.
    let configure = |a: &Host, range: &str| {
        a.configure(&format!("user = 'root'\naliases = '{range}'\n{}", b.as_peer(&[])))
    };
    configure(&a, "198.19.2.0/23");
    a.launch(&with_resolved(&a, "192.0.2.2", "exec hipd --config hipd.toml"));
    let name_of = |address: &str| {
        a.try_sh(&format!("dig @127.0.0.53 +short +tries=1 +time=1 -x {address}")).stdout
    };
    let leaks = |address: &str| {
        let before = upstream.askers("arpa", PTR).len();
        name_of(address);
        upstream.askers("arpa", PTR).len() > before
    };
    let alias = || a.status_of(&b)["alias"].as_str().unwrap().to_owned();
    wait_for("the alias's name", || name_of(&alias()) == "b.hip.\n");
    assert_eq!(name_of(&b.hit.to_string()), "b.hip.\n");
    let inside = ["2001:2f::1", "2001:10::1", "198.19.2.0", "198.19.3.255"];
    let outside = ["2001:30::1", "2001:f::1", "198.19.1.255", "198.19.4.0"];
    assert_eq!((inside.map(leaks), outside.map(leaks)), ([false; 4], [true; 4]));

    configure(&a, "198.19.8.128/25");
    a.ctl("reload").success();
    wait_for("the new alias's name", || name_of(&alias()) == "b.hip.\n");
    assert_eq!(["198.19.8.255", "198.19.8.127", "198.19.3.1"].map(leaks), [false, true, true]);

    a.sh("echo > restart");
    wait_for("the restart", || a.path("restarted").exists());
    wait_for("the alias's name again", || name_of(&alias()) == "b.hip.\n");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_zones_are_announced_before_root_is_given_up_and_a_later_refusal_is_reported() {
    let mut host = Host::new("a");
    host.sh("chown nobody .");
    host.configure("user = 'nobody'\naliases = '198.19.0.0/24'");
    host.launch(&with_resolved(&host, "192.0.2.2", "exec hipd --config hipd.toml"));
    let answer = host.sh("dig @127.0.0.53 +tries=1 -x 198.19.0.9");
    assert!(answer.contains("NXDOMAIN"), "{answer}");
    assert_eq!(host.json("status")["resolver_announced"], true);
    // This bus has no polkit.
    host.configure("user = 'nobody'\naliases = '198.19.1.0/24'");
    host.ctl("reload").success();
    host.daemon().wait_for_output("needs hipd's polkit rule");
    assert_eq!(host.json("status")["resolver_announced"], false);
    assert_eq!(host.daemon().output().matches("cannot give systemd-resolved").count(), 1);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_exit_gateway_is_looked_up_outside_its_tunnel_and_other_peers_inside() {
    let start = |client: &mut Host, config: &str| start_with_dns(client, FAR_SERVER, config);
    finds_its_gateway("addresses = ['rvs.example.org']", Fault::None, start);
    finds_its_gateway("dns = 'gateway.example.org'", Fault::CutsInsideRecord, start);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_exit_gateway_is_looked_up_past_systemd_resolved() {
    finds_its_gateway("dns = 'gateway.example.org'", Fault::None, |client, config| {
        client.configure(config);
        client.launch(&with_resolved(client, FAR_SERVER, "exec hipd --config hipd.toml"));
    });
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_exit_gateway_is_looked_up_past_dnsmasq_whose_own_queries_stay_inside() {
    // The second sends by the plain link, as systemd-resolved does for a server from DHCP.
    for link in ["", "@wlan0"] {
        let forwarder = OnceCell::new();
        finds_its_gateway("dns = 'gateway.example.org'", Fault::None, |client, config| {
            let dnsmasq = format!(
                "exec dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts \
                 --bind-interfaces --listen-address 127.0.0.1 --server {FAR_SERVER}{link}"
            );
            forwarder.get_or_init(|| client.spawn(&dnsmasq)).wait_for_output("using nameserver");
            start_with_dns(client, "127.0.0.1", config);
        });
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_exit_gateway_is_found_though_the_forwarder_is_bound_to_the_plain_link() {
    let mut net = Internet::default();
    let (upstream, address) = (NameServer::start(&net.web, "::"), internet::WEB[0]);
    upstream.add_address("gateway.example.org", 60, internet::GATEWAY[0]);
    net.gateway.start(&format!("{POOL}{}", net.client.as_peer(&[])));
    let config = net.gateway.as_peer(&["gateway.example.org"]) + EVERYTHING;
    start_with_dns(&mut net.client, "127.0.0.1", &config);
    // NetworkManager's dnsmasq sends its queries so.
    let forwarder = net.client.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    socket2::SockRef::from(&forwarder).bind_device(Some(b"eth0")).unwrap();
    wait_for("the tunnel", || {
        forwarder.send_to(&[0; 17], (address, 53)).unwrap_err();
        net.client.ctl("connect gateway").code == Some(0)
    });
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_resolver_answers_this_host_alone() {
    let (a, b) = two_peers("aliases = '198.19.0.0/24'");
    let alias = a.status_of(&b)["alias"].as_str().unwrap().to_owned();
    let dig = |question: &str| a.sh(&format!("dig @{} {question}", a.hit));
    assert_eq!(dig("+short B.HIP AAAA") + &dig("+short b.hip A"), format!("{}\n{alias}\n", b.hit));
    assert_eq!(
        dig(&format!("+short -x {}", b.hit)) + &dig(&format!("+short -x {alias}")),
        "b.hip.\nb.hip.\n"
    );
    for (question, status) in
        [("b.hip MX", "NOERROR"), ("c.hip", "NXDOMAIN"), ("example.org", "REFUSED")]
    {
        let answer = dig(question);
        assert!(answer.contains(status) && answer.contains("ANSWER: 0"), "{answer}");
    }
    assert_eq!(a.ctl("hosts").success(), format!("{} b.hip\n{alias} b.hip\n", b.hit));
    b.ping(&a);
    assert!(
        b.try_sh(&format!("dig @{} +tries=1 +time=1 b.hip", a.hit)).stdout.contains("timed out")
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_dns_server_keeps_its_port() {
    let mut host = Host::new("a");
    let _squatter = host.enter(|| UdpSocket::bind("[::]:53").unwrap());
    host.start("");
    assert!(host.ctl("status").success().contains("NAME.hip is not served"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn systemd_resolved_leads_programs_to_name_dot_hip_and_resolv_conf_is_never_touched() {
    let (mut a, mut b) = two_hosts();
    b.start(&a.as_peer(&[]));
    a.configure(&b.as_peer(&["192.0.2.2"]));
    a.launch(&with_resolved(
        &a,
        "192.0.2.2",
        "stat -c '%i %z' resolv.conf > before; exec hipd --config hipd.toml",
    ));
    wait_for("the announcement", || a.json("status")["resolver_announced"] == true);
    let ping = a.sh(
        "unshare -m sh -ec 'mount --bind resolv.conf /etc/resolv.conf; ping -n -c1 -W30 b.hip'",
    );
    assert!(ping.contains(&format!("bytes from {}", b.hit)));
    a.kill();
    assert_eq!(a.sh("stat -c '%i %z' resolv.conf"), a.sh("cat before"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_systemd_resolved_of_another_network_namespace_is_left_alone() {
    let mut host = Host::new("a");
    host.configure("");
    host.launch(&with_resolved(&host, "192.0.2.2", "exec unshare --net hipd --config hipd.toml"));
    host.daemon().wait_for_output("does not seem to run in this network namespace");
}
