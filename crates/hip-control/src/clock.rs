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

/// Allows so many events in each second.
pub struct Budget {
    per_second: u32,
    spent: u32,
    since: Instant,
}

impl Budget {
    pub fn per_second(per_second: u32) -> Self {
        Self { per_second, spent: 0, since: Instant::ZERO }
    }

    pub fn allows(&mut self) -> bool {
        let now = now();
        if now - self.since >= Duration::from_secs(1) {
            (self.since, self.spent) = (now, 0);
        }
        self.spent = self.spent.saturating_add(1);
        self.spent <= self.per_second
    }
}
