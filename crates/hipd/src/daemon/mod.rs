//! The control plane: one task that owns the endpoint, and the tasks that talk to clients.

mod aliases;
mod compat;
mod describe;
mod events;
mod gateway;
mod kernel;
mod keylog;
mod metrics;
mod names;
mod network;
mod peers;
mod policy;
mod reload;
mod requests;
mod shutdown;
mod start;
mod status;
mod subscribers;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hip_config::Config;
use hip_config::identity::OwnHits;
use hip_config::state::State;
use hip_control::protocol::PublicKey;
use hip_wire::{DropReason, Endpoint, Error, Hit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tracing::{debug, warn};

use self::gateway::Tunnels;
use self::kernel::Kernel;
pub(crate) use self::kernel::block_for;
use self::keylog::KeyLog;
use self::metrics::Totals;
use self::names::{Lookups, Resolver, Unpinned};
use self::network::Refresh;
use self::peers::Peers;
use self::requests::Waiter;
use self::shutdown::Shutdown;
use crate::dataplane::{AliasTable, ControlPacket, DataPlane, Notice, Rejection, Report};
use hip_control::clock;
use hip_control::journal::Journal;
use hip_control::metrics::MetricsServer;
use hip_control::server::{Call, ControlSocket};
use hip_feed::ListFeed;
use hip_linux::KernelNetwork;
use hip_linux::confine::Confined;
use hip_linux::netlink::Monitor;
use hip_linux::systemd::Supervisor;
use hip_linux::timer::{Alarm, ResumeWatch};

const PACKETS_PER_TURN: usize = 32;

struct Daemon {
    config_path: PathBuf,
    /// The settings in force. Its peers are in `peers`.
    config: Config,
    endpoint: Endpoint,
    own: OwnHits,
    public_key: PublicKey,
    dataplane: DataPlane,
    /// Why the data plane has stopped.
    failure: Option<std::io::Error>,
    monitor: Monitor,
    network: KernelNetwork,
    refresh: Refresh,
    /// `None` without an interface.
    kernel: Option<Kernel>,
    confined: Confined,
    supervisor: Supervisor,
    warnings: Vec<String>,
    peers: Peers,
    /// By name.
    unpinned: BTreeMap<String, Unpinned>,
    state: State,
    /// What the state file held when we last saw it.
    stored_state: State,
    /// Why the state file lags behind.
    unsaved_state: Option<String>,
    aliases: Option<AliasTable>,
    tunnels: Tunnels,
    feed: Option<ListFeed>,
    lookups: Lookups,
    resolver: Option<Resolver>,
    journal: Journal<DropReason>,
    totals: Totals,
    waiters: Vec<Waiter>,
    keylog: Option<KeyLog>,
    metrics_server: Option<MetricsServer>,
    call_sender: mpsc::Sender<Call>,
    calls: mpsc::Receiver<Call>,
    /// `None` once we are shutting down.
    control_socket: Option<ControlSocket>,
}

struct Signals {
    hangup: Signal,
    terminate: Signal,
    interrupt: Signal,
    /// To a process that was stopped, the pause was a suspend.
    thaw: Signal,
}

pub(crate) fn run(config_path: &Path) -> Result<()> {
    // Before signals are caught, so that SIGTERM ends the wait.
    hip_config::random::wait_until_ready(|reason| warn!("{reason}"))?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        let signals = Signals {
            hangup: signal(SignalKind::hangup())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            thaw: signal(SignalKind::from_raw(libc::SIGCONT))?,
        };
        Daemon::start(config_path)?.serve(signals).await
    });
    // A name lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

