//! The state file, which every later release must read as this one does.

use std::path::Path;

use hip_config::Config;
use hip_config::state::State;
use hip_wire::Hit;

const VERSION_1: &str = r#"{
  "version": 1,
  "pins": {
    "b.example.org": "2001:22::b"
  },
  "aliases": {
    "198.19.0.6": "2001:22::b"
  }
}
"#;

fn config(folder: &Path) -> Config {
    let text = "identity = 'key.pem'\naliases = '198.19.0.0/29'\n[[peer]]\nname = 'b'\ndns = 'b.example.org'";
    Config::parse(text, &folder.join("hipd.toml")).unwrap()
}

fn hit(number: u8) -> Hit {
    format!("2001:22::{number:x}").parse().unwrap()
}

#[test]
fn version_1_opens_whole_and_is_written_back_unchanged() {
    let folder = tempfile::tempdir().unwrap();
    let (config, file) = (config(folder.path()), folder.path().join("key.pem.state"));
    std::fs::write(&file, VERSION_1).unwrap();
    let state = State::load(&config).unwrap();
    assert_eq!(state.hit_of(&config.peers[0]), Some(hit(0xb)));
    assert_eq!(state.aliases(config.aliases.unwrap()), [(hit(0xb), [198, 19, 0, 6].into())].into());
    std::fs::remove_file(&file).unwrap();
    state.clone().sync(&mut State::default(), &file).unwrap();
    assert_eq!(std::fs::read_to_string(&file).unwrap(), VERSION_1);

    for (text, cause) in [
        (&VERSION_1[..40], "EOF"),
        (&VERSION_1.replace(": 1", ": 2"), "its version is 2"),
        (&VERSION_1.replace("2001:22", "fe80"), "fe80::b is not a HIT"),
    ] {
        std::fs::write(&file, text).unwrap();
        let error = format!("{:#}", State::load(&config).unwrap_err());
        assert!(error.contains("key.pem.state") && error.contains(cause), "{error}");
        assert!(state.clone().sync(&mut State::default(), &file).is_err());
        assert_eq!(std::fs::read_to_string(&file).unwrap(), *text);
    }
}

#[test]
fn a_former_peer_keeps_its_alias_until_there_is_no_other() {
    let (mut state, range) = (State::parse(VERSION_1).unwrap(), "198.19.0.0/29".parse().unwrap());
    let mut last_bytes = |peers: &[u8]| {
        state.assign_aliases(range, &peers.iter().copied().map(hit).collect::<Vec<_>>());
        [0xb, 4, 9, 1, 2, 3]
            .map(|peer| state.aliases(range).get(&hit(peer)).map_or(0, |alias| alias.octets()[3]))
    };
    assert_eq!(last_bytes(&[4, 9, 1, 2]), [6, 2, 3, 4, 5, 0]);
    assert_eq!(last_bytes(&[3, 4, 9, 1, 2]), [0, 2, 3, 4, 5, 6]);
}

#[test]
fn an_edit_of_the_file_and_a_new_pin_both_last_and_so_do_the_aliases_of_another_range() {
    let folder = tempfile::tempdir().unwrap();
    let (config, file) = (config(folder.path()), folder.path().join("key.pem.state"));
    let [mut state, mut stored] = [(); 2].map(|()| State::parse(VERSION_1).unwrap());
    std::fs::write(&file, VERSION_1.replacen("::b", "::e", 1)).unwrap();
    state.pin("c.example.org", hit(0xc), &Default::default());
    state.assign_aliases("10.0.0.0/30".parse().unwrap(), &[hit(0xb)]);
    state.sync(&mut stored, &file).unwrap();

    let read = State::load(&config).unwrap();
    assert_eq!(read.hit_of(&config.peers[0]), Some(hit(0xe)));
    assert!(std::fs::read_to_string(&file).unwrap().contains("\"c.example.org\": \"2001:22::c\""));
    assert_eq!(read.aliases(config.aliases.unwrap())[&hit(0xb)].octets(), [198, 19, 0, 6]);
}

#[test]
fn a_last_address_is_stored_beside_the_rest_until_the_peer_gets_another_place() {
    let folder = tempfile::tempdir().unwrap();
    let (config, file) = (config(folder.path()), folder.path().join("key.pem.state"));
    std::fs::write(&file, VERSION_1).unwrap();
    let [mut state, mut stored] = [(); 2].map(|()| State::load(&config).unwrap());
    let moved_to = "192.0.2.7:10500".parse().ok();
    state.set_last_address(hit(0xb), &config.peers[0], moved_to);
    state.sync(&mut stored, &file).unwrap();
    assert!(std::fs::read_to_string(&file).unwrap().starts_with(&VERSION_1[..VERSION_1.len() - 3]));

    for (keys, expected) in [
        ("name = 'renamed'\ndns = 'b.example.org'\npersistent = true", moved_to),
        ("name = 'b'\ndns = 'b.example.org'\naddresses = '192.0.2.9'", None),
        ("name = 'b'\ndns = 'b.example.org'\ntransport = 'raw'", None),
        ("name = 'b'\nhit = '2001:22::b'", None),
        ("name = 'c'\nhit = '2001:22::c'", None),
    ] {
        let mut state = State::load(&config).unwrap();
        state.follow_config(&Config::parse(&format!("[[peer]]\n{keys}"), &file).unwrap().peers);
        assert_eq!(state.last_address(hit(0xb)), expected, "{keys}");
    }
}

#[test]
fn the_last_addresses_are_bounded_and_a_known_one_can_still_change() {
    let (mut state, peer) = (State::default(), &config(Path::new("")).peers[0]);
    let hits: Vec<Hit> = (1..5000).map(|n| format!("2001:22::{n:x}").parse().unwrap()).collect();
    for address in ["192.0.2.7:1", "192.0.2.7:2"].map(|text| text.parse().ok()) {
        hits.iter().for_each(|&hit| state.set_last_address(hit, peer, address));
        assert_eq!(hits.iter().filter(|&&hit| state.last_address(hit) == address).count(), 4096);
    }
}

#[test]
fn a_damaged_file_does_not_stop_a_host_without_pins_or_aliases() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key.pem.state"), "{").unwrap();
    let config = Config::parse("identity = 'key.pem'", &folder.path().join("hipd.toml")).unwrap();
    assert_eq!(State::load(&config).unwrap(), State::default());
}
