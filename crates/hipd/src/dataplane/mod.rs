//! The data plane: threads that each run one shard of the tunnel, on their own sockets and their own
//! queue of the TUN device.
//!
//! They share nothing but the helpers, which a saturated one gives its cipher work to. Commands arrive in order, HIP packets among them, so
//! keys are in place before the packet that invites their use goes out. No thread waits for the
//! control plane.

mod control_queue;
mod datagrams;
mod helpers;
mod load;
mod message;
mod output;
mod pacing;
mod pipeline;
mod pool;
mod receiver;
mod send_queue;
mod sockets;
#[cfg(test)]
mod tests;
mod tun;
mod worker;

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use hip_node::{Input, Nat64Prefix, TunnelChange};
use hip_tunnel::filter::Flow;
use hip_tunnel::{Coalescing, Options, OwnHits, Shard, Tunnel};
use hip_websocket::{Executor, Links};
use hip_wire::Event;
use tokio::sync::{mpsc as tokio_mpsc, oneshot};

use self::control_queue::ControlReceiver;
use self::helpers::Helpers;
use self::message::Command;
pub(crate) use self::message::Snapshot;
use self::output::KernelOutput;
use self::pool::WorkerPool;
use self::receiver::SocketReader;
pub(crate) use self::send_queue::MAX_RUN_LEN;
pub(crate) use self::sockets::{RelaySockets, Sockets};
pub(crate) use self::tun::Tun;
use self::worker::{Inbox, Worker};

/// The channel takes its memory at the start, some 230 bytes for each.
const MAX_COMMANDS: usize = 128;
/// More would find no work, since a data thread keeps the system calls to itself.
const MAX_HELPERS: usize = 3;
const MAX_NOTICES: usize = 1024;
/// Traffic is summed for this long before the control plane hears of it.
const REPORT_DELAY: Duration = Duration::from_millis(200);

/// The control plane's end.
pub(crate) struct DataPlane {
    pool: WorkerPool,
    /// Any of the shards, since each knows which of them has a peer.
    shard: Shard,
    /// For each thread, with whether it has commands that it has not been woken for.
    commands: Vec<(mpsc::SyncSender<Command>, bool)>,
    pub(crate) websockets: Links,
    pub(crate) notices: tokio_mpsc::Receiver<Input>,
    pub(crate) control_packets: ControlReceiver,
}

impl DataPlane {
    /// Starts a thread for each set of sockets. There are as many queues, or none. One peer's
    /// traffic may use up to `cores`.
    pub(crate) fn start(
        own: OwnHits,
        sockets: Vec<Sockets>,
        queues: Vec<Tun>,
        cores: usize,
    ) -> Result<Self> {
        let helpers = Helpers::new(cores.saturating_sub(1).min(MAX_HELPERS));
        let (notice_sender, notices) = tokio_mpsc::channel(MAX_NOTICES);
        let (packet_sender, control_packets) = control_queue::channel();
        let (pool, handoffs) = WorkerPool::new(sockets.len())?;
        let waker = pool.clone();
        let (websockets, messages) =
            Links::new(Executor::OwnThread, sockets.len(), move |thread| _ = waker.wake(thread));
        let inboxes = handoffs.into_iter().zip(messages);
        let (mut senders, mut queues, mut options) =
            (Vec::new(), queues.into_iter(), Options::default());
        for ((shard, sockets), (handoffs, messages)) in
            Shard::all(sockets.len()).zip(sockets).zip(inboxes)
        {
            let (sender, commands) = mpsc::sync_channel(MAX_COMMANDS);
            senders.push((sender, false));
            let (tun, notices) = (queues.next(), notice_sender.clone());
            (options.shard, options.port, options.report_delay) =
                (shard, sockets.port(), REPORT_DELAY);
            options.coalescing = tun.as_ref().map_or(Coalescing::NONE, Tun::coalescing);
            let worker = Worker::new(
                Tunnel::new(own, options),
                KernelOutput::new(
                    sockets,
                    websockets.clone(),
                    tun,
                    pool.clone(),
                    helpers.clone(),
                    notices.clone(),
                ),
                SocketReader::new(packet_sender.clone(), helpers.clone()),
                notices.clone(),
            );
            let inbox =
                Inbox { commands, handoffs, messages, pool: pool.clone(), thread: shard.index() };
            // The inbox is dropped first, so that the control plane never waits for room in it.
            let work = move || {
                let outcome = worker.run(inbox).context("the data plane has stopped");
                outcome.map_err(|error| notices.blocking_send(Input::Failed(error)).is_ok())
            };
            let builder = std::thread::Builder::new().name(format!("hipd-data-{}", shard.index()));
            builder.spawn(work).context("cannot start the data plane's thread")?;
        }
        Ok(Self {
            pool,
            shard: options.shard,
            commands: senders,
            websockets,
            notices,
            control_packets,
        })
    }

