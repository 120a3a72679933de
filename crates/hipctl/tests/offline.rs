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
        "transport": "raw", "compat": null, "post_quantum": null, "allow": null, "register": null, "via": [], "dns": null, "routes": [], "lease": true, "forward": true, "persistent": true, "keepalive": "60s",
    });
    assert_eq!(list, json!({ "peers": [hub] }));
    assert!(hipctl(&folder, "check").success().contains("is valid"));
}

#[test]
fn a_peer_has_its_own_post_quantum_setting_and_one_with_compat_cannot_require_it() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("etc/hipd.toml");
    fs::create_dir(file.parent().unwrap()).unwrap();
    fs::write(&file, "identity_v1 = 'v1.pem'\ncrypto.post_quantum = 'require'\n").unwrap();
    let is_refused = || hipctl(&folder, "check").success().contains("refuses it");
    hipctl(&folder, "peer add new 2001:22::1 --post-quantum Require").success();
    assert!(!is_refused());
    hipctl(&folder, "peer add old 2001:14::1 --compat hipv1").success();
    assert!(is_refused());
    hipctl(&folder, "peer set old --post-quantum require").fails_with("could never connect");
    hipctl(&folder, "peer set old --post-quantum off").success();
    assert!(!is_refused());
    let settings = || {
        let list: Value =
            serde_json::from_str(&hipctl(&folder, "peer list --json").success()).unwrap();
        [0, 1].map(|peer| list["peers"][peer]["post_quantum"].clone())
    };
    assert_eq!(settings(), ["require", "off"]);
    hipctl(&folder, "peer set new --post-quantum").success();
    assert_eq!(settings(), [Value::Null, "off".into()]);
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

#[test]
fn the_signed_list_has_no_names_a_rising_serial_and_replaces_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let (run, read) =
        (|line: &str| hipctl(&folder, line), |file| fs::read(folder.path().join(file)).unwrap());
    let report = |line: &str| {
        serde_json::from_str::<Value>(&run(&format!("{line} --json")).success()).unwrap()
    };
    fs::write(folder.path().join("policy.toml"), "# Paid by the year.\n").unwrap();
    run("policy add --file policy.toml alice 2001:22::a --expires 2001-01-01").success();
    run("policy add bob 2001:22::b --destinations 2001:22::1,2001:22::2").success();
    run("policy add Alice 2001:22::c").fails_with("another HIT");
    run("policy add carol 2001:22::b").fails_with("bob already has this HIT");
    assert_eq!(report("policy list")["subscribers"][0]["expired"], true);
    assert_eq!(report("policy add alice 2001:22::a")["expires"], Value::Null);

    let sign = "policy sign --key operator.pem --out";
    run(&format!("{sign} list")).fails_with("hipctl keygen");
    run("keygen --out operator.pem").success();
    assert_eq!(report(&format!("{sign} list --serial 9000000000000000"))["subscribers"], 2);
    assert!(!String::from_utf8_lossy(&read("list")).contains("alice"));
    run("policy remove 2001:22::b").success();
    run("policy remove bob").fails_with("no subscriber");
    let second = report(&format!("{sign} list"));
    assert_eq!(
        (&second["serial"], &second["subscribers"]),
        (&json!(9_000_000_000_000_001u64), &json!(1))
    );
    for (flag, days) in [("", 90), (" --valid-for 7d", 7)] {
        let expires = report(&format!("{sign} list{flag}"))["expires"].clone();
        let signer = second["signer"].as_str().unwrap().parse().unwrap();
        let list = hip_config::policy::List::verify(&read("list"), signer).unwrap();
        assert_eq!(list.expires, Some(list.signed_at + days * 86_400));
        assert_eq!(expires, hip_config::policy::format_date(list.expires.unwrap()));
    }
    run(&format!("{sign} list --serial 5")).fails_with("routers would refuse it");
    run(&format!("{sign} operator.pem")).fails_with("will not replace");
    assert!(read("policy.toml").starts_with(b"# Paid by the year.\n"));
}

#[test]
fn a_servers_new_name_reaches_each_via_and_the_comments_stay() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("etc/hipd.toml");
    fs::create_dir(file.parent().unwrap()).unwrap();
    let peer =
        |name, keys| format!("[[peer]]\nname = \"{name}\"\nhit = '2001:22::{name}'\n{keys}\n");
    let text = [
        peer("a", "via = [\n  'c', # near\n  \"D\", # far\n]"),
        peer("b", "VIA = \"D\" # alone"),
        peer("c", "addresses = '192.0.2.1'"),
        peer("d", "addresses = '192.0.2.2'"),
    ];
    fs::write(&file, text.concat()).unwrap();
    hipctl(&folder, "peer set d --name hub").success();
    let renamed = text.concat().replace("\"D\"", "\"hub\"").replace("\"d\"", "\"hub\"");
    assert_eq!(fs::read_to_string(&file).unwrap(), renamed);
    hipctl(&folder, "peer remove hub").fails_with("first run `hipctl peer set a --via c`");
}

#[test]
fn the_hosts_file_follows_the_peers_and_keeps_all_other_lines() {
    let folder = tempfile::tempdir().unwrap();
    let (run, file) = (|line: &str| hipctl(&folder, line), folder.path().join("hosts"));
    let foreign = b"# Caf\xe9\r\n127.0.0.1\tlocalhost\n# a.hip\n# 2001:22::8 off.hip # hipctl hosts\n2001:22::9 printer.hip";
    let with = |ours: &str| [foreign, ours.as_bytes()].concat();
    fs::write(&file, [&b"2001:22::99\tA.hip\r\n"[..], foreign].concat()).unwrap();
    run("peer add a 2001:22::a").success();
    run("peer add b 2001:22::b").success();
    assert_eq!(run("hosts --write hosts").success(), "Updated hosts.\n");
    let both = "\n2001:22::a a.hip # hipctl hosts\n2001:22::b b.hip # hipctl hosts\n";
    assert_eq!(fs::read(&file).unwrap(), with(both));
    assert_eq!(run("hosts --write hosts").success(), "hosts is up to date.\n");

    run("peer remove b").success();
    run("peer set a --hit 2001:22::c").success();
    run("hosts --write hosts").success();
    assert_eq!(fs::read(&file).unwrap(), with("\n2001:22::c a.hip # hipctl hosts\n"));

    run("hosts --write etc").fails_with("not a regular file");
    fs::write(&file, b"\xff\xfe#\0").unwrap();
    run("hosts --write hosts").fails_with("not plain text");
}
