//! hipfw's config file. docs/reference/hipfw.md describes every key.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hip_wire::{Hit, UDP_PORT};

use super::feed::{self, Feed};
use super::section::{
    ConfigError, Section, Source, boolean, file_path, integer, listener, number_or_string, parsed,
    top_value,
};
use super::values::{Parsed, choose, parse_duration, parse_hit, parse_ip};
use super::{Confine, Ports, Rate, allow, confine, read_text};

pub const DEFAULT_FIREWALL_PATH: &str = "/etc/hipd/hipfw.toml";
pub const DEFAULT_FIREWALL_SOCKET: &str = "/run/hipd/hipfw.sock";
const KEYS: [&str; 10] = [
    "clients",
    "legacy",
    "allow",
    "enrolment",
    "port",
    "signatures",
    "challenge",
    "idle_timeout",
    "socket",
    "metrics",
];

#[derive(Clone, Debug, PartialEq)]
pub struct FirewallConfig {
    pub clients: Vec<String>,
    pub dmz: Option<Dmz>,
    /// What clients may reach on the router itself.
    pub allow: Vec<Ports>,
    pub enrolment: Option<Enrolment>,
    pub port: u16,
    pub verification: Verification,
    pub idle_timeout: Duration,
    pub socket: PathBuf,
    pub metrics: Option<SocketAddr>,
    pub confine: Confine,
    pub feed: Feed,
}

/// Where clients may go without HIP.
#[derive(Clone, Debug, PartialEq)]
pub struct Dmz {
    pub interface: String,
    /// For all clients together, in each direction.
    pub rate: Option<Rate>,
}

/// The hub that hosts may reach before they are on the list.
#[derive(Clone, Debug, PartialEq)]
pub struct Enrolment {
    pub hit: Hit,
    /// Without them, an accomplice could pass the handshake on to the hub, and take the flow for itself.
    pub addresses: Vec<IpAddr>,
}

/// What the firewall verifies of each HIP packet. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Verification {
    Hits,
    Signatures,
    Challenge,
}

impl FirewallConfig {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path)
            .with_context(|| format!("cannot read the config file {}", path.display()))?;
        Ok(Self::parse(&text, path)?)
    }

    /// Whether a file is meant for hipfw and not for hipd, even if it has mistakes.
    pub fn is_in(path: &Path) -> bool {
        read_text(path).is_ok_and(|text| top_value(&text, "clients").is_some())
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        let source = Source { text, path };
        let document = source.parse()?;
        let keys = [&KEYS[..], &confine::KEYS, &feed::KEYS].concat();
        let top = Section::new(source, "", document.as_table(), None, &keys)?;
        top.require("clients", |_| Ok(()))?;
        let mut config = Self {
            clients: Vec::new(),
            dmz: legacy(&top)?,
            allow: allow::rules(&top)?.unwrap_or_default(),
            enrolment: enrolment(&top)?,
            port: UDP_PORT,
            verification: verification(&top)?,
            idle_timeout: Duration::from_secs(20 * 60),
            socket: DEFAULT_FIREWALL_SOCKET.into(),
            metrics: top.get("metrics", |value| listener(value, 9139))?,
            confine: Confine::parse(&top)?,
            feed: Feed::parse(&top, path)?,
        };
        top.set_list("clients", &mut config.clients, 1..=32, interface)?;
        top.set("port", &mut config.port, |value| integer(value, 1..=u16::MAX))?;
        top.set("idle_timeout", &mut config.idle_timeout, parsed(parse_duration))?;
        top.set("socket", &mut config.socket, |value| file_path(value, path))?;
        if let Some(Dmz { interface, .. }) = &config.dmz
            && config.clients.contains(interface)
        {
            return Err(top.error("legacy", format!("{interface} is among the clients")));
        }
        Ok(config)
    }
}

fn legacy(top: &Section<'_>) -> Result<Option<Dmz>, ConfigError> {
    if let Some(word) = top.value("legacy").ok().flatten().and_then(|value| value.as_str()) {
        let remedy = |error| top.error("legacy", error + r#", or { dmz = "INTERFACE" }"#);
        return choose(word, &[("drop", ())]).map(|()| None).map_err(remedy);
    }
    let Some(table) = top.table("legacy", &["dmz", "rate"])? else { return Ok(None) };
    let rate = table.get("rate", |value| number_or_string(value)?.parse())?;
    Ok(Some(Dmz { interface: table.require("dmz", parsed(interface))?, rate }))
}

fn enrolment(top: &Section<'_>) -> Result<Option<Enrolment>, ConfigError> {
    let Some(table) = top.table("enrolment", &["hit", "addresses"])? else { return Ok(None) };
    let (hit, mut addresses) = (table.require("hit", parsed(parse_hit))?, Vec::new());
    table.require("addresses", |_| Ok(()))?;
    table.set_list("addresses", &mut addresses, 1..=8, parse_ip)?;
    Ok(Some(Enrolment { hit, addresses }))
}

fn verification(top: &Section<'_>) -> Result<Verification, ConfigError> {
    match (top.get("signatures", boolean)?, top.get("challenge", boolean)?) {
        (Some(false), Some(true)) => {
            Err(top.error("challenge", "it needs signatures = true".into()))
        }
        (Some(false), _) => Ok(Verification::Hits),
        (_, Some(false)) => Ok(Verification::Signatures),
        _ => Ok(Verification::Challenge),
    }
}

fn interface(text: &str) -> Parsed<String> {
    let name = text.trim();
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"/:*,".contains(&byte);
    if !(1..=15).contains(&name.len()) || !name.bytes().all(is_allowed) || name == "lo" {
        return Err(format!("{text:?} is not the name of one network interface, such as wlan0"));
    }
    Ok(name.to_owned())
}
