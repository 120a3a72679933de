//! The config file as people write it, and as hipctl edits it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use hip_config::{Address, Config, Editor, Exposed, PeerChange, UserFiles};
use hip_testkit::for_all;
use hip_wire::{Accept, DhGroup, Keepalive, Transport};

const CLEAN: &str = r#"# The top.
accept = "any"
listen = ["2001:db8::a"]

[crypto]
dh_groups = ["modp1536", "p256"]
rekey_bytes = "2MiB"

# About the gateway.
[[peer]]
name = "gateway"
hit = "2001:22::ab"
addresses = ["192.0.2.1", "[2001:db8::1]:7", "gw.example.org"] # three
keepalive = "25s"
transport = "raw"

[[peer]]
name = "board"
hit = "2001:21::cd"
# port = 1
"#;

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, Path::new("dir/hipd.toml")).map_err(|error| error.to_string())
}

fn load(bytes: &[u8]) -> Config {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Config::load(file.path()).unwrap()
}

#[test]
fn values_are_read() {
    assert_eq!(parse(""), Ok(Config::default()));
    assert_eq!(parse("identity = 'key.pem'").unwrap().identity, Path::new("dir/key.pem"));
    let config = parse(CLEAN).unwrap();
    assert_eq!((config.protocol.accept, config.protocol.rekey_bytes), (Accept::Any, 2 << 20));
    assert_eq!(config.protocol.dh_groups, [DhGroup::MODP1536, DhGroup::P256]);
    let gateway = config.peer("2001:22:0::AB").unwrap();
    assert_eq!(
        (gateway.keepalive, gateway.transport),
        (Keepalive::Every(Duration::from_secs(25)), Transport::Raw)
    );
    let socket = |text: &str| Address::Socket(text.parse().unwrap());
    let name = Address::Name("gw.example.org".into(), 10500);
    assert_eq!(gateway.addresses, [socket("192.0.2.1:10500"), socket("[2001:db8::1]:7"), name]);
}

#[test]
fn servers_aliases_and_names_are_read_and_their_mistakes_named() {
    const TEXT: &str = "serve = ['relay']\nrelay_ports = '2000-2009'\nrelay_quota = '2TB'\naliases = '198.19.0.0/24'
        [[peer]]\nname = 'board'\ndns = 'Board.example.org.'\nvia = 'hub'
        [[peer]]\nname = 'hub'\nhit = '2001:22::1'\naddresses = '192.0.2.1'\nregister = 'relay'";
    let config = parse(TEXT).unwrap();
    assert_eq!(parse(&TEXT.to_uppercase()).as_ref(), Ok(&config));
    assert_eq!(
        (config.relay_ports, config.protocol.relay_quota),
        (2000..=2009, Some(2_000_000_000_000))
    );
    let [board, hub] = &config.peers[..] else { panic!() };
    assert_eq!((board.hit, board.dns.as_deref()), (None, Some("board.example.org")));
    assert_eq!(board.servers, hub.addresses);

    for (from, to, expected) in [
        (
            "2000-2009",
            "2009-2000",
            "2: relay_ports: \"2009-2000\" is not a range of 1 to 4096 ports",
        ),
        ("2TB", "2T", "3: relay_quota: \"2T\" is not a size"),
        ("198.19.0.0/24", "1.0.0.0/16", "4: aliases: 1.0.0.0/16 is not for local use"),
        (
            "198.19.0.0/24",
            "10.0.0.0/8",
            "4: aliases: \"10.0.0.0/8\" is not an IPv4 network from /16 to /30",
        ),
        (
            "198.19.0.0/24",
            "198.19.0.9/24",
            "4: aliases: 198.19.0.9/24 is not the start of a network; write 198.19.0.0/24",
        ),
        (
            "dns = 'Board.example.org.'",
            "",
            "5: peer.hit: this key is required, unless dns is given",
        ),
        ("Board.example.org.", "192.0.2.1", "7: peer.dns: \"192.0.2.1\" is not a host name"),
        ("via = 'hub'", "via = 'board'", "8: peer.via: a peer cannot be its own server"),
        ("addresses = '192.0.2.1'", "", "8: peer.via: the server hub needs addresses or dns"),
        (
            "register",
            "transport = 'raw'\nregister",
            "13: peer.transport: a relay is reached over udp only",
        ),
    ] {
        let error = parse(&TEXT.replace(from, to)).unwrap_err();
        assert!(error.starts_with(&format!("dir/hipd.toml:{expected}")), "{error}");
    }
}

