//! The stack on top of HIP: IPv6, whose address is the HIT. Your own sockets go here.

use alloc::vec::Vec;
use core::net::Ipv6Addr;

use hip_wire::Instant;
use hip_wire::crypto::Random;
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::wire::{HardwareAddress, IpCidr};

use crate::board::debugger::HostRandom;
use crate::hip::Host;
use crate::http::Connection;
use crate::time;

/// Every HIT lies in 2001:20::/28 (RFC 7343).
const PREFIX_LEN: u8 = 28;
/// smoltcp has no backlog, so it refuses a caller while this many are being served.
const CONNECTIONS: usize = 4;

pub struct Overlay {
    interface: Interface,
    sockets: SocketSet<'static>,
    connections: [Connection; CONNECTIONS],
}

impl Overlay {
    #[inline(never)]
    pub fn new(host: &mut Host) -> Self {
        let (mut config, mut seed) = (Config::new(HardwareAddress::Ip), [0; 8]);
        HostRandom.fill(&mut seed);
        config.random_seed = u64::from_ne_bytes(seed);
        let mut interface = Interface::new(config, host, smoltcp::time::Instant::ZERO);
        let address = IpCidr::new(Ipv6Addr::from(host.hit()).into(), PREFIX_LEN);
        interface.update_ip_addrs(|all| all.extend([address]));

        let mut sockets = SocketSet::new(Vec::with_capacity(CONNECTIONS));
        let connections = core::array::from_fn(|_| Connection::new(&mut sockets));
        Self { interface, sockets, connections }
    }

    #[inline(never)]
    pub fn poll(&mut self, now: Instant, host: &mut Host) {
        self.interface.poll(time::to_smoltcp(now), host, &mut self.sockets);
        for connection in &mut self.connections {
            connection.serve(now, &mut self.sockets);
        }
    }

    pub fn deadline(&mut self, now: Instant) -> Option<Instant> {
        self.interface.poll_at(time::to_smoltcp(now), &self.sockets).map(time::from_smoltcp)
    }
}
