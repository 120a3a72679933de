//! The kernel's side: the rules and sets, the packets that it logs, and sending those on.

pub(crate) mod datagram;
pub(crate) mod filter;
pub(crate) mod links;
pub(crate) mod log;
pub(crate) mod resend;

mod rules;

/// The bit of the packet mark for what came from a client's bridge port, and for what we send on.
const MARK: u32 = 0x1000_0000;
