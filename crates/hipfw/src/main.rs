//! The firewall of an access router.

#![forbid(unsafe_code)]

mod arguments;
mod daemon;
mod kernel;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use self::arguments::Arguments;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    hip_service::journal::log_to_stderr(arguments.log_level);
    let Err(error) = daemon::run(&arguments.config) else { return ExitCode::SUCCESS };
    writeln!(io::stderr(), "hipfw: {error:#}").ok();
    ExitCode::FAILURE
}
