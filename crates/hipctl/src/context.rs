//! Where the daemon and its config file are, and how to report.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hip_config::{Config, DEFAULT_FIREWALL_SOCKET, DEFAULT_PATH, DEFAULT_SOCKET, FirewallConfig};
use hip_control::client;
use hip_control::protocol::{FirewallStatus, Host, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) struct Context {
    pub(crate) socket: PathBuf,
    config: Option<PathBuf>,
    json: bool,
}

/// Standard output was closed, as by `head`. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct ReaderGone;

/// A failure whose JSON report has been printed already.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Reported(pub(crate) String);

impl Context {
    pub(crate) fn new(socket: Option<PathBuf>, config: Option<PathBuf>, json: bool) -> Self {
        let named =
            || Config::socket_named_in(config.as_deref().unwrap_or(Path::new(DEFAULT_PATH)));
        let runs_firewall_alone =
            || Path::new(DEFAULT_FIREWALL_SOCKET).exists() && !Path::new(DEFAULT_SOCKET).exists();
        let is_firewall = config.as_deref().map_or_else(runs_firewall_alone, FirewallConfig::is_in);
        let default = if is_firewall { DEFAULT_FIREWALL_SOCKET } else { DEFAULT_SOCKET };
        Self { socket: socket.or_else(named).unwrap_or(default.into()), config, json }
    }

    pub(crate) fn config_path(&self) -> PathBuf {
        let daemons = || {
            let host = self.ask::<Host>(&Request::Host).map(|host| host.config);
            host.or_else(|_| {
                self.ask::<FirewallStatus>(&Request::Status).map(|status| status.config)
            })
            .ok()
        };
        self.config.clone().or_else(daemons).unwrap_or(DEFAULT_PATH.into())
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        client::call(&self.socket, request)
    }

    /// Asks the daemon, and reports its answer.
    pub(crate) fn relay<T: Serialize + DeserializeOwned>(
        &self,
        request: &Request,
        render: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        self.report(&self.ask(request)?, render)
    }

    /// Prints one line of JSON, or the text that `render` makes.
    pub(crate) fn report<T: Serialize>(
        &self,
        value: &T,
        render: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let text = if self.json { serde_json::to_string(value)? } else { render(value) };
        match writeln!(io::stdout(), "{}", text.trim_end()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderGone.into()),
            written => Ok(written?),
        }
    }
}
