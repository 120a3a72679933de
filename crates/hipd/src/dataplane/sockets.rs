//! The UDP and raw sockets, for each local address and protocol.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Result, bail, ensure};
use hip_config::Config;
use hip_syscalls::{Outgoing, set_option};
use hip_tunnel::Egress;
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL, Path, Transmit, Transport};
use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, SOL_UDP};
use socket2::{Domain, Protocol, Type};

/// Holds a few milliseconds of traffic at several gigabits, while the thread is off the CPU.
const DATA_BUFFER_LEN: i32 = 4 << 20;
const MIN_REASSEMBLY_LEN: usize = 576;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Udp,
    Hip,
    Esp,
    Icmp,
}

pub(super) struct Socket {
    socket: socket2::Socket,
    kind: Kind,
    /// May be the unspecified address of its family.
    bound: IpAddr,
    relay_port: Option<u16>,
}

pub(crate) struct Sockets {
    sockets: Vec<Socket>,
    /// Where those of each relay port lie, and under `None` the others.
    places: HashMap<Option<u16>, Range<usize>>,
    port: u16,
    /// Whether to hand the kernel runs of UDP datagrams.
    has_gso: bool,
}

/// A data relay's ports, each with a socket for each local address.
pub(crate) struct RelaySockets(Vec<(u16, Vec<Socket>)>);

impl RelaySockets {
    /// Does without the ports that are taken.
    pub(crate) fn open(config: &Config) -> Result<Self> {
        let (mut opened, (first, last)) = (Vec::new(), config.relay_ports.clone().into_inner());
        for port in config.relay_ports.clone().filter(|&port| port != config.port) {
            let open = |address| Socket::open_udp(config, address, port, false).transpose();
            match local_addresses(config).into_iter().filter_map(open).collect::<io::Result<_>>() {
                Ok(sockets) => opened.push((port, sockets)),
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => {
                    bail!("cannot open the relay port {port}: {error}; narrow `relay_ports`")
                }
            }
        }
        ensure!(!opened.is_empty(), "each port from {first} to {last} is taken; set `relay_ports`");
        Ok(Self(opened))
    }

    pub(crate) fn ports(&self) -> Vec<u16> {
        self.0.iter().map(|&(port, _)| port).collect()
    }
}

