//! `hipctl import`, with the daemon down.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use hip_config::identity;
use hip_testkit::lab::Outcome;
use serde_json::{Value, json};
use tempfile::TempDir;

const RSA: &str = include_str!("../../../testdata/import/openhip-rsa.xml");
const DSA: &str = include_str!("../../../testdata/import/openhip-dsa.xml");
const HIPL_RSA: &str = include_str!("../../../testdata/import/hipl-rsa.pem");
const HIPL_DSA: &str = include_str!("../../../testdata/import/hipl-dsa.pem");
const CONFIG: &str =
    "# Ours.\nidentity = \"keys/identity.pem\"\n\n[[peer]]\nname = \"ann\"\nhit = \"2001:21::a\"\n";
const V1: &str = "identity_v1 = \"v1.pem\"\n";

struct Host(TempDir);

impl Host {
    fn new(config: &str) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        fs::create_dir(host.path("etc")).unwrap();
        fs::write(host.path("etc/hipd.toml"), config).unwrap();
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn config(&self) -> String {
        fs::read_to_string(self.path("etc/hipd.toml")).unwrap()
    }

    fn hipctl(&self, arguments: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hipctl"));
        command.args(["--socket", "absent.sock", "--config", "etc/hipd.toml"]);
        command.args(arguments.split_whitespace()).current_dir(&self.0).output().unwrap().into()
    }

    fn import(&self, contents: impl AsRef<[u8]>, options: &str) -> Outcome {
        fs::write(self.path("file"), contents).unwrap();
        self.hipctl(&format!("import file {options}"))
    }

    fn report(&self, contents: &str, options: &str) -> Value {
        serde_json::from_str(&self.import(contents, &format!("--json {options}")).success())
            .unwrap()
    }
}

fn element<'a>(xml: &'a str, tag: &str) -> &'a str {
    xml.split_once(&format!("<{tag}>")).unwrap().1.split_once('<').unwrap().0
}

#[test]
fn hipl_peers_are_added_once_and_bad_lines_are_numbered() {
    let host = Host::new(&[V1, CONFIG].concat());
    let hosts =
        "\u{feff}# HITs\r\n2001:1e::1 ann.example.org ann\r\n1.0.0.2 ann\r\n2001:1e::2 bob\r\n";
    Host::new(CONFIG).import(hosts, "").fails_with("need `identity_v1`");
    let text = host.import(hosts, "").success();
    for expected in ["line 3: skipped: 1.0.0.2 is an LSI", "weaker", "Added 2 peers"] {
        assert!(text.contains(expected), "{text}");
    }
    let config = host.config();
    assert!(config.starts_with(&[V1, CONFIG].concat()));
    for expected in
        ["name = \"ann-2\"", "addresses = [\"ann.example.org:50500\"]", "compat = \"hipv1\""]
    {
        assert!(config.contains(expected), "{config}");
    }

    let again = host.report(hosts, "");
    assert_eq!((&again["format"], &again["added"]), (&json!("hipl"), &json!([])));
    assert_eq!(again["present"][1], json!({ "line": 4, "name": "bob", "hit": "2001:1e::2" }));
    assert_eq!(host.config(), config);
}

#[test]
fn cutehip_peers_use_raw_ip_and_an_existing_peer_is_not_weakened() {
    let host = Host::new(CONFIG);
    let own = host.hipctl("keygen --out etc/keys/identity.pem").success();
    let hosts = format!(
        "2001:0021:0000:0000:0000:0000:0000:000a 192.0.2.1\n2001:22::beef 192.0.2.2\n{} 192.0.2.3",
        own.trim()
    );
    let report = host.report(&hosts, "");
    let added = json!({
        "line": 2, "name": "peer-beef", "hit": "2001:22::beef", "compat": "cutehip",
        "transport": "raw", "addresses": ["192.0.2.2"],
    });
    assert_eq!(report["added"], json!([added]));
    assert_eq!(report["present"][0]["name"], "ann");
    assert_eq!(report["skipped"], json!([{ "line": 3, "reason": "this is this host's own HIT" }]));
    assert!(report["warnings"][0].as_str().unwrap().contains("weaker"));
    let config = host.config();
    assert!(config.starts_with(&format!("{CONFIG}\n[[peer]]")) && config.contains("\"cutehip\""));
}

