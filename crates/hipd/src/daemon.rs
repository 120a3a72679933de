//! The process around the node: its start, its signals, its config file and its control socket.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hip_config::restart::RestartFile;
use hip_config::state::State;
use hip_config::{Config, DEFAULT_PATH, UserFiles, WebSocketListener};
use hip_control::call::{Call, MAX_CLIENTS};
use hip_control::clock::now;
use hip_control::exporter::MetricsServer;
use hip_control::protocol::{Reloaded, Request, Response};
use hip_control::server::{self, ControlSocket};
use hip_linux::confine::{self, Confined, Needs};
use hip_linux::systemd::Supervisor;
use hip_node::{Driver, Handle, Reload};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::linux::{LinuxNetwork, Opened, TunDevice};
use crate::proxy::Proxy;

struct Daemon {
    node: Handle,
    file: ConfigFile,
    /// The settings in force, without the peers.
    config: Config,
    confined: Confined,
    supervisor: Supervisor,
    metrics_server: Option<MetricsServer>,
    proxy: Proxy,
    call_sender: mpsc::Sender<Call>,
    calls: mpsc::Receiver<Call>,
    _control_socket: ControlSocket,
}

struct ConfigFile {
    path: PathBuf,
    /// The defaults of a rootless daemon.
    user: Option<UserFiles>,
}

impl ConfigFile {
    fn find(path: Option<PathBuf>, is_rootless: bool) -> Result<Self> {
        #[cfg(not(feature = "rootless"))]
        anyhow::ensure!(!is_rootless, crate::proxy::ABSENT);
        let user = (cfg!(feature = "rootless") && is_rootless).then(UserFiles::find);
        let default = || user.as_ref().map_or(DEFAULT_PATH.into(), |user| user.config.clone());
        let path = std::path::absolute(path.unwrap_or_else(default));
        Ok(Self { path: path.context("the config file's path is not valid")?, user })
    }

    fn load(&self) -> Result<Config> {
        let config = Config::load_as(&self.path, self.user.as_ref())?;
        if cfg!(feature = "websocket")
            && config.proxy.as_ref().is_some_and(|proxy| proxy.userinfo().is_some())
            && self.path.metadata().is_ok_and(|file| file.mode() & 0o004 != 0)
        {
            warn!("any user can read the proxy's password in {}", self.path.display());
        }
        Ok(config)
    }
}

struct Signals {
    hangup: Signal,
    terminate: Signal,
    interrupt: Signal,
    /// To a process that was stopped, the pause was a suspend.
    resume: Signal,
}

pub(crate) fn run(config_path: Option<PathBuf>, is_rootless: bool) -> Result<()> {
    // Each change of a large network replaces its directory.
    hip_syscalls::release_large_blocks();
    let file = ConfigFile::find(config_path, is_rootless)?;
    // Before signals are caught, so that SIGTERM ends the wait.
    hip_config::random::wait_until_ready(|reason| warn!("{reason}"))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        let signals = Signals {
            hangup: signal(SignalKind::hangup())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            resume: signal(SignalKind::from_raw(libc::SIGCONT))?,
        };
        let (daemon, driver) = Daemon::start(file)?;
        let driver = driver.map(|driver| Box::pin(driver.run()));
        let drive = async {
            match driver {
                Some(driver) => driver.await,
                None => Ok(()),
            }
        };
        tokio::try_join!(drive, daemon.serve(signals)).map(drop)
    });
    // A name lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

impl Daemon {
    /// The control socket comes last: it tells others that we are ready. A rootless node needs no
    /// driver from us, since it runs as a task.
    fn start(file: ConfigFile) -> Result<(Self, Option<Driver<LinuxNetwork, TunDevice>>)> {
        let mut config = file.load()?;
        server::ensure_vacant(&config.socket)?;
        let needs = needs(&file.path, &config);
        confine::prepare(&config.confine, &needs)?;
        // Each relay port, WebSocket and proxied connection takes a descriptor.
        if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
            setrlimit(Resource::RLIMIT_NOFILE, most, most).ok();
        }
        let (call_sender, calls) = mpsc::channel(MAX_CLIENTS);
        let start_metrics = |address| MetricsServer::start(address, call_sender.clone());
        let metrics_server = config.metrics.map(start_metrics).transpose()?;
        let supervisor = Supervisor::connect();
        // Nothing before this may start a thread.
        let confine =
            |config: &Config| confine::enter(&config.confine, &needs, config.interface.is_some());

