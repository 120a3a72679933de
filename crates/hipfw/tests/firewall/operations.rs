//! Restarts, crashes, other programs' rules, and mistakes.

use hip_testkit::lab::hotspot::{GATEWAY, WEB};
use hip_testkit::lab::{Host, Manager, Transfer, wait_for};

use crate::hotspot::{entry, expect_drops, is_admitted, running, wait_for_refusal};

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn it_fails_closed_and_after_a_restart_admits_its_clients_on_their_probe() {
    let (mut hotspot, mut alice) = running(1, "idle_timeout = '3s'");
    // By default, subscribers may open no port of the gateway.
    hotspot
        .gateway
        .start(&format!("allow = ['tcp', 'icmp']\n[policy]\n{}", hotspot.list_in_file()));
    alice.start(&hotspot.gateway.as_peer(&GATEWAY[..1]));
    let transfer = Transfer::start(&alice, &hotspot.gateway);
    transfer.advance();
    hotspot.routers[0].launch("exec hipfw --config hipd.toml");
    wait_for("the probe", || is_admitted(&hotspot.routers[0], &alice));
    transfer.advance();
    transfer.finish();
    assert_eq!(hotspot.gateway.metric("established"), 1);

    hotspot.routers[0].kill();
    wait_for("ESP to stop", || !alice.reaches(&hotspot.gateway));
    assert!(hotspot.routers[0].sh("nft list set inet hipfw esp4").contains("elements"));
    assert!(!alice.reaches_address(WEB[0]));

    hotspot.routers[0].launch("exec hipfw --config hipd.toml");
    wait_for("the gateway", || alice.reaches(&hotspot.gateway));
    hotspot.routers[0].stop();
    assert!(!alice.reaches(&hotspot.gateway) && !alice.reaches_address(WEB[0]));
    hotspot.routers[0].nft("delete table inet hipfw; delete table bridge hipfw");
    wait_for("the web server", || alice.reaches_address(WEB[0]));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn it_keeps_one_capability_and_works_as_an_ordinary_user() {
    let (mut hotspot, mut alice) = running(1, "");
    // CAP_IPC_LOCK depends on the limits that the test runs under.
    let privileges = |router: &hip_testkit::lab::Host| {
        let (user, capabilities) = router.daemon().privileges();
        (user, capabilities & !(1 << 14))
    };
    assert_eq!(
        privileges(&hotspot.routers[0]),
        (65_520, 1 << 12),
        "it made all folders that it writes to"
    );
    hotspot.web.sh("chmod a+x .");
    hotspot.routers[0].launch(
        "chown -R nobody .; sed -i '1i user = \"nobody\"' hipd.toml; exec hipfw --config hipd.toml",
    );
    let router = &hotspot.routers[0];
    assert_eq!(privileges(router), (65_534, 1 << 12));
    assert_eq!(router.json("status")["confinement"]["landlock"], true);
    hotspot.policy("add later 2001:22::1");
    let before = router.metric("policy_subscribers");
    router.ctl("reload").success();
    assert_eq!(router.metric("policy_subscribers"), before + 1);
    assert_eq!(router.json("status")["warnings"], serde_json::json!([]));
    alice.start(&hotspot.gateway.as_peer(&GATEWAY[..1]));
    alice.ping(&hotspot.gateway);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_service_manager_hears_of_the_start_a_reload_and_the_stop_and_is_pinged() {
    let (mut hotspot, _alice) = running(1, "");
    let router = &mut hotspot.routers[0];
    let manager = Manager::listen(router, "@notify");
    router.launch(&format!(
        "{} WATCHDOG_USEC=100000 exec hipfw --config hipd.toml",
        manager.variable
    ));
    assert_eq!(manager.next_state(), "READY=1");
    let start = std::time::Instant::now();
    manager.expect_pings(10);
    assert!(start.elapsed().as_secs() < 8, "the pings wait for the sweep");
    router.ctl("reload").success();
    manager.expect_reloading();
    assert_eq!(manager.next_state(), "READY=1");
    router.stop();
    assert_eq!(manager.next_state(), "STOPPING=1");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn what_is_idle_expires_and_its_counts_stay() {
    let (hotspot, mut alice) = running(1, "idle_timeout = '2s'");
    let router = &hotspot.routers[0];
    alice.start(&(hotspot.gateway.as_peer(&GATEWAY[..1]) + "keepalive = 'off'"));
    alice.sh(&format!(
        "ping -n -c 16 -i 0.25 -s 1000 {} | grep ' 0% packet loss'",
        hotspot.gateway.hit
    ));
    wait_for("expiry", || !is_admitted(router, &alice));
    let counts = entry(router, &alice);
    assert!((16_000..20_000).contains(&counts["tx_bytes"].as_u64().unwrap()), "{counts}");
    assert_eq!(
        counts["rx_packets"],
        router.metric(&format!("packets_total{{direction=\"rx\",hit=\"{}\"", alice.hit))
    );
    assert_eq!(
        counts["tx_bytes"],
        router.metric(&format!("bytes_total{{direction=\"tx\",hit=\"{}\"", alice.hit))
    );
    assert_eq!(router.metric("subscribers_present"), 0);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn it_leaves_other_tables_alone_and_puts_its_own_back() {
    let (mut hotspot, mut alice) = running(1, "");
    hotspot.routers[0]
        .nft("table inet other { chain every { type filter hook forward priority 0; accept; }; }");
    let others = hotspot.routers[0].sh("nft list table inet other");
    hotspot.routers[0].launch("exec hipfw --config hipd.toml");
    let router = &hotspot.routers[0];
    alice.start(&hotspot.gateway.as_peer(&GATEWAY[..1]));
    alice.ping(&hotspot.gateway);
    assert!(router.sh("nft list ruleset").contains(&others));
    assert_eq!(router.metric("subscribers_present"), 1);

    for (count, harm) in (1..).zip([
        "flush ruleset",
        "flush chain inet hipfw forward",
        "flush set inet hipfw esp4",
        "table inet hipfw { flags dormant; }",
    ]) {
        router.nft(harm);
        wait_for("the rules", || router.daemon().output().matches("restored").count() == count);
        alice.ping(&hotspot.gateway);
        expect_drops(router, 1, || assert!(!alice.reaches_address(WEB[0])));
    }
    router.sh("sed 's/hipd.sock/second.sock/' hipd.toml > second.toml");
    router.try_sh("hipfw --config second.toml").fails_with("does another hipfw run here?");
    assert!(is_admitted(router, &alice));

    router.sh("echo 'port = 0' >> hipd.toml");
    router.ctl("check").fails_with("port: expected a whole number");
    router.ctl("reload").fails_with("the old config stays");
    router.ctl("connect gateway").fails_with("this is hipfw");
    alice.ping(&hotspot.gateway);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_encrypted_identity_is_refused_with_its_reason() {
    let (hotspot, mut alice) = running(1, "");
    alice.start(&format!(
        "crypto.encrypt_identity = true\n{}persistent = true",
        hotspot.gateway.as_peer(&GATEWAY[..1])
    ));
    wait_for_refusal(&hotspot.routers[0], "HOST_ID is encrypted");
    hotspot.routers[0].sh("echo 'signatures = false' >> hipd.toml");
    hotspot.routers[0].ctl("reload").success();
    wait_for("the gateway", || alice.reaches(&hotspot.gateway));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn without_privileges_it_says_what_it_needs() {
    let router = Host::new("router");
    router.sh("echo \"clients = 'wlan0'\nsigner = '2001:22::1'\nsources = 'list'\nsocket = 'fw.sock'\" > hipfw.toml");
    router
        .try_sh("setpriv --bounding-set -all hipfw --config hipfw.toml")
        .fails_with("CAP_NET_ADMIN");
}
