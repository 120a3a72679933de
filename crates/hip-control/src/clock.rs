//! CLOCK_BOOTTIME, which runs on through a suspend and never jumps with the date.

use std::time::Duration;

use hip_wire::Instant;

pub fn now() -> Instant {
    let since_boot =
        nix::time::ClockId::CLOCK_BOOTTIME.now().expect("Linux has had this clock since 2.6.39");
    Instant::ZERO + Duration::from(since_boot)
}

pub fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}
