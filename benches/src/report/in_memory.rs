//! The papers' measurements of the protocol and its cryptography, with no network.

use std::time::{Duration, Instant};

use anyhow::Result;
use hip_bench::algorithms::{
    self, DEFAULT_SUITE, ECC_PAPER_SUITES, GROUPS, IDENTITIES, Key, OTHER_KEYS, Suite, TABLET_SUITE,
};
use hip_bench::pair::{self, Pair, Stages};
use hip_bench::primitives;
use hip_wire::HitSuite;

use crate::figure::{Figure, Report};
use crate::{HERE, Plan};

const PAPERS_PUZZLE: u8 = 10;

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

fn time(operation: &mut impl FnMut()) -> f64 {
    let start = Instant::now();
    operation();
    millis(start.elapsed())
}

fn times(runs: usize, mut operation: impl FnMut()) -> Vec<f64> {
    (0..runs).map(|_| time(&mut operation)).collect()
}

fn exchanges(suite: Suite, difficulty: u8, runs: usize) -> Vec<Stages> {
    let mut pair = Pair::new(suite, difficulty);
    (0..runs).map(|_| pair.exchange()).collect()
}

fn t2(suite: Suite, difficulty: u8, runs: usize) -> Vec<f64> {
    exchanges(suite, difficulty, runs).iter().map(|stages| millis(stages.t[1])).collect()
}

fn name((identity, group): Suite) -> String {
    format!("{identity} + {group}")
}

pub(crate) fn stages(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "T1 and T3 are the Responder's times for I1 and I2, and T2 and T4 the Initiator's for R1 and R2, at K = 10. \
                  Start-up presigns two R1s. The paper used RSA-1024 + MODP-1536, and its whole includes the network.";
    let figure = report.figure("stages", "Stages of the base exchange", "ms", method);
    for suite @ (identity, group) in [TABLET_SUITE, DEFAULT_SUITE] {
        let (runs, column) = (exchanges(suite, PAPERS_PUZZLE, plan.runs(50)), name(suite));
        add_stages(figure, &column, &runs);
        let key = &Key::pair(identity)[0];
        figure.add(
            "start-up",
            &column,
            times(plan.runs(50), || _ = pair::endpoint(key.clone(), group, PAPERS_PUZZLE)),
        );
    }

    let figure = report.figure(
        "mobility",
        "Mobility update",
        "ms",
        "The processing of the three UPDATEs at both hosts. The paper's times include the network.",
    );
    for suite in [TABLET_SUITE, DEFAULT_SUITE] {
        let mut pair = Pair::new(suite, 0);
        pair.connect();
        for turns in (0..plan.runs(35)).map(|_| pair.update()) {
            figure.add("first UPDATE", suite.0, [millis(turns[0])]);
            figure.add("all three", suite.0, [millis(turns.iter().sum())]);
        }
    }
    Ok(())
}

pub(crate) fn version_1(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "The 2007 paper's exact set-up, in memory: HIPv1, RSA-1024 with SHA-1, MODP-1536 and K = 10. \
                  A solution that also suits OpenHIP takes 2^20 hashes. The paper's whole includes the network.";
    let figure = report.figure("hipv1", "The base exchange of HIP version 1", "ms", method);
    for (column, for_openhip, runs) in
        [("RFC 5201's puzzle", false, 50), ("OpenHIP's too", true, 20)]
    {
        let mut pair = Pair::of_version_1(PAPERS_PUZZLE, for_openhip);
        add_stages(
            figure,
            column,
            &(0..plan.runs(runs)).map(|_| pair.exchange()).collect::<Vec<_>>(),
        );
    }
    Ok(())
}

fn add_stages(figure: &mut Figure, column: &str, runs: &[Stages]) {
    for stage in 0..4 {
        figure.add(
            &format!("T{}", stage + 1),
            column,
            runs.iter().map(|stages| millis(stages.t[stage])),
        );
    }
    figure.add("whole", column, runs.iter().map(|stages| millis(stages.whole())));
}

