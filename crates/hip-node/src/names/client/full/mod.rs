//! One exchange by hickory-resolver, with EDNS and the fallback to TCP.

mod sockets;

use std::time::Duration;

use hickory_resolver::Resolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::{Name, RData};

use self::sockets::Sockets;
use super::Record;
use super::settings::Server;

pub(super) async fn ask(
    server: Server,
    timeout: Duration,
    edns: bool,
    name: &str,
    kind: u16,
) -> Result<Vec<Record>, NetError> {
    let mut outcome = exchange(server, timeout, edns, name, kind).await;
    if edns && outcome.as_ref().is_err_and(may_reject_edns) {
        outcome = exchange(server, timeout, false, name, kind).await;
    }
    match outcome {
        Err(error) if error.is_no_records_found() => Ok(Vec::new()),
        outcome => outcome,
    }
}

/// RFC 6891 §7.
fn may_reject_edns(error: &NetError) -> bool {
    use ResponseCode::{FormErr, NotImp, ServFail};
    matches!(error, NetError::Dns(DnsError::ResponseCode(FormErr | NotImp | ServFail)))
}

async fn exchange(
    server: Server,
    timeout: Duration,
    edns: bool,
    name: &str,
    kind: u16,
) -> Result<Vec<Record>, NetError> {
    let servers = vec![NameServerConfig::udp_and_tcp(server.address.ip())];
    let config = ResolverConfig::from_parts(None, Vec::new(), servers);
    let mut builder = Resolver::builder_with_config(config, Sockets::new(server));
    let options = builder.options_mut();
    (options.timeout, options.edns0) = (timeout, edns);
    // hickory counts the attempts after the first.
    (options.attempts, options.cache_size) = (0, 0);
    (options.use_hosts_file, options.os_port_selection) = (ResolveHosts::Never, true);
    let found = builder.build()?.lookup(Name::from_ascii(format!("{name}."))?, kind.into()).await?;
    let records = found.answers().iter().map(|record| {
        let data = match &record.data {
            _ if u16::from(record.record_type()) != kind => None,
            RData::A(address) => Some(address.octets().into()),
            RData::AAAA(address) => Some(address.octets().into()),
            RData::Unknown { rdata, .. } => Some(rdata.anything.clone()),
            _ => None,
        };
        Record { data, ttl: record.ttl }
    });
    Ok(records.collect())
}
