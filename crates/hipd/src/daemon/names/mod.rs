//! Names: those that we look up to find peers, and those that we answer for them.

mod hip_record;
mod lookup;
mod pins;
mod resolved;
mod resolver;

pub(super) use self::lookup::{BEFORE_EXCHANGE, Lookup, Lookups, WHILE_IN_USE};
pub(super) use self::pins::Unpinned;
pub(super) use self::resolver::Resolver;