pub(crate) fn puzzles(plan: &Plan, report: &mut Report) -> Result<()> {
    let figure = report.figure(
        "puzzle",
        "T2 against the puzzle's difficulty K",
        "ms",
        "The paper used RSA-1024 + MODP-1536.",
    );
    for suite in [TABLET_SUITE, DEFAULT_SUITE] {
        for difficulty in 0..=plan.max_puzzle {
            figure.add(&difficulty.to_string(), &name(suite), t2(suite, difficulty, plan.runs(30)));
        }
    }

    let figure = report.figure(
        "solver",
        "Puzzle tries",
        "millions a second",
        "Our solver, and a plain loop over the sha2 crate, in turns.",
    );
    for (row, suite) in [("SHA-256", HitSuite::RSA_SHA256), ("SHA-384", HitSuite::ECDSA_SHA384)] {
        let (mut solver, mut plain) = (primitives::solve(suite), primitives::solve_plainly(suite));
        let rate = |millis: f64| f64::from(primitives::PUZZLE_TRIES) / millis / 1000.0;
        for _ in 0..plan.runs(200) {
            figure.add(row, "solver", [rate(time(&mut solver))]);
            figure.add(row, "plain loop", [rate(time(&mut plain))]);
        }
    }
    Ok(())
}

pub(crate) fn groups(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "RSA-1024, K = 10. Our exponents are short (RFC 3526 §8). The paper gives about 1 s, over 5 s and over 35 s for the tablet's three largest.";
    let figure = report.figure("groups", "T2 against the Diffie-Hellman group", "ms", method);
    for (group, _) in GROUPS {
        figure.add(group, HERE, t2((TABLET_SUITE.0, group), PAPERS_PUZZLE, plan.runs(30)));
    }
    let figure = report.figure(
        "agree",
        "Diffie-Hellman agreement",
        "ms",
        "The 160-bit curve is brainpoolP160t1.",
    );
    for (group, _) in GROUPS {
        figure.add(group, HERE, times(plan.runs(50), primitives::agree(group)));
    }
    Ok(())
}

pub(crate) fn signatures(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "RSA from 2048 bits and the check of ECDSA-256 are in assembly, and the rest in portable Rust.";
    report.figure("sign", "Signing", "ms", method);
    report.figure("verify", "Verifying", "ms", method);
    for identity in IDENTITIES.into_iter().filter(|identity| has_time_for(plan, identity)) {
        report.add("sign", identity, HERE, times(plan.runs(50), primitives::sign(identity)));
        report.add("verify", identity, HERE, times(plan.runs(50), primitives::verify(identity)));
    }
    Ok(())
}

pub(crate) fn key_generation(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "DSA includes its parameters, with a q of 160 bits, or 256 beside a p of 2048.";
    let figure = report.figure("keygen", "Making an identity", "ms", method);
    let mut keys = [&IDENTITIES[..], &OTHER_KEYS].concat();
    keys.sort_by_key(|key| (&key[..3], key.len(), *key));
    for key in keys.into_iter().filter(|key| has_time_for(plan, key)) {
        figure.add(key, HERE, times(plan.runs(10), || algorithms::make_key(key)));
    }
    Ok(())
}

/// These keys take seconds to make.
fn has_time_for(plan: &Plan, key: &str) -> bool {
    !plan.is_quick || !["RSA-3072", "RSA-4096", "DSA-2048"].contains(&key)
}

pub(crate) fn connections(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "One core of a Responder, from I1 to CLOSE. The paper's formula is 1 / (3 sign + 2 verify + DH); one of those signatures is R1's, which we share among exchanges.";
    report.figure("connections", "Connections", "a second", method);
    let method = "T2 + T4 at K = 0. The paper's formula is sign + 2 verify + DH, and leaves out making the Initiator's Diffie-Hellman key.";
    report.figure("delay", "The Initiator's delay", "ms", method);
    report.figure(
        "responder",
        "The Responder's time for one exchange",
        "ms",
        "T1 + T3, and the bare sum of sign, verify and DH, in turns.",
    );
    for suite @ (identity, group) in ECC_PAPER_SUITES.into_iter().chain([DEFAULT_SUITE]) {
        let (mut pair, row) = (Pair::new(suite, 0), name(suite));
        let (mut sign, mut verify, mut agree) =
            (primitives::sign(identity), primitives::verify(identity), primitives::agree(group));
        for _ in 0..plan.runs(100) {
            let (stages, sign, verify, agree) =
                (pair.exchange(), time(&mut sign), time(&mut verify), time(&mut agree));
            report.add(
                "connections",
                &row,
                "measured",
                [1000.0 / millis(stages.of_responder() + stages.close)],
            );
            report.add(
                "connections",
                &row,
                "by the formula",
                [1000.0 / (3.0 * sign + 2.0 * verify + agree)],
            );
            report.add("delay", &row, "measured", [millis(stages.of_initiator())]);
            report.add("delay", &row, "by the formula", [sign + 2.0 * verify + agree]);
            report.add("responder", &row, "measured", [millis(stages.of_responder())]);
            report.add("responder", &row, "primitives", [sign + verify + agree]);
        }
    }
    Ok(())
}
