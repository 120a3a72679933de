//! Measures hipd end to end in network namespaces, beside wireguard-go in the same run.

#![forbid(unsafe_code)]

mod handover;
mod measure;
mod report;
mod traversal;
mod tunnel;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use self::measure::Samples;
use self::tunnel::{Kind, Tunnel};

/// Measures TCP, round trips and memory through each tunnel, and the gap in a handover.
///
/// Needs iperf3, ping, ip, ethtool, nft and conntrack.
#[derive(Parser)]
struct Arguments {
    /// A current wireguard-go to measure beside us. Debian 12's lacks offloads, and is no fair peer
    #[arg(long, value_name = "PROGRAM")]
    wireguard: Option<PathBuf>,
    /// How often each tunnel is measured; they take turns
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The length of each transfer
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=60))]
    seconds: u32,
    /// Have the veth pair cut and join packets as a network card does, not pass 64 KiB whole
    #[arg(long)]
    no_veth_offload: bool,
    /// How many clients register with one server
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..=16_384))]
    registrations: u64,
    /// Print the raw samples as JSON
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    build_programs()?;
    isolate()?;

    let wireguard = arguments
        .wireguard
        .as_ref()
        .map(|path| path.canonicalize().context("cannot find wireguard-go"))
        .transpose()?;
    let kinds = wireguard
        .map(Kind::Wireguard)
        .into_iter()
        .chain([Kind::Hip { transport: "udp" }, Kind::Hip { transport: "raw" }]);
    let tunnels: Vec<Tunnel> =
        kinds.map(|kind| Tunnel::up(kind, !arguments.no_veth_offload)).collect();
    let mut samples = tunnels.iter().map(Samples::at_rest).collect::<Result<Vec<_>>>()?;
    for round in 1..=arguments.rounds {
        eprintln!("round {round} of {}", arguments.rounds);
        for (tunnel, samples) in tunnels.iter().zip(&mut samples) {
            samples.add_round(tunnel, arguments.seconds)?;
        }
    }
    drop(tunnels);
    eprintln!("handovers");
    let gaps = handover::measure(arguments.rounds);
    eprintln!("NAT traversal");
    let paths = traversal::measure_paths(arguments.rounds, arguments.seconds)?;
    let server = traversal::measure_server(arguments.registrations)?;
    if arguments.json {
        println!(
            "{}",
            serde_json::to_string_pretty(
                &serde_json::json!({ "tunnels": samples, "gaps": gaps, "paths": paths, "server": server })
            )?
        );
    } else {
        report::print(&samples);
        report::print_gaps(&gaps);
        report::print_traversal(&paths, &server);
    }
    Ok(())
}

/// Under `cargo run`, makes sure that what is measured is the source at hand.
fn build_programs() -> Result<()> {
    let Some(cargo) = std::env::var_os("CARGO") else { return Ok(()) };
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let status = Command::new(cargo)
        .args(["build", "--profile", profile, "-p", "hipd", "-p", "hipctl"])
        .status()?;
    ensure!(status.success(), "cannot build hipd");
    Ok(())
}

/// Becomes root in a user namespace if need be, and gives wireguard-go a /run of our own.
fn isolate() -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        let mut again = Command::new("unshare");
        again
            .arg("--map-root-user")
            .arg(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .env_remove("CARGO");
        return Err(again.exec()).context("cannot run unshare; run the benchmark as root");
    }
    let none = None::<&str>;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
    Ok(mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), none)?)
}
