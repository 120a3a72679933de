//! Hearing of changes to the network, or to nftables.

use std::io;

use hip_sys::Readable;
use libc::{
    RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_RULE, RTNLGRP_IPV6_IFADDR,
    RTNLGRP_IPV6_ROUTE, RTNLGRP_IPV6_RULE, RTNLGRP_LINK,
};
use netlink_sys::Socket;
use netlink_sys::protocols::{NETLINK_NETFILTER, NETLINK_ROUTE};

const NETWORK_GROUPS: [u32; 7] = [
    RTNLGRP_LINK,
    RTNLGRP_IPV4_IFADDR,
    RTNLGRP_IPV6_IFADDR,
    RTNLGRP_IPV4_ROUTE,
    RTNLGRP_IPV6_ROUTE,
    RTNLGRP_IPV4_RULE,
    RTNLGRP_IPV6_RULE,
];
const MESSAGES_PER_TURN: usize = 1024;

pub struct Monitor {
    socket: Socket,
    readable: Readable,
    /// The netlink port whose changes are no news.
    own_port: Option<u32>,
}

impl Monitor {
    /// Links, addresses, routes and rules.
    pub fn of_network() -> io::Result<Self> {
        Self::open(NETLINK_ROUTE, &NETWORK_GROUPS, None)
    }

    pub fn of_links() -> io::Result<Self> {
        Self::open(NETLINK_ROUTE, &[RTNLGRP_LINK], None)
    }

    pub fn of_nftables(own_port: u32) -> io::Result<Self> {
        Self::open(NETLINK_NETFILTER, &[libc::NFNLGRP_NFTABLES as u32], Some(own_port))
    }

    fn open(protocol: isize, groups: &[u32], own_port: Option<u32>) -> io::Result<Self> {
        let mut socket = Socket::new(protocol)?;
        socket.bind_auto()?;
        socket.set_non_blocking(true)?;
        groups.iter().try_for_each(|&group| socket.add_membership(group))?;
        Ok(Self { readable: Readable::new(&socket)?, socket, own_port })
    }

    /// Returns when anything has changed. We read the whole state afterwards, so the messages'
    /// contents do not matter, and neither does it that the kernel dropped some.
    pub async fn changed(&self) {
        let is_news = || {
            let mut header = [0; 16];
            self.socket.recv(&mut &mut header[..], 0)?;
            Ok(header.last_chunk().copied().map(u32::from_ne_bytes) != self.own_port)
        };
        while self.readable.read_with(is_news).await.is_ok_and(|is_news| !is_news) {}
        (0..MESSAGES_PER_TURN)
            .find(|_| is_news().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
    }
}
