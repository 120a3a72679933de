//! One command for the whole report.

#![forbid(unsafe_code)]

mod beside;
mod contenders;
mod contest;
mod cores;
mod cpu_cap;
mod echo;
mod energy;
mod figure;
mod firewall;
mod floods;
mod handover;
mod hybrid;
mod idle;
mod in_memory;
mod link;
mod load;
mod long_link;
mod measure;
mod members;
mod moves;
mod networks;
mod node;
mod node_iperf;
mod output;
mod plot;
mod programs;
mod published;
mod restarts;
mod scale;
mod sites;
mod slow_links;
mod targets;
mod timeline;
mod traversal;
mod tunnel;
mod weak_move;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use indicatif::{ProgressBar, ProgressStyle};

use self::figure::Report;
use self::programs::Build;

const HERE: &str = "this machine";

type Step = fn(&Plan, &mut Report) -> Result<()>;

/// Each with its share of the time.
const STEPS: [(&str, u64, Step); 37] = [
    ("tunnels", 30, contest::with_offloads),
    ("no-offloads", 18, contest::without_offloads),
    ("beside", 6, beside::run),
    ("slow-links", 21, slow_links::run),
    ("timeline", 1, timeline::run),
    ("idle", 16, idle::run),
    ("node", 30, node::run),
    ("stages", 1, in_memory::stages),
    ("hipv1", 1, in_memory::version_1),
    ("puzzles", 1, in_memory::puzzles),
    ("groups", 1, in_memory::groups),
    ("signatures", 1, in_memory::signatures),
    ("keygen", 6, in_memory::key_generation),
    ("connections", 1, in_memory::connections),
    ("hybrid", 8, hybrid::run),
    ("handshakes", 2, link::handshakes),
    ("link", 6, link::in_namespaces),
    ("handovers", 5, handover::run),
    ("moves", 6, moves::run),
    ("weak-move", 8, weak_move::run),
    ("restarts", 7, restarts::run),
    ("traversal", 6, traversal::run),
    ("sites", 30, sites::matrix),
    ("websockets", 15, sites::without_udp),
    ("crowd", 9, scale::idle_associations),
    ("registrations", 3, scale::registrations),
    ("networks", 12, networks::run),
    ("backends", 5, scale::backends),
    ("threads", 6, scale::threads),
    ("cores", 6, cores::run),
    ("floods", 14, floods::of_each_kind),
    ("newcomers", 6, floods::newcomers),
    ("cycles", 20, load::cycles),
    ("allow", 8, load::allow),
    ("router", 14, firewall::modes),
    ("decisions", 1, firewall::decisions),
    ("subscribers", 1, firewall::memory),
];

/// Repeats the HIP papers' measurements on this machine, and measures hipd beside other tunnels.
///
/// Needs root or user namespaces, and iperf3, ping, iproute2, ethtool, nftables, conntrack, miniupnpd, tayga
/// and tinyproxy.
#[derive(Parser)]
struct Arguments {
    /// Take few samples: two or three minutes, after the builds
    #[arg(long)]
    quick: bool,
    /// Run only these steps
    #[arg(long, value_name = "STEP", value_delimiter = ',', value_parser = PossibleValuesParser::new(STEPS.map(|(name, ..)| name)))]
    only: Vec<String>,
    /// Where to write report.html, report.json and the plots
    #[arg(long, value_name = "FOLDER", default_value = "target/report")]
    out: PathBuf,
    /// A current wireguard-go; Debian 12's lacks offloads [default: `wireguard` on the path]
    #[arg(long, value_name = "PROGRAM")]
    wireguard: Option<PathBuf>,
    /// [default: `boringtun-cli` on the path]
    #[arg(long, value_name = "PROGRAM")]
    boringtun: Option<PathBuf>,
    /// With nebula-cert beside it [default: `nebula` on the path]
    #[arg(long, value_name = "PROGRAM")]
    nebula: Option<PathBuf>,
    /// An older release's hipd and hipctl, to run in the same rounds
    #[arg(long, value_name = "FOLDER")]
    baseline: Option<PathBuf>,
    /// A hipd of the `small` profile, for its idle memory
    #[arg(long, value_name = "FOLDER")]
    small: Option<PathBuf>,
    /// How often each measurement takes its turn [default: 5, or 1 if quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: Option<u32>,
    /// The hardest puzzle; the paper went up to 25
    #[arg(long, value_name = "K", default_value_t = 20, value_parser = clap::value_parser!(u8).range(0..=25))]
    max_puzzle: u8,
    /// How many idle associations, registrations and members; ten times as many hosts connect and close [default: 10000, or 1000 if quick]
    #[arg(long, value_name = "HOSTS", value_parser = clap::value_parser!(u64).range(100..=16_384))]
    crowd: Option<u64>,
    /// The length of each transfer [default: 5, or 2 if quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=60))]
    seconds: Option<u32>,
    /// Measure to this peer of the running hipd instead: a second machine that runs `iperf3 --server`
    #[arg(long, value_name = "NAME", conflicts_with = "only", value_parser = peer_name)]
    peer: Option<String>,
    /// That hipd's config file
    #[arg(long, value_name = "FILE", default_value = "/etc/hipd/hipd.toml", requires = "peer")]
    config: PathBuf,
    /// Draw the report in the folder again from its report.json, and measure nothing
    #[arg(long, conflicts_with_all = ["only", "peer"])]
    redraw: bool,
    #[arg(long, hide = true)]
    isolated: bool,
}

