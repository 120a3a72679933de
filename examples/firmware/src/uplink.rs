//! The stack beneath HIP: one UDP socket on Ethernet, with a fixed IPv4 address.

use alloc::vec;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddr};
use core::time::Duration;

use hip_wire::{Instant, UDP_PORT};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::socket::udp::{PacketBuffer, PacketMetadata, Socket};
use smoltcp::wire::IpCidr;

use crate::board::Ethernet;
use crate::time;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const PREFIX_LEN: u8 = 24;
const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// What an Ethernet frame holds after the IPv4 and UDP headers.
const MAX_PAYLOAD_LEN: usize = 1472;
/// Time for three requests, which smoltcp sends a second apart.
const ARP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Uplink {
    ethernet: Ethernet,
    interface: Interface,
    sockets: SocketSet<'static>,
    socket: SocketHandle,
    /// When the latest datagram is dropped, if it still waits for ARP.
    expiry: Instant,
}

impl Uplink {
    #[inline(never)]
    pub fn new(mut ethernet: Ethernet) -> Self {
        let config = Config::new(ethernet.address().into());
        let mut interface = Interface::new(config, &mut ethernet, smoltcp::time::Instant::ZERO);
        interface.update_ip_addrs(|all| all.extend([IpCidr::new(ADDRESS.into(), PREFIX_LEN)]));
        interface.routes_mut().add_default_ipv4_route(GATEWAY).ok();
        let mut sockets = SocketSet::new(Vec::with_capacity(1));
        Self { socket: sockets.add(bind()), ethernet, interface, sockets, expiry: Instant::ZERO }
    }

    pub fn ethernet(&self) -> &Ethernet {
        &self.ethernet
    }

    /// Takes at most one frame, and returns its datagram if that is for HIP's port.
    #[inline(never)]
    pub fn receive(&mut self, now: Instant) -> Option<(SocketAddr, Vec<u8>)> {
        if self.expiry <= now {
            self.drop_unsent();
        }
        let now = time::to_smoltcp(now);
        self.interface.poll_ingress_single(now, &mut self.ethernet, &mut self.sockets);
        self.interface.poll_egress(now, &mut self.ethernet, &mut self.sockets);
        let (payload, from) = self.socket().recv().ok()?;
        Some((from.endpoint.into(), payload.to_vec()))
    }

    #[inline(never)]
    pub fn send(&mut self, now: Instant, to: SocketAddr, payload: &[u8]) {
        // A peer may announce IPv6 addresses too.
        let SocketAddr::V4(to) = to else { return };
        self.drop_unsent();
        self.socket().send_slice(payload, to).ok();
        self.expiry = now + ARP_TIMEOUT;
        self.interface.poll_egress(time::to_smoltcp(now), &mut self.ethernet, &mut self.sockets);
    }

    pub fn deadline(&mut self, now: Instant) -> Option<Instant> {
        self.interface.poll_at(time::to_smoltcp(now), &self.sockets).map(time::from_smoltcp)
    }

    /// smoltcp keeps a datagram until ARP has found its next hop, and all later ones behind it. One
    /// I1 from an address that nobody has would silence the board for good.
    #[inline(never)]
    fn drop_unsent(&mut self) {
        if self.socket().send_queue() > 0 {
            self.sockets.remove(self.socket);
            self.socket = self.sockets.add(bind());
        }
    }

    fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.socket)
    }
}

/// A socket with room for one datagram in each direction.
fn bind() -> Socket<'static> {
    let buffer = || PacketBuffer::new(vec![PacketMetadata::EMPTY], vec![0; MAX_PAYLOAD_LEN]);
    let mut socket = Socket::new(buffer(), buffer());
    socket.bind(UDP_PORT).ok();
    socket
}
