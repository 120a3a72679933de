//! What the control plane and the data plane's threads send each other.

use std::io;
use std::sync::Arc;

use hip_tunnel::{AliasTable, Counters, Policy, Rejection, Report, RouteChange};
use hip_wire::{Event, Hint, Hit, Path};
use tokio::sync::oneshot;

use super::sockets::RelaySockets;

pub(super) enum Command {
    /// With the interface for its path, or zero.
    Event(Event, u32),
    Reject(Hit, Rejection),
    ReportWrongHit(ControlPacket),
    OpenRelay(RelaySockets),
    ExpectRelaying,
    /// With the index of our interface.
    SetAliases(Option<AliasTable>, u32),
    SetPolicy(Arc<Policy>),
    Route(RouteChange),
    /// Answered once every earlier command has taken effect.
    Sync(oneshot::Sender<Snapshot>),
}

/// A [`hip_tunnel::Notice`], or the end of a thread.
pub(crate) enum Notice {
    Demand(Hit),
    Traffic(Vec<Report>),
    Hint(Hit, Hint),
    /// A thread has ended, and hipd cannot go on without it.
    Stopped(io::Error),
}

impl From<hip_tunnel::Notice> for Notice {
    fn from(notice: hip_tunnel::Notice) -> Self {
        match notice {
            hip_tunnel::Notice::Demand(peer) => Self::Demand(peer),
            hip_tunnel::Notice::Traffic(reports) => Self::Traffic(reports),
            hip_tunnel::Notice::Hint(peer, hint) => Self::Hint(peer, hint),
        }
    }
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
