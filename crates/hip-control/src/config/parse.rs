//! From the file's keys to a [`Config`].

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use hip_wire::{Accept, DhGroup, EspSuite, HipCipher, Keepalive, Transport};
use toml_edit::Value;

use super::section::{ConfigError, Section, Source, boolean, integer, string};
use super::values::{self, Parsed, choose};
use super::{Config, MAX_MTU, Peer, Uplinks};

const TOP_KEYS: &[&str] = &[
    "identity",
    "socket",
    "interface",
    "port",
    "listen",
    "raw_ip",
    "mtu",
    "accept",
    "idle_timeout",
    "keylog",
    "metrics",
    "crypto",
    "offload",
    "uplinks",
    "peer",
];
const CRYPTO_KEYS: &[&str] = &[
    "dh_groups",
    "esp_suites",
    "hip_ciphers",
    "puzzle",
    "max_puzzle",
    "encrypt_identity",
    "rekey_interval",
    "rekey_bytes",
];
const PEER_KEYS: &[&str] = &["name", "hit", "addresses", "persistent", "keepalive", "transport"];
const MAX_ADDRESSES: usize = 16;

pub(super) fn config(text: &str, path: &Path) -> Result<Config, ConfigError> {
    let source = Source { text, path };
    let document = source.parse()?;
    let top = Section::new(source, "", document.as_table(), None, TOP_KEYS)?;
    let mut config = Config::default();
    top.set("identity", &mut config.identity, |value| file_path(value, path))?;
    top.set("socket", &mut config.socket, |value| file_path(value, path))?;
    top.set("interface", &mut config.interface, interface)?;
    top.set("port", &mut config.port, |value| integer(value, 1..=u16::MAX))?;
    top.set_list("listen", &mut config.listen, 1..=MAX_ADDRESSES, |text| {
        values::parse_ip(text)
            .ok()
            .filter(|any| any.is_unspecified())
            .map_or_else(|| values::parse_locator(text), Ok)
    })?;
    top.set("raw_ip", &mut config.raw_ip, boolean)?;
    config.mtu = top.get("mtu", |value| integer(value, 1280..=MAX_MTU))?;
    config.keylog = top.get("keylog", |value| file_path(value, path))?;
    config.metrics = top.get("metrics", listener)?;

    let protocol = &mut config.protocol;
    protocol.export_secrets = config.keylog.is_some();
    top.set("accept", &mut protocol.accept, |value| {
        choose(string(value)?, &[("known", Accept::Known), ("any", Accept::Any)])
    })?;
    top.set("idle_timeout", &mut protocol.idle_timeout, |value| {
        let text = string(value)?;
        choose(text, &[("off", None)])
            .or_else(|_| values::parse_duration(text).map(Some))
            .map_err(|error| error + "; or write off")
    })?;
    if let Some(section) = top.table("crypto", CRYPTO_KEYS)? {
        crypto(&section, protocol)?;
    }
    if let Some(section) = top.table("offload", &["tun", "udp"])? {
        section.set("tun", &mut config.offload.tun, boolean)?;
        section.set("udp", &mut config.offload.udp, boolean)?;
    }
    config.uplinks = Uplinks(top.map("uplinks", uplink)?);
    config.peers = peers(&top.tables("peer", PEER_KEYS)?, config.raw_ip)?;
    Ok(config)
}

/// Reads line by line, so that a syntax error elsewhere does not hide the key.
pub(super) fn socket(text: &str, path: &Path) -> Option<PathBuf> {
    let top = text.lines().take_while(|line| !line.trim_start().starts_with('['));
    top.filter_map(|line| Source { text: line, path }.parse().ok()).find_map(|line| {
        let (_, item) = line.iter().find(|(key, _)| key.eq_ignore_ascii_case("socket"))?;
        file_path(item.as_value()?, path).ok()
    })
}

