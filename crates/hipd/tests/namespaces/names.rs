//! HIP records from a real BIND, and `NAME.hip` through a real systemd-resolved.

use std::fs;

use hip_testkit::lab::village::{HUB_ADDRESS, Site, Village};
use hip_testkit::lab::{Host, Process, two_hosts, two_peers, wait_for};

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

fn start_with_dns(host: &mut Host, server: &str, config: &str) {
    host.configure(config);
    host.sh(&format!("echo nameserver {server} > resolv.conf"));
    host.launch("exec unshare -m sh -ec 'mount --bind resolv.conf /etc/resolv.conf; exec hipd --config hipd.toml'");
}

const BY_DNS: &str = "[[peer]]\nname = 'b'\ndns = 'b.example.org'\n";

/// A system bus and systemd-resolved, in a mount namespace of their own that `then` runs in too.
fn with_resolved(host: &Host, then: &str) -> String {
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
         {resolved} &
         until dbus-send --system --print-reply --dest=org.freedesktop.resolve1 / org.freedesktop.DBus.Peer.Ping
         do kill -0 $!; sleep 0.02; done >/dev/null 2>&1
         {then}"
    );
    fs::write(host.path("boot.sh"), script).unwrap();
    "exec unshare --pid --fork --kill-child --mount-proc sh -e boot.sh".into()
}

privileged! {
    fn a_name_alone_leads_through_its_server_to_a_host_behind_a_nat() {
        let mut village = Village::new([Site::PreservingNat; 2]);
        village.start_hub("accept = 'any'");
        let Village { a, b, hub, .. } = &mut village;
        let early = serve_zone(hub, &format!("hub A {HUB_ADDRESS}"));
        start_with_dns(b, HUB_ADDRESS, &format!("accept = 'any'\n{}register = 'relay'", hub.as_peer(&["hub.example.org"])));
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

    fn bind_reads_both_forms_of_each_kind_of_record_as_the_same() {
        let host = Host::new("dns");
        let record = |key: &str, form: &str| {
            let file = hip_testkit::testdata("keys").join(format!("{key}.pem"));
            host.ctl(&format!("dns-record {key}.example.org {form} --key {} --servers a.example,b.example", file.display())).success()
        };
        let keys = ["p256", "p384", "rsa2048", "rsa4096"];
        let _zone = serve_zone(&host, &keys.map(|key| record(key, "") + &record(key, "--generic")).concat());
        for key in keys {
            let served = host.sh(&format!("dig @127.0.0.1 +short +nosplit HIP {key}.example.org"));
            assert_eq!(format!("{key}.example.org. IN HIP {served}"), record(key, ""));
        }
    }

    fn the_first_answer_is_pinned_and_a_hit_in_the_config_wins() {
        let (mut a, mut b) = two_hosts();
        b.start(&a.as_peer(&[]));
        let publish = |b: &Host| serve_zone(b, &format!("b A 192.0.2.2\n{}", b.ctl("dns-record b.example.org").success()));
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
        a.ctl("connect b").fails_with(&format!("the HIP record of b.example.org has the HIT {}, not {pinned}", b.hit));
        a.ctl(&format!("peer set b --hit {}", b.hit)).success();
        a.ping(&b);
        assert!(!a.sh("cat identity.pem.state").contains(&pinned.to_string()));
        a.ctl(&format!("peer set b --hit {pinned}")).success();
        a.ctl("connect b").fails_with("and is ignored");
    }

    fn a_bad_record_is_named_and_pins_nothing() {
        let (mut a, b) = two_hosts();
        b.configure("");
        a.configure("");
        let [own, other] = [&a, &b].map(|host| host.ctl("dns-record x.example.org").success().replace("x.example.org.", ""));
        let digits = |host: &Host| hex::encode_upper(host.hit.octets());
        let faults = [
            ("forged", other.replace(&digits(&b), &digits(&a)), "but its key has the HIT"),
            ("short", format!(" IN HIP 3 {} AAAA\n", digits(&b)), "is not valid: its key is not RSA"),
            ("two", format!("{own}{other}"), "has HIP records of several hosts"),
            ("own", own, "has this host's own HIT"),
            ("plain", " A 192.0.2.2\n".into(), "has no HIP record"),
        ];
        let _zone = serve_zone(&b, &faults.iter().map(|(name, records, _)| format!("{name}{records}")).collect::<String>());
        start_with_dns(&mut a, "192.0.2.2", "");
        for (name, _, cause) in faults {
            a.ctl(&format!("peer add {name} --dns {name}.example.org")).success();
            let outcome = a.ctl(&format!("connect {name}"));
            outcome.fails_with(cause);
            outcome.fails_with(&format!("{name}.example.org"));
        }
        assert!(!a.path("identity.pem.state").exists());
    }

    fn the_resolver_answers_this_host_alone() {
        let (a, b) = two_peers("aliases = '198.19.0.0/24'");
        let alias = a.status_of(&b)["alias"].as_str().unwrap().to_owned();
        let dig = |question: &str| a.sh(&format!("dig @{} {question}", a.hit));
        assert_eq!(dig("+short B.HIP AAAA") + &dig("+short b.hip A"), format!("{}\n{alias}\n", b.hit));
        assert_eq!(dig(&format!("+short -x {}", b.hit)) + &dig(&format!("+short -x {alias}")), "b.hip.\nb.hip.\n");
        for (question, status) in [("b.hip MX", "NOERROR"), ("c.hip", "NXDOMAIN"), ("example.org", "REFUSED")] {
            let answer = dig(question);
            assert!(answer.contains(status) && answer.contains("ANSWER: 0"), "{answer}");
        }
        assert_eq!(a.ctl("hosts").success(), format!("{} b.hip\n{alias} b.hip\n", b.hit));
        b.ping(&a);
        assert!(b.try_sh(&format!("dig @{} +tries=1 +time=1 b.hip", a.hit)).stdout.contains("timed out"));
    }

    fn a_dns_server_keeps_its_port() {
        let mut host = Host::new("a");
        let _squatter = host.enter(|| std::net::UdpSocket::bind("[::]:53").unwrap());
        host.start("");
        assert!(host.ctl("status").success().contains("NAME.hip is not served"));
    }

    fn systemd_resolved_leads_programs_to_name_dot_hip_and_resolv_conf_is_never_touched() {
        let (mut a, mut b) = two_hosts();
        b.start(&a.as_peer(&[]));
        a.configure(&b.as_peer(&["192.0.2.2"]));
        a.launch(&with_resolved(&a, "stat -c '%i %z' resolv.conf > before; exec hipd --config hipd.toml"));
        wait_for("the announcement", || a.json("status")["resolver_announced"] == true);
        let ping = a.sh("unshare -m sh -ec 'mount --bind resolv.conf /etc/resolv.conf; ping -n -c1 -W30 b.hip'");
        assert!(ping.contains(&format!("bytes from {}", b.hit)));
        a.kill();
        assert_eq!(a.sh("stat -c '%i %z' resolv.conf"), a.sh("cat before"));
    }

    fn the_systemd_resolved_of_another_network_namespace_is_left_alone() {
        let mut host = Host::new("a");
        host.configure("");
        host.launch(&with_resolved(&host, "exec unshare --net hipd --config hipd.toml"));
        host.daemon().wait_for_output("does not seem to run in this network namespace");
    }
}
