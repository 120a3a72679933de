//! The UDP and raw sockets, for each local address and protocol.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Result, bail, ensure};
use hip_control::config::Config;
use hip_sys::{Outgoing, set_option};
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL, Path, Transmit, Transport};
use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, SOL_UDP};
use socket2::{Domain, Protocol, Type};

use super::icmp;

/// Holds a few milliseconds of traffic at several gigabits, while the thread is off the CPU.
const DATA_BUFFER_LEN: i32 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Udp,
    Hip,
    Esp,
    Icmp,
}

pub(super) struct Socket {
    socket: socket2::Socket,
    pub(super) kind: Kind,
    /// May be the unspecified address of its family.
    pub(super) bound: IpAddr,
}

pub(crate) struct Sockets {
    sockets: Vec<Socket>,
    pub(super) port: u16,
    /// Whether to hand the kernel runs of UDP datagrams.
    pub(super) segments_udp: bool,
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Sockets {
    /// What can be done without goes into `warnings`.
    pub(crate) fn open(config: &Config, warnings: &mut Vec<String>) -> Result<Self> {
        let everywhere = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        let mut this =
            Self { sockets: Vec::new(), port: config.port, segments_udp: config.offload.udp };
        let mut raw_error = None;
        for &address in if config.listen.is_empty() { &everywhere[..] } else { &config.listen } {
            match Socket::open(Kind::Udp, address, config.port) {
                Ok(udp) => {
                    // A kernel that knows neither option simply passes datagrams one by one.
                    this.segments_udp &= set_option(&udp, SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
                    set_option(&udp, SOL_UDP, libc::UDP_GRO, config.offload.udp.into()).ok();
                    this.sockets.push(udp);
                }
                Err(error)
                    if config.listen.is_empty()
                        && error.raw_os_error() == Some(libc::EAFNOSUPPORT) =>
                {
                    continue;
                }
                Err(error) => {
                    let remedy = match error.kind() {
                        ErrorKind::AddrInUse => {
                            "; stop the program that has it, perhaps another hipd, or set `port`"
                        }
                        ErrorKind::PermissionDenied => {
                            "; ports below 1024 need CAP_NET_BIND_SERVICE"
                        }
                        _ => "",
                    };
                    bail!(
                        "cannot listen on UDP {}: {error}{remedy}",
                        SocketAddr::new(address, config.port)
                    );
                }
            }
            for kind in
                if config.raw_ip { &[Kind::Icmp, Kind::Hip, Kind::Esp][..] } else { &[Kind::Icmp] }
            {
                match Socket::open(*kind, address, 0) {
                    Ok(raw) => this.sockets.push(raw),
                    Err(error) => raw_error = Some(error),
                }
            }
        }
        ensure!(!this.sockets.is_empty(), "the kernel has neither IPv4 nor IPv6");
        if let Some(error) = raw_error.filter(|_| config.raw_ip) {
            warnings.push(format!(
                "HIP over raw IP is off: {error}; give hipd CAP_NET_RAW, or set raw_ip = false"
            ));
        }
        Ok(this)
    }

    pub(super) fn all(&self) -> &[Socket] {
        &self.sockets
    }

    /// The socket from which a packet of this kind can take this path.
    pub(super) fn find(&self, kind: Kind, path: &Path) -> io::Result<&Socket> {
        let fits = |socket: &&Socket| {
            let has_address = socket.bound.is_unspecified()
                || path.local.is_none_or(|local| local == socket.bound);
            socket.kind == kind && socket.bound.is_ipv4() == path.remote.is_ipv4() && has_address
        };
        self.sockets.iter().find(fits).ok_or(ErrorKind::AddrNotAvailable.into())
    }

    pub(super) fn send_control(&self, mut transmit: Transmit) -> io::Result<()> {
        let kind = if transmit.path.transport == Transport::Udp { Kind::Udp } else { Kind::Hip };
        if transmit.path.local.is_none() {
            let routed = Path::new(
                transmit.path.transport,
                Some(route_source(transmit.path.remote)?),
                transmit.path.remote,
            );
            // `listen` may rule out the address that the routing table prefers.
            let source = match self.find(kind, &routed) {
                Ok(_) => routed.local,
                Err(_) => Some(self.find(kind, &transmit.path)?.bound),
            };
            source.into_iter().for_each(|source| transmit.set_source(source));
        }
        self.send_one(kind, &transmit.path, &transmit.payload)
    }

    pub(super) fn send_one(&self, kind: Kind, path: &Path, payload: &[u8]) -> io::Result<()> {
        let message = Outgoing {
            destination: path.remote,
            source: path.local,
            traffic_class: 0,
            segment_len: None,
            payload,
        };
        hip_sys::send_batch(self.find(kind, path)?, [message]).map(drop)
    }
}

/// The source address that the routing table gives for a destination. Nothing is sent.
pub(crate) fn route_source(mut remote: SocketAddr) -> io::Result<IpAddr> {
    let any: IpAddr =
        if remote.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let probe = UdpSocket::bind((any, 0))?;
    remote.set_port(remote.port().max(1));
    probe.connect(remote)?;
    let source = probe.local_addr()?.ip();
    // The kernel picks the HIT when the uplink has no global IPv6 address.
    if hip_wire::Hit::is_hit(source) {
        Err(ErrorKind::NetworkUnreachable.into())
    } else {
        Ok(source)
    }
}

impl Socket {
    fn open(kind: Kind, address: IpAddr, port: u16) -> io::Result<Self> {
        let local = SocketAddr::new(address, port);
        let (socket_type, protocol) = match kind {
            Kind::Udp => (Type::DGRAM, Protocol::UDP),
            Kind::Hip => (Type::RAW, i32::from(HIP_PROTOCOL).into()),
            Kind::Esp => (Type::RAW, i32::from(ESP_PROTOCOL).into()),
            Kind::Icmp => {
                (Type::RAW, if address.is_ipv4() { Protocol::ICMPV4 } else { Protocol::ICMPV6 })
            }
        };
        let socket = socket2::Socket::new(Domain::for_address(local), socket_type, Some(protocol))?;
        if address.is_ipv4() {
            set_option(&socket, IPPROTO_IP, libc::IP_PKTINFO, 1)?;
        } else {
            set_option(&socket, IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, 1)?;
        }
        if kind == Kind::Udp && address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        if kind == Kind::Icmp {
            icmp::pass_only_errors(&socket, address.is_ipv4())?;
        }
        if matches!(kind, Kind::Udp | Kind::Esp) {
            for (forced, plain) in
                [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)]
            {
                set_option(&socket, SOL_SOCKET, forced, DATA_BUFFER_LEN)
                    .or_else(|_| set_option(&socket, SOL_SOCKET, plain, DATA_BUFFER_LEN))?;
            }
        }
        // An address in `listen` may come up later than we do.
        if !address.is_unspecified() {
            if address.is_ipv4() {
                socket.set_freebind_v4(true)
            } else {
                socket.set_freebind_v6(true)
            }?;
        }
        socket.bind(&local.into())?;
        Ok(Self { socket, kind, bound: address })
    }
}
