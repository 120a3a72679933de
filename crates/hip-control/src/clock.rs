//! CLOCK_BOOTTIME, which runs on through a suspend and never jumps with the date.

use std::cell::Cell;
use std::time::Duration;

use hip_wire::Instant;

thread_local! {
    static SKIPPED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub fn now() -> Instant {
    let since_boot =
        nix::time::ClockId::CLOCK_BOOTTIME.now().expect("Linux has had this clock since 2.6.39");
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
