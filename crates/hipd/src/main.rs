//! The Host Identity Protocol daemon.

#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use hipd::arguments::Arguments;

fn main() -> ExitCode {
    let Err(error) = hipd::run(Arguments::parse()) else { return ExitCode::SUCCESS };
    writeln!(io::stderr(), "hipd: {error:#}").ok();
    ExitCode::FAILURE
}
