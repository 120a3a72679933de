//! How the list gets to routers and gateways.

use hip_testkit::lab::hotspot::{GATEWAY, Hotspot, WEB};
use hip_testkit::lab::{Host, wait_for};
use serde_json::Value;

use crate::hotspot::running;

pub(crate) fn policy(host: &Host) -> Value {
    host.json("status")["policy"].clone()
}

pub(crate) fn wait_for_error(host: &Host, cause: &str) {
    wait_for(cause, || {
        policy(host)["sources"][0]["error"].as_str().is_some_and(|error| error.contains(cause))
    });
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_bad_list_from_nginx_is_refused_and_the_last_good_one_outlives_a_restart() {
    let mut hotspot = Hotspot::new(1);
    hotspot.policy("add first 2001:22::1");
    hotspot.web.sh("cp www/policy.signed older");
    hotspot.policy("add second 2001:22::2");
    let nginx = hotspot.serve_web("location = /moved { return 302 /policy.signed; }");
    let list = hotspot.list_at(&format!("http://{}/moved", WEB[0]));
    hotspot.routers[0].start_firewall(&format!("clients = 'wlan0'\n{list}"));
    wait_for("the list", || policy(&hotspot.routers[0])["subscribers"] == 2);
    let serial = policy(&hotspot.routers[0])["serial"].clone();

    hotspot.web.sh(
        "hipctl policy add third 2001:22::3; hipctl policy sign --key operator.pem --out newer
         hipctl keygen --out other.pem; hipctl policy sign --key other.pem --out foreign
         head -c 150 newer > truncated; echo '<html>Sign in first</html>' > portal
         cp newer forged; printf x | dd of=forged bs=1 seek=110 conv=notrunc",
    );
    for (file, cause) in [
        ("older", "older than the list in force"),
        ("foreign", "it is signed by"),
        ("truncated", "it is truncated"),
        ("forged", "signature is wrong"),
        ("portal", "not a signed list"),
    ] {
        hotspot.web.sh(&format!("cp {file} www/policy.signed"));
        hotspot.routers[0].launch("exec hipfw --config hipd.toml");
        wait_for_error(&hotspot.routers[0], cause);
        assert_eq!(policy(&hotspot.routers[0])["serial"], serial);
    }
    drop(nginx);
    hotspot.routers[0].ctl("reload").success();
    wait_for_error(&hotspot.routers[0], "refused");
    assert_eq!(policy(&hotspot.routers[0])["subscribers"], 2);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_cache_that_could_not_be_written_is_written_later() {
    let mut hotspot = Hotspot::new(1);
    hotspot.policy("add first 2001:22::1");
    let list = hotspot.list_in_file();
    let router = &mut hotspot.routers[0];
    router.sh("touch cache");
    router.start_firewall(&format!("clients = 'wlan0'\nrefresh = '1s'\n{list}"));
    router.ctl("reload").success();
    assert!(router.ctl("status").success().contains("a restart would take an older list"));
    router.sh("rm cache");
    wait_for("the cache", || router.json("status")["warnings"][0].is_null());
    assert!(router.path("cache/policy.signed").exists());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_server_may_ask_for_tls_and_a_token_which_never_shows() {
    let mut hotspot = Hotspot::new(1);
    hotspot.policy("add first 2001:22::1");
    hotspot.web.sh(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.pem -subj /CN=web \
         -addext subjectAltName=IP:{} -addext basicConstraints=critical,CA:FALSE 2> /dev/null",
        WEB[0]
    ));
    let _nginx = hotspot.serve_web(
        "listen 443 ssl; ssl_certificate tls.pem; ssl_certificate_key tls.key;
         if ($http_authorization != 'Bearer sesame') { return 401; }",
    );
    let list = hotspot.list_at(&format!("https://{}/policy.signed?key=sesame", WEB[0]));
    let router = &mut hotspot.routers[0];
    router.sh("echo wrong > token");
    router.start_firewall(&format!(
        "clients = 'wlan0'\ntoken_file = 'token'\nrefresh = '1s'\n{list}"
    ));
    wait_for_error(router, "certificate");
    router.launch(&format!(
        "SSL_CERT_FILE={} exec hipfw --config hipd.toml --log-level trace",
        hotspot.web.path("tls.pem").display()
    ));
    wait_for_error(router, "check the token");
    router.sh("echo sesame > token");
    wait_for("the list", || policy(router)["subscribers"] == 1);
    assert!(!(router.daemon().output() + &router.ctl("status").success()).contains("sesame"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_unknown_hit_brings_the_refresh_forward_but_not_again_and_again() {
    let (mut hotspot, _) = running(1, "");
    let (mut bob, _nginx) = (hotspot.client("bob", 11), hotspot.serve_web(""));
    let list = hotspot.list_at(&format!("http://{}/policy.signed", WEB[0])) + "refresh = '1h'";
    hotspot.routers[0].start_firewall(&format!("clients = 'wlan0'\n{list}"));
    let fetches = || hotspot.web.sh("cat access.log").lines().count();
    wait_for("the first fetch", || fetches() == 1);
    hotspot.subscribe(&bob);
    bob.start(&hotspot.gateway.as_peer(&GATEWAY[..1]));
    wait_for("the gateway", || bob.reaches(&hotspot.gateway));

    let (start, before) = (std::time::Instant::now(), fetches());
    let i1 = hip_wire::codec::packet::Builder::new(
        hip_wire::codec::packet::PacketType::I1,
        hotspot.web.hit,
        hotspot.gateway.hit,
    )
    .finish()
    .unwrap();
    let socket = bob.enter(|| std::net::UdpSocket::bind("0.0.0.0:0").unwrap());
    let refused = hotspot.routers[0].metric("not_subscribed");
    for count in 1..=30 {
        socket.send_to(&[&[0; 4], &i1[..]].concat(), (GATEWAY[0], 10500)).unwrap();
        wait_for("the refusal", || hotspot.routers[0].metric("not_subscribed") >= refused + count);
    }
    assert!(fetches() - before <= 1 + start.elapsed().as_secs() as usize / 5);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_gateway_drops_a_subscriber_whose_time_is_up() {
    let mut hotspot = Hotspot::new(1);
    let mut alice = hotspot.client("alice", 10);
    hotspot.subscribe(&alice);
    hotspot.gateway.start(&format!("[policy]\nrefresh = '1s'\n{}", hotspot.list_in_file()));
    alice.start(&hotspot.gateway.as_peer(&GATEWAY[..1]));
    alice.ping(&hotspot.gateway);
    hotspot.policy(&format!(
        "add alice {} --expires \"$(date -u -d '2 seconds' +%FT%TZ)\"",
        alice.hit
    ));
    wait_for("the expiry", || hotspot.gateway.status_of(&alice).is_null());
    alice.ctl("connect gateway").fails_with("peer add");
}
