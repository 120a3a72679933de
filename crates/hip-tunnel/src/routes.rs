//! Which peer each ordinary address lies behind.

use hip_wire::Hit;
use ipnet::IpNet;

/// A change to the table that says which peer each ordinary address lies behind.
#[derive(Clone, Copy, Debug)]
pub enum RouteChange {
    /// Puts a network behind a peer. [`Hit::NULL`] keeps it from the peers whose routes enclose it.
    Set(IpNet, Hit),
    /// Removes a network.
    Remove(IpNet),
    /// Sets the range of the aliases, which no tunnelled packet may use.
    Aliases(Option<IpNet>),
}
