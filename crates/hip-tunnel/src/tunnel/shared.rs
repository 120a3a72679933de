//! The tables that several of the tunnel's parts use.

use hip_wire::{DataRelay, Instant, Path, Transport};

use crate::device::Device;
use crate::filter::Filter;
use crate::icmp::Icmp;
use crate::notices::Notices;
use crate::routes::Routes;
use crate::sa::SaTable;
use crate::shard::{Handoff, Shard, Work};
use crate::{Counters, Output, OwnHits};

pub(super) struct Shared {
    pub(super) own: OwnHits,
    pub(super) port: u16,
    pub(super) shard: Shard,
    pub(super) sas: SaTable,
    pub(super) routes: Routes,
    pub(super) filter: Filter,
    pub(super) device: Device,
    pub(super) icmp: Icmp,
    pub(super) relay: DataRelay,
    pub(super) notices: Notices,
    pub(super) counters: Counters,
}

/// What a part is lent for one call of the tunnel.
pub(super) struct Context<'a, O> {
    pub(super) shared: &'a mut Shared,
    pub(super) now: Instant,
    pub(super) out: &'a mut O,
}

impl Shared {
    #[inline]
    pub(super) fn context<'a, O>(&'a mut self, now: Instant, out: &'a mut O) -> Context<'a, O> {
        Context { shared: self, now, out }
    }

    /// Whether ESP on this path may be for a client of our relay.
    #[inline]
    pub(super) fn may_relay(&self, path: &Path) -> bool {
        cfg!(feature = "relay")
            && path.transport == Transport::Udp
            && (path.relay_port.is_some() || !self.relay.is_empty())
    }
}

impl<O: Output> Context<'_, O> {
    #[inline]
    pub(super) fn count_outbound_drop(&mut self, label: &'static str) {
        self.shared.counters.outbound_drops.count(label);
    }

    #[cold]
    pub(super) fn hand_off(&mut self, shard: usize, work: Work) {
        if !self.out.hand_off(shard, Handoff(work)) {
            self.count_outbound_drop("queue_full");
        }
    }
}
