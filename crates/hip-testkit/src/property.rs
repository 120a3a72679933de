//! Property tests as ordinary functions, which rustfmt can format.

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Runs `test` on many values of `strategy`. If it panics, this fails with the smallest such value.
///
/// The seed is fixed, so a failure repeats.
#[track_caller]
pub fn for_all<S: Strategy>(strategy: S, test: impl Fn(S::Value)) {
    let config =
        Config { rng_seed: RngSeed::Fixed(7401), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

#[cfg(test)]
mod tests {
    #[test]
    #[should_panic(expected = "minimal failing input: 500")]
    fn a_false_property_fails_with_the_smallest_value() {
        super::for_all(0..1000, |number| assert!(number < 500));
    }
}
