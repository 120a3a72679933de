//! The hosts and the ESP flows that the firewall tells apart.

use std::net::IpAddr;

use hip_wire::Hit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Party {
    pub hit: Hit,
    pub address: IpAddr,
    /// Whether it is on the clients' side, and so must be a subscriber.
    pub is_client: bool,
}

/// ESP in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub sender: Party,
    pub receiver: Party,
    pub spi: u32,
    /// Its client is no subscriber, so its rate is limited.
    pub is_enrolling: bool,
}
