//! A daemon under floods.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hip_crypto::{Identity, KeyAlgorithm};
use hip_testkit::SeededRandom;
use hip_testkit::lab::flood::{Flood, Kind};
use hip_testkit::lab::{self, Host};
use serde_json::Value;

use crate::figure::Report;
use crate::programs::Build;
use crate::{HERE, Plan, measure};

const PER_SECOND: u64 = 20_000;
/// More than one thread can send.
const UNLIMITED: u64 = 100_000_000;
/// Before each newcomer.
const PAUSE: Duration = Duration::from_millis(400);
const ADDRESS: &str = "192.0.2.2";
pub(crate) const FLOODS: [&str; 5] =
    ["I1s from one address", "I1s", "unsolved I2s", "solved, bad I2s", "junk ESP"];
pub(crate) const STEADY: &str = "20,000 I1s a second";
pub(crate) const UTMOST: &str = "the most I1s";

/// A host that has a new identity for each exchange.
struct Newcomer {
    host: Host,
    config: String,
    seed: u64,
}

impl Newcomer {
    /// The milliseconds of each exchange that begins within so many seconds. One that fails counts as
    /// [`measure::PING_TIMEOUT_MS`].
    fn connect_in_turn(&mut self, seconds: u32) -> Result<Vec<f64>> {
        let (start, mut times) = (Instant::now(), Vec::new());
        while start.elapsed() + PAUSE < Duration::from_secs(seconds.into()) {
            sleep(PAUSE);
            self.seed += 1;
            let random = &mut SeededRandom::new(self.seed);
            self.host.set_identity(&Identity::generate(KeyAlgorithm::EcdsaP256, random)?);
            self.host.start(&self.config);
            times.push(match measure::json(&self.host, "hipctl --config hipd.toml connect b") {
                Ok(connected) => connected["total_ms"].as_f64().context("hipctl gave no time")?,
                Err(error) => {
                    eprintln!("a newcomer was not let in: {error:#}");
                    measure::PING_TIMEOUT_MS
                }
            });
        }
        Ok(times)
    }
}

/// A server that accepts anyone, with a cable to each of the others.
struct Siege {
    server: Host,
    client: Host,
    newcomer: Newcomer,
    site: Host,
}

impl Siege {
    /// Builds share no hosts, since one may not know what another leaves in the kernel.
    fn new(build: &Build) -> Self {
        let (mut client, mut server) = lab::two_hosts();
        let (mut newcomer, site) = (Host::new("newcomer"), Host::new("site"));
        build.install([&mut server, &mut client, &mut newcomer]);
        for (number, host) in [(3, &newcomer), (4, &site)] {
            lab::cable(
                (host, "eth0", &[&format!("192.0.{number}.1/24")]),
                (&server, &host.name, &[&format!("192.0.{number}.2/24")]),
            );
        }
        lab::host_many_addresses(&site, &server, "192.0.4.1");
        client.configure(&server.as_peer(&[ADDRESS]));
        let config = format!("interface = false\n{}", server.as_peer(&["192.0.3.2"]));
        // Small seeds give the identities of the hosts above.
        Self { server, client, newcomer: Newcomer { host: newcomer, config, seed: 1 << 32 }, site }
    }

    /// With new daemons, and the client connected.
    fn start(&mut self) {
        let Self { server, client, .. } = self;
        server.start("accept = 'any'");
        client.reboot();
        measure::wait_for_reply(client, &server.hit.to_string());
    }

    fn flood(&self, kind: Kind, per_second: u64) -> Result<Flood> {
        Ok(Flood::start(&self.site, &self.server, "192.0.4.2".parse()?, kind, per_second))
    }

    /// The rate of a transfer, and the milliseconds that new hosts take to connect meanwhile.
    fn measure(&mut self, seconds: u32) -> Result<(f64, Vec<f64>)> {
        let Self { server, client, newcomer, .. } = self;
        thread::scope(|scope| {
            let transfer =
                scope.spawn(|| measure::tcp(client, server, &server.hit.to_string(), seconds));
            let times = newcomer.connect_in_turn(seconds);
            Ok((transfer.join().expect("the transfer ends")?.mbit_per_second, times?))
        })
    }