#[test]
fn openhip_peers_leave_out_our_own_version_1_hit() {
    let host = Host::new(CONFIG);
    host.import(RSA, "").success();
    let known = format!(
        "<?xml version=\"1.0\"?>\n<known_host_identities>
        <host_identity><name>gw.example.org-1024</name><HIT>2001:14::1</HIT></host_identity>
        <host_identity><addr>2001:db8::1</addr><RVS>192.0.2.9</RVS><HIT>2001:14::2</HIT></host_identity>
        <host_identity><HIT>{}</HIT></host_identity></known_host_identities>",
        element(RSA, "HIT")
    );
    let report = host.report(&known, "");
    let added = json!([
        { "line": 3, "name": "gw", "hit": "2001:14::1", "compat": "hipv1", "transport": "udp", "addresses": ["gw.example.org"] },
        { "line": 4, "name": "peer-0002", "hit": "2001:14::2", "compat": "hipv1", "transport": "raw", "addresses": ["2001:db8::1"] },
    ]);
    assert_eq!((&report["added"], &report["skipped"][0]["line"]), (&added, &json!(5)));
    assert_eq!(report["warnings"][1], "line 4: the rendezvous server of peer-0002 is not imported");
}

#[test]
fn a_peer_that_the_config_cannot_hold_stops_them_all() {
    let config = [V1, "raw_ip = false\n"].concat();
    let host = Host::new(&config);
    let known = "<known_host_identities>
        <host_identity><addr>192.0.2.1</addr><HIT>2001:14::1</HIT></host_identity>
        <host_identity><addr>2001:db8::1</addr><HIT>2001:14::2</HIT></host_identity>
        </known_host_identities>";
    host.import(known, "").fails_with("nothing is imported, because of line 3");
    assert_eq!(host.config(), config);
}

#[test]
fn files_that_cannot_be_used_change_nothing() {
    let host = Host::new(CONFIG);
    let many: String = (1..=1001).map(|n| format!("2001:14::{n} host\n")).collect();
    for (contents, cause) in [
        ("", "no line begins with a HIT"),
        ("127.0.0.1 localhost", "no line begins with a HIT"),
        ("2001:14::1 not/a/name", "no line of file can be used"),
        (&many, "more than 1000 entries"),
        (&"#".repeat((1 << 20) + 1), "larger than 1024 KiB"),
        ("<hip_configuration/>", "its root element is \"hip_configuration\""),
        ("<my_host_identities/>", "it has no <host_identity>"),
        (&RSA[..RSA.len() / 2], "damaged XML"),
        (&"<a>".repeat(300_000), "damaged XML"),
    ] {
        host.import(contents, "").fails_with(cause);
    }
    host.import("2001:14::1 bob", "--out key.pem").fails_with("are for an identity");
    host.hipctl("import absent").fails_with("cannot import absent");
    assert_eq!(host.config(), CONFIG);
}

#[test]
fn a_dry_run_writes_nothing() {
    let host = Host::new(CONFIG);
    let run = || {
        assert!(
            host.import("2001:21::b 192.0.2.1", "--dry-run")
                .success()
                .contains("Would add 1 peer ")
        );
        assert_eq!(host.report(RSA, "--dry-run --out v1.pem")["dry_run"], true);
        assert!(!host.path("v1.pem").exists());
    };
    run();
    assert!(host.import(RSA, "--dry-run").success().contains("etc/keys/v1.pem"));
    assert!(host.config() == CONFIG && !host.path("etc/keys").exists());
    fs::remove_dir_all(host.path("etc")).unwrap();
    run();
    assert!(!host.path("etc").exists());
}

#[test]
fn an_identity_keeps_its_hit_and_is_never_replaced() {
    for xml in [RSA, DSA] {
        let (host, hit) = (Host::new(CONFIG), element(xml, "HIT"));
        let from_windows = format!("\u{feff}{}", xml.replace('\n', "\r\n"));
        assert_eq!(host.report(&from_windows, "")["hit"], hit);
        let key = host.path("etc/keys/v1.pem");
        let pem = fs::read_to_string(&key).unwrap();
        assert!(pem.starts_with("-----BEGIN PRIVATE KEY-----"));
        assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(identity::v1::load(&key).unwrap().hit().to_string(), hit);
        let config = host.config();
        assert!(config.starts_with("# Ours.\n") && config.contains("/etc/keys/v1.pem\"\n"));

        host.import(xml, "").fails_with("never replaced");
        assert_eq!((fs::read_to_string(&key).unwrap(), host.config()), (pem, config));
    }
}

