//! Hosts that are not on the list reach the enrolment server alone, and join with a voucher.

use std::net::UdpSocket;
use std::time::Instant;

use hip_config::policy::{Denial, Subscription};
use hip_config::{Enrolment, Verification};
use hip_testkit::lab::hotspot::{EVERYTHING, GATEWAY, Hotspot, POOL, WEB};
use hip_testkit::lab::wait_for;
use hip_testkit::sim::{A, B, Sim, config, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::{Accept, DropReason, Hit};
use hipfw::Refusal;

use crate::hotspot::{expect_drops, is_admitted, wait_for_refusal};
use crate::wall::{Wall, list};

/// Nobody subscribes, and `B` is the enrolment server but for `change`.
fn open_door(change: impl FnOnce(&mut Enrolment)) -> (Sim, Wall) {
    let mut sim = Sim::pair(1);
    let wall = Wall::with(&mut sim, Verification::Challenge, &[]);
    let mut server = Enrolment { hit: sim[B].hit, addresses: vec![sim[B].socket().ip()] };
    change(&mut server);
    wall.state().inspector.set_enrolment(Some(server));
    (sim, wall)
}

#[test]
fn a_stranger_reaches_no_other_hit_and_that_hit_at_no_other_address() {
    let changes: [fn(&mut Enrolment); 2] = [
        |server| server.hit = "2001:22::1".parse::<Hit>().unwrap(),
        |server| server.addresses = vec!["198.18.0.99".parse().unwrap()],
    ];
    for change in changes {
        let (mut sim, wall) = open_door(change);
        assert!(!sim.traffic_flows(A, B, secs(1)));
        assert_eq!(wall.state().refusals[0], Refusal::Denied(sim[A].hit, Denial::NotSubscribed));
    }
}

#[test]
fn a_path_to_the_server_closes_after_thirty_seconds_unless_its_client_has_joined() {
    for has_joined in [false, true] {
        let (mut sim, wall) = open_door(|_| {});
        assert!(sim.traffic_flows(A, B, secs(1)));
        let mut state = wall.state();
        state.sweep(sim.now + secs(28), 0, secs(600));
        assert_eq!(state.inspector.enrolling_flows(), 2);
        if has_joined {
            state.inspector.set_list(list(vec![(sim[A].hit, Subscription::default())]).into());
        }
        state.sweep(sim.now + secs(30), 0, secs(600));
        assert_eq!(state.inspector.enrolling_flows(), 0);
        assert_eq!(state.open.len(), if has_joined { 2 } else { 0 });
    }
}

#[test]
fn strangers_share_one_rate_whatever_their_addresses() {
    let (mut sim, wall) = open_door(|_| {});
    sim.establish(A, B);
    sim.run_for(secs(5));
    let mut state = wall.state();
    let i1 = state.seen.iter().find(|it| it.kind() == Some(PacketType::I1)).unwrap().clone();
    let passed = (1..=200).filter(|&host| {
        let mut copy = i1.clone();
        copy.source.set_ip([192, 168, 1, host].into());
        copy.sent_at = sim.now;
        state.filter(&mut copy)
    });
    assert_eq!(passed.count(), 100);
    assert_eq!(state.refusals, [DropReason::RateLimited.into(); 100]);
}

#[test]
fn strangers_share_a_bounded_number_of_flows() {
    let (mut sim, wall) = open_door(|_| {});
    sim.reconfigure(B, |config| config.accept = Accept::Any);
    let admitted = (1..=65).filter(|number| {
        let host = sim.add_host(config());
        sim.set_addresses(host, &[&format!("192.168.1.{number}")]);
        sim.introduce(host, B, |_| {});
        sim.connect(host, B);
        sim.run_for(millis(200));
        sim.traffic_flows(host, B, secs(1))
    });
    assert_eq!(admitted.count(), 64);
    assert!(wall.state().refusals.contains(&DropReason::Busy.into()));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_voucher_admits_its_host_until_it_is_removed() {
    let mut hotspot = Hotspot::new(1);
    let [mut alice, mut mallory] =
        [("alice", 10), ("mallory", 66)].map(|(name, number)| hotspot.client(name, number));
    hotspot.web.start("");
    let made = hotspot.web.json(&format!("network create cafe {} --name hub", WEB[0]));
    let folder = hotspot.web.path("identity.pem.networks");
    let _nginx = hotspot
        .serve_web(&format!("location = /list {{ alias {}/cafe.directory; }}", folder.display()));
    let list = format!(
        "signer = {}\nsources = 'http://{}/list'\ncache = 'cache/list'\n",
        made["signer"], WEB[0]
    );
    let enrolment =
        format!("enrolment = {{ hit = '{}', addresses = '{}' }}", hotspot.web.hit, WEB[0]);
    hotspot.routers[0].start_firewall(&format!("clients = 'wlan0'\n{list}{enrolment}"));
    hotspot.gateway.start(&format!("{POOL}[policy]\n{list}"));
    let Hotspot { routers, gateway, web: hub, .. } = &hotspot;
    let router = &routers[0];

    // Without a voucher, a host gets an association with the hub, and a trickle of packets to it.
    mallory
        .start(&(hub.as_peer(&WEB[..1]) + &gateway.as_peer(&GATEWAY[..1]) + "persistent = true"));
    wait_for_refusal(router, "not a subscriber");
    mallory.ctl("connect web").success();
    assert_eq!([router.metric("enrolling_flows"), router.metric("subscribers_present")], [2, 0]);
    let spi = mallory.status_of(hub)["outbound_spi"].as_u64().unwrap() as u32;
    mallory.kill();
    let socket = mallory.enter(|| UdpSocket::bind("0.0.0.0:10500").unwrap());
    let send = |to| _ = socket.send_to(&[spi.to_be_bytes(); 16].concat(), (to, 10500)).unwrap();
    expect_drops(router, 1, || send(GATEWAY[0]));
    let arrivals = hub.count_arrivals("ip saddr 192.168.1.66 udp dport 10500");
    let start = Instant::now();
    (0..2000).for_each(|_| send(WEB[0]));
    let passed = arrivals();
    assert!((1..=50 * (start.elapsed().as_secs() + 2)).contains(&passed), "{passed}");

    alice.start("");
    let voucher = hub.ctl("invite --name alice --groups guests --member-for 2h").success();
    alice.ctl(&format!("join {}", voucher.trim())).success();
    wait_for("the admission", || is_admitted(router, &alice));
    assert!(hub.json("member list")["members"][0]["expires"].is_string());
    alice.start(&(gateway.as_peer(&GATEWAY[..1]) + EVERYTHING));
    let fetch = format!("curl -sS -m 2 --noproxy '*' -o list http://{}/list", WEB[0]);
    wait_for("the lease", || alice.status_of(gateway)["state"] == "established");
    wait_for("the web server", || alice.try_sh(&fetch).code == Some(0));

    hub.ctl("member remove alice").success();
    wait_for("the news", || alice.ctl("status").success().contains("has removed this host"));
    router.ctl("reload").success();
    wait_for("the cut", || !is_admitted(router, &alice));
}
