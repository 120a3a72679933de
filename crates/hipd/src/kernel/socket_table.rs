//! Asking the kernel which socket would take a packet.

use std::io;
use std::net::SocketAddr;

use netlink_packet_core::NLM_F_ACK;
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_UDP, SockDiagMessage};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

use hip_linux::netlink::Netlink;
use hip_tunnel::SocketMatch;

const ANY_COOKIE: [u8; 8] = [0xff; 8];

pub(crate) struct SocketTable {
    netlink: Netlink,
    interface: u32,
}

impl SocketTable {
    /// For packets that come in by `interface`.
    pub(crate) fn open(interface: u32) -> io::Result<Self> {
        Ok(Self { netlink: Netlink::open(NETLINK_SOCK_DIAG)?, interface })
    }

    pub(crate) fn find(
        &mut self,
        protocol: u8,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> SocketMatch {
        // For UDP, Linux has always read the two ends the other way round.
        let (source, destination) =
            if protocol == IPPROTO_UDP { (remote, local) } else { (local, remote) };
        let request = SockDiagMessage::InetRequest(InetRequest {
            family: if local.is_ipv4() { AF_INET } else { AF_INET6 },
            protocol,
            extensions: ExtensionFlags::empty(),
            states: StateFlags::all(),
            socket_id: SocketId {
                source_port: source.port(),
                destination_port: destination.port(),
                source_address: source.ip(),
                destination_address: destination.ip(),
                interface_id: self.interface,
                cookie: ANY_COOKIE,
            },
        });
        match self.netlink.request([(request, NLM_F_ACK)]).as_deref() {
            Err(_) => SocketMatch::None,
            Ok([SockDiagMessage::InetResponse(socket)])
                if socket.header.socket_id.destination_port != 0 =>
            {
                SocketMatch::Connected
            }
            Ok(_) => SocketMatch::Listening,
        }
    }
}
