//! hip0, and the kernel's state that leads applications' packets into it.

use std::net::{IpAddr, Ipv6Addr, UdpSocket};

use anyhow::{Context, Result, bail};
use hip_config::{Config, is_private};
use hip_control::probe::Answer;
use hip_control::protocol::Host;
use hip_esp::{Layout, beet};
use hip_linux::netlink::Monitor;
use hip_linux::{Inventory, Reconciler, Report, Settings, TABLE_NAME, Tunnel, conntrack};
use hip_node::{Assigned, Device, HostNetworks};
use hip_tunnel::OwnHits;
use hip_wire::EspSuite;
use ipnet::IpNet;
use tracing::warn;

use super::block::{self, read_inventory};
use super::forwarding::ForwardingCheck;
use crate::dataplane::MAX_RUN_LEN;
use crate::kernel::interface::MIN_MTU;

/// An IPv6 header and a UDP header: the most that goes around ESP.
const OUTER_HEADERS_LEN: usize = 48;
/// Few paths beyond the first hop carry more, whatever the link does.
const ETHERNET_MTU: u32 = 1500;

/// Dropping it leaves the block and the way into hip0 in place, and undoes the rest.
pub(crate) struct TunDevice {
    reconciler: Reconciler,
    table_monitor: Monitor,
    wanted: Wanted,
    networks: HostNetworks,
    report: Report,
    forwarding: ForwardingCheck,
    #[cfg(feature = "dns")]
    announcer: Option<crate::dns::Announcer>,
}

struct Wanted {
    settings: Settings,
    tunnel: Tunnel,
    pool: Vec<IpNet>,
    fixed_mtu: Option<u16>,
    esp_suites: Vec<EspSuite>,
}

impl TunDevice {
    /// Sets up the interface with this index. Applications can use the HIT when this returns.
    pub(crate) fn start(
        config: &Config,
        own: OwnHits,
        index: u32,
        assigned: Assigned<'_>,
    ) -> Result<Self> {
        let tunnel = Tunnel { index, hits: own.all().collect(), mtu: 0, max_segments: 0 };
        let mut wanted = Wanted::new(config, tunnel)?;
        let mut reconciler = Reconciler::new()?;
        let table_monitor = Monitor::of_table(TABLE_NAME, reconciler.nftables_port()?)
            .context("cannot watch nftables; hipd needs CAP_NET_ADMIN")?;
        reconciler.claim(index).context("cannot bring the interface up")?;
        let (networks, report) = wanted.apply(&mut reconciler, assigned)?;
        let mut device = Self {
            reconciler,
            table_monitor,
            wanted,
            networks,
            report: Report::default(),
            forwarding: ForwardingCheck::default(),
            #[cfg(feature = "dns")]
            announcer: None,
        };
        if own.all().any(|hit| UdpSocket::bind((Ipv6Addr::from(hit), 0)).is_err()) {
            bail!(
                "{}; IPv6 must be in the kernel, and enabled by net.ipv6.conf.default.disable_ipv6=0",
                report.problems.join("; ")
            );
        }
        device.set_report(report);
        Ok(device)
    }

    /// Tells systemd-resolved of our DNS server, and keeps it told. Call it before giving up root.
    #[cfg(feature = "dns")]
    pub(crate) fn announce_dns(&mut self) {
        let Tunnel { index, hits, .. } = &self.wanted.tunnel;
        self.announcer = Some(crate::dns::Announcer::new(hits[0], *index, self.networks.aliases));
    }

    /// What follows a new config, once the daemon is confined.
    pub(crate) fn publish(&mut self, config: &Config) {
        // A host whose disk is read-only has a config that nobody can mistype either.
        let is_read_only = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(|it: &std::io::Error| {
                it.kind() == std::io::ErrorKind::ReadOnlyFilesystem
            })
        };
        if let Some(error) = config.store_blocked().err().filter(|error| !is_read_only(error)) {
            warn!(
                "{error:#}; if the config has an error at the next boot, older routes are blocked"
            );
        }
        #[cfg(feature = "dns")]
        self.announcer.iter_mut().for_each(crate::dns::Announcer::announce);
    }

    fn set_networks(&mut self, networks: HostNetworks) {
        #[cfg(feature = "dns")]
        self.announcer.iter_mut().for_each(|announcer| announcer.set_aliases(networks.aliases));
        self.networks = networks;
    }

    fn set_report(&mut self, new: Report) {
        let old = std::mem::replace(&mut self.report, new);
        let is_new = |line: &&String| !old.warnings.contains(line) && !old.problems.contains(line);
        let lines = self.report.problems.iter().chain(&self.report.warnings);
        lines.filter(is_new).for_each(|line| warn!("{line}"));
    }
}

impl Device for TunDevice {
    fn reconfigure(&mut self, config: &Config, assigned: Assigned<'_>) -> Result<()> {
        if config.pool() != self.wanted.pool {
            ensure_pool_is_free(config)?;
        }
        let mut wanted = Wanted::new(config, self.wanted.tunnel.clone())?;
        let (networks, report) = wanted.apply(&mut self.reconciler, assigned)?;
        self.wanted = wanted;
        self.set_networks(networks);
        self.set_report(report);
        self.publish(config);
        Ok(())
    }

    fn reconcile(&mut self, assigned: Assigned<'_>) -> bool {
        match self.wanted.apply(&mut self.reconciler, assigned) {
            Ok((networks, report)) => {
                self.set_networks(networks);
                self.set_report(report);
                true
            }
            Err(error) => {
                self.set_report(Report {
                    problems: vec![format!("{error:#}")],
                    ..self.report.clone()
                });
                false
            }
        }
    }

