//! hip-node's own TCP beside the kernel's, and what a node costs when idle and with many streams.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use hip_testkit::lab::{self, Host, TIMEOUT};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::contenders;
use crate::figure::Report;
use crate::long_link::LongLink;
use crate::node_iperf::{self, Direction};
use crate::programs::HIPD;
use crate::tunnel::{Kind, Tunnel};
use crate::{HERE, Plan, measure};

pub(crate) const FROM_NODE: &str = "node to hipd";
const TO_NODE: &str = "hipd to node";
pub(crate) const CUBIC: &str = "hipd, CUBIC";
pub(crate) const BBR: &str = "hipd, BBR";
pub(crate) const LISTENING: &str = "listening";
pub(crate) const CONNECTED: &str = "with an open stream";
pub(crate) const MIB: &str = "MiB";
pub(crate) const WAKE_UPS: &str = "wake-ups";
const SERVER: &str = "192.0.2.2";
const STREAMS: usize = 1000;

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    short_link(plan, report)?;
    long_link(plan, report)?;
    echo_server(plan, report)
}

fn short_link(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "As for the tunnels, with veth's offloads. The node runs on one thread, and takes the place \
                  of iperf3's client and of the hipd beside it.";
    report.figure("node-tcp", "TCP of a node", "Mbit/s", method);
    let (client, mut server) = lab::two_hosts();
    server.start(&client.as_peer(&[]));
    let mut tunnels = vec![(HIPD, Tunnel::up(&Kind::hip(""), true))];
    let wireguard = contenders::wireguard(plan, report);
    tunnels.extend(wireguard.map(|(row, kind)| (row, Tunnel::up(&kind, true))));
    for _ in 0..plan.rounds {
        for (row, direction) in [(FROM_NODE, Direction::FromNode), (TO_NODE, Direction::ToNode)] {
            let tcp = node_iperf::tcp(&client, (&server, SERVER), direction, plan.seconds)?;
            report.add("node-tcp", row, HERE, [tcp.mbit_per_second]);
        }
        for (row, Tunnel { client, server, target, .. }) in &tunnels {
            let tcp = measure::tcp(client, server, target, plan.seconds)?;
            report.add("node-tcp", row, HERE, [tcp.mbit_per_second]);
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Sender {
    Node,
    /// With its congestion control, since that decides the rate on such a link.
    Kernel(&'static str),
}

fn long_link(plan: &Plan, report: &mut Report) -> Result<()> {
    let seconds = if plan.is_quick { plan.seconds } else { 4 * plan.seconds };
    let method = format!(
        "A round trip of 50 ms, 1 % of the packets lost each way, and no limit on the rate. The transfers \
         take {seconds} s, and run at the same time on a link each. A node has CUBIC, which takes a loss for congestion; BBR does not."
    );
    report.figure("node-loss", "TCP of a node on a long, lossy link", "Mbit/s", &method);
    let mut senders = vec![(FROM_NODE, Sender::Node)];
    for (row, algorithm) in [(CUBIC, "cubic"), (BBR, "bbr")] {
        if measure::has_congestion_control(algorithm)? {
            senders.push((row, Sender::Kernel(algorithm)));
        } else {
            report.left_out.push(format!("{row}: the kernel has not loaded tcp_{algorithm}"));
        }
    }
    for round in 0..plan.rounds {
        let transfer = |&(row, sender)| Ok((row, over_long_link(sender, round.into(), seconds)?));
        for (row, rate) in measure::at_once(&senders, transfer)? {
            report.add("node-loss", row, HERE, [rate]);
        }
    }
    Ok(())
}

fn over_long_link(sender: Sender, seed: u64, seconds: u32) -> Result<f64> {
    let (client, server) = (&mut Host::new("a"), &mut Host::new("b"));
    let link = LongLink { delay: Duration::from_millis(25), loss: 0.01, seed };
    link.join((client, "eth0", &["192.0.2.1/24"]), (server, "eth0", &["192.0.2.2/24"]));
    server.start(&client.as_peer(&[]));
    let tcp = match sender {
        Sender::Node => node_iperf::tcp(client, (server, SERVER), Direction::FromNode, seconds)?,
        Sender::Kernel(algorithm) => {
            client.start(&server.as_peer(&[SERVER]));
            client.ping(server);
            let target = format!("{} --congestion {algorithm}", server.hit);
            measure::tcp(client, server, &target, seconds)?
        }
    };
    Ok(tcp.mbit_per_second)
}

fn echo_server(plan: &Plan, report: &mut Report) -> Result<()> {
    let span = Duration::from_millis(if plan.is_quick { 250 } else { 30_000 });
    let method = format!(
        "The example's resident memory, and its context switches in {span:?}. The stream comes through a hipd \
         on the same link, which sends a keepalive every 25 s."
    );
    report.figure("node-idle", "An idle echo server", "MiB, and a count", &method);
    let method = format!(
        "What {STREAMS} streams from one peer add to the echo server's resident memory, with the example's \
         own task and buffer for each."
    );
    report.figure("node-streams", "Memory for each open stream", "KiB", &method);

    let (mut client, server) = lab::two_hosts();
    let program = lab::program("examples/echo_server");
    let process = server.spawn(&format!("exec '{}' identity.pem", program.display()));
    process.wait_for_output("listening");
    client.start(&server.as_peer(&[SERVER]));
    let memory = || measure::memory_mib(process.id(), "VmRSS:");
    let open = || {
        let mut stream = TcpStream::connect_timeout(&server.at_hit(7), TIMEOUT)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        echo(&mut stream, 1).map(|()| stream)
    };

    let mut watch = |row| {
        // What has just happened may have set timers.
        thread::sleep(span / 5);
        let before = measure::context_switches(process.id())?;
        thread::sleep(span);
        let wake_ups = measure::context_switches(process.id())? - before;
        report.add("node-idle", row, MIB, [memory()?]);
        report.add("node-idle", row, WAKE_UPS, [wake_ups as f64]);
        anyhow::Ok(())
    };
    watch(LISTENING)?;
    let _first = client.enter(open)?;
    watch(CONNECTED)?;

    let idle = memory()?;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let mut streams = client.enter(|| (0..STREAMS).map(|_| open()).collect::<Result<Vec<_>>>())?;
    let each = || anyhow::Ok([(memory()? - idle) * 1024.0 / STREAMS as f64]);
    report.add("node-streams", "after one byte", HERE, each()?);
    // This passes through all of a stream's buffers, and is too slow for a debug build.
    if !plan.is_quick {
        for stream in &mut streams {
            (0..64).try_for_each(|_| echo(stream, 32 << 10))?;
        }
        report.add("node-streams", "after 2 MiB", HERE, each()?);
    }
    Ok(())
}

fn echo(stream: &mut TcpStream, len: usize) -> Result<()> {
    let (sent, mut echoed) = (vec![7; len], vec![0; len]);
    stream.write_all(&sent)?;
    stream.read_exact(&mut echoed)?;
    ensure!(sent == echoed, "the echo differs");
    Ok(())
}
