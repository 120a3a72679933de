//! The papers' measurements under Criterion. `MAX_PUZZLE=25` adds the hardest puzzles.

use std::hint::black_box;
use std::time::Duration;

use criterion::{BatchSize, Bencher, Criterion, Throughput, criterion_group, criterion_main};
use hip_bench::algorithms::{
    DEFAULT_SUITE, ECC_PAPER_SUITES, GROUPS, IDENTITIES, Key, Suite, TABLET_SUITE,
};
use hip_bench::pair::{self, Pair, Stages};
use hip_bench::primitives;
use hip_esp::{Opener, Sealer};
use hip_wire::codec::packet::Packet;
use hip_wire::{EspSuite, HitSuite, SaKeys, Secret};

const PAPERS_PUZZLE: u8 = 10;

/// Runs whole exchanges, and counts one part of each.
fn time_part(
    bencher: &mut Bencher<'_>,
    suite: Suite,
    difficulty: u8,
    part: impl Fn(Stages) -> Duration,
) {
    let mut pair = Pair::new(suite, difficulty);
    bencher.iter_custom(|runs| (0..runs).map(|_| part(pair.exchange())).sum());
}

/// Each identity with the default group, each group with the default identity, and the papers' pairs.
fn suites() -> impl Iterator<Item = Suite> {
    let (identity, group) = DEFAULT_SUITE;
    let groups = GROUPS
        .into_iter()
        .filter(move |&(other, _)| other != group)
        .map(move |(other, _)| (identity, other));
    IDENTITIES.map(|other| (other, group)).into_iter().chain(groups).chain(ECC_PAPER_SUITES)
}

fn exchange(criterion: &mut Criterion) {
    for suite @ (identity, group) in suites() {
        let mut benches = criterion.benchmark_group(format!("exchange/{identity}+{group}"));
        for stage in 0..4 {
            benches.bench_function(format!("T{}", stage + 1), |bencher| {
                time_part(bencher, suite, PAPERS_PUZZLE, |stages| stages.t[stage])
            });
        }
        benches.bench_function("whole", |bencher| {
            time_part(bencher, suite, PAPERS_PUZZLE, Stages::whole)
        });
        benches.bench_function("start-up", |bencher| {
            let key = &Key::pair(identity)[0];
            bencher.iter(|| pair::endpoint(key.clone(), group, PAPERS_PUZZLE))
        });
    }
}

fn t2(criterion: &mut Criterion) {
    let hardest = std::env::var("MAX_PUZZLE")
        .map_or(20, |text| text.parse().expect("MAX_PUZZLE is a number"));
    for difficulty in 0..=hardest {
        criterion.bench_function(&format!("T2/K={difficulty}"), |bencher| {
            time_part(bencher, TABLET_SUITE, difficulty, |stages| stages.t[1])
        });
    }
    for (group, _) in GROUPS {
        criterion.bench_function(&format!("T2/{group}"), |bencher| {
            time_part(bencher, (TABLET_SUITE.0, group), PAPERS_PUZZLE, |stages| stages.t[1])
        });
    }
}

/// The formulas are those of the ECC paper's Table I, and leave the puzzle out.
fn connections(criterion: &mut Criterion) {
    for suite @ (identity, group) in ECC_PAPER_SUITES.into_iter().chain([DEFAULT_SUITE]) {
        let formula = |bencher: &mut Bencher<'_>, signatures: usize| {
            let (mut sign, mut verify, mut agree) = (
                primitives::sign(identity),
                primitives::verify(identity),
                primitives::agree(group),
            );
            bencher.iter(|| ((0..signatures).for_each(|_| sign()), verify(), verify(), agree()))
        };
        let mut benches = criterion.benchmark_group(format!("connections/{identity}+{group}"));
        benches.bench_function("initiator", |bencher| {
            time_part(bencher, suite, 0, Stages::of_initiator)
        });
        benches.bench_function("initiator by formula", |bencher| formula(bencher, 1));
        benches.throughput(Throughput::Elements(1));
        benches.bench_function("responder", |bencher| {
            time_part(bencher, suite, 0, |stages| stages.of_responder() + stages.close)
        });
        benches.bench_function("responder by formula", |bencher| formula(bencher, 3));
    }
}

