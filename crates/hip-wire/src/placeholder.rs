//! Addresses that stand for the ends of WebSockets.
//!
//! To the endpoint, a WebSocket is a UDP path over the least preferred uplink. So the usual steps of
//! mobility move an association there and back. The addresses are from the discard prefix 100::/64
//! (RFC 6666), so a peer that is told one can do no harm with it.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

const PREFIX: u64 = 0x0100 << 48;
/// The byte after the prefix.
const SERVER: u64 = 1 << 56;
const CLIENT: u64 = 2 << 56;
const KIND_MASK: u64 = 0xff << 56;

/// Our own end of every WebSocket.
pub const LOCAL: IpAddr = address(1);
/// A peer's relay that the peer reaches by a WebSocket, and so cannot name for us.
pub(crate) const PEERS_RELAY: IpAddr = address(2);
/// The HIP port at the other end. A server's relay ports keep their numbers.
pub const PORT: u16 = 1;
/// How many serial numbers there are for clients.
pub const CLIENT_SERIALS: u32 = 1 << 24;

const fn address(low: u64) -> IpAddr {
    IpAddr::V6(Ipv6Addr::from_bits((PREFIX as u128) << 64 | low as u128))
}

#[inline]
fn low_bits(address: IpAddr) -> Option<u64> {
    let IpAddr::V6(v6) = address else { return None };
    let bits = v6.to_bits();
    (cfg!(feature = "traversal") && (bits >> 64) as u64 == PREFIX).then_some(bits as u64)
}

/// A server, as its client sees it.
pub fn server(id: u64) -> SocketAddr {
    SocketAddr::new(address(SERVER | id & !KIND_MASK), PORT)
}

/// One connection of a client, as the server sees it. The limits for each source apply to `source`.
pub fn client(source: impl Into<Ipv4Addr>, serial: u32) -> SocketAddr {
    let source = u64::from(source.into().to_bits());
    SocketAddr::new(address(CLIENT | source << 24 | u64::from(serial % CLIENT_SERIALS)), PORT)
}

/// Whether it is a placeholder of any kind.
#[inline]
pub fn is_any(address: IpAddr) -> bool {
    low_bits(address).is_some()
}

/// Whether it is from [`server`].
#[inline]
pub fn is_server(address: IpAddr) -> bool {
    low_bits(address).is_some_and(|low| low & KIND_MASK == SERVER)
}

/// Whether one of our own WebSockets may lead there.
pub(crate) fn is_reachable(address: IpAddr) -> bool {
    low_bits(address).is_some_and(|low| [SERVER, CLIENT].contains(&(low & KIND_MASK)))
}

/// The source of a [`client`], and any other address as it is.
pub fn source_of(address: IpAddr) -> IpAddr {
    let client = low_bits(address).filter(|low| low & KIND_MASK == CLIENT);
    client.map_or(address, |low| Ipv4Addr::from_bits((low >> 24) as u32).into())
}
