//! The Host Identity Protocol daemon: a [`hip_node::Driver`] on Linux.
//!
//! This Rust API serves the program and its packaging alone, and is not stable.

#![forbid(unsafe_code)]

pub mod arguments;

mod daemon;
mod dataplane;
#[cfg(feature = "demo")]
mod demo;
#[cfg(feature = "dns")]
mod dns;
mod kernel;
mod linux;
#[cfg(feature = "rootless")]
mod proxy;
#[cfg(feature = "rootless")]
mod rootless;
#[cfg(not(feature = "rootless"))]
mod without_proxy;

use anyhow::Result;

use self::arguments::{Arguments, Command};
#[cfg(not(feature = "rootless"))]
use self::without_proxy as proxy;

/// Does what the command line asks for.
pub fn run(arguments: Arguments) -> Result<()> {
    match arguments.command {
        #[cfg(feature = "demo")]
        Some(Command::Demo { namespaces }) => demo::run(namespaces),
        #[cfg(not(feature = "demo"))]
        Some(Command::Demo { .. }) => {
            anyhow::bail!("it needs a build with the cargo feature `demo`")
        }
        Some(Command::Block { config }) => linux::block::run(&config),
        None => {
            hip_control::journal::log_to_stderr(arguments.log_level);
            daemon::run(arguments.config, arguments.rootless)
        }
    }
}
