//! The data plane: threads that each own sockets, a queue of the TUN device and some peers' ESP keys.
//!
//! They share nothing, so they take no lock. Only aliases, parcels and the fragments of tunnelled
//! packets allocate per packet.
//! Commands arrive in order, HIP packets among them, so keys are in place before the packet that
//! invites their use goes out. No thread waits for the control plane.

mod alias;
mod allow;
mod crew;
mod icmp;
mod inbound;
mod key_usage;
mod links;
mod offload;
mod outbound;
mod pacing;
mod routes;
mod send_queue;
mod sockets;
mod tun;
mod waiting;
mod worker;

use std::io;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use hip_config::identity::OwnHits;
use hip_esp::{Opener, Sealer};
pub(crate) use hip_tunnel::{
    AliasTable, Counters, Drops, Policy, PrefixMap, Rejection, Report, RouteChange, RuleSet, Rules,
    Traffic, Zone,
};
use hip_wire::{Hint, Hit, Path, RelayRules, Transmit};
use tokio::sync::{mpsc as tokio_mpsc, oneshot};

use self::crew::{Crew, FIRST};
pub(crate) use self::key_usage::KeyUsage;
pub(crate) use self::send_queue::MAX_RUN_LEN;
pub(crate) use self::sockets::{RelaySockets, Sockets};
pub(crate) use self::tun::Tun;
use self::worker::Worker;

const MAX_COMMANDS: usize = 1024;
const MAX_NOTICES: usize = 1024;
const MAX_CONTROL_PACKETS: usize = 1024;

pub(crate) enum Command {
    /// With the interface to name, or zero.
    Transmit(Transmit, u32),
    InstallInbound {
        peer: Hit,
        spi: u32,
        opener: Opener,
        usage: KeyUsage,
    },
    RemoveInbound {
        spi: u32,
    },
    InstallOutbound {
        peer: Hit,
        spi: u32,
        sealer: Sealer,
        usage: KeyUsage,
    },
    SetPath {
        peer: Hit,
        way: Option<Way>,
        is_verified: bool,
        mtu: u16,
    },
    Credit {
        peer: Hit,
        bytes: u64,
    },
    RemoveOutbound {
        peer: Hit,
    },
    SendDummy {
        peer: Hit,
    },
    /// Turns down the packets that wait for this peer.
    Reject {
        peer: Hit,
        rejection: Rejection,
    },
    OpenRelay(RelaySockets),
    Relay(RelayRules),
    /// Tells the sender of an I1 that we have another HIT.
    ReportWrongHit(ControlPacket),
}

/// What a thread takes from the control plane.
enum Order {
    Command(Command),
    /// With the index of our interface.
    SetAliases(Option<AliasTable>, u32),
    Route(RouteChange),
    SetPolicy(Arc<Policy>),
    /// Some thread is a relay, so ESP that nobody knows may be for that.
    ExpectRelaying,
    /// Answered once every earlier order has taken effect.
    Sync(oneshot::Sender<Snapshot>),
}

/// A path, and the interface that its packets must name: zero leaves that to the routing table.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Way {
    pub(crate) path: Path,
    pub(crate) interface: u32,
}

pub(crate) enum Notice {
    /// Packets wait for an association with this peer.
    Demand(Hit),
    Traffic(Vec<Report>),
    Hint(Hit, Hint),
    /// A thread has ended, and hipd cannot go on without it.
    Stopped(io::Error),
}

pub(crate) struct ControlPacket {
    pub(crate) path: Path,
    pub(crate) payload: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) counters: Counters,
    /// The reports that were still to come.
    pub(crate) reports: Vec<Report>,
}

/// The control plane's end.
pub(crate) struct DataPlane {
    crew: Crew,
    /// For each thread, with whether it has orders of which it has not been told.
    orders: Vec<(mpsc::SyncSender<Order>, bool)>,
    pub(crate) notices: tokio_mpsc::Receiver<Notice>,
    pub(crate) control_packets: tokio_mpsc::Receiver<ControlPacket>,
}

