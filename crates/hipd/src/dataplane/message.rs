//! What the control plane and the data plane's threads send each other.

use hip_node::{Nat64Prefix, TunnelChange};
use hip_tunnel::filter::Flow;
use hip_tunnel::{Counters, Report};
use hip_wire::Event;
use tokio::sync::oneshot;

use super::sockets::RelaySockets;

pub(super) enum Command {
    /// With the interface for its path, or zero.
    Event(Event, u32),
    /// With the index of our interface.
    Change(TunnelChange, u32),
    OpenRelay(RelaySockets),
    ExpectRelaying,
    Nat64(Option<Nat64Prefix>),
    ListFlows(oneshot::Sender<Vec<Flow>>),
    /// Answered once every earlier command has taken effect.
    Sync(oneshot::Sender<Snapshot>),
}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) counters: Counters,
    /// The reports that were still to come.
    pub(crate) reports: Vec<Report>,
}
