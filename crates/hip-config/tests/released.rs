//! Files of format version 1, with each key at a value that is not its default.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use hip_config::{
    Config, ConfigError, Confine, Feed, FirewallConfig, Ports, SubscriberFile, Verification,
};
use hip_wire::{
    Accept, Chacha20, Compat, DhGroup, Difficulty, EspSuite, HipCipher, Keepalive, Service,
    Transport,
};

const MINUTE: Duration = Duration::from_secs(60);

fn read<T>(name: &str, parse: fn(&str, &Path) -> Result<T, ConfigError>) -> T {
    let text = std::fs::read_to_string(hip_testkit::testdata(&format!("config/{name}"))).unwrap();
    parse(&text, Path::new("/etc/hipd/file.toml")).unwrap()
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn check_shared_keys(feed: &Feed, confine: &Confine, socket: &Path) {
    assert_eq!((list([feed.signer]), feed.refresh), ("2001:22::1".into(), 5 * MINUTE));
    assert_eq!(feed.cache, Path::new("/cache/policy.signed"));
    assert_eq!(*feed.token.as_ref().unwrap().read().unwrap(), "secret");
    assert_eq!((confine.user.as_deref(), confine.landlock), (Some("daemon"), false));
    assert_eq!(socket, Path::new("/run/other.sock"));
}

#[test]
fn hipds_own_settings_are_read_whole() {
    let config = read("v1-hipd.toml", Config::parse);
    let feed = config.policy.as_ref().unwrap();
    check_shared_keys(feed, &config.confine, &config.socket);
    assert_eq!(list(&feed.sources), "https://example.org/policy.signed");
    let paths = [Some(&config.identity), config.identity_v1.as_ref(), config.keylog.as_ref()];
    assert_eq!(
        list(paths.map(|path| path.unwrap().display())),
        "/keys/identity.pem, /keys/v1.pem, /etc/hipd/keys.jsonl"
    );
    assert_eq!(list(config.allow.unwrap()), "tcp/443, icmp");
    assert_eq!(list(config.aliases), "198.19.1.0/24");
    assert_eq!(list(config.metrics), "127.0.0.1:9139");
    assert_eq!(list(config.listen), "192.0.2.1");
    assert_eq!((config.interface.as_deref(), config.mtu), (Some("hip7"), Some(1400)));
    assert_eq!((config.port, config.relay_ports, config.threads), (50500, 50501..=50600, Some(4)));
    assert!(!(config.raw_ip || config.resolver || config.offload.tun || config.offload.udp));
    let preferences = ["eth0", "wwan1", "docker0"].map(|name| config.uplinks.preference(name));
    assert_eq!(preferences, [Some(10), Some(-10), None]);
    let gateway = config.gateway.unwrap();
    assert_eq!((&*list(gateway.pool), gateway.masquerade), ("10.139.0.0/16, fd39::/64", false));
}

#[test]
fn the_protocols_settings_are_read_whole() {
    let it = read("v1-hipd.toml", Config::parse).protocol;
    assert_eq!((it.accept, it.opportunistic, it.max_guests_per_source), (Accept::Any, true, 7));
    assert_eq!(it.serve, [Service::Rendezvous, Service::Relay]);
    assert_eq!((it.max_registrations, it.relay_quota), (99, Some(2 << 30)));
    assert_eq!(it.dh_groups, [DhGroup::P384, DhGroup::MODP2048]);
    assert_eq!(it.hip_ciphers, [HipCipher::AES256_CBC]);
    assert_eq!(it.esp_suites, [EspSuite::AES256_CBC_SHA256]);
    assert_eq!((it.chacha20, it.encrypt_identity), (Chacha20::Prefer, true));
    assert_eq!((it.rekey_interval, it.rekey_bytes), (10 * MINUTE, 500_000_000));
    assert_eq!((it.puzzle_difficulty, it.max_puzzle_difficulty), (Difficulty::Fixed(12), 20));
    assert_eq!(it.idle_timeout, Some(90 * MINUTE));
}

#[test]
fn peers_are_read_whole() {
    let peers = read("v1-hipd.toml", Config::parse).peers;
    assert_eq!(list(peers.iter().map(|peer| &peer.name)), "hub, board, old");
    let [hub, board, old] = [0, 1, 2].map(|index| &peers[index]);
    assert_eq!(list(hub.hit), "2001:22::2");
    assert_eq!(list(&hub.addresses), "192.0.2.2, hub.example.org:4500");
    assert_eq!(list(hub.allow.as_ref().unwrap()), "tcp/22, udp/1000-2000");
    assert_eq!(hub.keepalive, Keepalive::Every(Duration::from_secs(40)));
    assert_eq!((hub.register, &*list(&hub.routes)), (Some(Service::Relay), "10.20.0.0/16"));
    assert_eq!((hub.persistent, hub.lease, hub.forward), (true, true, false));
    assert_eq!((board.dns.as_deref(), &*list(&board.via)), (Some("board.example.org"), "hub"));
    assert_eq!((old.compat, old.transport), (Some(Compat::Hipv1), Transport::Udp));
}

#[test]
fn hipfws_settings_are_read_whole() {
    let config = read("v1-hipfw.toml", FirewallConfig::parse);
    check_shared_keys(&config.feed, &config.confine, &config.socket);
    let sources = "/etc/hipd/policy.signed, https://example.org/policy.signed";
    assert_eq!(list(&config.feed.sources), sources);
    assert_eq!(config.clients, ["wlan0", "wlan1"]);
    let dmz = config.dmz.unwrap();
    assert_eq!((&*dmz.interface, dmz.rate), ("eth2", None));
    assert_eq!(config.allow, [Ports::Udp(53..=53), Ports::Tcp(8000..=8080)]);
    assert_eq!((config.port, config.verification), (50500, Verification::Signatures));
    assert_eq!((config.idle_timeout, &*list(config.metrics)), (90 * MINUTE, "127.0.0.1:9140"));
}

#[test]
fn the_operators_file_is_read_whole() {
    let SubscriberFile(subscribers) = read("v1-policy.toml", SubscriberFile::parse);
    assert_eq!(list(subscribers.iter().map(|it| &it.name)), "Åsa Ö, day, hour");
    assert_eq!(list(subscribers.iter().map(|it| it.hit)), "2001:22::1, 2001:22::2, 2001:22::3");
    let terms = [0, 1, 2].map(|index| &subscribers[index].subscription);
    assert_eq!(terms.map(|it| it.expires), [None, Some(1_896_134_400), Some(1_896_112_800)]);
    assert_eq!(terms.map(|it| list(&*it.destinations)), ["", "2001:22::8, 2001:22::9", ""]);
}
