//! DNS queries, for what the C library cannot give: HIP records, TTLs, and a way round the tunnel.
//!
//! hickory-resolver does each exchange. We choose the server, since its own pool spends the whole
//! timeout on the first one and never retries without EDNS.

mod settings;
mod sockets;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hickory_resolver::Resolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use hip_control::clock;

use self::settings::{Server, Settings};
use self::sockets::Sockets;
use super::{Expiring, Route};

/// RFC 8767 §4.
const MAX_TTL: Duration = Duration::from_secs(7 * 24 * 3600);

/// The data of each record of a type that hickory does not know. There may be none.
pub(super) async fn records(name: &str, kind: u16, route: Route) -> Result<Expiring<Vec<Vec<u8>>>> {
    let name = Name::from_ascii(format!("{name}."))?;
    let records = query(&Settings::read(route), &name, kind.into()).await?;
    Ok(extract(&records, |data| match data {
        RData::Unknown { code, rdata } if u16::from(*code) == kind => Some(rdata.anything.clone()),
        _ => None,
    }))
}

/// The A and AAAA records of the first name on the search list that has any. There may be none.
pub(super) async fn addresses(name: &str, route: Route) -> Result<Expiring<Vec<IpAddr>>> {
    let settings = Settings::read(route);
    for name in settings.candidates(name) {
        let (v6, v4) = tokio::join!(
            query(&settings, &name, RecordType::AAAA),
            query(&settings, &name, RecordType::A)
        );
        let found = extract(v6.iter().chain(&v4).flatten(), RData::ip_addr);
        if !found.value.is_empty() {
            return Ok(found);
        }
        v6.and(v4)?;
    }
    Ok(Expiring::default())
}

/// The least TTL counts, also that of a CNAME on the way.
fn extract<'a, T>(
    records: impl IntoIterator<Item = &'a Record>,
    read: impl Fn(&RData) -> Option<T>,
) -> Expiring<Vec<T>> {
    let (mut value, mut ttl) = (Vec::new(), MAX_TTL);
    for record in records {
        value.extend(read(&record.data));
        ttl = ttl.min(Duration::from_secs(record.ttl.into()));
    }
    Expiring { value, expires: Some(clock::now() + ttl) }
}

/// Asks each server in turn, as the C library does.
async fn query(settings: &Settings, name: &Name, kind: RecordType) -> Result<Vec<Record>> {
    let mut failure = anyhow!("there is no name server");
    for round in 1..=settings.attempts {
        // Some servers and firewalls drop a query with EDNS, and others reject it (RFC 6891 §6.2.2, §7).
        let edns = round < settings.attempts;
        for &server in &settings.servers {
            let ask = |edns| ask(server, settings.timeout, edns, name, kind);
            let mut outcome = ask(edns).await;
            if edns && outcome.as_ref().is_err_and(may_reject_edns) {
                outcome = ask(false).await;
            }
            match outcome {
                Ok(records) => return Ok(records),
                Err(error) if error.is_no_records_found() => return Ok(Vec::new()),
                Err(error) => failure = anyhow!("the name server {}: {error}", server.address.ip()),
            }
        }
    }
    Err(failure)
}

fn may_reject_edns(error: &NetError) -> bool {
    use ResponseCode::{FormErr, NotImp, ServFail};
    matches!(error, NetError::Dns(DnsError::ResponseCode(FormErr | NotImp | ServFail)))
}

async fn ask(
    server: Server,
    timeout: Duration,
    edns: bool,
    name: &Name,
    kind: RecordType,
) -> Result<Vec<Record>, NetError> {
    let servers = vec![NameServerConfig::udp_and_tcp(server.address.ip())];
    let config = ResolverConfig::from_parts(None, Vec::new(), servers);
    let mut builder = Resolver::builder_with_config(config, Sockets::new(server));
    let options = builder.options_mut();
    (options.timeout, options.edns0) = (timeout, edns);
    // hickory counts the attempts after the first.
    (options.attempts, options.cache_size) = (0, 0);
    (options.use_hosts_file, options.os_port_selection) = (ResolveHosts::Never, true);
    Ok(builder.build()?.lookup(name.clone(), kind).await?.answers().to_vec())
}