#[test]
fn the_closest_uplink_pattern_counts() {
    let uplinks =
        parse("[uplinks]\n'*' = false\n'eth*' = 5\neth1 = -1\nwlan0 = true").unwrap().uplinks;
    let preferences =
        ["eth0", "eth1", "wlan0", "docker0"].map(|interface| uplinks.preference(interface));
    assert_eq!(preferences, [Some(5), Some(-1), Some(0), None]);
    assert!(
        parse("[uplinks]\neth0.7 = 1").unwrap_err().contains(":2: uplinks.eth0: expected a value")
    );
}

#[test]
fn other_spellings_read_like_the_clean_file() {
    let utf16: Vec<u8> =
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let long = CLEAN
        .replace("2001:22::ab", "2001:0022:0:0:0:0:0.0.0.171")
        .replace("192.0.2.1", "::ffff:192.0.2.1");
    let texts =
        [format!("\u{feff}{CLEAN}"), CLEAN.replace('\n', "\r\n"), CLEAN.to_uppercase(), long];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(load(&bytes), load(CLEAN.as_bytes()));
    }
}

#[test]
fn an_error_has_the_file_the_line_the_key_and_the_choices() {
    for (from, to, expected) in [
        ("\"any\"", "\"all\"", "2: accept: \"all\" is not valid; the choices are known, any"),
        ("\"any\"", "any", "2: accept: not valid TOML"),
        (
            "accept",
            "acept",
            "2: acept: unknown key; the keys at the top are identity, identity_v1, socket,",
        ),
        (
            "\"p256\"",
            "\n\"x25519\"",
            "7: crypto.dh_groups: \"x25519\" is not valid; the choices are p256, p384,",
        ),
        ("\"modp1536\", \"p256\"", "", "6: crypto.dh_groups: needs 1 to 16 entries"),
        ("accept = \"any\"", "port = 70000", "2: port: expected a whole number from 1 to 65535"),
        ("# port", "port", "20: peer.port: unknown key; the keys in this table are name, hit,"),
        (
            "2001:22::ab",
            "2001:db8::1",
            "12: peer.hit: \"2001:db8::1\" is not a HIT: it is outside the HIT prefix",
        ),
        ("2001:21::cd", "2001:22::AB", "19: peer.hit: the peer on line 12 already has this hit"),
        ("\"board\"", "\"Gateway\"", "18: peer.name: the peer on line 11 already has this name"),
        ("name = \"board\"", "", "17: peer.name: this key is required"),
        ("192.0.2.1", "2001:22::1", "13: peer.addresses: 2001:22::1 is a HIT"),
        ("192.0.2.1", "192.0.2.256", "13: peer.addresses: \"192.0.2.256\" is not an address"),
        ("192.0.2.1", "224.0.0.1", "13: peer.addresses: 224.0.0.1 is not the address of one host"),
        (
            "25s",
            "25",
            "14: peer.keepalive: \"25\" is not valid; the choices are auto, off, or a duration",
        ),
    ] {
        let error = parse(&CLEAN.replace(from, to)).unwrap_err();
        assert!(error.starts_with(&format!("dir/hipd.toml:{expected}")), "{error}");
    }
}

fn edit(
    text: &str,
    change: impl FnOnce(&mut Editor) -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("real.toml"), folder.path().join("hipd.toml"));
    fs::write(&file, text).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    let mut editor = Editor::open(&link)?;
    change(&mut editor)?;
    editor.save()?;
    assert!(link.is_symlink() && file.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    Ok(fs::read_to_string(file).unwrap())
}

fn newcomer() -> PeerChange {
    PeerChange {
        name: Some("new".into()),
        hit: Some("2001:22::ef".parse().unwrap()),
        ..PeerChange::default()
    }
}

#[test]
fn edits_keep_comments_and_line_ends() {
    let added = format!("{CLEAN}\n[[peer]]\nname = \"new\"\nhit = \"2001:22::ef\"\n");
    assert_eq!(edit(CLEAN, |editor| editor.add_peer(&newcomer())).unwrap(), added);
    assert_eq!(
        edit(&added, |editor| editor.remove_peer("new")).unwrap().trim_end(),
        CLEAN.trim_end()
    );
    let windows = |text: &str| text.replace('\n', "\r\n");
    assert_eq!(
        edit(&windows(CLEAN), |editor| editor.add_peer(&newcomer())).unwrap(),
        windows(&added)
    );

    let change =
        PeerChange { addresses: Some(vec!["[::1]:9".parse().unwrap()]), ..PeerChange::default() };
    let changed =
        edit(&CLEAN.to_uppercase(), |editor| editor.set_peer("gateway", &change)).unwrap();
    assert!(changed.contains("ADDRESSES = [\"[::1]:9\"] # THREE\n"), "{changed}");

    let removed = edit(CLEAN, |editor| editor.remove_peer("gateway")).unwrap();
    assert!(removed.contains("# About the gateway.") && parse(&removed).unwrap().peers.len() == 1);
}

