//! DNS queries, for what the C library cannot give: HIP records, TTLs, and a way round the tunnel.
//!
//! A library does each exchange. We choose the server, since hickory's own pool spends the whole
//! timeout on the first one and never retries without EDNS.

#[cfg(feature = "dns")]
mod full;
#[cfg(any(test, not(feature = "dns")))]
mod minimal;
mod settings;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hip_control::clock;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

#[cfg(feature = "dns")]
use self::full::ask;
#[cfg(not(feature = "dns"))]
use self::minimal::ask;
use self::settings::Settings;
use super::{Expiring, Route};

const A: u16 = 1;
const AAAA: u16 = 28;
/// RFC 8767 §4.
const MAX_TTL: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a forwarder on this host gets to answer, or to pass our query on.
const FORWARDER_DELAY: Duration = Duration::from_millis(500);

struct Record {
    /// `None` if it is not of the type that was asked for.
    data: Option<Vec<u8>>,
    ttl: u32,
}

/// The data of each record of a type. There may be none.
#[cfg(feature = "dns")]
pub(super) async fn records(name: &str, kind: u16, route: Route) -> Result<Expiring<Vec<Vec<u8>>>> {
    look_up(route, |settings| async move {
        Ok(extract(&query(&settings, name, kind).await?, |data| Some(data.to_vec())))
    })
    .await
}

/// The A and AAAA records of the first name on the search list that has any. There may be none.
pub(super) async fn addresses(name: &str, route: Route) -> Result<Expiring<Vec<IpAddr>>> {
    let parse = |data: &[u8]| {
        let v4 = <[u8; 4]>::try_from(data).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(data).map(IpAddr::from)).ok()
    };
    look_up(route, |settings| async move {
        for name in settings.candidates(name) {
            let (v6, v4) = tokio::join!(query(&settings, &name, AAAA), query(&settings, &name, A));
            let found = extract(v6.iter().chain(&v4).flatten(), parse);
            if !found.value.is_empty() {
                return Ok(found);
            }
            v6.and(v4)?;
        }
        Ok(Expiring::default())
    })
    .await
}

/// The AAAA records of an absolute name, asked round the tunnels, and the end of their TTL.
#[cfg(feature = "nat64")]
pub(crate) async fn ipv6_addresses(
    name: &'static str,
    bypass: super::Bypass,
) -> Result<(Vec<std::net::Ipv6Addr>, Option<hip_wire::Instant>)> {
    // It has no resolv.conf.
    if cfg!(windows) {
        let found = tokio::net::lookup_host((name, 0)).await?.map(|socket| socket.ip());
        let found = found.filter_map(|ip| if let IpAddr::V6(v6) = ip { Some(v6) } else { None });
        return Ok((found.collect(), None));
    }
    let parse = |data: &[u8]| <[u8; 16]>::try_from(data).ok().map(Into::into);
    let found = look_up(Route::Bypass(bypass), |settings| async move {
        Ok(extract(&query(&settings, name, AAAA).await?, parse))
    });
    found.await.map(|Expiring { value, expires }| (value, expires))
}

/// A forwarder on this host, such as dnsmasq, sends our query into the tunnel that waits for its answer.
/// We then ask the forwarder's servers ourselves, so that only our own names are asked in clear, and no
/// answer from the plain network enters its cache.
async fn look_up<T, F: Future<Output = Result<Expiring<Vec<T>>>>>(
    route: Route,
    with: impl Fn(Settings) -> F,
) -> Result<Expiring<Vec<T>>> {
    let settings = Settings::read(route);
    let Route::Bypass(bypass) = route else { return with(settings).await };
    let past_forwarder = async {
        sleep(FORWARDER_DELAY).await;
        let servers = spawn_blocking(bypass.routed_name_servers).await.ok()?;
        let found = with(settings.with_servers(servers, route)).await.ok()?;
        (!found.value.is_empty()).then_some(found)
    };
    let mut outcome = Ok(Expiring::default());
    let listed = async { with(settings.clone()).await.map_err(|error| outcome = Err(error)) };
    tokio::select! {
        Ok(found) = listed => return Ok(found),
        Some(found) = past_forwarder => return Ok(found),
        else => {}
    }
    outcome
}

/// The least TTL counts, also that of a CNAME on the way.
fn extract<'a, T>(
    records: impl IntoIterator<Item = &'a Record>,
    read: impl Fn(&[u8]) -> Option<T>,
) -> Expiring<Vec<T>> {
    let (mut value, mut ttl) = (Vec::new(), MAX_TTL);
    for record in records {
        value.extend(record.data.as_deref().and_then(&read));
        ttl = ttl.min(Duration::from_secs(record.ttl.into()));
    }
    Expiring { value, expires: Some(clock::now() + ttl) }
}

/// Asks each server in turn for an absolute name, as the C library does.
async fn query(settings: &Settings, name: &str, kind: u16) -> Result<Vec<Record>> {
    let mut failure = anyhow!("there is no name server");
    for round in 1..=settings.attempts {
        // Some servers and firewalls drop a query with EDNS (RFC 6891 §6.2.2).
        let edns = round < settings.attempts;
        for &server in &settings.servers {
            match ask(server, settings.timeout, edns, name, kind).await {
                Ok(records) => return Ok(records),
                Err(error) => failure = anyhow!("the name server {}: {error}", server.address.ip()),
            }
        }
    }
    Err(failure)
}
