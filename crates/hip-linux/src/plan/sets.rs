//! The names of the address sets for routed networks, and the table that holds them.

use super::TABLES;
use crate::nftables::Table;

pub(super) const TABLE: Table = TABLES[2];

pub(super) const ROUTED: &str = "routed";
pub(super) const SPECIFIC: &str = "specific";
pub(super) const NOT_FORWARDED: &str = "not_forwarded";

/// Each IP version has its own set.
pub(super) fn set_name(name: &str, is_ipv4: bool) -> String {
    format!("{name}{}", if is_ipv4 { 4 } else { 6 })
}
