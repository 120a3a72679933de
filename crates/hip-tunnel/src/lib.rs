//! The data path of the Host Identity Protocol, without I/O.

#![forbid(unsafe_code)]

extern crate alloc;

#[doc(hidden)]
pub mod ip;

mod address;
mod alias;
mod counters;
mod policy;
mod prefix_map;
mod rejection;
mod routes;
mod rule;

pub use address::{OwnHits, is_ordinary, parse_network};
pub use alias::AliasTable;
pub use counters::{Counters, Drops, Report, Traffic};
pub use policy::{Policy, RuleSet, Rules, Zone};
pub use prefix_map::PrefixMap;
pub use rejection::Rejection;
#[doc(hidden)]
pub use rejection::ipv4_unreachable;
pub use routes::RouteChange;
pub use rule::{AllowRule, Destination, Ports};
