//! The addresses of a host name: from /etc/hosts, from DNS, or else from the C library.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{SocketAddr, ToSocketAddrs};

use hip_config::ordered;
use hip_config::text::Printable;
use hip_wire::Hit;
use tokio::task::spawn_blocking;

use super::{Expiring, Route, client};

const MAX_ADDRESSES_PER_FAMILY: usize = 4;

pub(super) async fn find(
    name: &str,
    port: u16,
    route: Route,
) -> io::Result<Expiring<Vec<SocketAddr>>> {
    let Expiring { value: mut sockets, expires } = resolve(name, port, route).await?;
    sockets.retain(|socket| {
        !Hit::is_hit(socket.ip()) && !socket.ip().is_multicast() && !socket.ip().is_unspecified()
    });
    // A server that rotates its answers must not look like a peer that has moved.
    ordered::sort_by_key(&mut sockets, |socket| (socket.is_ipv4(), *socket));
    let first_v4 = sockets.partition_point(SocketAddr::is_ipv6);
    sockets.truncate(first_v4 + MAX_ADDRESSES_PER_FAMILY);
    sockets.drain(MAX_ADDRESSES_PER_FAMILY.min(first_v4)..first_v4);
    if sockets.is_empty() {
        Err(io::Error::other("it has only a HIT, and no ordinary address"))
    } else {
        Ok(Expiring { value: sockets, expires })
    }
}

async fn resolve(name: &str, port: u16, route: Route) -> io::Result<Expiring<Vec<SocketAddr>>> {
    let owned = name.to_owned();
    // RFC 6762 §3 gives .local to mDNS, though some sites have it in DNS.
    let library_is_first =
        name.ends_with(".local") || spawn_blocking(move || is_in_hosts_file(&owned)).await?;
    let first = if library_is_first { Some(from_library(name, port).await) } else { None };
    if let Some(Ok(found)) = first {
        return Ok(found);
    }
    let dns_error = match client::addresses(name, route).await {
        Ok(Expiring { value, expires }) if !value.is_empty() => {
            let value = value.into_iter().map(|address| (address, port).into()).collect();
            return Ok(Expiring { value, expires });
        }
        outcome => outcome.err(),
    };
    let outcome = match first {
        Some(failed) => failed,
        None => from_library(name, port).await,
    };
    outcome.map_err(|error| match dns_error {
        Some(cause) => io::Error::other(Printable(&format!("{cause:#}")).to_string()),
        None => error,
    })
}

/// The C library tells no TTL.
async fn from_library(name: &str, port: u16) -> io::Result<Expiring<Vec<SocketAddr>>> {
    let name = name.to_owned();
    let found = spawn_blocking(move || (name, port).to_socket_addrs()).await??;
    Ok(Expiring { value: found.collect(), expires: None })
}

/// Line by line, since a list of blocked hosts makes this file very large.
fn is_in_hosts_file(name: &str) -> bool {
    let Ok(file) = File::open("/etc/hosts") else { return false };
    BufReader::new(file).split(b'\n').map_while(Result::ok).any(|line| {
        let entry = line.split(|&byte| byte == b'#').next().unwrap_or_default();
        entry.split(u8::is_ascii_whitespace).any(|word| word.eq_ignore_ascii_case(name.as_bytes()))
    })
}
