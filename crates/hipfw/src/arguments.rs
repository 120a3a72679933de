//! The command line, and its help.

use std::path::PathBuf;

use clap::Parser;
use hip_config::DEFAULT_FIREWALL_PATH;
use tracing::Level;

/// Lets only the HIP traffic of subscribers through an access router.
///
/// Runs in the foreground and logs to standard error. SIGHUP reloads the config file and the list.
/// When it exits, its rules stay and pass no HIP at all. `hipctl status` shows what goes on.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    /// The config file
    #[arg(long, value_name = "FILE", default_value = DEFAULT_FIREWALL_PATH)]
    pub config: PathBuf,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: Level,
}
