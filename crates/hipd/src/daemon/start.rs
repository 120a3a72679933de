//! Bringing the daemon up. The control socket comes last: it tells others that we are ready.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use hip_config::Config;
use hip_config::identity::{self, OwnHits};
use hip_config::leases::LeaseFile;
use hip_config::state::State;
use hip_control::protocol::PublicKey;
use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
use hip_wire::crypto::Signer;
use hip_wire::{Endpoint, Service};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::{
    Daemon, Journal, Kernel, KeyLog, ListFeed, Lookups, MetricsServer, Peers, Refresh, Resolver,
    Totals, Tunnels, compat, kernel, names,
};
use crate::dataplane::{DataPlane, RelaySockets, Sockets, Tun};
use crate::kernel::interface;
use hip_control::clock;
use hip_control::server::{self, ControlSocket};
use hip_linux::KernelNetwork;
use hip_linux::confine::{self, Needs};
use hip_linux::netlink::Monitor;
use hip_linux::systemd::Supervisor;

impl Daemon {
    pub(super) fn start(config_path: &Path) -> Result<Self> {
        let config_path =
            std::path::absolute(config_path).context("the config file's path is not valid")?;
        let mut config = Config::load(&config_path)?;
        names::ensure_supported(&config)?;
        compat::ensure_supported(&config, &config)?;
        server::ensure_vacant(&config.socket)?;
        confine::prepare(&config.confine, &needs(&config_path, &config))?;
        let identity = load_or_make_identity(&config.identity)?;
        let hit = identity.hit();
        let public = identity.identity();
        let public_key = PublicKey { algorithm: public.algorithm.0, key: public.key.clone() };
        let (state, relay) = (State::load(&config)?, open_relay(&mut config)?);
        let mut endpoint = Endpoint::new(
            config.protocol.clone(),
            DefaultProvider,
            identity,
            SystemRandom::new()?,
        )?;
        let add_v1 = |path| compat::add_identity(&mut endpoint, path);
        let own = OwnHits { hit, v1: config.identity_v1.as_deref().map(add_v1).transpose()? };
        own.all().try_for_each(|hit| config.check_own_hit(hit))?;
        // Before anything changes on the host, see that the port is free.
        Sockets::open(&config, 1, &mut Vec::new())?;
        kernel::ensure_pool_is_free(&config)?;
        let leases = config.gateway.as_ref().map(|_| LeaseFile::load(&config)).transpose()?;
        let (call_sender, calls) = mpsc::channel(server::MAX_CLIENTS);
        let metrics_server = config
            .metrics
            .map(|address| MetricsServer::start(address, call_sender.clone()))
            .transpose()?;

        // Before the first look at the network, so that no change falls between.
        let monitor = Monitor::of_network().context("cannot watch the network")?;
        let (mut kernel, mut queues) = (None, Vec::new());
        if let Some(name) = &config.interface {
            let (index, devices) = interface::create(name, &config)?;
            kernel = Some(Kernel::start(&config, &state, own, index)?);
            queues = devices.into_iter().map(Tun::new).collect();
        }
        let (threads, mut warnings) = (queues.len().max(1), Vec::new());
        if kernel.is_some() && config.threads.is_some_and(|wanted| wanted != threads) {
            warnings.push("the data plane has one thread: more need CAP_BPF and Linux 4.16".into());
        }
        let sockets = Sockets::open(&config, threads, &mut warnings)?;
        config.protocol.steering_bits = threads.ilog2() as u8;
        endpoint.set_config(clock::now(), config.protocol.clone())?;
        let tunnel = kernel.as_ref().map(|kernel| kernel.tunnel().index);
        let network =
            KernelNetwork::read(&config).context("cannot read the addresses and routes")?;
        endpoint.set_network(clock::now(), network.clone());
        let resolver = tunnel.filter(|_| config.resolver && names::HAS_DNS).and_then(|index| {
            let complain = |error: &_| {
                warnings.push(format!("NAME.hip is not served: port 53: {error}; use `hipctl hosts`, and set resolver = false"))
            };
            let aliases = kernel.as_ref().and_then(Kernel::aliases);
            Resolver::open(hit, index, aliases).inspect_err(complain).ok()
        });

        let supervisor = Supervisor::connect();
        // Nothing before this may start a thread.
        let confined =
            confine::enter(&config.confine, &needs(&config_path, &config), kernel.is_some())?;
        let keylog = config.keylog.as_deref().map(KeyLog::open).transpose()?;
        let feed =
            config.policy.as_ref().map(|settings| ListFeed::start(settings, None)).transpose()?;

        kernel::store_blocked(&config);
        let peers = std::mem::take(&mut config.peers);
        let mut daemon = Self {
            dataplane: DataPlane::start(own, sockets, queues)?,
            failure: None,
            config_path,
            config,
            endpoint,
            own,
            monitor,
            network,
            refresh: Refresh::default(),
            kernel,
            confined,
            supervisor,
            warnings,
            peers: Peers::default(),
            unpinned: BTreeMap::new(),
            stored_state: state.clone(),
            state,
            unsaved_state: None,
            aliases: None,
            tunnels: Tunnels::default(),
            feed,
            lookups: Lookups::new(),
            resolver,
            public_key,
            journal: Journal::default(),
            totals: Totals::default(),
            waiters: Vec::new(),
            keylog,
            metrics_server,
            call_sender: call_sender.clone(),
            calls,
            control_socket: None,
        };
        relay.into_iter().for_each(|sockets| daemon.dataplane.open_relay(sockets));
        daemon.restore_leases(leases);
        daemon.apply_peers(peers);
        daemon.refresh_policy();
        daemon.refresh_aliases();
        daemon.refresh_routes();
        daemon.refresh_subscribers();
        daemon.dataplane.wake();
        daemon.resolver.iter_mut().for_each(Resolver::announce);
        daemon.control_socket = Some(ControlSocket::open(
            &daemon.config.socket,
            call_sender,
            daemon.journal.subscriptions(),
        )?);
        daemon
            .warnings
            .iter()
            .cloned()
            .chain(daemon.alias_warning())
            .for_each(|warning| warn!("{warning}"));
        info!(%hit, interface = daemon.config.interface, port = daemon.config.port, "ready");
        Ok(daemon)
    }
}

/// The files that are opened after the start.
pub(super) fn needs(config_path: &Path, config: &Config) -> Needs {
    let needs = Needs::new(config_path, &config.socket, config.policy.as_ref());
    config
        .keylog
        .iter()
        .fold(needs.writing(&State::path(config)), |needs, log| needs.appending(log))
}

/// Opens the relay's ports if they are wanted and not open yet, and enters them in `config`.
pub(super) fn open_relay(config: &mut Config) -> Result<Option<RelaySockets>> {
    if !config.protocol.serve.contains(&Service::Relay) || !config.protocol.relay_ports.is_empty() {
        return Ok(None);
    }
    let sockets = RelaySockets::open(config)?;
    config.protocol.relay_ports = sockets.ports();
    Ok(Some(sockets))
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
