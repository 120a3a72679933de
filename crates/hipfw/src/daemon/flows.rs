//! Keeping the kernel's tables in step with the judge, the interfaces and the list.

use std::time::Duration;

use crate::Change;
use anyhow::{Context, Result};
use hip_control::clock;
use hip_control::journal::Importance;
use hip_linux::netlink::Notification;

use tracing::warn;

use super::Daemon;
use crate::kernel::filter::Key;
use crate::kernel::links::Links;

const LONGEST_SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// ESP stops when so many sweeps in a row have not taken place.
const MISSED_SWEEPS: u32 = 6;

impl Daemon {
    pub(super) fn sweep_interval(&self) -> Duration {
        (self.config.idle_timeout / 4).min(LONGEST_SWEEP_INTERVAL)
    }

    pub(super) fn install(&mut self) -> Result<()> {
        let links = Links::read(&self.config.clients).context("cannot list the interfaces")?;
        self.read_counts(None);
        let (dropped, lease) = (self.filter.dropped(), self.sweep_interval() * MISSED_SWEEPS);
        self.filter.install(&self.config, &links, lease, &self.ledger.keys()).context(
            "cannot install the rules; they need Linux 5.11, with nf_tables for inet and, for a bridge, for bridges",
        )?;
        self.ledger.restart_counts();
        let new_warnings =
            links.warnings.iter().filter(|warning| !self.links.warnings.contains(warning));
        new_warnings.for_each(|warning| warn!("{warning}"));
        (self.links, self.dropped_earlier) = (links, self.dropped_earlier + dropped);
        Ok(())
    }

    pub(super) fn follow_links(&mut self) -> Result<()> {
        if Links::read(&self.config.clients).is_ok_and(|links| links == self.links) {
            return Ok(());
        }
        self.install()
    }

    /// A firewall script that flushes the ruleset takes our tables with it.
    pub(super) fn defend_tables(&mut self, notification: Notification) -> Result<()> {
        if notification == Notification::Overflow && self.filter.is_intact() {
            return Ok(());
        }
        self.install()?;
        let message = "another program changed or removed the rules".into();
        self.journal.publish(Importance::Trouble, "restored", None, message);
        Ok(())
    }

    pub(super) fn sweep(&mut self) -> Result<()> {
        self.read_counts(None);
        self.judge.list = self.feed.list();
        self.judge.sweep(self.time(), self.config.idle_timeout);
        self.apply_changes()?;
        self.ledger.forget_unless(|hit| self.judge.list.contains(hit));
        self.filter.renew().or_else(|_| self.install())
    }

    /// Of all flows, or of one.
    pub(super) fn read_counts(&mut self, only: Option<Key>) {
        let now = clock::now();
        for (key, count) in self.filter.counts(only) {
            self.ledger.charge(key, count, |flow| self.judge.note_traffic(now, flow));
        }
    }

    pub(super) fn apply_changes(&mut self) -> Result<()> {
        let (mut opened, mut closed) = (Vec::new(), Vec::new());
        for change in self.judge.take_changes() {
            let (kind, flow, hits) = match change {
                Change::Open(flow) => {
                    let (key, arrived) = self.ledger.open(flow);
                    opened.extend(key);
                    arrived.iter().for_each(|&hit| self.journal.forget_refusals(hit, |_| true));
                    ("admitted", flow, arrived)
                }
                Change::Close(flow) => {
                    self.read_counts(Some(Key::of(flow)));
                    let (key, gone) = self.ledger.close(flow);
                    closed.extend(key);
                    ("closed", flow, gone)
                }
            };
            for party in
                [flow.sender, flow.receiver].into_iter().filter(|party| hits.contains(&party.hit))
            {
                let message = format!("at {}", party.address);
                self.journal.publish(Importance::Notable, kind, Some((party.hit, None)), message);
            }
        }
        // The ledger has the truth, so new tables mend whatever went wrong with these.
        self.filter.change(&opened, &closed).or_else(|_| self.install())
    }
}
