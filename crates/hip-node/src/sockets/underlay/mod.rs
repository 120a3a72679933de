//! The UDP sockets underneath, with portable calls alone.
//!
//! Each local address has its own socket. That tells where a datagram arrived, and lets us choose
//! its source, without each system's control messages.

mod batches;
mod messages;
mod offload;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::task::{Context, Poll, ready};

use hip_wire::{Hit, Path, Source, Transport};

pub(super) use self::batches::Batches;
pub(super) use self::messages::MessageReader;
use self::offload::OffloadSocket;
use crate::nat64_prefix::Nat64Prefix;

const MAX_SOCKETS: usize = 64;
const MAX_READ_LEN: usize = 65_535;
/// The stack's packets are small, and the system fragments those for which even this is wrong.
const ASSUMED_MTU: u16 = 1500;

pub(crate) struct Underlay {
    /// The addresses to use, or none for all. An unspecified one stands for all of its version.
    listen: Vec<IpAddr>,
    port: u16,
    sockets: Vec<(IpAddr, OffloadSocket)>,
    nat64: Option<Nat64Prefix>,
}

/// Hands out the datagrams that arrive, one at a time.
pub(super) struct Reader {
    buffer: Vec<u8>,
    unread: Option<Unread>,
}

/// The datagrams of the last read that have not been taken. All but the last have one length.
struct Unread {
    path: Path,
    range: Range<usize>,
    segment_len: usize,
}

/// The addresses at which we have a socket.
pub(super) struct Addresses(Vec<IpAddr>);

/// Finds a free port for 0, or tells that the given one is not free.
pub(super) fn free_port(address: Option<IpAddr>, port: u16) -> io::Result<u16> {
    let address = SocketAddr::new(address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port);
    let explain = |error: io::Error| {
        io::Error::new(error.kind(), format!("cannot bind UDP {address}: {error}"))
    };
    Ok(std::net::UdpSocket::bind(address).map_err(explain)?.local_addr()?.port())
}

impl Underlay {
    pub(super) fn bind(listen: Vec<IpAddr>, port: u16) -> io::Result<Self> {
        let mut underlay = Self { listen, port, sockets: Vec::new(), nat64: None };
        underlay.scan().map(|_| underlay)
    }

    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        self.sockets.iter().map(|(address, _)| *address).collect()
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    pub(super) fn set_nat64_prefix(&mut self, prefix: Option<Nat64Prefix>) {
        self.nat64 = prefix;
    }

    /// Opens and closes sockets to match the host's addresses.
    pub(super) fn scan(&mut self) -> io::Result<Addresses> {
        let (wildcards, mut wanted): (Vec<IpAddr>, Vec<IpAddr>) =
            self.listen.iter().partition(|address| address.is_unspecified());
        if wanted.is_empty() || !wildcards.is_empty() {
            let is_wanted = |address: &IpAddr| {
                wildcards.is_empty() || wildcards.iter().any(|it| it.is_ipv4() == address.is_ipv4())
            };
            let interfaces = if_addrs::get_if_addrs()?.into_iter().filter(|it| !it.is_link_local());
            wanted.extend(interfaces.map(|it| it.ip()).filter(is_wanted));
        }
        wanted.retain(|&address| !Hit::is_hit(address));
        wanted.truncate(MAX_SOCKETS);
        self.sockets.retain(|(address, _)| wanted.contains(address));
        for &address in &wanted {
            if self.socket_at(address).is_none() {
                // An IPv6 address cannot be bound while it is tentative. The next scan tries again.
                match OffloadSocket::bind(SocketAddr::new(address, self.port)) {
                    Ok(socket) => self.sockets.push((address, socket)),
                    Err(error) => tracing::debug!("cannot bind {address}: {error}"),
                }
            }
        }
        wanted.retain(|&address| self.socket_at(address).is_some());
        Ok(Addresses(wanted))
    }

    fn socket_at(&self, local: IpAddr) -> Option<&OffloadSocket> {
        self.sockets.iter().find(|(address, _)| *address == local).map(|(_, socket)| socket)
    }

    fn send(&self, path: Path, contents: &[u8], segment_len: usize) -> io::Result<()> {
        let path = self.nat64.map_or(path, |prefix| prefix.outgoing(path));
        let local = path.local.or_else(|| Addresses(self.addresses()).source(path.remote));
        let socket = local.and_then(|local| self.socket_at(local));
        let socket = socket.ok_or(io::ErrorKind::AddrNotAvailable)?;
        socket.send(path.remote, contents, segment_len)
    }

    /// The sockets take turns.
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<Option<Unread>> {
        for (index, &(local, ref socket)) in self.sockets.iter().enumerate() {
            if let Poll::Ready(outcome) = socket.poll_receive(cx, buffer) {
                self.sockets.rotate_left(index + 1);
                // Such a source would pass for one of our WebSockets.
                let meta =
                    outcome.ok().filter(|meta| !hip_wire::placeholder::is_any(meta.addr.ip()));
                return Poll::Ready(meta.map(|meta| {
                    let path = Path::new(Transport::Udp, Some(local), meta.addr);
                    Unread {
                        path: self.nat64.map_or(path, |prefix| prefix.incoming(path)),
                        range: 0..meta.len,
                        segment_len: meta.stride.max(1),
                    }
                }));
            }
        }
        Poll::Pending
    }
}

impl Reader {
    pub(super) fn new() -> Self {
        Self { buffer: vec![0; MAX_READ_LEN], unread: None }
    }

    /// The next datagram. Gives `None` for an error, which concerns one datagram alone.
    pub(super) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        underlay: &mut Underlay,
    ) -> Poll<Option<(Path, &mut [u8])>> {
        if self.unread.as_ref().is_none_or(|unread| unread.range.is_empty()) {
            self.unread = ready!(underlay.poll_read(cx, &mut self.buffer));
        }
        Poll::Ready(self.unread.as_mut().and_then(|Unread { path, range, segment_len }| {
            let start = range.start;
            range.start = range.end.min(start + *segment_len);
            Some((*path, self.buffer.get_mut(start..range.start)?))
        }))
    }
}

/// The source that a datagram would have. Connecting asks the routing table, and sends nothing.
fn route(local: IpAddr, remote: SocketAddr) -> Option<IpAddr> {
    let socket = std::net::UdpSocket::bind((local, 0)).ok()?;
    socket.connect(remote).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

impl Addresses {
    fn source(&self, remote: SocketAddr) -> Option<IpAddr> {
        let any: IpAddr = if remote.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let chosen = route(any, remote)?;
        let mut others =
            self.0.iter().copied().filter(|it| it.is_loopback() == chosen.is_loopback());
        let usable = |&local: &IpAddr| route(local, remote).is_some();
        self.0.contains(&chosen).then_some(chosen).or_else(|| others.find(usable))
    }
}

impl hip_wire::Network for Addresses {
    fn addresses(&self) -> Vec<IpAddr> {
        self.0.clone()
    }

    fn sources(&self, remote: SocketAddr) -> Vec<Source> {
        self.source(remote).map(|address| Source::new(address, 0)).into_iter().collect()
    }

    fn first_hop_mtu(&self, local: IpAddr, remote: SocketAddr) -> Option<u16> {
        (self.0.contains(&local) && route(local, remote).is_some()).then_some(ASSUMED_MTU)
    }

    /// The routing table chooses the uplink, so there is none to spare.
    fn is_same_uplink(&self, _: IpAddr, _: IpAddr) -> bool {
        true
    }
}
