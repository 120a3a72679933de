//! Hybrid post-quantum keys beside classical ones.

use anyhow::{Result, ensure};
use hip_bench::pair::Pair;
use hip_testkit::sim::{A, B, Sim, Site, millis, secs};
use hip_wire::{PostQuantum, Service};

use crate::figure::Report;
use crate::tunnel::{Kind, Tunnel};
use crate::{Plan, measure};

pub(crate) const HYBRID: &str = "hybrid";
pub(crate) const CLASSICAL: &str = "classical";
pub(crate) const DIRECT: &str = "direct";
pub(crate) const RELAYED: &str = "relayed";
pub(crate) const RESPONDER: &str = "Responder";
pub(crate) const TCP: &str = "hipd to hipd";

const KINDS: [(&str, PostQuantum, &str); 2] = [
    (CLASSICAL, PostQuantum::Off, "crypto.post_quantum = 'off'"),
    (HYBRID, PostQuantum::Require, "crypto.post_quantum = 'require'"),
];

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "In the simulator, from the first message until its reply is back. \
                  A round trip between the hosts takes 100 ms, also through the relay.";
    let figure = report.figure("hybrid-delay", "Time to the first reply", "round trips", method);
    for (column, setting, _) in KINDS {
        figure.add(DIRECT, column, [round_trips(Sim::pair(1), setting, 2)?]);
        let relayed = Sim::via_hub(1, Service::Relay, [Site::RandomisingNat; 2]);
        figure.add(RELAYED, column, [round_trips(relayed, setting, 4)?]);
    }

    let method = "All of each host's work until both can send data, in memory and in turns, with P-256 and K = 0.";
    let figure = report.figure("hybrid-cpu", "CPU time of an exchange", "ms", method);
    let mut pairs = KINDS.map(|(column, setting, _)| (column, Pair::with_post_quantum(setting)));
    for _ in 0..plan.runs(1000) {
        for (column, pair) in &mut pairs {
            for (row, time) in ["Initiator", RESPONDER].into_iter().zip(pair.whole_exchange()) {
                figure.add(row, column, [time.as_secs_f64() * 1000.0]);
            }
        }
    }

    let figure = report.figure(
        "hybrid-tcp",
        "TCP by the kind of keys",
        "Mbit/s",
        "In turns, on a veth pair.",
    );
    let tunnels =
        KINDS.map(|(column, _, settings)| (column, Tunnel::up(&Kind::hip(settings), true)));
    for (column, Tunnel { client, server, target, .. }) in (0..plan.rounds).flat_map(|_| &tunnels) {
        figure.add(
            TCP,
            column,
            [measure::tcp(client, server, target, plan.seconds)?.mbit_per_second],
        );
    }
    Ok(())
}

/// A round trip between [`A`] and [`B`] crosses the network so many times.
fn round_trips(mut sim: Sim, setting: PostQuantum, crossings: u32) -> Result<f64> {
    for host in [A, B] {
        sim.reconfigure(host, |config| config.post_quantum = setting);
    }
    sim.run_for(secs(1));
    sim.network.latency = millis(100) / crossings;
    let start = sim.now;
    for (from, to) in [(A, B), (B, A)] {
        let number = sim.send(from, to);
        ensure!(sim.run_until(secs(5), |sim| sim[to].delivered.contains(&number)), "no data flows");
    }
    Ok((sim.now - start).div_duration_f64(millis(100)))
}
