//! Networks with real daemons: two members behind NATs, and their hub.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};

use hip_testkit::lab::hub::{HUB_ADDRESS, HubTopology, Site};
use hip_testkit::lab::internet::{connect_to, converse};
use hip_testkit::lab::{Host, TIMEOUT, wait_for};
use serde_json::{Value, json};

use crate::name_server::NameServer;
use crate::names::start_with_dns;

fn invite(hub: &Host, flags: &str) -> String {
    hub.ctl(&format!("invite {flags}")).success().trim().into()
}

/// `a` joins into the default group, and `b` with these flags.
fn network(sites: [Site; 2], flags: &str) -> HubTopology {
    let mut net = HubTopology::new(sites);
    net.hub.start("");
    net.hub.ctl(&format!("network create home {HUB_ADDRESS} --name hub")).success();
    for (host, flags) in [&mut net.a, &mut net.b].into_iter().zip(["", flags]) {
        host.start("");
        let token = invite(&net.hub, &format!("--name {} {flags}", host.name));
        assert_eq!(
            host.ctl(&format!("join {token}")).success(),
            format!("Joined home as {}.\n", host.name)
        );
    }
    wait_until_in_step(&net.hub, [&net.a, &net.b]);
    net
}

/// A host with a public address, and that address.
fn public_host(net: &mut HubTopology, name: &str) -> (Host, String) {
    let (site, host) = (net.add_site(Site::Open), Host::new(name));
    net.attach(&host, site, 2);
    let address = host.sh("ip -4 -brief address show eth0");
    (host, address.split_whitespace().last().unwrap().split('/').next().unwrap().into())
}

fn add_second_hub(net: &mut HubTopology) -> Host {
    let (mut spare, address) = public_host(net, "spare");
    spare.start("");
    spare.ctl(&format!("join {} --name spare", invite(&net.hub, ""))).success();
    net.hub.ctl(&format!("network set --hub spare --addresses {address}")).success();
    wait_for("the members", || spare.metric("hipd_clients") == 2);
    spare
}

/// Ends the hub, and starts another machine with a copy of its folder. Gives that and its address.
fn restore_hub_elsewhere(net: &mut HubTopology) -> (Host, String) {
    let (mut new, address) = public_host(net, "restored");
    net.hub.kill();
    net.hub.sh(&format!("cp -a identity.pem* {}", new.path("").display()));
    new.start("");
    (new, address)
}

fn serial(host: &Host) -> u64 {
    host.json("network list")["networks"][0]["serial"].as_u64().unwrap_or(0)
}

fn wait_until_in_step<'a>(hub: &Host, hosts: impl IntoIterator<Item = &'a Host>) {
    hosts.into_iter().for_each(|host| wait_for("the directory", || serial(host) == serial(hub)));
}

