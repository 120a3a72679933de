//! Buffers that are with the helpers, and that come back in the order in which they went.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::helpers::{Helpers, Job, Task};

/// So many keep the helpers busy while another program has their owner's core for a moment.
const DEPTH: usize = 8;
/// Less than this is done sooner than a helper is woken.
const MIN_OFFER_LEN: usize = 16 * 1024;

pub(super) struct Pipeline<J> {
    helpers: Helpers,
    is_on: bool,
    /// Whether a job has come since the last turn ended.
    is_fed: bool,
    in_flight: VecDeque<Arc<Mutex<Task<J>>>>,
    spare: Vec<Arc<Mutex<Task<J>>>>,
    cost: Duration,
}

impl<J: Job + Default> Pipeline<J> {
    pub(super) fn new(helpers: Helpers) -> Self {
        let (in_flight, spare) = Default::default();
        Self { helpers, is_on: false, is_fed: false, in_flight, spare, cost: Duration::ZERO }
    }

    /// Whether the cipher's work should be deferred.
    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// Turning it off frees the spare buffers. Without helpers it stays off.
    pub(super) fn set_on(&mut self, is_on: bool) {
        self.is_on = is_on && !self.helpers.is_empty();
        if !is_on {
            self.spare.clear();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// The helpers' processor time since the last call.
    pub(super) fn take_cost(&mut self) -> Duration {
        mem::take(&mut self.cost)
    }

    /// Takes a job, and leaves an empty one in its place. `finish` gets each job whose turn has come,
    /// with the cipher's work done, and must empty it.
    pub(super) fn push(&mut self, job: &mut J, mut finish: impl FnMut(&mut J)) {
        let is_worth_offering = job.bytes_left() >= MIN_OFFER_LEN;
        if !is_worth_offering {
            job.run();
            if self.is_empty() {
                return finish(job);
            }
        }
        let task = self.spare.pop().unwrap_or_default();
        mem::swap(&mut lock(&task).job, job);
        if is_worth_offering {
            self.helpers.offer(task.clone());
        }
        self.in_flight.push_back(task);
        self.is_fed = true;
        self.finish_until(DEPTH - 1, finish);
    }

    /// Ends a turn of the thread's loop. If that brought no job, the oldest one waits no longer.
    pub(super) fn advance(&mut self, finish: impl FnMut(&mut J)) {
        let overdue = usize::from(!mem::take(&mut self.is_fed));
        self.finish_until(self.in_flight.len().saturating_sub(overdue), finish);
    }

    pub(super) fn drain(&mut self, finish: impl FnMut(&mut J)) {
        self.finish_until(0, finish);
    }

    /// Finishes the jobs that are ready, and more until no more than `most` are left.
    fn finish_until(&mut self, most: usize, mut finish: impl FnMut(&mut J)) {
        while let Some(oldest) = self.in_flight.front() {
            if !oldest.try_lock().is_ok_and(|mut task| task.job.bytes_left() == 0) {
                if self.in_flight.len() <= most {
                    return;
                }
                if self.in_flight.iter().any(|task| try_run(task)) {
                    continue;
                }
            }
            // If a helper has it, this thread has nothing better to do than to wait.
            let mut task = lock(oldest);
            task.job.run();
            self.cost += mem::take(&mut task.cost);
            finish(&mut task.job);
            drop(task);
            self.spare.extend(self.in_flight.pop_front());
        }
    }
}

/// Returns whether the job still had work, and no helper.
fn try_run(task: &Mutex<Task<impl Job>>) -> bool {
    let Ok(mut task) = task.try_lock() else { return false };
    let has_work = task.job.bytes_left() > 0;
    task.job.run();
    has_work
}

/// The job of a helper that has panicked may be half encrypted, and must not be sent.
fn lock<T>(task: &Mutex<T>) -> MutexGuard<'_, T> {
    task.lock().expect("no helper panics")
}

#[cfg(test)]
mod tests {
    use hip_esp::{Deferred, Opener, Sealer};
    use hip_testkit::lab::wait_for;
    use hip_wire::{EspSuite, SaKeys, Secret};

    use super::*;

    #[derive(Default)]
    struct Packet(Deferred, Vec<u8>);

    impl Job for Packet {
        fn parts(&mut self) -> (&mut Deferred, &mut [u8]) {
            (&mut self.0, &mut self.1)
        }
    }

    fn keys() -> SaKeys {
        SaKeys::new(256, EspSuite::AES128_GCM, Secret::new(&[1; 20]), Secret::new(&[]))
    }

    fn fill(packet: &mut Packet, sealer: &mut Sealer, len: usize) {
        packet.0.clear();
        packet.1.resize(sealer.layout().sealed_len(len), 0);
        sealer.seal_deferred(&mut packet.1, 0, len, 6, &mut packet.0).unwrap();
    }

    #[test]
    fn jobs_of_any_size_come_back_done_and_in_order_with_or_without_helpers() {
        for count in [0, 1, 3] {
            let (mut sealer, mut opener) =
                (Sealer::new(keys()).unwrap(), Opener::new(keys()).unwrap());
            let (mut pipeline, mut job) = (Pipeline::new(Helpers::new(count)), Packet::default());
            let (mut random, mut finished) = (fastrand::Rng::with_seed(1), 0);
            let mut finish = |packet: &mut Packet| {
                assert!(opener.open(&mut packet.1).unwrap().is_newest);
                finished += 1;
            };
            for _ in 0..2000 {
                fill(&mut job, &mut sealer, random.usize(..4 * MIN_OFFER_LEN));
                pipeline.push(&mut job, &mut finish);
                if random.u8(..4) == 0 {
                    pipeline.advance(&mut finish);
                }
                assert!(pipeline.in_flight.len() + pipeline.spare.len() <= DEPTH);
            }
            pipeline.drain(&mut finish);
            assert_eq!(finished, 2000);
        }
    }

    #[test]
    fn a_job_that_no_helper_takes_waits_one_turn() {
        let (mut pipeline, mut job) = (Pipeline::new(Helpers::new(0)), Packet::default());
        fill(&mut job, &mut Sealer::new(keys()).unwrap(), MIN_OFFER_LEN);
        pipeline.push(&mut job, |_| panic!("it was not offered"));
        pipeline.advance(|_| panic!("the helpers had no time"));
        pipeline.advance(|packet| assert_eq!(packet.bytes_left(), 0));
        assert!(pipeline.is_empty());
    }

    #[test]
    fn a_helper_does_the_work_and_its_time_is_counted() {
        let (mut pipeline, mut job) = (Pipeline::new(Helpers::new(1)), Packet::default());
        let mut sealer = Sealer::new(keys()).unwrap();
        wait_for("a helper", || {
            pipeline.drain(|_| {});
            fill(&mut job, &mut sealer, MIN_OFFER_LEN);
            pipeline.push(&mut job, |_| {});
            !pipeline.take_cost().is_zero()
        });
    }
}
