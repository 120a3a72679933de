//! The commands for networks, with a real hub and real members.

use std::net::UdpSocket;

use hip_testkit::lab::{Host, wait_for};

fn create_network(hub: &Host) {
    hub.ctl(&format!("network create home {} --name hub", hub.loopback.unwrap())).success();
}

fn invite(hub: &Host, flags: &str) -> String {
    hub.ctl(&format!("invite {flags}")).success().trim().into()
}

#[test]
fn a_token_is_in_no_debug_log() {
    let [mut hub, mut typed, mut image] = ["hub", "typed", "image"].map(Host::on_loopback);
    let start = |host: &mut Host, config| {
        host.configure(config);
        host.launch("exec hipd --config hipd.toml --log-level debug");
        // Only that level logs a malformed packet.
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(&[0; 44], host.loopback.unwrap()).unwrap();
        host.daemon().wait_for_output("dropped a HIP packet");
    };
    start(&mut hub, "relay_ports = '10610-10617'");
    create_network(&hub);
    let [token, revoked] = ["--name board --uses 2", "--name late"].map(|it| invite(&hub, it));
    let list = hub.json("invite list");
    let late = list["invitations"].as_array().unwrap().iter().find(|it| it["name"] == "late");
    hub.ctl(&format!("invite revoke {}", late.unwrap()["id"])).success();

    start(&mut typed, "");
    typed.ctl(&format!("join {}", &token[..token.len() - 1])).fails_with("cut short");
    typed.ctl(&format!("join {revoked}")).fails_with("revoked");
    typed.ctl(&format!("join {token}")).success();
    std::fs::write(image.path("token"), &token).unwrap();
    start(&mut image, "join_token_file = 'token'");
    wait_for("the join", || image.json("network list")["networks"][0]["name"] == "board-2");

    for host in [&mut typed, &mut image, &mut hub] {
        let path = host.daemon().log();
        host.stop();
        let log = std::fs::read_to_string(path).unwrap().to_lowercase();
        // The secret is just ahead of the checksum.
        for secret in [&token, &revoked].map(|it| &it[it.len() - 30..it.len() - 10]) {
            assert!(!log.contains(secret), "{log}");
        }
    }
}

#[test]
fn an_operator_invites_renames_and_closes_a_network_from_the_command_line() {
    let mut hosts = ["hub", "a", "b", "c"].map(Host::on_loopback);
    hosts[0].start("relay_ports = '10620-10627'");
    hosts[1..].iter_mut().for_each(|host| host.start(""));
    let [hub, a, b, c] = &hosts;
    create_network(hub);

    // A script gets the token alone.
    let invited = hub.ctl("invite --name a");
    assert_eq!((invited.stdout.lines().count(), &*invited.stderr), (1, ""));
    std::fs::write(a.path("token"), invited.success()).unwrap();
    assert_eq!(a.ctl("join - <token").success(), "Joined home as a.\n");

    let token = invite(hub, "--name b");
    let pieces = [&token[..3], &token[3..50], &token[50..]].join(" ");
    assert_eq!(b.ctl(&format!("join {pieces}")).success(), "Joined home as b.\n");

    let token = invite(hub, "--name spare --uses 5");
    let row = |name: &str| -> Vec<String> {
        let list = hub.ctl("invite list").success();
        let line = list.lines().find(|line| line.contains(&format!(" {name} "))).unwrap();
        line.split_whitespace().map(Into::into).collect()
    };
    assert_eq!(row("a")[1..6], ["used", "up", "a", "members", "0"]);
    assert_eq!(row("spare")[1..5], ["open", "spare", "members", "5"]);
    hub.ctl(&format!("invite revoke {}", row("spare")[0])).success();
    assert_eq!(row("spare")[1], "revoked");
    c.ctl(&format!("join {token}")).fails_with("the token has been revoked");
    hub.ctl("invite revoke nothing").fails_with("no invitation has that ID");

    let screen = hub.sh("script -qec 'hipctl --config hipd.toml invite --name c' /dev/null");
    let pasted = screen.lines().find_map(|line| line.trim().strip_prefix("sudo hipctl "));
    assert_eq!(c.ctl(pasted.expect(&screen)).success(), "Joined home as c.\n");

    assert_eq!(hub.ctl("member set b --name printer").success(), "printer is in members.\n");
    wait_for("the name", || a.ctl("hosts").success().contains(&format!("{} printer.hip", b.hit)));
    hub.ctl("member set a --name printer").fails_with("has the name printer");

    let metric =
        |host: &Host, name| host.metric(&format!("hipd_network_{name}{{network=\"home\"}}"));
    let serial = metric(hub, "serial");
    a.ctl("rule test a printer tcp/22").success();
    assert_eq!(hub.ctl("rule remove 1").success(), "Removed rule 1.\n");
    assert_eq!(metric(hub, "serial"), serial + 1);
    wait_for("the directory", || metric(a, "serial") == serial + 1);
    assert!(a.ctl("rule test a printer tcp/22").stdout.starts_with("Denied"));
    assert!(a.ctl("rule list").success().starts_with("No rules"));

    for host in [hub, a] {
        assert_eq!(metric(host, "members"), 4);
        assert_eq!(metric(host, "seconds_left").div_ceil(86_400), 30);
    }
    wait_for("the members", || metric(hub, "members_online") == 4);
    hosts[3].stop();
    wait_for("the absence", || metric(&hosts[0], "members_online") == 3);
}
