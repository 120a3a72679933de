//! Members that offer a LAN or are an exit.

use std::io::{Read, Write};
use std::net::TcpListener;

use hip_testkit::lab::hotspot::POOL;
use hip_testkit::lab::internet::{
    CLIENT, GATEWAY, Internet, WEB, attach, connect_to, converse, seen_as, send_datagram,
};
use hip_testkit::lab::{Host, TIMEOUT, wait_for};
use socket2::SockRef;

const HUB: [&str; 2] = ["192.0.2.2", "2001:db8:d::2"];
const CAMERA: [&str; 2] = ["192.168.7.2", "fd07::2"];

/// The gateway and the client are members of `home`, and the gateway has a camera on its LAN.
struct Site {
    net: Internet,
    hub: Host,
    camera: Host,
}

impl Site {
    fn new(offer: &str) -> Self {
        Self::on(Internet::default(), offer)
    }

    fn on(mut net: Internet, offer: &str) -> Self {
        let mut hub = attach(&net.router, "hub", HUB);
        let camera = attach(&net.gateway, "camera", CAMERA);
        hub.start("");
        hub.ctl(&format!("network create home {} --name hub", HUB[0])).success();
        net.gateway.start(&format!("{POOL}{}", table(offer)));
        net.client.start("");
        [&net.gateway, &net.client].into_iter().for_each(|host| join(&hub, host));
        Self { net, hub, camera }
    }

    fn change(&self, command: &str) {
        change(&self.hub, command, [&self.net.gateway, &self.net.client]);
    }

    /// How many of the client's datagrams to these addresses reach its router in clear.
    fn leaks(&self, addresses: &[&str]) -> u64 {
        let Internet { router, client, .. } = &self.net;
        let arrivals = router.count_arrivals("iifname client udp dport 7");
        addresses.iter().for_each(|address| send_datagram(client, None, address));
        // Whatever has left is ahead of these.
        for hop in ["192.168.1.1", "2001:db8:c::1"] {
            wait_for("the router", || client.reaches_address(hop));
        }
        arrivals()
    }
}

fn table(keys: &str) -> String {
    format!("[[network]]\nname = 'home'\n{keys}\n")
}

fn join(hub: &Host, host: &Host) {
    let token = hub.ctl(&format!("invite --name {}", host.name)).success();
    host.ctl(&format!("join {}", token.trim())).success();
}

fn change<'a>(hub: &Host, command: &str, members: impl IntoIterator<Item = &'a Host>) {
    hub.ctl(command).success();
    let own = &hub.json("network list")["networks"][0];
    for host in members {
        wait_for("the directory", || {
            let list = host.json("network list");
            let mut all = list["networks"].as_array().unwrap().iter();
            all.any(|it| it["signer"] == own["signer"] && it["serial"] == own["serial"])
        });
    }
}

fn reload(host: &Host, config: &str) {
    host.configure(config);
    host.ctl("reload").success();
}

fn wait_for_lease(client: &Host, gateway: &Host) {
    client.ctl(&format!("connect {}", gateway.name)).success();
    wait_for("the lease", || client.status_of(gateway)["leased_from"][0].is_string());
}

