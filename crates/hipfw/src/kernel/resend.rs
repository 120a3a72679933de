//! Sending on the packets that have passed.

use std::io;
use std::net::SocketAddr;

use hip_tunnel::ip::fragment;
use socket2::{Domain, Socket, Type};

use super::TRUSTED;
use super::datagram::Datagram;
use super::log::Bridged;
use crate::Accepted;

/// What nearly every path carries.
const FRAGMENT_LEN: usize = 1280;

pub(crate) struct Resender {
    ipv4: Socket,
    /// The kernel may lack these two, and then has no such packets either.
    ipv6: Option<Socket>,
    link: Option<Socket>,
    fragment_id: u32,
}

impl Resender {
    pub(crate) fn open() -> io::Result<Self> {
        let open = |domain, protocol: i32| {
            let socket = Socket::new(domain, Type::RAW.nonblocking(), Some(protocol.into()))?;
            socket.set_mark(TRUSTED).map(|()| socket)
        };
        Ok(Self {
            ipv4: open(Domain::IPV4, libc::IPPROTO_RAW)?,
            ipv6: open(Domain::IPV6, libc::IPPROTO_RAW).ok(),
            link: open(Domain::PACKET, 0).ok(),
            fragment_id: 0,
        })
    }

    pub(crate) fn send(
        &mut self,
        datagram: &Datagram,
        accepted: Accepted,
        bridged: Option<&Bridged>,
    ) -> io::Result<()> {
        self.fragment_id = self.fragment_id.wrapping_add(1);
        let may_fragment = !accepted.is_probe;
        let whole =
            datagram.with(accepted.packet, may_fragment).ok_or(io::ErrorKind::InvalidData)?;
        let send = |packet: &[u8]| {
            let destination = SocketAddr::new(datagram.addresses[1], 0);
            let missing = || io::Error::from(io::ErrorKind::Unsupported);
            if let Some(Bridged { port, header }) = bridged {
                return hip_syscalls::send_frame(
                    self.link.as_ref().ok_or_else(missing)?,
                    *port,
                    &[header, packet].concat(),
                );
            }
            let socket = if destination.is_ipv4() {
                &self.ipv4
            } else {
                self.ipv6.as_ref().ok_or_else(missing)?
            };
            socket.send_to(packet, &destination.into()).map(drop)
        };
        if !datagram.was_fragmented {
            match send(&whole) {
                Err(error) if may_fragment && error.raw_os_error() == Some(libc::EMSGSIZE) => {}
                outcome => return outcome,
            }
        }
        let fragments = fragment::split_packet(&whole, FRAGMENT_LEN, self.fragment_id);
        fragments.ok_or(io::ErrorKind::InvalidData)?.iter().try_for_each(|fragment| send(fragment))
    }
}
