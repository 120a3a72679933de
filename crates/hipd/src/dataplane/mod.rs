//! The data plane: one thread that owns the sockets, the TUN device and the ESP keys.
//!
//! It shares nothing with the control plane, so it takes no lock. Only aliases allocate per packet.
//! Commands arrive in order, HIP packets among them, so keys are in place before the packet that
//! invites their use goes out. The thread never waits for the control plane.

mod alias;
mod counters;
mod fragment;
mod icmp;
mod inbound;
mod links;
mod offload;
mod outbound;
mod send_queue;
mod sockets;
mod tun;
mod waiting;
mod worker;

use std::io;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use hip_esp::{Opener, Sealer};
use hip_wire::{Hint, Hit, Path, Received, RelayRules, Sent, Transmit};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tokio::sync::{mpsc as tokio_mpsc, oneshot};

pub(crate) use self::alias::AliasTable;
pub(crate) use self::counters::{Counters, Drops, Traffic};
pub(crate) use self::send_queue::MAX_RUN_LEN;
pub(crate) use self::sockets::{RelaySockets, Sockets};
pub(crate) use self::tun::Tun;
pub(crate) use self::waiting::Rejection;
use self::worker::Worker;
use crate::kernel::socket_table::SocketTable;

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
    },
    RemoveInbound {
        spi: u32,
    },
    InstallOutbound {
        peer: Hit,
        spi: u32,
        sealer: Sealer,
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
    SetAliases(Option<AliasTable>, Option<SocketTable>),
    /// Tells the sender of an I1 that we have another HIT.
    ReportWrongHit(ControlPacket),
    /// Answered once every earlier command has taken effect.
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
}

/// What happened since the last report.
pub(crate) enum Report {
    Sent(Traffic, Sent),
    Received(Hit, Traffic, Received),
}

pub(crate) struct ControlPacket {
    pub(crate) path: Path,
    pub(crate) payload: Vec<u8>,
}

pub(crate) struct Snapshot {
    pub(crate) counters: Counters,
    /// The reports that were still to come.
    pub(crate) reports: Vec<Report>,
}

/// The control plane's end.
pub(crate) struct DataPlane {
    commands: mpsc::SyncSender<Command>,
    doorbell: Arc<EventFd>,
    unannounced: bool,
    thread: Option<std::thread::JoinHandle<io::Result<()>>>,
    pub(crate) notices: tokio_mpsc::Receiver<Notice>,
    pub(crate) control_packets: tokio_mpsc::Receiver<ControlPacket>,
}

impl DataPlane {
    pub(crate) fn start(hit: Hit, sockets: Sockets, tun: Option<Tun>) -> Result<Self> {
        let (commands, command_receiver) = mpsc::sync_channel(MAX_COMMANDS);
        let (notice_sender, notices) = tokio_mpsc::channel(MAX_NOTICES);
        let (packet_sender, control_packets) = tokio_mpsc::channel(MAX_CONTROL_PACKETS);
        let doorbell =
            Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
        let worker = Worker::new(hit, sockets, tun, notice_sender, packet_sender);
        let bell = doorbell.clone();
        let thread = std::thread::Builder::new()
            .name("hipd-data".into())
            .spawn(move || worker.run(&command_receiver, &bell));
        let thread = Some(thread.context("cannot start the data plane's thread")?);
        Ok(Self { commands, doorbell, unannounced: false, thread, notices, control_packets })
    }

    /// Queues a command for the next [`DataPlane::wake`].
    pub(crate) fn command(&mut self, command: Command) {
        self.unannounced = true;
        if let Err(mpsc::TrySendError::Full(command)) = self.commands.try_send(command) {
            self.doorbell.write(1).ok();
            // If the thread has ended, its closed channels tell the main loop.
            self.commands.send(command).ok();
        }
    }

    pub(crate) fn wake(&mut self) {
        if std::mem::take(&mut self.unannounced) {
            self.doorbell.write(1).ok();
        }
    }

    pub(crate) async fn sync(&mut self) -> Option<Snapshot> {
        let (reply, snapshot) = oneshot::channel();
        self.command(Command::Sync(reply));
        self.wake();
        snapshot.await.ok()
    }

    /// Why the thread ended. Only for when its channels have closed.
    pub(crate) fn failure(&mut self) -> anyhow::Error {
        match self.thread.take().map(|thread| thread.join()) {
            Some(Ok(Err(error))) => anyhow::Error::new(error).context("the data plane has stopped"),
            _ => anyhow::anyhow!("the data plane has stopped"),
        }
    }
}
