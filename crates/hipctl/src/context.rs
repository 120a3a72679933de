//! Where the daemon and its config file are, and how to report.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hip_config::{
    Config, DEFAULT_FIREWALL_SOCKET, DEFAULT_PATH, DEFAULT_SOCKET, FirewallConfig, UserFiles,
};
use hip_control::client;
use hip_control::protocol::{FirewallStatus, Host, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) struct Context {
    pub(crate) socket: PathBuf,
    config: Option<PathBuf>,
    user: UserFiles,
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
        let user = UserFiles::find();
        let socket = socket.unwrap_or_else(|| find_socket(config.as_deref(), &user));
        Self { socket, config, user, json }
    }

    pub(crate) fn config_path(&self) -> PathBuf {
        let daemons = || {
            let host = self.ask::<Host>(&Request::Host).map(|host| host.config);
            host.or_else(|_| {
                self.ask::<FirewallStatus>(&Request::Status).map(|status| status.config)
            })
            .ok()
        };
        self.config.clone().or_else(daemons).unwrap_or_else(|| default_config(&self.user).into())
    }

    /// The default files, if this config file is a rootless daemon's.
    pub(crate) fn user_files(&self, config: &Path) -> Option<&UserFiles> {
        let is_same = |other: &Path| std::path::absolute(config).is_ok_and(|path| path == other);
        let runs_rootless = || {
            self.ask::<Host>(&Request::Host)
                .is_ok_and(|host| host.rootless && is_same(&host.config))
        };
        (is_same(&self.user.config) || runs_rootless()).then_some(&self.user)
    }

    pub(crate) fn load_config(&self) -> Result<Config> {
        let path = self.config_path();
        Config::load_as(&path, self.user_files(&path))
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

/// The user's own if they have run a rootless daemon, and the system has no daemon running.
fn default_config(user: &UserFiles) -> &Path {
    let is_rootless =
        (user.config.exists() || user.identity.exists()) && !Path::new(DEFAULT_SOCKET).exists();
    if is_rootless { &user.config } else { Path::new(DEFAULT_PATH) }
}

/// A rootless daemon of this user comes before the system's.
fn find_socket(config: Option<&Path>, user: &UserFiles) -> PathBuf {
    if let Some(named) = config.and_then(Config::socket_named_in) {
        return named;
    }
    if config.is_some_and(FirewallConfig::is_in) {
        return DEFAULT_FIREWALL_SOCKET.into();
    }
    let named = config.is_none().then(|| Config::socket_named_in(&user.config)).flatten();
    let mut own = named.into_iter().chain([user.socket.clone(), user.socket_in_state_folder()]);
    let running = own.find(|socket| UnixStream::connect(socket).is_ok());
    if let Some(socket) = running.filter(|_| config != Some(Path::new(DEFAULT_PATH))) {
        return socket;
    }
    let file = config.unwrap_or_else(|| default_config(user));
    let runs_firewall_alone = config.is_none()
        && Path::new(DEFAULT_FIREWALL_SOCKET).exists()
        && !Path::new(DEFAULT_SOCKET).exists();
    Config::socket_named_in(file).unwrap_or_else(|| match runs_firewall_alone {
        _ if file == user.config => user.socket.clone(),
        true => DEFAULT_FIREWALL_SOCKET.into(),
        false => DEFAULT_SOCKET.into(),
    })
}