struct Plan {
    is_quick: bool,
    rounds: u32,
    seconds: u32,
    crowd: u64,
    max_puzzle: u8,
    wireguard: Option<PathBuf>,
    boringtun: Option<PathBuf>,
    nebula: Option<PathBuf>,
    /// Ours, and then any baseline.
    builds: Vec<Build>,
    small: Option<Build>,
}

impl Plan {
    /// From the papers' number of runs.
    fn runs(&self, full: usize) -> usize {
        if self.is_quick { full.div_ceil(10) } else { full }
    }
}

fn peer_name(text: &str) -> Result<String> {
    ensure!(
        text.chars().all(|c| c.is_ascii_alphanumeric() || "-:".contains(c)),
        "it is neither a name nor a HIT"
    );
    Ok(text.into())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let folder = &arguments.out;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let report = if arguments.redraw {
        let json = std::fs::read(folder.join("report.json")).context("cannot read report.json")?;
        let report = serde_json::from_slice(&json)?;
        print!("{}", output::figures(&report));
        report
    } else {
        measure(&arguments)?
    };
    output::write(&report, folder)?;
    println!(
        "{}\nThe plots are in {}.",
        output::summary(&report),
        folder.join("report.html").display()
    );
    ensure!(!report.has_failed, "a step failed; see above");
    Ok(())
}

fn measure(arguments: &Arguments) -> Result<Report> {
    let is_quick = arguments.quick;
    let build = |name, folder: &Option<PathBuf>| {
        folder.as_ref().map(|folder| Build::in_folder(name, folder)).transpose()
    };
    let plan = Plan {
        is_quick,
        rounds: arguments.rounds.unwrap_or(if is_quick { 1 } else { 5 }),
        seconds: arguments.seconds.unwrap_or(if is_quick { 2 } else { 5 }),
        crowd: arguments.crowd.unwrap_or(if is_quick { 1000 } else { 10_000 }),
        max_puzzle: arguments.max_puzzle,
        wireguard: programs::find(arguments.wireguard.clone(), "wireguard")?,
        boringtun: programs::find(arguments.boringtun.clone(), "boringtun-cli")?,
        nebula: programs::find(arguments.nebula.clone(), "nebula")?,
        builds: [Build::OURS]
            .into_iter()
            .chain(build(programs::BASELINE, &arguments.baseline)?)
            .collect(),
        small: build(contenders::SMALL, &arguments.small)?,
    };
    let is_wanted =
        |name: &str| arguments.only.is_empty() || arguments.only.iter().any(|only| only == name);
    let mut report = Report { machine: describe_machine(), is_quick, ..Report::default() };
    if let Some(peer) = &arguments.peer {
        programs::build(false)?;
        link::to_machine(&plan, &mut report, peer, &arguments.config)?;
        print!("{}", complete(&mut report));
    } else if arguments.isolated {
        run_steps(
            &plan,
            &mut report,
            STEPS.into_iter().filter(|(name, ..)| is_wanted(name)).collect(),
            &arguments.out,
        )?;
    } else {
        programs::build(is_wanted("handshakes") || is_wanted("backends"))?;
        return Err(isolate());
    }
    Ok(report)
}

/// Adds the papers' numbers to what was measured, and returns the tables.
fn complete(report: &mut Report) -> String {
    report.figures.retain(|figure| !figure.series.is_empty());
    published::add_to(report);
    output::figures(report)
}

fn run_steps(
    plan: &Plan,
    report: &mut Report,
    steps: Vec<(&'static str, u64, Step)>,
    folder: &Path,
) -> Result<()> {
    let bar = ProgressBar::new(steps.iter().map(|(_, share, _)| share).sum());
    bar.set_style(ProgressStyle::with_template(
        "{elapsed_precise} {wide_bar} {percent:>3} % {msg:14}",
    )?);
    bar.enable_steady_tick(Duration::from_secs(1));
    for (name, share, step) in steps {
        bar.set_message(name);
        if bar.is_hidden() {
            eprintln!("measuring: {name}");
        }
        let (mut part, start) = (Report::default(), Instant::now());
        // The other steps' figures are worth keeping.
        if let Err(error) = step(plan, &mut part) {
            part.left_out.push(format!("the step {name}, which failed: {error:#}"));
            part.has_failed = true;
        }
        let (tables, seconds) = (complete(&mut part), start.elapsed().as_secs_f64());
        let outcome = if part.has_failed { "failed after" } else { "took" };
        bar.suspend(|| println!("{tables}The step {name} {outcome} {seconds:.1} s.\n"));
        report.merge(part);
        // So that `--redraw` has what an interrupted run has measured.
        output::save(report, folder)?;
        bar.inc(share);
    }
    bar.finish_and_clear();
    Ok(())
}

/// Starts again in namespaces of our own, so that WireGuard has a private /run and no process outlives us.
fn isolate() -> anyhow::Error {
    let mut again = Command::new("unshare");
    again.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    again.args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
    // The shell stays, since the first process of a namespace ignores Ctrl-C.
    again.args(["sh", "-ec", "mount -t tmpfs tmpfs /run; \"$@\" --isolated; exit", "-"]);
    let error =
        std::env::current_exe().map(|own| again.arg(own).args(std::env::args_os().skip(1)).exec());
    anyhow::Error::new(error.unwrap_or_else(|error| error)).context("cannot run unshare")
}

fn describe_machine() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let named = info
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| ["model name", "Model"].contains(&key.trim()));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{cores} cores of {}", named.map_or(std::env::consts::ARCH, |(_, name)| name.trim()))
}
