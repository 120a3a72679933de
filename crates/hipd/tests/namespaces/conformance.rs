//! Captures of live runs, judged by the oracle and by tshark.

use hip_testkit::lab::{Capture, Transfer, two_hosts};

struct Case {
    keys: [&'static str; 2],
    group: &'static str,
    suite: &'static str,
    cipher: &'static str,
    address: &'static str,
    transport: &'static str,
    encrypt_identity: bool,
    chacha20: &'static str,
    post_quantum: &'static str,
}

/// Runs an exchange, data, each kind of rekey and CLOSE, and checks that the oracle saw `expected`.
fn judge(case: Case, expected: &[&str]) {
    let Case {
        keys,
        group,
        suite,
        cipher,
        address,
        transport,
        encrypt_identity,
        chacha20,
        post_quantum,
    } = case;
    let (mut a, mut b) = two_hosts();
    let settings = format!(
        "keylog = 'keys.jsonl'\n[crypto]\ndh_groups = ['{group}']\nesp_suites = ['{suite}']\nhip_ciphers = ['{cipher}']\n\
         encrypt_identity = {encrypt_identity}\nchacha20 = '{chacha20}'\npost_quantum = '{post_quantum}'\n"
    );
    for (host, key) in [&mut a, &mut b].into_iter().zip(keys) {
        host.set_identity(&hip_testkit::key(key));
        Capture::unbatch(host, "eth0");
    }
    a.start(&format!("{settings}{}transport = '{transport}'", b.as_peer(&[address])));
    b.start(&format!("{settings}{}", a.as_peer(&[])));
    // Keeps the capture small.
    a.sysctl("ipv4/tcp_wmem", "4096 32768 32768");
    a.sh("tc qdisc add dev eth0 root tbf rate 20mbit burst 64k limit 4m");

    let capture = Capture::start(&b, "eth0");
    a.ping(&b);
    let transfer = Transfer::start(&a, &b);
    transfer.advance_by(100_000);
    transfer.finish();
    for (host, rekey) in
        [(&a, "rekey b --no-dh"), (&b, "rekey a"), (&a, "rekey b"), (&b, "rekey a --no-dh")]
    {
        host.ctl(rekey).success();
        a.ping(&b);
    }
    b.ctl("close a").success();

    let report = capture.verify("keys.jsonl");
    for part in ["BEET; transport checksum", "rekey DH group", "rekey KEYMAT index", "CLOSE_ACK"]
        .iter()
        .chain(expected)
    {
        assert!(report.contains(part), "{part} is not in\n{report}");
    }
}

const DEFAULT: Case = Case {
    keys: ["p256.pem", "p384.pem"],
    group: "p256",
    suite: "aes128-gcm",
    cipher: "aes128-cbc",
    address: "192.0.2.2",
    transport: "udp",
    encrypt_identity: false,
    chacha20: "off",
    post_quantum: "prefer",
};

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn ecdsa_p256_gcm_udp4() {
    let hybrid = ["KEM_LIST choice", "KEM key", "KEM order", "KEM_ROUND"];
    let expected = ["secp256r1", "secp384r1", "group 7", "ID 13", "UDP encapsulation", "mode 1"];
    judge(DEFAULT, &[&hybrid[..], &expected].concat());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn classical_keys() {
    judge(Case { post_quantum: "off", ..DEFAULT }, &["group 7"]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn rsa2048_p384_cbc128_udp6_encrypted() {
    let keys = ["rsa2048.pem", "p256.pem"];
    let case = Case {
        keys,
        group: "p384",
        suite: "aes128-cbc-sha256",
        address: "2001:db8::2",
        encrypt_identity: true,
        ..DEFAULT
    };
    judge(case, &["RSA-2048", "group 8", "ID 8", "ENCRYPTED padding"]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn rsa3072_p521_cbc256_raw4_encrypted() {
    let keys = ["p384.pem", "rsa3072.pem"];
    let case = Case {
        keys,
        group: "p521",
        suite: "aes256-cbc-sha256",
        cipher: "aes256-cbc",
        transport: "raw",
        encrypt_identity: true,
        ..DEFAULT
    };
    judge(case, &["RSA-3072", "group 9", "ID 9", "ID 4", "OK   checksum"]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn rsa4096_modp3072_gcm_raw6_fragmented() {
    let keys = ["rsa4096.pem", "rsa2048.pem"];
    judge(
        Case { keys, group: "modp3072", address: "2001:db8::2", transport: "raw", ..DEFAULT },
        &["RSA-4096", "group 4"],
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn rsa4096_modp3072_gcm_udp4_fragmented() {
    judge(
        Case { keys: ["p256.pem", "rsa4096.pem"], group: "modp3072", ..DEFAULT },
        &["RSA-4096", "group 4"],
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn chacha20_udp4() {
    judge(Case { chacha20: "prefer", ..DEFAULT }, &["ESP_CHACHA20 choice"]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn modp2048_gcm_raw4() {
    judge(Case { group: "modp2048", transport: "raw", ..DEFAULT }, &["group 11"]);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn modp1536_gcm_udp6() {
    judge(
        Case {
            keys: ["p384.pem", "p256.pem"],
            group: "modp1536",
            address: "2001:db8::2",
            ..DEFAULT
        },
        &["group 3"],
    );
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_refusal_a_probe_and_a_restart() {
    let (mut a, mut b) = two_hosts();
    a.start(&format!("keylog = 'keys.jsonl'\n{}", b.as_peer(&["192.0.2.2"])));
    b.start("");
    [&a, &b].into_iter().for_each(|host| Capture::unbatch(host, "eth0"));
    let capture = Capture::start(&a, "eth0");
    a.ctl("connect b").fails_with("not allowed");
    b.ctl(&format!("peer add a {}", a.hit)).success();
    a.ctl("connect b").success();
    a.ping(&b);
    b.reboot();
    hip_testkit::lab::wait_for("a new association", || a.reaches(&b));
    a.ctl("close b").success();
    let report = capture.verify("keys.jsonl");
    assert!(report.contains("NOTIFICATION: type 42") && report.contains("UPDATE"), "{report}");
}
