//! The two ways by which we may reach one relay: UDP and a WebSocket.
//!
//! A peer names its relay by the address at which it reaches it. That is of no use to us if either host
//! is on a WebSocket, so we try our own way to what may be the same relay.

use core::net::{IpAddr, SocketAddr};

use crate::network::differ_in_scope;
use crate::placeholder::{self, PEERS_RELAY};

#[derive(Default)]
pub(super) struct Ways {
    /// Where it last answered over UDP, and the WebSocket in which it last did.
    udp: Option<SocketAddr>,
    websocket: Option<IpAddr>,
}

impl Ways {
    pub(super) fn record(&mut self, in_use: SocketAddr) {
        if placeholder::is_server(in_use.ip()) {
            self.websocket = Some(in_use.ip());
        } else {
            self.udp = Some(in_use);
        }
    }

    /// Whether it may be among the relays that a peer has `named`, though not at the address `in_use`.
    pub(super) fn may_be_among(&self, in_use: SocketAddr, named: &[SocketAddr]) -> bool {
        let may_be = |named: &SocketAddr| {
            self.udp.is_none_or(|udp| udp == *named || differ_in_scope(udp.ip(), named.ip()))
        };
        named.iter().any(|named| {
            named.ip() == PEERS_RELAY || (placeholder::is_server(in_use.ip()) && may_be(named))
        })
    }

    /// Whether this is its WebSocket, and we have gone from there to the address `in_use`.
    pub(super) fn has_left(&self, in_use: SocketAddr, address: IpAddr) -> bool {
        self.websocket == Some(address) && in_use.ip() != address
    }
}
