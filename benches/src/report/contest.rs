//! hipd beside other tunnels, and beside none.

use anyhow::Result;

use crate::Plan;
use crate::contenders::{self, HIPD_CHACHA20, HIPD_RAW};
use crate::energy::{Meter, POWERCAP};
use crate::figure::{Report, Shape};
use crate::measure::{self, Tcp};
use crate::tunnel::{Kind, Tunnel};

pub(crate) const OFFLOADS: &str = "with veth's offloads";
pub(crate) const NO_OFFLOADS: &str = "without";

pub(crate) fn with_offloads(plan: &Plan, report: &mut Report) -> Result<()> {
    let tunnels = prepare(plan, report, true);
    let method = "Those that arrive, from an iperf3 that sends as fast as it can.";
    report.figure("small", "64-byte UDP packets", "thousands a second", method);
    let (pings, title) = (plan.runs(100), "Round trip through each tunnel");
    let method = format!("{pings} pings in each round, 20 ms apart.");
    report.figure("ping", title, "ms", &method).shape = Shape::Distribution;
    let method = "Of the larger end: connected but idle, and at its peak.";
    report.figure("memory", "Resident memory", "MiB", method);

    let small = plan.small.iter().map(contenders::of_build);
    let small: Vec<_> = small.map(|(name, kind)| (name, Tunnel::up(&kind, true))).collect();
    for (name, tunnel) in tunnels.iter().chain(&small) {
        report.add("memory", name, "idle", larger_end(tunnel, "VmRSS:")?);
    }
    for (name, tunnel) in (0..plan.rounds).flat_map(|_| &tunnels) {
        let Tunnel { client, server, target, .. } = tunnel;
        report.add("ping", name, OFFLOADS, measure::round_trips(client, target, 64, pings)?);
        let small =
            measure::small_packets(client, server, target, plan.seconds.div_ceil(3).min(2))?;
        report.add("small", name, OFFLOADS, [small]);
        transfer(plan, report, [name, OFFLOADS], tunnel)?;
    }
    for (name, tunnel) in &tunnels {
        report.add("memory", name, "peak", larger_end(tunnel, "VmHWM:")?);
    }
    Ok(())
}

pub(crate) fn without_offloads(plan: &Plan, report: &mut Report) -> Result<()> {
    let tunnels = prepare(plan, report, false);
    for (name, tunnel) in (0..plan.rounds).flat_map(|_| &tunnels) {
        transfer(plan, report, [name, NO_OFFLOADS], tunnel)?;
    }
    Ok(())
}

/// Starts the figures that both steps have, and the tunnels.
fn prepare(plan: &Plan, report: &mut Report, has_offloads: bool) -> Vec<(&'static str, Tunnel)> {
    let method = "Two namespaces on a veth pair with an MTU of 1500, IPv4 outside and IPv6 inside, but IPv4 inside Nebula. Both tunnel ends and iperf3 \
                  share the cores, and the tunnels take turns. Without its offloads, veth cuts and joins packets as a network card does.";
    report.figure("tcp", "TCP through each tunnel", "Mbit/s", method);
    report.figure("cpu", "CPU time of both tunnel ends", "s/GB", "During the TCP transfers.");
    let method = "Of the processor packages, during the TCP transfers.";
    report.figure("energy", "Energy", "J/GB", method);
    if Meter::start(POWERCAP).is_none() {
        report.left_out.push("energy: this machine has no counters that we can read".into());
    }

    let mut all = contenders::builds(plan);
    if has_offloads || !plan.is_quick {
        all.push((HIPD_CHACHA20, Kind::hip("crypto.chacha20 = 'prefer'")));
        all.push((HIPD_RAW, Kind::hip_with_peer("transport = 'raw'")));
        all.extend(contenders::others(plan, report));
        all.push(("no tunnel", Kind::Plain));
    }
    all.into_iter().map(|(name, kind)| (name, Tunnel::up(&kind, has_offloads))).collect()
}

fn transfer(
    plan: &Plan,
    report: &mut Report,
    [row, column]: [&str; 2],
    tunnel: &Tunnel,
) -> Result<()> {
    let Tunnel { client, server, target, process_ids, .. } = tunnel;
    let (cpu_before, meter) = (measure::cpu_seconds(process_ids)?, Meter::start(POWERCAP));
    let Tcp { mbit_per_second, gigabytes } = measure::tcp(client, server, target, plan.seconds)?;
    let cpu = measure::cpu_seconds(process_ids)? - cpu_before;
    report.add("tcp", row, column, [mbit_per_second]);
    report.add("cpu", row, column, (!process_ids.is_empty()).then_some(cpu / gigabytes));
    let joules = meter.and_then(|meter| meter.joules());
    report.add("energy", row, column, joules.map(|joules| joules / gigabytes));
    Ok(())
}

fn larger_end(tunnel: &Tunnel, field: &str) -> Result<Option<f64>> {
    let sizes = tunnel.process_ids.iter().map(|&id| measure::memory_mib(id, field));
    Ok(sizes.collect::<Result<Vec<_>>>()?.into_iter().reduce(f64::max))
}
