use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;

use hip_testkit::lab::{Host, wait_for};
use hip_testkit::vectors;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::two_peers;

#[test]
fn connect_rekey_and_close_return_when_they_have_happened() {
    let (a, b) = two_peers("keylog = 'keys.jsonl'");
    let idle = a.status_of(&b);
    assert_eq!(
        json!([idle["state"], idle["remote"], idle["path"], idle["esp_suite"]]),
        json!(["unassociated", null, null, null])
    );
    a.ctl("rekey b").fails_with("not connected");

    assert_eq!(a.json("connect B")["stages"].as_array().unwrap().len(), 3);
    assert_eq!(a.json(&format!("connect {}", b.hit))["already_connected"], true);
    let up = a.status_of(&b);
    let expected = json!(["b", "established", b.loopback, "direct", "aes128-gcm", 0, null]);
    assert_eq!(
        json!([
            up["name"],
            up["state"],
            up["remote"],
            up["path"],
            up["esp_suite"],
            up["tx_bytes"],
            up["last_error"]
        ]),
        expected
    );
    b.wait_for_state(&a, "established");

    assert_eq!(b.json("rekey a --no-dh")["new_dh"], false);
    assert_eq!(a.json("rekey b")["new_dh"], true);
    assert_ne!(a.status_of(&b)["inbound_spi"], up["inbound_spi"]);
    assert_eq!(a.json("close b")["was_connected"], true);
    assert_eq!(b.status_of(&a)["state"], "closed");
    a.ctl("connect nobody").fails_with("there is no peer");

    let keylog = fs::read_to_string(b.path("keys.jsonl")).unwrap();
    assert_eq!(keylog, fs::read_to_string(a.path("keys.jsonl")).unwrap());
    // Of Diffie-Hellman, and then of SHA-384 for the KEM and for the rekey.
    assert_eq!(keylog.lines().count(), 3);
    let entries = keylog.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    for (entry, len) in entries.zip([32, 48, 48]) {
        assert_eq!(
            (vectors::hit(&entry["initiator"]), vectors::hit(&entry["responder"])),
            (a.hit, b.hit)
        );
        assert_eq!(vectors::bytes(&entry["kij"]).len(), len);
        assert!(!b.daemon().output().contains(entry["kij"].as_str().unwrap()));
    }
    assert!(
        b.daemon().output().contains("KEY LOG IS ON")
            && b.ctl("status").success().contains("KEY LOG IS ON")
    );
}

#[test]
fn a_stranger_is_refused_listed_and_then_added() {
    let (mut a, mut b) = (Host::on_loopback("a"), Host::on_loopback("b"));
    a.start(&b.as_peer(&[]));
    b.start("");
    a.ctl("connect b").fails_with("failed at i2-sent: not allowed");
    assert_eq!(a.status_of(&b)["state"], "e-failed");
    assert_eq!(b.json("status")["refused"][0]["hit"], a.hit.to_string());

    b.ctl(&format!("peer add self {}", b.hit)).fails_with("own HIT");
    b.ctl(&format!("peer add a {}", a.hit)).success();
    b.ctl("connect a").fails_with("no address is known");
    a.ctl("connect b").success();
    assert_eq!(
        (&b.json("status")["refused"], &a.status_of(&b)["last_error"]),
        (&json!([]), &Value::Null)
    );
}

#[test]
fn a_guest_has_no_name_and_is_forgotten() {
    let (mut a, mut b) = (Host::on_loopback("a"), Host::on_loopback("b"));
    a.start(&b.as_peer(&[]));
    b.start("accept = 'any'");
    a.ctl("connect b").success();
    b.wait_for_state(&a, "established");
    assert_eq!(b.status_of(&a)["name"], Value::Null);
    b.ctl(&format!("close {}", a.hit)).success();
    assert_eq!(b.json("status")["peers"], json!([]));
}

