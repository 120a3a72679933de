//! What `doctor` can ask a peer's daemon through their tunnel.

use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Whether ESP passes in both directions.
    Echo,
    /// Whether it takes our packets to the network with this address and prefix length.
    Route(IpAddr, u8),
    /// Whether it is registered with the host that has this HIT, or that host with it.
    Registration(Ipv6Addr),
}

/// Each has its number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Yes = 1,
    No = 2,
    /// It has neither a lease nor `routes` for us in that IP version.
    NoSource = 3,
    /// Its `allow` opens nothing there.
    NotAllowed = 4,
    /// It has `forward` off for us.
    NotForUs = 5,
    /// Its kernel does not forward.
    NoForwarding = 6,
    /// Its firewall drops what it would forward.
    Filtered = 7,
}
