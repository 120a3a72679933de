//! What the daemon gives up after its start, and that it still works then.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use hip_testkit::lab::{Host, Manager, Transfer, program, two_hosts, two_peers, wait_for};

const NET_ADMIN: u64 = 1 << 12;
const BIND: u64 = 1 << 10;
const DAC_OVERRIDE: u64 = 1 << 1;
const IPC_LOCK: u64 = 1 << 14;
const NOBODY: u64 = 65_534;
const SPARE: u64 = 65_520;

/// Without CAP_IPC_LOCK, which depends on the limits that the test runs under.
fn privileges(host: &Host) -> (u64, u64) {
    let (user, capabilities) = host.daemon().privileges();
    (user, capabilities & !IPC_LOCK)
}

fn process_status(host: &Host, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{}/status", host.daemon().id())).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The kernel gives the files under /proc of a process that cannot be dumped to root.
fn is_dumpable(host: &Host) -> bool {
    fs::metadata(format!("/proc/{}/mem", host.daemon().id())).unwrap().uid() != 0
}

fn memory_holds(host: &Host, secret: &[u8]) -> bool {
    let process = format!("/proc/{}", host.daemon().id());
    let memory = fs::File::open(format!("{process}/mem")).unwrap();
    let maps = fs::read_to_string(format!("{process}/maps")).unwrap();
    maps.lines().filter(|line| line.contains(" rw-p ")).any(|line| {
        let mut ends = line.split(['-', ' ']).map(|end| u64::from_str_radix(end, 16).unwrap());
        let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).is_ok()
            && bytes.windows(secret.len()).any(|window| window == secret)
    })
}

/// A script that runs `setup` and then hipd, with mounts of their own.
fn with_mounts(setup: &str) -> String {
    format!("exec unshare --mount sh -ec '{setup}; exec hipd --config hipd.toml'")
}

/// Runs a script among the daemon's mounts.
fn beside_daemon(host: &Host, script: &str) -> String {
    host.sh(&format!("nsenter -t {} -m -w sh -ec '{script}'", host.daemon().id()))
}