#[test]
fn sighup_reloads_sigterm_closes_and_events_tell() {
    let (a, mut b) = two_peers("");
    let events = a.spawn("exec hipctl --config hipd.toml events --json");
    wait_for("the subscription", || {
        a.daemon().signal(Signal::SIGHUP);
        events.output().contains("\"reloaded\"")
    });
    a.ctl("connect b").success();
    b.stop();
    events.wait_for_output(r#""event":"closed","name":"b""#);
    assert!(events.output().contains(r#""event":"established","name":"b""#));
}

#[test]
fn events_go_on_across_a_restart_and_miss_nothing_of_the_new_start() {
    let (mut a, b) = two_peers("");
    let events = a.spawn("exec hipctl --config hipd.toml events --json");
    wait_for("the subscription", || {
        a.daemon().signal(Signal::SIGHUP);
        events.output().contains("\"reloaded\"")
    });
    let kinds = || -> Vec<String> {
        let output = events.output();
        let all = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let all = all.map(|event| event["event"].as_str().unwrap().to_owned());
        all.filter(|kind| kind != "reloaded" && kind != "connecting").collect()
    };
    a.stop();
    a.configure(&format!("{}persistent = true", b.as_peer(&[])));
    events.wait_for_output("disconnected");
    events.signal(Signal::SIGSTOP);
    a.reboot();
    a.wait_for_state(&b, "established");
    events.signal(Signal::SIGCONT);
    events.wait_for_output("established");
    a.kill();
    wait_for("the second end", || kinds().len() == 4);
    assert_eq!(kinds(), ["disconnected", "reconnected", "established", "disconnected"]);
}

#[test]
fn a_peer_is_found_by_name_and_a_bad_name_is_explained() {
    let (mut a, mut b) = (Host::on_loopback("a"), Host::on_loopback("b"));
    b.loopback = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().ok();
    b.start(&a.as_peer(&[]));
    a.start("");
    // A zone that does not exist fails in the resolver without asking any server.
    a.ctl(&format!("peer add b {} fe80::1%absent", b.hit)).success();
    a.ctl("connect b").fails_with("cannot resolve fe80::1%absent");
    a.ctl(&format!("peer set b --addresses localhost:{}", b.loopback.unwrap().port())).success();
    a.ctl("connect b").success();
}

#[test]
fn bad_packets_are_counted_by_reason_and_served_to_prometheus() {
    let (a, b) = two_peers("");
    let metrics = TcpListener::bind((a.loopback.unwrap().ip(), 0)).unwrap().local_addr().unwrap();
    a.configure(&format!("metrics = '{metrics}'\n{}", b.as_peer(&[])));
    a.ctl("reload").success();
    a.ctl("connect b").success();
    let before = a.status_of(&b);

    let spi = (before["inbound_spi"].as_u64().unwrap() as u32).to_be_bytes();
    let foreign_i1 = vectors::load(&["ref-p256"]).remove(0).packets.remove(0).payload;
    let packets = [
        (vec![0; 20], "control\",reason=\"malformed"),
        (foreign_i1, "control\",reason=\"wrong_hit"),
        (vec![1; 40], "inbound\",reason=\"unknown_spi"),
        ([&spi[..], &[1; 36]].concat(), "inbound\",reason=\"bad_icv"),
        (spi.to_vec(), "inbound\",reason=\"malformed"),
    ];
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for (packet, labels) in packets {
        socket.send_to(&packet, a.loopback.unwrap()).unwrap();
        wait_for(labels, || a.metric(labels) == 1);
    }
    assert_eq!(a.status_of(&b)["inbound_spi"], before["inbound_spi"]);

    let _stalled = [(); 40].map(|()| TcpStream::connect(metrics).unwrap());
    let (mut scraper, mut response) = (TcpStream::connect(metrics).unwrap(), String::new());
    scraper.write_all(b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    scraper.read_to_string(&mut response).unwrap();
    assert!(
        response.starts_with("HTTP/1.1 200") && response.contains("\nhipd_peer_up{peer=\"b\"} 1\n"),
        "{response}"
    );
    let series = |text: &str| -> Vec<String> {
        text.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.into())).collect()
    };
    let (_, body) = response.split_once("\r\n\r\n").unwrap();
    assert_eq!(series(body), series(&a.ctl("metrics").success()));
}

#[test]
fn a_client_that_talks_nonsense_or_nothing_blocks_no_other() {
    let (a, _b) = two_peers("");
    let _silent = [(); 100].map(|()| UnixStream::connect(a.path("run/hipd.sock")).unwrap());
    let (mut babbler, mut answer) =
        (UnixStream::connect(a.path("run/hipd.sock")).unwrap(), String::new());
    babbler.write_all(b"\xff{]\n").unwrap();
    babbler.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("not understood"));
    a.ctl("connect b").success();
}

#[test]
fn one_client_too_many_is_told_so() {
    let (a, _b) = two_peers("");
    let follow = || {
        let mut stream = UnixStream::connect(a.path("run/hipd.sock")).unwrap();
        stream.write_all(b"{\"verb\":\"events\"}\n").ok();
        stream
    };
    let mut followers = Vec::new();
    wait_for("the refusal", || {
        followers.push(follow());
        followers.len() >= 64 && a.ctl("status").stderr.contains("already has 64 clients")
    });
    drop(followers);
    wait_for("room for a client", || a.ctl("status").code == Some(0));
}

#[test]
fn odd_text_reaches_the_log_and_the_events_as_escapes() {
    let (a, _b) = two_peers("");
    let events = a.spawn("exec hipctl --config hipd.toml events");
    a.configure(r#"keylog = "hipd.toml/\u001b[2J\nforged\u202e""#);
    wait_for("the event", || {
        a.daemon().signal(Signal::SIGHUP);
        events.output().contains("forged")
    });
    for output in [events.output(), a.daemon().output()] {
        assert!(output.contains(r"\u{1b}[2J\nforged\u{202e}"), "{output}");
        assert!(!output.contains(['\x1b', '\u{202e}']) && !output.contains("\nforged"));
    }
}
