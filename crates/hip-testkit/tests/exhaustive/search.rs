//! A depth-first search with sleep sets and persistent sets (Godefroid, "Partial-Order Methods for the Verification of
//! Concurrent Systems"). Endpoints cannot be copied, so it goes back by replaying from the start.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::monitor::{Property, Verdict, Violation};
use crate::scenario::Scenario;
use crate::step::{Bound, Step, bound};
use crate::world::World;

#[derive(Default)]
pub(crate) struct Coverage {
    /// The sequences of steps that were taken. No two differ only in the order of commuting steps.
    pub(crate) states: u64,
    /// Those of them from which the hosts had to converge.
    pub(crate) runs: u64,
    pub(crate) seen: BTreeSet<&'static str>,
}

pub(crate) struct CounterExample {
    pub(crate) violation: Violation,
    /// The steps, as [`replay`] takes them.
    pub(crate) steps: String,
    story: String,
}

pub(crate) struct Search<'a> {
    scenario: &'a Scenario,
    bound: Bound,
    /// Whether steps that commute are tried in one order only.
    reduces: bool,
    /// If present, it gets the steps of each run.
    runs: Option<&'a mut Vec<String>>,
    path: Vec<Step>,
    coverage: Coverage,
}

impl<'a> Search<'a> {
    pub(crate) fn new(scenario: &'a Scenario, bound: Bound) -> Self {
        Self {
            scenario,
            bound,
            reduces: true,
            runs: None,
            path: Vec::new(),
            coverage: Coverage::default(),
        }
    }

    pub(crate) fn run(mut self) -> Result<Coverage, CounterExample> {
        if catch_panic(|| self.visit(self.restore()?, Vec::new())).is_ok() {
            return Ok(self.coverage);
        }
        Err(replay(self.scenario, &names(&self.path)).expect_err("the runs are not repeatable"))
    }

    /// `asleep` has the steps that were tried earlier on the way here, and commute with all since.
    fn visit(&mut self, world: Box<World<'a>>, mut asleep: Vec<Step>) -> Verdict {
        self.coverage.states += 1;
        let mut steps = world.possible_steps();
        if let Some(step) = world.inevitable(&steps).filter(|_| self.reduces) {
            steps = vec![step];
        }
        steps.retain(|step| !asleep.contains(step));
        let mut unused = Some(world);
        for step in steps {
            let mut world = unused.take().map_or_else(|| self.restore(), Ok)?;
            self.path.push(step);
            if step == Step::End {
                self.coverage.runs += 1;
                self.coverage.seen.append(&mut world.trace.seen);
                self.runs.iter_mut().for_each(|runs| runs.push(names(&self.path)));
                world.take(step)?;
            } else {
                world.take(step)?;
                let still = asleep.iter().copied().filter(|&other| other.commutes_with(step));
                self.visit(world, still.collect())?;
            }
            self.path.pop();
            asleep.extend(self.reduces.then_some(step));
        }
        Ok(())
    }

    fn restore(&self) -> Verdict<Box<World<'a>>> {
        let mut world = World::new(self.scenario, self.bound)?;
        self.path.iter().try_for_each(|&step| world.take(step))?;
        Ok(world)
    }
}

/// Takes the named steps, and tells what happens in each.
pub(crate) fn replay(scenario: &Scenario, steps: &str) -> Result<String, CounterExample> {
    let (mut world, mut impossible) = (None, None);
    let verdict = catch_panic(|| {
        let world = world.insert(World::new(scenario, bound(usize::MAX, usize::MAX))?);
        world.trace.text = Some(String::new());
        for name in steps.split_whitespace() {
            let mut possible = world.possible_steps().into_iter().chain([Step::End]);
            match possible.find(|step| step.to_string() == name) {
                Some(step) => world.take(step)?,
                None => {
                    impossible = Some(name);
                    break;
                }
            }
        }
        Ok(())
    });
    let story = world.and_then(|world| world.trace.text).unwrap_or_default();
    if let Some(name) = impossible {
        panic!("{story}\nthe step {name} is not possible here");
    }
    match verdict {
        Ok(()) => Ok(story),
        Err(violation) => Err(CounterExample { violation, steps: steps.into(), story }),
    }
}

fn names(steps: &[Step]) -> String {
    steps.iter().map(Step::to_string).collect::<Vec<_>>().join(" ")
}

fn catch_panic(run: impl FnOnce() -> Verdict) -> Verdict {
    let panicked = || Violation { property: Property::NoPanic, detail: "see above".into() };
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(panicked()))
}

impl fmt::Display for CounterExample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { violation: Violation { property, detail }, steps, story } = self;
        write!(
            f,
            "{story}\n{property:?}: {detail}\n\nTo repeat it, run this test with STEPS='{steps}'"
        )
    }
}

/// Compares all that each host does, in a search that tries every order of steps and in ours.
#[test]
fn the_reduction_leaves_out_no_behaviour() {
    use crate::step::Action::Close;

    let scenario = Scenario { actions: &[Close(0), Close(1)], ..Scenario::CONNECTED };
    let behaviours = |reduces| {
        let mut runs = Vec::new();
        let search =
            Search { reduces, runs: Some(&mut runs), ..Search::new(&scenario, bound(1, 1)) };
        search.run().unwrap_or_else(|found| panic!("\n{found}"));
        let by_host = runs.iter().map(|steps| {
            let story = replay(&scenario, steps).ok().unwrap();
            let lines = || story.lines().map(str::trim_start);
            ["A ", "B "].map(|name| lines().filter(|it| it.starts_with(name)).collect::<String>())
        });
        (by_host.collect::<BTreeSet<_>>(), runs.len())
    };
    let (all, all_runs) = behaviours(false);
    let (reduced, reduced_runs) = behaviours(true);
    assert!(all == reduced && all.len() > 50, "{} against {}", reduced.len(), all.len());
    assert!(reduced_runs < all_runs / 2, "{reduced_runs} of {all_runs}");
}
