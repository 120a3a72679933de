//! Starting a node on the kernel's interface, in two steps with the loss of privileges between them.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hip_config::Config;
use hip_control::protocol::Confinement;
use hip_linux::netlink::Monitor;
use hip_node::{Assigned, Driver, Handle, Network, Setup};
use tracing::warn;
use tun_rs::SyncDevice;

use super::device::{TunDevice, ensure_pool_is_free};
use super::network::{LinuxNetwork, Process, open_relay};
use crate::dataplane::{DataPlane, RelaySockets, Sockets, Tun};
use crate::kernel::interface;

const MAX_AUTO_THREADS: usize = 8;

/// What needs privileges to open.
pub(crate) struct Opened {
    setup: Setup,
    relay: Option<RelaySockets>,
    monitor: Monitor,
    device: Option<TunDevice>,
    index: u32,
    /// How many the data plane may use.
    cores: usize,
    queues: Vec<SyncDevice>,
    sockets: Vec<Sockets>,
    #[cfg(feature = "dns")]
    dns: Option<crate::dns::Server>,
    #[cfg(feature = "nat64")]
    routers: Option<super::routers::Routers>,
    warnings: Vec<String>,
}

impl Opened {
    /// It starts no thread.
    pub(crate) fn open(config: &mut Config) -> Result<Self> {
        let relay = open_relay(config)?;
        let setup = Setup::load(config)?.with_restarts(config);
        // Before anything changes on the host, see that the port and the pool are free.
        Sockets::open(config, 1, &mut Vec::new())?;
        ensure_pool_is_free(config)?;

        let available = || std::thread::available_parallelism().map_or(1, usize::from);
        let cores = config.threads.unwrap_or_else(|| available().min(MAX_AUTO_THREADS));
        let monitor = Monitor::of_network().context("cannot watch the network")?;
        let (own, mut warnings) = (setup.own(), Vec::new());
        let (mut device, mut index, mut queues) = (None, 0, Vec::new());
        if let Some(name) = &config.interface {
            let (aliases, routes) = (&setup.aliases(config), setup.member_routes());
            let assigned = Assigned { aliases, routes, leases: setup.leases() };
            ensure!(
                !hip_linux::is_hipd_running()?,
                "the HITs are routed to another interface already; does another hipd run here?"
            );
            (index, queues) = interface::open(name, config, cores)?;
            device = Some(TunDevice::start(config, own, index, assigned)?);
            queues[0].persist().context("cannot make the interface persistent")?;
            if config.threads.is_some_and(|wanted| wanted != queues.len()) {
                warnings
                    .push("the data plane has one thread: more need CAP_BPF and Linux 4.16".into());
            }
        }
        let sockets = Sockets::open(config, queues.len().max(1), &mut warnings)?;
        config.protocol.steering_bits = sockets.len().ilog2() as u8;
        #[cfg(feature = "dns")]
        let dns = device.as_mut().filter(|_| config.resolver).and_then(|device| {
            let server = crate::dns::Server::open(own.hit).inspect(|_| device.announce_dns());
            server.map_err(|error| warnings.push(format!("{error:#}"))).ok()
        });
        Ok(Self {
            setup,
            relay,
            monitor,
            device,
            index,
            cores,
            queues,
            sockets,
            #[cfg(feature = "dns")]
            dns,
            #[cfg(feature = "nat64")]
            routers: super::routers::Routers::open().ok(),
            warnings,
        })
    }

    pub(crate) fn hit(&self) -> hip_wire::Hit {
        self.setup.own().hit
    }

    pub(crate) fn start(
        mut self,
        config: Config,
        config_path: PathBuf,
        confinement: Confinement,
    ) -> Result<(Driver<LinuxNetwork, TunDevice>, Handle)> {
        self.device.iter_mut().for_each(|device| device.publish(&config));
        self.warnings.iter().for_each(|warning| warn!("{warning}"));
        let process = Process {
            config_path,
            confinement,
            interface: self.index,
            warnings: self.warnings,
            #[cfg(feature = "nat64")]
            routers: self.routers,
        };
        let queues = self.queues.into_iter().map(Tun::new).collect();
        let dataplane = DataPlane::start(self.setup.own(), self.sockets, queues, self.cores)?;
        let mut network = LinuxNetwork::new(&config, dataplane, self.monitor, process)?;
        network.commit(self.relay);
        let (driver, handle) = Driver::start(self.setup, config, network, self.device)?;
        #[cfg(feature = "dns")]
        self.dns.into_iter().for_each(|server| _ = tokio::spawn(server.run(handle.clone())));
        Ok((driver, handle))
    }
}
