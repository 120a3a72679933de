//! The round-trip estimator of one path (RFC 6298), and the timeouts that follow from it.
//!
//! Each timeout has a least value, which is what it comes to on a fast path.

use core::time::Duration;

/// A longer round trip is not believed (RFC 6298 §2.5).
pub(super) const MAX_RTT: Duration = Duration::from_secs(60);
/// How long a packet is sent again, at least, before the peer counts as silent.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(6);
/// The longest that we expect to wait behind other traffic: 10 s of queue each way, and a long path.
pub(super) const MAX_QUEUE_DELAY: Duration = Duration::from_secs(24);

/// In microseconds. RFC 6298's one second protects the network from bulk senders, which we are not.
const MIN_TIMEOUT: u32 = 100_000;
/// A needless copy at this interval costs little, and a NAT may forget a flow that pauses much longer.
const MAX_TIMEOUT: u32 = 16_000_000;
/// Beyond this timeout, an estimate slows failure detection so much that it is worth checking.
const LONG_TIMEOUT: u32 = 1_500_000;
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
/// A link's queue holds up to about so many packets, and each takes less than the least round trip.
const QUEUE_LEN: u32 = 200;

/// The default stands for a path of which nothing is known, and gives the least timeouts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rtt {
    /// SRTT, RTTVAR and the least sample, in microseconds.
    smoothed: u32,
    variation: u32,
    least: u32,
    basis: Basis,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Basis {
    /// No exact sample. The first one replaces the estimate.
    #[default]
    Seed,
    Samples,
    /// The latest sample was far above those before, and may have been a single delay.
    Jump,
}

impl Rtt {
    /// A first estimate, from a time that may include more than the round trip.
    pub(crate) fn seed(time: Duration) -> Self {
        let time = micros(time);
        Self { smoothed: time, variation: time / 2, least: time, basis: Basis::Seed }
    }

    pub(crate) fn sample(&mut self, time: Duration) {
        let sample = micros(time);
        let least = if self.least == 0 { sample } else { self.least.min(sample) };
        let is_jump = self.basis != Basis::Seed && sample > self.timeout_micros();
        // Our samples are far apart, so one that does not fit means that the path has changed (§5).
        if self.basis == Basis::Seed || is_jump || sample < self.smoothed / 4 {
            *self = Self::seed(time);
        } else {
            self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
            self.smoothed = (7 * self.smoothed + sample) / 8;
        }
        (self.least, self.basis) = (least, if is_jump { Basis::Jump } else { Basis::Samples });
    }

    /// For the answer to a packet that was sent several times. It does not say which copy it answers
    /// (§3), but the times since the last and since the first copy still bound the round trip.
    pub(crate) fn bound(&mut self, at_least: Duration, at_most: Duration) {
        if at_least > self.smoothed() {
            self.sample(at_least);
        } else if at_most < self.smoothed() {
            self.sample(at_most);
        }
    }

    pub(crate) fn smoothed(&self) -> Duration {
        duration(self.smoothed)
    }

    /// How long to wait before sending a packet again: RTO, up to a bound.
    pub(crate) fn timeout(&self) -> Duration {
        duration(self.timeout_micros().min(MAX_TIMEOUT))
    }

    /// A wait that takes `least` on a fast path, and spans so many round trips.
    pub(crate) fn wait(&self, least: Duration, round_trips: u32) -> Duration {
        least + duration(self.timeout_micros() - MIN_TIMEOUT) * round_trips
    }

    /// The time in which one of many copies of a packet is answered, unless a queue has just filled.
    pub(crate) fn response_time(&self, least: Duration) -> Duration {
        least.max(duration(self.timeout_micros() + 3 * self.smoothed))
    }

    /// The same, even if a queue has just filled.
    pub(crate) fn response_limit(&self, least: Duration) -> Duration {
        let queue_delay = duration(self.least.saturating_mul(QUEUE_LEN)).min(MAX_QUEUE_DELAY);
        least.max(queue_delay).max(duration(2 * self.timeout_micros() + 8 * self.smoothed))
    }

    /// The interval for upkeep that is done every `least` on a fast path. A long round trip may mean
    /// a narrow link, on which the same packets take a greater share.
    pub(crate) fn upkeep_interval(&self, least: Duration) -> Duration {
        least * (self.smoothed / MIN_TIMEOUT).clamp(1, 4)
    }

    /// Whether sending so many bytes in this time may be more than the link carries. It has carried an
    /// UPDATE and its answer within the least round trip, so it is at least that fast.
    pub(crate) fn may_overload(&self, bytes: u64, time: Duration) -> bool {
        const EXCHANGE_LEN: u64 = 300;
        bytes.saturating_mul(self.least.into()) >= EXCHANGE_LEN * u64::from(micros(time))
    }

    /// How soon to take another sample, if the estimate may come from loss or from a queue that is gone.
    pub(crate) fn refresh_interval(&self) -> Option<Duration> {
        match (self.basis, self.timeout_micros() > LONG_TIMEOUT) {
            (Basis::Seed, true) => Some(self.timeout() / 2),
            (Basis::Jump, _) | (_, true) => Some(self.upkeep_interval(REFRESH_INTERVAL)),
            (_, false) => None,
        }
    }

    /// The peer needs time to sign, so steady samples must not bring the timeout down to their mean.
    fn timeout_micros(&self) -> u32 {
        let margin = (4 * self.variation).max(self.smoothed / 2);
        (self.smoothed + margin).clamp(MIN_TIMEOUT, micros(MAX_RTT))
    }
}

fn micros(time: Duration) -> u32 {
    time.min(MAX_RTT).as_micros() as u32
}

fn duration(micros: u32) -> Duration {
    Duration::from_micros(micros.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn after(samples: &[u64]) -> Rtt {
        let mut rtt = Rtt::default();
        samples.iter().for_each(|&sample| rtt.sample(millis(sample)));
        rtt
    }

    #[test]
    fn the_estimate_follows_rfc_6298() {
        assert_eq!(
            (after(&[800]).smoothed(), after(&[800]).timeout()),
            (millis(800), millis(2400))
        );
        // RTTVAR = 3/4 * 400 + 1/4 * 800, and SRTT = 7/8 * 800 + 1/8 * 1600.
        let rtt = after(&[800, 1600]);
        assert_eq!((rtt.smoothed(), rtt.timeout()), (millis(900), millis(900 + 4 * 500)));
    }

    #[test]
    fn a_queue_that_fills_or_drains_is_learned_from_one_sample() {
        assert_eq!(after(&[50, 50, 10_000]).smoothed(), millis(10_000));
        assert_eq!(after(&[50, 10_000, 10_000, 50]).timeout(), millis(150));
    }

    #[test]
    fn the_answer_to_a_repeated_packet_moves_the_estimate_only_into_its_bounds() {
        let mut rtt = after(&[50]);
        rtt.bound(millis(40), millis(5000));
        assert_eq!(rtt.smoothed(), millis(50));
        rtt.bound(millis(600), millis(900));
        assert_eq!(rtt.smoothed(), millis(600));
    }

    #[test]
    fn the_longest_samples_overflow_nothing() {
        let rtt = after(&[u64::MAX, 16_000, u64::MAX, u64::MAX]);
        assert_eq!(rtt.timeout(), duration(MAX_TIMEOUT));
        assert!(rtt.response_limit(RESPONSE_TIMEOUT) <= MAX_RTT * 10);
    }
}
