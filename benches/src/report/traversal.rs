//! Two hosts behind NATs.

use anyhow::Result;
use hip_testkit::lab::hub::{HubTopology, Site};

use crate::figure::Report;
use crate::{HERE, Plan, measure};

/// Each round has new hosts and NATs, so that no mapping is left from the last.
pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    report.figure(
        "first-ping",
        "First ping through two NATs",
        "ms",
        "With the base exchange. It passes the relay, and the row names the path that follows.",
    );
    report.figure(
        "relay",
        "TCP through two NATs",
        "Mbit/s",
        "The server and the routers share the cores too.",
    );
    for (path, site) in (0..plan.rounds)
        .flat_map(|_| [("direct", Site::PreservingNat), ("relayed", Site::RandomisingNat)])
    {
        let topology = HubTopology::running([site; 2]);
        let HubTopology { a, b, .. } = &topology;
        report.add("first-ping", path, HERE, measure::round_trips(a, &b.hit.to_string(), 64, 1)?);
        topology.wait_for_path(path);
        report.add(
            "relay",
            path,
            HERE,
            [measure::tcp(a, b, &b.hit.to_string(), plan.seconds)?.mbit_per_second],
        );
    }
    Ok(())
}
