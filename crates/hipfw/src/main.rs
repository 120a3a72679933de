//! The firewall of an access router.

#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use hipfw::arguments::Arguments;
use hipfw::daemon;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    hip_control::journal::log_to_stderr(arguments.log_level);
    let Err(error) = daemon::run(&arguments.config) else { return ExitCode::SUCCESS };
    writeln!(io::stderr(), "hipfw: {error:#}").ok();
    ExitCode::FAILURE
}
