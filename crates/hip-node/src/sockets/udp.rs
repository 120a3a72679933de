//! Datagrams.

use std::sync::Arc;
use std::{fmt, io};

use hip_wire::Hit;
use tokio::sync::Notify;
use tokio::task::coop;

use super::stack::udp_packet;
use super::{Address, Shared, wait_for};

/// A UDP port at a node's HIT, from [`Node::udp`](crate::Node::udp). Its methods lose nothing if they
/// are cancelled, and several tasks may call them at once.
pub struct UdpSocket {
    shared: Arc<Shared>,
    local: Address,
    arrivals: Arc<Notify>,
}

impl UdpSocket {
    pub(super) fn bind(shared: Arc<Shared>, hit: Hit, port: u16) -> io::Result<Self> {
        let (port, arrivals) = shared.with(|stack| stack.bind(port))?;
        Ok(Self { shared, local: Address { hit, port }, arrivals })
    }

    /// Sends up to 1232 bytes, and starts an association if there is none.
    ///
    /// As with any UDP, success does not mean that they arrive. A base exchange that fails shows in
    /// [`Node::events`](crate::Node::events).
    pub async fn send_to(&self, payload: &[u8], to: Address) -> io::Result<()> {
        coop::consume_budget().await;
        let packet = udp_packet(self.local, to, payload)?;
        let send = || match self.shared.with(|stack| stack.send_datagram(&packet)) {
            Ok(false) => None,
            outcome => Some(outcome.map(drop)),
        };
        wait_for(&self.shared.has_sent, send).await
    }

    /// Waits for a datagram, and gives its length and its sender's authenticated HIT. What does not fit
    /// into `buffer` is discarded.
    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, Address)> {
        coop::consume_budget().await;
        let next = || self.shared.with(|stack| stack.next_datagram(self.local.port)).transpose();
        let (payload, from) = wait_for(&self.arrivals, next).await?;
        let len = payload.len().min(buffer.len());
        buffer[..len].copy_from_slice(&payload[..len]);
        Ok((len, from))
    }

    /// The port to which it is bound.
    pub fn port(&self) -> u16 {
        self.local.port
    }
}

impl Drop for UdpSocket {
    fn drop(&mut self) {
        self.shared.with(|stack| stack.unbind(self.local.port));
    }
}

impl fmt::Debug for UdpSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdpSocket").field("port", &self.local.port).finish()
    }
}
