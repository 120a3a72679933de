//! Hosts whose networks pass no UDP: behind a firewall, tinyproxy and nginx.

use std::fs;
use std::net::{TcpListener, UdpSocket};

use hip_node::{Node, Peer};
use hip_testkit::lab::hub::{HUB_ADDRESS, HUB_WEBSOCKET as WSS, HubTopology, Site};
use hip_testkit::lab::internet::{GATEWAY, Internet, WEB, seen_as};
use hip_testkit::lab::without_udp::{HUB_NAME, PROXY, block_udp, set_address_of_name, unblock_udp};
use hip_testkit::lab::{Host, Process, Transfer, hotspot, two_hosts, wait_for};
use serde_json::json;

use crate::rootless::start_rootless;
use crate::sockets::{converse, open_streams, with_node};

const AT_1970: &str = "LD_PRELOAD=\"$(ls /usr/lib/*/faketime/libfaketimeMT.so.1)\" \
    FAKETIME='@1970-01-01 00:00:10' FAKETIME_DONT_FAKE_MONOTONIC=1 TZ=UTC";

fn router(net: &HubTopology, site: usize) -> &Host {
    &net.gateways[site].host
}

/// Both hosts are behind NATs, and are peers of a relay that listens at `listener`.
fn relay_at(listener: &str, site_of_a: Site) -> HubTopology {
    let mut net = HubTopology::new([site_of_a, Site::PreservingNat]);
    let peers = net.a.as_peer(&[]) + &net.b.as_peer(&[]);
    net.hub
        .start(&format!("interface = false\nserve = 'relay'\nwebsocket = '{listener}'\n{peers}"));
    net
}

/// The tables of a host that registers at these addresses, and reaches `peer` there.
fn tables(hub: &Host, addresses: &[&str], peer: &Host) -> String {
    format!("{}register = 'relay'\n{}via = 'hub'\n", hub.as_peer(addresses), peer.as_peer(&[]))
}

fn start_both(net: &mut HubTopology, [of_a, of_b]: [&[&str]; 2]) {
    net.a.start(&tables(&net.hub, of_a, &net.b));
    net.b.start(&tables(&net.hub, of_b, &net.a));
    net.wait_until_registered();
}

fn transfer_both_ways(a: &Host, b: &Host) {
    for transfer in [Transfer::start(a, b), Transfer::start(b, a)] {
        transfer.advance_by(1 << 20);
        transfer.finish();
    }
}

fn clients(hub: &Host) -> u64 {
    hub.json("status")["websocket_clients"].as_u64().unwrap()
}

