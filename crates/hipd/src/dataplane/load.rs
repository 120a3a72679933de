//! Decides when a data thread has more work than one core can do.

use std::mem;
use std::time::Duration;

use hip_wire::Instant;
use nix::time::ClockId;

const WINDOW: Duration = Duration::from_millis(50);
/// A thread that has had work for this part of a window is saturated. Its processor time would not tell,
/// since the kernel often runs the application that it has woken on the same core.
const SATURATED_PERCENT: u32 = 90;
/// Helpers that keep bringing nothing are left alone for up to so long. All cores may be busy.
const MAX_BACK_OFF: Duration = Duration::from_millis(1600);

#[derive(Default)]
pub(super) struct Load {
    began: Instant,
    busy: Duration,
    /// The thread's processor time when the window began, if it has helpers.
    helped_since: Option<Duration>,
    back_off: Duration,
    not_before: Instant,
}

/// The processor time of the calling thread.
pub(super) fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Into::into)
}

impl Load {
    /// The thread has had work for so long, by the clock.
    #[inline]
    pub(super) fn count(&mut self, busy: Duration) {
        self.busy += busy;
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
        let is_saturated = mem::take(&mut self.busy) >= span * SATURATED_PERCENT / 100;
        let Some(start) = self.helped_since else {
            self.helped_since = (is_saturated && now >= self.not_before).then(own);
            return self.helped_since.is_some();
        };
        let end = own();
        if end.saturating_sub(start) + helped > span {
            (self.helped_since, self.back_off) = (Some(end), Duration::ZERO);
        } else {
            (self.helped_since, self.not_before) = (None, now + self.back_off);
            self.back_off = (self.back_off * 2).clamp(2 * WINDOW, MAX_BACK_OFF);
        }
        self.helped_since.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes three percentages of each window: the thread's time with work, its processor time, and
    /// that of its helpers.
    fn verdicts(windows: &[[u32; 3]]) -> Vec<bool> {
        let (mut load, mut now, mut own) = (Load::default(), Instant::ZERO, Duration::ZERO);
        let judge = |percentages: &[u32; 3]| {
            let [busy, thread, helpers] = percentages.map(|it| WINDOW * it / 100);
            assert!(!load.is_due(now));
            (now, own) = (now + WINDOW, own + thread);
            assert!(load.is_due(now));
            load.count(busy);
            load.judge(now, || own, helpers)
        };
        windows.iter().map(judge).collect()
    }

    #[test]
    fn help_comes_at_saturation_and_stays_while_the_work_exceeds_one_core() {
        let windows = [[85, 85, 0], [95, 95, 0], [95, 95, 70], [60, 60, 50], [50, 50, 40]];
        assert_eq!(verdicts(&windows), [false, true, true, true, false]);
    }

    #[test]
    fn a_thread_that_shares_its_core_gets_help() {
        assert_eq!(verdicts(&[[99, 65, 0], [99, 65, 60]]), [true, true]);
    }

    #[test]
    fn help_returns_at_once_after_each_pause_in_the_traffic() {
        let burst = [[99, 99, 0], [99, 99, 60], [10, 10, 5]];
        assert_eq!(verdicts(&burst.repeat(3)), [true, true, false].repeat(3));
    }

    #[test]
    fn help_that_brings_nothing_is_tried_ever_less_often() {
        let verdicts = verdicts(&[[99, 99, 0]; 110]);
        let tries: Vec<_> = (0..110).filter(|&window| verdicts[window]).collect();
        assert_eq!(tries, [0, 2, 5, 10, 19, 36, 69, 102]);
    }

    #[test]
    fn light_traffic_reads_no_clock() {
        let mut load = Load::default();
        load.count(WINDOW / 2);
        assert!(!load.judge(Instant::ZERO + WINDOW, || panic!("it was read"), Duration::ZERO));
    }
}