impl Daemon {
    async fn serve(mut self, mut signals: Signals) -> Result<()> {
        let mut alarm = Alarm::new()?;
        let mut resume_watch = ResumeWatch::new()?;
        let mut shutdown: Option<Shutdown> = None;
        self.supervisor.ready();
        loop {
            if let Some(error) = self.failure.take() {
                return Err(error).context("the data plane has stopped");
            }
            // Here and not in a branch below, which a busy source could starve.
            self.refresh_network_if_due();
            self.expire_names_if_due();
            if self.endpoint.poll_timeout().is_some_and(|at| at <= clock::now()) {
                self.endpoint.handle_timeout(clock::now());
            }
            self.drain_events();
            if shutdown.as_mut().is_some_and(|shutdown| self.advance_shutdown(shutdown)) {
                self.dataplane.sync().await;
                return Ok(());
            }
            let exit_by = shutdown.as_ref().map(|shutdown| shutdown.deadline);
            let next_ping = self.supervisor.ping_if_due();
            let deadline =
                [self.endpoint.poll_timeout(), self.refresh.deadline(), exit_by, next_ping]
                    .into_iter()
                    .flatten()
                    .chain(self.lookups.deadline())
                    .min();
            tokio::select! {
                rung = alarm.wait_until(deadline) => rung.context("the timer failed")?,
                Some(packet) = self.dataplane.control_packets.recv() => self.handle_control_packets(packet),
                _ = self.monitor.changed() => self.refresh.request(),
                () = Kernel::tables_changed(self.kernel.as_mut()) => self.refresh.request(),
                () = resume_watch.resumed() => self.handle_resume(),
                _ = signals.thaw.recv() => self.handle_resume(),
                Some(notice) = self.dataplane.notices.recv() => self.handle_notice(notice),
                Some(answer) = self.lookups.answers.recv(), if exit_by.is_none() => self.handle_answer(answer),
                query = Resolver::next_query(self.resolver.as_ref()) => if let Some((request, client)) = query {
                    self.answer_query(request, client);
                },
                () = subscribers::refreshed(self.feed.as_mut()) => self.refresh_subscribers(),
                Some(call) = self.calls.recv(), if exit_by.is_none() => self.handle_call(call).await,
                _ = signals.hangup.recv(), if exit_by.is_none() => drop(self.reload().await),
                _ = signals.terminate.recv(), if exit_by.is_none() => shutdown = Some(self.begin_shutdown()),
                _ = signals.interrupt.recv(), if exit_by.is_none() => shutdown = Some(self.begin_shutdown()),
            }
        }
    }

    /// Takes more than the timers of one turn can cause, so that the answers to a move do not pile up.
    fn handle_control_packets(&mut self, first: ControlPacket) {
        self.handle_control_packet(first);
        for _ in 1..PACKETS_PER_TURN {
            self.drain_events();
            let Ok(packet) = self.dataplane.control_packets.try_recv() else { break };
            self.handle_control_packet(packet);
        }
    }

    fn handle_control_packet(&mut self, packet: ControlPacket) {
        self.totals.control_received += 1;
        let start = clock::now();
        let outcome = self.endpoint.handle_datagram(start, packet.path, &packet.payload);
        let end = clock::now();
        self.endpoint.record_effort(end, end - start);
        let Err(reason) = outcome else { return };
        self.totals.control_drops.count(reason.label());
        if self.journal.may_log() {
            debug!(from = %packet.path.remote, "dropped a HIP packet: {reason}");
        }
        if reason == DropReason::WrongHit {
            self.dataplane.report_wrong_hit(packet);
        }
    }

    fn handle_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Demand(peer) => self.handle_demand(peer),
            Notice::Traffic(reports) => self.handle_reports(reports),
            Notice::Hint(peer, hint) => self.endpoint.handle_hint(clock::now(), peer, hint),
            Notice::Stopped(error) => self.failure = Some(error),
        }
    }

    fn handle_demand(&mut self, peer: Hit) {
        let rejection = match self.endpoint.connect_on_demand(clock::now(), peer) {
            Ok(()) => return,
            Err(Error::UnknownPeer) => Rejection::UnknownPeer,
            Err(_) => Rejection::Unreachable,
        };
        self.dataplane.reject(peer, rejection);
    }

    fn handle_reports(&mut self, reports: Vec<Report>) {
        let now = clock::now();
        for report in reports {
            match report {
                Report::Sent(traffic, sent) => {
                    self.totals.sent += traffic;
                    self.peers
                        .get_mut(sent.peer)
                        .into_iter()
                        .for_each(|record| record.sent += traffic);
                    self.endpoint.record_sent(now, sent);
                    self.refresh_names(sent.peer, names::WHILE_IN_USE);
                }
                Report::Received(peer, traffic, received) => {
                    self.totals.received += traffic;
                    self.peers
                        .get_mut(peer)
                        .into_iter()
                        .for_each(|record| record.received += traffic);
                    self.endpoint.record_received(now, received);
                }
            }
            self.drain_events();
        }
    }
}
