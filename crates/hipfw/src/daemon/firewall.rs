//! The running firewall. It passes each event to the parts that it concerns.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hip_config::policy::Denial;
use hip_config::{FirewallConfig, Verification, Verifier};
use hip_control::call::Reply;
use hip_control::clock;
use hip_control::journal::{Journal, Severity};
use hip_control::protocol::{Event, FirewallStatus, LegacyStatus, Reloaded, Response};
use hip_crypto::SystemRandom;
use hip_feed::ListFeed;
use hip_linux::confine::{self, Confined, Needs};
use hip_linux::netlink::{Monitor, Notification};
use hip_wire::Instant;
use hip_wire::codec::packet::Packet;
use tokio::sync::broadcast;
use tracing::{debug, info, warn};

use super::counters::Counters;
use super::tables::{Tables, sweep_interval};
use crate::kernel::datagram::{Datagram, Fragments};
use crate::kernel::log::Logged;
use crate::kernel::resend::Resender;
use crate::{Inspector, Refusal, Side, Time};

/// Long enough for a join, so that the first read of the list is not in vain.
const ENROLMENT_POLL: Duration = Duration::from_secs(1);

/// An error from `sweep` or a `handle_` method means that the tables cannot be kept right.
pub(super) struct Firewall {
    config_path: PathBuf,
    config: FirewallConfig,
    confined: Confined,
    feed: ListFeed,
    inspector: Inspector,
    tables: Tables,
    fragments: Fragments,
    resender: Resender,
    journal: Journal<Refusal>,
    counters: Counters,
    /// When to ask for the list next, while a host is enrolling.
    poll_at: Option<Instant>,
}

impl Firewall {
    /// Confines the process, and installs the tables. The monitor reports other programs' changes to them.
    pub(super) fn start(
        config_path: PathBuf,
        config: FirewallConfig,
        resender: Resender,
    ) -> Result<(Self, Monitor)> {
        // Before the feed starts its threads.
        let confined = confine::enter(&config.confine, &needs(&config_path, &config), true)?;
        let feed = ListFeed::start(&config.feed, None)?;
        let mut inspector = Inspector::new(Verifier, &mut SystemRandom::new()?)?;
        inspector.set_verification(config.verification);
        inspector.set_enrolment(config.enrolment.clone());
        inspector.set_list(feed.list());
        let mut tables = Tables::open()?;
        let monitor =
            Monitor::of_table("hipfw", tables.port()?).context("cannot watch nftables")?;
        tables.install(&config, &mut inspector)?;
        let firewall = Self {
            config_path,
            config,
            confined,
            feed,
            inspector,
            tables,
            fragments: Fragments::default(),
            resender,
            journal: Journal::default(),
            counters: Counters::default(),
            poll_at: None,
        };
        Ok((firewall, monitor))
    }

    pub(super) fn events(&self) -> broadcast::Sender<Event> {
        self.journal.subscriptions()
    }

    pub(super) fn log_ready(&self) {
        verification_warning(self.config.verification).iter().for_each(|text| warn!("{text}"));
        let (clients, subscribers) = (self.config.clients.join(","), self.inspector.list().len());
        info!(clients, subscribers, "ready");
    }

    pub(super) fn sweep_after(&self, last_sweep: Instant) -> Instant {
        last_sweep + sweep_interval(&self.config)
    }

    /// A host that is enrolling will soon be on the list. Returns when to call this again.
    pub(super) fn poll_list_if_due(&mut self) -> Option<Instant> {
        let now = clock::now();
        if self.poll_at.take_if(|at| *at <= now).is_some() {
            self.feed.request_refresh();
        }
        let next = self.poll_at.unwrap_or(now + ENROLMENT_POLL);
        self.poll_at = (self.inspector.enrolling_flows() > 0).then_some(next);
        self.poll_at
    }

    pub(super) async fn list_refreshed(&mut self) {
        self.feed.refreshed().await;
    }

    /// Closes the flows that are idle or no longer admitted.
    pub(super) fn sweep(&mut self) -> Result<()> {
        self.tables.read_counters(None, &mut self.inspector);
        self.inspector.set_list(self.feed.list());
        self.inspector.sweep(self.time(), self.config.idle_timeout);
        self.tables.apply_changes(&self.config, &mut self.inspector, &mut self.journal)?;
        self.tables.renew(&self.config, &mut self.inspector)
    }

    pub(super) fn handle_link_change(&mut self) -> Result<()> {
        if self.tables.have_links_changed(&self.config) {
            self.tables.install(&self.config, &mut self.inspector)?;
        }
        Ok(())
    }

    /// A firewall script that flushes the ruleset removes our tables too.
    pub(super) fn handle_table_change(&mut self, notification: Notification) -> Result<()> {
        if notification == Notification::Overflow && self.tables.is_intact() {
            return Ok(());
        }
        self.tables.install(&self.config, &mut self.inspector)?;
        let message = "another program changed or removed the rules".into();
        self.journal.publish(Severity::Warning, "restored", None, message);
        Ok(())
    }

    /// The kernel has dropped logged packets, because we fell behind.
    pub(super) fn handle_overflow(&mut self) {
        self.counters.count_drop("overflow");
    }

