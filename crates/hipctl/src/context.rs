//! Where the daemon and its config file are, and how to report.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hip_config::{
    Config, DEFAULT_FIREWALL_SOCKET, DEFAULT_PATH, DEFAULT_SOCKET, FirewallConfig, UserFiles,
};
use hip_control::client;
use hip_control::protocol::{FirewallStatus, Host, Request};
use nix::unistd::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) struct Context {
    pub(crate) socket: PathBuf,
    config: Option<PathBuf>,
    user: UserFiles,
    /// Whether the user has said so.
    is_rootless: bool,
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
    pub(crate) fn new(
        socket: Option<PathBuf>,
        config: Option<PathBuf>,
        is_rootless: bool,
        json: bool,
    ) -> Self {
        let user = UserFiles::find();
        let socket = socket.unwrap_or_else(|| find_socket(config.as_deref(), &user, is_rootless));
        Self { socket, config, user, is_rootless, json }
    }

    pub(crate) fn config_path(&self) -> PathBuf {
        let daemons = || {
            let host = self.ask::<Host>(&Request::Host).map(|host| host.config);
            host.or_else(|_| {
                self.ask::<FirewallStatus>(&Request::Status).map(|status| status.config)
            })
            .ok()
        };
        let default =
            || if self.is_rootless { &self.user.config } else { default_config(&self.user) };
        self.config.clone().or_else(daemons).unwrap_or_else(|| default().into())
    }

    /// The default files, if this config file is a rootless daemon's.
    pub(crate) fn user_files(&self, config: &Path) -> Option<&UserFiles> {
        let runs_rootless = || {
            let host = self.ask::<Host>(&Request::Host);
            host.is_ok_and(|host| host.rootless && is_same(config, &host.config))
        };
        (self.is_rootless || is_same(config, &self.user.config) || runs_rootless())
            .then_some(&self.user)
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

/// The user's own if they have run a rootless daemon, unless the system's daemon may be meant.
fn default_config(user: &UserFiles) -> &Path {
    let has_system = Path::new(DEFAULT_SOCKET).exists()
        || (geteuid().is_root()
            && (Path::new(DEFAULT_PATH).exists() || Config::default().identity.exists()));
    let is_rootless = (user.config.exists() || user.identity.exists()) && !has_system;
    if is_rootless { &user.config } else { Path::new(DEFAULT_PATH) }
}

/// The socket of this user's rootless daemon, if one runs, and with `config` if that is given.
fn rootless_socket(config: Option<&Path>, user: &UserFiles) -> Option<PathBuf> {
    let named = Config::socket_named_in(config.unwrap_or(&user.config));
    let mut sockets = named.into_iter().chain([user.socket.clone(), user.socket_in_state_folder()]);
    sockets.find(|socket| {
        let host = client::call::<Host>(socket, &Request::Host);
        host.is_ok_and(|host| host.rootless && config.is_none_or(|it| is_same(it, &host.config)))
    })
}

fn is_same(path: &Path, absolute: &Path) -> bool {
    std::path::absolute(path).is_ok_and(|path| path == absolute)
}

/// A rootless daemon of this user comes before the system's, except under sudo.
fn find_socket(config: Option<&Path>, user: &UserFiles, is_rootless: bool) -> PathBuf {
    if let Some(named) = config.and_then(Config::socket_named_in) {
        return named;
    }
    let has_system = Path::new(DEFAULT_SOCKET).exists();
    let may_be_own = is_rootless || config.is_some() || !(geteuid().is_root() && has_system);
    if let Some(socket) = may_be_own.then(|| rootless_socket(config, user)).flatten() {
        return socket;
    }
    let file =
        config.unwrap_or_else(|| if is_rootless { &user.config } else { default_config(user) });
    let runs_firewall_alone = || Path::new(DEFAULT_FIREWALL_SOCKET).exists() && !has_system;
    Config::socket_named_in(file).unwrap_or_else(|| {
        if is_rootless || is_same(file, &user.config) {
            user.socket.clone()
        } else if config.map_or_else(runs_firewall_alone, FirewallConfig::is_in) {
            DEFAULT_FIREWALL_SOCKET.into()
        } else {
            DEFAULT_SOCKET.into()
        }
    })
}
