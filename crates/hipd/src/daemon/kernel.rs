//! Keeping the kernel's state in step with the config, the leases and the host's network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hip_config::identity::OwnHits;
use hip_config::state::State;
use hip_config::{AliasRange, Config};
use hip_esp::{Layout, beet};
use hip_linux::netlink::Monitor;
use hip_linux::{Coverage, Inventory, Reconciler, Report, Settings, TABLE_NAME, Tunnel};
use hip_wire::{EspSuite, Hit};
use tracing::warn;

use crate::dataplane::MAX_RUN_LEN;
use crate::kernel::interface::MIN_MTU;

/// An IPv6 header and a UDP header: the most that goes around ESP.
const OUTER_HEADERS_LEN: usize = 48;
/// Few paths beyond the first hop carry more, whatever the link does.
const ETHERNET_MTU: u32 = 1500;

/// Dropping it leaves the block in place, and undoes the rest.
pub(super) struct Kernel {
    reconciler: Reconciler,
    table_monitor: Monitor,
    wanted: Wanted,
    report: Report,
}

#[derive(Clone)]
struct Wanted {
    settings: Settings,
    tunnel: Tunnel,
    interface: String,
    fixed_mtu: Option<u16>,
    esp_suites: Vec<EspSuite>,
}

impl Kernel {
    /// Sets up the interface with this index. Applications can use the HIT when this returns.
    pub(super) fn start(config: &Config, state: &State, own: OwnHits, index: u32) -> Result<Self> {
        ensure!(
            !hip_linux::is_hipd_running()?,
            "the HITs are routed to another interface already; does another hipd run here?"
        );
        let tunnel = Tunnel { index, hits: own.all().collect(), mtu: 0, max_segments: 0 };
        let mut wanted = Wanted::new(config, tunnel)?;
        wanted.settings.set_assigned_aliases(stored_aliases(config, state));
        let mut reconciler = Reconciler::new()?;
        let table_monitor = Monitor::of_table(TABLE_NAME, reconciler.nftables_port()?)
            .context("cannot watch nftables; hipd needs CAP_NET_ADMIN")?;
        reconciler.activate(index).context("cannot bring the interface up")?;
        let report = wanted.apply(&mut reconciler)?;
        let mut kernel = Self { reconciler, table_monitor, wanted, report: Report::default() };
        if own.all().any(|hit| UdpSocket::bind((Ipv6Addr::from(hit), 0)).is_err()) {
            bail!(
                "{}; IPv6 must be in the kernel, and enabled by net.ipv6.conf.default.disable_ipv6=0",
                report.problems.join("; ")
            );
        }
        kernel.take_report(report);
        Ok(kernel)
    }

    /// After an error the kernel and this value are as they were.
    pub(super) fn reconfigure<I: Iterator<Item = IpAddr>>(
        &mut self,
        config: &Config,
        state: &State,
        lease_from: impl Fn(Hit) -> I,
    ) -> Result<()> {
        let mut wanted = Wanted::new(config, self.wanted.tunnel.clone())?;
        wanted.settings.set_assigned_aliases(stored_aliases(config, state));
        wanted.settings.set_leases(lease_from);
        let report = wanted.apply(&mut self.reconciler)?;
        self.wanted = wanted;
        self.take_report(report);
        Ok(())
    }

    /// Puts right whatever differs. Returns whether it could; if not, call it again later.
    pub(super) fn reconcile(&mut self) -> bool {
        let outcome = self.wanted.apply(&mut self.reconciler);
        let is_done = outcome.is_ok();
        self.take_report(outcome.unwrap_or_else(|error| Report {
            problems: vec![format!("{error:#}")],
            ..self.report.clone()
        }));
        is_done
    }

    /// Returns when another program has changed our tables, as a script that flushes the ruleset does.
    pub(super) async fn tables_changed(this: Option<&mut Self>) {
        let Some(this) = this else { return std::future::pending().await };
        this.table_monitor.changed().await;
        this.reconciler.distrust_tables();
    }

    /// A change takes effect at the next [`Kernel::reconcile`].
    pub(super) fn settings_mut(&mut self) -> &mut Settings {
        &mut self.wanted.settings
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.wanted.settings
    }

    pub(super) fn tunnel(&self) -> &Tunnel {
        &self.wanted.tunnel
    }

