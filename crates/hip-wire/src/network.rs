//! What an endpoint may know of its host's addresses and routes.

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use crate::{Hit, placeholder};

/// The host's addresses and routes, for [`Endpoint::set_network`](crate::Endpoint::set_network).
///
/// The endpoint asks when something has changed, never for each packet. Answers must not block.
pub trait Network: Send {
    /// The addresses to announce to peers, best first.
    fn addresses(&self) -> Vec<IpAddr>;

    /// The addresses from which we may choose to send to `remote`. Among those of equal preference,
    /// the routing table's own choice comes first.
    fn sources(&self, remote: SocketAddr) -> Vec<Source>;

    /// The MTU of the first hop from `local` to `remote`, or `None` if such a packet cannot leave.
    fn first_hop_mtu(&self, local: IpAddr, remote: SocketAddr) -> Option<u16>;

    /// Whether two of our addresses are on one interface, so that neither is a spare uplink for the other.
    fn is_same_uplink(&self, a: IpAddr, b: IpAddr) -> bool {
        a == b
    }
}

/// A local address, and how much its use is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    /// The address.
    pub address: IpAddr,
    /// Associations move to the highest preference that works.
    pub preference: i16,
}

impl Source {
    /// Makes a source.
    pub fn new(address: IpAddr, preference: i16) -> Self {
        Self { address, preference }
    }
}

/// Whether a peer may announce this address. A link-local one would not say on which link.
pub(crate) fn is_locator(address: IpAddr) -> bool {
    let is_special = match address {
        IpAddr::V4(v4) => v4.is_link_local() || matches!(v4.octets()[0], 0 | 240..),
        IpAddr::V6(v6) => {
            v6.is_unicast_link_local() || v6.is_unspecified() || placeholder::is_any(address)
        }
    };
    !is_special && !address.is_multicast() && !address.is_loopback() && !Hit::is_hit(address)
}

/// Whether a NAT may lie between this address and the Internet.
pub(crate) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let carrier_grade = matches!(v4.octets(), [100, 64..=127, ..]);
            let translated = matches!(v4.octets(), [192, 0, 0, 0..=7]);
            v4.is_private() || carrier_grade || translated
        }
        IpAddr::V6(v6) => v6.is_unique_local() || placeholder::is_any(address),
    }
}

/// Whether a host that reaches one of the addresses may well have no way to the other.
pub(crate) fn differ_in_scope(a: IpAddr, b: IpAddr) -> bool {
    (a.is_ipv4(), is_private(a)) != (b.is_ipv4(), is_private(b))
}
