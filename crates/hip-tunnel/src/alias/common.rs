//! What both directions of the translation need.

use crate::ip::Sum;

pub(super) const ECHO_REQUEST: Versions = Versions { v4: 8, v6: 128 };
pub(super) const ECHO_REPLY: Versions = Versions { v4: 0, v6: 129 };

pub(super) struct Versions {
    pub(super) v4: u8,
    pub(super) v6: u8,
}

/// Updates a TCP or UDP checksum for new addresses in its pseudo-header (RFC 1624).
pub(super) fn readdress(field: &mut [u8; 2], is_partial: bool, old: &[u8], new: &[u8]) {
    let negate = |[a, b]: [u8; 2]| [!a, !b];
    let without_old = Sum::default().add(&negate(Sum::default().add(old).partial()));
    let sum = without_old.add(new).add(&if is_partial { *field } else { negate(*field) });
    *field = if is_partial { sum.partial() } else { sum.finish() };
}

/// Fills in the checksum of an ICMP message of either version.
pub(super) fn sum_icmp(message: &mut [u8], pseudo_header: Sum) {
    message[2..4].fill(0);
    let checksum = pseudo_header.add(message).finish();
    message[2..4].copy_from_slice(&checksum);
}