fn local_addresses(config: &Config) -> Vec<IpAddr> {
    let everywhere = vec![Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    if config.listen.is_empty() { everywhere } else { config.listen.clone() }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Sockets {
    /// A set for each thread. What can be done without goes into `warnings`.
    pub(crate) fn open(
        config: &Config,
        threads: usize,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Self>> {
        // Alone at first, since a shared port would not show that another hipd has it.
        let alone = Self::open_one(config, false, warnings)?;
        if threads == 1 {
            return Ok(vec![alone]);
        }
        drop(alone);
        let open = |thread: usize| {
            let this = Self::open_one(config, true, &mut Vec::new())?;
            for socket in &this.sockets {
                match socket.kind {
                    Kind::Udp => hip_syscalls::steer_by_spi(socket, threads)?,
                    Kind::Esp => hip_syscalls::keep_spis(
                        socket,
                        socket.bound.is_ipv4(),
                        threads as u32 - 1,
                        thread as u32,
                    )?,
                    // The others only send on these: nothing ends in 1 under an empty mask.
                    Kind::Hip | Kind::Icmp if thread > 0 => {
                        hip_syscalls::keep_spis(socket, false, 0, 1)?
                    }
                    Kind::Hip | Kind::Icmp => {}
                }
            }
            Ok(this)
        };
        (0..threads).map(open).collect()
    }

    fn open_one(config: &Config, is_shared: bool, warnings: &mut Vec<String>) -> Result<Self> {
        let (port, has_gso) = (config.port, config.offload.udp);
        let mut this = Self { sockets: Vec::new(), places: HashMap::new(), port, has_gso };
        let mut raw_error = None;
        for address in local_addresses(config) {
            match Socket::open_udp(config, address, config.port, is_shared) {
                Ok(Some(udp)) => {
                    this.has_gso &= set_option(&udp, SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
                    this.sockets.push(udp);
                }
                Ok(None) => continue,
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
                match Socket::open(*kind, address, 0, false) {
                    Ok(raw) => this.sockets.push(raw),
                    Err(error) => raw_error = Some(error),
                }
            }
        }
        ensure!(!this.sockets.is_empty(), "the kernel has neither IPv4 nor IPv6");
        if let Some(error) = raw_error.filter(|_| config.raw_ip && config.interface.is_some()) {
            warnings.push(format!(
                "HIP over raw IP is off: {error}; give hipd CAP_NET_RAW, or set raw_ip = false"
            ));
        }
        this.places.insert(None, 0..this.sockets.len());
        Ok(this)
    }

    pub(super) fn add_relay(&mut self, relay: RelaySockets) {
        for (port, sockets) in relay.0 {
            let (start, relay_port) = (self.sockets.len(), Some(port));
            self.sockets.extend(sockets.into_iter().map(|socket| Socket { relay_port, ..socket }));
            self.places.insert(relay_port, start..self.sockets.len());
        }
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    pub(super) fn has_gso(&self) -> bool {
        self.has_gso
    }

    /// Returns whether it was on.
    pub(super) fn disable_gso(&mut self) -> bool {
        std::mem::take(&mut self.has_gso)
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
        let place = self.places.get(&path.relay_port).cloned().unwrap_or_default();
        self.sockets[place].iter().find(fits).ok_or(ErrorKind::AddrNotAvailable.into())
    }

    pub(super) fn send_control(&self, transmit: &Transmit, interface: u32) -> io::Result<()> {
        let kind = if transmit.path.transport == Transport::Udp { Kind::Udp } else { Kind::Hip };
        let egress = Egress { path: transmit.path, interface };
        if !transmit.may_fragment
            || egress.path.overhead() + transmit.payload.len() <= MIN_REASSEMBLY_LEN
        {
            return self.send_one(kind, egress, &transmit.payload);
        }
        // HIP has no other way to send a long R1 or I2 (RFC 7401 §5.1.3).
        let socket = self.find(kind, &egress.path)?;
        let sent = socket
            .allow_fragments(true)
            .and_then(|()| self.send_one(kind, egress, &transmit.payload));
        socket.allow_fragments(false).and(sent)
    }

    pub(super) fn send_one(
        &self,
        kind: Kind,
        Egress { path, interface }: Egress,
        payload: &[u8],
    ) -> io::Result<()> {
        let message = Outgoing {
            destination: path.remote,
            source: path.local,
            interface,
            traffic_class: 0,
            segment_len: None,
            payload,
        };
        hip_syscalls::send_batch(self.find(kind, &path)?, [message]).map(drop)
    }
}

impl Socket {
    pub(super) fn kind(&self) -> Kind {
        self.kind
    }

    pub(super) fn relay_port(&self) -> Option<u16> {
        self.relay_port
    }

    /// Without fragments, the kernel's own idea of the path MTU is ignored too: we keep ours.
    fn allow_fragments(&self, allow: bool) -> io::Result<()> {
        if self.bound.is_ipv4() {
            set_option(
                self,
                IPPROTO_IP,
                libc::IP_MTU_DISCOVER,
                if allow { libc::IP_PMTUDISC_DONT } else { libc::IP_PMTUDISC_PROBE },
            )
        } else {
            set_option(
                self,
                IPPROTO_IPV6,
                libc::IPV6_MTU_DISCOVER,
                if allow { libc::IPV6_PMTUDISC_DONT } else { libc::IPV6_PMTUDISC_PROBE },
            )
        }
    }

    /// `None` for an IP version that the kernel lacks and the config does not insist on.
    fn open_udp(
        config: &Config,
        address: IpAddr,
        port: u16,
        is_shared: bool,
    ) -> io::Result<Option<Self>> {
        let udp = match Self::open(Kind::Udp, address, port, is_shared) {
            Err(error)
                if config.listen.is_empty() && error.raw_os_error() == Some(libc::EAFNOSUPPORT) =>
            {
                return Ok(None);
            }
            udp => udp?,
        };
        // A kernel that does not know the option simply passes datagrams one by one.
        set_option(&udp, SOL_UDP, libc::UDP_GRO, config.offload.udp.into()).ok();
        Ok(Some(udp))
    }

    fn open(kind: Kind, address: IpAddr, port: u16, is_shared: bool) -> io::Result<Self> {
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
            set_option(&socket, IPPROTO_IP, libc::IP_RECVTOS, 1)?;
        } else {
            set_option(&socket, IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, 1)?;
            set_option(&socket, IPPROTO_IPV6, libc::IPV6_RECVTCLASS, 1)?;
        }
        if kind == Kind::Udp && address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        if kind == Kind::Icmp {
            pass_only_errors(&socket, address.is_ipv4())?;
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
        socket.set_reuse_port(is_shared)?;
        socket.bind(&local.into())?;
        let socket = Self { socket, kind, bound: address, relay_port: None };
        socket.allow_fragments(false).map(|()| socket)
    }
}

/// Keeps pings and neighbour discovery from waking us.
fn pass_only_errors(socket: &socket2::Socket, is_ipv4: bool) -> io::Result<()> {
    use etherparse::{icmpv4, icmpv6};

    const FILTER: i32 = 1;
    if is_ipv4 {
        let passed = 1 << icmpv4::TYPE_DEST_UNREACH | 1 << icmpv4::TYPE_PARAMETER_PROBLEM;
        return hip_syscalls::set_option_words(socket, libc::SOL_RAW, FILTER, &[!passed]);
    }
    let mut blocked = [u32::MAX; 8];
    blocked[0] = !(1 << icmpv6::TYPE_DST_UNREACH
        | 1 << icmpv6::TYPE_PACKET_TOO_BIG
        | 1 << icmpv6::TYPE_PARAMETER_PROBLEM);
    hip_syscalls::set_option_words(socket, libc::IPPROTO_ICMPV6, FILTER, &blocked)
}
