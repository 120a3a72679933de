//! Two daemons' CPU load and memory over time, as in §7.4.3 and §7.4.4 of the thesis.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hip_testkit::lab::{self, Process, TIMEOUT};

use crate::figure::{Report, Shape};
use crate::{Plan, measure};

const INTERVAL: Duration = Duration::from_millis(20);
const COLUMNS: [&str; 2] = ["Initiator, which sends", "Responder"];

struct Sampler<'a> {
    report: &'a mut Report,
    /// Each one's id, and its CPU time at the last sample.
    daemons: [(u32, Duration); 2],
    due: Instant,
    last: Instant,
    /// The least length of a phase.
    span: Duration,
}

impl Sampler<'_> {
    fn phase(&mut self, row: &str, mut is_over: impl FnMut() -> bool) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < self.span || !is_over() {
            ensure!(start.elapsed() < 2 * TIMEOUT, "the {row} does not end");
            self.due += INTERVAL;
            // After a late sample the next ones catch up, but are not so short that their load is noise.
            sleep(self.due.saturating_duration_since(Instant::now()).max(INTERVAL / 2));
            let elapsed = std::mem::replace(&mut self.last, Instant::now()).elapsed();
            for ((id, before), column) in self.daemons.iter_mut().zip(COLUMNS) {
                let now = measure::cpu_time(*id)?;
                let load = (now - std::mem::replace(before, now)).div_duration_f64(elapsed);
                self.report.add("timeline-cpu", row, column, [100.0 * load]);
                self.report.add(
                    "timeline-memory",
                    row,
                    column,
                    [measure::memory_mib(*id, "VmRSS:")?],
                );
            }
        }
        Ok(())
    }

    fn phase_of(&mut self, row: &str, mut process: Process) -> Result<()> {
        self.phase(row, || process.has_exited())?;
        ensure!(process.wait().success(), "the {row} has failed: {}", process.output());
        Ok(())
    }
}

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "Of two daemons on a veth pair, every 20 ms. They start with their identities made. One ping begins the base exchange, \
                  and the transfer is TCP at full speed.";
    let shape = Shape::Timeline { seconds: INTERVAL.as_secs_f64() };
    report.figure("timeline-cpu", "CPU load over time", "% of a core", method).shape = shape;
    let method = "The resident size, in the same run.";
    report.figure("timeline-memory", "Memory over time", "MiB", method).shape = shape;

    let (a, b) = lab::two_hosts();
    a.configure(&b.as_peer(&["192.0.2.2"]));
    b.configure(&a.as_peer(&[]));
    let (_server, start) = (measure::iperf_server(&b, measure::IPERF_PORT), Instant::now());
    let processes = [&a, &b].map(|host| host.spawn("exec hipd --config hipd.toml"));
    let daemons = processes.each_ref().map(|process| (process.id(), Duration::ZERO));
    let span = Duration::from_millis(if plan.is_quick { 100 } else { 1000 });
    let mut sampler = Sampler { report, daemons, due: start, last: start, span };
    sampler.phase("start", || processes.iter().all(|it| it.output().contains("ready")))?;
    sampler.phase_of("exchange", a.spawn(&format!("exec ping -n -c1 -W30 {}", b.hit)))?;
    sampler.phase_of(
        "transfer",
        a.spawn(&format!("exec iperf3 --client {} --time {}", b.hit, plan.seconds)),
    )?;
    sampler.phase("idle", || true)
}