    fn packets_sent(&self) -> Result<f64> {
        let links: Value = serde_json::from_str(&self.site.sh("ip -json -stats link show eth0"))?;
        links[0]["stats64"]["tx"]["packets"].as_f64().context("ip gave no count")
    }

    fn packets_seen(&self) -> u64 {
        let patterns = ["control_packets_total{direction=\"rx", "layer=\"inbound"];
        patterns.into_iter().map(|pattern| self.server.metric(pattern)).sum()
    }
}

pub(crate) fn of_each_kind(plan: &Plan, report: &mut Report) -> Result<()> {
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
    let (mut siege, mut calm_rate) = (Siege::new(&Build::OURS), 0.0);
    for (index, row) in (0..plan.rounds.min(3)).flat_map(|_| FLOODS.into_iter().enumerate()) {
        siege.start();
        if index == 0 || !plan.is_quick {
            let (rate, times) = siege.measure(plan.seconds)?;
            report.add("flood-connect", "none", HERE, times);
            calm_rate = rate;
        }
        let daemon = siege.server.daemon().id();
        let (memory, seen) = (measure::memory_mib(daemon, "VmRSS:")?, siege.packets_seen());
        let spi = siege.server.status_of(&siege.client)["inbound_spi"].as_u64();
        let esp = Kind::Esp(spi.context("the client is gone")? as u32);
        let kind =
            [Kind::I1sFromOneSource, Kind::I1s, Kind::UnsolvedI2s, Kind::SolvedI2s, esp][index];

        let (start, flood) = (Instant::now(), siege.flood(kind, PER_SECOND)?);
        let (rate, times) = siege.measure(plan.seconds)?;
        drop(flood);
        let elapsed = start.elapsed().as_secs_f64();
        let growth = measure::memory_mib(daemon, "VmHWM:")? - memory;
        report.add("flood-puzzle", row, HERE, [siege.server.metric("puzzle_difficulty") as f64]);
        report.add("flood-rate", row, HERE, [(siege.packets_seen() - seen) as f64 / elapsed]);
        report.add("flood-connect", row, HERE, times);
        report.add("flood-tcp", row, HERE, [rate / calm_rate]);
        report.add("flood-memory", row, HERE, [growth]);
    }
    Ok(())
}

pub(crate) fn newcomers(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "By hosts that the server has never seen, one after another, once the flood has run for a while. I1s come from 131,072 addresses. \
                  A TCP transfer runs beside the steady flood. Beside the other there is none, so that its one thread has a core.";
    report.figure("newcomer", "A newcomer's exchange under a flood of I1s", "ms", method);
    report.figure(
        "newcomer-flood",
        "I1s that were sent",
        "a second",
        "By the counter of the generator's link.",
    );
    for build in (0..plan.rounds.min(3)).flat_map(|_| &plan.builds) {
        let mut siege = Siege::new(build);
        for (row, per_second) in [(STEADY, PER_SECOND), (UTMOST, UNLIMITED)] {
            siege.start();
            let (start, sent) = (Instant::now(), siege.packets_sent()?);
            let flood = siege.flood(Kind::I1s, per_second)?;
            // The limits' bursts are spent by then, and the puzzle has followed the load.
            sleep(Duration::from_millis(if plan.is_quick { 100 } else { 1200 }));
            let seconds = plan.seconds.min(3);
            let times = match row {
                STEADY => siege.measure(seconds)?.1,
                _ => siege.newcomer.connect_in_turn(seconds)?,
            };
            drop(flood);
            let rate = (siege.packets_sent()? - sent) / start.elapsed().as_secs_f64();
            report.add("newcomer", row, build.name, times);
            report.add("newcomer-flood", row, build.name, [rate]);
        }
    }
    Ok(())
}
