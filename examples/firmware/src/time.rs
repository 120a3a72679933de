//! Converts between hip-wire's time and smoltcp's. Both count from the board's start.

use hip_wire::Instant;
use smoltcp::time::Instant as SmoltcpInstant;

pub fn to_smoltcp(time: Instant) -> SmoltcpInstant {
    SmoltcpInstant::ZERO + (time - Instant::ZERO).into()
}

pub fn from_smoltcp(time: SmoltcpInstant) -> Instant {
    Instant::ZERO + (time - SmoltcpInstant::ZERO).into()
}
