//! Fetching a peer's HIP record (RFC 8005 §4).

use std::time::Duration;

use hickory_resolver::TokioResolver;
use hickory_resolver::config::ResolveHosts;
use hickory_resolver::net::NetError;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use hip_control::text::Printable;
use hip_crypto::DefaultProvider;
use hip_wire::{DnsRecord, Hit};

/// Short enough for a second try within one base exchange.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SERVERS: usize = 8;

/// The HIT and the servers' names. If `known` is given, only records with that HIT count.
pub(super) async fn fetch(name: &str, known: Option<Hit>) -> Result<(Hit, Vec<String>), String> {
    let records = match query(name).await {
        Err(error) if !error.is_no_records_found() => {
            let error = error.to_string();
            return Err(format!("cannot get the HIP record of {name}: {}", Printable(&error)));
        }
        records => records.unwrap_or_default(),
    };
    choose(name, &records, known)
}

/// Reads resolv.conf each time, since a mobile host's changes.
async fn query(name: &str) -> Result<Vec<Vec<u8>>, NetError> {
    let mut builder = TokioResolver::builder_tokio()?;
    let options = builder.options_mut();
    (options.timeout, options.cache_size, options.use_hosts_file) =
        (TIMEOUT, 0, ResolveHosts::Never);
    let kind = RecordType::from(DnsRecord::TYPE);
    let found = builder.build()?.lookup(Name::from_ascii(format!("{name}."))?, kind).await?;
    let data = found.answers().iter().filter_map(|record| match &record.data {
        RData::Unknown { code, rdata } if *code == kind => Some(rdata.anything.clone()),
        _ => None,
    });
    Ok(data.collect())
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
