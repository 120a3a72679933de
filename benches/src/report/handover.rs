//! The gap in a stream of pings, one each millisecond, while the client changes its path.

use std::time::Duration;

use hip_testkit::lab::roaming::{CAFE, CELL, HOME, HOME_V6, Roaming};
use hip_testkit::lab::wait_for;

use crate::figure::Report;
use crate::{HERE, Plan};

pub(crate) fn run(plan: &Plan, report: &mut Report) -> anyhow::Result<()> {
    let method = "The longest time between two replies to a ping each millisecond. In a move the old address and route go before the new ones come; \
                  in a silent failure a router drops all that the first of two uplinks carries.";
    let figure = report.figure("handover", "Gap in a handover", "ms", method);
    for (event, other) in [
        ("address change", CELL),
        ("IPv4 to IPv6 and back", HOME_V6),
        ("into and out of a NAT", CAFE),
    ] {
        let lab = Roaming::connected(&[HOME], "", "");
        let moves = [(HOME, other), (other, HOME)].into_iter().cycle().take(if plan.is_quick {
            2
        } else {
            35
        });
        figure.add(
            event,
            HERE,
            moves.map(|(from, to)| longest_gap(&lab, || lab.move_client(from, to))),
        );
    }
    let fail_over = |_| {
        let lab = Roaming::connected(&[HOME, CELL], "", "");
        longest_gap(&lab, || {
            lab.cut(HOME);
            lab.wait_until_seen_at(CELL.address);
        })
    };
    // The step `moves` has it too.
    let rounds = if plan.is_quick { 0 } else { plan.rounds };
    figure.add("silent path failure", HERE, (0..rounds).map(fail_over));
    Ok(())
}

/// The longest time between two replies, from 100 before the event to 100 after it.
fn longest_gap(lab: &Roaming, event: impl FnOnce()) -> f64 {
    let ping =
        lab.client.spawn(&format!("exec stdbuf -oL ping -n -D -i 0.001 -w 60 {}", lab.server.hit));
    let replies = || -> Vec<f64> {
        let time = |line: &str| line.strip_prefix('[')?.split_once(']')?.0.parse().ok();
        ping.output().lines().filter(|line| line.contains("bytes from")).filter_map(time).collect()
    };
    let wait_for_100_more = || {
        let before = replies().len();
        // Looking seldom leaves the cores to what is measured.
        wait_for("replies", || {
            std::thread::sleep(Duration::from_millis(100));
            replies().len() >= before + 100
        });
    };
    wait_for_100_more();
    event();
    wait_for_100_more();
    replies().windows(2).map(|pair| (pair[1] - pair[0]) * 1000.0).fold(0.0, f64::max)
}