fn primitives(criterion: &mut Criterion) {
    for identity in IDENTITIES {
        criterion.bench_function(&format!("sign/{identity}"), |bencher| {
            bencher.iter(primitives::sign(identity))
        });
        criterion.bench_function(&format!("verify/{identity}"), |bencher| {
            bencher.iter(primitives::verify(identity))
        });
        criterion.bench_function(&format!("keygen/{identity}"), |bencher| {
            bencher.iter(|| Key::generate(identity))
        });
    }
    for (group, _) in GROUPS {
        criterion.bench_function(&format!("agree/{group}"), |bencher| {
            bencher.iter(primitives::agree(group))
        });
        criterion.bench_function(&format!("keygen/{group}"), |bencher| {
            bencher.iter(primitives::generate_dh(group))
        });
    }
    let mut benches = criterion.benchmark_group("puzzle");
    benches.throughput(Throughput::Elements(primitives::PUZZLE_TRIES.into()));
    for suite in [HitSuite::RSA_SHA256, HitSuite::ECDSA_SHA384] {
        benches.bench_function(format!("{suite}/solver"), |bencher| {
            bencher.iter(primitives::solve(suite))
        });
        benches.bench_function(format!("{suite}/plain loop"), |bencher| {
            bencher.iter(primitives::solve_plainly(suite))
        });
    }
}

fn mobility(criterion: &mut Criterion) {
    for suite @ (identity, _) in [TABLET_SUITE, DEFAULT_SUITE] {
        criterion.bench_function(&format!("mobility/{identity}"), |bencher| {
            let mut pair = Pair::new(suite, 0);
            pair.connect();
            bencher.iter_custom(|runs| (0..runs).flat_map(|_| pair.update()).sum())
        });
    }
}

fn esp(criterion: &mut Criterion) {
    for suite in [
        EspSuite::AES128_GCM,
        EspSuite::CHACHA20_POLY1305,
        EspSuite::AES128_CBC_SHA256,
        EspSuite::AES256_CBC_SHA256,
    ] {
        let (encryption, authentication) = suite.key_lengths().unwrap();
        let keys = || {
            SaKeys::new(
                256,
                suite,
                Secret::new(&vec![1; encryption]),
                Secret::new(&vec![2; authentication]),
            )
        };
        let mut benches = criterion.benchmark_group(format!("esp/{suite}"));
        for len in [64, 576, 1400, 8900] {
            let (mut sealer, mut opener) =
                (Sealer::new(keys()).unwrap(), Opener::new(keys()).unwrap());
            let mut packet = vec![0; sealer.layout().sealed_len(len)];
            benches.throughput(Throughput::Bytes(len as u64));
            benches.bench_function(format!("seal/{len}"), |bencher| {
                bencher.iter(|| sealer.seal(black_box(&mut packet), len, 17).unwrap())
            });
            benches.bench_function(format!("open/{len}"), |bencher| {
                let seal = || sealer.seal(&mut packet, len, 17).map(|_| packet.clone()).unwrap();
                bencher.iter_batched_ref(
                    seal,
                    |sealed| opener.open(sealed).unwrap(),
                    BatchSize::NumIterations(32),
                )
            });
        }
    }
}

fn parsing(criterion: &mut Criterion) {
    for (name, datagram) in
        ["I1", "R1", "I2", "R2"].into_iter().zip(Pair::new(DEFAULT_SUITE, 0).connect().1)
    {
        criterion.bench_function(&format!("parse/{name}"), |bencher| {
            bencher.iter(|| Packet::parse(black_box(&datagram[4..])).unwrap().tlvs().count())
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_millis(500));
    targets = exchange, t2, connections, primitives, mobility, esp, parsing
}
criterion_main!(benches);
