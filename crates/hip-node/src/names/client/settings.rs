//! What resolv.conf says. It is read for each lookup, since a mobile host's changes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use hip_wire::Hit;
use resolv_conf::{Config, ScopedIp};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

use crate::names::Route;

const PORT: u16 = 53;
/// RFC 1035 §2.3.4, as text.
const MAX_NAME_LEN: usize = 253;
/// These four are the C library's limits.
const MAX_SERVERS: usize = 3;
const MAX_SEARCH_DOMAINS: usize = 6;
const MAX_TIMEOUT_SECONDS: u32 = 30;
const MAX_ATTEMPTS: u32 = 5;
const RESOLVED_STUBS: [Ipv4Addr; 2] = [Ipv4Addr::new(127, 0, 0, 53), Ipv4Addr::new(127, 0, 0, 54)];
const RESOLVED_UPSTREAM: &str = "/run/systemd/resolve/resolv.conf";

#[derive(Clone, Copy)]
pub(super) struct Server {
    pub(super) address: SocketAddr,
    pub(super) route: Route,
}

impl Server {
    pub(super) fn open(self, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(self.address), kind, None)?;
        socket.set_nonblocking(true)?;
        if let Route::Bypass(bypass) = self.route {
            (bypass.mark_socket)(&socket)?;
        }
        Ok(socket)
    }

    /// The kernel picks the port at random (RFC 5452 §9.2).
    pub(super) fn connect_udp(self) -> io::Result<UdpSocket> {
        let socket = self.open(Type::DGRAM)?;
        socket.connect(&self.address.into())?;
        UdpSocket::from_std(socket.into())
    }
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) servers: Vec<Server>,
    pub(super) timeout: Duration,
    pub(super) attempts: u32,
    search: Vec<String>,
    ndots: usize,
}

impl Settings {
    pub(super) fn read(route: Route) -> Self {
        let config = parse("/etc/resolv.conf");
        let mut listed: Vec<_> = addresses(&config).take(MAX_SERVERS).collect();
        if listed.is_empty() {
            listed.push((Ipv4Addr::LOCALHOST, PORT).into());
        }
        let outside =
            if matches!(route, Route::Bypass(_)) { upstream(&listed) } else { Vec::new() };
        let outside = outside.into_iter().map(|address| Server { address, route });
        // These come last, and serve a host whose only name server lies in a tunnel that is up.
        let ordinary = listed.into_iter().map(|address| Server { address, route: Route::Ordinary });
        Self {
            servers: outside.chain(ordinary).collect(),
            timeout: Duration::from_secs(config.timeout.clamp(1, MAX_TIMEOUT_SECONDS).into()),
            attempts: config.attempts.clamp(1, MAX_ATTEMPTS),
            search: config.get_last_search_or_domain().take(MAX_SEARCH_DOMAINS).cloned().collect(),
            ndots: config.ndots as usize,
        }
    }

    pub(super) fn with_servers(&self, addresses: Vec<IpAddr>, route: Route) -> Self {
        let addresses: Vec<_> = addresses.into_iter().map(|ip| (ip, PORT).into()).collect();
        let servers = upstream(&addresses).into_iter().map(|address| Server { address, route });
        Self { servers: servers.collect(), ..self.clone() }
    }

    /// The full names that `name` may stand for, in the order of resolv.conf(5).
    pub(super) fn candidates(&self, name: &str) -> Vec<String> {
        let with_domain = |domain| format!("{name}.{domain}").trim_end_matches('.').to_owned();
        let mut names: Vec<_> = self.search.iter().map(with_domain).collect();
        let place = if name.matches('.').count() >= self.ndots { 0 } else { names.len() };
        names.insert(place, name.to_owned());
        names.retain(|name| name.len() <= MAX_NAME_LEN);
        names
    }
}

/// The servers on other hosts. One on this host would forward our query without the mark.
fn upstream(listed: &[SocketAddr]) -> Vec<SocketAddr> {
    let mut servers = listed.to_vec();
    if listed.iter().any(|server| RESOLVED_STUBS.iter().any(|&stub| server.ip() == stub)) {
        servers.extend(addresses(&parse(RESOLVED_UPSTREAM)));
    }
    servers.retain(|server| !server.ip().is_loopback() && !Hit::is_hit(server.ip()));
    servers.truncate(MAX_SERVERS);
    servers
}

fn parse(path: &str) -> Config {
    Config::parse_with_errors(&std::fs::read(path).unwrap_or_default()).0
}

fn addresses(config: &Config) -> impl Iterator<Item = SocketAddr> {
    #[cfg(not(unix))]
    let index = |zone: &str| zone.parse().ok();
    #[cfg(unix)]
    let index = |zone: &str| zone.parse().or_else(|_| nix::net::if_::if_nametoindex(zone)).ok();
    config.nameservers.iter().map(move |server| match server {
        ScopedIp::V4(address) => (*address, PORT).into(),
        ScopedIp::V6(address, zone) => {
            let scope = zone.as_deref().and_then(index).unwrap_or(0);
            SocketAddrV6::new(*address, PORT, 0, scope).into()
        }
    })
}
