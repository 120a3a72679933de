//! CLOCK_BOOTTIME, which runs on through a suspend and never jumps with the date.

use std::cell::Cell;
use std::time::Duration;

use hip_wire::Instant;

thread_local! {
    static SKIPPED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub fn now() -> Instant {
    Instant::ZERO + elapsed() + SKIPPED.get()
}

#[cfg(unix)]
fn elapsed() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = nix::time::ClockId::CLOCK_BOOTTIME;
    // On macOS, this is the one that runs on.
    #[cfg(not(target_os = "linux"))]
    let clock = nix::time::ClockId::CLOCK_MONOTONIC;
    clock.now().expect("the system has this clock").into()
}

#[cfg(not(unix))]
fn elapsed() -> Duration {
    static START: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
    START.get_or_init(std::time::Instant::now).elapsed()
}

/// Puts this thread's clock forward. This is for tests of long timeouts.
#[doc(hidden)]
pub fn skip(span: Duration) {
    SKIPPED.set(SKIPPED.get() + span);
}

pub fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}
