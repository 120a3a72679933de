//! The files that people write, edits to them, and the state file.

use std::fs;
use std::path::Path;

use hip_config::policy::{Subscription, format_date};
use hip_config::state::State;
use hip_config::text::Printable;
use hip_config::{
    Address, Config, ConfigError, Editor, FirewallConfig, PeerChange, Subscriber, SubscriberFile,
};
use hip_wire::{Hit, Keepalive};

use crate::input::Input;

const NEWCOMER: &str = "2001:22::f022";

pub(crate) fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    input.pick(&[daemon, firewall, subscribers, state, value, edit_peers, edit_subscribers])(
        input.0,
    )
}

/// An error names a line that the file has.
fn parse<T>(bytes: &[u8], parse: fn(&str, &Path) -> Result<T, ConfigError>) {
    let text = String::from_utf8_lossy(bytes);
    if let Err(error) = parse(&text, Path::new("file.toml")) {
        assert!((1..=text.split('\n').count()).contains(&error.line), "{error}");
    }
}

fn daemon(bytes: &[u8]) {
    parse(bytes, Config::parse);
}

fn firewall(bytes: &[u8]) {
    parse(bytes, FirewallConfig::parse);
}

fn subscribers(bytes: &[u8]) {
    parse(bytes, SubscriberFile::parse);
}

/// A new peer gets an alias of its own, and the others keep theirs.
fn state(bytes: &[u8]) {
    hip_config::kem_pins::parse(&String::from_utf8_lossy(bytes)).ok();
    let Ok(mut state) = State::parse(&String::from_utf8_lossy(bytes)) else { return };
    assert_eq!(State::parse(&serde_json::to_string(&state).unwrap()).unwrap(), state);
    let range = Config::parse("aliases = \"198.19.0.0/29\"", Path::new("file.toml"))
        .unwrap()
        .aliases
        .unwrap();
    let before = state.aliases(range);
    let peers: Vec<Hit> = before.keys().copied().chain(NEWCOMER.parse()).collect();
    state.assign_aliases(range, &peers);
    let after = state.aliases(range);
    assert!(before.iter().all(|(hit, alias)| after.get(hit) == Some(alias)));
}

/// A value is shown in a form that reads as the same.
fn value(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    assert!(!Printable(text).to_string().contains(char::is_control));
    fn check<T: PartialEq + std::fmt::Debug>(
        text: &str,
        parse: fn(&str) -> Result<T, String>,
        show: fn(&T) -> String,
    ) {
        if let Ok(value) = parse(text) {
            assert_eq!(parse(&show(&value)), Ok(value));
        }
    }
    check(text, str::parse::<Address>, ToString::to_string);
    check(text, hip_config::parse_hit, ToString::to_string);
    check(text, hip_config::parse_host_name, Clone::clone);
    check(text, hip_config::parse_name, Clone::clone);
    check(text, hip_config::parse_subscriber_name, Clone::clone);
    check(text, hip_config::parse_network, ToString::to_string);
    check(text, hip_config::parse_keepalive, |&keepalive| hip_config::keepalive_name(keepalive));
    check(text, |text| hip_config::parse_date(text).map(format_date), Clone::clone);
}

fn with_file(bytes: &[u8], edit: impl FnOnce(&Path)) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap().join("file.toml");
    fs::write(&path, bytes).unwrap();
    edit(&path);
}

/// However a valid file is laid out, an edit works and changes nothing else.
fn edit_peers(bytes: &[u8]) {
    with_file(bytes, |path| {
        let Ok(mut expected) = Config::load(path) else { return };
        let Ok(mut editor) = Editor::open(path) else { return };
        if let Some(first) = expected.peers.first_mut() {
            first.keepalive = Keepalive::Off;
            let change = PeerChange { keepalive: Some(Keepalive::Off), ..PeerChange::default() };
            editor.set_peer(&first.name, &change).unwrap();
        }
        if expected.peer("newcomer").or(expected.peer(NEWCOMER)).is_none() {
            let (name, hit) = (Some("newcomer".into()), NEWCOMER.parse().ok());
            editor.add_peer(&PeerChange { name, hit, ..PeerChange::default() }).unwrap();
            assert_eq!(editor.config().peers.split_last().unwrap().1, expected.peers);
            editor.remove_peer("newcomer").unwrap();
        }
        editor.save().unwrap();
        assert_eq!(Config::load(path).unwrap(), expected);

        // Another peer may name it in `via`.
        if expected.peers.first().is_some_and(|first| editor.remove_peer(&first.name).is_ok()) {
            let left = editor.config().peers.iter().map(|peer| &peer.name);
            assert!(left.eq(expected.peers[1..].iter().map(|peer| &peer.name)));
        }
    });
}

fn edit_subscribers(bytes: &[u8]) {
    with_file(bytes, |path| {
        let Ok(SubscriberFile(mut expected)) = SubscriberFile::load(path) else { return };
        let subscription = Subscription { expires: Some(1 << 31), destinations: [].into() };
        let new =
            Subscriber { name: "newcomer".into(), hit: NEWCOMER.parse().unwrap(), subscription };
        if SubscriberFile::add(path, &new).is_ok_and(|was_there| !was_there) {
            expected.push(new);
            let removed = SubscriberFile::remove(path, &expected[0].hit.to_string()).unwrap();
            assert_eq!(expected.remove(0), removed);
            assert_eq!(SubscriberFile::load(path).unwrap().0, expected);
        }
    });
}
