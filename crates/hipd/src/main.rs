//! The Host Identity Protocol daemon.

#![forbid(unsafe_code)]

mod arguments;
mod daemon;
mod dataplane;
#[cfg(feature = "demo")]
mod demo;
mod kernel;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, Command};

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.command {
        #[cfg(feature = "demo")]
        Some(Command::Demo) => demo::run(),
        #[cfg(not(feature = "demo"))]
        Some(Command::Demo) => {
            Err(anyhow::anyhow!("it needs a build with the cargo feature `demo`"))
        }
        Some(Command::Block { config }) => daemon::block_for(&config),
        None => {
            hip_control::journal::log_to_stderr(arguments.log_level);
            daemon::run(&arguments.config)
        }
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    writeln!(io::stderr(), "hipd: {error:#}").ok();
    ExitCode::FAILURE
}