fn crypto(section: &Section<'_>, protocol: &mut hip_wire::Config) -> Result<(), ConfigError> {
    fn named<T: Copy, const N: usize>(
        ids: [T; N],
        name: fn(T) -> Option<&'static str>,
    ) -> impl Fn(&str) -> Parsed<T> {
        move |text| choose(text, &ids.map(|id| (name(id).unwrap_or_default(), id)))
    }
    let groups = [
        DhGroup::P256,
        DhGroup::P384,
        DhGroup::P521,
        DhGroup::MODP3072,
        DhGroup::MODP2048,
        DhGroup::MODP1536,
    ];
    let suites = [EspSuite::AES128_GCM, EspSuite::AES128_CBC_SHA256, EspSuite::AES256_CBC_SHA256];
    let ciphers = [HipCipher::AES128_CBC, HipCipher::AES256_CBC];
    section.set_list("dh_groups", &mut protocol.dh_groups, 1..=16, named(groups, DhGroup::name))?;
    section.set_list(
        "esp_suites",
        &mut protocol.esp_suites,
        1..=6,
        named(suites, EspSuite::name),
    )?;
    section.set_list(
        "hip_ciphers",
        &mut protocol.hip_ciphers,
        1..=6,
        named(ciphers, HipCipher::name),
    )?;
    section.set("puzzle", &mut protocol.puzzle_difficulty, |value| integer(value, 0..=u8::MAX))?;
    section.set("max_puzzle", &mut protocol.max_puzzle_difficulty, |value| {
        integer(value, 0..=u8::MAX)
    })?;
    section.set("encrypt_identity", &mut protocol.encrypt_identity, boolean)?;
    section.set("rekey_interval", &mut protocol.rekey_interval, |value| {
        values::parse_duration(string(value)?)
    })?;
    section.set("rekey_bytes", &mut protocol.rekey_bytes, |value| match value.as_integer() {
        Some(bytes) => values::parse_size(&bytes.to_string()),
        None => values::parse_size(string(value)?),
    })
}

fn peers(sections: &[Section<'_>], raw_ip: bool) -> Result<Vec<Peer>, ConfigError> {
    let (mut names, mut hits) = (HashMap::new(), HashMap::new());
    let mut peers = Vec::with_capacity(sections.len());
    for section in sections {
        let mut peer = Peer {
            name: section.require("name", |value| values::parse_name(string(value)?))?,
            hit: section.require("hit", |value| values::parse_hit(string(value)?))?,
            addresses: Vec::new(),
            persistent: false,
            keepalive: Keepalive::Auto,
            transport: Transport::Udp,
        };
        section.set_list("addresses", &mut peer.addresses, 0..=MAX_ADDRESSES, str::parse)?;
        section.set("persistent", &mut peer.persistent, boolean)?;
        section.set("keepalive", &mut peer.keepalive, |value| {
            values::parse_keepalive(string(value)?)
        })?;
        section.set("transport", &mut peer.transport, |value| {
            values::parse_transport(string(value)?)
        })?;
        if peer.transport == Transport::Raw && !raw_ip {
            return Err(
                section.error("transport", "raw is not a choice while raw_ip = false".into())
            );
        }
        for (key, earlier) in [
            ("name", names.insert(peer.name.clone(), section)),
            ("hit", hits.insert(peer.hit, section)),
        ] {
            if let Some(earlier) = earlier {
                return Err(section.error(
                    key,
                    format!("the peer on line {} already has this {key}", earlier.line(key)),
                ));
            }
        }
        peers.push(peer);
    }
    Ok(peers)
}

fn file_path(value: &Value, config_path: &Path) -> Parsed<PathBuf> {
    let text = Some(string(value)?).filter(|text| !text.trim().is_empty() && !text.contains('\0'));
    Ok(config_path
        .parent()
        .unwrap_or(Path::new(""))
        .join(text.ok_or("expected the path of a file")?))
}

fn interface(value: &Value) -> Parsed<Option<String>> {
    let is_name = |name: &str| {
        let allowed =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        allowed && (1..=15).contains(&name.len()) && !name.starts_with('.')
    };
    match (value.as_bool(), value.as_str()) {
        (Some(false), _) => Ok(None),
        (_, Some(name)) if is_name(name) => Ok(Some(name.to_owned())),
        _ => {
            Err("the choices are false, or a name of 1 to 15 letters, digits and -_. in quotes"
                .into())
        }
    }
}

fn uplink(pattern: &str, value: &Value) -> Parsed<Option<i16>> {
    let start = pattern.strip_suffix('*').unwrap_or(pattern);
    if pattern.is_empty()
        || start.len() > 15
        || start.contains(|c: char| c.is_whitespace() || "*/".contains(c))
    {
        return Err("expected the name of an interface, or its beginning and a * in quotes".into());
    }
    match value.as_bool() {
        Some(is_used) => Ok(is_used.then_some(0)),
        None => integer(value, -1000..=1000).map(Some).map_err(|error| error + ", or false"),
    }
}

fn listener(value: &Value) -> Parsed<SocketAddr> {
    let text = string(value)?.trim();
    let address =
        text.to_ascii_lowercase().replace("localhost:", "127.0.0.1:").parse::<SocketAddr>().ok();
    let address = address.filter(|address| address.port() != 0);
    address
        .ok_or_else(|| format!("{text:?} is not an IP address with a port, such as 127.0.0.1:9139"))
}
