//! From the file's keys to a [`Config`].

use std::path::Path;

use hip_wire::{Accept, Chacha20, DhGroup, Difficulty, EspSuite, HipCipher};
use toml_edit::Value;

use super::section::{
    ConfigError, Section, Source, boolean, file_path, integer, listener, number_or_string, parsed,
    string,
};
use super::values::{self, Parsed, choose};
use super::{
    Config, Confine, Feed, Gateway, MAX_ADDRESSES, MAX_MTU, PortMapping, Proxy, Uplinks, UserFiles,
    WEBSOCKET_PORT, WebSocketListener, allow, chacha20_for_this_processor, feed, gateway,
    memberships, peers, rootless,
};

const TOP_KEYS: &[&str] = &[
    "identity",
    "identity_v1",
    "socket",
    "interface",
    "port",
    "listen",
    "websocket",
    "proxy",
    "raw_ip",
    "port_mapping",
    "mtu",
    "accept",
    "opportunistic",
    "allow",
    "max_per_source",
    "idle_timeout",
    "keylog",
    "join_token_file",
    "metrics",
    "serve",
    "relay_ports",
    "max_registrations",
    "relay_quota",
    "aliases",
    "resolver",
    "socks",
    "expose",
    "threads",
    "user",
    "landlock",
    "crypto",
    "offload",
    "uplinks",
    "gateway",
    "policy",
    "peer",
    #[cfg(feature = "networks")]
    "network",
];
const CRYPTO_KEYS: &[&str] = &[
    "dh_groups",
    "esp_suites",
    "hip_ciphers",
    "chacha20",
    "post_quantum",
    "puzzle",
    "max_puzzle",
    "encrypt_identity",
    "rekey_interval",
    "rekey_bytes",
];

