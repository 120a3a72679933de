//! What the tunnel counts, and what it reports to the endpoint.

use alloc::collections::BTreeMap;
use core::ops::AddAssign;

use hip_wire::{Endpoint, Hit, Instant, Received, Sent};
use litemap::LiteMap;

/// Applications' packets, measured with their IP header.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    /// How many there were.
    pub packets: u64,
    /// The sum of their lengths.
    pub bytes: u64,
}

impl Traffic {
    /// Adds one packet.
    #[inline]
    pub fn count(&mut self, len: usize) {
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
pub struct Drops(LiteMap<&'static str, u64>);

impl Drops {
    /// Adds one packet.
    #[cold]
    pub fn count(&mut self, reason: &'static str) {
        *self.0.entry(reason).or_default() += 1;
    }

    /// Each reason that has occurred with its count, in alphabetical order.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map(|(&reason, &count)| (reason, count))
    }
}

impl AddAssign<&Self> for Drops {
    fn add_assign(&mut self, more: &Self) {
        more.iter().for_each(|(reason, count)| *self.0.entry(reason).or_default() += count);
    }
}

/// The traffic of one SA since its last report.
#[derive(Clone, Copy, Debug)]
pub enum Report {
    /// For [`Endpoint::record_sent`].
    Sent(Traffic, Sent),
    /// For [`Endpoint::record_received`], with the peer.
    Received(Hit, Traffic, Received),
}

impl Report {
    /// Gives it to the endpoint.
    pub fn record(self, now: Instant, endpoint: &mut Endpoint) {
        match self {
            Self::Sent(_, sent) => endpoint.record_sent(now, sent),
            Self::Received(_, _, received) => endpoint.record_received(now, received),
        }
    }
}

/// The totals since the start.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// From the network.
    pub inbound_drops: Drops,
    /// From applications, or on the way out.
    pub outbound_drops: Drops,
    /// ESP that we forwarded, without its outer headers.
    pub relayed: Traffic,
    /// The bytes of that for each client.
    pub relayed_by_client: BTreeMap<Hit, u64>,
    /// The bytes that each client of the relay may still send.
    pub quotas_left: BTreeMap<Hit, u64>,
    /// Whether the device takes coalesced packets.
    pub tun_offload: bool,
    /// Whether the network takes batches of datagrams (UDP GSO).
    pub udp_offload: bool,
}

impl Counters {
    /// Adds another shard's.
    pub fn merge(&mut self, other: Self) {
        self.inbound_drops += &other.inbound_drops;
        self.outbound_drops += &other.outbound_drops;
        self.relayed += other.relayed;
        self.relayed_by_client.extend(other.relayed_by_client);
        self.quotas_left.extend(other.quotas_left);
        self.tun_offload &= other.tun_offload;
        self.udp_offload &= other.udp_offload;
    }
}