/// Adds a peer and aliases, turns the key log on, becomes a gateway, and moves during a transfer.
fn reload_and_move(a: &Host, b: &Host, settings: &str) {
    let more = "aliases = '198.19.0.0/24'\nkeylog = 'keys'\ngateway.pool = '10.139.0.0/16'";
    a.configure(&format!("{settings}\n{more}\n{}", b.as_peer(&["192.0.2.2"])));
    assert_eq!(a.json("reload")["needs_restart"], serde_json::json!([]));
    assert_eq!(a.sh("cat /proc/sys/net/ipv4/conf/eth0/forwarding"), "1\n");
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

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn it_leaves_root_and_still_works_in_roots_private_folder() {
    let (mut a, b) = unconnected();
    a.configure("");
    a.sh("chmod 700 .; chmod 600 hipd.toml");
    a.start("threads = 2");
    assert_eq!(privileges(&a), (SPARE, NET_ADMIN | BIND | DAC_OVERRIDE));
    let ids = ["Uid:", "Gid:", "Groups:"].map(|field| process_status(&a, field));
    assert_eq!(ids, ["65520 65520 65520 65520", "65520 65520 65520 65520", ""]);
    assert!(!is_dumpable(&a));
    reload_and_move(&a, &b, "threads = 2");
    a.ctl("peer add c 2001:22::c").success();
    assert_eq!(a.sh("stat -c '%u %a' . identity.pem hipd.toml"), "0 700\n0 600\n0 600\n");
    a.stop();
    assert!(!a.path("run/hipd.sock").exists());
    a.start("interface = false\nwebsocket = '0.0.0.0:443'");
    assert_eq!(privileges(&a), (SPARE, DAC_OVERRIDE));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn with_the_default_paths_it_keeps_no_power_over_files() {
    let accounts = "(grep -v ^hipd: /etc/passwd; echo hipd:x:777:777::/:; echo taken:x:65520:1::/:) > passwd; mount --bind passwd /etc/passwd";
    for (owner, user) in [(0, SPARE + 1), (777, 777)] {
        let mut host = Host::new("a");
        fs::write(host.path("hipd.toml"), "socket = 'run/hipd.sock'\naliases = '198.19.0.0/24'")
            .unwrap();
        host.sh("chmod 755 .");
        host.launch(&with_mounts(&format!(
            "{accounts}; mount -t tmpfs tmpfs /var/lib; install -d -o {owner} /var/lib/hipd"
        )));
        assert_eq!(privileges(&host), (user, NET_ADMIN | BIND));
        host.ctl("peer add c 2001:22::c").success();
        let owners =
            beside_daemon(&host, "cd /var/lib/hipd; stat -c %u:%a identity.pem identity.pem.state");
        assert_eq!(owners, format!("0:600\n{user}:644\n"));
        host.configure("keylog = 'keys'");
        host.ctl("reload").fails_with("restart it");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn where_root_cannot_be_left_it_runs_and_says_so() {
    let mut host = Host::new("a");
    host.configure("");
    for wrapper in ["setpriv --bounding-set -setuid", "unshare --map-root-user --net"] {
        host.launch(&format!("rm -rf run; exec {wrapper} hipd --config hipd.toml"));
        host.daemon().wait_for_output("stays root");
        assert_eq!(privileges(&host), (0, NET_ADMIN | BIND));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn it_still_dies_with_a_parent_that_asked_for_that() {
    let mut host = Host::new("a");
    host.configure("");
    host.launch("exec unshare --fork --kill-child hipd --config hipd.toml");
    host.kill();
    wait_for("the daemon to end", || host.ctl("status").code == Some(1));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn memory_is_locked_only_where_no_limit_can_fail_an_allocation() {
    let mut host = Host::new("a");
    for (wrapper, is_locked) in [
        ("", true),
        ("setpriv --bounding-set -sys_resource", true),
        ("setpriv --bounding-set -sys_resource,-ipc_lock", false),
        ("unshare --map-root-user --net", false),
    ] {
        host.configure("");
        host.launch(&format!("rm -rf run; ulimit -l 64; exec {wrapper} hipd --config hipd.toml"));
        let kilobytes = |host: &Host, field| {
            process_status(host, field).replace(" kB", "").parse::<u64>().unwrap()
        };
        assert_eq!(host.json("status")["confinement"]["memory_locked"], is_locked, "{wrapper}");
        assert_eq!(kilobytes(&host, "VmLck:") > 0, is_locked, "{wrapper}");
        let maps = std::fs::read_to_string(format!("/proc/{}/smaps", host.daemon().id())).unwrap();
        for (mapping, is_locked) in
            [("[heap]", is_locked), ("[stack]", is_locked), (" r-xp ", false)]
        {
            let flags =
                maps.split_once(mapping).unwrap().1.lines().find(|it| it.starts_with("VmFlags"));
            assert_eq!(flags.unwrap().contains(" lo "), is_locked, "{wrapper}: {mapping}");
        }
        assert!(kilobytes(&host, "RssAnon:") < 8192, "pages that were never used are resident");
        host.configure(&"# A config that takes megabytes to read.\n".repeat(100_000));
        host.ctl("reload").success();
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn what_root_left_behind_blocks_no_start() {
    for user in ["", "user = 'nobody'"] {
        let (mut a, b) = unconnected();
        // In a sticky folder, only a file's owner can replace it.
        a.sh("chmod 1777 .; echo old > keys; echo '{\"version\": 1}' > identity.pem.state");
        a.start(&format!("{user}\nkeylog = 'keys'"));
        reload_and_move(&a, &b, user);
        assert_eq!(a.sh("head -1 keys; stat -c %a keys"), "old\n600\n");
        a.sh("mkdir logs; touch logs/keys");
        a.start(&format!("{user}\nkeylog = 'logs/keys'"));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_key_or_token_in_utf_16_leaves_no_copy_in_memory() {
    let mut host = Host::new("a");
    let key = host.sh("sed -n 3p identity.pem");
    let token =
        "a-token-that-is-long-enough-to-outlast-what-the-allocator-writes-into-a-freed-block"
            .repeat(40);
    // The token is read and refused, so it has no reason to be in memory.
    host.sh(&format!("iconv -t UTF-16 identity.pem > wide; cat wide > identity.pem; (echo '{token}' | iconv -t UTF-16; printf '\\334\\334') > token"));
    host.start("[policy]\nsigner = '2001:22::1'\nsources = 'http://127.0.0.1:1/'\ncache = 'cache'\ntoken_file = 'token'");
    host.daemon().wait_for_output("cannot use the token");
    assert_eq!(host.ctl("id").success().trim(), host.hit.to_string());
    assert!(memory_holds(&host, b"http://127.0.0.1:1/"), "the search finds what is there");
    assert!(
        !memory_holds(&host, &key.as_bytes()[..24])
            && !memory_holds(&host, &token.as_bytes()[20..44])
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_bind_mounted_config_state_file_and_cache_are_written() {
    for folder in ["true", "mount -o remount,bind,ro ."] {
        let (mut a, b) = unconnected();
        a.sh("mkdir run; touch identity.pem.state cache policy.toml; hipctl policy sign --key identity.pem --out list");
        a.configure(&format!(
            "aliases = '198.19.0.0/24'\n[policy]\nsigner = '{}'\nsources = 'list'\ncache = 'cache'",
            a.hit
        ));
        let mounts = "mount --bind . .; cd $PWD; for one in run hipd.toml identity.pem.state cache; do mount --bind $one $one; done";
        a.launch(&with_mounts(&format!("{mounts}; {folder}")));
        beside_daemon(
            &a,
            &format!(
                "alias ctl=\"hipctl --config hipd.toml\"\nctl peer add c 2001:22::c; ctl peer add b {} 192.0.2.2; ctl peer remove c",
                b.hit
            ),
        );
        a.ping(&b);
        assert_eq!(a.json("status")["warnings"], serde_json::json!([]));
        assert!(a.sh("cmp list cache; cat identity.pem.state").contains(&b.hit.to_string()));
        assert!(a.sh("cat hipd.toml").ends_with("addresses = [\"192.0.2.2\"]\n"));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_config_behind_links_that_are_repointed_is_reloaded() {
    // As Kubernetes updates a ConfigMap.
    for target in ["map/hipd.toml", "map/..data/hipd.toml"] {
        let (mut a, b, own) = (Host::new("a"), Host::new("b"), Host::new("own"));
        let publish = |version: u8, text: &str| {
            b.sh(&format!("mkdir -p map/..{version}; ln -s ..{version} map/..next"));
            let paths = format!(
                "identity = '{0}/identity.pem'\nsocket = '{0}/run/hipd.sock'",
                own.path("").display()
            );
            fs::write(b.path(&format!("map/..{version}/hipd.toml")), format!("{paths}\n{text}"))
                .unwrap();
            b.sh(&format!(
                "cd map; mv -T ..next ..data; rm -rf ..{}; ln -sf ..data/hipd.toml .",
                version - 1
            ));
        };
        publish(1, "");
        a.launch(&format!(
            "ln -s {} run; ln -s {} hipd.toml; exec hipd --config hipd.toml",
            own.path("run").display(),
            b.path(target).display()
        ));
        publish(2, "[[peer]]\nname = 'c'\nhit = '2001:22::c'");
        assert_eq!(a.json("reload")["added"], serde_json::json!(["c"]));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn names_resolve_after_resolv_conf_is_pointed_at_a_new_folder() {
    let (mut a, b) = unconnected();
    let _server = b.spawn("exec dnsmasq -k -C /dev/null -R -h -x dnsmasq.pid --host-record=b.example.org,192.0.2.2 --local=/example.org/");
    a.configure("");
    // The test's own /etc, in which the link can be changed.
    a.launch(&with_mounts("mkdir etc; cp /etc/nsswitch.conf /etc/passwd etc; echo nameserver 127.0.0.1 > etc/resolv.conf; mount --bind etc /etc; mount -t tmpfs tmpfs /run"));
    beside_daemon(
        &a,
        "mkdir /run/NetworkManager; cd /run/NetworkManager; echo nameserver 192.0.2.2 > resolv.conf; ln -sf $PWD/resolv.conf /etc",
    );
    a.ctl(&format!("peer add b {} b.example.org", b.hit)).success();
    wait_for("the peer", || a.reaches(&b));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn it_becomes_the_user_that_the_config_names() {
    let (mut a, b) = unconnected();
    for (user, cause) in
        [("no-such-user", "there is no user no-such-user"), ("nobody", "change its owner or mode")]
    {
        a.configure(&format!("user = '{user}'"));
        a.try_sh("hipd --config hipd.toml").fails_with(cause);
    }
    a.sh("chown nobody .");
    a.start("user = 'nobody'");
    assert_eq!(privileges(&a), (NOBODY, NET_ADMIN | BIND));
    reload_and_move(&a, &b, "user = 'nobody'");
    a.configure("");
    assert_eq!(a.json("reload")["needs_restart"], serde_json::json!(["user"]));
    a.stop();
    assert!(!a.path("run/hipd.sock").exists());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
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
    assert_eq!(privileges(&a), (NOBODY, NET_ADMIN | BIND));
    assert!(!is_dumpable(&a));
    reload_and_move(&a, &b, "");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_service_manager_hears_from_it_after_it_has_become_a_user() {
    let (mut a, b) = two_hosts();
    a.sh("chown nobody .");
    b.sh("chmod 700 .");
    a.configure("user = 'nobody'");
    for name in [b.path("notify").to_str().unwrap(), "@notify"] {
        let manager = Manager::listen(&a, name);
        a.launch(&format!(
            "{} WATCHDOG_USEC=100000 exec hipd --config hipd.toml",
            manager.variable
        ));
        assert_eq!(manager.next_state(), "READY=1");
        manager.expect_pings(2);
        assert_eq!(privileges(&a), (NOBODY, NET_ADMIN | BIND));
        assert_eq!(a.json("status")["confinement"]["landlock"], true);
        a.stop();
        assert_eq!(manager.next_state(), "STOPPING=1");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_container_needs_each_capability_of_its_recipe_and_no_other() {
    let recipe = fs::read_to_string(hip_testkit::testdata("../packaging/Containerfile")).unwrap();
    let named =
        recipe.split("--cap-add ").skip(1).filter_map(|rest| rest.split_whitespace().next());
    let named: Vec<_> = named.map(str::to_lowercase).collect();
    let contained = |left_out: &str| {
        let caps: String =
            named.iter().filter(|&name| name != left_out).map(|name| format!(",+{name}")).collect();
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

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn root_can_still_reload_from_another_users_private_folder() {
    let (mut a, b) = unconnected();
    a.sh("chown nobody .; chmod 700 .");
    a.start("");
    assert_eq!(privileges(&a), (SPARE, NET_ADMIN | BIND | DAC_OVERRIDE));
    reload_and_move(&a, &b, "");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn landlock_keeps_it_from_other_folders() {
    for has_landlock in [true, false] {
        let settings = format!("landlock = {has_landlock}");
        let (a, b) = two_peers(&settings);
        assert_eq!(
            a.json("status")["confinement"]["landlock"],
            has_landlock,
            "this test needs Linux 5.13"
        );
        a.configure(&format!("{settings}\nkeylog = '{}'", b.path("stolen").display()));
        let elsewhere = a.ctl("reload");
        // The daemon's own check cannot see this one coming, so only the kernel can refuse it.
        a.sh(&format!("mv hipd.toml {0}; ln -s {0} hipd.toml", b.path("moved.toml").display()));
        let linked = a.ctl("reload");
        if has_landlock {
            elsewhere.fails_with("restart it");
            linked.fails_with("Permission denied");
        }
        assert_eq!(
            [elsewhere.code == Some(0), linked.code == Some(0), b.path("stolen").exists()],
            [!has_landlock; 3]
        );
    }
}
