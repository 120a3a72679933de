//! Decides when a data thread has more work than one core can do.

use std::mem;
use std::time::Duration;

use hip_wire::Instant;
use nix::time::ClockId;

const WINDOW: Duration = Duration::from_millis(50);
/// A window with fewer bytes is quiet, and not worth the system call that reads the processor time.
const BUSY_BYTES: usize = 64 * 1024;
/// The part of a core from which a thread counts as saturated.
const SATURATED_PERCENT: u32 = 90;
/// Helpers that have brought nothing are left alone for so long. All cores may be busy.
const BACK_OFF: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Load {
    began: Instant,
    /// The thread's processor time when the window began, unless the one before was quiet.
    spent: Option<Duration>,
    bytes: usize,
    needs_help: bool,
    not_before: Instant,
}

/// The processor time of the calling thread.
pub(super) fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Into::into)
}

impl Load {
    #[inline]
    pub(super) fn count(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        now >= self.began + WINDOW
    }

    /// Ends a window, and returns whether the next should have helpers. `own` reads the thread's
    /// processor time in all, and `helped` is that of its helpers in this window.
    pub(super) fn judge(
        &mut self,
        now: Instant,
        own: impl FnOnce() -> Duration,
        helped: Duration,
    ) -> bool {
        let span = now - mem::replace(&mut self.began, now);
        let spent = (mem::take(&mut self.bytes) >= BUSY_BYTES).then(own);
        let both = spent.zip(mem::replace(&mut self.spent, spent));
        let used = both.map_or(Duration::ZERO, |(end, start)| end.saturating_sub(start) + helped);
        if !self.needs_help {
            self.needs_help = now >= self.not_before && used >= span * SATURATED_PERCENT / 100;
        } else if used <= span {
            (self.needs_help, self.not_before) = (false, now + BACK_OFF);
        }
        self.needs_help
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes each window's percentages of a core, for the thread and for its helpers.
    fn verdicts(windows: &[(u32, u32)]) -> Vec<bool> {
        let (mut load, mut now, mut own) = (Load::default(), Instant::ZERO, Duration::ZERO);
        let judge = |&(thread, helpers)| {
            assert!(!load.is_due(now));
            (now, own) = (now + WINDOW, own + WINDOW * thread / 100);
            assert!(load.is_due(now));
            load.count(BUSY_BYTES);
            load.judge(now, || own, WINDOW * helpers / 100)
        };
        windows.iter().map(judge).collect()
    }

    #[test]
    fn help_comes_at_saturation_and_stays_while_the_work_exceeds_one_core() {
        let windows = [(99, 0), (85, 0), (95, 0), (95, 70), (60, 50), (50, 40)];
        assert_eq!(verdicts(&windows), [false, false, true, true, true, false]);
    }

    #[test]
    fn help_that_brings_nothing_is_tried_only_now_and_then() {
        let tries = verdicts(&[(99, 0); 110]).into_iter().filter(|&has_help| has_help);
        assert_eq!(tries.count(), 10);
    }

    #[test]
    fn light_traffic_reads_no_clock() {
        let mut load = Load::default();
        load.count(BUSY_BYTES - 1);
        assert!(!load.judge(Instant::ZERO + WINDOW, || panic!("it was read"), Duration::ZERO));
    }
}
