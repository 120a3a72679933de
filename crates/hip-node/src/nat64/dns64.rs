//! Learning the prefix from a DNS64 server (RFC 7050 §3).

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use hip_control::clock::now;
use tokio::sync::watch;

use crate::names::{self, Bypass};
use crate::nat64_prefix::Nat64Prefix;

const NAME: &str = "ipv4only.arpa";
pub(super) const ADDRESSES: [Ipv4Addr; 2] =
    [Ipv4Addr::new(192, 0, 0, 170), Ipv4Addr::new(192, 0, 0, 171)];
const REFRESH_MARGIN: Duration = Duration::from_secs(10);
const MIN_REFRESH: Duration = Duration::from_secs(10);
/// resolv.conf may still name the last network's server, so even a "no" is soon asked again.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER_ERROR: Duration = Duration::from_secs(60);
/// The TTL of a negative answer in the name's zone.
const MAX_RETRY: Duration = Duration::from_secs(3600);

/// Keeps `found` up to date, for as long as anyone reads it.
pub(super) async fn follow(bypass: Bypass, found: watch::Sender<Option<Nat64Prefix>>) {
    let queries = async {
        let mut retry = FIRST_RETRY;
        loop {
            let mut pause = retry;
            match names::ipv6_addresses(NAME, bypass).await {
                Ok((addresses, expires)) => {
                    let prefix = prefix_of(&addresses);
                    // A "no" may come from beyond our own tunnel, which needs the prefix. A move starts afresh.
                    found.send_if_modified(|old| {
                        prefix.is_some() && std::mem::replace(old, prefix) != prefix
                    });
                    retry = (retry * 8).min(MAX_RETRY);
                    if prefix.is_some() {
                        let ttl = expires.map_or(MAX_RETRY, |at| at - now());
                        pause = ttl.saturating_sub(REFRESH_MARGIN).max(MIN_REFRESH);
                        retry = FIRST_RETRY;
                    }
                }
                // The translator may well work while the name server does not, so the prefix stays.
                Err(error) => {
                    tracing::debug!("cannot look up {NAME}: {error:#}");
                    retry = (retry * 2).min(MAX_RETRY_AFTER_ERROR);
                }
            }
            tokio::time::sleep(pause).await;
        }
    };
    tokio::select! {
        () = queries => {}
        () = found.closed() => {}
    }
}

/// The bits after an embedded address are zero, so at most one length fits each record.
fn prefix_of(addresses: &[Ipv6Addr]) -> Option<Nat64Prefix> {
    addresses.iter().find_map(|&address| {
        let prefixes = Nat64Prefix::LENGTHS.into_iter();
        prefixes
            .filter_map(|len| Nat64Prefix::new(address, len))
            .find(|prefix| prefix.extract(address).is_some_and(|it| ADDRESSES.contains(&it)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_of_the_known_address_gives_the_length() {
        for (records, expected) in [
            ("64:ff9b::192.0.0.171", Some("64:ff9b::/96")),
            ("2001:db8::1 2001:db8:1c0:0:aa::", Some("2001:db8:100::/40")),
            ("2001:db8:c000:aa::192.0.0.170", Some("2001:db8:c000:aa::/96")),
            ("2001:db8::192.0.0.172 ::ffff:192.0.0.170", None),
        ] {
            let records: Vec<_> = records.split(' ').map(|text| text.parse().unwrap()).collect();
            assert_eq!(prefix_of(&records).map(|it| it.to_string()).as_deref(), expected);
        }
    }
}
