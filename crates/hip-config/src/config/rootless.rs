//! `hipd --rootless`: its default files, the keys that lead in and out, and those that it cannot honour.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use hip_wire::Service;

use super::section::{ConfigError, Section, listener};
use super::values::Parsed;
use super::{Config, Ports, Uplinks};

/// Each has a listener of its own.
const MAX_EXPOSED: usize = 256;

/// The default files of a daemon without root.
#[derive(Clone, Debug)]
pub struct UserFiles {
    pub config: PathBuf,
    pub identity: PathBuf,
    pub socket: PathBuf,
}

/// A port of our HIT that leads to the same port of localhost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exposed {
    Tcp(u16),
    Udp(u16),
}

impl fmt::Display for Exposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(port) => write!(f, "tcp/{port}"),
            Self::Udp(port) => write!(f, "udp/{port}"),
        }
    }
}

impl UserFiles {
    /// In the XDG folders. A user without a home is taken to have `/`, as in a container.
    #[cfg(unix)]
    pub fn find() -> Self {
        let folders = xdg::BaseDirectories::with_prefix("hipd");
        let config = folders.get_config_home().unwrap_or("/.config/hipd".into());
        let state = folders.get_state_home().unwrap_or("/.local/state/hipd".into());
        Self {
            config: config.join("hipd.toml"),
            identity: state.join("identity.pem"),
            socket: folders.get_runtime_file("hipd.sock").unwrap_or(state.join("hipd.sock")),
        }
    }

    /// Where the socket is if the daemon has no runtime folder, as when cron starts it.
    pub fn socket_in_state_folder(&self) -> PathBuf {
        self.identity.with_file_name("hipd.sock")
    }

    pub(super) fn defaults(&self) -> Config {
        Config {
            identity: self.identity.clone(),
            socket: self.socket.clone(),
            is_rootless: true,
            interface: None,
            raw_ip: false,
            ..Config::default()
        }
    }
}

pub(super) fn parse(top: &Section<'_>, config: &mut Config) -> Result<(), ConfigError> {
    config.socks = top
        .get("socks", |value| match value.as_str() {
            Some(text) if text.trim().eq_ignore_ascii_case("off") => Ok(None),
            _ => listener(value, 1080).and_then(loopback).map(Some),
        })?
        .flatten();
    let mut lists = Vec::new();
    top.set_list("expose", &mut lists, 0..=MAX_EXPOSED, exposed)?;
    for port in lists.into_iter().flatten() {
        if config.socks.is_some_and(|socks| port == Exposed::Tcp(socks.port())) {
            let message = "with the port of `socks`, peers could connect to others as this host";
            return Err(top.error("expose", message.into()));
        }
        if !config.expose.contains(&port) {
            config.expose.push(port);
        }
        if config.expose.len() > MAX_EXPOSED {
            return Err(top.error("expose", format!("the most is {MAX_EXPOSED} ports")));
        }
    }

    let needs_root = [
        ("interface", config.interface.is_some()),
        ("raw_ip", config.raw_ip),
        ("identity_v1", config.identity_v1.is_some()),
        ("aliases", config.aliases.is_some()),
        ("uplinks", config.uplinks != Uplinks::default()),
    ];
    match needs_root.into_iter().find(|&(_, is_set)| is_set && config.is_rootless) {
        Some((key, _)) => Err(top.error(key, "this does not work with --rootless".into())),
        None if config.is_rootless && config.protocol.serve.contains(&Service::Relay) => {
            let message =
                "for a relay without root, set interface = false and leave out --rootless";
            Err(top.error("serve", message.into()))
        }
        None => Ok(()),
    }
}

fn loopback(address: SocketAddr) -> Parsed<SocketAddr> {
    let message = "whoever reaches it acts as this host, so it must be on 127.0.0.1 or [::1]";
    address.ip().is_loopback().then_some(address).ok_or_else(|| message.into())
}

fn exposed(text: &str) -> Parsed<Vec<Exposed>> {
    match text.parse() {
        Ok(Ports::Tcp(ports)) if text.contains('/') => Ok(ports.map(Exposed::Tcp).collect()),
        Ok(Ports::Udp(ports)) if text.contains('/') => Ok(ports.map(Exposed::Udp).collect()),
        _ => Err(format!("{text:?} is not valid; write it like tcp/22 or udp/5000-5010")),
    }
}
