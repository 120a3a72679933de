//! Local IPv4 aliases for peers (RFC 5338 §3.2), translated at the TUN device as in RFC 7915.
//!
//! On the wire all is HITs. So the peer needs no aliases, and a packet does not say which IP version
//! its application speaks: `flows` decides that.

mod flows;
mod from_ipv4;
#[cfg(test)]
mod tests;
mod to_ipv4;

use std::collections::HashMap;
use std::net::Ipv4Addr;

use hip_config::identity::OwnHits;
use hip_wire::Hit;

use self::flows::Flows;
pub(super) use self::from_ipv4::Untranslatable;
use crate::kernel::socket_table::SocketTable;
pub(super) use hip_tunnel::AliasTable;
use hip_tunnel::ip::Reassembly;
use hip_tunnel::ip::Sum;

const ICMP: u8 = 1;
const ICMPV6: u8 = 58;
const ECHO_REQUEST: Versions = Versions { v4: 8, v6: 128 };
const ECHO_REPLY: Versions = Versions { v4: 0, v6: 129 };

struct Versions {
    v4: u8,
    v6: u8,
}

pub(super) struct Aliases {
    own: OwnHits,
    table: AliasTable,
    hits: HashMap<Ipv4Addr, Hit>,
    flows: Flows,
    /// Only a whole packet shows its flow and has a checksum to translate.
    outbound_fragments: Reassembly<Hit>,
    inbound_fragments: Reassembly<Hit>,
    packet_id: u32,
}

impl Aliases {
    /// Without a socket table, only the answers to IPv4 packets arrive as IPv4.
    pub(super) fn new(own: OwnHits, table: AliasTable, sockets: Option<SocketTable>) -> Self {
        Self {
            own,
            hits: table.peers.iter().map(|(&hit, &alias)| (alias, hit)).collect(),
            table,
            flows: Flows::new(sockets),
            outbound_fragments: Reassembly::default(),
            inbound_fragments: Reassembly::default(),
            // Clear of the ids that the data plane gives its own fragments.
            packet_id: 1 << 31,
        }
    }

    pub(super) fn keep_flows_of(self, old: Self) -> Self {
        Self { flows: old.flows, packet_id: old.packet_id, ..self }
    }
}

/// Mends a TCP or UDP checksum for new addresses in its pseudo-header (RFC 1624).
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
