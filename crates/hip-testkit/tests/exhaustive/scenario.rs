//! Where a search begins, what happens in it, and its bounds.

use std::env;
use std::time::Duration;

use hip_testkit::sim::{self, A, Site, millis};
use hip_wire::{Config, DhGroup, Difficulty, PostQuantum};

use crate::planted::Bug;
use crate::search::{CounterExample, Coverage, Search, replay};
use crate::step::{Action, Bound, bound};

#[derive(Clone, Copy)]
pub(crate) struct Scenario {
    /// Where A and B are at first.
    pub(crate) sites: [Site; 2],
    /// Both are registered with a relay, and know each other only by way of it.
    pub(crate) has_relay: bool,
    /// Packets take some milliseconds, and a host takes its timers and packets in a fixed order unless
    /// a fault changes that. Otherwise packets take no time, and all that is due at once may race.
    pub(crate) has_latency: bool,
    /// The Initiator of the association that they have at first, if any.
    pub(crate) connected_by: Option<usize>,
    /// All hosts offer the KEM.
    pub(crate) has_kem: bool,
    pub(crate) configure: fn(&mut Config),
    /// Each happens at most once, in any order and between any two steps.
    pub(crate) actions: &'static [Action],
    /// The hosts that may move, as a fault. Without a relay, the other must stay where it can be found.
    pub(crate) roaming: &'static [usize],
    /// Timers that are due this soon after the latest action or fault are interleaved with the rest.
    pub(crate) window: Duration,
    /// As a rule, and with `DEEP`.
    pub(crate) bounds: [Bound; 2],
    /// Words of the [trace](crate::trace::Trace::seen) that some run must have.
    pub(crate) reaches: &'static [&'static str],
    pub(crate) bug: Option<Bug>,
}

impl Scenario {
    pub(crate) const CONNECTED: Self = Self {
        sites: [Site::Open; 2],
        has_relay: false,
        has_latency: false,
        connected_by: Some(A),
        has_kem: false,
        configure: |_| {},
        actions: &[],
        roaming: &[A],
        window: millis(500),
        bounds: [bound(1, 1), bound(2, 0)],
        reaches: &[],
        bug: None,
    };
    pub(crate) const APART: Self = Self { connected_by: None, ..Self::CONNECTED };

    pub(crate) fn config(&self) -> Config {
        let mut config = sim::config();
        (config.dh_groups, config.puzzle_difficulty) = (vec![DhGroup::P256], Difficulty::Fixed(0));
        config.post_quantum = if self.has_kem { PostQuantum::Prefer } else { PostQuantum::Off };
        (self.configure)(&mut config);
        config
    }

    /// Raises the bound by degrees, so that a counter-example has as few faults as can be.
    pub(crate) fn search(&self, most: Bound) -> Result<Coverage, CounterExample> {
        for faults in 0..most.faults {
            Search::new(self, Bound { faults, ..most }).run()?;
        }
        Search::new(self, most).run()
    }

    /// Searches to the bound that the environment asks for, or replays the steps that it gives.
    pub(crate) fn check(&self) {
        if let Ok(steps) = env::var("STEPS") {
            return print!("{}", replay(self, &steps).unwrap_or_else(|found| panic!("\n{found}")));
        }
        let most = match env::var("BOUND") {
            Ok(text) => {
                let (faults, reorderings) = text.split_once(',').expect("BOUND is like 2,1");
                bound(faults.parse().unwrap(), reorderings.parse().unwrap())
            }
            Err(_) => self.bounds[usize::from(env::var_os("DEEP").is_some())],
        };
        let Coverage { states, runs, seen } =
            self.search(most).unwrap_or_else(|found| panic!("\n{found}"));
        println!("bound {},{}: {states} states, {runs} runs", most.faults, most.reorderings);
        for word in self.reaches {
            assert!(seen.contains(word), "no run has {word}, only {seen:?}");
        }
    }
}