    pub(super) fn coverage(&self) -> &Coverage {
        self.reconciler.coverage()
    }

    /// The range of the aliases, unless they are off.
    pub(super) fn aliases(&self) -> Option<AliasRange> {
        self.coverage().aliases()
    }

    pub(super) fn is_guarded(&self) -> bool {
        self.reconciler.has_tables()
    }

    pub(super) fn report(&self) -> &Report {
        &self.report
    }

    fn take_report(&mut self, new: Report) {
        let old = std::mem::replace(&mut self.report, new);
        let is_new = |line: &&String| !old.warnings.contains(line) && !old.problems.contains(line);
        let lines = self.report.problems.iter().chain(&self.report.warnings);
        lines.filter(is_new).for_each(|line| warn!("{line}"));
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        let Wanted { settings, interface, .. } = &mut self.wanted;
        settings.tunnel = None;
        settings.set_leases(|_| std::iter::empty());
        match block(&mut self.reconciler, settings, interface) {
            Ok(()) => settings.blocked().into_iter().for_each(|what| {
                warn!("traffic for {what} stays blocked until hipd runs again; `hipctl cleanup` releases it")
            }),
            Err(error) => warn!("{error:#}"),
        }
    }
}

impl Wanted {
    fn new(config: &Config, tunnel: Tunnel) -> Result<Self> {
        let (settings, interface) =
            Settings::new(config).zip(config.interface.clone()).context("there is no interface")?;
        let esp_suites = config.protocol.esp_suites.clone();
        Ok(Self { settings, tunnel, interface, fixed_mtu: config.mtu, esp_suites })
    }

    fn apply(&mut self, reconciler: &mut Reconciler) -> Result<Report> {
        let inventory = read_inventory(&self.interface)?;
        self.fit_mtu(&inventory);
        self.settings.tunnel = Some(self.tunnel.clone());
        reconciler.apply(&self.settings, &inventory)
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

/// `hipd block`: puts up what keeps traffic from leaving in clear, before hipd and the network start.
pub(crate) fn block_for(config_path: &Path) -> Result<()> {
    match Config::load(config_path) {
        Ok(config) => block_as_in(&config),
        Err(error) => {
            block_as_in(&Config::load_blocked(config_path).unwrap_or_default())?;
            Err(error.context("blocked what hipd last routed, since the config has an error"))
        }
    }
}

fn block_as_in(config: &Config) -> Result<()> {
    let (Some(mut settings), Some(interface)) = (Settings::new(config), &config.interface) else {
        return Ok(());
    };
    if hip_linux::is_hipd_running()? {
        return Ok(());
    }
    // The state file may be on a disk that is not mounted yet.
    settings.set_assigned_aliases(stored_aliases(config, &State::load(config).unwrap_or_default()));
    block(&mut Reconciler::new()?, &settings, interface)
}

fn block(reconciler: &mut Reconciler, settings: &Settings, interface: &str) -> Result<()> {
    let report = reconciler.apply(settings, &read_inventory(interface)?)?;
    report.problems.into_iter().next().map_or(Ok(()), |problem| Err(anyhow!(problem)))
}

/// A client that got one of the host's own addresses would take its neighbour's traffic.
pub(super) fn ensure_pool_is_free(config: &Config) -> Result<()> {
    let (Some(gateway), Some(interface)) = (&config.gateway, &config.interface) else {
        return Ok(());
    };
    let inventory = read_inventory(interface)?;
    for &pool in &gateway.pool {
        if let Some((network, link)) = inventory.network_overlapping(pool) {
            bail!(
                "the pool {pool} overlaps this host's network {network} on {link}; choose another"
            );
        }
    }
    Ok(())
}

/// A host whose disk is read-only has a config that nobody can mistype either.
pub(super) fn store_blocked(config: &Config) {
    if let Err(error) = config.store_blocked() {
        tracing::debug!("{error:#}");
    }
}

fn read_inventory(interface: &str) -> Result<Inventory> {
    Inventory::read(Some(interface)).context("cannot read the addresses and routes")
}

fn stored_aliases(config: &Config, state: &State) -> Vec<Ipv4Addr> {
    config.aliases.into_iter().flat_map(|range| state.aliases(range).into_values()).collect()
}
