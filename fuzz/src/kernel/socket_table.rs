//! Stands in for hipd's module of this name: an application listens on each odd port, by IPv4.

use std::net::SocketAddr;

pub(crate) struct SocketTable;

#[derive(PartialEq, PartialOrd)]
pub(crate) enum Taker {
    Nobody,
    Listener,
}

impl SocketTable {
    pub(crate) fn taker(&mut self, _: u8, local: SocketAddr, _: SocketAddr) -> Taker {
        if local.is_ipv4() && local.port() % 2 == 1 { Taker::Listener } else { Taker::Nobody }
    }
}