    pub(crate) fn threads(&self) -> usize {
        self.commands.len()
    }

    /// Takes any event of the endpoint. `interface` is the one that the packets on the event's path
    /// must leave by, or zero. Like the other commands, it waits for the next [`DataPlane::wake`].
    pub(crate) fn handle_event(&mut self, event: Event, interface: u32) {
        if let Some(thread) = self.shard.owner_of_event(&event) {
            self.send(thread, Command::Event(event, interface));
        }
    }

    /// `interface` is the index of our TUN device, or zero.
    pub(crate) fn change(&mut self, change: TunnelChange, interface: u32) {
        let thread = match change {
            TunnelChange::Reject(peer, _)
            | TunnelChange::Probe(peer, _)
            | TunnelChange::Message(peer, _) => self.shard.owner_of(peer),
            TunnelChange::ReportWrongHit(_) => Shard::FIRST,
            _ => return self.broadcast(|| Command::Change(change.clone(), interface)),
        };
        self.send(thread, Command::Change(change, interface));
    }

    pub(crate) fn open_relay(&mut self, sockets: RelaySockets) {
        self.broadcast(|| Command::ExpectRelaying);
        self.send(Shard::FIRST, Command::OpenRelay(sockets));
    }

    pub(crate) fn set_nat64_prefix(&mut self, prefix: Option<Nat64Prefix>) {
        self.broadcast(|| Command::Nat64(prefix));
    }

    fn broadcast(&mut self, command: impl Fn() -> Command) {
        (0..self.threads()).for_each(|thread| self.send(thread, command()));
    }

    fn send(&mut self, thread: usize, command: Command) {
        let (sender, needs_waking) = &mut self.commands[thread];
        *needs_waking = true;
        if let Err(mpsc::TrySendError::Full(command)) = sender.try_send(command) {
            self.pool.wake(thread);
            // If the thread has ended, its notice tells the main loop.
            sender.send(command).ok();
        }
    }

    pub(crate) fn wake(&mut self) {
        for (thread, (_, needs_waking)) in self.commands.iter_mut().enumerate() {
            if std::mem::take(needs_waking) {
                self.pool.wake(thread);
            }
        }
    }

    pub(crate) async fn flows(&mut self) -> Vec<Flow> {
        let mut all = Vec::new();
        for thread in 0..self.threads() {
            let (reply, flows) = oneshot::channel();
            self.send(thread, Command::ListFlows(reply));
            self.wake();
            all.extend(flows.await.unwrap_or_default());
        }
        all
    }

    /// Returns once every earlier command has taken effect.
    pub(crate) async fn sync(&mut self) -> Option<Snapshot> {
        let mut all = Snapshot::default();
        all.counters.udp_offload = true;
        all.counters.tun_offload = true;
        for thread in 0..self.threads() {
            let (reply, snapshot) = oneshot::channel();
            self.send(thread, Command::Sync(reply));
            self.wake();
            let Snapshot { counters, reports } = snapshot.await.ok()?;
            all.counters.merge(counters);
            all.reports.extend(reports);
        }
        Some(all)
    }
}
