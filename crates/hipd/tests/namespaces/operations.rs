//! Life on a real machine: NATs, reloads, odd clocks and long silences.

use std::fs;
use std::net::TcpListener;

use hip_testkit::lab::{Capture, Host, Transfer, cable, two_hosts, two_peers, wait_for};
use serde_json::json;

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_persistent_board_behind_a_nat_stays_reachable_from_its_server() {
    let (mut board, nat, mut server) = (Host::new("board"), Host::new("nat"), Host::new("server"));
    cable((&board, "eth0", &["192.168.1.2/24"]), (&nat, "lan", &["192.168.1.1/24"]));
    cable((&nat, "wan", &["192.0.2.1/24"]), (&server, "eth0", &["192.0.2.2/24"]));
    board.sh("ip route add default via 192.168.1.1");
    nat.sysctl("ipv4/ip_forward", "1");
    nat.sh("nft 'add table ip t; add chain ip t c { type nat hook postrouting priority 100; }; add rule ip t c oifname wan masquerade random'");

    board.start(&format!("{}persistent = true\nkeepalive = '1s'", server.as_peer(&["192.0.2.2"])));
    board.wait_for_state(&server, "e-failed");
    server.start(&board.as_peer(&[]));
    for restart in [Host::kill, Host::stop] {
        server.wait_for_state(&board, "established");
        server.ping(&board);
        let capture = Capture::start(&nat, "wan");
        wait_for("two keepalives", || {
            capture.packets().iter().filter(|packet| packet.payload.len() == 36).count() >= 2
        });
        restart(&mut server);
        server.reboot();
    }
    server.wait_for_state(&board, "established");
    server.ping(&board);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_host_answers_from_the_address_that_was_contacted() {
    for (second, prefix, transport) in
        [("192.0.2.3", 24, "udp"), ("192.0.2.3", 24, "raw"), ("2001:db8::f:3", 64, "udp")]
    {
        let (mut a, mut b) = two_hosts();
        b.sh(&format!("ip address add {second}/{prefix} dev eth0"));
        a.start(&format!("{}transport = '{transport}'", b.as_peer(&[second])));
        b.start(&a.as_peer(&[]));
        let capture = Capture::start(&a, "eth0");
        a.ping(&b);
        let from_b = || {
            capture
                .packets()
                .into_iter()
                .filter(|packet| packet.path.local.unwrap().to_string().ends_with('1'))
        };
        wait_for("R1, R2 and the reply", || from_b().count() >= 3);
        assert!(from_b().take(3).all(|packet| packet.path.remote.ip().to_string() == second));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_hit_can_be_bound_as_soon_as_the_daemon_is_ready_with_no_uplink() {
    let mut host = Host::new("a");
    host.sysctl("ipv6/conf/default/accept_dad", "1");
    for _ in 0..10 {
        host.start("listen = ['192.0.2.1', '2001:db8::1']");
        host.enter(|| TcpListener::bind(host.at_hit(0))).unwrap();
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn reloads_during_a_transfer_apply_only_the_difference() {
    let (a, b) = two_peers("");
    let transfer = Transfer::start(&a, &b);
    let spi = b.status_of(&a)["inbound_spi"].clone();
    let crowd: String = (1..=25_000)
        .map(|peer| format!("[[peer]]\nname = 'p{peer}'\nhit = '2001:22::{peer:x}'\n"))
        .collect();
    b.configure(&format!("{}{crowd}", a.as_peer(&["192.0.2.1"])));
    assert_eq!(b.json("reload")["added"].as_array().unwrap().len(), 25_000);
    b.ctl("peer set a --keepalive 20s --addresses 192.0.2.9").success();
    b.ctl("peer remove p7").success();
    assert_eq!(b.json("status")["peers"].as_array().unwrap().len(), 25_000);

    b.configure("accept = 'nobody'");
    b.ctl("reload").fails_with("hipd.toml:3: accept");
    transfer.advance();
    b.configure(&format!("port = 7\nmtu = 1300\n{}", a.as_peer(&["192.0.2.1"])));
    assert_eq!(b.json("reload")["needs_restart"], json!(["port"]));
    assert!(b.sh("ip link show hip0").contains("mtu 1300"));
    transfer.advance();
    assert_eq!(b.status_of(&a)["inbound_spi"], spi);
    transfer.finish();

    // With CLOSE lost, the removed peer goes on sending.
    a.sh("nft 'add table inet t; add chain inet t c { type filter hook input priority 0; }; add rule inet t c udp dport 10500 drop'");
    let flood = a.spawn(&format!("exec ping -i 0.01 -w 60 {}", b.hit));
    b.ctl("peer remove a").success();
    let received = b.metric("data_packets_total{direction=\"rx\"");
    wait_for("more of its packets", || b.metric("unknown_spi") > 5);
    assert_eq!(b.metric("data_packets_total{direction=\"rx\""), received);
    drop(flood);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_wall_clock_that_starts_in_1970_and_jumps_changes_nothing() {
    let (mut a, mut b) = two_hosts();
    b.start(&a.as_peer(&[]));
    a.configure(&b.as_peer(&["192.0.2.2"]));
    let set_clock =
        |a: &Host, date: &str| a.sh(&format!("echo '{date} 00:00:10' > next; mv next date"));
    set_clock(&a, "1970-01-02");
    a.launch(
        "export LD_PRELOAD=\"$(ls /usr/lib/*/faketime/libfaketimeMT.so.1)\" FAKETIME_TIMESTAMP_FILE=$PWD/date \
         FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1; exec hipd --config hipd.toml",
    );
    a.ping(&b);
    let before = a.status_of(&b);
    set_clock(&a, "2036-06-01");
    a.ping(&b);
    a.ctl("reload").success();
    let after = a.status_of(&b);
    assert!(
        after["inbound_spi"] == before["inbound_spi"]
            && after["rekey_in_seconds"].as_u64() > Some(3000)
    );
    assert!(["1970-01-0", "2036-0"].iter().all(|date| a.daemon().output().contains(date)));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_idle_daemon_on_a_read_only_root_sleeps_with_no_tick() {
    let (mut a, mut b) = two_hosts();
    b.start(&a.as_peer(&[]));
    a.configure(&format!("{}keepalive = 'off'", b.as_peer(&["192.0.2.2"])));
    a.launch(
        "mkdir run; exec unshare -m sh -ec 'mount --bind run run; mount -o remount,bind,ro \"$(findmnt -no target -T .)\"
         if touch written; then exit 1; fi; exec hipd --config hipd.toml'",
    );
    a.ping(&b);

    // A thread in epoll shows its timeout as the fourth argument, and a timer what it has left.
    let process = format!("/proc/{}", a.daemon().id());
    let read_all = |folder: &str, file: &str| -> Vec<String> {
        let entries = fs::read_dir(format!("{process}/{folder}")).unwrap();
        entries
            .filter_map(|entry| {
                fs::read_to_string(format!("{}{file}", entry.unwrap().path().display())).ok()
            })
            .collect()
    };
    let sleeps_for_ever =
        |call: &String| call.split(' ').nth(4).is_some_and(|timeout| timeout.ends_with("ffffffff"));
    wait_for("every thread to sleep with no timeout", || {
        read_all("task", "/syscall").iter().all(sleeps_for_ever)
    });
    let seconds_left =
        |info: &String| info.split("it_value: (").nth(1)?.split(',').next()?.parse::<u64>().ok();
    wait_for("every timer to be far off", || {
        let timers: Vec<u64> = read_all("fdinfo", "").iter().filter_map(seconds_left).collect();
        !timers.is_empty() && timers.iter().all(|&seconds| seconds > 800)
    });
}
