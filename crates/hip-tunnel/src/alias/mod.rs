//! Local IPv4 aliases for peers (RFC 5338 §3.2), translated at the TUN device as in RFC 7915.
//!
//! On the wire all is HITs. So the peer needs no aliases, and a packet does not say which IP version
//! its application speaks: `flows` decides that.

mod common;
mod flows;
mod from_ipv4;
mod map;
#[cfg(test)]
mod tests;
mod to_ipv4;

use alloc::vec::Vec;

use etherparse::Ipv4HeaderSlice;
use hip_wire::{Hit, Instant};

use self::flows::Flows;
use self::from_ipv4::FromIpv4;
pub use self::from_ipv4::Untranslatable;
use self::map::AliasMap;
pub use self::map::AliasTable;
use self::to_ipv4::ToIpv4;
use crate::offload::Frame;
use crate::{Output, OwnHits};

pub struct Aliases {
    map: AliasMap,
    flows: Flows,
    outbound: FromIpv4,
    inbound: ToIpv4,
}

impl Aliases {
    pub fn new(own: OwnHits, table: AliasTable) -> Self {
        Self {
            map: AliasMap::new(own, table),
            flows: Flows::new(),
            outbound: FromIpv4::new(),
            inbound: ToIpv4::default(),
        }
    }

    pub(crate) fn keep_flows_of(self, old: Self) -> Self {
        Self { flows: old.flows, outbound: old.outbound.without_fragments(), ..self }
    }

    /// The peer for which an IPv4 packet is.
    pub fn destination(&self, packet: &[u8]) -> Option<Hit> {
        self.map.hit_of(Ipv4HeaderSlice::from_slice(packet).ok()?.destination_addr())
    }

    /// The IPv6 frames that stand for an IPv4 one. `None` for any other, which goes as it is.
    pub fn translate_sent(
        &mut self,
        now: Instant,
        frame: Frame<'_>,
    ) -> Option<Result<Vec<Vec<u8>>, Untranslatable>> {
        self.outbound.translate(now, &self.map, &mut self.flows, frame)
    }

    /// `parts` are a virtio header, an IP header, and the payload with its own header in one piece.
    pub fn deliver(&mut self, now: Instant, parts: &[&[u8]], out: &mut impl Output) -> bool {
        self.inbound.deliver(now, &self.map, &mut self.flows, parts, out)
    }
}