pub(super) fn config(
    text: &str,
    path: &Path,
    user: Option<&UserFiles>,
) -> Result<Config, ConfigError> {
    let source = Source { text, path };
    let document = source.parse()?;
    let top = Section::new(source, "", document.as_table(), None, TOP_KEYS)?;
    let mut config = user.map_or_else(Config::default, UserFiles::defaults);
    top.set("identity", &mut config.identity, |value| file_path(value, path))?;
    config.identity_v1 = top.get("identity_v1", |value| file_path(value, path))?;
    top.set("socket", &mut config.socket, |value| file_path(value, path))?;
    top.set("interface", &mut config.interface, interface)?;
    top.set("port", &mut config.port, |value| integer(value, 1..=u16::MAX))?;
    top.set_list("listen", &mut config.listen, 1..=MAX_ADDRESSES, |text| {
        values::parse_ip(text)
            .ok()
            .filter(|any| any.is_unspecified())
            .map_or_else(|| values::parse_locator(text), Ok)
    })?;
    top.set("websocket", &mut config.websocket, |value| {
        choose(
            string(value)?,
            &[("auto", WebSocketListener::Auto), ("off", WebSocketListener::Off)],
        )
        .or_else(|_| listener(value, WEBSOCKET_PORT).map(WebSocketListener::At))
        .map_err(|error| error + "; or write auto or off")
    })?;
    config.proxy = top.get("proxy", parsed(Proxy::from_setting))?;
    top.set("raw_ip", &mut config.raw_ip, boolean)?;
    top.set("port_mapping", &mut config.port_mapping, |value| {
        use PortMapping::{Auto, Off, On};
        choose(string(value)?, &[("auto", Auto), ("on", On), ("off", Off)])
    })?;
    config.mtu = top.get("mtu", |value| integer(value, 1280..=MAX_MTU))?;
    config.keylog = top.get("keylog", |value| file_path(value, path))?;
    config.join_token_file = top.get("join_token_file", |value| file_path(value, path))?;
    config.metrics = top.get("metrics", |value| listener(value, 9139))?;
    config.aliases = top.get("aliases", parsed(str::parse))?;
    if config.aliases.is_some() && config.interface.is_none() && !config.is_rootless {
        return Err(top.error("aliases", "there are none while interface = false".into()));
    }
    top.set("resolver", &mut config.resolver, boolean)?;
    top.set("threads", &mut config.threads, |value| {
        let choices = [
            ("auto", None),
            ("1", Some(1)),
            ("2", Some(2)),
            ("4", Some(4)),
            ("8", Some(8)),
            ("16", Some(16)),
        ];
        choose(&number_or_string(value)?, &choices)
    })?;
    (config.confine, config.allow) = (Confine::parse(&top)?, allow::rules(&top)?);
    server(&top, &mut config)?;

    let protocol = &mut config.protocol;
    protocol.export_secrets = config.keylog.is_some();
    protocol.port = config.port;
    top.set("accept", &mut protocol.accept, |value| {
        choose(string(value)?, &[("known", Accept::Known), ("any", Accept::Any)])
    })?;
    top.set("opportunistic", &mut protocol.opportunistic, boolean)?;
    top.set("max_per_source", &mut protocol.max_guests_per_source, |value| {
        integer(value, 1..=1_000_000)
    })?;
    top.set("idle_timeout", &mut protocol.idle_timeout, |value| {
        off_or(string(value)?, values::parse_duration)
    })?;
    if let Some(section) = top.table("crypto", CRYPTO_KEYS)? {
        crypto(&section, protocol)?;
    }
    if let Some(section) = top.table("offload", &["tun", "udp"])? {
        section.set("tun", &mut config.offload.tun, boolean)?;
        section.set("udp", &mut config.offload.udp, boolean)?;
    }
    config.uplinks = Uplinks(top.map("uplinks", uplink)?);
    rootless::parse(&top, &mut config)?;
    if let Some(section) = top.table("gateway", gateway::KEYS)? {
        config.gateway = Some(Gateway::parse(&section, &config)?);
    }
    if let Some(section) = top.table("policy", &feed::KEYS)? {
        config.policy = Some(Feed::parse(&section, path)?);
    }
    config.peers = peers::parse(&top.tables("peer", peers::KEYS)?, &config)?;
    if cfg!(feature = "networks") {
        memberships::parse(&top.tables("network", memberships::KEYS)?, &mut config)?;
    }
    Ok(config)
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
    // If the config lists the suites, no other is offered.
    if section.value("esp_suites")?.is_some() {
        protocol.chacha20 = Chacha20::Off;
    }
    section.set("chacha20", &mut protocol.chacha20, |value| {
        choose(
            string(value)?,
            &[
                ("auto", chacha20_for_this_processor()),
                ("prefer", Chacha20::Prefer),
                ("off", Chacha20::Off),
            ],
        )
    })?;
    section.set("post_quantum", &mut protocol.post_quantum, parsed(values::parse_post_quantum))?;
    section.set("puzzle", &mut protocol.puzzle_difficulty, |value| {
        choose(value.as_str().unwrap_or_default(), &[("auto", Difficulty::Auto)])
            .or_else(|_| integer(value, 0..=u8::MAX).map(Difficulty::Fixed))
            .map_err(|error| error + ", or \"auto\"")
    })?;
    section.set("max_puzzle", &mut protocol.max_puzzle_difficulty, |value| {
        integer(value, 0..=u8::MAX)
    })?;
    section.set("encrypt_identity", &mut protocol.encrypt_identity, boolean)?;
    section.set("rekey_interval", &mut protocol.rekey_interval, parsed(values::parse_duration))?;
    section.set("rekey_bytes", &mut protocol.rekey_bytes, |value| {
        // Beyond this, one AES-GCM key would protect more data than is safe.
        let size = Some(values::parse_size(&number_or_string(value)?)?);
        size.filter(|&size| size <= 256 << 30).ok_or_else(|| "the most is 256GiB".into())
    })
}

fn server(top: &Section<'_>, config: &mut Config) -> Result<(), ConfigError> {
    let protocol = &mut config.protocol;
    top.set_list("serve", &mut protocol.serve, 0..=2, values::parse_service)?;
    top.set("relay_ports", &mut config.relay_ports, |value| {
        values::parse_ports(&number_or_string(value)?)
    })?;
    top.set("max_registrations", &mut protocol.max_registrations, |value| {
        integer(value, 0..=1_000_000)
    })?;
    protocol.max_associations = protocol.max_associations.max(2 * protocol.max_registrations);
    top.set("relay_quota", &mut protocol.relay_quota, |value| {
        off_or(&number_or_string(value)?, values::parse_size)
    })
}

fn off_or<T: Copy>(text: &str, parse: fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    choose(text, &[("off", None)])
        .or_else(|_| parse(text).map(Some))
        .map_err(|error| error + "; or write off")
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