fn connect(from: &Host, to: &Host, port: u16) -> Result<[TcpStream; 2], ErrorKind> {
    let listener = to.enter(|| TcpListener::bind(("::", port)).unwrap());
    let near = from.enter(|| TcpStream::connect_timeout(&to.at_hit(port), TIMEOUT));
    Ok([near.map_err(|error| error.kind())?, listener.accept().unwrap().0])
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn members_reach_each_other_through_nats_until_one_is_removed() {
    let mut net = network([Site::PreservingNat, Site::RandomisingNat], "");
    let HubTopology { a, b, hub, .. } = &net;
    assert_eq!(a.status_of(b)["state"], "unassociated");
    let [near, far] = connect(a, b, 22).unwrap();
    converse([&near, &far]);
    let entry = b.status_of(a);
    assert_eq!([&entry["name"], &entry["network"]], ["a", "home"]);
    assert!(a.ctl("hosts").success().contains(&format!("{} b.hip", b.hit)));
    a.ctl("doctor b.home").success();
    for host in [hub, a] {
        let listed = host.json("member list");
        let is_known = |it: &&Value| it["online"] == true && it["version"].is_string();
        assert_eq!(listed["members"].as_array().unwrap().iter().filter(is_known).count(), 3);
    }
    assert_eq!(hub.metric("hipd_network_members_online"), 3);
    a.ctl("invite").fails_with("only hub has the key of home");

    // A reload keeps them, and so does a restart of every host.
    a.ctl("reload").success();
    converse([&near, &far]);
    net.hub.reboot();
    [&mut net.a, &mut net.b].into_iter().for_each(Host::reboot);
    let HubTopology { a, b, hub, .. } = &net;
    wait_for("the members", || hub.metric("hipd_clients") == 2);
    wait_for("the ping", || b.reaches(a));

    hub.ctl("member remove b").success();
    wait_for("the cut", || a.status_of(b).is_null());
    wait_for("the news", || {
        b.ctl("status").success().contains("the operator has removed this host")
    });
    // It knows where the others are, and gets nowhere.
    b.ctl(&format!("peer add hub {} {HUB_ADDRESS} --register relay", hub.hit)).success();
    b.ctl(&format!("peer add a {} --via hub", a.hit)).success();
    wait_for("the refusal", || b.status_of(hub)["registration"]["refusal"].is_string());
    assert_eq!(connect(b, hub, 22).err(), Some(ErrorKind::PermissionDenied));
    b.ctl("connect a").fails_with("not allowed");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn rules_decide_what_a_group_may_open_and_a_hosts_own_allow_narrows_them() {
    let net = network([Site::PreservingNat, Site::PreservingNat], "--groups contractors");
    let HubTopology { a, b, hub, .. } = &net;
    let change = |command: &str| {
        hub.ctl(command).success();
        wait_until_in_step(hub, [&net.a, &net.b]);
    };
    for (from, to) in [(b, a), (a, b), (b, hub)] {
        assert_eq!(connect(from, to, 22).err(), Some(ErrorKind::PermissionDenied));
    }
    b.ctl("doctor a").fails_with("no rule of home lets b open anything on a");

    change("rule add contractors a tcp/22 tcp/80 --expires 2100-01-01");
    assert!(
        b.ctl("rule test b a 22")
            .success()
            .contains("lets contractors open tcp/22, tcp/80 on a until 2100")
    );
    assert_eq!(b.ctl("rule test b a tcp/23").code, Some(1));
    let [near, far] = connect(b, a, 22).unwrap();
    converse([&near, &far]);
    assert_eq!(connect(b, a, 23).err(), Some(ErrorKind::PermissionDenied));
    assert!(b.ctl("doctor a").success().contains("rules refuse all but tcp/22, tcp/80"));

    a.configure("allow = ['tcp/80', 'tcp/23']");
    a.ctl("reload").success();
    let refused = [22, 23, 80].map(|port| connect(b, a, port).is_err());
    assert_eq!(refused, [true, true, false]);
    change("member set b --groups members");
    connect(b, a, 23).unwrap();

    // These NATs let members do without the relay.
    a.configure("");
    a.ctl("reload").success();
    net.wait_for_path("direct");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_hub_with_a_table_of_its_own_is_a_relay_only_while_we_are_in_its_network() {
    let mut net = HubTopology::new([Site::PreservingNat; 2]);
    net.hub.start(&net.a.as_peer(&[]));
    net.a.start(&net.hub.as_peer(&[HUB_ADDRESS]));
    net.hub.ctl(&format!("network create home {HUB_ADDRESS} --name hub")).success();
    net.a.ctl(&format!("join {}", invite(&net.hub, ""))).success();
    wait_for("the registration", || net.hub.metric("hipd_clients") == 1);
    net.a.ctl("leave home").success();
    wait_for("its end", || net.hub.metric("hipd_clients") == 0);
    wait_for("the ping", || net.a.reaches(&net.hub));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_second_hub_relays_while_the_first_is_down() {
    let mut net = network([Site::RandomisingNat, Site::RandomisingNat], "");
    let spare = add_second_hub(&mut net);
    spare.ctl("invite").fails_with("only hub has the key");

    net.hub.kill();
    [&mut net.a, &mut net.b].into_iter().for_each(Host::reboot);
    wait_for("the ping", || net.a.reaches(&net.b));

    net.hub.reboot();
    net.hub.ctl("network set --hub spare --addresses").success();
    wait_for("the end of the relay", || spare.json("status")["serve"] == json!([]));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn images_join_by_themselves_once_the_hub_is_there() {
    let mut net = HubTopology::new([Site::PreservingNat, Site::PreservingNat]);
    net.hub.start("");
    net.hub.ctl(&format!("network create home {HUB_ADDRESS}")).success();
    let token = invite(&net.hub, "--name board --uses 2");
    net.hub.stop();
    for (host, flags) in [&mut net.a, &mut net.b].into_iter().zip(["", "--rootless"]) {
        std::fs::write(host.path("token"), format!("{token}\r\n")).unwrap();
        host.configure("join_token_file = 'token'");
        host.launch(&format!("exec hipd --config hipd.toml {flags}"));
    }
    net.hub.reboot();
    let name =
        |host: &Host| host.json("network list")["networks"][0]["name"].as_str().map(str::to_owned);
    wait_for("the joins", || [&net.a, &net.b].into_iter().all(|host| name(host).is_some()));
    let mut names = [&net.a, &net.b].map(|host| name(host).unwrap());
    names.sort();
    assert_eq!(names, ["board", "board-2"]);
    wait_for("the ping", || net.a.reaches(&net.b));

    net.a.ctl("leave home").success();
    assert_eq!(net.hub.json("network list")["networks"][0]["members"], 2);
    net.a.reboot();
    assert_eq!(net.a.json("status")["peers"], json!([]));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn members_find_a_restored_hub_through_the_second_one() {
    let mut net = network([Site::PreservingNat; 2], "");
    let _spare = add_second_hub(&mut net);
    let (hub, address) = restore_hub_elsewhere(&mut net);
    hub.ctl(&format!("network set --addresses {address}")).success();
    wait_for("the members", || hub.metric("hipd_clients") == 2);
    hub.ctl("member remove b").success();
    wait_for("the cut", || net.a.status_of(&net.b).is_null());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn members_follow_the_name_of_a_restored_hub() {
    let mut net = HubTopology::new([Site::PreservingNat; 2]);
    let server = NameServer::start(&net.internet, "203.0.113.1");
    server.add_address("hub.example.org", 1, HUB_ADDRESS);
    start_with_dns(&mut net.hub, "203.0.113.1", "");
    net.hub.ctl("network create home hub.example.org").success();
    start_with_dns(&mut net.a, "203.0.113.1", "");
    net.a.ctl(&format!("join {}", invite(&net.hub, ""))).success();

    let (hub, address) = restore_hub_elsewhere(&mut net);
    server.remove("hub.example.org");
    server.add_address("hub.example.org", 1, &address);
    wait_for("the member", || net.a.reaches(&net.hub) && hub.metric("hipd_clients") == 1);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_member_has_an_alias_from_its_join_to_its_removal() {
    let mut net = HubTopology::new([Site::PreservingNat; 2]);
    net.hub.start("");
    net.hub.ctl(&format!("network create home {HUB_ADDRESS}")).success();
    for host in [&mut net.a, &mut net.b] {
        host.start("aliases = '198.19.0.0/24'");
        host.ctl(&format!("join {} --name {}", invite(&net.hub, ""), host.name)).success();
    }
    let HubTopology { a, b, hub, .. } = &net;
    wait_until_in_step(hub, [a]);
    let alias = a.status_of(b)["alias"].as_str().unwrap().to_owned();
    assert!(a.ctl("hosts").success().contains(&format!("{alias} b.hip")));
    let listener = b.enter(|| TcpListener::bind("0.0.0.0:0").unwrap());
    let [near, far] = connect_to(a, &listener, &alias).unwrap();
    converse([&near, &far]);

    hub.ctl("member remove b").success();
    wait_until_in_step(hub, [a]);
    assert!(connect_to(a, &listener, &alias).is_none());
}