    /// Another program has changed our tables, as a script that flushes the ruleset does.
    async fn changed(&mut self) {
        self.table_monitor.changed().await;
        self.reconciler.invalidate_tables();
    }

    fn networks(&self) -> &HostNetworks {
        &self.networks
    }

    fn forwards(&self, source: IpAddr) -> Answer {
        let pool: Vec<IpAddr> = self.wanted.pool.iter().map(IpNet::addr).collect();
        self.forwarding.answer(self.wanted.settings.interface(), source, &pool)
    }

    fn forget_connections(&mut self, is_lost: &dyn Fn(IpAddr) -> bool) {
        conntrack::forget(is_lost).ok();
    }

    fn describe(&self, host: &mut Host) {
        (host.mtu, host.guard) = (Some(self.wanted.tunnel.mtu), self.reconciler.has_tables());
        host.problems.extend(self.report.problems.iter().cloned());
        host.warnings.extend(self.report.warnings.iter().cloned());
        #[cfg(feature = "dns")]
        if let Some(announcer) = &self.announcer {
            host.resolver = Some(crate::dns::address(self.wanted.tunnel.hits[0]));
            host.resolver_announced = announcer.is_done();
        }
    }
}

impl Drop for TunDevice {
    fn drop(&mut self) {
        let settings = &mut self.wanted.settings;
        settings.tunnel = None;
        match (block::apply(&mut self.reconciler, settings), settings.blocked()) {
            (Err(error), _) => warn!("{error:#}"),
            (Ok(()), Some(what)) => warn!(
                "traffic for {what} stays blocked until hipd runs again; `hipctl cleanup` releases it"
            ),
            (Ok(()), None) => {}
        }
    }
}

impl Wanted {
    fn new(config: &Config, tunnel: Tunnel) -> Result<Self> {
        let settings = Settings::new(config).context("there is no interface")?;
        let (pool, esp_suites) = (config.pool().into(), config.protocol.esp_suites.clone());
        Ok(Self { settings, tunnel, pool, fixed_mtu: config.mtu, esp_suites })
    }

    fn apply(
        &mut self,
        reconciler: &mut Reconciler,
        assigned: Assigned<'_>,
    ) -> Result<(HostNetworks, Report)> {
        let inventory = read_inventory(self.settings.interface())?;
        self.fit_mtu(&inventory);
        let settings = &mut self.settings;
        settings.tunnel = Some(self.tunnel.clone());
        settings.set_assigned_aliases(assigned.aliases.into());
        settings.set_member_routes(assigned.routes);
        settings.set_leases(&inventory, |peer| {
            assigned.leases.get(&peer).into_iter().flat_map(|it| it.iter())
        });
        let report = reconciler.apply(settings, &inventory)?;

        let (coverage, own) = (reconciler.coverage(), || inventory.own_addresses());
        let bypassed = || coverage.bypassed().iter().copied();
        let networks = HostNetworks {
            aliases: coverage.aliases(),
            excluded: bypassed()
                .chain(own().filter(|&own| coverage.is_routed(own)).map(IpNet::from))
                .collect(),
            // A private network of ours may lie within a wider route.
            lans: bypassed()
                .filter(|&it| is_private(it))
                .chain(hip_linux::local_networks(&inventory))
                .collect(),
            own: own().chain(settings.inner_addresses()).collect(),
            local: hip_linux::known_networks(&inventory),
            outer: own().filter(|&own| inventory.is_outer_address(own)).collect(),
        };
        Ok((networks, report))
    }

    /// Takes the configured MTU, or else the greatest that the widest uplink carries with every suite.
    /// Narrower paths are dealt with for each peer.
    fn fit_mtu(&mut self, inventory: &Inventory) {
        let layouts = || self.esp_suites.iter().copied().filter_map(Layout::of);
        let link_mtu = match inventory.largest_mtu() {
            // Between two networks there is no uplink to go by.
            None if self.fixed_mtu.is_none() && self.tunnel.mtu != 0 => return,
            largest => largest.unwrap_or(ETHERNET_MTU).min(ETHERNET_MTU) as usize,
        };
        let room = link_mtu.saturating_sub(OUTER_HEADERS_LEN);
        let payload = layouts().map(|layout| layout.max_payload(room)).min().unwrap_or(0);
        let mtu = self.fixed_mtu.unwrap_or((beet::HEADER_LEN + payload) as u16).max(MIN_MTU);
        // One large TCP packet then becomes one UDP send, and not one and a small remainder.
        let sealed_len =
            layouts().map(|layout| layout.sealed_len(usize::from(mtu) - beet::HEADER_LEN)).max();
        self.tunnel.max_segments = (MAX_RUN_LEN / sealed_len.unwrap_or(mtu.into())) as u32;
        self.tunnel.mtu = mtu;
    }
}

/// A client that got one of the host's own addresses would take its neighbour's traffic.
pub(crate) fn ensure_pool_is_free(config: &Config) -> Result<()> {
    let Some(interface) = config.interface.as_ref().filter(|_| config.gateway.is_some()) else {
        return Ok(());
    };
    let inventory = read_inventory(interface)?;
    for &pool in config.pool() {
        if let Some((network, link)) = inventory.network_overlapping(pool) {
            bail!(
                "the pool {pool} overlaps this host's network {network} on {link}; choose another"
            );
        }
    }
    Ok(())
}
