//! Notifications of changes to the network, or to nftables.

use std::io;

use hip_syscalls::Readable;
use libc::{
    RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_RULE, RTNLGRP_IPV6_IFADDR,
    RTNLGRP_IPV6_ROUTE, RTNLGRP_IPV6_RULE, RTNLGRP_LINK,
};
use netlink_packet_core::NetlinkPayload;
use netlink_sys::Socket;
use netlink_sys::protocols::{NETLINK_NETFILTER, NETLINK_ROUTE};

use super::{Message, split};

const NETWORK_GROUPS: [u32; 9] = [
    RTNLGRP_LINK,
    RTNLGRP_IPV4_IFADDR,
    RTNLGRP_IPV6_IFADDR,
    RTNLGRP_IPV4_ROUTE,
    RTNLGRP_IPV6_ROUTE,
    RTNLGRP_IPV4_RULE,
    RTNLGRP_IPV6_RULE,
    libc::RTNLGRP_IPV4_NETCONF,
    libc::RTNLGRP_IPV6_NETCONF,
];
const MESSAGES_PER_TURN: usize = 1024;

pub struct Monitor {
    socket: Socket,
    readable: Readable,
    /// The only table of interest, and the netlink port whose changes to it are ignored.
    table: Option<(&'static str, u32)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notification {
    /// The kernel has dropped messages, so anything may have changed.
    Overflow,
    Change,
}

impl Monitor {
    /// Links, addresses, routes, rules, and the sysctls for forwarding and reverse paths.
    pub fn of_network() -> io::Result<Self> {
        Self::open(NETLINK_ROUTE, &NETWORK_GROUPS, None)
    }

    pub fn of_links() -> io::Result<Self> {
        Self::open(NETLINK_ROUTE, &[RTNLGRP_LINK], None)
    }

    pub fn of_table(name: &'static str, own_port: u32) -> io::Result<Self> {
        Self::open(NETLINK_NETFILTER, &[libc::NFNLGRP_NFTABLES as u32], Some((name, own_port)))
    }

    fn open(
        protocol: isize,
        groups: &[u32],
        table: Option<(&'static str, u32)>,
    ) -> io::Result<Self> {
        let mut socket = Socket::new(protocol)?;
        socket.bind_auto()?;
        socket.set_non_blocking(true)?;
        groups.iter().try_for_each(|&group| socket.add_membership(group))?;
        Ok(Self { readable: Readable::new(&socket)?, socket, table })
    }

    /// The caller reads the whole state afterwards, so what the messages say does not matter.
    pub async fn changed(&self) -> Notification {
        let mut notification = None;
        while notification.is_none() {
            notification = self
                .readable
                .read_with(|| self.receive())
                .await
                .unwrap_or(Some(Notification::Overflow));
        }
        let more = (0..MESSAGES_PER_TURN).map_while(|_| self.receive().ok());
        more.chain([notification]).flatten().max().unwrap_or(Notification::Overflow)
    }

    fn receive(&self) -> io::Result<Option<Notification>> {
        let (datagram, _) = self.socket.recv_from_full()?;
        let is_relevant = self.table.is_none_or(|(name, own_port)| {
            split::<Message>(&datagram).any(|message| {
                let NetlinkPayload::InnerMessage(inner) = message.payload else { return false };
                // Each kind of message has its table's name first.
                message.header.port_number != own_port
                    && inner.attributes.get(1).is_some_and(|table| table.to_text() == name)
            })
        });
        Ok(is_relevant.then_some(Notification::Change))
    }
}