#[track_caller]
fn assert_warns(host: &Host, text: &str) {
    let status = host.ctl("status").success();
    assert!(status.contains(text), "{status}");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_lan_is_reached_only_as_far_as_its_host_the_operator_and_the_rules_agree() {
    let site = Site::new("offer = ['192.168.7.0/24', 'fd07::/64']");
    let Site { net: Internet { gateway, client, .. }, hub, camera } = &site;
    let printer = attach(gateway, "printer", ["192.168.8.2", "fd08::2"]);
    assert_warns(gateway, "the offer of 192.168.7.0/24 to home waits");

    // The default rule opens no LAN.
    site.change("member set gateway --routes 192.168.7.0/24,fd07::/64,192.168.8.0/24");
    assert_warns(gateway, "home routes 192.168.8.0/24 to this host, which forwards nothing");
    assert_eq!(seen_as(client, camera, CAMERA[0]), None);
    hub.ctl("member set hub --routes 192.168.0.0/16").fails_with("of gateway");
    client.ctl("member set client --routes 10.1.0.0/24").fails_with("only hub has the key");

    let listener = camera.enter(|| TcpListener::bind("[::]:80").unwrap());
    site.change("rule add client gateway 'tcp/80 to 192.168.7.2'");
    assert_eq!(client.status_of(gateway)["state"], "unassociated");
    let [near, far] = connect_to(client, &listener, CAMERA[0]).unwrap();
    converse([&near, &far]);
    assert_eq!(seen_as(client, camera, CAMERA[0]), None);
    client.ctl("rule test client gateway 'tcp/80 to 192.168.7.2'").success();
    for port in ["tcp/81 to 192.168.7.2", "tcp/80 to 192.168.7.3", "any to internet"] {
        assert_eq!(client.ctl(&format!("rule test client gateway '{port}'")).code, Some(1));
    }

    site.change("rule add members gateway 'any to lan'");
    assert_eq!(seen_as(client, camera, CAMERA[0]).unwrap(), "192.168.7.1");
    assert_eq!(seen_as(client, camera, CAMERA[1]).unwrap(), "fd07::1");
    assert_eq!(seen_as(client, &printer, "192.168.8.2"), None);
    assert_eq!(seen_as(client, gateway, "192.168.7.1"), None);
    client.ctl("doctor gateway").fails_with("does not forward our packets to 192.168.8.0/24");

    let offer = table("offer = '192.168.7.0/24'");
    reload(gateway, &format!("allow = 'tcp/80 to lan'\n{POOL}{offer}"));
    assert_eq!(seen_as(client, camera, CAMERA[0]), None);
    converse([&near, &far]);
    reload(gateway, POOL);
    wait_for("the lease's end", || client.status_of(gateway)["leased_from"][0].is_null());
    assert!(!client.reaches_address(CAMERA[0]));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_members_lan_is_blocked_until_the_route_or_the_membership_goes() {
    let mut site = Site::new("offer = '192.168.7.0/24'");
    assert_eq!(site.leaks(&CAMERA), 2);
    site.change("member set gateway --routes 192.168.7.0/24,fd07::/64");
    assert_eq!(site.leaks(&CAMERA), 0, "without a rule");
    site.change("rule add members gateway 'any to lan'");
    wait_for("the camera", || site.net.client.reaches_address(CAMERA[0]));
    site.net.client.stop();
    assert_eq!(site.leaks(&CAMERA), 0, "stopped");
    site.net.client.ctl("cleanup").success();
    assert_eq!(site.leaks(&CAMERA), 2);
    site.net.client.sh("hipd block --config hipd.toml");
    assert_eq!(site.leaks(&CAMERA), 0, "at boot");
    site.net.client.ctl("cleanup").success();
    site.net.client.configure("aliases = ['198.19");
    site.net.client.try_sh("hipd block --config hipd.toml").fails_with("hipd.toml:3");
    assert_eq!(site.leaks(&CAMERA), 0, "at boot, with an error in the config");

    // Nor does an uplink that comes to have those addresses take them.
    site.net.client.sh("ip address add 192.168.7.77/24 dev eth0");
    site.net.client.start("");
    wait_for("the camera", || site.net.client.reaches_address(CAMERA[0]));
    site.net.client.sh("ip address del 192.168.7.77/24 dev eth0");

    site.change("member set gateway --routes 192.168.7.0/24");
    assert_eq!([site.leaks(&CAMERA[..1]), site.leaks(&CAMERA[1..])], [0, 1]);
    site.hub.ctl("member remove client").success();
    wait_for("the release", || site.leaks(&CAMERA) == 2);
    assert!(!site.net.client.path("identity.pem.routes").exists());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_directory_takes_no_addresses_that_are_public_or_anothers() {
    let site = Site::new("offer = '192.168.7.0/24'");
    let Site { net: Internet { gateway, client, web, router }, camera, .. } = &site;
    let peer = format!("{}routes = '10.5.0.0/16'\npersistent = false\n", camera.as_peer(&[]));
    reload(client, &peer);
    site.change("rule add members gateway 'any to lan'");
    let others = format!("192.168.1.0/25,10.5.5.0/24,{}", WEB[0]);
    site.change(&format!("member set gateway --routes 192.168.7.0/24,{others}"));
    let routes = || client.status_of(gateway)["routes"].to_string();
    assert_eq!(routes(), r#"["192.168.7.0/24"]"#);
    for cause in ["this host had such a network", "a peer's `routes`", "it is public"] {
        assert_warns(client, cause);
    }
    assert_eq!(seen_as(client, web, WEB[0]).unwrap(), CLIENT[0]);

    // Its LAN is still its own after it has been away.
    client.sh("ip address del 192.168.1.2/24 dev eth0");
    client.ctl("reload").success();
    client.sh("ip address add 192.168.1.2/24 dev eth0; ip route add default via 192.168.1.1");
    assert_eq!(routes(), r#"["192.168.7.0/24"]"#);

    // A second network can neither take the route nor use the offer.
    let mut office = attach(router, "office", ["198.18.0.2", "2001:db8:e::2"]);
    office.start("");
    office.ctl("network create work 198.18.0.2 --name office").success();
    [client, gateway].into_iter().for_each(|host| join(&office, host));
    change(&office, "rule add members members 'any to lan'", [client, gateway]);
    change(&office, "member set office --routes 192.168.7.0/25", [client]);
    assert_warns(
        client,
        "192.168.7.0/25 of work is not used: it overlaps a route of another network",
    );
    wait_for("the camera", || client.reaches_address(CAMERA[0]));
    office.ctl("member set office --routes").success();
    change(&office, "member set gateway --routes 192.168.7.0/24", [gateway]);
    assert_warns(gateway, "work routes 192.168.7.0/24 to this host, which forwards nothing");
    office.ctl("doctor gateway").fails_with("does not forward our packets");

    reload(client, &format!("{peer}{}", table(&format!("accept_routes = '{}'", WEB[0]))));
    assert!(routes().contains(WEB[0]));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_exit_carries_only_the_members_that_choose_it_and_that_a_rule_allows() {
    let mut site = Site::new("offer = 'internet'");
    site.change("member set gateway --routes internet");
    reload(&site.net.client, &table("exit = 'gateway'"));
    assert_warns(&site.net.client, "no rule lets this host reach the Internet");
    assert_eq!(site.leaks(&WEB), 0);

    site.change("rule add members gateway 'any to internet'");
    let Site { net: Internet { gateway, client, web, .. }, hub, camera } = &site;
    wait_for_lease(client, gateway);
    assert_eq!(WEB.map(|address| seen_as(client, web, address).unwrap()), GATEWAY);
    assert_eq!(seen_as(hub, web, WEB[0]).unwrap(), HUB[0]);
    assert_eq!(seen_as(client, camera, CAMERA[0]), None);
    assert_eq!(seen_as(client, gateway, GATEWAY[0]), None);
    client.ping(hub);

    // The exit remembers the lease, and the client takes it again.
    let lease = site.net.client.status_of(&site.net.gateway)["leased_from"][0].clone();
    site.net.client.ctl("close gateway").success();
    site.net.gateway.stop();
    site.net.gateway.reboot();
    let stored = site.net.gateway.sh("cat identity.pem.leases");
    assert!(stored.contains(lease.as_str().unwrap()), "{stored}");
    let Internet { gateway, client, .. } = &site.net;
    wait_for("the lease", || gateway.status_of(client)["leased_to"][0] == lease);
    wait_for("the exit", || client.reaches_address(WEB[0]));

    site.net.client.stop();
    assert_eq!(site.leaks(&WEB), 0, "stopped");
    site.net.client.reboot();
    wait_for("the exit", || site.net.client.reaches_address(WEB[0]));
    site.change("member set gateway --routes");
    assert_eq!(site.leaks(&WEB), 0, "without the exit");
    site.change("member set gateway --routes internet");
    wait_for("the exit", || site.net.client.reaches_address(WEB[0]));
    reload(&site.net.client, "");
    assert_eq!(seen_as(&site.net.client, &site.net.web, WEB[0]).unwrap(), CLIENT[0]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn nothing_leaves_in_clear_as_routes_pass_between_peers_and_members() {
    let site = Site::new("offer = ['192.168.7.0/24', 'internet']");
    site.change("member set gateway --routes 192.168.7.0/24,internet");
    let Site { net: Internet { client, router, .. }, camera, .. } = &site;
    let peer = |routes| format!("{}routes = '{routes}'\npersistent = false\n", camera.as_peer(&[]));
    reload(client, &peer("192.168.7.200/32"));
    assert_eq!(site.leaks(&CAMERA[..1]), 0);

    reload(client, &peer("0.0.0.0/0"));
    let arrivals = router.count_arrivals("iifname client udp dport 7");
    std::thread::scope(|scope| {
        let reloading = scope.spawn(|| reload(client, &table("exit = 'gateway'")));
        while !reloading.is_finished() {
            send_datagram(client, None, WEB[0]);
        }
    });
    wait_for("the router", || client.reaches_address("192.168.1.1"));
    assert_eq!(arrivals(), 0);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn two_sites_with_the_clients_own_addresses_are_reached_through_mapped_prefixes() {
    let net = Internet::default();
    let hook = "type nat hook postrouting priority 100";
    net.router
        .nft(&format!("table ip t {{ chain nat {{ {hook}; iifname client masquerade; }}; }}"));
    let site =
        Site::on(net, "offer = ['192.168.1.0/24 as 10.201.1.0/24', 'fd01::/64 as fd20:1::/64']");
    let Site { net: Internet { gateway, client, router, .. }, hub, .. } = &site;
    let mut second = attach(router, "second", ["198.18.0.2", "2001:db8:e::2"]);
    second.start(&format!("{POOL}{}", table("offer = '192.168.1.0/24 as 10.201.2.0/24'")));
    join(hub, &second);
    let devices = [gateway, &second].map(|host| attach(host, "device", ["192.168.1.2", "fd01::2"]));
    for command in [
        "member set gateway --routes 10.201.1.0/24,fd20:1::/64",
        "member set second --routes 10.201.2.0/24",
        "rule add client members 'any to lan'",
    ] {
        change(hub, command, [gateway, client, &second]);
    }
    for (host, device, lan) in
        [(gateway, &devices[0], "10.201.1"), (&second, &devices[1], "10.201.2")]
    {
        wait_for_lease(client, host);
        assert_eq!(seen_as(client, device, &format!("{lan}.2")).unwrap(), "192.168.1.1");
        assert_eq!(seen_as(client, host, &format!("{lan}.1")), None, "the member is not its LAN");
    }
    assert_eq!(seen_as(client, &devices[0], "fd20:1::2").unwrap(), "fd01::1");
    assert_eq!(seen_as(client, router, "192.168.1.1").unwrap(), CLIENT[0]);

    // What the gateway does not track, it does not translate, and must not pass on.
    let hook = "type filter hook prerouting priority -400";
    gateway.nft(&format!("table ip t {{ chain raw {{ {hook}; udp dport 7 notrack; }}; }}"));
    let in_clear = router.count_arrivals("ip daddr 10.201.1.2");
    send_datagram(client, None, "10.201.1.2");
    assert!(seen_as(client, &devices[0], "10.201.1.2").is_some());
    assert_eq!(in_clear(), 0);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_rootless_member_reaches_a_lan_and_an_exit_through_socks() {
    let mut site = Site::new("offer = ['192.168.7.0/24', 'internet']");
    site.change("member set gateway --routes 192.168.7.0/24,internet");
    site.change("rule add members gateway 'any to lan' 'tcp/80 to internet'");
    let Site { net: Internet { client, web, .. }, camera, .. } = &mut site;
    client.stop();
    client.ctl("cleanup").success();
    client.configure(&format!("socks = '127.0.0.1:1080'\n{}", table("exit = 'gateway'")));
    client.launch("exec hipd --rootless --config hipd.toml");
    for (server, address, source) in [(camera, CAMERA[0], "192.168.7.1"), (web, WEB[0], GATEWAY[0])]
    {
        let listener = server.enter(|| TcpListener::bind("0.0.0.0:80").unwrap());
        SockRef::from(&listener).set_read_timeout(Some(TIMEOUT)).unwrap();
        let curl = client.spawn(&format!("exec curl -sSN -x socks5://127.0.0.1:1080 {address}"));
        let (mut stream, from) = listener.accept().unwrap();
        assert_eq!(from.ip().to_string(), source);
        stream.read_exact(&mut [0]).unwrap();
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nready\n").unwrap();
        curl.wait_for_output("ready\n");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn commands_make_an_offer_and_choose_an_exit_that_works() {
    let site = Site::new("");
    let Site { net: Internet { gateway, client, web, .. }, camera, .. } = &site;
    reload(gateway, "# Mine.\n");
    gateway.ctl("network offer 192.168.7.0/33").fails_with("192.168.7.0/33");
    let offered = gateway.ctl("network offer '192.168.7.0/24 as 10.201.7.0/24' internet").success();
    assert!(offered.contains("member set gateway --routes 10.201.7.0/24,internet"), "{offered}");
    assert!(gateway.sh("cat hipd.toml").contains("# Mine."));

    client.ctl("network exit gateway").fails_with("no approved route");
    site.change("member set gateway --routes 10.201.7.0/24,internet");
    client.ctl("network exit gateway").fails_with("no rule of home");
    assert_eq!(seen_as(client, web, WEB[0]).unwrap(), CLIENT[0]);
    site.change("rule add members gateway 'any to lan' 'any to internet'");
    client.ctl("network exit gateway").success();
    wait_for_lease(client, gateway);
    assert_eq!(seen_as(client, web, WEB[0]).unwrap(), GATEWAY[0]);
    assert_eq!(seen_as(client, camera, "10.201.7.2").unwrap(), "192.168.7.1");

    client.ctl("network exit").success();
    assert_eq!(seen_as(client, web, WEB[0]).unwrap(), CLIENT[0]);
    gateway.ctl("network offer").success();
    wait_for("the offer's end", || !client.reaches_address("10.201.7.2"));
}
