//! Serving `NAME.hip` to this host's programs.

mod resolved;
mod server;

pub(crate) use self::resolved::Announcer;
pub(crate) use self::server::{Server, address};
