//! Router advertisements, which may name a NAT64's prefix. The kernel does not keep that.

use std::io::{self, IoSliceMut};
use std::net::{Ipv6Addr, SocketAddrV6};
use std::os::fd::AsRawFd;

use hip_syscalls::Readable;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrIn6, recvmsg};
use socket2::{Domain, Protocol, Socket, Type};

/// RFC 4861 §4.1, §4.2. The kernel fills in the checksum.
const SOLICITATION: [u8; 8] = [133, 0, 0, 0, 0, 0, 0, 0];
const ADVERTISEMENT: usize = 134;
const ALL_ROUTERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2);
/// Only a packet that has passed no router arrives with it.
const HOP_LIMIT: i32 = 255;
const MAX_MESSAGE_LEN: usize = 1500;
const ICMP6_FILTER: i32 = 1;

pub(crate) struct Routers {
    socket: Socket,
    readable: Readable,
    /// The link whose routers we hear.
    interface: Option<u32>,
}

impl Routers {
    /// Needs CAP_NET_RAW. It hears nothing until the first solicitation.
    pub(crate) fn open() -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV6, Type::RAW.nonblocking(), Some(Protocol::ICMPV6))?;
        socket.set_multicast_hops_v6(HOP_LIMIT as u32)?;
        socket.set_multicast_loop_v6(false)?;
        hip_syscalls::set_option(&socket, libc::IPPROTO_IPV6, libc::IPV6_RECVHOPLIMIT, 1)?;
        let mut this = Self { readable: Readable::new(&socket)?, socket, interface: None };
        this.solicit(None).map(|()| this)
    }

    /// Asks the routers on this link, and hears only them from now on.
    pub(crate) fn solicit(&mut self, interface: Option<u32>) -> io::Result<()> {
        self.interface = interface;
        let mut blocked = [u32::MAX; 8];
        blocked[ADVERTISEMENT / 32] ^= u32::from(interface.is_some()) << (ADVERTISEMENT % 32);
        hip_syscalls::set_option_words(&self.socket, libc::IPPROTO_ICMPV6, ICMP6_FILTER, &blocked)?;
        let Some(interface) = interface else { return Ok(()) };
        let routers = SocketAddrV6::new(ALL_ROUTERS, 0, 0, interface);
        self.socket.send_to(&SOLICITATION, &routers.into()).map(drop)
    }

    /// The next message, or `None` for one that is not from a router on our link (RFC 4861 §6.1.2).
    pub(crate) async fn receive(&self) -> Option<Vec<u8>> {
        self.readable.read_with(|| self.try_receive()).await.ok()?
    }

    fn try_receive(&self) -> io::Result<Option<Vec<u8>>> {
        let (mut buffer, mut control) = ([0; MAX_MESSAGE_LEN], nix::cmsg_space!(libc::c_int));
        let (fd, mut parts) = (self.socket.as_raw_fd(), [IoSliceMut::new(&mut buffer)]);
        let message =
            recvmsg::<SockaddrIn6>(fd, &mut parts, Some(&mut control), MsgFlags::empty())?;
        let is_on_link = message.address.is_some_and(|sender| {
            sender.ip().is_unicast_link_local() && Some(sender.scope_id()) == self.interface
        });
        let is_valid = is_on_link
            && message.cmsgs()?.any(|it| it == ControlMessageOwned::Ipv6HopLimit(HOP_LIMIT));
        let len = message.bytes;
        Ok(buffer.get(..len).filter(|_| is_valid).map(Vec::from))
    }
}
