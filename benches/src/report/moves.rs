//! A client with two uplinks on a path of 20 ms: moves whose old address still works, and a silent failure.

use std::time::Duration;

use anyhow::Result;
use hip_testkit::lab::roaming::{Attachment, CELL, HOME, Roaming, SERVER_V4};
use hip_testkit::lab::wait_for;

use crate::Plan;
use crate::echo::{Disturbance, Echo};
use crate::figure::Report;
use crate::long_link::with_round_trip;
use crate::programs::Build;

pub(crate) const SOFT_MOVES: [&str; 2] = ["to a new uplink", "back to the first"];
pub(crate) const SILENT_FAILURE: &str = "the first of two uplinks";
const INTERVAL: Duration = Duration::from_millis(1);

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "The client sends a datagram each millisecond, and the server sends it back. The round trip is 20 ms. \
                  An uplink with a better route comes up, and later the first one's route becomes the best again. Both work throughout.";
    report.figure("move-loss", "Lost in a move whose old address works", "datagrams", method);
    report.figure("move-gap", "Gap in such a move", "ms", "The longest time without a reply.");
    let method =
        "With the same stream and path. The router drops all that the uplink in use carries.";
    report.figure("failover", "Gap when an uplink fails silently", "ms", method);
    for build in (0..plan.rounds).flat_map(|_| &plan.builds) {
        let (moves, failure) = std::thread::scope(|scope| {
            let failure = scope.spawn(|| silent_failure(plan, build));
            (soft_moves(plan, build), failure.join().expect("the failure ends"))
        });
        for (row, Disturbance { gap_ms, lost }) in SOFT_MOVES.into_iter().zip(moves?) {
            report.add("move-loss", row, build.name, [lost as f64]);
            report.add("move-gap", row, build.name, [gap_ms]);
        }
        report.add("failover", SILENT_FAILURE, build.name, [failure?.gap_ms]);
    }
    Ok(())
}

fn soft_moves(plan: &Plan, build: &Build) -> Result<[Disturbance; 2]> {
    let lab = connected(build, &[HOME]);
    let echo = Echo::new(plan, &lab.client, &lab.server, INTERVAL)?;
    let move_to = |uplink: Attachment, changes: String| {
        echo.during(|| {
            lab.change(&changes);
            wait_until(|| lab.client_seen_at().starts_with(uplink.address));
        })
    };
    Ok([
        move_to(CELL, CELL.add_address() + &CELL.add_route(50))?,
        move_to(HOME, HOME.add_route(10))?,
    ])
}

fn silent_failure(plan: &Plan, build: &Build) -> Result<Disturbance> {
    let lab = connected(build, &[HOME, CELL]);
    wait_until(|| {
        let locators = lab.server.status_of(&lab.client)["locators"].take();
        (0..2).all(|index| locators[index]["state"] == "active")
    });
    Echo::new(plan, &lab.client, &lab.server, INTERVAL)?.during(|| lab.cut(HOME))
}

fn connected(build: &Build, attachments: &[Attachment]) -> Roaming {
    let mut lab = Roaming::linked_by(with_round_trip::<20>, attachments);
    let Roaming { client, server, .. } = &mut lab;
    build.install([&mut *client, &mut *server]);
    server.start(&client.as_peer(&[]));
    client.start(&server.as_peer(&[SERVER_V4]));
    client.ping(server);
    lab
}

/// Asking seldom leaves the cores to what is measured.
fn wait_until(condition: impl Fn() -> bool) {
    wait_for("the server to know the client's addresses", || {
        std::thread::sleep(Duration::from_millis(100));
        condition()
    });
}
