//! CLOCK_BOOTTIME, which runs on through a suspend and never jumps with the date.

use std::cell::Cell;
use std::time::Duration;

use hip_wire::Instant;
use nix::time::ClockId;

#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
/// On macOS, this is the one that runs on.
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

thread_local! {
    static SKIPPED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub fn now() -> Instant {
    let since_boot = CLOCK.now().expect("the system has this clock");
    Instant::ZERO + Duration::from(since_boot) + SKIPPED.get()
}

/// Puts this thread's clock forward. This is for tests of long timeouts.
#[doc(hidden)]
pub fn skip(span: Duration) {
    SKIPPED.set(SKIPPED.get() + span);
}

pub fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}
