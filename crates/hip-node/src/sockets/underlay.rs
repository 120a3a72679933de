//! The UDP sockets underneath, with portable calls alone.
//!
//! Each local address has its own socket. That tells where a datagram arrived, and lets us choose
//! its source, without each system's control messages.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::task::{Context, Poll};

use hip_wire::{Hit, Path, Source, Transport};
use socket2::SockRef;
use tokio::io::ReadBuf;
use tokio::net::UdpSocket;

const MAX_SOCKETS: usize = 64;
const SOCKET_BUFFER_LEN: usize = 2 << 20;
/// The stack's packets are small, and the system fragments those for which even this is wrong.
const ASSUMED_MTU: u16 = 1500;

pub(super) struct Underlay {
    /// The addresses to use, or none for all. An unspecified one stands for all of its version.
    listen: Vec<IpAddr>,
    port: u16,
    sockets: Vec<(IpAddr, UdpSocket)>,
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
        let mut underlay = Self { listen, port, sockets: Vec::new() };
        underlay.scan().map(|_| underlay)
    }

    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        self.sockets.iter().map(|(address, _)| *address).collect()
    }

    pub(super) fn port(&self) -> u16 {
        self.port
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
                match open(SocketAddr::new(address, self.port)) {
                    Ok(socket) => self.sockets.push((address, socket)),
                    Err(error) => tracing::debug!("cannot bind {address}: {error}"),
                }
            }
        }
        wanted.retain(|&address| self.socket_at(address).is_some());
        Ok(Addresses(wanted))
    }

    fn socket_at(&self, local: IpAddr) -> Option<&UdpSocket> {
        self.sockets.iter().find(|(address, _)| *address == local).map(|(_, socket)| socket)
    }

    pub(super) fn send(&self, path: Path, payload: &[u8]) -> io::Result<()> {
        let local = path.local.or_else(|| Addresses(self.addresses()).source(path.remote));
        let socket = local.and_then(|local| self.socket_at(local));
        let socket = socket.ok_or(io::ErrorKind::AddrNotAvailable)?;
        // tokio's `try_send_to` would fail until the runtime has polled a new socket.
        SockRef::from(socket).send_to(payload, &path.remote.into()).map(drop)
    }

    /// The sockets take turns. Gives `None` for an error, which concerns one datagram alone.
    pub(super) fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Option<(Path, usize)>> {
        let mut buffer = ReadBuf::new(buffer);
        for (index, (local, socket)) in self.sockets.iter().enumerate() {
            if let Poll::Ready(remote) = socket.poll_recv_from(cx, &mut buffer) {
                let path =
                    remote.ok().map(|remote| Path::new(Transport::Udp, Some(*local), remote));
                self.sockets.rotate_left(index + 1);
                return Poll::Ready(path.map(|path| (path, buffer.filled().len())));
            }
        }
        Poll::Pending
    }
}

fn open(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    // The system may grant less, or refuse.
    SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_LEN).ok();
    SockRef::from(&socket).set_send_buffer_size(SOCKET_BUFFER_LEN).ok();
    UdpSocket::from_std(socket)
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
}
