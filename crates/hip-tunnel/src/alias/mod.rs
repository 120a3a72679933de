//! Local IPv4 aliases for peers (RFC 5338 §3.2), translated at the TUN device as in RFC 7915.
//!
//! On the wire all is HITs. So the peer needs no aliases, and a packet does not say which IP version
//! its application speaks: `flows` decides that.

mod flows;
mod from_ipv4;
#[cfg(test)]
mod tests;
mod to_ipv4;

use alloc::collections::BTreeMap;
use core::net::Ipv4Addr;

use hip_wire::Hit;

use self::flows::Flows;
pub use self::from_ipv4::Untranslatable;
use crate::ip::{Reassembly, Sum};
use crate::{OwnHits, Table};

const ECHO_REQUEST: Versions = Versions { v4: 8, v6: 128 };
const ECHO_REPLY: Versions = Versions { v4: 0, v6: 129 };

struct Versions {
    v4: u8,
    v6: u8,
}

/// The IPv4 addresses that stand for HITs on this host.
#[derive(Clone, Debug, PartialEq)]
pub struct AliasTable {
    /// This host's alias.
    pub own: Ipv4Addr,
    /// The peers' aliases.
    pub peers: BTreeMap<Hit, Ipv4Addr>,
}

pub struct Aliases {
    own: OwnHits,
    table: AliasTable,
    hits: Table<Ipv4Addr, Hit>,
    flows: Flows,
    /// Only a whole packet shows its flow and has a checksum to translate.
    outbound_fragments: Reassembly<Hit>,
    inbound_fragments: Reassembly<Hit>,
    packet_id: u32,
}

impl Aliases {
    pub fn new(own: OwnHits, table: AliasTable) -> Self {
        Self {
            own,
            hits: table.peers.iter().map(|(&hit, &alias)| (alias, hit)).collect(),
            table,
            flows: Flows::new(),
            outbound_fragments: Reassembly::default(),
            inbound_fragments: Reassembly::default(),
            // Clear of the ids that the tunnel gives its own fragments.
            packet_id: 1 << 31,
        }
    }

    pub(crate) fn keep_flows_of(self, old: Self) -> Self {
        Self { flows: old.flows, packet_id: old.packet_id, ..self }
    }
}

/// Updates a TCP or UDP checksum for new addresses in its pseudo-header (RFC 1624).
fn readdress(field: &mut [u8; 2], is_partial: bool, old: &[u8], new: &[u8]) {
    let negate = |[a, b]: [u8; 2]| [!a, !b];
    let without_old = Sum::default().add(&negate(Sum::default().add(old).partial()));
    let sum = without_old.add(new).add(&if is_partial { *field } else { negate(*field) });
    *field = if is_partial { sum.partial() } else { sum.finish() };
}

/// Fills in the checksum of an ICMP message of either version.
fn sum_icmp(message: &mut [u8], pseudo_header: Sum) {
    message[2..4].fill(0);
    let checksum = pseudo_header.add(message).finish();
    message[2..4].copy_from_slice(&checksum);
}
