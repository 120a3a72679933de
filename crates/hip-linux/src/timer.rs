//! Timers that take a suspend into account.

use std::io;
use std::time::Duration;

use hip_control::clock::now;
use hip_syscalls::Readable;
use hip_wire::Instant;
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

/// tokio's own timers stand still during a suspend.
pub struct Alarm {
    timer: TimerFd,
    readable: Readable,
    set_for: Option<Instant>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let timer = TimerFd::new(
            ClockId::CLOCK_BOOTTIME,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        )?;
        Ok(Self { readable: Readable::new(&timer)?, timer, set_for: None })
    }

    /// Returns at the deadline, and never without one. It may be cancelled at any point.
    pub async fn wait_until(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let wait = deadline.map(|at| at - now());
        if wait.is_some_and(|wait| wait.is_zero()) {
            // Work that is always due, such as a hard puzzle, must leave the other tasks a turn.
            tokio::task::yield_now().await;
            return Ok(());
        }
        if deadline != self.set_for {
            match wait {
                Some(wait) => {
                    self.timer.set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty())?
                }
                None => self.timer.unset()?,
            }
            self.set_for = deadline;
        }
        self.readable.read_with(|| Ok(self.timer.wait()?)).await?;
        self.set_for = None;
        Ok(())
    }
}

/// Tells when the machine has woken from a suspend.
pub struct ResumeWatch {
    /// It never expires. The kernel cancels it when the wall clock jumps, as it does on resume.
    timer: TimerFd,
    readable: Readable,
    slept: Duration,
}

impl ResumeWatch {
    pub fn new() -> io::Result<Self> {
        let timer = TimerFd::new(
            ClockId::CLOCK_REALTIME,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        )?;
        let flags =
            TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET;
        timer.set(
            Expiration::OneShot(TimeSpec::from_duration(Duration::from_secs(i32::MAX as u64))),
            flags,
        )?;
        Ok(Self { readable: Readable::new(&timer)?, timer, slept: time_asleep() })
    }

    /// A change of the date alone does not count as a resume.
    pub async fn resumed(&mut self) {
        loop {
            self.readable.read_with(|| Ok(self.timer.wait()?)).await.ok();
            let before = std::mem::replace(&mut self.slept, time_asleep());
            if self.slept.saturating_sub(before) > Duration::from_secs(1) {
                return;
            }
        }
    }
}

pub(crate) fn time_awake() -> Duration {
    nix::time::ClockId::CLOCK_MONOTONIC.now().map_or(Duration::ZERO, Duration::from)
}

fn time_asleep() -> Duration {
    let awake = time_awake();
    (now() - Instant::ZERO).saturating_sub(awake)
}
