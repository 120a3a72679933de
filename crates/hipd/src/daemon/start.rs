//! Bringing the daemon up. The control socket comes last: it tells others that we are ready.

use std::path::Path;

use anyhow::{Context, Result};
use hip_control::config::Config;
use hip_control::identity;
use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
use hip_wire::Endpoint;
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::control_socket::{self, ControlSocket};
use super::{Daemon, Journal, KeyLog, MetricsServer, Peers, Refresh, Resolver, Totals};
use crate::clock;
use crate::dataplane::{DataPlane, Sockets, Tun};
use crate::kernel::guard;
use crate::kernel::interface::Interface;
use crate::kernel::monitor::Monitor;
use crate::kernel::network::KernelNetwork;

impl Daemon {
    pub(super) fn start(config_path: &Path) -> Result<Self> {
        let config_path =
            std::path::absolute(config_path).context("the config file's path is not valid")?;
        let mut config = Config::load(&config_path)?;
        control_socket::ensure_vacant(&config.socket)?;
        let identity = load_or_make_identity(&config.identity)?;
        let hit = identity.hit();
        config.check_own_hit(hit)?;
        let mut endpoint = Endpoint::new(
            config.protocol.clone(),
            DefaultProvider,
            identity,
            SystemRandom::new()?,
        )?;

        let mut warnings = Vec::new();
        let sockets = Sockets::open(&config, &mut warnings)?;
        let (call_sender, calls) = mpsc::channel(control_socket::MAX_CLIENTS);
        let keylog = config.keylog.as_deref().map(KeyLog::open).transpose()?;
        let metrics_server = config
            .metrics
            .map(|address| MetricsServer::start(address, call_sender.clone()))
            .transpose()?;

        // Before the first look at the network, so that no change falls between.
        let monitor = Monitor::open().context("cannot watch the network")?;
        let (mut interface, mut tun) = (None, None);
        if let Some(name) = &config.interface {
            let (made, device) = Interface::create(name, hit, &config, || install_guard(name))?;
            (interface, tun) = (Some(made), Some(Tun::new(device)));
        }
        let tunnel = interface.as_ref().map(|interface| interface.index);
        let network =
            KernelNetwork::read(&config, tunnel).context("cannot read the addresses and routes")?;
        endpoint.set_network(clock::now(), network.clone());

        let peers = std::mem::take(&mut config.peers);
        let mut daemon = Self {
            dataplane: DataPlane::start(hit, sockets, tun)?,
            config_path,
            config,
            endpoint,
            monitor,
            network,
            refresh: Refresh::default(),
            interface,
            warnings,
            peers: Peers::default(),
            resolver: Resolver::new(),
            journal: Journal::new(),
            totals: Totals::default(),
            waiters: Vec::new(),
            keylog,
            metrics_server,
            call_sender: call_sender.clone(),
            calls,
            control_socket: None,
        };
        daemon.apply_peers(peers);
        daemon.control_socket = Some(ControlSocket::open(
            &daemon.config.socket,
            call_sender,
            daemon.journal.subscriptions(),
        )?);
        daemon.warnings.iter().for_each(|warning| warn!("{warning}"));
        info!(%hit, interface = daemon.config.interface, port = daemon.config.port, "ready");
        Ok(daemon)
    }
}

pub(super) fn install_guard(interface: &str) {
    if let Err(error) = guard::install(interface) {
        warn!(
            "nftables is not available ({error}), so a plain packet from the local network can pose as a peer"
        );
    }
}

fn load_or_make_identity(path: &Path) -> Result<Identity> {
    if let Some(identity) = identity::load_private(path)? {
        return Ok(identity);
    }
    let identity = identity::create(path, KeyAlgorithm::default())
        .context("hipd needs root, or `identity` in its config file")?;
    info!("made the identity {}; keep it, since the HIT depends on it", path.display());
    Ok(identity)
}
