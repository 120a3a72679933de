//! What the daemon gives up after its start, and that it still works then.

use std::fs;

use hip_testkit::lab::{Host, Manager, Transfer, program, two_hosts, two_peers};

const NET_ADMIN: u64 = 1 << 12;
const DAC_OVERRIDE: u64 = 1 << 1;
const NOBODY: u64 = 65_534;

/// Adds a peer and aliases, turns the key log on, becomes a gateway, and moves during a transfer.
fn reload_and_move(a: &Host, b: &Host, settings: &str) {
    let more = "aliases = '198.19.0.0/24'\nkeylog = 'keys'\ngateway.pool = '10.139.0.0/16'";
    a.configure(&format!("{settings}\n{more}\n{}", b.as_peer(&["192.0.2.2"])));
    assert_eq!(a.json("reload")["needs_restart"], serde_json::json!([]));
    assert_eq!(a.sh("cat /proc/sys/net/ipv4/ip_forward"), "1\n");
    let transfer = Transfer::start(a, b);
    a.sh("ip -6 address flush dev eth0; ip address del 192.0.2.1/24 dev eth0; ip address add 192.0.2.3/24 dev eth0");
    transfer.advance();
    transfer.finish();
    assert!(a.path("identity.pem.state").exists() && a.sh("cat keys").contains("kij"));
    assert_eq!(a.json("status")["warnings"].as_array().unwrap().len(), 1, "only the key log's");
}

fn unconnected() -> (Host, Host) {
    let (a, mut b) = two_hosts();
    a.sysctl("ipv4/ip_forward", "0");
    b.start(&a.as_peer(&[]));
    (a, b)
}

privileged! {
    fn as_root_every_thread_keeps_one_capability_and_reload_and_mobility_work() {
        let (mut a, b) = unconnected();
        a.start("threads = 2");
        assert_eq!(a.daemon().privileges(), (0, NET_ADMIN));
        assert_eq!(a.json("status")["confinement"]["capabilities"], serde_json::json!(["CAP_NET_ADMIN"]));
        reload_and_move(&a, &b, "threads = 2");
        a.stop();
        a.start("interface = false");
        assert_eq!(a.daemon().privileges(), (0, 0));
    }

    fn it_becomes_the_user_that_the_config_names() {
        let (mut a, b) = unconnected();
        for (user, cause) in [("no-such-user", "there is no user no-such-user"), ("nobody", "change its owner or mode")] {
            a.configure(&format!("user = '{user}'"));
            a.try_sh("hipd --config hipd.toml").fails_with(cause);
        }
        a.sh("chown nobody .");
        a.start("user = 'nobody'");
        assert_eq!(a.daemon().privileges(), (NOBODY, NET_ADMIN));
        reload_and_move(&a, &b, "user = 'nobody'");
        a.configure("");
        assert_eq!(a.json("reload")["needs_restart"], serde_json::json!(["user"]));
        a.stop();
        assert!(!a.path("run/hipd.sock").exists());
    }

    fn an_ordinary_user_with_capabilities_can_start_it() {
        let (mut a, b) = unconnected();
        a.configure("");
        fs::copy(program("hipd"), a.path("hipd")).unwrap();
        let caps = "+net_admin,+net_raw,+net_bind_service";
        // Distributions let anyone open the device, but a bare machine may not.
        a.launch(&format!(
            "mknod -m 666 tun c 10 200; chown -R nobody .
             exec unshare --mount sh -c 'mount --bind tun /dev/net/tun; exec setpriv --reuid nobody --regid nogroup --clear-groups --inh-caps {caps} --ambient-caps {caps} ./hipd --config hipd.toml'"
        ));
        assert_eq!(a.daemon().privileges(), (NOBODY, NET_ADMIN));
        reload_and_move(&a, &b, "");
    }

    fn the_service_manager_hears_from_it_after_it_has_become_a_user() {
        let (mut a, b) = two_hosts();
        a.sh("chown nobody .");
        b.sh("chmod 700 .");
        a.configure("user = 'nobody'");
        for name in [b.path("notify").to_str().unwrap(), "@notify"] {
            let manager = Manager::listen(&a, name);
            a.launch(&format!("{} WATCHDOG_USEC=100000 exec hipd --config hipd.toml", manager.variable));
            assert_eq!(manager.next_state(), "READY=1");
            manager.expect_pings(2);
            assert_eq!(a.daemon().privileges(), (NOBODY, NET_ADMIN));
            assert_eq!(a.json("status")["confinement"]["landlock"], true);
            a.stop();
            assert_eq!(manager.next_state(), "STOPPING=1");
        }
    }

    fn a_container_needs_each_capability_of_its_recipe_and_no_other() {
        let recipe = fs::read_to_string(hip_testkit::testdata("../packaging/Containerfile")).unwrap();
        let named = recipe.split("--cap-add ").skip(1).filter_map(|rest| rest.split_whitespace().next());
        let named: Vec<_> = named.map(str::to_lowercase).collect();
        let contained = |left_out: &str| {
            let caps: String = named.iter().filter(|&name| name != left_out).map(|name| format!(",+{name}")).collect();
            format!(
                "exec unshare --mount sh -ec 'mount --bind -o ro /proc/sys /proc/sys; exec setpriv --no-new-privs --bounding-set -all{caps} hipd --config hipd.toml'"
            )
        };
        let (mut a, b) = unconnected();
        a.configure(&format!("threads = 2\n{}transport = 'raw'", b.as_peer(&["192.0.2.2"])));
        a.launch(&contained(""));
        a.ping(&b);
        assert_eq!(a.json("status")["warnings"], serde_json::json!([]));
        a.stop();
        a.configure("threads = 2");
        a.try_sh(&contained("net_admin")).fails_with("CAP_NET_ADMIN");
        for name in named.iter().filter(|&name| name != "net_admin") {
            a.launch(&contained(name));
            assert_ne!(a.json("status")["warnings"], serde_json::json!([]), "{name} is not needed");
            a.stop();
        }
    }

    fn root_can_still_reload_from_another_users_private_folder() {
        let (mut a, b) = unconnected();
        a.sh("chown nobody .; chmod 700 .");
        a.start("");
        assert_eq!(a.daemon().privileges(), (0, NET_ADMIN | DAC_OVERRIDE));
        reload_and_move(&a, &b, "");
    }

    fn landlock_keeps_it_from_other_folders() {
        for has_landlock in [true, false] {
            let settings = format!("landlock = {has_landlock}");
            let (a, b) = two_peers(&settings);
            assert_eq!(a.json("status")["confinement"]["landlock"], has_landlock, "this test needs Linux 5.13");
            a.configure(&format!("{settings}\nkeylog = '{}'", b.path("stolen").display()));
            let elsewhere = a.ctl("reload");
            // The daemon's own check cannot see this one coming, so only the kernel can refuse it.
            a.sh(&format!("mv hipd.toml {0}; ln -s {0} hipd.toml", b.path("moved.toml").display()));
            let linked = a.ctl("reload");
            if has_landlock {
                elsewhere.fails_with("restart it");
                linked.fails_with("Permission denied");
            }
            assert_eq!([elsewhere.code == Some(0), linked.code == Some(0), b.path("stolen").exists()], [!has_landlock; 3]);
        }
    }
}
