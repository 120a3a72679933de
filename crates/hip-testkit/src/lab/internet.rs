//! A router between a gateway, a web host and a client, each with a default route.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};

use super::{Host, TIMEOUT, cable, wait_for};

pub const GATEWAY: [&str; 2] = ["198.51.100.2", "2001:db8:a::2"];
pub const WEB: [&str; 2] = ["203.0.113.2", "2001:db8:b::2"];
pub const CLIENT: [&str; 2] = ["192.168.1.2", "2001:db8:c::2"];

/// Each host has its addresses on `eth0`. The router's end in 1. No daemon runs yet.
pub struct Internet {
    pub router: Host,
    pub gateway: Host,
    pub web: Host,
    pub client: Host,
}

impl Default for Internet {
    fn default() -> Self {
        let router = Host::new("router");
        router.sysctl("ipv4/ip_forward", "1");
        router.sysctl("ipv6/conf/all/forwarding", "1");
        let [gateway, web, client] = [("gateway", GATEWAY), ("web", WEB), ("client", CLIENT)]
            .map(|(name, addresses)| attach(&router, name, addresses));
        Self { router, gateway, web, client }
    }
}

impl Internet {
    /// Starts the gateway, and the client with `top` before its peer and `keys` in it. Waits for the lease.
    pub fn connect(&mut self, top: &str, keys: &str) {
        self.gateway.start(&format!("{}{}", super::hotspot::POOL, self.client.as_peer(&[])));
        self.client.start(&format!("{top}\n{}{keys}", self.gateway.as_peer(&GATEWAY[..1])));
        self.lease();
    }

    pub fn lease(&self) -> [String; 2] {
        let lease = || self.client.status_of(&self.gateway)["leased_from"].clone();
        wait_for("the lease", || lease()[1].is_string());
        serde_json::from_value(lease()).unwrap()
    }
}

/// A new host behind `router`, on a link that has the host's name there. Its addresses end in 2.
pub fn attach(router: &Host, name: &str, addresses: [&str; 2]) -> Host {
    let host = Host::new(name);
    let first_hops = addresses.map(|address| format!("{}1", address.strip_suffix('2').unwrap()));
    let [own, far] = [addresses.map(String::from), first_hops.clone()]
        .map(|[v4, v6]| [format!("{v4}/24"), format!("{v6}/64")]);
    cable((&host, "eth0", &[&own[0], &own[1]]), (router, name, &[&far[0], &far[1]]));
    for hop in first_hops {
        host.sh(&format!("ip route add default via {hop}"));
        wait_for("the first hop", || host.reaches_address(&hop));
    }
    host
}

/// Sends a datagram, whether or not it can leave.
pub fn send_datagram(from: &Host, source: Option<&str>, to: &str) {
    let any = if to.contains(':') { "::" } else { "0.0.0.0" };
    from.enter(|| UdpSocket::bind((source.unwrap_or(any), 0)).unwrap().send_to(b"x", (to, 7)).ok());
}

/// Opens TCP to a listener on `to`, and returns both ends. A refusal must be told, so a timeout panics.
#[track_caller]
pub fn try_connect(from: &Host, to: &Host, address: &str) -> Option<[TcpStream; 2]> {
    let listener = to.enter(|| TcpListener::bind("[::]:0").unwrap());
    connect_to(from, &listener, address)
}

/// Like [`try_connect`], with a listener that the caller keeps.
#[track_caller]
pub fn connect_to(from: &Host, listener: &TcpListener, address: &str) -> Option<[TcpStream; 2]> {
    let target = SocketAddr::new(address.parse().unwrap(), listener.local_addr().unwrap().port());
    let near = from.enter(|| TcpStream::connect_timeout(&target, TIMEOUT));
    assert!(
        near.as_ref().err().is_none_or(|error| error.kind() != ErrorKind::TimedOut),
        "{target}"
    );
    Some([near.ok()?, listener.accept().unwrap().0])
}

/// The source that `to` sees in a new connection, or `None` if that is refused.
#[track_caller]
pub fn seen_as(from: &Host, to: &Host, address: &str) -> Option<String> {
    let source = |[_, far]: [TcpStream; 2]| -> IpAddr { far.peer_addr().unwrap().ip() };
    try_connect(from, to, address).map(|ends| source(ends).to_canonical().to_string())
}

/// Passes a byte from the first end to the second, and one back.
#[track_caller]
pub fn converse([mut first, mut second]: [&TcpStream; 2]) {
    for _ in 0..2 {
        second.set_read_timeout(Some(TIMEOUT)).unwrap();
        first.write_all(b"x").and_then(|()| second.read_exact(&mut [0])).unwrap();
        std::mem::swap(&mut first, &mut second);
    }
}
