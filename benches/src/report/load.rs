//! A daemon under floods, after many connections, and with `allow` rules.

use std::net::{SocketAddr, UdpSocket};
use std::time::Instant as Clock;

use anyhow::{Context, Result, ensure};
use hip_crypto::{Identity, KeyAlgorithm};
use hip_testkit::SeededRandom;
use hip_testkit::lab::flood::{Flood, Kind};
use hip_testkit::lab::peer_pool::PeerPool;
use hip_testkit::lab::{self, Host};
use hip_wire::{Event, Instant, PeerConfig, UDP_PORT};

use crate::figure::Report;
use crate::tunnel::{self, Tunnel};
use crate::{HERE, Plan, measure};

const PER_SECOND: u64 = 20_000;
const BATCH: u64 = 100;
const ADDRESS: &str = "192.0.2.2";
pub(crate) const FLOODS: [&str; 5] =
    ["I1s from one address", "I1s", "unsolved I2s", "solved, bad I2s", "junk ESP"];
pub(crate) const FIRST_CYCLES: &str = "after the first hundredth";
pub(crate) const ALL_CYCLES: &str = "after all";
pub(crate) const FILTERED: [&str; 2] = ["passed by the last of 16 rules", "passed as replies"];

/// A server that accepts anyone, with a cable to each of the others.
struct Siege {
    server: Host,
    client: Host,
    newcomer: Host,
    site: Host,
    newcomers: u64,
}

impl Siege {
    fn new() -> Self {
        let (client, server) = lab::two_hosts();
        let (newcomer, site) = (Host::new("newcomer"), Host::new("site"));
        for (number, host) in [(3, &newcomer), (4, &site)] {
            lab::cable(
                (host, "eth0", &[&format!("192.0.{number}.1/24")]),
                (&server, &host.name, &[&format!("192.0.{number}.2/24")]),
            );
        }
        lab::host_many_addresses(&site, &server, "192.0.4.1");
        client.configure(&server.as_peer(&[ADDRESS]));
        // Small seeds give the identities of the hosts above.
        Self { server, client, newcomer, site, newcomers: 1 << 32 }
    }

    /// The rate of a transfer, and the milliseconds that new hosts take to connect meanwhile.
    fn measure(&mut self, seconds: u32) -> Result<(f64, Vec<f64>)> {
        let Self { server, client, newcomer, newcomers, .. } = self;
        let connect = |_| {
            *newcomers += 1;
            let random = &mut SeededRandom::new(*newcomers);
            newcomer.set_identity(&Identity::generate(KeyAlgorithm::EcdsaP256, random)?);
            newcomer.start(&format!("interface = false\n{}", server.as_peer(&["192.0.3.2"])));
            let connected = measure::json(newcomer, "hipctl --config hipd.toml connect b")?;
            connected["total_ms"].as_f64().context("hipctl gave no time")
        };
        std::thread::scope(|scope| {
            let transfer =
                scope.spawn(|| measure::tcp(client, server, &server.hit.to_string(), seconds));
            let pause = |_: &u32| std::thread::sleep(std::time::Duration::from_millis(500));
            let times = (0..seconds).inspect(pause).map(connect).collect::<Result<_>>();
            Ok((transfer.join().expect("the transfer ends")?.mbit_per_second, times?))
        })
    }

    fn packets_seen(&self) -> u64 {
        let patterns = ["control_packets_total{direction=\"rx", "layer=\"inbound"];
        patterns.into_iter().map(|pattern| self.server.metric(pattern)).sum()
    }
}

pub(crate) fn floods(plan: &Plan, report: &mut Report) -> Result<()> {
    let flood = "The server accepts anyone. Floods come from 131,072 addresses unless the row says one, and share the cores with it.";
    for (id, title, unit, method) in [
        ("flood-rate", "Packets of each flood that the daemon saw", "a second", flood),
        (
            "flood-connect",
            "A base exchange under a flood",
            "ms",
            "By a host that the server has never seen.",
        ),
        (
            "flood-tcp",
            "TCP under a flood",
            "of the rate before it",
            "New hosts connect during both transfers.",
        ),
        (
            "flood-memory",
            "Memory that a flood takes",
            "MiB",
            "The peak of the resident size, less that before the flood.",
        ),
        ("flood-puzzle", "The puzzle under a flood", "K", "At its end."),
    ] {
        report.figure(id, title, unit, method);
    }
    let mut siege = Siege::new();
    for (index, row) in (0..plan.rounds.min(3)).flat_map(|_| FLOODS.into_iter().enumerate()) {
        siege.server.start("accept = 'any'");
        siege.client.reboot();
        siege.client.ping(&siege.server);
        let (calm_rate, calm_times) = siege.measure(plan.seconds)?;
        let daemon = siege.server.daemon().id();
        let (memory, seen) = (measure::memory_mib(daemon, "VmRSS:")?, siege.packets_seen());
        let spi = siege.server.status_of(&siege.client)["inbound_spi"].as_u64();
        let esp = Kind::Esp(spi.context("the client is gone")? as u32);
        let kind =
            [Kind::I1sFromOneSource, Kind::I1s, Kind::UnsolvedI2s, Kind::SolvedI2s, esp][index];

        let (start, address) = (Clock::now(), "192.0.4.2".parse()?);
        let flood = Flood::start(&siege.site, &siege.server, address, kind, PER_SECOND);
        let (rate, times) = siege.measure(plan.seconds)?;
        drop(flood);
        let elapsed = start.elapsed().as_secs_f64();
        let growth = measure::memory_mib(daemon, "VmHWM:")? - memory;
        report.add("flood-puzzle", row, HERE, [siege.server.metric("puzzle_difficulty") as f64]);
        report.add("flood-rate", row, HERE, [(siege.packets_seen() - seen) as f64 / elapsed]);
        report.add("flood-connect", "none", HERE, calm_times);
        report.add("flood-connect", row, HERE, times);
        report.add("flood-tcp", row, HERE, [rate / calm_rate]);
        report.add("flood-memory", row, HERE, [growth]);
    }
    Ok(())
}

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
    let kind = tunnel::Kind::Hip { settings: "", transport: "udp" };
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
