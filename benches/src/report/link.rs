//! The first paper's measurements over a link: between namespaces, or to a second machine.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use hip_esp::Layout;
use hip_testkit::lab::{self, Host};
use hip_wire::EspSuite;

use crate::cpu_cap::{self, CpuCap};
use crate::figure::Report;
use crate::{HERE, Plan, measure, programs};

const HIPCTL: &str = "hipctl --config hipd.toml";
const ROUND_TRIP_METHOD: &str =
    "ESP's size is that of the 64-byte ping once it is sealed and in UDP.";

fn add_round_trips(
    report: &mut Report,
    column: &str,
    client: &Host,
    [plain, hit]: [&str; 2],
    count: usize,
) -> Result<()> {
    let sealed_len = Layout::of(EspSuite::AES128_GCM).context("no such suite")?.sealed_len(64) + 8;
    for (row, target, len) in
        [("plain, 64 B", plain, 64), ("plain, ESP's size", plain, sealed_len), ("HIP", hit, 64)]
    {
        // As in the paper, the first is left out: it waits for the neighbour or the base exchange.
        report.add(
            "round-trip",
            row,
            column,
            measure::round_trips(client, target, len, count + 1)?.into_iter().skip(1),
        );
    }
    Ok(())
}

pub(crate) fn in_namespaces(plan: &Plan, report: &mut Report) -> Result<()> {
    let (mut a, mut b) = lab::two_hosts();
    a.start(&b.as_peer(&["2001:db8::2"]));
    b.start(&a.as_peer(&[]));
    let targets = ["2001:db8::2", &b.hit.to_string()];
    report.figure("round-trip", "Round trip, plain and over HIP", "ms", ROUND_TRIP_METHOD);
    add_round_trips(report, HERE, &a, targets, plan.runs(100))?;

    let method = "IPv6 on a link shaped to 22 Mbit/s with its headers, for the paper's 802.11g.";
    report.figure("shaped", "TCP on a slow link", "Mbit/s", method);
    for host in [&a, &b] {
        host.sh("tc qdisc add dev eth0 root tbf rate 22mbit burst 16k latency 50ms");
    }
    for (row, target) in (0..plan.rounds).flat_map(|_| ["plain", "HIP"].into_iter().zip(targets)) {
        report.add(
            "shaped",
            row,
            HERE,
            [measure::tcp(&a, &b, target, plan.seconds)?.mbit_per_second],
        );
    }
    Ok(())
}

pub(crate) fn handshakes(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = format!(
        "`hipctl connect` between two daemons, with the default algorithms. A weak host is a stand-in and no real device: \
         the portable backend, held to {} % of a core. The paper used RSA-1024 + MODP-1536.",
        cpu_cap::PERCENT
    );
    report.figure("handshake", "Base exchange, end to end", "ms", &method);
    for (row, weak_hosts) in [("strong to strong", 0), ("weak to strong", 1), ("weak to weak", 2)] {
        // An exchange is serial, so two hosts under one cap are as slow as two slow processors.
        let weaken = || {
            anyhow::Ok((
                programs::variant(programs::PORTABLE)?,
                CpuCap::new().context("no CPU cap")?,
            ))
        };
        let weak = match (weak_hosts > 0).then(weaken).transpose() {
            Ok(weak) => weak,
            Err(error) => {
                report.left_out.push(format!("{row}: {error:#}"));
                continue;
            }
        };
        let mut hosts = <[Host; 2]>::from(lab::two_hosts());
        hosts[0].configure(&hosts[1].as_peer(&["192.0.2.2"]));
        hosts[1].configure(&hosts[0].as_peer(&[]));
        for (number, host) in hosts.iter_mut().enumerate() {
            let weak = weak.as_ref().filter(|_| number < weak_hosts);
            programs::launch(host, weak.map_or(Path::new("hipd"), |(program, _)| program));
            weak.map(|(_, cap)| cap.hold(host.daemon().id())).transpose()?;
        }
        report.add(
            "handshake",
            row,
            HERE,
            measure::handshakes(&hosts[0], HIPCTL, "b", plan.runs(50))?,
        );
    }
    Ok(())
}

/// Through the hipd that runs on this machine, to a peer of it that runs `iperf3 --server`.
pub(crate) fn to_machine(
    plan: &Plan,
    report: &mut Report,
    peer: &str,
    config: &Path,
) -> Result<()> {
    let (here, column) = (Host::on_loopback("here"), format!("to {peer}"));
    let hipctl = format!("hipctl --config '{}'", std::path::absolute(config)?.display());
    let status = measure::json(&here, &format!("{hipctl} connect {peer}"))?["peer"].take();
    let (Some(remote), Some(hit)) = (status["remote"].as_str(), status["hit"].as_str()) else {
        anyhow::bail!("hipctl does not say where {peer} is")
    };
    let plain =
        remote.parse::<SocketAddr>().map_or(remote.into(), |socket| socket.ip().to_string());

    let figure = report.figure(
        "handshake",
        "Base exchange, end to end",
        "ms",
        "`hipctl connect`, with the daemons' own algorithms.",
    );
    figure.add("two machines", &column, measure::handshakes(&here, &hipctl, peer, plan.runs(50))?);
    report.figure("round-trip", "Round trip, plain and over HIP", "ms", ROUND_TRIP_METHOD);
    add_round_trips(report, &column, &here, [&plain, hit], 100)?;
    let figure =
        report.figure("shaped", "TCP, plain and over HIP", "Mbit/s", "On the link as it is.");
    for (row, target) in (0..plan.rounds).flat_map(|_| [("plain", plain.as_str()), ("HIP", hit)]) {
        // iperf3's server needs a moment between two clients.
        std::thread::sleep(std::time::Duration::from_millis(300));
        let tcp = measure::tcp_to(&here, target, plan.seconds)
            .with_context(|| format!("is `iperf3 --server` running on {peer}?"))?;
        figure.add(row, &column, [tcp.mbit_per_second]);
    }
    Ok(())
}
