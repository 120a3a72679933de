use std::collections::{BTreeMap, HashMap};
use std::ops::AddAssign;

use hip_wire::Hit;

/// Applications' packets, measured with their IP header.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Traffic {
    pub(crate) packets: u64,
    pub(crate) bytes: u64,
}

impl Traffic {
    #[inline]
    pub(super) fn count(&mut self, len: usize) {
        self.packets += 1;
        self.bytes += len as u64;
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.packets += more.packets;
        self.bytes += more.bytes;
    }
}

/// Dropped packets by reason. The reasons are constants, which bounds the map.
#[derive(Clone, Debug, Default)]
pub(crate) struct Drops(pub(crate) BTreeMap<&'static str, u64>);

impl Drops {
    #[cold]
    pub(crate) fn count(&mut self, reason: &'static str) {
        *self.0.entry(reason).or_default() += 1;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Counters {
    /// From the network.
    pub(crate) inbound_drops: Drops,
    /// From applications, or on the way out.
    pub(crate) outbound_drops: Drops,
    /// ESP that we forwarded, without its outer headers.
    pub(crate) relayed: Traffic,
    pub(crate) quotas_left: HashMap<Hit, u64>,
    pub(crate) tun_offload: bool,
    pub(crate) udp_offload: bool,
}

impl Counters {
    /// Adds another thread's.
    pub(super) fn merge(&mut self, other: Self) {
        for (own, Drops(more)) in [
            (&mut self.inbound_drops, other.inbound_drops),
            (&mut self.outbound_drops, other.outbound_drops),
        ] {
            more.into_iter().for_each(|(reason, count)| *own.0.entry(reason).or_default() += count);
        }
        self.relayed += other.relayed;
        self.quotas_left.extend(other.quotas_left);
        self.tun_offload &= other.tun_offload;
        self.udp_offload &= other.udp_offload;
    }
}
