//! The one task that owns the judge and the kernel's tables.

mod flows;
mod ledger;
mod packets;
mod requests;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::{Judge, Refusal, Time};
use anyhow::{Context, Result, anyhow};
use hip_config::FirewallConfig;
use hip_config::Verifier;
use hip_control::clock;
use hip_control::journal::Journal;
use hip_control::metrics::MetricsServer;
use hip_control::server::{self, Call, ControlSocket};
use hip_crypto::SystemRandom;
use hip_feed::ListFeed;
use hip_linux::confine::{self, Confined, Needs};
use hip_linux::netlink::Monitor;
use hip_linux::systemd::Supervisor;
use hip_linux::timer::Alarm;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tracing::{info, warn};

use self::ledger::Ledger;
use crate::kernel::datagram::Fragments;
use crate::kernel::filter::Filter;
use crate::kernel::links::Links;
use crate::kernel::log::Log;
use crate::kernel::resend::Resender;

struct Daemon {
    config_path: PathBuf,
    config: FirewallConfig,
    confined: Confined,
    supervisor: Supervisor,
    judge: Judge,
    feed: ListFeed,
    filter: Filter,
    links: Links,
    ledger: Ledger,
    fragments: Fragments,
    resender: Resender,
    journal: Journal<Refusal>,
    passed: u64,
    /// By reason. The reasons are constants, which bounds the map.
    dropped: BTreeMap<&'static str, u64>,
    /// By the kernel, in tables that have since been replaced.
    dropped_earlier: u64,
}

pub fn run(config_path: &Path) -> Result<()> {
    // Before signals are caught, so that SIGTERM ends the wait.
    hip_config::random::wait_until_ready(|reason| warn!("{reason}"))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start the runtime")?.block_on(serve(config_path))
}

async fn serve(config_path: &Path) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let config_path =
        std::path::absolute(config_path).context("the config file's path is not valid")?;
    let config = FirewallConfig::load(&config_path)?;
    server::ensure_vacant(&config.socket)?;
    let resender = Resender::open().map_err(|error| anyhow!("cannot open a raw socket: {error}; hipfw needs CAP_NET_ADMIN and CAP_NET_RAW, so run it with sudo"))?;
    // Before the tables are touched, since only one program can have the log.
    let log = Log::open().map_err(cannot_listen)?;
    let link_monitor = Monitor::of_links().context("cannot watch the interfaces")?;
    let (call_sender, mut calls) = mpsc::channel::<Call>(server::MAX_CLIENTS);
    let start_metrics = |address| MetricsServer::start(address, call_sender.clone());
    let _metrics = config.metrics.map(start_metrics).transpose()?;
    let mut daemon = Daemon::new(config_path, config, resender)?;
    let table_monitor =
        Monitor::of_table("hipfw", daemon.filter.port()?).context("cannot watch nftables")?;
    daemon.install()?;

    let _socket =
        ControlSocket::open(&daemon.config.socket, call_sender, daemon.journal.subscriptions())?;
    daemon.lenience().iter().for_each(|warning| warn!("{warning}"));
    info!(
        clients = daemon.config.clients.join(","),
        subscribers = daemon.judge.list.len(),
        "ready"
    );

    let (mut alarm, mut swept_at) = (Alarm::new()?, clock::now());
    daemon.supervisor.ready();
    loop {
        // Here and not in a branch below, which a flood could starve.
        if clock::now() - swept_at >= daemon.sweep_interval() {
            swept_at = clock::now();
            daemon.sweep()?;
        }
        let next_sweep = swept_at + daemon.sweep_interval();
        let deadline = daemon.supervisor.ping_if_due().map_or(next_sweep, |at| at.min(next_sweep));
        tokio::select! {
            logged = log.next() => match logged {
                Ok(all) => all.iter().try_for_each(|logged| daemon.handle_packet(logged))?,
                Err(_) => daemon.count_drop("overflow"),
            },
            rung = alarm.wait_until(Some(deadline)) => rung.context("the timer failed")?,
            () = daemon.feed.refreshed() => daemon.sweep()?,
            _ = link_monitor.changed() => daemon.follow_links()?,
            notification = table_monitor.changed() => daemon.defend_tables(notification)?,
            Some(call) = calls.recv() => daemon.handle_call(call),
            _ = hangup.recv() => drop(daemon.reload()),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    info!("shutting down; the rules stay, and pass no HIP");
    daemon.supervisor.stopping();
    daemon.filter.close_all().context("cannot close the open flows")
}

impl Daemon {
    fn time(&self) -> Time {
        Time { now: clock::now(), date: self.feed.clock().date() }
    }

    fn new(config_path: PathBuf, config: FirewallConfig, resender: Resender) -> Result<Self> {
        let supervisor = Supervisor::connect();
        // Before the feed starts its threads.
        let confined = confine::enter(&config.confine, &needs(&config_path, &config), true)?;
        let feed = ListFeed::start(&config.feed, None)?;
        let mut judge = Judge::new(Verifier, &mut SystemRandom::new()?)?;
        (judge.verification, judge.list) = (config.verification, feed.list());
        Ok(Self {
            config_path,
            config,
            confined,
            supervisor,
            judge,
            feed,
            filter: Filter::open().context("cannot open a netlink socket")?,
            links: Links::default(),
            ledger: Ledger::default(),
            fragments: Fragments::default(),
            resender,
            journal: Journal::default(),
            passed: 0,
            dropped: BTreeMap::new(),
            dropped_earlier: 0,
        })
    }
}

fn needs(config_path: &Path, config: &FirewallConfig) -> Needs {
    Needs::new(config_path, &config.socket, Some(&config.feed))
}

fn cannot_listen(error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ResourceBusy => "does another hipfw run here?",
        _ => "the kernel needs nfnetlink_log",
    };
    anyhow!("cannot listen to the NFLOG group 139: {error}; {remedy}")
}
