//! Keeps the kernel's tables in step with the inspector's flows and with the interfaces.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use hip_config::FirewallConfig;
use hip_control::clock;
use hip_control::journal::{Journal, Severity};
use tracing::warn;

use super::flow_table::FlowTable;
use crate::kernel::filter::{Filter, Key, Totals};
use crate::kernel::links::Links;
use crate::{Change, Inspector, Refusal};

const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// The kernel stops passing ESP when this many sweeps in a row have been missed.
const MISSED_SWEEPS: u32 = 6;

pub(super) fn sweep_interval(config: &FirewallConfig) -> Duration {
    (config.idle_timeout / 4).min(MAX_SWEEP_INTERVAL)
}

/// Whenever a method reads the kernel's counters, it tells the inspector which flows have carried traffic.
pub(super) struct Tables {
    filter: Filter,
    links: Links,
    flows: FlowTable,
    /// What the kernel counted in tables that have since been replaced.
    earlier: Totals,
}

impl Tables {
    pub(super) fn open() -> Result<Self> {
        let filter = Filter::open().context("cannot open a netlink socket")?;
        Ok(Self {
            filter,
            links: Links::default(),
            flows: FlowTable::default(),
            earlier: Totals::default(),
        })
    }

    /// The netlink port from which our own changes come.
    pub(super) fn port(&self) -> io::Result<u32> {
        self.filter.port()
    }

    pub(super) fn flows(&self) -> &FlowTable {
        &self.flows
    }

    pub(super) fn warnings(&self) -> &[String] {
        &self.links.warnings
    }

    /// Since hipfw started.
    pub(super) fn totals(&mut self) -> Totals {
        self.filter.add_totals(self.earlier)
    }

    pub(super) fn is_intact(&mut self) -> bool {
        self.filter.is_intact()
    }

    pub(super) fn have_links_changed(&self, config: &FirewallConfig) -> bool {
        !Links::read(&config.clients).is_ok_and(|links| links == self.links)
    }

    /// Replaces the tables, and keeps the open flows.
    pub(super) fn install(
        &mut self,
        config: &FirewallConfig,
        inspector: &mut Inspector,
    ) -> Result<()> {
        let links = Links::read(&config.clients).context("cannot list the interfaces")?;
        self.read_counters(None, inspector);
        let (totals, lease) = (self.totals(), sweep_interval(config) * MISSED_SWEEPS);
        self.filter.install(config, &links, lease, &self.flows.keys()).context(
            "cannot install the rules; they need Linux 5.11, with nf_tables for inet and, for a bridge, for bridges",
        )?;
        self.flows.reset_counters();
        let new_warnings =
            links.warnings.iter().filter(|warning| !self.links.warnings.contains(warning));
        new_warnings.for_each(|warning| warn!("{warning}"));
        (self.links, self.earlier) = (links, totals);
        Ok(())
    }

    /// Lets ESP pass for another lease, and forgets the usage of hosts that have left the list.
    pub(super) fn renew(
        &mut self,
        config: &FirewallConfig,
        inspector: &mut Inspector,
    ) -> Result<()> {
        self.flows.retain_usage(|hit| inspector.list().contains(hit));
        self.filter.renew().or_else(|_| self.install(config, inspector))
    }

    /// Reads the counters of all flows, or of one.
    pub(super) fn read_counters(&mut self, only: Option<Key>, inspector: &mut Inspector) {
        let now = clock::now();
        for (key, count) in self.filter.counts(only) {
            self.flows.update_counter(key, count, |flow| inspector.note_traffic(now, flow));
        }
    }

    /// Opens and closes the flows that the inspector has changed.
    pub(super) fn apply_changes(
        &mut self,
        config: &FirewallConfig,
        inspector: &mut Inspector,
        journal: &mut Journal<Refusal>,
    ) -> Result<()> {
        let (mut opened, mut closed) = (Vec::new(), Vec::new());
        for change in inspector.take_changes() {
            let (kind, flow, hits) = match change {
                Change::Open(flow) => {
                    let (key, arrived) = self.flows.open(flow);
                    opened.extend(key);
                    arrived.iter().for_each(|&hit| journal.forget_refusals(hit, |_| true));
                    ("admitted", flow, arrived)
                }
                Change::Close(flow) => {
                    self.read_counters(Some(Key::of(flow)), inspector);
                    let (key, gone) = self.flows.close(flow);
                    closed.extend(key);
                    ("closed", flow, gone)
                }
            };
            for party in
                [flow.sender, flow.receiver].into_iter().filter(|party| hits.contains(&party.hit))
            {
                let message = format!("at {}", party.address);
                journal.publish(Severity::Info, kind, Some((party.hit, None)), message);
            }
        }
        // New tables are built from the flow table, so they repair whatever made the change fail.
        self.filter.change(&opened, &closed).or_else(|_| self.install(config, inspector))
    }

    pub(super) fn close_all(&mut self) -> Result<()> {
        self.filter.close_all().context("cannot close the open flows")
    }
}
