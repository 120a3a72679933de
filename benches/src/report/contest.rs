//! hipd beside other tunnels, and beside none.

use anyhow::Result;

use crate::Plan;
use crate::energy::{Meter, POWERCAP};
use crate::figure::Report;
use crate::measure::{self, Tcp};
use crate::tunnel::{Kind, Tunnel};

pub(crate) const WIREGUARD: &str = "wireguard-go";
pub(crate) const HIPD: &str = "hipd";
pub(crate) const HIPD_RAW: &str = "hipd, raw IP";
pub(crate) const HIPD_CHACHA20: &str = "hipd, ChaCha20";
pub(crate) const OFFLOADS: &str = "with veth's offloads";
pub(crate) const NO_OFFLOADS: &str = "without";

fn contenders(plan: &Plan, report: &mut Report) -> Vec<(&'static str, Kind)> {
    let mut all = vec![
        (HIPD, Kind::Hip { settings: "", transport: "udp" }),
        (HIPD_CHACHA20, Kind::Hip { settings: "crypto.chacha20 = 'prefer'", transport: "udp" }),
        (HIPD_RAW, Kind::Hip { settings: "", transport: "raw" }),
    ];
    for (name, program, flags) in [
        (WIREGUARD, &plan.wireguard, "--foreground"),
        ("boringtun", &plan.boringtun, "--foreground --disable-drop-privileges"),
    ] {
        match program {
            Some(program) => all.push((name, Kind::Wireguard(program.clone(), flags))),
            None => report.left_out.push(format!("{name}: it is not installed")),
        }
    }
    all.push(("no tunnel", Kind::Plain));
    all
}

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "Two namespaces on a veth pair with an MTU of 1500, IPv4 outside and IPv6 inside. Both tunnel ends and iperf3 share the cores, \
                  and the tunnels take turns. Without its offloads, veth cuts and joins packets as a network card does.";
    report.figure("tcp", "TCP through each tunnel", "Mbit/s", method);
    report.figure("cpu", "CPU time of both tunnel ends", "s/GB", "During the TCP transfers.");
    report.figure(
        "energy",
        "Energy",
        "J/GB",
        "Of the processor packages, during the TCP transfers.",
    );
    report.figure(
        "small",
        "64-byte UDP packets",
        "thousands a second",
        "Those that arrive, from an iperf3 that sends as fast as it can.",
    );
    report.figure(
        "ping",
        "Round trip through each tunnel",
        "ms",
        "100 pings in each round, 20 ms apart.",
    );
    report.figure(
        "memory",
        "Resident memory",
        "MiB",
        "Of the larger end: connected but idle, and at its peak.",
    );
    if Meter::start(POWERCAP).is_none() {
        report.left_out.push("energy: this machine has no counters that we can read".into());
    }

    let contenders = contenders(plan, report);
    for (column, has_offloads) in [(OFFLOADS, true), (NO_OFFLOADS, false)] {
        let tunnels: Vec<_> =
            contenders.iter().map(|(name, kind)| (*name, Tunnel::up(kind, has_offloads))).collect();
        let note_memory = |report: &mut Report, column, field| -> Result<()> {
            for (name, tunnel) in tunnels.iter().filter(|_| has_offloads) {
                let sizes: Result<Vec<f64>> =
                    tunnel.process_ids.iter().map(|&id| measure::memory_mib(id, field)).collect();
                report.add("memory", name, column, sizes?.into_iter().reduce(f64::max));
            }
            Ok(())
        };
        note_memory(report, "idle", "VmRSS:")?;
        for (name, tunnel) in (0..plan.rounds).flat_map(|_| &tunnels) {
            let Tunnel { client, server, target, process_ids, .. } = tunnel;
            if has_offloads {
                report.add("ping", name, column, measure::round_trips(client, target, 64, 100)?);
                report.add(
                    "small",
                    name,
                    column,
                    [measure::small_packets(client, server, target, plan.seconds.min(2))?],
                );
            }
            let (cpu_before, meter) = (measure::cpu_seconds(process_ids)?, Meter::start(POWERCAP));
            let Tcp { mbit_per_second, gigabytes } =
                measure::tcp(client, server, target, plan.seconds)?;
            let cpu = measure::cpu_seconds(process_ids)? - cpu_before;
            report.add("tcp", name, column, [mbit_per_second]);
            report.add("cpu", name, column, (!process_ids.is_empty()).then_some(cpu / gigabytes));
            report.add(
                "energy",
                name,
                column,
                meter.and_then(|meter| meter.joules()).map(|joules| joules / gigabytes),
            );
        }
        note_memory(report, "peak", "VmHWM:")?;
    }
    Ok(())
}
