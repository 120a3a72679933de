//! A client with two uplinks: moves whose old address still works, a silent failure, and links that only seem to fail.

use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use hip_testkit::lab::hub::{HubTopology, Site};
use hip_testkit::lab::roaming::{Attachment, CELL, HOME, Roaming, SERVER_V4};
use hip_testkit::lab::{Link, wait_for};

use crate::echo::{Disturbance, Echo};
use crate::figure::Report;
use crate::long_link::with_round_trip;
use crate::programs::Build;
use crate::{Plan, measure};

pub(crate) const SOFT_MOVES: [&str; 2] = ["to a new uplink", "back to the first"];
/// On paths with a round trip of 20 ms.
pub(crate) const SILENT_FAILURES: [&str; 3] =
    ["without a relay", "between NATs, the caller's", "between NATs, the called host's"];
const RELAYED_FAILURES: [&str; 2] = ["relayed, the caller's", "relayed, the called host's"];
pub(crate) const POOR_PATHS: [&str; 3] =
    ["20 ms, 10 % loss", "200 ms, 5 % loss", "600 ms, 1 % loss"];
/// Their links, and their losses in percent.
const POOR_LINKS: [(Link, u8); 3] =
    [(with_round_trip::<20>, 10), (with_round_trip::<200>, 5), (with_round_trip::<600>, 1)];
const INTERVAL: Duration = Duration::from_millis(1);

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "The client sends a datagram each millisecond, and the server sends it back. The round trip is 20 ms. \
                  An uplink with a better route comes up, and later the first one's route becomes the best again. Both work throughout.";
    report.figure("move-loss", "Lost in a move whose old address works", "datagrams", method);
    report.figure("move-gap", "Gap in such a move", "ms", "The longest time without a reply.");
    let method = "On the same path, with a datagram every 5 ms. The router drops all that the uplink in use carries. \
                  Hosts behind NATs have a relay, 20 ms from each. A relayed path has 40 ms.";
    report.figure("failover", "Gap when an uplink fails silently", "ms", method);
    for build in (0..plan.rounds).flat_map(|_| &plan.builds) {
        let (moves, failure) = thread::scope(|scope| {
            let failure = scope.spawn(|| silent_failure(plan, build));
            (soft_moves(plan, build), failure.join().expect("the failure ends"))
        });
        for (row, Disturbance { gap_ms, lost }) in SOFT_MOVES.into_iter().zip(moves?) {
            report.add("move-loss", row, build.name, [lost as f64]);
            report.add("move-gap", row, build.name, [gap_ms]);
        }
        report.add("failover", SILENT_FAILURES[0], build.name, [failure?.gap_ms]);
        let direct = SILENT_FAILURES[1..].iter().map(|row| (row, Site::PreservingNat));
        let relayed = RELAYED_FAILURES.iter().map(|row| (row, Site::RandomisingNat));
        let cases = direct.chain(relayed).zip([true, false].into_iter().cycle());
        for ((row, site), is_callers) in cases.take(if plan.is_quick { 1 } else { 4 }) {
            let gap = failure_behind_nat(plan, build, site, is_callers)?.gap_ms;
            report.add("failover", row, build.name, [gap]);
        }
    }
    false_failovers(plan, report)
}

fn false_failovers(plan: &Plan, report: &mut Report) -> Result<()> {
    let span =
        if plan.is_quick { Duration::ZERO } else { Duration::from_secs((4 * plan.seconds).into()) };
    let method = format!(
        "The client's moves in {span:?} of a datagram every 10 ms. Both uplinks have the row's round trip, and its random loss each way."
    );
    let figure =
        report.figure("false-failover", "Failovers while no uplink has failed", "moves", &method);
    let paths = POOR_PATHS.into_iter().zip(POOR_LINKS).take(if plan.is_quick { 1 } else { 3 });
    let cases = paths.flat_map(|path| plan.builds.iter().map(move |build| (path, build)));
    let counts = measure::at_once(cases, |((row, (link, percent)), build)| {
        let lab = with_spare_uplink(link, build);
        let before = lab.client.metric("hipd_moves_total");
        Echo::new(plan, &lab.client, &lab.server, 10 * INTERVAL)?.during(|| {
            lab.drop_silently(&[&format!("numgen random mod 100 < {percent}")]);
            sleep(span);
        })?;
        Ok((row, build.name, lab.client.metric("hipd_moves_total") - before))
    })?;
    for (row, column, moves) in counts {
        figure.add(row, column, [moves as f64]);
    }
    Ok(())
}

fn soft_moves(plan: &Plan, build: &Build) -> Result<[Disturbance; 2]> {
    let lab = connected(with_round_trip::<20>, build, &[HOME]);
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
    let lab = with_spare_uplink(with_round_trip::<20>, build);
    Echo::new(plan, &lab.client, &lab.server, 5 * INTERVAL)?.during(|| lab.cut(HOME))
}

fn failure_behind_nat(
    plan: &Plan,
    build: &Build,
    site: Site,
    is_callers: bool,
) -> Result<Disturbance> {
    let mut net = HubTopology::linked_by(with_round_trip::<10>);
    let [of_a, of_b, spare] = [site; 3].map(|site| net.add_site(site));
    net.attach(&net.a, of_a, 2);
    net.attach(&net.b, of_b, 3);
    let (host, first) = if is_callers { (&net.a, of_a) } else { (&net.b, of_b) };
    net.attach_spare(host, spare, 4);
    build.install([&mut net.a, &mut net.b, &mut net.hub]);
    net.start("relay", "", "");
    net.wait_for_path(if site.has_direct_path(site) { "direct" } else { "relayed" });
    Echo::new(plan, &net.a, &net.b, 5 * INTERVAL)?.during(|| net.cut(first))
}

fn with_spare_uplink(link: Link, build: &Build) -> Roaming {
    let lab = connected(link, build, &[HOME, CELL]);
    wait_until(|| {
        let locators = lab.server.status_of(&lab.client)["locators"].take();
        (0..2).all(|index| locators[index]["state"] == "active")
    });
    lab
}

fn connected(link: Link, build: &Build, attachments: &[Attachment]) -> Roaming {
    let mut lab = Roaming::linked_by(link, attachments);
    let Roaming { client, server, .. } = &mut lab;
    build.install([&mut *client, &mut *server]);
    server.start(&client.as_peer(&[]));
    client.start(&server.as_peer(&[SERVER_V4]));
    measure::wait_for_reply(client, &server.hit.to_string());
    lab
}

/// Asking seldom leaves the cores to what is measured.
fn wait_until(condition: impl Fn() -> bool) {
    wait_for("the server to know the client's addresses", || {
        sleep(Duration::from_millis(100));
        condition()
    });
}
