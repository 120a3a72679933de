//! The firewall of an access router.

#![forbid(unsafe_code)]

mod daemon;
mod kernel;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use hip_control::config::DEFAULT_FIREWALL_PATH;
use tracing::Level;

/// Lets only the HIP traffic of subscribers through an access router.
///
/// Runs in the foreground and logs to standard error. SIGHUP reloads the config file and the list.
/// When it exits, its rules stay and pass no HIP at all. `hipctl status` shows what goes on.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The config file
    #[arg(long, value_name = "FILE", default_value = DEFAULT_FIREWALL_PATH)]
    config: PathBuf,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    hip_service::journal::log_to_stderr(arguments.log_level);
    let Err(error) = daemon::run(&arguments.config) else { return ExitCode::SUCCESS };
    writeln!(io::stderr(), "hipfw: {error:#}").ok();
    ExitCode::FAILURE
}