    pub(super) fn handle_packet(&mut self, logged: &Logged) -> Result<()> {
        let datagram = Datagram::parse(logged, self.config.port, &mut self.fragments);
        let parsed = match &datagram {
            Ok(None) => return Ok(()),
            Ok(Some(datagram)) => datagram.packet().map(|packet| (datagram, packet)),
            Err(reason) => Err(*reason),
        };
        let Ok((datagram, packet)) =
            parsed.inspect_err(|reason| self.counters.count_drop(reason.label()))
        else {
            return Ok(());
        };
        let is_client = logged.direction.clients();
        let sides =
            [0, 1].map(|end| Side { address: datagram.addresses[end], is_client: is_client[end] });
        let verdict = self.inspector.inspect(self.time(), sides, &packet);
        let Ok(accepted) = verdict.inspect_err(|&refusal| self.refuse(datagram, &packet, refusal))
        else {
            return Ok(());
        };
        self.tables.apply_changes(&self.config, &mut self.inspector, &mut self.journal)?;
        match self.resender.send(datagram, accepted, logged.bridged.as_ref()) {
            Ok(()) => self.counters.count_pass(),
            Err(error) => {
                self.counters.count_drop("send_failed");
                if self.journal.may_log() {
                    debug!("cannot send a packet on to {}: {error}", datagram.addresses[1]);
                }
            }
        }
        Ok(())
    }

    /// Open flows stay. Lists in files are in force on return, and those on the web soon after.
    pub(super) fn reload(&mut self) -> Response<Reloaded> {
        let outcome =
            self.apply_file().map_err(|error| format!("{error:#}; the old config stays in force"));
        let (severity, kind, message) = match &outcome {
            Ok(reloaded) => (Severity::Info, "reloaded", reloaded.to_string()),
            Err(error) => (Severity::Warning, "reload-failed", error.clone()),
        };
        self.journal.publish(severity, kind, None, message);
        Ok(outcome?)
    }

    pub(super) fn status(&mut self) -> FirewallStatus {
        self.tables.read_counters(None, &mut self.inspector);
        let mut warnings = self.tables.warnings().to_vec();
        warnings.extend(verification_warning(self.config.verification).map(String::from));
        warnings.extend(self.feed.warnings());
        let (dmz, totals) = (self.config.dmz.as_ref(), self.tables.totals());
        FirewallStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            config: self.config_path.clone(),
            clients: self.config.clients.clone(),
            dmz: dmz.map(|dmz| dmz.interface.clone()),
            legacy: LegacyStatus {
                bits_per_second: dmz.and_then(|dmz| dmz.rate).map(|rate| rate.bits_per_second),
                tx_bytes: totals.bytes_to_dmz,
                rx_bytes: totals.bytes_from_dmz,
                dropped_packets: totals.over_rate,
            },
            policy: self.feed.status(),
            confinement: self.confined.status.clone(),
            warnings,
            subscribers: self.tables.flows().subscribers(),
            refused: self.journal.refused_hosts(|refusal| refusal.to_string()),
        }
    }

    pub(super) fn send_metrics(&mut self, reply: Reply) {
        self.tables.read_counters(None, &mut self.inspector);
        let totals = self.tables.totals();
        let own =
            self.counters.metrics(self.tables.flows(), self.inspector.enrolling_flows(), totals);
        reply.send_metrics(own.into_iter().chain(self.feed.metrics("hipfw")).collect());
    }

    /// The rules stay, and pass no HIP.
    pub(super) fn stop(&mut self) -> Result<()> {
        self.tables.close_all()
    }

    fn time(&self) -> Time {
        Time { now: clock::now(), date: self.feed.clock().date() }
    }

    fn refuse(&mut self, datagram: &Datagram, packet: &Packet<'_>, refusal: Refusal) {
        self.counters.count_drop(refusal.label());
        if matches!(
            refusal,
            Refusal::Denied(_, Denial::NotSubscribed | Denial::Expired | Denial::ListExpired)
        ) {
            self.feed.request_refresh();
        }
        let is_receiver = matches!(refusal, Refusal::Denied(hit, _) if hit != packet.sender());
        let (hit, end, preposition) =
            if is_receiver { (packet.receiver(), 1, "to") } else { (packet.sender(), 0, "from") };
        let (address, port) =
            (datagram.addresses[end], datagram.ports.map_or(0, |ports| ports[end]));
        let is_new = self.journal.note_refusal(hit, (address, port).into(), refusal);
        let severity = if is_new { Severity::Info } else { Severity::Debug };
        let message = format!("{} {preposition} {address}: {refusal}", packet.kind());
        self.journal.publish(severity, "refused", Some((hit, None)), message);
    }

    fn apply_file(&mut self) -> Result<Reloaded> {
        let loaded = FirewallConfig::load(&self.config_path)?;
        self.confined.check(&needs(&self.config_path, &loaded))?;
        // These keys keep their values until a restart.
        let FirewallConfig { socket, metrics, confine, .. } = self.config.clone();
        let fixed = [("socket", loaded.socket != socket), ("metrics", loaded.metrics != metrics)];
        let changed = fixed.into_iter().filter(|&(_, is_changed)| is_changed);
        let needs_restart =
            changed.map(|(key, _)| key.into()).chain(confine.changes(&loaded.confine)).collect();
        let config = FirewallConfig { socket, metrics, confine, ..loaded };

        let feed = ListFeed::start(&config.feed, Some(&self.feed))?;
        self.tables.install(&config, &mut self.inspector)?;
        self.inspector.set_verification(config.verification);
        self.inspector.set_enrolment(config.enrolment.clone());
        (self.config, self.feed) = (config, feed);
        self.sweep()?;
        Ok(Reloaded { needs_restart, ..Reloaded::default() })
    }
}

fn needs(config_path: &Path, config: &FirewallConfig) -> Needs {
    Needs::new(config_path, &config.socket, Some(&config.feed))
}

fn verification_warning(verification: Verification) -> Option<&'static str> {
    match verification {
        Verification::Hits => {
            Some("signatures = false: whoever knows a subscriber's HIT gets through")
        }
        Verification::Signatures => Some("challenge = false: a recorded handshake gets through"),
        Verification::Challenge => None,
    }
}