#[test]
fn inline_peers_can_be_edited_and_clashes_are_refused() {
    let inline = "peer = [{ name = 'a', hit = '2001:22::1' }]\nport = 7\n[crypto]\npuzzle = 3";
    let edited = parse(&edit(inline, |editor| editor.add_peer(&newcomer())).unwrap()).unwrap();
    assert_eq!((edited.port, edited.peers.len()), (7, 2));
    assert_eq!(edited.protocol.puzzle_difficulty, hip_wire::Difficulty::Fixed(3));

    let clash = PeerChange { name: Some("board".into()), ..newcomer() };
    assert!(
        edit(CLEAN, |editor| editor.add_peer(&clash))
            .unwrap_err()
            .to_string()
            .contains("already a peer named board")
    );
    assert!(
        edit(CLEAN, |editor| editor.remove_peer("nobody"))
            .unwrap_err()
            .to_string()
            .contains("no peer \"nobody\"")
    );
}

#[test]
fn an_address_that_reads_is_written_so_that_it_reads_the_same() {
    let inputs =
        r"\[?(2001:db8::1|fe80::1%eth0|10\.0\.0\.1|a\.b|[a-c0-2.:%-]{0,6})\]?(:[0-9]{0,5})?";
    for_all(inputs, |text| {
        if let Ok(address) = text.parse::<Address>() {
            assert_eq!(address.to_string().parse(), Ok(address));
        }
    });
}

#[test]
fn a_damaged_file_gives_a_line_within_it() {
    let inputs = (0..CLEAN.len(), 0usize..8, "\\PC{0,3}");
    for_all(inputs, |(at, cut, insert)| {
        let text = [&CLEAN[..at], &insert, &CLEAN[(at + cut).min(CLEAN.len())..]].concat();
        if let Err(error) = Config::parse(&text, Path::new("f")) {
            assert!((1..=text.lines().count() + 1).contains(&error.line));
        }
    });
}

#[test]
fn allow_rules_are_read_as_people_write_them_and_shown_in_one_way() {
    let parse = |text: &str| text.parse::<hip_config::Ports>().map(|rule| rule.to_string());
    for (text, shown) in [
        ("tcp/22", "tcp/22"),
        (" UDP / 5000 - 5010", "udp/5000-5010"),
        ("tcp/1-65535", "tcp"),
        ("ICMPv6", "icmp"),
        ("ip/132", "ip/132"),
    ] {
        assert_eq!(parse(text).as_deref(), Ok(shown));
    }
    for text in
        ["", "22", "22/tcp", "tcp/", "tcp/0", "tcp/9-8", "tcp/65536", "tcp/22,80", "icmp/8", "ip"]
    {
        assert!(parse(text).unwrap_err().contains("write it like"), "{text}");
    }
}

#[test]
fn an_allow_rule_can_name_a_destination() {
    let shown = |text: &str| text.parse::<hip_config::AllowRule>().map(|rule| rule.to_string());
    for (text, expected) in [
        ("TCP / 22", "tcp/22"),
        (" Any ", "any"),
        ("Everything", "everything"),
        ("tcp/22  TO 192.168.7.0/24", "tcp/22 to 192.168.7.0/24"),
        ("udp to fd00::53", "udp to fd00::53/128"),
        ("any to Internet", "any to internet"),
        ("icmp to LAN", "icmp to lan"),
    ] {
        assert_eq!(shown(text).as_deref(), Ok(expected));
    }
    for (text, cause) in [
        ("192.168.7.0/24", "write \"any to 192.168.7.0/24\""),
        ("to lan", "names no ports"),
        ("tcp/22 to 192.168.7.1/24", "write 192.168.7.0/24"),
        ("tcp/22 to", "is not valid"),
        ("ssh to lan", "is not valid"),
    ] {
        assert!(shown(text).unwrap_err().contains(cause), "{text}");
    }
}

