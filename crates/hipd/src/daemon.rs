//! The process around the node: its start, its signals, its config file and its control socket.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hip_config::Config;
use hip_config::state::State;
use hip_control::clock::now;
use hip_control::exporter::MetricsServer;
use hip_control::protocol::{Reloaded, Request, Response};
use hip_control::server::{self, Call, ControlSocket};
use hip_linux::confine::{self, Confined, Needs};
use hip_linux::netlink::Monitor;
use hip_linux::systemd::Supervisor;
use hip_node::{Assigned, Driver, Handle, Network, Reload, Setup};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::dataplane::{DataPlane, Sockets, Tun};
use crate::kernel::interface;
use crate::linux::{LinuxNetwork, Process, TunDevice, ensure_pool_is_free, open_relay};

struct Daemon {
    node: Handle,
    config_path: PathBuf,
    /// The settings in force, without the peers.
    config: Config,
    confined: Confined,
    supervisor: Supervisor,
    metrics_server: Option<MetricsServer>,
    call_sender: mpsc::Sender<Call>,
    calls: mpsc::Receiver<Call>,
    _control_socket: ControlSocket,
}

struct Signals {
    hangup: Signal,
    terminate: Signal,
    interrupt: Signal,
    /// To a process that was stopped, the pause was a suspend.
    resume: Signal,
}

pub(crate) fn run(config_path: &Path) -> Result<()> {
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
        let (daemon, node) = Daemon::start(config_path)?;
        tokio::try_join!(Box::pin(node.run()), daemon.serve(signals)).map(drop)
    });
    // A name lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

impl Daemon {
    /// The control socket comes last: it tells others that we are ready.
    fn start(config_path: &Path) -> Result<(Self, Driver<LinuxNetwork, TunDevice>)> {
        let config_path =
            std::path::absolute(config_path).context("the config file's path is not valid")?;
        let mut config = Config::load(&config_path)?;
        server::ensure_vacant(&config.socket)?;
        confine::prepare(&config.confine, &needs(&config_path, &config))?;
        let relay = open_relay(&mut config)?;
        let setup = Setup::load(&config)?;
        // Before anything changes on the host, see that the port and the pool are free.
        Sockets::open(&config, 1, &mut Vec::new())?;
        ensure_pool_is_free(&config)?;
        let (call_sender, calls) = mpsc::channel(server::MAX_CLIENTS);
        let start_metrics = |address| MetricsServer::start(address, call_sender.clone());
        let metrics_server = config.metrics.map(start_metrics).transpose()?;

        let monitor = Monitor::of_network().context("cannot watch the network")?;
        let (own, mut warnings) = (setup.own(), Vec::new());
        let (mut device, mut index, mut queues) = (None, 0, Vec::new());
        if let Some(name) = &config.interface {
            let assigned = Assigned { aliases: &setup.aliases(&config), leases: &HashMap::new() };
            (index, queues) = interface::create(name, &config)?;
            device = Some(TunDevice::start(&config, own, index, assigned)?);
            if config.threads.is_some_and(|wanted| wanted != queues.len()) {
                warnings
                    .push("the data plane has one thread: more need CAP_BPF and Linux 4.16".into());
            }
        }
        let sockets = Sockets::open(&config, queues.len().max(1), &mut warnings)?;
        config.protocol.steering_bits = sockets.len().ilog2() as u8;
        #[cfg(feature = "dns")]
        let dns = device.as_mut().filter(|_| config.resolver).and_then(|device| {
            let server = crate::dns::Server::open(own.hit).inspect(|_| device.announce_dns());
            server.map_err(|error| warnings.push(format!("{error:#}"))).ok()
        });

        let supervisor = Supervisor::connect();
        // Nothing before this may start a thread.
        let confined =
            confine::enter(&config.confine, &needs(&config_path, &config), device.is_some())?;
        device.iter_mut().for_each(|device| device.publish(&config));
        warnings.iter().for_each(|warning| warn!("{warning}"));
        let confinement = confined.status.clone();
        let process =
            Process { config_path: config_path.clone(), confinement, interface: index, warnings };
        let dataplane = DataPlane::start(own, sockets, queues.into_iter().map(Tun::new).collect())?;
        let mut network = LinuxNetwork::new(&config, dataplane, monitor, process)?;
        network.commit(relay);
        let settings = without_peers(&mut config);
        let (node, handle) = Driver::start(setup, config, network, device)?;
        #[cfg(feature = "dns")]
        dns.into_iter().for_each(|server| _ = tokio::spawn(server.run(handle.clone())));

        let _control_socket =
            ControlSocket::open(&settings.socket, call_sender.clone(), handle.events())?;
        info!(hit = %own.hit, interface = settings.interface, port = settings.port, "ready");
        let daemon = Self {
            node: handle,
            config_path,
            config: settings,
            confined,
            supervisor,
            metrics_server,
            call_sender,
            calls,
            _control_socket,
        };
        Ok((daemon, node))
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
        self.node.shut_down().await;
        Ok(())
    }

    async fn reload(&mut self) -> Response<Reloaded> {
        self.supervisor.reloading();
        let mut next = None;
        let reload = self.read_config().and_then(|mut reload| {
            let address = reload.config.metrics.filter(|&new| Some(new) != self.config.metrics);
            let start = |address| MetricsServer::start(address, self.call_sender.clone());
            next = Some((without_peers(&mut reload.config), address.map(start).transpose()?));
            Ok(reload)
        });
        let outcome = self.node.reload(reload).await;
        if let (Ok(_), Some((config, metrics_server))) = (&outcome, next) {
            if config.metrics != self.config.metrics {
                self.metrics_server = metrics_server;
            }
            self.config = config;
        }
        self.supervisor.ready();
        outcome
    }

    fn read_config(&self) -> Result<Reload> {
        let mut config = Config::load(&self.config_path)?;
        let needs_restart = config.keep_fixed_settings(&self.config);
        self.confined.check(&needs(&self.config_path, &config))?;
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
    config
        .keylog
        .iter()
        .fold(needs.writing(&State::path(config)), |needs, log| needs.appending(log))
}
