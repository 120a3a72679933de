//! The event loop: one task that waits for packets, timers, signals and hipctl.

mod counters;
mod firewall;
mod flow_table;
mod tables;

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use hip_config::FirewallConfig;
use hip_control::call::{Call, MAX_CLIENTS};
use hip_control::clock;
use hip_control::exporter::MetricsServer;
use hip_control::protocol::{Reloaded, Request, Response};
use hip_control::server::{self, ControlSocket};
use hip_linux::netlink::Monitor;
use hip_linux::systemd::Supervisor;
use hip_linux::timer::Alarm;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tracing::{info, warn};

use self::firewall::Firewall;
use crate::kernel::log::Log;
use crate::kernel::resend::Resender;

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
    let (call_sender, mut calls) = mpsc::channel::<Call>(MAX_CLIENTS);
    let start_metrics = |address| MetricsServer::start(address, call_sender.clone());
    let _metrics = config.metrics.map(start_metrics).transpose()?;
    let (mut supervisor, socket_path) = (Supervisor::connect(), config.socket.clone());
    let (mut firewall, table_monitor) = Firewall::start(config_path, config, resender)?;
    let _socket = ControlSocket::open(&socket_path, false, call_sender, firewall.events())?;
    firewall.log_ready();

    let (mut alarm, mut swept_at) = (Alarm::new()?, clock::now());
    supervisor.ready();
    loop {
        // Here and not in a branch below, which a flood could starve.
        if clock::now() >= firewall.sweep_after(swept_at) {
            swept_at = clock::now();
            firewall.sweep()?;
        }
        let next_sweep = firewall.sweep_after(swept_at);
        let others = [supervisor.ping_if_due(), firewall.poll_list_if_due()];
        let deadline = others.into_iter().flatten().fold(next_sweep, Ord::min);
        tokio::select! {
            logged = log.next() => match logged {
                Ok(all) => all.iter().try_for_each(|logged| firewall.handle_packet(logged))?,
                Err(_) => firewall.handle_overflow(),
            },
            expired = alarm.wait_until(Some(deadline)) => expired.context("the timer failed")?,
            () = firewall.list_refreshed() => firewall.sweep()?,
            _ = link_monitor.changed() => firewall.handle_link_change()?,
            notification = table_monitor.changed() => firewall.handle_table_change(notification)?,
            Some(call) = calls.recv() => answer(call, &mut firewall, &mut supervisor),
            _ = hangup.recv() => drop(reload(&mut firewall, &mut supervisor)),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    info!("shutting down; the rules stay, and pass no HIP");
    supervisor.stopping();
    firewall.stop()
}

fn answer(Call { request, reply }: Call, firewall: &mut Firewall, supervisor: &mut Supervisor) {
    const UNKNOWN: &str = "this is hipfw, which has no identity and no peers; it knows status, metrics, events and reload";
    match request {
        Request::Status => reply.send(Ok(firewall.status())),
        Request::Metrics => firewall.send_metrics(reply),
        Request::Reload => reply.send(reload(firewall, supervisor)),
        _ => reply.refuse(UNKNOWN.to_owned()),
    }
}

fn reload(firewall: &mut Firewall, supervisor: &mut Supervisor) -> Response<Reloaded> {
    supervisor.reloading();
    let outcome = firewall.reload();
    supervisor.ready();
    outcome
}

fn cannot_listen(error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ResourceBusy => "does another hipfw run here?",
        _ => "the kernel needs nfnetlink_log",
    };
    anyhow!("cannot listen to the NFLOG group 139: {error}; {remedy}")
}
