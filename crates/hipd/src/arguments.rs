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
    /// The config file. If the default one is absent, the defaults apply [default: /etc/hipd/hipd.toml,
    /// or with --rootless ~/.config/hipd/hipd.toml]
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Run without privileges or a TUN device. `hipctl nc` and the keys `socks` and `expose` lead in and out
    #[arg(long)]
    pub(crate) rootless: bool,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: Level,
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run two hosts on this machine, and show them talking
    Demo {
        /// Use namespaces or fail. This is how the demo starts its own child
        #[arg(long, hide = true)]
        namespaces: bool,
    },
    /// Keep the traffic for HITs, aliases and routed networks from leaving in clear, and exit; for use
    /// at boot, before the network starts
    Block {
        /// The config file
        #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH)]
        config: PathBuf,
    },
}
