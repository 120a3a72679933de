//! Which lengths to probe, and what their answers prove (RFC 8899 §5.3).
//!
//! Loss and full queues also keep probes from being answered. So a limit counts as found only once
//! probes just below it have been answered many times, and as many just above it never: any loss
//! that does not come from the limit would hit both alike.

use alloc::vec;
use alloc::vec::Vec;

/// HIP packets grow in steps of this.
pub(super) const STEP: u16 = 8;
const LENGTHS_PER_ROUND: u16 = 4;
const PAIRS_PER_ROUND: usize = 3;
/// The answers from just below a limit that prove it. The first is also RFC 8899's MAX_PROBES.
const PROOFS: u8 = 3;
const PROOFS_UNDER_LOSS: u8 = 16;
/// A path counts as lossy until so many probes in a row have been answered.
const ANSWERS_WITHOUT_LOSS: u8 = 9;
const MAX_ROUNDS: u8 = 64;

/// All lengths are whole steps apart.
pub(super) struct Search {
    lowest: u16,
    /// The length in use, which we keep unless it is proven not to fit.
    current: u16,
    highest: u16,
    /// The longest probe that was answered, and the longer ones that were not.
    good: Option<u16>,
    bad: Vec<u16>,
    proofs: u8,
    answers: u8,
    /// A probe that fits has gone unanswered.
    is_lossy: bool,
    /// The probes of this round that have no answer yet.
    unanswered: Vec<u16>,
    rounds: u8,
}

pub(super) enum Next {
    Probe(Vec<u16>),
    Found(u16),
    Inconclusive,
}

impl Search {
    /// With `highest` above `current`, it also tries to raise the limit.
    pub(super) fn new((lowest, current, highest): (u16, u16, u16), is_lossy: bool) -> Self {
        Self {
            lowest,
            current,
            highest,
            good: None,
            bad: Vec::new(),
            proofs: 0,
            answers: 0,
            is_lossy,
            unanswered: Vec::new(),
            rounds: 0,
        }
    }

    pub(super) fn is_lossy(&self) -> bool {
        self.is_lossy
    }

    /// Whether no answer that is still to come could change the result.
    pub(super) fn is_complete(&self) -> bool {
        self.good == Some(self.highest)
    }

    /// An answer counts however late it is.
    pub(super) fn record_answer(&mut self, len: u16) {
        if let Some(position) = self.unanswered.iter().position(|&probed| probed == len) {
            self.unanswered.remove(position);
        }
        self.answers = self.answers.saturating_add(1);
        if Some(len) > self.good {
            (self.good, self.proofs) = (Some(len), 0);
            self.is_lossy |= self.bad.extract_if(.., |bad| *bad <= len).count() > 0;
        } else if Some(len) == self.good {
            self.proofs = self.proofs.saturating_add(1);
        }
    }

    /// Ends a round. Its probes that have no answer by now are taken as lost.
    pub(super) fn next_round(&mut self) -> Next {
        for len in core::mem::take(&mut self.unanswered) {
            if Some(len) <= self.good {
                self.is_lossy = true;
            } else if !self.bad.contains(&len) {
                self.bad.push(len);
            }
        }
        self.rounds += 1;
        let next = if self.rounds > MAX_ROUNDS { Next::Inconclusive } else { self.plan() };
        if let Next::Probe(lengths) = &next {
            self.unanswered.clone_from(lengths);
        }
        next
    }

    /// The longer probes come first, so that a queue which overflows cannot feign a limit.
    fn plan(&self) -> Next {
        let Self { current, highest, .. } = *self;
        if self.rounds == 1 {
            let mut lengths = vec![highest, (current + STEP).min(highest), current];
            lengths.dedup();
            return Next::Probe(lengths);
        }
        let (low, high) = (
            self.good.unwrap_or(self.lowest - STEP),
            self.bad.iter().copied().fold(highest, u16::min),
        );
        let steps = high.saturating_sub(low) / STEP;
        let mut lengths: Vec<u16> = (1..=LENGTHS_PER_ROUND)
            .rev()
            .map(|n| low + steps * n / (LENGTHS_PER_ROUND + 1) * STEP)
            .filter(|&len| len > low)
            .collect();
        lengths.dedup();
        let is_clean = !self.is_lossy && self.answers >= ANSWERS_WITHOUT_LOSS;
        let proofs = if is_clean { PROOFS } else { PROOFS_UNDER_LOSS };
        match self.good {
            _ if !lengths.is_empty() => {}
            None => return Next::Inconclusive,
            Some(good) if good >= current || self.proofs >= proofs => return Next::Found(good),
            Some(good) => lengths = [good + STEP, good].repeat(PAIRS_PER_ROUND),
        }
        if low < current && !lengths.contains(&current) {
            lengths.insert(0, current);
        }
        Next::Probe(lengths)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit that a search from 1500 finds, where a probe that fits is answered with some chance.
    fn run(mtu: u16, random: &mut fastrand::Rng, chance: impl Fn(u16) -> f64) -> Option<u16> {
        let mut search = Search::new((580, 1500, 1500), false);
        loop {
            match search.next_round() {
                Next::Probe(lengths) => (lengths.into_iter())
                    .filter(|&len| len <= mtu && random.f64() < chance(len))
                    .for_each(|len| search.record_answer(len)),
                Next::Found(len) => return Some(len),
                Next::Inconclusive => return None,
            }
        }
    }

    #[test]
    fn every_limit_is_found_to_within_a_step() {
        let random = &mut fastrand::Rng::with_seed(1);
        for mtu in 580..=1500 {
            assert_eq!(run(mtu, random, |_| 1.0), Some(mtu - (mtu - 580) % STEP));
        }
    }

    #[test]
    fn loss_and_full_queues_feign_no_limit() {
        let random = &mut fastrand::Rng::with_seed(2);
        // A full queue has room for a short packet more often than for a long one.
        let full_queue = |len| 0.5 * f64::from(1700 - len) / 1700.0;
        for _ in 0..5000 {
            assert!(run(1500, random, |_| 0.49).is_none_or(|found| found == 1500));
            assert!(run(1500, random, full_queue).is_none_or(|found| found == 1500));
        }
    }

    #[test]
    fn a_limit_is_found_under_loss() {
        let random = &mut fastrand::Rng::with_seed(3);
        let found: Vec<u16> = (0..1000).filter_map(|_| run(1400, random, |_| 0.49)).collect();
        assert!(found.len() >= 990 && found.iter().all(|&len| len == 1396));
    }
}
