//! The judge between simulated hosts, and the real programs in network namespaces.

/// Marks tests as needing what an ordinary `cargo test` does not have.
macro_rules! privileged {
    ($($test:item)*) => {$(
        #[test]
        #[ignore = "needs root and the tools that .ci/run installs"]
        $test
    )*};
}

mod bridged;
mod expiry;
mod fetching;
mod forgery;
mod hotspot;
mod lists;
mod operations;
mod verdicts;
mod wall;
