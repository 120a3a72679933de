//! A daemon after many connections, and with `allow` rules.

use std::net::{SocketAddr, UdpSocket};

use anyhow::{Result, ensure};
use hip_testkit::lab;
use hip_testkit::lab::peer_pool::PeerPool;
use hip_wire::{Event, Instant, PeerConfig, UDP_PORT};

use crate::figure::Report;
use crate::tunnel::{self, Tunnel};
use crate::{HERE, Plan, measure};

const BATCH: u64 = 100;
const ADDRESS: &str = "192.0.2.2";
pub(crate) const FIRST_CYCLES: &str = "after the first hundredth";
pub(crate) const ALL_CYCLES: &str = "after all";
pub(crate) const FILTERED: [&str; 2] = ["passed by the last of 16 rules", "passed as replies"];

pub(crate) fn cycles(plan: &Plan, report: &mut Report) -> Result<()> {
    let (count, (site, mut server)) = (plan.crowd * 10 / BATCH * BATCH, lab::two_hosts());
    lab::host_many_addresses(&site, &server, "192.0.2.1");
    server.start("accept = 'any'\ncrypto.puzzle = 0");
    let (daemon, mut peer) = (server.daemon().id(), PeerConfig::default());
    peer.addresses = vec![SocketAddr::new(ADDRESS.parse()?, UDP_PORT)];
    let title = format!("After {count} hosts have connected and closed");
    let figure = report.figure("cycles", &title, "", "Each has a new identity, and none waits.");
    for first in (0..count).step_by(BATCH as usize) {
        let address = lab::many_addresses((first / BATCH) as u32 + 1);
        let mut crowd =
            PeerPool::new(site.enter(|| UdpSocket::bind((address, 0)))?, first..first + BATCH);
        crowd.for_each(|endpoint| {
            endpoint.set_peer(Instant::ZERO, server.hit, peer.clone()).ok();
            endpoint.connect(Instant::ZERO, server.hit).ok();
        });
        crowd.serve_until(|event| matches!(event, Event::Established { .. }));
        crowd.for_each(|endpoint| _ = endpoint.close(Instant::ZERO, server.hit));
        crowd.serve_until(|event| matches!(event, Event::CloseFinished { .. }));
        let row = match first + BATCH {
            done if done == count => ALL_CYCLES,
            done if done == (count / 100).next_multiple_of(BATCH) => FIRST_CYCLES,
            _ => continue,
        };
        figure.add(row, "MiB", [measure::memory_mib(daemon, "VmRSS:")?]);
        figure.add(
            row,
            "descriptors",
            [std::fs::read_dir(format!("/proc/{daemon}/fd"))?.count() as f64],
        );
    }
    ensure!(server.metric("established") == count, "some hosts were not let in");
    Ok(())
}

pub(crate) fn allow(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "Each sample compares two transfers of a second, of which the first has the rules every other time. Both hosts have them. Replies are the data of a transfer that the receiver has opened.";
    let figure =
        report.figure("allow", "CPU time per GB with `allow` rules", "of that without", method);
    let kind = tunnel::Kind::hip("");
    let Tunnel { client, server, target, process_ids, .. } = &Tunnel::up(&kind, true);
    let others: String = (1..16).map(|port| format!("'tcp/{port}', ")).collect();
    let rules = format!("allow = [{others}'tcp/5201']");
    let cost = |rules: &str, direction: &str| -> Result<f64> {
        for (host, peer, addresses) in [(client, server, &[ADDRESS][..]), (server, client, &[])] {
            host.configure(&(peer.as_peer(addresses) + rules));
            host.ctl("reload").success();
        }
        let before = measure::cpu_seconds(process_ids)?;
        let tcp = measure::tcp(client, server, &format!("{target} {direction}"), 1)?;
        Ok((measure::cpu_seconds(process_ids)? - before) / tcp.gigabytes)
    };
    // Many short turns, since the machine's speed drifts by more than the rules cost.
    for turn in 0..plan.rounds * plan.seconds {
        for (row, direction) in FILTERED.into_iter().zip(["", "--reverse"]) {
            let (with, without) = (|| cost(&rules, direction), || cost("", direction));
            let ratio =
                if turn % 2 == 0 { with()? / without()? } else { without()?.recip() * with()? };
            figure.add(row, HERE, [ratio]);
        }
    }
    Ok(())
}
