//! The two ways by which we may reach one relay: UDP and a WebSocket.
//!
//! A peer names its relay by the address at which it reaches it. That is of no use to us if either host
//! is on a WebSocket, so we try our own way to what may be the same relay.

use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use crate::Instant;
use crate::network::differ_in_scope;
use crate::placeholder::{self, PEERS_RELAY};

const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Ways {
    /// Where it last answered over UDP, and the WebSocket in which it last did.
    udp: Option<SocketAddr>,
    websocket: Option<IpAddr>,
    /// `None` if it has no WebSocket address.
    next_check: Option<Instant>,
}

impl Ways {
    pub(super) fn configure(&mut self, addresses: &[SocketAddr]) {
        let has_websocket = addresses.iter().any(|address| placeholder::is_server(address.ip()));
        self.next_check = has_websocket.then(|| self.next_check.unwrap_or(Instant::ZERO));
    }

    /// Whether to check now that the way `in_use` still works, since there is a WebSocket to move to.
    pub(super) fn allows_check(&mut self, now: Instant, in_use: SocketAddr) -> bool {
        let is_due = |at: &&mut Instant| **at <= now && !placeholder::is_server(in_use.ip());
        self.next_check.as_mut().filter(is_due).map(|at| *at = now + MIN_CHECK_INTERVAL).is_some()
    }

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
