//! The Host Identity Protocol daemon.

#![forbid(unsafe_code)]

mod daemon;
mod dataplane;
mod demo;
mod kernel;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use hip_control::config::DEFAULT_PATH;
use tracing::Level;

/// Gives this host a permanent IPv6 address, its HIT, and carries the traffic to other hosts' HITs
/// encrypted.
///
/// Runs in the foreground and logs to standard error. SIGHUP reloads the config file; SIGTERM
/// closes each association and exits. hipctl adds peers and shows what goes on.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    /// The config file. If the default one is absent, the defaults apply
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH)]
    config: PathBuf,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run two hosts on this machine, in namespaces of their own, and show them talking
    Demo,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.command {
        Some(Command::Demo) => demo::run(),
        None => {
            hip_service::journal::log_to_stderr(arguments.log_level);
            daemon::run(&arguments.config)
        }
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    writeln!(io::stderr(), "hipd: {error:#}").ok();
    ExitCode::FAILURE
}
