//! What the parsers find, whatever the format.

use std::net::Ipv6Addr;

use anyhow::{Result, ensure};
use hip_config::Address;
use hip_config::text::Printable;
use hip_wire::Hit;
use serde::Serialize;
use zeroize::Zeroizing;

const MAX_ENTRIES: usize = 1000;

/// The UDP port on which HIPL listens, and to which it sends its I1.
pub(super) const HIPL_PORT: u16 = 50500;

pub enum Contents {
    Peers(Format, Vec<Result<Entry, Unusable>>),
    Identities(Vec<Result<StoredIdentity, Unusable>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Hipl,
    Cutehip,
    Openhip,
}

/// A peer, as the other stack has it.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub line: usize,
    pub hit: Hit,
    /// Any text, or none.
    pub name: String,
    pub addresses: Vec<Address>,
    pub has_rendezvous: bool,
}

pub struct StoredIdentity {
    pub name: String,
    pub hit: Hit,
    pub key: Key,
}

/// Big-endian.
pub type Number = Zeroizing<Vec<u8>>;

pub enum Key {
    Rsa { n: Number, e: Number, d: Number, p: Number, q: Number },
    Dsa { p: Number, q: Number, g: Number, x: Number },
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Unusable {
    pub line: usize,
    pub reason: String,
}

pub(super) fn check_count(entries: usize) -> Result<()> {
    ensure!(entries <= MAX_ENTRIES, "it has more than {MAX_ENTRIES} entries; import it in parts");
    Ok(())
}

/// A HIT of either version, as an IPv6 address or as 32 hexadecimal digits.
pub(super) fn parse_hit(text: &str) -> Result<Hit, String> {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    let plain = || u128::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 32);
    let address = text.parse().ok().or_else(|| plain().map(Ipv6Addr::from_bits));
    let hit = address.and_then(|address| Hit::try_from(address).ok());
    hit.ok_or_else(|| format!("{} is not a HIT", quote(text)))
}

/// Text from the file, short and safe for a terminal.
pub(super) fn quote(text: &str) -> String {
    let start: String = text.chars().take(64).collect();
    format!("\"{}{}\"", Printable(&start), if start.len() < text.len() { "..." } else { "" })
}