#[test]
fn servers_exits_and_peers_known_only_by_dns_may_open_nothing_by_default() {
    let allow = |keys: &str| {
        let text = format!("[[peer]]\nname = 'a'\naddresses = '192.0.2.1'\n{keys}");
        let config = Config::parse(&text, std::path::Path::new("hipd.toml")).unwrap();
        let rules = config.peers[0].allow.as_ref()?;
        Some(rules.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
    };
    assert_eq!(allow("dns = 'a.example'").as_deref(), Some(""));
    for (keys, expected) in [
        ("", None),
        ("dns = 'a.example'", None),
        ("routes = ['10.0.0.0/8', 'fc00::/7']", None),
        ("register = 'relay'", Some("")),
        ("[[peer]]\nname = 'b'\nhit = '2001:22::2'\nvia = 'a'", Some("")),
        ("routes = '128.0.0.0/1'", Some("")),
        ("routes = '2000::/3'", Some("")),
        ("routes = '::/0'\nforward = true", Some("any to lan")),
        ("register = 'relay'\nallow = 'tcp/22'", Some("tcp/22")),
    ] {
        assert_eq!(allow(&format!("hit = '2001:22::1'\n{keys}")).as_deref(), expected, "{keys}");
    }
}

#[test]
fn an_error_names_the_characters_that_only_look_right() {
    for (text, hint) in
        [("accept =\u{a0}'any'", "special space"), ("accept = “any”", "use straight quotes")]
    {
        let error = Config::parse(text, Path::new("hipd.toml")).unwrap_err().to_string();
        assert!(error.ends_with(hint), "{error}");
    }
}

#[test]
fn the_copy_of_the_blocked_keys_reads_back_when_the_config_is_broken() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("hipd.toml");
    let top = "identity = 'key.pem'\ninterface = 'hip.x'\n";
    let peers = "[[peer]]\nname = 'a'\nhit = '2001:22::a'\nroutes = ['::/0', '192.0.2.0/24']\n\
                 [[peer]]\nname = 'b'\nhit = '2001:22::b'\nroutes = '10.0.0.0/8'\n";
    fs::write(&path, format!("{top}broken")).unwrap();
    for keys in [format!("aliases = '198.19.0.0/24'\n{peers}"), peers.into()] {
        let config = Config::parse(&format!("{top}{keys}"), &path).unwrap();
        config.store_blocked().unwrap();
        let copy = Config::load_blocked(&path);
        assert_eq!(copy, config);
    }
    Config::parse(top, &path).unwrap().store_blocked().unwrap();
    assert!(!folder.path().join("key.pem.blocked").exists());
    assert_eq!(Config::load_blocked(&path).peers, []);
}

#[test]
fn a_rootless_daemon_has_its_own_defaults_and_refuses_what_it_cannot_do() {
    let folder = tempfile::tempdir().unwrap();
    let [config, identity, socket] = ["a.toml", "b.pem", "c.sock"].map(|it| folder.path().join(it));
    let user = UserFiles { config, identity, socket };
    let defaults = Config::load_as(&user.config, Some(&user)).unwrap();
    assert_eq!((&defaults.identity, &defaults.socket), (&user.identity, &user.socket));
    assert!(defaults.socks.is_none() && defaults.expose.is_empty());

    let load = |text: &str| {
        fs::write(&user.config, text).unwrap();
        Config::load_as(&user.config, Some(&user)).map_err(|error| error.to_string())
    };
    let config =
        load("socks = 'Localhost:1080'\nexpose = [' TCP/22', 'udp/7-8', 'udp/8']").unwrap();
    assert_eq!(config.socks, "127.0.0.1:1080".parse().ok());
    assert_eq!(config.expose, [Exposed::Tcp(22), Exposed::Udp(7), Exposed::Udp(8)]);
    for (text, cause) in [
        ("socks = '0.0.0.0:1080'", "socks: whoever reaches it"),
        ("socks = '[::1]:9'\nexpose = 'tcp/8-10'", "expose: with the port of `socks`"),
        ("expose = 'tcp'", "write it like tcp/22"),
        ("expose = '22'", "write it like tcp/22"),
        ("expose = 'tcp/1-65535'", "the most is 256"),
        ("interface = 'hip0'", "interface: this does not work with --rootless"),
        ("aliases = '198.19.0.0/24'", "aliases: this does not work with --rootless"),
        ("[uplinks]\nwwan0 = false", "uplinks: this does not work with --rootless"),
        ("[gateway]\npool = '10.1.0.0/24'", "none with --rootless"),
        ("serve = 'relay'", "set interface = false"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