/// It ends TLS 1.2 with a certificate for another name, and passes `/hip` on to `upstream`.
fn start_nginx(host: &Host, upstream: &str) -> Process {
    let config = format!(
        "user root; daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; client_body_temp_path .; proxy_temp_path .;
            fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            server {{
                listen 80; listen 443 ssl; ssl_protocols TLSv1.2;
                ssl_certificate tls.pem; ssl_certificate_key tls.key;
                location /hip {{
                    proxy_pass {upstream};
                    proxy_http_version 1.1;
                    proxy_set_header Upgrade $http_upgrade;
                    proxy_set_header Connection upgrade;
                    proxy_set_header X-Forwarded-For $remote_addr;
                }}
            }}
        }}"
    );
    fs::write(host.path("nginx.conf"), config).unwrap();
    host.sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other \
         -keyout tls.key -out tls.pem",
    );
    let mut nginx = host.spawn("exec nginx -e stderr -p . -c nginx.conf");
    wait_for("nginx", || {
        assert!(!nginx.has_exited());
        host.sh("ss -tln").contains(":443 ")
    });
    nginx
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn hosts_with_only_https_or_only_a_proxy_join_a_network_and_meet() {
    let mut net = HubTopology::new([Site::HttpsOnly, Site::ProxyOnly]);
    net.hub.start("");
    net.hub.ctl(&format!("network create home {HUB_ADDRESS} --name hub")).success();
    let token = net.hub.ctl("invite --uses 2").success();

    net.a.configure("");
    net.a.launch("HTTPS_PROXY=192.168.1.1:1 NO_PROXY=203.0.113.0/24 exec hipd --config hipd.toml");
    net.b.configure("");
    net.b.launch(&format!("HTTPS_PROXY={PROXY} {AT_1970} exec hipd --config hipd.toml"));
    let HubTopology { a, b, hub, .. } = &net;
    for host in [a, b] {
        host.ctl(&format!("join --name {} {token}", host.name)).success();
        let status = host.status_of(hub);
        assert_eq!([&status["transport"], &status["remote"]], ["websocket", WSS]);
        assert_eq!(hub.status_of(host)["transport"], "websocket");
    }
    wait_for("the directory", || a.status_of(b).is_object());
    transfer_both_ways(a, b);
    transfer_both_ways(a, hub);
    assert_eq!([&a.status_of(b)["path"], &a.status_of(b)["transport"]], ["relayed", "websocket"]);
    let findings = b.ctl("doctor").stdout;
    assert!(findings.contains("ms, through the proxy 192.168.1.1:3128"), "{findings}");
    assert!(!(findings + &b.daemon().output()).contains("65same"));

    net.hub.reboot();
    wait_for("the new connections", || net.a.reaches(&net.b) && net.b.reaches(&net.hub));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn either_host_may_call_when_one_has_udp_and_that_one_opens_no_connection() {
    let net = HubTopology::running([Site::ProxyOnly, Site::RandomisingNat]);
    for (from, to) in [(&net.a, &net.b), (&net.b, &net.a)] {
        from.ping(to);
        transfer_both_ways(from, to);
        for (host, peer, words) in
            [(&net.a, &net.b, "we reach"), (&net.b, &net.a, "the peer reaches")]
        {
            let reason =
                format!("a direct path needs UDP, and {words} the relay only by WebSocket");
            wait_for(&reason, || host.status_of(peer)["path_reason"] == reason);
        }
        from.ctl(&format!("close {}", to.name)).success();
    }
    assert_eq!(net.b.status_of(&net.hub)["transport"], "udp");
    wait_for("one connection", || clients(&net.hub) == 1);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_first_call_after_udp_has_been_blocked_gets_through() {
    let mut net = relay_at("0.0.0.0:443", Site::PreservingNat);
    start_both(&mut net, [&[HUB_ADDRESS, WSS]; 2]);
    wait_for("UDP", || net.a.status_of(&net.hub)["transport"] == "udp");
    block_udp(router(&net, 0));
    net.a.ctl("connect b").success();
    assert_eq!(net.a.status_of(&net.b)["transport"], "websocket");
}

/// `a` is the Initiator. UDP is blocked at these sites.
fn survives_blocking(site_of_a: Site, sites: &[usize]) {
    let mut net = relay_at("0.0.0.0:443", site_of_a);
    let best = if site_of_a.has_direct_path(Site::PreservingNat) { "direct" } else { "relayed" };
    start_both(&mut net, [&[HUB_ADDRESS, WSS]; 2]);
    net.wait_for_path(best);
    let transfer = Transfer::start(&net.a, &net.b);
    transfer.advance();

    sites.iter().for_each(|&site| block_udp(router(&net, site)));
    net.wait_for_path("relayed");
    transfer.advance();
    for (site, (host, peer)) in [(&net.a, &net.b), (&net.b, &net.a)].into_iter().enumerate() {
        let expected = if sites.contains(&site) { "websocket" } else { "udp" };
        wait_for(expected, || host.status_of(peer)["transport"] == expected);
    }

    sites.iter().for_each(|&site| unblock_udp(router(&net, site)));
    net.wait_for_path(best);
    for (host, peer) in [(&net.a, &net.b), (&net.b, &net.a)] {
        wait_for("UDP", || host.status_of(peer)["transport"] == "udp");
    }
    transfer.advance();
    transfer.finish();
    wait_for("the connections to close", || clients(&net.hub) == 0);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_transfer_survives_blocked_udp_at_the_initiator() {
    survives_blocking(Site::PreservingNat, &[0]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_transfer_survives_blocked_udp_at_the_responder() {
    survives_blocking(Site::PreservingNat, &[1]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_relayed_transfer_survives_blocked_udp_at_both_hosts() {
    survives_blocking(Site::RandomisingNat, &[0, 1]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_relay_runs_behind_nginx_and_outlasts_its_restart() {
    let mut net = relay_at("127.0.0.1:8080", Site::HttpsOnly);
    let nginx = start_nginx(&net.hub, "http://127.0.0.1:8080");
    start_both(&mut net, [&["wss://203.0.113.2/hip"], &["ws://203.0.113.2/hip"]]);
    let HubTopology { a, b, hub, .. } = &net;
    let sources = [a, b].map(|host| hub.status_of(host)["remote"].clone());
    assert_eq!(sources, ["198.51.100.2", "198.51.100.6"]);

    let transfer = Transfer::start(a, b);
    transfer.advance_by(1 << 20);
    drop(nginx);
    let _nginx = start_nginx(hub, "http://127.0.0.1:8080");
    transfer.advance();
    transfer.finish();

    a.configure(&tables(hub, &["wss://203.0.113.2/other"], b));
    a.ctl("reload").success();
    assert!(a.ctl("doctor").stdout.contains("/other: a web server answers 404"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_node_and_a_rootless_daemon_pass_a_proxy_that_intercepts_tls_and_alone_has_dns() {
    let mut net = relay_at("0.0.0.0:443", Site::ProxyOnly);
    // The proxy's connections end at its own nginx, which opens others to the hub.
    set_address_of_name(router(&net, 0), "127.0.0.1");
    let _nginx = start_nginx(router(&net, 0), "https://203.0.113.2");
    let addresses = [HUB_NAME, &format!("wss://{HUB_NAME}/hip")];
    net.b.start(&tables(&net.hub, &[HUB_ADDRESS], &net.a));

    let hub = Peer::new("hub", net.hub.hit).address(addresses[0]).address(addresses[1]).relay();
    let b = Peer::new("b", net.b.hit).via("hub");
    with_node(&net.a, Node::builder().proxy(PROXY).add_peer(hub).add_peer(b), async |node| {
        while net.hub.metric("hipd_clients") < 2 {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        converse(&mut open_streams(node, &net.b).await).await;
    });

    let tables = tables(&net.hub, &addresses, &net.b);
    start_rootless(&mut net.a, &format!("proxy = '192.168.1.1:3128'\n{tables}"));
    net.a.daemon().wait_for_output("through the proxy 192.168.1.1:3128: it answers 407");
    net.a.configure(&format!("proxy = '{PROXY}'\n{tables}"));
    net.a.ctl("reload").success();
    wait_for("the rootless host", || net.a.metric("hipd_registered") == 1);
    wait_for("an answer", || net.b.reaches(&net.a));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_connection_to_an_exit_gateway_stays_out_of_its_tunnel() {
    let mut net = Internet::default();
    net.router.nft(
        "table inet t { chain f { type filter hook forward priority 0; udp dport 10500 drop; }; }",
    );
    let client = net.client.as_peer(&[]);
    net.gateway.start(&format!("websocket = '0.0.0.0:443'\n{}{client}", hotspot::POOL));
    let gateway = net.gateway.as_peer(&[GATEWAY[0], &format!("wss://{}", GATEWAY[0])]);
    net.client.start(&format!("{gateway}routes = ['0.0.0.0/0', '::/0']"));
    net.lease();
    assert_eq!(seen_as(&net.client, &net.web, WEB[0]).unwrap(), GATEWAY[0]);
    assert_eq!(net.client.status_of(&net.gateway)["transport"], "websocket");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_hub_leaves_a_port_that_is_taken_alone_and_a_configured_one_is_an_error() {
    let mut hub = Host::new("hub");
    let web_server = hub.enter(|| TcpListener::bind("0.0.0.0:443").unwrap());
    hub.configure("websocket = '0.0.0.0:443'");
    hub.try_sh("hipd --config hipd.toml").fails_with("cannot listen on TCP 0.0.0.0:443");

    hub.start("");
    hub.ctl(&format!("network create home {HUB_NAME} --name hub")).success();
    drop(web_server);
    hub.reboot();
    let offered = || hub.json("network list")["networks"][0]["hubs"][0]["addresses"].clone();
    assert_eq!(
        [offered(), hub.json("status")["websocket"].clone()],
        [json!([HUB_NAME]), json!([])]
    );

    hub.ctl(&format!("network set --addresses {HUB_NAME}")).success();
    assert_eq!(offered(), json!([HUB_NAME, format!("wss://{HUB_NAME}")]));
    assert_eq!(hub.json("status")["websocket"], json!(["0.0.0.0:443", "[::]:443"]));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_datagram_from_the_network_cannot_pose_as_a_websockets() {
    let (a, mut b) = two_hosts();
    let posed = hip_wire::placeholder::client([192, 0, 2, 1], 1).ip().to_string();
    a.sh(&format!("ip address add {posed}/128 dev eth0"));
    let [forged, plain] =
        [&*posed, "2001:db8::1"].map(|from| a.enter(|| UdpSocket::bind((from, 0)).unwrap()));
    // Each has a counter of its own: ESP with an unknown SPI, and a HIP header with a wrong checksum.
    let esp = [1; 64];
    let mut hip = [0; 44];
    hip[4..10].copy_from_slice(&[59, 4, 1, 0x21, 0xff, 0xff]);
    for start in [Host::start, start_rootless] {
        start(&mut b, "threads = 1");
        let arrivals = b.count_arrivals(&format!("ip6 saddr {posed} udp dport 10500"));
        for socket in [&forged, &plain] {
            for packet in [&esp[..], &hip] {
                socket.send_to(packet, "[2001:db8::2]:10500").unwrap();
            }
        }
        let counts = || ["unknown_spi", "bad_checksum"].map(|reason| b.metric(reason));
        wait_for("the plain packets", || !counts().contains(&0));
        assert_eq!((arrivals(), counts()), (2, [1, 1]));
        drop(arrivals);
        b.stop();
    }
}
