//! The verbs that need no daemon.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use hip_testkit::lab::Outcome;
use serde_json::{Value, json};
use tempfile::TempDir;

fn hipctl(folder: &TempDir, arguments: &str) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hipctl"));
    command
        .args(["--socket", "absent.sock", "--config", "etc/hipd.toml"])
        .args(arguments.split(' '));
    command.current_dir(folder).output().unwrap().into()
}

#[test]
fn keygen_makes_a_private_key_and_never_replaces_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let hit = hipctl(&folder, "keygen --algorithm rsa-2048 --out key.pem").success();
    assert!(hit.starts_with("2001:21:"));
    assert_eq!(
        folder.path().join("key.pem").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    hipctl(&folder, "keygen --out key.pem").fails_with("already exists");
    assert_eq!(hipctl(&folder, "id --key key.pem").success(), hit);
    assert_eq!(
        hipctl(&folder, "id --key key.pem --json").success().trim(),
        json!({ "hit": hit.trim() }).to_string()
    );
}

#[test]
fn peers_are_edited_while_the_daemon_is_down() {
    let folder = tempfile::tempdir().unwrap();
    let added =
        hipctl(&folder, "peer add Gateway 2001:22:0::AB 192.0.2.1 [2001:db8::1]:7 --transport raw")
            .success();
    assert!(added.contains("not running"));
    hipctl(&folder, "peer add board 2001:22::cd").success();
    hipctl(&folder, "peer set 2001:22::ab --name hub --persistent --keepalive 1m").success();
    hipctl(&folder, "peer remove board").success();
    let list: Value = serde_json::from_str(&hipctl(&folder, "peer list --json").success()).unwrap();
    let hub = json!({
        "name": "hub", "hit": "2001:22::ab", "addresses": ["192.0.2.1", "[2001:db8::1]:7"],
        "transport": "raw", "register": null, "via": [], "dns": null, "persistent": true, "keepalive": "60s",
    });
    assert_eq!(list, json!({ "peers": [hub] }));
    assert!(hipctl(&folder, "check").success().contains("is valid"));
}

#[test]
fn edits_at_the_same_time_all_land() {
    let folder = &tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for peer in 1..=12 {
            scope.spawn(move || {
                hipctl(folder, &format!("peer add p{peer} 2001:22::{peer}")).success()
            });
        }
    });
    assert_eq!(hipctl(folder, "peer list").success().lines().count(), 13);
}

#[test]
fn a_broken_file_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("etc/hipd.toml");
    fs::create_dir(file.parent().unwrap()).unwrap();
    fs::write(&file, "\naccept = 'some'\n").unwrap();
    for verb in ["check", "peer list", "peer add a 2001:22::1"] {
        hipctl(&folder, verb).fails_with(
            "etc/hipd.toml:2: accept: \"some\" is not valid; the choices are known, any",
        );
    }
    assert_eq!(fs::read_to_string(file).unwrap(), "\naccept = 'some'\n");
}

#[test]
fn wrong_usage_exits_with_2_and_a_missing_daemon_with_1() {
    let folder = tempfile::tempdir().unwrap();
    for usage in [
        "frobnicate",
        "peer add a 2001:db8::1",
        "peer add a_b 2001:22::1",
        "peer set a",
        "keygen --algorithm dsa --out k",
    ] {
        assert_eq!(hipctl(&folder, usage).code, Some(2), "{usage}");
    }
    for verb in ["id", "status", "connect a", "close a", "rekey a", "reload", "events", "metrics"] {
        hipctl(&folder, verb).fails_with("hipd is not running");
    }
}
