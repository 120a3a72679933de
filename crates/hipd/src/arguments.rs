//! The command line, and its help.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use hip_config::DEFAULT_PATH;
use tracing::Level;

/// Gives this host a permanent IPv6 address, its HIT, and carries the traffic to other hosts' HITs
/// encrypted.
///
/// Runs in the foreground and logs to standard error. SIGHUP reloads the config file; SIGTERM
/// closes each association and exits. hipctl adds peers and shows what goes on.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
pub struct Arguments {
    /// The config file. If the default one is absent, the defaults apply
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH)]
    pub(crate) config: PathBuf,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: Level,
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run two hosts on this machine, in namespaces of their own, and show them talking
    Demo,
    /// Keep the traffic for HITs, aliases and routed networks from leaving in clear, and exit; for use
    /// at boot, before the network starts
    Block {
        /// The config file
        #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH)]
        config: PathBuf,
    },
}
