//! When one UPDATE is sent again, and what it means that it has no answer yet.
//!
//! With 30 % loss each way, half of all copies go unanswered. So no conclusion rests on fewer than
//! about sixteen, and they are spread over a time that follows from the path's round trip.
//!
//! A path gives no warning of a queue that other traffic is about to fill. So that time only makes an
//! UPDATE overdue, which begins the search for the peer. The peer is given up once no queue could
//! explain its silence.

use core::time::Duration;

use super::delivery::Schedule;
use crate::Instant;
use crate::endpoint::config::RECOVERS_QUICKLY;
use crate::endpoint::rtt::{MAX_QUEUE_DELAY, RESPONSE_TIMEOUT, Rtt};
use crate::endpoint::timing::{Retry, RetryStep};

const COPIES_PER_LIMIT: u32 = 16;
/// The copies of an urgent UPDATE that go in quick succession.
const URGENT_COPIES: u32 = 20;
const MIN_URGENT_INTERVAL: Duration = Duration::from_millis(10);
const MIN_STALLED_INTERVAL: Duration = Duration::from_millis(5);
/// RFC 8046 §5.4 asks us to spare an address that may not be the peer's.
const MAX_CHECK_COPIES: u32 = 17;
/// A peer that is heard, and yet does not answer, gets this many times the time limit.
const MAX_EXTENSION: u32 = 10;

pub(super) struct Retransmission {
    schedule: Schedule,
    retry: Retry,
    /// How long the UPDATE had been outstanding when the peer was last heard on its path.
    heard_after: Option<Duration>,
    is_overdue: bool,
}

pub(super) enum Step {
    Wait,
    /// With whether it is time to look for another path.
    Resend {
        is_suspect: bool,
    },
    GiveUp,
}

impl Retransmission {
    pub(super) fn new(now: Instant, schedule: Schedule, rtt: Rtt) -> Self {
        let timeout = match schedule {
            Schedule::Tries(interval, _) => interval.max(rtt.timeout()),
            Schedule::Once => rtt.response_limit(RESPONSE_TIMEOUT),
            Schedule::Stalled if RECOVERS_QUICKLY => rtt.smoothed() * 3 / 2 + MIN_STALLED_INTERVAL,
            _ => rtt.timeout(),
        };
        Self { schedule, retry: Retry::new(now, timeout), heard_after: None, is_overdue: false }
    }

    /// A fresh schedule, with a copy at once.
    pub(super) fn restarted(&self, now: Instant, rtt: Rtt) -> Self {
        let fresh = Self::new(now, self.schedule, rtt);
        Self { retry: fresh.retry.due(now), ..fresh }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.retry.deadline()
    }

    /// Whether the answer should have come by now, unless a queue has filled.
    pub(super) fn is_overdue(&self) -> bool {
        self.is_overdue
    }

    /// The path works, so the UPDATE or its answer is late or lost.
    pub(super) fn record_heard(&mut self, now: Instant, rtt: Rtt) {
        let age = self.retry.age(now);
        // Whoever can forge a source address can be heard from any.
        self.heard_after = (!matches!(self.schedule, Schedule::Check)).then_some(age);
        self.is_overdue &= age >= self.limit(rtt) * 2;
    }

    /// For when the deadline has come. With `is_untried`, the peer has never answered on this path.
    pub(super) fn step(&mut self, now: Instant, rtt: Rtt, is_untried: bool) -> Step {
        let (limit, age, copies) =
            (self.limit(rtt), self.retry.age(now), self.retry.timeouts() + 1);
        let awaits_last_copy = match self.schedule {
            Schedule::Once => false,
            Schedule::Tries(_, tries) if copies < tries => {
                self.retry.step(now, self.retry.timeout(), Duration::MAX);
                return Step::Resend { is_suspect: false };
            }
            // The answer on a path that we have never timed may take any time.
            Schedule::Tries(..) => is_untried || rtt.smoothed() > self.retry.timeout(),
            Schedule::Check if copies >= MAX_CHECK_COPIES => {
                self.is_overdue = age >= limit;
                true
            }
            _ => return self.back_off(now, rtt, is_untried),
        };
        let end = if age < limit { limit } else { self.queue_limit(limit) };
        if !awaits_last_copy || age >= end {
            return Step::GiveUp;
        }
        self.retry.wait_until(now, end);
        Step::Wait
    }

    fn back_off(&mut self, now: Instant, rtt: Rtt, is_untried: bool) -> Step {
        let (limit, age, copies) =
            (self.limit(rtt), self.retry.age(now), self.retry.timeouts() + 1);
        let response_time = rtt.response_time(self.least_time());
        let (longest, end) = match (self.schedule, self.heard_after) {
            (_, Some(heard)) => {
                // A registration must be renewed before it lapses, so the copies stay close.
                let most = rtt.smoothed().max(RESPONSE_TIMEOUT);
                (
                    (age / 4).max(rtt.timeout()).min(most),
                    (heard + limit * 2).min(limit * MAX_EXTENSION),
                )
            }
            (Schedule::Urgent(_), _) if copies < URGENT_COPIES && !is_untried => {
                ((rtt.smoothed() / 3).max(MIN_URGENT_INTERVAL), limit)
            }
            (Schedule::Stalled, _) if RECOVERS_QUICKLY && copies < URGENT_COPIES && !is_untried => {
                ((rtt.smoothed() / 4).max(MIN_STALLED_INTERVAL), limit)
            }
            (Schedule::Urgent(_) | Schedule::Stalled | Schedule::Probe(_), _)
                if age < response_time =>
            {
                ((response_time / COPIES_PER_LIMIT).max(rtt.smoothed() / 3), limit)
            }
            _ => ((limit.max(age) / COPIES_PER_LIMIT).max(rtt.smoothed() / 2), limit),
        };
        let is_patient = matches!(self.schedule, Schedule::Patient);
        let due_after = if is_patient { limit } else { response_time };
        self.is_overdue = age + limit >= end + due_after || age >= limit * 2;
        let end = if is_patient { end.max(MAX_QUEUE_DELAY).max(limit + limit / 3) } else { end };
        let last = if age < end { end } else { self.queue_limit(limit) };
        if self.retry.step(now, longest, last) == RetryStep::GiveUp {
            return Step::GiveUp;
        }
        let is_urgent = matches!(self.schedule, Schedule::Urgent(_) | Schedule::Stalled)
            && self.heard_after.is_none();
        // One loss says little of a path that has worked, but more of a new one.
        let has_failed = is_urgent && (is_untried || copies + 1 >= URGENT_COPIES);
        Step::Resend { is_suspect: has_failed || age + limit / 3 >= end }
    }

    /// The age until which a queue could explain the peer's silence, if that is worth waiting for.
    fn queue_limit(&self, limit: Duration) -> Duration {
        match self.schedule {
            Schedule::Backoff | Schedule::Tries(..) | Schedule::Once => Duration::ZERO,
            _ if self.least_time() < RESPONSE_TIMEOUT => Duration::ZERO,
            _ => {
                (self.heard_after.unwrap_or_default() + MAX_QUEUE_DELAY).min(limit * MAX_EXTENSION)
            }
        }
    }

    fn least_time(&self) -> Duration {
        match self.schedule {
            Schedule::Probe(least) | Schedule::Urgent(least) => least,
            _ => RESPONSE_TIMEOUT,
        }
    }

    fn limit(&self, rtt: Rtt) -> Duration {
        rtt.response_limit(self.least_time())
    }
}
