//! The kernel's side: the rules and sets, the packets that it logs, and sending those on.

pub mod datagram;
pub(crate) mod filter;
pub(crate) mod links;
pub mod log;
pub(crate) mod resend;

mod rules;

/// Bits of the packet mark. Once a bridge has passed a frame up, nothing else says which port it came
/// from. The second is also on the packets that we have accepted. A packet with neither bit counts
/// as a client's.
const FROM_CLIENT: u32 = 0x1000_0000;
const TRUSTED: u32 = 0x2000_0000;
