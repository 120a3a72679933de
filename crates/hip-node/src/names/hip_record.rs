//! Fetching a peer's HIP record (RFC 8005 §4).

use hip_config::text::Printable;
use hip_crypto::DefaultProvider;
use hip_wire::{DnsRecord, Hit};

use super::{Expiring, Route, client};

const MAX_SERVERS: usize = 8;

/// The HIT and the servers' names. If `known` is given, only records with that HIT count.
pub(super) async fn fetch(
    name: &str,
    known: Option<Hit>,
    route: Route,
) -> Result<(Hit, Expiring<Vec<String>>), String> {
    let records =
        Box::pin(client::records(name, DnsRecord::TYPE, route)).await.map_err(|error| {
            format!("cannot get the HIP record of {name}: {}", Printable(&format!("{error:#}")))
        })?;
    let (hit, servers) = choose(name, &records.value, known)?;
    Ok((hit, Expiring { value: servers, expires: records.expires }))
}

fn choose(name: &str, data: &[Vec<u8>], known: Option<Hit>) -> Result<(Hit, Vec<String>), String> {
    let (mut records, mut fault) = (Vec::new(), None);
    for data in data {
        match DnsRecord::parse(data, &DefaultProvider) {
            Ok(record) => records.push(record),
            Err(error) => fault = Some(format!("the HIP record of {name} is not valid: {error}")),
        }
    }
    let absent = || format!("{name} has no HIP record; `hipctl dns-record` on the peer prints one");
    let offered = records.first().ok_or_else(|| fault.unwrap_or_else(absent))?.hit;
    let hit = known.unwrap_or(offered);
    let (fitting, others): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|record| record.hit == hit);
    if fitting.is_empty() {
        return Err(format!(
            "the HIP record of {name} has the HIT {offered}, not {hit}, and is ignored; \
             if the peer has a new key, give its HIT with `hipctl peer set PEER --hit HIT`"
        ));
    }
    if known.is_none() && !others.is_empty() {
        return Err(format!(
            "{name} has HIP records of several hosts; choose with `hipctl peer set PEER --hit HIT`"
        ));
    }
    Ok((hit, fitting.into_iter().flat_map(|record| record.servers).take(MAX_SERVERS).collect()))
}
