//! Each behaviour over a matrix of access links: long, narrow, queued, lossy and reordering.

mod live;
mod recovery;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use hip_testkit::sim::{Shape, millis, secs};

const ROUND_TRIPS: [u64; 4] = [1, 50, 600, 4000];
const RATES: [u32; 3] = [32_000, 64_000, 512_000];
const LOSSES: [f64; 3] = [0.0, 0.02, 0.3];

fn matrix() -> Vec<Shape> {
    let queues =
        RATES.into_iter().flat_map(|rate| [millis(500), secs(10)].map(|it| (Some(rate), it)));
    let mut shapes = Vec::new();
    for (rate, queue) in queues.chain([(None, secs(0))]) {
        for (round_trip, loss) in
            ROUND_TRIPS.into_iter().flat_map(|it| LOSSES.map(|loss| (it, loss)))
        {
            // Every second link reorders, in a pattern that gives each value of each dimension both kinds.
            let reorders = (shapes.len() + shapes.len() / 12) % 2 == 1;
            let jitter = millis(if reorders { 20 + round_trip / 4 } else { 0 });
            shapes.push(Shape {
                round_trip: millis(round_trip),
                rate,
                queue,
                loss,
                jitter,
                mtu: None,
            });
        }
    }
    shapes
}

/// Runs `check` with a seed and each link that `applies`. `LINK_SEEDS` asks for more seeds than one.
fn for_each_link(applies: impl Fn(&Shape) -> bool, check: impl Fn(u64, Shape)) {
    let seeds = std::env::var("LINK_SEEDS").map_or(1, |count| count.parse().unwrap());
    let shapes: Vec<Shape> = matrix().into_iter().filter(applies).collect();
    assert!(!shapes.is_empty());
    let step = shapes.len() / crate::seeds(shapes.len() as u64) as usize;
    let mut failures = Vec::new();
    for round in 0..seeds {
        for (number, &shape) in shapes.iter().enumerate().step_by(step) {
            let seed = round * 1000 + number as u64;
            if catch_unwind(AssertUnwindSafe(|| check(seed, shape))).is_err() {
                eprintln!("that was seed {seed} on {shape:?}");
                failures.push(seed);
            }
        }
    }
    assert_eq!(failures, [0; 0]);
}