impl DataPlane {
    /// Starts a thread for each set of sockets. There are as many queues, or none.
    pub(crate) fn start(own: OwnHits, sockets: Vec<Sockets>, queues: Vec<Tun>) -> Result<Self> {
        let (notice_sender, notices) = tokio_mpsc::channel(MAX_NOTICES);
        let (packet_sender, control_packets) = tokio_mpsc::channel(MAX_CONTROL_PACKETS);
        let (crew, parcels) = Crew::new(sockets.len())?;
        let (mut orders, mut queues) = (Vec::new(), queues.into_iter());
        for (number, (sockets, parcels)) in sockets.into_iter().zip(parcels).enumerate() {
            let (sender, receiver) = mpsc::sync_channel(MAX_COMMANDS);
            orders.push((sender, false));
            let (notices, seat) = (notice_sender.clone(), (crew.clone(), number));
            let worker = Worker::new(
                own,
                seat,
                sockets,
                queues.next(),
                notices.clone(),
                packet_sender.clone(),
            );
            let work = move || {
                let outcome = worker.run(&receiver, &parcels);
                // The control plane must not wait for room in a queue that nobody reads.
                drop(receiver);
                outcome.map_err(|error| notices.blocking_send(Notice::Stopped(error)).is_ok())
            };
            let builder = std::thread::Builder::new().name(format!("hipd-data-{number}"));
            builder.spawn(work).context("cannot start the data plane's thread")?;
        }
        Ok(Self { crew, orders, notices, control_packets })
    }

    pub(crate) fn threads(&self) -> usize {
        self.crew.len()
    }

    /// Queues a command for the next [`DataPlane::wake`].
    pub(crate) fn command(&mut self, command: Command) {
        let thread = match &command {
            Command::Transmit(transmit, _) if transmit.path.relay_port.is_none() => {
                self.crew.owner_of(transmit.peer)
            }
            Command::RemoveInbound { spi } => self.crew.owner_of_spi(*spi),
            Command::InstallInbound { peer, .. }
            | Command::InstallOutbound { peer, .. }
            | Command::SetPath { peer, .. }
            | Command::Credit { peer, .. }
            | Command::RemoveOutbound { peer }
            | Command::SendDummy { peer }
            | Command::Reject { peer, .. } => self.crew.owner_of(*peer),
            Command::OpenRelay(_) => {
                (0..self.threads()).for_each(|thread| self.order(thread, Order::ExpectRelaying));
                FIRST
            }
            Command::Transmit(..) | Command::Relay(_) | Command::ReportWrongHit(_) => FIRST,
        };
        self.order(thread, Order::Command(command));
    }

    pub(crate) fn set_aliases(&mut self, table: Option<&AliasTable>, interface: u32) {
        (0..self.threads())
            .for_each(|thread| self.order(thread, Order::SetAliases(table.cloned(), interface)));
    }

    pub(crate) fn set_policy(&mut self, policy: Policy) {
        let policy = Arc::new(policy);
        (0..self.threads()).for_each(|thread| self.order(thread, Order::SetPolicy(policy.clone())));
    }

    pub(crate) fn route(&mut self, change: RouteChange) {
        (0..self.threads()).for_each(|thread| self.order(thread, Order::Route(change)));
    }

    fn order(&mut self, thread: usize, order: Order) {
        let (sender, is_unannounced) = &mut self.orders[thread];
        *is_unannounced = true;
        if let Err(mpsc::TrySendError::Full(order)) = sender.try_send(order) {
            self.crew.doorbell(thread).write(1).ok();
            // If the thread has ended, its notice tells the main loop.
            sender.send(order).ok();
        }
    }

    pub(crate) fn wake(&mut self) {
        for (thread, (_, is_unannounced)) in self.orders.iter_mut().enumerate() {
            if std::mem::take(is_unannounced) {
                self.crew.doorbell(thread).write(1).ok();
            }
        }
    }

    /// Returns once every earlier command has taken effect.
    pub(crate) async fn sync(&mut self) -> Option<Snapshot> {
        let mut all = Snapshot::default();
        all.counters.udp_offload = true;
        all.counters.tun_offload = true;
        for thread in 0..self.threads() {
            let (reply, snapshot) = oneshot::channel();
            self.order(thread, Order::Sync(reply));
            self.wake();
            let Snapshot { counters, reports } = snapshot.await.ok()?;
            all.counters.merge(counters);
            all.reports.extend(reports);
        }
        Some(all)
    }
}
