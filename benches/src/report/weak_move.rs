//! A host with many associations changes its address. The thesis measured the move of one.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::Result;
use hip_testkit::lab::peer_pool::PeerPool;
use hip_testkit::lab::{self, TIMEOUT};
use hip_wire::{Event, UDP_PORT};

use crate::Plan;
use crate::cpu_cap::{self, CpuCap};
use crate::figure::Report;

const PEERS: &str = "192.0.2.2";

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = format!(
        "From the change of address until every peer has verified the new one, or for {TIMEOUT:?}. The weak host is a stand-in and no real device: \
         the default build, held to {} % of a core. Its peers are endpoints on one thread. The paper used RSA-1024.",
        cpu_cap::PERCENT
    );
    let cap = CpuCap::new();
    let cap = cap
        .map_err(|error| report.left_out.push(format!("a weak host's move: no CPU cap: {error}")))
        .ok();
    let figure = report.figure("weak-move", "A move with many associations", "ms", &method);
    let hosts = [("a whole core", None)]
        .into_iter()
        .chain(cap.as_ref().map(|cap| ("a weak host", Some(cap))));
    for (column, cap) in hosts {
        for count in [1, 10, 100, 1000].into_iter().filter(|&count| count <= plan.crowd / 10) {
            let row = format!("{count} association{}", if count == 1 { "" } else { "s" });
            // A weak host's largest move takes most of a minute.
            for _ in 0..if count == 1000 { 1 } else { plan.rounds.min(3) } {
                let (millis, moved) = one_move(count, cap)?;
                figure.add(&row, column, [millis]);
                if moved < count {
                    figure.set_note(&row, column, format!("when only {moved} had moved"));
                }
            }
        }
    }
    Ok(())
}

/// Returns the milliseconds, and how many peers have followed by then.
fn one_move(count: u64, cap: Option<&CpuCap>) -> Result<(f64, u64)> {
    let (mut mobile, site) = lab::two_hosts();
    mobile.sh("ip -6 address flush dev eth0");
    let mut peers = PeerPool::new(site.enter(|| UdpSocket::bind((PEERS, UDP_PORT)))?, 0..count);
    let entry = |(number, hit)| {
        format!(
            "[[peer]]\nname = 'p{number}'\nhit = '{hit}'\naddresses = '{PEERS}'\npersistent = true\n"
        )
    };
    mobile.start(&peers.hits().enumerate().map(entry).collect::<String>());
    peers.serve_until(|event| matches!(event, Event::Established { .. }));
    // The mobile host may still need answers. Its last work for the exchanges must also be over.
    lab::wait_for("every association", || {
        peers.serve_in_real_time(Duration::from_millis(100), |_| false);
        mobile.metric("result=\"established\"") >= count
    });

    cap.map(|cap| cap.hold(mobile.daemon().id())).transpose()?;
    let start = Instant::now();
    mobile.sh("printf 'address del 192.0.2.1/24 dev eth0\\naddress add 192.0.2.3/24 dev eth0\\n' | ip -batch -");
    let moved = peers.serve_in_real_time(TIMEOUT, |event| matches!(event, Event::Moved { .. }));
    Ok((start.elapsed().as_secs_f64() * 1e3, moved as u64))
}
