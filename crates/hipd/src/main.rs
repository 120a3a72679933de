//! The Host Identity Protocol daemon.

#![forbid(unsafe_code)]

mod arguments;
mod daemon;
mod dataplane;
mod demo;
mod kernel;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, Command};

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