        let (hit, confined, settings, driver, node, mut proxy, listeners);
        match config.is_rootless {
            #[cfg(feature = "rootless")]
            true => {
                let setup = hip_node::Setup::load(&config)?;
                (hit, confined) = (setup.own().hit, confine(&config)?);
                settings = without_peers(&mut config);
                let status = confined.status.clone();
                let rootless = crate::rootless::start(setup, config, file.path.clone(), status)?;
                (driver, node) = (None, rootless.handle().clone());
                proxy = Proxy::on_node(rootless);
                listeners = proxy.prepare(&settings)?;
            }
            _ => {
                proxy = Proxy::on_interface(&config);
                listeners = proxy.prepare(&config)?;
                let opened = Opened::open(&mut config)?;
                (hit, confined) = (opened.hit(), confine(&config)?);
                settings = without_peers(&mut config);
                let started = opened.start(config, file.path.clone(), confined.status.clone())?;
                (driver, node) = (Some(started.0), started.1);
            }
        }
        proxy.commit(listeners, &node);

        let (socket, is_private) = (&settings.socket, settings.is_rootless);
        let _control_socket =
            ControlSocket::open(socket, is_private, call_sender.clone(), node.events())?;
        info!(%hit, interface = settings.interface, port = settings.port, "ready");
        let daemon = Self {
            node,
            file,
            config: settings,
            confined,
            supervisor,
            metrics_server,
            proxy,
            call_sender,
            calls,
            _control_socket,
        };
        Ok((daemon, driver))
    }

    /// Returns when a signal has begun the shutdown.
    async fn serve(mut self, mut signals: Signals) -> Result<()> {
        let mut next_ping = self.supervisor.ping_if_due();
        self.supervisor.ready();
        loop {
            let until_ping = next_ping.map(|at| at - now());
            tokio::select! {
                () = sleep(until_ping.unwrap_or_default()), if until_ping.is_some() => {
                    self.node.ping().await?;
                    next_ping = self.supervisor.ping_if_due();
                }
                Some(call) = self.calls.recv() => match call.request {
                    Request::Reload => call.reply.send(self.reload().await),
                    Request::Dial { host, port } => self.proxy.dial(&self.node, host, port, call.reply),
                    _ => self.node.call(call).await?,
                },
                _ = signals.hangup.recv() => drop(self.reload().await),
                _ = signals.resume.recv() => self.node.resume().await?,
                _ = signals.terminate.recv() => break,
                _ = signals.interrupt.recv() => break,
            }
        }
        info!("shutting down");
        self.supervisor.stopping();
        self.proxy.shut_down(&self.node).await;
        Ok(())
    }

    async fn reload(&mut self) -> Response<Reloaded> {
        self.supervisor.reloading();
        let mut next = None;
        let reload = self.read_config().and_then(|mut reload| {
            let address = reload.config.metrics.filter(|&new| Some(new) != self.config.metrics);
            let start = |address| MetricsServer::start(address, self.call_sender.clone());
            let servers = (address.map(start).transpose()?, self.proxy.prepare(&reload.config)?);
            next = Some((without_peers(&mut reload.config), servers));
            Ok(reload)
        });
        let outcome = self.node.reload(reload).await;
        if let (Ok(_), Some((config, (metrics_server, listeners)))) = (&outcome, next) {
            if config.metrics != self.config.metrics {
                self.metrics_server = metrics_server;
            }
            self.proxy.commit(listeners, &self.node);
            self.config = config;
        }
        self.supervisor.ready();
        outcome
    }

    fn read_config(&self) -> Result<Reload> {
        let mut config = self.file.load()?;
        let needs_restart = config.keep_fixed_settings(&self.config);
        self.confined.check(&needs(&self.file.path, &config))?;
        Ok(Reload { config, needs_restart })
    }
}

/// A copy, for which a config with many peers is not cloned whole.
fn without_peers(config: &mut Config) -> Config {
    let peers = std::mem::take(&mut config.peers);
    let copy = config.clone();
    config.peers = peers;
    copy
}

/// The files that are opened after the start.
fn needs(config_path: &Path, config: &Config) -> Needs {
    let needs = Needs::new(config_path, &config.socket, config.policy.as_ref());
    // A host may become a hub at any time, and then listens at port 443.
    let may_become_hub = cfg!(all(feature = "networks", feature = "websocket-listener"))
        && config.websocket == WebSocketListener::Auto
        && !config.is_rootless;
    let mut needs = needs.binding_low_ports(may_become_hub);
    if !config.is_rootless {
        needs = needs.caching(&RestartFile::path(config));
    }
    config
        .keylog
        .iter()
        .fold(needs.writing(&State::path(config)), |needs, log| needs.appending(log))
}
