//! How often an idle tunnel wakes the processor, which stands in for the papers' battery life.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use hip_testkit::lab;

use crate::figure::Report;
use crate::tunnel::{Kind, Tunnel};
use crate::{Plan, contenders, measure};

const COLUMNS: [&str; 2] = ["the caller", "the called host"];

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    // Six of hipd's keepalives.
    let span = Duration::from_millis(if plan.is_quick { 250 } else { 150_000 });
    let method = format!(
        "The context switches of all threads in {span:?}, scaled to an hour. The watch begins {:?} after one ping. \
         By default hipd's caller sends a keepalive every 25 s, and the other tunnels send none.",
        span / 10
    );
    report.figure("idle", "Wake-ups when idle", "an hour", &method);
    let mut all = contenders::builds(plan);
    all.push(("hipd, no keepalives", Kind::hip_with_peer("keepalive = 'off'")));
    all.extend(contenders::others(plan, report));
    let tunnels = measure::at_once(&all, |(name, kind)| Ok((*name, Tunnel::up(kind, true))))?;
    let (a, b) = lab::two_peers("");
    let unconnected = ("hipd, not connected", vec![a.daemon().id(), b.daemon().id()]);
    let rows = tunnels
        .iter()
        .map(|(name, tunnel)| (*name, tunnel.process_ids.clone()))
        .chain([unconnected]);
    let cells: Vec<_> = rows
        .flat_map(|(row, ids)| {
            COLUMNS.into_iter().zip(ids).map(move |(column, id)| (row, column, id))
        })
        .collect();

    let count =
        || cells.iter().map(|&(.., id)| measure::context_switches(id)).collect::<Result<Vec<_>>>();
    // The exchange has set timers, and so has each new link.
    sleep(span / 10);
    let before = count()?;
    sleep(span);
    for ((row, column, _), (after, before)) in cells.iter().zip(count()?.into_iter().zip(before)) {
        // A thread that has ended takes its count along.
        report.add(
            "idle",
            row,
            column,
            [after.saturating_sub(before) as f64 * 3600.0 / span.as_secs_f64()],
        );
    }
    Ok(())
}