#[test]
fn a_key_of_hipl_keeps_the_hit_that_hipl_prints() {
    for (pem, hit) in [
        (HIPL_RSA, "2001:1f:9968:4cc6:bcee:775e:cbed:5032"),
        (HIPL_DSA, "2001:15:1c8f:f5dc:4cbc:6f0e:1d89:c983"),
    ] {
        let host = Host::new(CONFIG);
        assert_eq!(host.report(pem, "")["hit"], hit);
        let stored = identity::v1::load(&host.path("etc/keys/v1.pem")).unwrap();
        assert_eq!(stored.hit().to_string(), hit);

        let report = host.report(&format!("{hit} self\n2001:1e::2 bob.example.org"), "");
        assert_eq!(report["skipped"][0]["reason"], "this is this host's own HIT");
    }
}

#[test]
fn hipl_peers_use_its_udp_port_and_a_warning_says_if_they_cannot_call_ours() {
    for (port, remedy) in [
        ("", Some("`hipconf nat port peer 10500`")),
        ("port = 4000\n", Some("`hipconf nat port peer 4000`")),
        ("port = 50500\n", None),
    ] {
        let host = Host::new(&[V1, port].concat());
        let report = host.report("2001:1e::2 bob.example.org", "");
        assert_eq!(report["added"][0]["transport"], "udp");
        assert_eq!(report["added"][0]["addresses"], json!(["bob.example.org:50500"]));
        assert!(!host.config().contains("raw"));
        let warnings = report["warnings"].to_string();
        assert!(warnings.contains(remedy.unwrap_or("weaker")), "{warnings}");
        assert_eq!(warnings.contains("port = 50500"), remedy.is_some(), "{warnings}");
    }
}

#[test]
fn a_key_file_that_cannot_be_used_is_refused_with_the_cause() {
    let host = Host::new(CONFIG);
    let mut other_secret = HIPL_DSA.as_bytes().to_vec();
    let in_secret = HIPL_DSA.find("\n-----END").unwrap() - 8;
    other_secret[in_secret] = if other_secret[in_secret] == b'A' { b'B' } else { b'A' };
    host.import(other_secret, "").fails_with("is damaged");
    host.import(&HIPL_RSA[..200], "").fails_with("cut off");
    host.import(hip_testkit::key_text("public.pem"), "").fails_with("no private key");
    host.import(hip_testkit::key_text("p256.pem"), "").fails_with("not RSA of 1024");
    host.import(HIPL_RSA, "--select a").fails_with("needs no --select");
    assert!(host.config() == CONFIG && !host.path("etc/keys").exists());
}

#[test]
fn an_identity_goes_where_the_config_or_the_option_says() {
    let config = "identity_v1 = \"old.pem\"\n";
    let host = Host::new(config);
    host.import(DSA, "--out other.pem").success();
    assert!(host.path("other.pem").exists() && !host.path("etc/old.pem").exists());
    host.import(DSA, "").success();
    assert!(host.path("etc/old.pem").exists() && host.config() == config);
    symlink("target.pem", host.path("link.pem")).unwrap();
    host.import(DSA, "--out link.pem").fails_with("never replaced");
}

#[test]
fn one_of_several_identities_must_be_chosen() {
    let host = Host::new(CONFIG);
    let second = &DSA[DSA.find("<host_identity").unwrap()..];
    let both = RSA.replace("</my_host_identities>", second);
    host.import(&both, "").fails_with(element(DSA, "HIT"));
    host.import(&both, "--select nobody").fails_with("--select must give");
    for (xml, tag) in [(RSA, "name"), (DSA, "HIT")] {
        let options = format!("--dry-run --select {}", element(xml, tag));
        assert_eq!(host.report(&both, &options)["hit"], element(xml, "HIT"));
    }
}

#[test]
fn a_damaged_identity_is_refused_and_not_shown() {
    let host = Host::new(CONFIG);
    let secret = element(RSA, "D");
    for (xml, cause) in [
        (RSA.replace(element(RSA, "HIT"), "2001:14::1"), "but the file says 2001:14::1"),
        (DSA.replace(element(DSA, "PRIV"), "1234"), "but the file says"),
        (RSA.replace(element(RSA, "P"), "0B"), "its key cannot be used"),
        (RSA.replace(secret, &format!("{secret}x")), "line 7: <D> is not a hexadecimal number"),
        (RSA.replace("alg_id=\"5\"", "alg_id=\"7\""), "line 3: its alg_id"),
    ] {
        let outcome = host.import(xml, "");
        assert!(!outcome.stderr.contains(&secret[..16]));
        outcome.fails_with(cause);
    }
    assert!(host.config() == CONFIG && !host.path("etc/keys").exists());
}
